"""How weights are named and laid out in transformers, in both directions."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from ssl_asr.encoders.attention import RotaryConfig, angles_at
from ssl_asr.encoders.conformer import ConformerConfig
from ssl_asr.encoders.encoder import EncoderConfig

# Ours, then theirs. `#` is a layer's number, and `~` the base model's prefix.
_POSITION = "~encoder.pos_conv_embed"
_GAIN, _DIRECTION = (f"conv.parametrizations.weight.original{number}" for number in (0, 1))
_OUTSIDE_BLOCKS = {
    "encoder.front_end.convolutions.#": "~feature_extractor.conv_layers.#.conv",
    "encoder.front_end.norms.#": "~feature_extractor.conv_layers.#.layer_norm",
    "encoder.feature_norm": "~feature_projection.layer_norm",
    "encoder.projection": "~feature_projection.projection",
    "encoder.mask_embedding": "~masked_spec_embed",
    "encoder.position.gain": f"{_POSITION}.{_GAIN}",
    "encoder.position.direction": f"{_POSITION}.{_DIRECTION}",
    "encoder.position.bias": f"{_POSITION}.conv.bias",
    "encoder.position.layers.#": f"{_POSITION}.layers.#.conv",
    "encoder.bucket_bias": "~encoder.layers.0.attention.rel_attn_embed.weight",
    "encoder.norm": "~encoder.layer_norm",
    "head.output": "lm_head",
    "objective.quantiser.codebook": "quantizer.codevectors",
    "objective.quantiser.scores": "quantizer.weight_proj",
    "objective.project_context": "project_hid",
    "objective.project_target": "project_q",
}
_TRANSFORMER = {
    "attention.query": "attention.q_proj",
    "attention.key": "attention.k_proj",
    "attention.value": "attention.v_proj",
    "attention.gates": "attention.gru_rel_pos_linear",
    "attention.gate_scale": "attention.gru_rel_pos_const",
    "attention_output": "attention.out_proj",
    "attention_norm": "layer_norm",
    "expand": "feed_forward.intermediate_dense",
    "contract": "feed_forward.output_dense",
    "feed_forward_norm": "final_layer_norm",
    "adapter.0": "adapter_layer.norm",
    "adapter.1": "adapter_layer.linear_1",
    "adapter.3": "adapter_layer.linear_2",
}
_CONFORMER = {
    "first_feed_forward.norm": "ffn1_layer_norm",
    "first_feed_forward.expand": "ffn1.intermediate_dense",
    "first_feed_forward.contract": "ffn1.output_dense",
    "attention_norm": "self_attn_layer_norm",
    "attention.query": "self_attn.linear_q",
    "attention.key": "self_attn.linear_k",
    "attention.value": "self_attn.linear_v",
    "attention.project_distance": "self_attn.linear_pos",
    "attention.content_bias": "self_attn.pos_bias_u",
    "attention.distance_bias": "self_attn.pos_bias_v",
    "attention.distance_keys": "self_attn.distance_embedding.weight",
    "attention_output": "self_attn.linear_out",
    "convolution.norm": "conv_module.layer_norm",
    "convolution.expand": "conv_module.pointwise_conv1",
    "convolution.depthwise": "conv_module.depthwise_conv",
    "convolution.contract": "conv_module.pointwise_conv2",
    "second_feed_forward.norm": "ffn2_layer_norm",
    "second_feed_forward.expand": "ffn2.intermediate_dense",
    "second_feed_forward.contract": "ffn2.output_dense",
    "norm": "final_layer_norm",
}
_DEPTHWISE_NORMS = {"batch": "conv_module.batch_norm", "layer": "conv_module.depthwise_layer_norm"}
_OLD_WEIGHT_NORM = {"conv.weight_g": _GAIN, "conv.weight_v": _DIRECTION}
_QKV = (".query.", ".key.", ".value.")
_LEAF = r"(?P<leaf>\.weight|\.bias|\.running_mean|\.running_var|\.num_batches_tracked|)"


def _names(encoder: EncoderConfig, prefix: str) -> list[tuple[str, str]]:
    block = _TRANSFORMER
    if isinstance(encoder.block, ConformerConfig):
        block = _CONFORMER | {"convolution.depthwise_norm": _DEPTHWISE_NORMS[encoder.block.convolution_norm]}
    inside = {f"encoder.blocks.#.{ours}": f"~encoder.layers.#.{theirs}" for ours, theirs in block.items()}
    return [(ours, theirs.replace("~", prefix)) for ours, theirs in (_OUTSIDE_BLOCKS | inside).items()]


def _not_learned(encoder: EncoderConfig, prefix: str) -> dict[str, Tensor]:
    """What their wav2vec2-Conformer stores but we need not: a convolution that never runs, and constants."""
    if not (isinstance(encoder.block, ConformerConfig) and encoder.block.outer_norm == "after"):
        return {}
    shapes = {_GAIN: (1, 1, 1), _DIRECTION: (encoder.width, 1, 1), "conv.bias": (encoder.width,)}
    weights = {f"{_POSITION}.{name}": torch.ones(shape) for name, shape in shapes.items()}
    if isinstance(encoder.attention, RotaryConfig):
        rates = angles_at(torch.ones(1), encoder.width // encoder.heads, encoder.attention.base)[0]
        weights["~encoder.embed_positions.inv_freq"] = rates
    return {name.replace("~", prefix): tensor for name, tensor in weights.items()}


def _rename(name: str, pairs: list[tuple[str, str]]) -> str:
    for source, target in pairs:
        if match := re.fullmatch(re.escape(source).replace(r"\#", r"(?P<layer>\d+)") + _LEAF, name):
            return target.replace("#", match.groupdict().get("layer", "")) + match["leaf"]
    return name  # loading then reports it as unexpected, under the name that its owner knows


def _other_layout(name: str, tensor: Tensor) -> Tensor:
    """From theirs to ours, and back. `name` is ours."""
    if ".convolutions." in name and tensor.ndim == 3:
        return tensor.mT.contiguous()
    if name.endswith(("convolution.expand.weight", "convolution.contract.weight")):
        return tensor.flatten(1) if tensor.ndim > 2 else tensor[..., None]
    return tensor


def from_transformers(weights: Mapping[str, Tensor], encoder: EncoderConfig, prefix: str) -> dict[str, Tensor]:
    pairs, skipped = [(theirs, ours) for ours, theirs in _names(encoder, "")], _not_learned(encoder, "")
    renamed = {}
    for name, tensor in weights.items():
        for old, new in _OLD_WEIGHT_NORM.items():
            name = name.replace(old, new)
        if (name := name.removeprefix(prefix)) not in skipped:
            ours = _rename(name, pairs)
            renamed[ours] = _other_layout(ours, tensor)
    for query in [name for name in renamed if _QKV[0] in name]:
        parts = [query.replace(_QKV[0], part) for part in _QKV]
        if all(part in renamed for part in parts):
            renamed[query.replace(_QKV[0], ".qkv.")] = torch.cat([renamed.pop(part) for part in parts])
    return renamed


def to_transformers(weights: Mapping[str, Tensor], encoder: EncoderConfig, prefix: str) -> dict[str, Tensor]:
    pairs, renamed = _names(encoder, prefix), _not_learned(encoder, prefix)
    for name, tensor in weights.items():
        if ".qkv." in name:
            for part, rows in zip(_QKV, tensor.chunk(3), strict=True):
                renamed[_rename(name.replace(".qkv.", part), pairs)] = rows.clone()
        else:
            renamed[_rename(name, pairs)] = _other_layout(name, tensor)
    return renamed
