"""`load`: a recogniser from any MODEL."""

from pathlib import Path
from typing import Unpack

from ssl_asr.checkpoints.locate import load_model, locate
from ssl_asr.checkpoints.transformers_config import adapter_languages
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike
from ssl_asr.decoding.search import SearchOptions
from ssl_asr.inference.recogniser import Recogniser


def load(
    model: PathLike, *, precision: str = "auto", language: str | None = None, **search: Unpack[SearchOptions]
) -> Recogniser:
    """`model` is a run folder, a model folder (ours or transformers') or a hub id.

    `language` is given to a model that knows several. The other arguments change the model's own search.
    """
    return load_folder(locate(model, language), precision, language, **search)


def load_folder(folder: Path, precision: str, language: str | None, **search: Unpack[SearchOptions]) -> Recogniser:
    if language and len(known := adapter_languages(folder)) > 1 and language not in known:
        raise UserError(f"language: {folder} has no adapters for {language!r}; its codes are like {known[0]!r}")
    model = load_model(folder, language)
    if model.head is None:
        raise UserError(
            f"{folder}: this is an encoder with no head, so it cannot transcribe; `finetune --from` it first"
        )
    return Recogniser(model, precision, language, **search)
