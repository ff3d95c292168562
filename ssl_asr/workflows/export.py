"""`export`: a model for another runtime."""

from pathlib import Path

from ssl_asr.checkpoints import transformers_folder
from ssl_asr.checkpoints.layout import BUNDLED
from ssl_asr.checkpoints.lineage import LINEAGE, lineage_of
from ssl_asr.checkpoints.locate import load_model, locate
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike, require_unused, write_text
from ssl_asr.core.log import log


def export(model: PathLike, out: PathLike, *, to: str = "transformers") -> Path:
    """Writes a new folder: for `from_pretrained`, with the processor's files, or for ONNX Runtime."""
    if (to := to.lower()) not in ("transformers", "onnx"):
        raise UserError(f"--to: expected transformers or onnx, not {to!r}")
    require_unused(folder := Path(out).expanduser())
    loaded, lineage = load_model(source := locate(model)), lineage_of(source)
    if to == "onnx":
        from ssl_asr.checkpoints import onnx_folder  # slow to import

        onnx_folder.save(loaded, folder)
    elif transformers_folder.save(loaded, folder):
        log.info("transformers has no place for the weights of this model's objective, so they are left out")
    write_text(folder / LINEAGE, lineage.model_dump_json(indent=2))
    if (source / BUNDLED).is_dir():
        log.info("the bundled language model is left out; `lm convert` writes an n-gram as ARPA")
    return folder
