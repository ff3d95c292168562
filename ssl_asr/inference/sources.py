"""What a user hands to `transcribe`: audio that can be read a span at a time."""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ssl_asr.audio import files
from ssl_asr.audio.samples import AudioError, Samples, by_channel, to_mono_16k
from ssl_asr.core.errors import Problem
from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.core.log import list_problems, log
from ssl_asr.data.corpus import Utterance
from ssl_asr.data.reading import measure_each
from ssl_asr.data.recognising import read_corpus

Array = NDArray[Any] | Tensor

_BLOCK_SECONDS = 60


@dataclass(frozen=True)
class Source:
    id: str
    seconds: float
    read: Callable[[float, float], Samples]  # from a start and a duration
    describe: Callable[[str], str]  # a fault, with the name of the input
    error: str | None = None
    utterance: Utterance | None = None  # with its true duration, where this is a sound file
    channel: int | None = None  # from 1; by default their mean

    @property
    def name(self) -> str:
        return f"{self.id}-{self.channel}" if self.channel else self.id

    def blocks(self) -> Iterator[Samples]:
        """All of it. No block is short, since a container may promise a little more than it holds."""
        count = max(1, int(self.seconds // _BLOCK_SECONDS))
        for number, start in enumerate(range(0, count * _BLOCK_SECONDS, _BLOCK_SECONDS), 1):
            yield self.read(start, _BLOCK_SECONDS if number < count else self.seconds - start)


def sources_of(inputs: Iterable[object], sample_rate: int = SAMPLE_RATE, channels: bool = False) -> list[Source]:
    """One for each array, audio file, and utterance of a folder or manifest; with `channels`, for each of theirs."""
    sources = []
    for index, given in enumerate(inputs):
        if isinstance(given, str | os.PathLike):
            corpus = read_corpus(given)
            if corpus.problems:
                log.warning("these lines are left out:\n%s", list_problems(corpus.problems))
            sources += utterance_sources(corpus.utterances, channels)
        else:
            sources += _array_sources(given, index, sample_rate, channels)
    return sources


def utterance_sources(utterances: list[Utterance], channels: bool = False) -> list[Source]:
    sources = []
    for given, measured in zip(utterances, measure_each(utterances), strict=True):
        if isinstance(measured, Problem):
            sources.append(_unreadable(given.id, str(measured)))
        else:
            numbers = range(1, 1 + files.count_channels(measured.path)) if channels and not given.channel else [None]
            sources += [measured_source(measured, channel) for channel in numbers]
    return sources


def measured_source(utterance: Utterance, channel: int | None = None) -> Source:
    def read(start: float, duration: float) -> Samples:
        return files.read(utterance.path, utterance.offset + start, duration, channel or utterance.channel)

    def describe(fault: str) -> str:
        return str(utterance.problem(fault))

    return Source(utterance.id, utterance.duration, read, describe, None, utterance, channel)


def _unreadable(name: str, error: str) -> Source:
    return Source(name, 0.0, partial(_span, np.empty(0, np.float32)), str, error)


def _span(samples: Samples, start: float, duration: float) -> Samples:
    return samples[round(start * SAMPLE_RATE) : round((start + duration) * SAMPLE_RATE)]


def _array_sources(array: object, index: int, rate: int, channels: bool) -> list[Source]:
    describe = partial("array {}: {}".format, index)
    try:
        given = by_channel(array.numpy(force=True) if isinstance(array, Tensor) else array)
        numbers = range(1, 1 + given.shape[1]) if channels else [None]
        each = {channel: to_mono_16k(given, rate, channel) for channel in numbers}
    except AudioError as fault:
        return [_unreadable(str(index), describe(fault))]
    return [
        Source(str(index), len(samples) / SAMPLE_RATE, partial(_span, samples), describe, channel=channel)
        for channel, samples in each.items()
    ]


def joined(sources: Sequence[Source], pause: float) -> Source:
    """One after another, with that much silence between them."""
    starts = list(accumulate((source.seconds + pause for source in sources), initial=0.0))

    def read(start: float, duration: float) -> Samples:
        samples = np.zeros(round(duration * SAMPLE_RATE), np.float32)
        for number in range(bisect_right(starts, start) - 1, len(sources)):
            skipped, wait = max(0.0, start - starts[number]), max(0.0, starts[number] - start)
            if wait >= duration:
                break
            if (wanted := min(sources[number].seconds - skipped, duration - wait)) > 0.001:
                room = samples[round(wait * SAMPLE_RATE) :]
                part = sources[number].read(skipped, wanted)[: len(room)]
                room[: len(part)] = part
        return samples

    return Source(sources[0].id, starts[-1] - pause, read, sources[0].describe)
