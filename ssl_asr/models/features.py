"""The front end's output, computed once where the front end does not learn."""

from collections.abc import Hashable

from torch import Tensor

from ssl_asr.core.frames import Frames
from ssl_asr.core.task import Batch, Example
from ssl_asr.encoders.encoder import Encoder

_CACHE_BYTES = 2 * 2**30  # an hour of BASE's features at three speeds takes half of it


class Features:
    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self._cache: dict[Hashable, Tensor] = {}
        self._bytes = 0

    def __call__(self, batch: Batch) -> Frames:
        frozen = not any(parameter.requires_grad for parameter in self.encoder.front_end.parameters())
        # A GPU's memory is worth more than the time saved.
        if frozen and not self.encoder.distorts and batch.waveforms[0].is_cpu:
            return Frames.join([self._cached(example) for example in batch.examples], self.encoder.geometry.stride)
        features: Frames = self.encoder.front_end(batch.waveforms)
        return features

    def _cached(self, example: Example) -> Tensor:
        if example.key in self._cache:
            return self._cache[example.key]
        # Alone, so that a resumed run computes the same bits as the run that filled its cache from other batches.
        values: Tensor = self.encoder.front_end([example.waveform]).values
        if self._bytes + values.nbytes <= _CACHE_BYTES:
            self._cache[example.key] = values
            self._bytes += values.nbytes
        return values
