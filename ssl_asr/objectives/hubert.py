"""HuBERT (Hsu et al. 2021): the targets are clusters of cepstra, or of a layer of the encoder itself."""

from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator
from torch import Tensor, nn

from ssl_asr.core.frames import Packing
from ssl_asr.core.task import UNLABELLED, Batch
from ssl_asr.encoders.encoder import EncoderConfig
from ssl_asr.nn.kernels import Linear
from ssl_asr.objectives.prediction import MaskedPrediction, PredictionConfig


class HubertConfig(PredictionConfig):
    """`layers`, `clusters` and `lengths` have one entry for each iteration, or one for all of them."""

    kind: Literal["hubert"] = "hubert"
    mask_prob: float = Field(0.8, gt=0, le=2)
    layers: tuple[NonNegativeInt, ...] = Field((0,), min_length=1, max_length=32)  # 0 stands for cepstra
    clusters: tuple[Annotated[int, Field(ge=4, le=32_000)], ...] = Field((100,), min_length=1)
    lengths: tuple[PositiveFloat, ...] = Field((1.0,), min_length=1)  # in proportion, as shares of the run

    @model_validator(mode="after")
    def _one_entry_for_each_iteration(self) -> Self:
        if {len(self.clusters), len(self.lengths)} - {1, len(self.layers)}:
            raise ValueError("clusters and lengths need one entry, or as many as layers")
        return self

    @property
    def iterations(self) -> list["Iteration"]:
        clusters, lengths = (np.broadcast_to(entries, len(self.layers)) for entries in (self.clusters, self.lengths))
        starts = (lengths.cumsum() - lengths) / lengths.sum()
        return list(map(Iteration, self.layers, clusters.tolist(), starts.tolist()))

    def build(self, encoder: EncoderConfig) -> "Hubert":
        return Hubert(self, encoder)


class Iteration(NamedTuple):
    layer: int
    clusters: int
    start: float  # the share of the run before it


class Hubert(MaskedPrediction):
    """The encoder goes on from one iteration to the next. Each has its own units, and so its own head."""

    config: HubertConfig

    def __init__(self, config: HubertConfig, encoder: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.iteration = 0
        self.outputs = nn.ModuleList(Linear(encoder.width, one.clusters) for one in config.iterations)

    def targets(self, batch: Batch, packing: Packing) -> Tensor:
        pairs = zip(batch.examples, packing.lengths, strict=True)
        units = [np.full(frames, UNLABELLED) if example.units is None else example.units for example, frames in pairs]
        return packing.send(np.concatenate(units, dtype=np.int64))

    def logits(self, outputs: Tensor) -> Tensor:
        logits: Tensor = self.outputs[self.iteration](outputs)
        return logits
