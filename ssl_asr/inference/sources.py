"""What a user hands to `transcribe`, cut into pieces that the encoder takes whole."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from ssl_asr.audio import files
from ssl_asr.audio.samples import AudioError, Samples, from_array, quietest_point
from ssl_asr.core.errors import Problem
from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.core.log import list_problems, log
from ssl_asr.data.corpus import Utterance
from ssl_asr.data.reading import measure_each, read_corpus

# Attention's cost grows with the square of the length, and encoders are trained on half a minute at most.
_LONGEST_WHOLE = 35.0
_CUT_BETWEEN = 15, 30


@dataclass(frozen=True)
class Source:
    id: str
    seconds: float
    read: Callable[[float, float], Samples]  # from a start and a duration
    describe: Callable[[str], str]  # a fault, with the name of the input
    error: str | None = None
    utterance: Utterance | None = None  # with its true duration, where this is a sound file

    def pieces(self) -> Iterator[tuple[float, Samples]]:
        """With their offsets in seconds. Long audio is cut where it is quietest, and read a piece at a time."""
        offset = 0.0
        while self.seconds - offset > _LONGEST_WHOLE:
            earliest, latest = _CUT_BETWEEN
            samples = self.read(offset, latest)
            cut = quietest_point(samples, earliest * SAMPLE_RATE)
            yield offset, samples[:cut]
            offset += cut / SAMPLE_RATE
        yield offset, self.read(offset, self.seconds - offset)


def utterance_sources(utterances: list[Utterance]) -> list[Source]:
    return [_utterance_source(*pair) for pair in zip(utterances, measure_each(utterances), strict=True)]


def _utterance_source(utterance: Utterance, measured: Utterance | Problem) -> Source:
    def read(start: float, duration: float) -> Samples:
        return files.read(utterance.path, utterance.offset + start, duration)

    def describe(fault: str) -> str:
        return str(utterance.problem(fault))

    if isinstance(measured, Problem):
        return Source(utterance.id, 0.0, read, describe, error=str(measured))
    return Source(utterance.id, measured.duration, read, describe, utterance=measured)


def _array_source(array: object, index: int, rate: int) -> Source:
    describe = partial("array {}: {}".format, index)
    try:
        samples, error = from_array(array.numpy(force=True) if isinstance(array, Tensor) else array, rate), None
    except AudioError as fault:
        samples, error = np.empty(0, np.float32), describe(fault)

    def read(start: float, duration: float) -> Samples:
        return samples[round(start * SAMPLE_RATE) : round((start + duration) * SAMPLE_RATE)]

    return Source(str(index), len(samples) / SAMPLE_RATE, read, describe, error)


def sources_of(inputs: Iterable[object], sample_rate: int = SAMPLE_RATE) -> list[Source]:
    """A source for each array, each audio file, and each utterance of a folder or manifest."""
    sources = []
    for index, given in enumerate(inputs):
        if isinstance(given, str | os.PathLike):
            corpus = read_corpus(given)
            if corpus.problems:
                log.warning("these lines are left out:\n%s", list_problems(corpus.problems))
            sources += utterance_sources(corpus.utterances)
        else:
            sources.append(_array_source(given, index, sample_rate))
    return sources
