"""How weights are named and laid out in transformers, in both directions."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

# Ours, then theirs. `#` is a layer's number, and `~` the base model's prefix.
_MODULES = [
    ("encoder.front_end.convolutions.#", "~feature_extractor.conv_layers.#.conv"),
    ("encoder.front_end.norms.#", "~feature_extractor.conv_layers.#.layer_norm"),
    ("encoder.feature_norm", "~feature_projection.layer_norm"),
    ("encoder.projection", "~feature_projection.projection"),
    ("encoder.mask_embedding", "~masked_spec_embed"),
    ("encoder.position.gain", "~encoder.pos_conv_embed.conv.parametrizations.weight.original0"),
    ("encoder.position.direction", "~encoder.pos_conv_embed.conv.parametrizations.weight.original1"),
    ("encoder.position.bias", "~encoder.pos_conv_embed.conv.bias"),
    ("encoder.norm", "~encoder.layer_norm"),
    ("encoder.blocks.#.query", "~encoder.layers.#.attention.q_proj"),
    ("encoder.blocks.#.key", "~encoder.layers.#.attention.k_proj"),
    ("encoder.blocks.#.value", "~encoder.layers.#.attention.v_proj"),
    ("encoder.blocks.#.attention_output", "~encoder.layers.#.attention.out_proj"),
    ("encoder.blocks.#.attention_norm", "~encoder.layers.#.layer_norm"),
    ("encoder.blocks.#.expand", "~encoder.layers.#.feed_forward.intermediate_dense"),
    ("encoder.blocks.#.contract", "~encoder.layers.#.feed_forward.output_dense"),
    ("encoder.blocks.#.feed_forward_norm", "~encoder.layers.#.final_layer_norm"),
    ("head.output", "lm_head"),
    ("objective.quantiser.codebook", "quantizer.codevectors"),
    ("objective.quantiser.scores", "quantizer.weight_proj"),
    ("objective.project_context", "project_hid"),
    ("objective.project_target", "project_q"),
]
_OLD_WEIGHT_NORM = {
    "conv.weight_g": "conv.parametrizations.weight.original0",
    "conv.weight_v": "conv.parametrizations.weight.original1",
}
_QKV = (".query.", ".key.", ".value.")


def _rename(name: str, pairs: list[tuple[str, str]]) -> str:
    for source, target in pairs:
        pattern = re.escape(source).replace(r"\#", r"(?P<layer>\d+)") + r"(?P<leaf>\.weight|\.bias|)"
        if match := re.fullmatch(pattern, name):
            return target.replace("#", match.groupdict().get("layer", "")) + match["leaf"]
    return name  # loading then reports it as unexpected, under the name that its owner knows


def _is_convolution(name: str) -> bool:
    return ".convolutions." in name and name.endswith(".weight")


def from_transformers(weights: Mapping[str, Tensor], family: str) -> dict[str, Tensor]:
    pairs = [(theirs.removeprefix("~"), ours) for ours, theirs in _MODULES]
    renamed = {}
    for name, tensor in weights.items():
        for old, new in _OLD_WEIGHT_NORM.items():
            name = name.replace(old, new)
        name = _rename(name.removeprefix(f"{family}."), pairs)
        renamed[name] = tensor.mT.contiguous() if _is_convolution(name) else tensor
    for query in [name for name in renamed if _QKV[0] in name]:
        parts = [query.replace(_QKV[0], part) for part in _QKV]
        if all(part in renamed for part in parts):
            renamed[query.replace(_QKV[0], ".qkv.")] = torch.cat([renamed.pop(part) for part in parts])
    return renamed


def to_transformers(weights: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    pairs = [(ours, theirs.replace("~", prefix)) for ours, theirs in _MODULES]
    renamed = {}
    for name, tensor in weights.items():
        if ".qkv." in name:
            for part, rows in zip(_QKV, tensor.chunk(3), strict=True):
                renamed[_rename(name.replace(".qkv.", part), pairs)] = rows.clone()
        else:
            renamed[_rename(name, pairs)] = tensor.mT.contiguous() if _is_convolution(name) else tensor
    return renamed
