"""Loading and writing the checkpoints of transformers, without importing it."""

import json
from pathlib import Path

from pydantic import BaseModel
from torch import Tensor

from ssl_asr.checkpoints import transformers_config
from ssl_asr.checkpoints.transformers_names import from_transformers, to_transformers
from ssl_asr.checkpoints.weights import WEIGHTS, assemble, read_weights, write_weights
from ssl_asr.config.settings import parse_json_file
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import atomically
from ssl_asr.core.log import log
from ssl_asr.encoders.front_ends import WaveformConfig
from ssl_asr.models.model import Model


class _ShardIndex(BaseModel):
    weight_map: dict[str, str]


def _read_shards(folder: Path) -> dict[str, Tensor]:
    for name in (WEIGHTS, "pytorch_model.bin"):
        if (folder / name).exists():
            return read_weights(folder / name)
        if (index := folder / f"{name}.index.json").exists():
            shards = {Path(shard).name for shard in parse_json_file(_ShardIndex, index).weight_map.values()}
            return {key: tensor for shard in sorted(shards) for key, tensor in read_weights(folder / shard).items()}
    raise UserError(f"{folder}: has no {WEIGHTS} or pytorch_model.bin")


def _without(weights: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in weights.items() if not name.startswith(prefix)}


def load(folder: Path) -> Model:
    """What the checkpoint has is told by its weights; `architectures` is often out of date."""
    family = transformers_config.read_family(folder)
    weights = from_transformers(_read_shards(folder), family)
    parts = {name.partition(".")[0] for name in weights}
    if "head" in parts and not (folder / "vocab.json").exists():
        log.warning("%s has a CTC head but no vocab.json to read it by, so only its encoder is loaded", folder)
        weights, parts = _without(weights, "head."), parts - {"head"}
    return assemble(transformers_config.read_config(folder, "head" in parts, "objective" in parts), weights, folder)


def save(model: Model, folder: Path) -> None:
    config, weights = model.config, model.state_dict()
    if not isinstance(config.encoder.front_end, WaveformConfig):
        raise UserError(
            "transformers has no wav2vec2 with a log-mel front end, so this model cannot be exported. "
            "Models trained --from a transformers checkpoint, or with the recipe `base`, can be"
        )
    family = config.encoder.family if config.encoder.feature_norm else "hubert"
    kind = "ForCTC" if config.head else "ForPreTraining" if config.objective and family == "wav2vec2" else "Model"
    if config.objective and kind != "ForPreTraining":
        log.info("transformers has no place for this model's quantiser, so it is left out")
        weights = _without(weights, "objective.")
    architecture = {"wav2vec2": "Wav2Vec2", "hubert": "Hubert"}[family] + kind
    with atomically(folder) as partial:
        partial.mkdir()
        write_weights(to_transformers(weights, "" if kind == "Model" else f"{family}."), partial / WEIGHTS)
        for name, content in transformers_config.describe(config, family, architecture).items():
            (partial / name).write_text(json.dumps(content, indent=2, ensure_ascii=False), encoding="utf-8")
