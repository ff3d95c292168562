"""Where a model's errors lie."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from ssl_asr.inference.sources import Source
from ssl_asr.metrics.alignment import word_distance

_LENGTHS = 2, 5, 10, 20  # seconds, between the groups
_MOST_SPEAKERS = 30


class Heard(NamedTuple):
    """Both texts are normalised."""

    source: Source
    said: str
    text: str

    @property
    def errors(self) -> int:
        return word_distance(self.said, self.text)

    def differences(self) -> list[tuple[str, str]]:
        """Aligned stretches: what was said, and what was heard."""
        said, heard = self.said.split(), self.text.split()
        runs = (list(some) for _, some in groupby(Levenshtein.opcodes(said, heard), lambda one: one.tag == "equal"))
        ends = ((slice(run[0].src_start, run[-1].src_end), slice(run[0].dest_start, run[-1].dest_end)) for run in runs)
        return [(" ".join(said[ours]), " ".join(heard[theirs])) for ours, theirs in ends]


class Group(NamedTuple):
    name: str
    utterances: int
    words: int
    wer: float


def _groups(heard: Sequence[Heard], name: Callable[[Heard], str | None]) -> list[Group]:
    members = defaultdict(list)
    for one in heard:
        members[name(one)].append(one)
    sizes = {key: sum(len(one.said.split()) for one in own) for key, own in members.items()}
    return [
        Group(key, len(own), sizes[key], 100 * sum(one.errors for one in own) / sizes[key])
        for key, own in members.items()
        if key and sizes[key]
    ]


def by_speaker(heard: Sequence[Heard]) -> list[Group]:
    """The worst first."""
    groups = _groups(heard, lambda one: one.source.utterance and one.source.utterance.speaker)
    return sorted(groups, key=lambda group: -group.wer)[:_MOST_SPEAKERS]


def by_length(heard: Sequence[Heard]) -> list[Group]:
    names = [
        *(f"{low} to {high} s" for low, high in zip((0, *_LENGTHS), _LENGTHS, strict=False)),
        f"over {_LENGTHS[-1]} s",
    ]
    return _groups(
        sorted(heard, key=lambda one: one.source.seconds),
        lambda one: names[sum(one.source.seconds >= end for end in _LENGTHS)],
    )


def worst(heard: Sequence[Heard], count: int) -> list[Heard]:
    """One wrong word of one says less than ten of twelve."""
    return sorted((one for one in heard if one.errors), key=lambda one: -one.errors / (len(one.said.split()) + 3))[
        :count
    ]
