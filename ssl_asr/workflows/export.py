"""`export`: a model for another runtime."""

from pathlib import Path

from ssl_asr.checkpoints import transformers_folder
from ssl_asr.checkpoints.layout import BUNDLED
from ssl_asr.checkpoints.locate import load_model, locate
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike, require_unused
from ssl_asr.core.log import log


def export(model: PathLike, out: PathLike, *, to: str = "transformers") -> Path:
    """Writes a new folder that `from_pretrained` loads, with the processor's files."""
    if to != "transformers":
        raise UserError(f"--to: expected transformers, not {to!r}")
    require_unused(folder := Path(out).expanduser())
    transformers_folder.save(load_model(source := locate(model)), folder)
    if (source / BUNDLED).is_dir():
        log.info("the bundled language model is left out; `lm convert` writes an n-gram as ARPA")
    return folder
