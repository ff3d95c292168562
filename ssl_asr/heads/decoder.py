"""What an attention decoder is to its head."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ssl_asr.encoders.attention import angles_at


class Given(NamedTuple):
    """Either all the labels from the start, or the next one with the state that those before it left."""

    labels: Tensor  # [utterances, beam, labels]
    bias: Tensor  # [utterances, beam, labels, frames], for attention's scores; minus infinity for padding
    first: int = 0  # the number of the first label
    state: tuple[Tensor, ...] = ()


class Decoded(NamedTuple):
    logits: Tensor  # [utterances, beam, labels given, labels]
    attention: Tensor  # [utterances, beam, labels given, frames]
    state: tuple[Tensor, ...]  # each [utterances, beam, ...]


class Decoder(nn.Module, ABC):
    """The blank stands for both the start and the end of a sentence."""

    @abstractmethod
    def keys(self, frames: Tensor) -> list[Tensor]:
        """What it needs of [utterances, frames, width], whatever the labels."""

    @abstractmethod
    def forward(self, given: Given, keys: list[Tensor]) -> Decoded: ...


def waves(first: int, count: int, like: Tensor) -> Tensor:
    """[count, width]: sinusoidal positions."""
    angles = angles_at(torch.arange(first, first + count, device=like.device), like.shape[-1], 10_000)
    return torch.cat([angles.sin(), angles.cos()], dim=1)[:, : like.shape[-1]]
