"""Our model folder: `ssl_asr.json`, `model.safetensors`, and `seen.json` after fine-tuning."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel
from torch import Tensor

from ssl_asr.checkpoints.weights import WEIGHTS, assemble, read_weights, write_weights
from ssl_asr.config.settings import parse_json_file
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import atomically
from ssl_asr.models.model import Model, ModelConfig

DESCRIPTION = "ssl_asr.json"
FORMAT_VERSION = 1
_SEEN = "seen.json"


class Seen(BaseModel):
    """Fingerprints of the labelled audio that shaped a model, so that a score on it is not called a test score."""

    train: list[str] = []
    dev: list[str] = []


class _Versioned(BaseModel):
    format_version: int


def require_known_format(path: Path, supported: int) -> None:
    if (version := parse_json_file(_Versioned, path).format_version) > supported:
        raise UserError(f"{path}: format {version} was written by a newer ssl-asr; upgrade to open it")


def write_model(folder: Path, description: str, weights: Mapping[str, Tensor]) -> None:
    folder.mkdir()
    (folder / DESCRIPTION).write_text(description, encoding="utf-8")
    write_weights(weights, folder / WEIGHTS)


def save(model: Model, folder: Path, seen: Seen | None = None, weights: Mapping[str, Tensor] | None = None) -> None:
    """`weights` stand in for the model's own where those are sharded."""
    with atomically(folder) as partial:
        write_model(partial, model.description(), weights or model.state_dict())
        if seen is not None:
            (partial / _SEEN).write_text(seen.model_dump_json())


def load(folder: Path) -> Model:
    require_known_format(folder / DESCRIPTION, FORMAT_VERSION)
    return assemble(parse_json_file(ModelConfig, folder / DESCRIPTION), read_weights(folder / WEIGHTS), folder)


def load_seen(folder: Path) -> Seen:
    return parse_json_file(Seen, folder / _SEEN) if (folder / _SEEN).exists() else Seen()
