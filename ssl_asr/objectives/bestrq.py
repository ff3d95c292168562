"""BEST-RQ (Chiu et al. 2022): the targets are a fixed random quantisation of the log-mel frames."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor

from ssl_asr.core.frames import Packing
from ssl_asr.core.task import Batch
from ssl_asr.encoders.encoder import EncoderConfig
from ssl_asr.encoders.spectra import log_mel, spectra_around
from ssl_asr.nn.kernels import Linear
from ssl_asr.objectives.prediction import MaskedPrediction, PredictionConfig

_BANDS = 64


class BestRqConfig(PredictionConfig):
    kind: Literal["bestrq"] = "bestrq"
    codes: int = Field(8192, ge=4)
    code_width: PositiveInt = 16
    stack: PositiveInt = 4  # spectra of 10 ms behind each target

    def build(self, encoder: EncoderConfig) -> "BestRq":
        return BestRq(self, encoder)


class BestRq(MaskedPrediction):
    config: BestRqConfig
    projection: Tensor
    codebook: Tensor

    def __init__(self, config: BestRqConfig, encoder: EncoderConfig) -> None:
        super().__init__()
        self.config, self.geometry = config, encoder.front_end.geometry
        self.register_buffer("projection", torch.randn(config.stack * _BANDS, config.code_width))
        self.register_buffer("codebook", F.normalize(torch.randn(config.codes, config.code_width)))
        self.output = Linear(encoder.width, config.codes)

    def targets(self, batch: Batch, packing: Packing) -> Tensor:
        # Cepstra would reach three times as many codes, but the encoder then fine-tunes worse.
        spectra, samples = log_mel(batch.clean_waveforms, _BANDS).standardised(), list(map(len, batch.waveforms))
        stacked = spectra_around(spectra, self.geometry, samples, self.config.stack).values.flatten(1)
        with torch.autocast(packing.device.type, enabled=False):
            # Among codes of one length, the nearest in direction has the largest product.
            return (stacked @ self.projection @ self.codebook.T).max(1).indices

    def logits(self, outputs: Tensor) -> Tensor:
        logits: Tensor = self.output(outputs)
        return logits
