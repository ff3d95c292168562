"""The JSON files of a transformers checkpoint, in both directions."""

import re
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from ssl_asr.config.recipes import flatten
from ssl_asr.config.settings import explain, parse_json_file
from ssl_asr.core.errors import UserError
from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.encoders.encoder import EncoderConfig
from ssl_asr.encoders.front_ends import WaveformConfig
from ssl_asr.heads.ctc import CtcConfig
from ssl_asr.models.model import ModelConfig
from ssl_asr.objectives.contrastive import ContrastiveConfig
from ssl_asr.objectives.quantiser import QuantiserConfig
from ssl_asr.text.vocabulary import SPACE, Vocabulary

CONFIG = "config.json"
Json = dict[str, Any]

# Their keys, and ours. Where theirs is absent, the defaults agree.
_ENCODER = {
    "model_type": "family",
    "feat_proj_layer_norm": "feature_norm",
    "hidden_size": "width",
    "num_hidden_layers": "layers",
    "num_attention_heads": "heads",
    "intermediate_size": "feed_forward",
    "do_stable_layer_norm": "pre_norm",
    "num_conv_pos_embeddings": "position_kernel",
    "num_conv_pos_embedding_groups": "position_groups",
    "layer_norm_eps": "norm_eps",
}
_FRONT_END = {
    "conv_dim": "channels",
    "conv_kernel": "kernels",
    "conv_stride": "strides",
    "feat_extract_norm": "norm",
    "conv_bias": "bias",
}
_SPECIAL_TOKEN = re.compile(r"<.+>|\[.+\]")


class _Config(BaseModel):
    """The keys that need more than renaming. A literal is the only value that the encoder implements."""

    model_type: Literal["wav2vec2", "hubert"]
    hidden_act: Literal["gelu"] = "gelu"
    feat_extract_activation: Literal["gelu"] = "gelu"
    add_adapter: Literal[False] = False
    adapter_attn_dim: None = None
    conv_pos_batch_norm: Literal[False] = False
    vocab_size: int | None = Field(32, le=1_000_000)
    pad_token_id: NonNegativeInt | None = 0
    num_codevector_groups: int = Field(2, gt=0)
    num_codevectors_per_group: int = 320
    codevector_dim: int = 256
    proj_codevector_dim: int = 256


class _Preprocessor(BaseModel):
    do_normalize: bool = True
    sampling_rate: Literal[16000] = 16000


class _Processor(BaseModel):
    feature_extractor: _Preprocessor = _Preprocessor()


def read_family(folder: Path) -> str:
    family = parse_json_file(Json, folder / CONFIG).get("model_type")
    if family not in ("wav2vec2", "hubert"):
        raise UserError(f"{folder / CONFIG}: model_type is {family!r}; wav2vec2 and hubert can be loaded")
    return str(family)


def read_config(folder: Path, has_head: bool, has_quantiser: bool) -> ModelConfig:
    given, checked = parse_json_file(Json, folder / CONFIG), parse_json_file(_Config, folder / CONFIG)
    front_end = {ours: given[theirs] for theirs, ours in _FRONT_END.items() if theirs in given}
    encoder = {ours: given[theirs] for theirs, ours in _ENCODER.items() if theirs in given}
    if checked.model_type == "wav2vec2":
        encoder["feature_norm"] = True  # whatever the file says, as in transformers
    groups = checked.num_codevector_groups
    try:
        encoder["front_end"] = WaveformConfig(**front_end, normalise_waveform=_read_preprocessor(folder).do_normalize)
        quantiser = QuantiserConfig(
            groups=groups, codes=checked.num_codevectors_per_group, code_width=checked.codevector_dim // groups
        )
        objective = ContrastiveConfig(quantiser=quantiser, projection=checked.proj_codevector_dim)
        return ModelConfig(
            encoder=EncoderConfig(**encoder),
            objective=objective if has_quantiser else None,
            head=CtcConfig() if has_head else None,
            vocabulary=_read_vocabulary(folder, checked) if has_head else None,
        )
    except ValidationError as error:
        raise UserError(f"{folder / CONFIG}: {explain(error)}") from None


def _read_preprocessor(folder: Path) -> _Preprocessor:
    if (path := folder / "preprocessor_config.json").exists():
        return parse_json_file(_Preprocessor, path)
    if (path := folder / "processor_config.json").exists():
        return parse_json_file(_Processor, path).feature_extractor
    return _Preprocessor()


def _read_vocabulary(folder: Path, config: _Config) -> Vocabulary:
    labels = parse_json_file(dict[str, int], folder / "vocab.json")
    path = folder / "tokenizer_config.json"
    settings = flatten(parse_json_file(Json, path)) if path.exists() else {}
    delimiter = settings.get("word_delimiter_token", settings.get("word_delimiter_token.content", "|"))
    blank = config.pad_token_id or 0
    spelled = {
        label: SPACE if token == delimiter else token.lower() if settings.get("do_lower_case") else token
        for token, label in labels.items()
        if label != blank and not _SPECIAL_TOKEN.fullmatch(token)
    }
    return Vocabulary(tokens=tuple(spelled.get(label, "") for label in range(config.vocab_size or 0)), blank=blank)


def describe(config: ModelConfig, family: str, architecture: str) -> dict[str, Json]:
    """The files that transformers needs beside the weights, by name."""
    encoder, front_end = config.encoder, config.encoder.front_end
    assert isinstance(front_end, WaveformConfig)
    described = {theirs: getattr(encoder, ours) for theirs, ours in _ENCODER.items()}
    described |= {theirs: getattr(front_end, ours) for theirs, ours in _FRONT_END.items()}
    described |= {"model_type": family, "architectures": [architecture]}
    preprocessor = {
        "feature_extractor_type": "Wav2Vec2FeatureExtractor",
        "do_normalize": front_end.normalise_waveform,
        "sampling_rate": SAMPLE_RATE,
        "return_attention_mask": front_end.norm == "layer",
    }
    files = {CONFIG: described, "preprocessor_config.json": preprocessor}
    if objective := config.objective:
        described |= {
            "num_codevector_groups": objective.quantiser.groups,
            "num_codevectors_per_group": objective.quantiser.codes,
            "codevector_dim": objective.quantiser.groups * objective.quantiser.code_width,
            "proj_codevector_dim": objective.projection,
            "num_negatives": objective.negatives,
            "contrastive_logits_temperature": objective.logit_temperature,
            "diversity_loss_weight": objective.diversity_weight,
        }
    if vocabulary := config.vocabulary:
        described |= {"vocab_size": len(vocabulary.tokens), "pad_token_id": vocabulary.blank}
        files |= _describe_tokenizer(vocabulary)
    return files


def _describe_tokenizer(vocabulary: Vocabulary) -> dict[str, Json]:
    delimiter = "<space>" if "|" in vocabulary.tokens else "|"
    names = [delimiter if token == SPACE else token or f"<{n}>" for n, token in enumerate(vocabulary.tokens)]
    names[vocabulary.blank] = "<pad>"
    settings = {
        "tokenizer_class": "Wav2Vec2CTCTokenizer",
        "processor_class": "Wav2Vec2Processor",
        "word_delimiter_token": delimiter,
        "pad_token": "<pad>",
        "unk_token": "<unk>",
        "bos_token": None,
        "eos_token": None,
        "clean_up_tokenization_spaces": False,
    }
    return {"vocab.json": {name: label for label, name in enumerate(names)}, "tokenizer_config.json": settings}
