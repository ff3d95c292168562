"""`load`: a recogniser from any MODEL."""

from pathlib import Path
from typing import Unpack

from ssl_asr.checkpoints.alphabets import no_head, require_adapters
from ssl_asr.checkpoints.layout import is_whisper
from ssl_asr.checkpoints.locate import load_model, locate
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike
from ssl_asr.decoding.search import SearchOptions
from ssl_asr.inference.encoder_only import EncoderOnly
from ssl_asr.inference.guidance import DecodingOptions, guide
from ssl_asr.inference.recogniser import Recogniser
from ssl_asr.models.model import Model


def load(
    model: PathLike, *, precision: str = "auto", language: str | None = None, **options: Unpack[DecodingOptions]
) -> Recogniser | EncoderOnly:
    """`model` is a run folder, a model folder (ours or transformers') or a hub id.

    `language` is given to a model that knows several. The other arguments change the model's own search, or add
    language models and hotwords to it. A model with no head cannot transcribe, but can `encode`.
    """
    loaded = _read(folder := locate(model, language), language, options)
    return (
        _guided(loaded, folder, precision, language, options) if loaded.head else EncoderOnly(loaded, no_head(folder))
    )


def load_recogniser(
    model: PathLike, precision: str, language: str | None, **options: Unpack[DecodingOptions]
) -> Recogniser:
    return load_folder(locate(model, language), precision, language, **options)


def load_folder(folder: Path, precision: str, language: str | None, **options: Unpack[DecodingOptions]) -> Recogniser:
    if (model := _read(folder, language, options)).head is None:
        raise no_head(folder)
    return _guided(model, folder, precision, language, options)


def _read(folder: Path, language: str | None, options: DecodingOptions) -> Model:
    if unknown := options.keys() - DecodingOptions.__optional_keys__:
        raise UserError(f"{min(unknown)}: unknown key")
    if is_whisper(folder):
        raise UserError("Whisper serves only in `evaluate` and `pseudolabel`; here, give a wav2vec2-style model")
    require_adapters(folder, language)
    return load_model(folder, language)


def _guided(model: Model, folder: Path, precision: str, language: str | None, options: DecodingOptions) -> Recogniser:
    search: SearchOptions = options
    recogniser = Recogniser(model, precision, language, **search)
    recogniser.guide(guide(model, folder, options))
    return recogniser
