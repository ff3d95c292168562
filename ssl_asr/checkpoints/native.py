"""Our model folder: `ssl_asr.json`, `model.safetensors`, and what training has recorded."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from ssl_asr.checkpoints.layout import DESCRIPTION, OBJECTIVE_WEIGHTS, WEIGHTS, model_type, require_known_format
from ssl_asr.checkpoints.transformers_families import FAMILIES
from ssl_asr.checkpoints.transformers_names import from_transformers
from ssl_asr.checkpoints.weights import assemble, read_weights, write_weights
from ssl_asr.config.settings import parse_json_file
from ssl_asr.core.files import atomically
from ssl_asr.models.model import Model, ModelConfig


def write_model(folder: Path, description: str, weights: Mapping[str, Tensor]) -> None:
    folder.mkdir()
    (folder / DESCRIPTION).write_text(description, encoding="utf-8")
    write_weights(weights, folder / WEIGHTS)


def save(model: Model, folder: Path) -> None:
    with atomically(folder) as partial:
        write_model(partial, model.description(), model.state_dict())


def load(folder: Path) -> Model:
    require_known_format(folder / DESCRIPTION)
    config, weights = parse_json_file(ModelConfig, folder / DESCRIPTION), read_weights(folder / WEIGHTS)
    if family := FAMILIES.get(model_type(folder) or ""):  # it is published, with its weights under transformers' names
        weights = from_transformers(weights, config.encoder, f"{family.prefix}.")
        weights |= read_weights(path) if (path := folder / OBJECTIVE_WEIGHTS).is_file() else {}
    return assemble(config, weights, folder)
