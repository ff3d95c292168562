"""BEST-RQ (Chiu et al. 2022): the targets are a fixed random quantisation of the spectrum.

It quantises cepstra, which are decorrelated. Loudness rules plain log-mel frames, and they reach few of the codes.
"""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ssl_asr.core.frames import Packing
from ssl_asr.core.task import Batch
from ssl_asr.encoders.encoder import EncoderConfig
from ssl_asr.encoders.spectra import CEPSTRAL_WIDTH, cepstra
from ssl_asr.nn.kernels import Linear
from ssl_asr.objectives.prediction import MaskedPrediction, PredictionConfig


class BestRqConfig(PredictionConfig):
    kind: Literal["bestrq"] = "bestrq"
    codes: int = Field(8192, ge=4)
    code_width: PositiveInt = 16

    def build(self, encoder: EncoderConfig) -> "BestRq":
        return BestRq(self, encoder)


class BestRq(MaskedPrediction):
    config: BestRqConfig
    projection: Tensor
    codebook: Tensor

    def __init__(self, config: BestRqConfig, encoder: EncoderConfig) -> None:
        super().__init__()
        self.config, self.geometry = config, encoder.front_end.geometry
        self.register_buffer("projection", nn.init.orthogonal_(torch.empty(CEPSTRAL_WIDTH, config.code_width)))
        self.register_buffer("codebook", F.normalize(torch.randn(config.codes, config.code_width)))
        self.output = Linear(encoder.width, config.codes)

    def targets(self, batch: Batch, packing: Packing) -> Tensor:
        with torch.autocast(packing.device.type, enabled=False):
            projected = cepstra(batch.clean_waveforms, self.geometry).values @ self.projection
            # Among codes of one length, the nearest in direction has the largest product.
            return (projected @ self.codebook.T).max(1).indices

    def logits(self, outputs: Tensor) -> Tensor:
        logits: Tensor = self.output(outputs)
        return logits
