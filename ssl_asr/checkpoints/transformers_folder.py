"""Loading and writing the checkpoints of transformers, without importing it."""

import json
from pathlib import Path

from pydantic import BaseModel
from torch import Tensor

from ssl_asr.checkpoints import transformers_config
from ssl_asr.checkpoints.alphabets import adapter_file, adapter_languages
from ssl_asr.checkpoints.layout import WEIGHTS
from ssl_asr.checkpoints.transformers_families import FAMILIES
from ssl_asr.checkpoints.transformers_names import from_transformers, to_transformers
from ssl_asr.checkpoints.weights import assemble, read_weights, write_weights
from ssl_asr.config.settings import parse_json_file
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import atomically
from ssl_asr.core.log import log
from ssl_asr.encoders.encoder import EncoderConfig
from ssl_asr.models.model import Model, ModelConfig
from ssl_asr.objectives.contrastive import ContrastiveConfig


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


def _read_adapters(folder: Path, language: str | None) -> dict[str, Tensor]:
    """Empty for a language that is new to the checkpoint."""
    if language is None or language not in (known := adapter_languages(folder)):
        return {}
    if (path := folder / adapter_file(language)).exists():
        return read_weights(path)
    if len(known) > 1:
        raise UserError(f"{path}: no such file, though vocab.json has this language")
    return {}


def _without(weights: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in weights.items() if not name.startswith(prefix)}


def load(folder: Path, language: str | None = None) -> Model:
    """What the checkpoint has is told by its weights; `architectures` is often out of date."""
    encoder = transformers_config.read_encoder(folder)
    adapters = _read_adapters(folder, language)
    weights = from_transformers(_read_shards(folder) | adapters, encoder, f"{FAMILIES[encoder.family].prefix}.")
    parts = {name.partition(".")[0] for name in weights}
    if "head" in parts and not (folder / "vocab.json").exists():
        log.warning("%s has a CTC head but no vocab.json to read it by, so only its encoder is loaded", folder)
        weights = _without(weights, "head.")
    labels = max((len(tensor) for name, tensor in weights.items() if name.startswith("head.")), default=0)
    config = transformers_config.read_model(
        folder, encoder, labels, "objective" in parts, language if adapters else None
    )
    return assemble(config, weights, folder)


def _family_for(encoder: EncoderConfig) -> str:
    """Its own, or else any that has its architecture."""
    lacking = {name: FAMILIES[name].lacks(encoder) for name in (encoder.family, *FAMILIES)}
    nearest = min(lacking, key=lambda name: len(lacking[name]))
    if lacking[nearest]:
        raise UserError(
            f"transformers has no such encoder, so it cannot be exported: the nearest, {nearest}, cannot have "
            f"{', '.join(lacking[nearest])}. Models trained --from a transformers checkpoint, or with the recipe "
            "`base`, can be exported"
        )
    return nearest


def require_exportable(config: ModelConfig) -> None:
    extras = {
        "this head; train with --head ctc": config.head and config.head.kind != "ctc",
        "streaming; train with --no-streaming": config.encoder.streaming,
        "a neck; train with --tuning full or lora": config.neck.kind != "none",
        "language tags; train with language_tags=false": config.languages,
    }
    if extra := next((name for name, present in extras.items() if present), None):
        raise UserError(f"this model cannot be exported, because transformers has no place for {extra}")
    _family_for(config.encoder)


def save(model: Model, folder: Path) -> dict[str, Tensor]:
    """Returns the weights that transformers has no place for."""
    config, weights = model.config, model.state_dict()
    require_exportable(config)
    family = FAMILIES[name := _family_for(config.encoder)]
    pretrains = family.has_quantiser and isinstance(config.objective, ContrastiveConfig)
    kind = "ForCTC" if config.head else "ForPreTraining" if pretrains else "Model"
    kept = weights if kind == "ForPreTraining" else _without(weights, "objective.")
    prefix = "" if kind == "Model" else f"{family.prefix}."
    with atomically(folder) as partial:
        partial.mkdir()
        write_weights(to_transformers(kept, config.encoder, prefix), partial / WEIGHTS)
        for file, content in transformers_config.describe(config, name, family.class_name + kind).items():
            (partial / file).write_text(json.dumps(content, indent=2, ensure_ascii=False), encoding="utf-8")
    return {name: tensor for name, tensor in weights.items() if name not in kept}
