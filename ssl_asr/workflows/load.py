"""`load`: a recogniser from any MODEL."""

from pathlib import Path
from typing import Unpack

from ssl_asr.checkpoints.alphabets import no_head, require_adapters
from ssl_asr.checkpoints.layout import is_whisper
from ssl_asr.checkpoints.locate import load_model, locate
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike
from ssl_asr.decoding.search import SearchOptions
from ssl_asr.inference.guidance import DecodingOptions, guide
from ssl_asr.inference.recogniser import Recogniser


def load(
    model: PathLike, *, precision: str = "auto", language: str | None = None, **options: Unpack[DecodingOptions]
) -> Recogniser:
    """`model` is a run folder, a model folder (ours or transformers') or a hub id.

    `language` is given to a model that knows several. The other arguments change the model's own search, or add
    language models and hotwords to it.
    """
    return load_folder(locate(model, language), precision, language, **options)


def load_folder(folder: Path, precision: str, language: str | None, **options: Unpack[DecodingOptions]) -> Recogniser:
    if unknown := options.keys() - DecodingOptions.__optional_keys__:
        raise UserError(f"{min(unknown)}: unknown key")
    if is_whisper(folder):
        raise UserError("Whisper serves only in `evaluate` and `pseudolabel`; here, give a wav2vec2-style model")
    require_adapters(folder, language)
    model = load_model(folder, language)
    if model.head is None:
        raise no_head(folder)
    search: SearchOptions = options
    recogniser = Recogniser(model, precision, language, **search)
    recogniser.guide(guide(model, folder, options))
    return recogniser
