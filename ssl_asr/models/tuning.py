"""Which of an encoder's weights learn in fine-tuning."""

from typing import Literal

from torch import nn

from ssl_asr.core.errors import UserError
from ssl_asr.encoders.encoder import Encoder
from ssl_asr.encoders.transformer import TransformerBlock, TransformerConfig, new_adapter

Tuning = Literal["full", "frozen", "lora", "adapters"]

_LEARNING = {"frozen": set(), "lora": {"up", "down"}, "adapters": {"adapter"}}  # by a part of their names


def freeze(encoder: Encoder, tuning: Tuning, front_end: bool, layers: int) -> None:
    for name, parameter in encoder.named_parameters():
        parameter.requires_grad_(tuning == "full" or not _LEARNING[tuning].isdisjoint(name.split(".")))
    if front_end:
        encoder.front_end.requires_grad_(False)
    if layers:
        encoder.freeze_lower_layers(layers)


def ensure_adapters(encoder: Encoder, width: int) -> None:
    """Gives each block an adapter as in MMS (Pratap et al. 2023), unless it has one. At first they change nothing."""
    if not isinstance(config := encoder.config.block, TransformerConfig):
        raise UserError(f"tuning: adapters are for Transformer blocks, and these are `{config.kind}`; use lora")
    if config.adapter_width:
        return
    encoder.config = encoder.config.changed(block=config.changed(adapter_width=width))
    for block in encoder.blocks:
        assert isinstance(block, TransformerBlock)
        block.adapter = new_adapter(encoder.config.width, width)
        for parameter in block.adapter[-1].parameters():
            nn.init.zeros_(parameter)
