"""From a MODEL argument to a model: a run folder, a model folder of either kind, or a hub id."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ssl_asr.checkpoints.alphabets import adapter_file
from ssl_asr.checkpoints.layout import BUNDLED, CONFIG, DESCRIPTION, language_model_kind
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike
from ssl_asr.core.hub import download
from ssl_asr.core.summary import LADDER

if TYPE_CHECKING:
    from ssl_asr.models.model import Model

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def locate(model: PathLike, language: str | None = None) -> Path:
    """The folder that holds the model's files. A hub id is downloaded, once, with any adapters for `language`."""
    adapters = [glob.escape(adapter_file(language))] if language else []
    path = fetch(model, "a model is a run folder, a model folder or a hub id (owner/name)", adapters)
    for folder in (path, path / "model"):
        if language_model_kind(folder):
            raise UserError(f"{model}: this is a language model, where a speech model is expected")
        if (folder / DESCRIPTION).is_file() or (folder / CONFIG).is_file():
            return folder
    require_finished(path)
    raise UserError(f"{model}: not a model folder; it has neither {DESCRIPTION} nor {CONFIG}")


def fetch(name: PathLike, expected: str, more_files: Sequence[str]) -> Path:
    if (path := Path(name).expanduser()).exists():
        return path
    if not _HUB_ID.fullmatch(str(name)):
        raise UserError(f"{name}: no such folder; {expected}")
    return _download(str(name), more_files)


def run_file(folder: Path, name: str) -> Path | None:
    """In the run that holds this model's folder."""
    return path if folder.name == "model" and (path := folder.parent / name).is_file() else None


def require_finished(path: Path) -> None:
    if (path / "checkpoints").is_dir() or (path / LADDER).is_file():
        raise UserError(f"{path}: this run has not finished; repeat its command, with a smaller budget if you like")


def load_model(folder: Path, language: str | None = None) -> "Model":
    """`language` picks among the adapters of an MMS checkpoint, if it has some for that language."""
    from ssl_asr.checkpoints import native, transformers_folder  # slow to import

    if (folder / DESCRIPTION).is_file():
        return native.load(folder).merged()
    return transformers_folder.load(folder, language)


def _download(repo_id: str, more_files: Sequence[str]) -> Path:
    failure = "no such folder, and the hub did not give it"
    folder = download(
        repo_id, ["*.json", "README.md", "model*.safetensors", f"{BUNDLED}/*.safetensors", *more_files], failure
    )
    if not any(folder.glob("model*.safetensors")):
        download(repo_id, ["pytorch_model*.bin"], failure)
    return folder
