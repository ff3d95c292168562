"""What `load` gives for a model that has no head."""

from typing import NoReturn

import torch
from torch import Tensor

from ssl_asr.audio.samples import AudioError
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike
from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.data.checks import length_fault
from ssl_asr.inference.sources import Array, sources_of
from ssl_asr.models.model import Model
from ssl_asr.nn.device import default_device

_LONGEST_SECONDS = 120


class EncoderOnly:
    def __init__(self, model: Model, why_not: UserError) -> None:
        self.model, self._why_not = model.to(default_device()).eval(), why_not

    @torch.no_grad()
    def encode(self, audio: PathLike | Array, sample_rate: int = SAMPLE_RATE) -> Tensor:
        """[frames, width]: the last layer's output for one utterance, in fp32."""
        source, *others = sources_of([audio], sample_rate)
        if others or source.error:
            raise UserError(source.error or f"{audio} holds several utterances; give one at a time")
        try:
            if fault := length_fault(source.seconds, self.model.encoder.geometry):
                raise AudioError(fault)
            if source.seconds > _LONGEST_SECONDS:
                raise AudioError(f"lasts more than {_LONGEST_SECONDS} s; `segment` cuts it into utterances")
            samples = torch.from_numpy(source.read(0.0, source.seconds))
        except AudioError as error:
            raise UserError(source.describe(str(error))) from None
        return self.model.encoder.encode([samples.to(default_device())]).output.values

    def transcribe(self, *arguments: object, **options: object) -> NoReturn:
        raise self._why_not

    stream = transcribe
