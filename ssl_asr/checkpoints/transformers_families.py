"""What the settings of each of transformers' speech encoders mean for ours, in both directions."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ssl_asr.config.recipes import flatten, nest
from ssl_asr.encoders.encoder import EncoderConfig

Json = dict[str, Any]
PREPROCESSOR = "preprocessor."  # marks the keys of the feature extractor's file


class _Meaning(NamedTuple):
    """`implies` holds values of ours. `keys` maps theirs to ours; where theirs is absent, the defaults agree."""

    implies: Mapping[str, Any] = {}
    keys: Mapping[str, str] = {}


class Family(NamedTuple):
    class_name: str
    prefix: str  # of the encoder's weights, in a model that has a head
    always: list[_Meaning]
    #: The keys that need more than renaming: each value that the encoder implements, their default first.
    choices: Mapping[str, Mapping[Any, _Meaning]]
    has_quantiser: bool = False

    def read(self, theirs: Json) -> Json:
        """The encoder's settings, by dotted key. Raises `ValueError` for what it does not implement."""
        meanings = list(self.always)
        for key, known in self.choices.items():
            if (value := theirs.get(key, next(iter(known)))) not in list(known):
                raise ValueError(f"{key} is {value!r}; only {' and '.join(map(repr, known))} can be loaded")
            meanings.append(known[value])
        ours: Json = {}
        for implies, keys in meanings:
            ours |= {**implies, **{keys[key]: theirs[key] for key in keys if key in theirs}}
        if not ours.get("block.pre_norm"):
            ours.pop("block.adapter_width", None)  # their post-norm blocks have none
        return ours

    def write(self, encoder: EncoderConfig) -> Json:
        """The nearest that this family comes to the encoder."""
        ours, meanings, theirs = flatten(encoder.model_dump()), list(self.always), {}
        for key, known in self.choices.items():
            fitting = (value for value, meaning in known.items() if meaning.implies.items() <= ours.items())
            theirs[key] = next(fitting, next(iter(known)))
            meanings.append(known[theirs[key]])
        return theirs | {key: ours[keys[key]] for _, keys in meanings for key in keys if keys[key] in ours}

    def lacks(self, encoder: EncoderConfig) -> list[str]:
        """The settings that would be lost in writing the encoder as one of this family."""
        ours = flatten(encoder.model_dump(exclude={"family"}))
        again = flatten(EncoderConfig().model_dump()) | self.read(self.write(encoder))
        if all(again[key] == ours[key] for key in ours if key.endswith(".kind")):  # only then are the keys alike
            again = flatten(EncoderConfig(**nest(self.read(self.write(encoder)))).model_dump())
        return [f"{key}={value}" for key, value in ours.items() if again.get(key, value) != value]


def _only(value: Any) -> dict[Any, _Meaning]:
    return {value: _Meaning()}


_SHAPE = _Meaning(
    keys={
        "hidden_size": "width",
        "num_hidden_layers": "layers",
        "num_attention_heads": "heads",
        "intermediate_size": "feed_forward",
    }
)
_NORM_EPS = _Meaning(keys={"layer_norm_eps": "norm_eps"})
_WAVEFORM = _Meaning(
    {"front_end.kind": "waveform"},
    {
        "conv_dim": "front_end.channels",
        "conv_kernel": "front_end.kernels",
        "conv_stride": "front_end.strides",
        "conv_bias": "front_end.bias",
        f"{PREPROCESSOR}do_normalize": "front_end.normalise_waveform",
    },
)
_EITHER_NORM = _Meaning(keys={"feat_extract_norm": "front_end.norm"})
_TRANSFORMER = _Meaning(
    {"block.kind": "transformer", "position.kind": "convolution"},
    {
        "do_stable_layer_norm": "block.pre_norm",
        "num_conv_pos_embeddings": "position.kernel",
        "num_conv_pos_embedding_groups": "position.groups",
    },
)
_WAV2VEC2 = [_SHAPE, _NORM_EPS, _WAVEFORM, _EITHER_NORM, _TRANSFORMER]
_ADAPTERS = _Meaning(keys={"adapter_attn_dim": "block.adapter_width"})
_CONFORMER = _Meaning(
    {"block.kind": "conformer", "position.kind": "none"}, {"conv_depthwise_kernel_size": "block.kernel"}
)

_PLAIN = {"add_adapter": _only(False), f"{PREPROCESSOR}sampling_rate": _only(16_000)}
_GELU = _PLAIN | {"hidden_act": _only("gelu"), "feat_extract_activation": _only("gelu")}
_ACTIVATIONS = {
    name: _Meaning({"block.activation": name.replace("silu", "swish")}) for name in ("swish", "silu", "gelu")
}
_ATTENTIONS = {
    "relative": _Meaning({"attention.kind": "sinusoid"}),
    "rotary": _Meaning(
        {"attention.kind": "rotary", "attention.of_inputs": True}, {"rotary_embedding_base": "attention.base"}
    ),
    None: _Meaning({"attention.kind": "plain"}),
}

_HUBERT = _Meaning(keys={"feat_proj_layer_norm": "feature_norm"})
_WAVLM = _Meaning(
    {"attention.kind": "gated"}, {"num_buckets": "attention.buckets", "max_bucket_distance": "attention.farthest"}
)
_DATA2VEC = _Meaning(
    {"front_end.norm": "layer", "position.kind": "stack"},
    {
        "conv_pos_kernel_size": "position.kernel",
        "num_conv_pos_embeddings": "position.depth",
        "num_conv_pos_embedding_groups": "position.groups",
    },
)
_W2V_CONFORMER = _Meaning({"block.convolution_norm": "batch", "block.outer_norm": "after"})
_W2V_BERT = _Meaning(
    {"front_end.kind": "kaldi", "block.causal": True, "width": 1024, "layers": 24, "heads": 16, "feed_forward": 4096},
    {f"{PREPROCESSOR}num_mel_bins": "front_end.bands", f"{PREPROCESSOR}stride": "front_end.stack"},
)
_CLIPPED = _Meaning(
    {"attention.kind": "clipped"},
    {"left_max_position_embeddings": "attention.before", "right_max_position_embeddings": "attention.after"},
)

#: By their `model_type`, which is our `encoder.family`.
FAMILIES = {
    "wav2vec2": Family("Wav2Vec2", "wav2vec2", [*_WAV2VEC2, _ADAPTERS], _GELU, has_quantiser=True),
    "hubert": Family("Hubert", "hubert", [*_WAV2VEC2, _HUBERT], _GELU | {"conv_pos_batch_norm": _only(False)}),
    "wavlm": Family("WavLM", "wavlm", [*_WAV2VEC2, _WAVLM], _GELU),
    "data2vec-audio": Family("Data2VecAudio", "data2vec_audio", [_SHAPE, _NORM_EPS, _WAVEFORM, _DATA2VEC], _GELU),
    "wav2vec2-conformer": Family(
        "Wav2Vec2Conformer",
        "wav2vec2_conformer",
        [_SHAPE, _WAVEFORM, _EITHER_NORM, _CONFORMER, _W2V_CONFORMER],
        _GELU
        | {
            "hidden_act": {"gelu": _ACTIVATIONS["gelu"], **_ACTIVATIONS},
            "position_embeddings_type": _ATTENTIONS,
            "layer_norm_eps": _only(1e-5),  # their blocks ignore any other
        },
        has_quantiser=True,
    ),
    "wav2vec2-bert": Family(
        "Wav2Vec2Bert",
        "wav2vec2_bert",
        [_W2V_BERT, _SHAPE, _NORM_EPS, _CONFORMER],
        _PLAIN | {"hidden_act": _ACTIVATIONS, "position_embeddings_type": {"relative_key": _CLIPPED, **_ATTENTIONS}},
    ),
}
