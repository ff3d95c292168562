"""What a model's folder holds besides its weights. Reading that needs no torch."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ssl_asr.config.settings import parse_json_file
from ssl_asr.core.errors import UserError

DESCRIPTION, WEIGHTS = "ssl_asr.json", "model.safetensors"
OBJECTIVE_WEIGHTS = "model.objective.safetensors"  # in a published folder, where transformers has no place for them
CONFIG = "config.json"  # transformers' description
BUNDLED = "lm"  # the folder of a model's own language model
FORMAT_VERSION = 1
SEEN = "seen.json"


class Seen(BaseModel):
    """Fingerprints of the labelled audio that shaped a model, so that a score on it is not called a test score."""

    train: list[str] = []
    dev: list[str] = []


class _Versioned(BaseModel):
    format_version: int


class _Theirs(BaseModel):
    model_type: object = None


class _Described(BaseModel):
    language_model: dict[str, Any] = {}


def require_known_format(path: Path, supported: int = FORMAT_VERSION) -> None:
    if (version := parse_json_file(_Versioned, path).format_version) > supported:
        raise UserError(f"{path}: format {version} was written by a newer ssl-asr; upgrade to open it")


def language_model_kind(folder: Path) -> str | None:
    """None unless the folder holds one of our language models."""
    if not (path := folder / DESCRIPTION).is_file():
        return None
    require_known_format(path)
    return parse_json_file(_Described, path).language_model.get("kind")


def model_type(folder: Path) -> str | None:
    """If it is a checkpoint of transformers."""
    return str(parse_json_file(_Theirs, folder / CONFIG).model_type) if (folder / CONFIG).is_file() else None


def is_whisper(folder: Path) -> bool:
    return model_type(folder) == "whisper"


def load_seen(folder: Path) -> Seen:
    return parse_json_file(Seen, folder / SEEN) if (folder / SEEN).exists() else Seen()
