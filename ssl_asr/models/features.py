"""What the frozen part of an encoder gives, computed once for each clip."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile

import torch
from torch import Tensor, nn

from ssl_asr.core.frames import Frames
from ssl_asr.core.task import Batch, Example
from ssl_asr.encoders.encoder import Encoder
from ssl_asr.heads.neck import all_layers

_FRONT_END_BYTES = 2 * 2**30  # an hour of BASE's features at three speeds takes half of it
_LAYERS_BYTES = 4 * 2**30  # an hour of all BASE's layers, in bf16


def is_frozen(module: nn.Module) -> bool:
    return not any(parameter.requires_grad for parameter in module.parameters())


def _rounded(frames: Frames) -> Frames:
    if not torch.is_autocast_enabled(device := frames.values.device.type):
        return frames
    return frames.with_values(frames.values.to(torch.get_autocast_dtype(device)))


class _Cache:
    """In main memory, also beside a GPU."""

    def __init__(self, compute: Callable[[Sequence[Tensor]], Frames], room: int) -> None:
        self.compute, self.room = compute, room
        self._kept: dict[Hashable, Tensor] = {}

    def __call__(self, examples: Sequence[Example]) -> list[Tensor]:
        kept = [self._kept.get(example.key) for example in examples]
        new = self._computed([example for example, values in zip(examples, kept, strict=True) if values is None])
        return [next(new) if one is None else one.to(examples[0].waveform.device, non_blocking=True) for one in kept]

    def _computed(self, examples: list[Example]) -> Iterator[Tensor]:
        # On a CPU each alone, so that a resumed run computes the same bits as one that met the clip in another batch.
        for group in [[example] for example in examples] if examples[0].waveform.is_cpu else [examples]:
            for example, values in zip(group, self.compute([one.waveform for one in group]).split(), strict=True):
                if example.key is not None and example.key not in self._kept and values.nbytes <= self.room:
                    self._kept[example.key] = values.to("cpu", non_blocking=True)
                    self.room -= values.nbytes
                yield values


class Features:
    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self._front_end = _Cache(encoder.features, _FRONT_END_BYTES)
        self._lower = _Cache(self._lower_layers, _LAYERS_BYTES)
        self._layers = _Cache(self._all_layers, _LAYERS_BYTES)

    @cached_property
    def steady_layers(self) -> int:
        """How many of the lowest blocks always give the same for a clip that is not masked."""
        encoder = self.encoder
        frozen = len(list(takewhile(is_frozen, encoder.blocks)))
        above = {parameter for block in encoder.blocks[frozen:] for parameter in block.parameters()}
        above |= set(encoder.norm.parameters() if encoder.config.pre_norm else ())
        learns_below = any(parameter.requires_grad and parameter not in above for parameter in encoder.parameters())
        return 0 if learns_below or any(dict(encoder.dropout).values()) else frozen

    def __call__(self, batch: Batch) -> Frames:
        """The front end's."""
        return self._through(self._front_end, batch, is_frozen(self.encoder.front_end) and not self.encoder.distorts)

    def encoded(self, batch: Batch) -> Frames:
        """The output of an encoder that has steady layers, with no masks."""
        encoder = self.encoder
        lower = self._through(self._lower, batch, not (encoder.run_dropped_blocks or encoder.distorts))
        states = encoder.through_blocks(lower.with_values(lower.values.float()), slice(self.steady_layers, None))
        return lower.with_values(encoder.read_out(states[-1]))

    def layers(self, batch: Batch) -> Frames:
        """All those of a frozen encoder, which runs as it does in recognition."""
        # Processes that hold shards of a block must all call it equally often.
        return self._through(self._layers, batch, not self.encoder.run_dropped_blocks)

    def _lower_layers(self, waveforms: Sequence[Tensor]) -> Frames:
        encoded = self.encoder(self.encoder.features(waveforms), layers=self.steady_layers)
        return _rounded(encoded.output.with_values(encoded.hidden_states[-1]))

    def _all_layers(self, waveforms: Sequence[Tensor]) -> Frames:
        return _rounded(all_layers(self.encoder.eval().encode(waveforms)))

    def _through(self, cache: _Cache, batch: Batch, may_keep: bool) -> Frames:
        # The layers' outputs are so large that a GPU computes them as soon as it fetches them.
        if may_keep and (cache is self._front_end or batch.waveforms[0].is_cpu):
            return Frames.join(cache(batch.examples), self.encoder.geometry.stride)
        return cache.compute(batch.waveforms)
