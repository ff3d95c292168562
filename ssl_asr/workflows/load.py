"""`load`: a recogniser from any MODEL."""

from pathlib import Path

from ssl_asr.checkpoints.locate import load_model, locate
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike
from ssl_asr.inference.recogniser import Recogniser


def load(model: PathLike, *, precision: str = "auto") -> Recogniser:
    """`model` is a run folder, a model folder (ours or transformers') or a hub id."""
    return load_folder(locate(model), precision)


def load_folder(folder: Path, precision: str) -> Recogniser:
    model = load_model(folder)
    if model.head is None:
        raise UserError(
            f"{folder}: this is an encoder with no head, so it cannot transcribe; `finetune --from` it first"
        )
    return Recogniser(model, precision)
