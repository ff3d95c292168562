"""Keeping held-out audio apart from training audio."""

import math
import random
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import accumulate
from pathlib import Path

from ssl_asr.data.corpus import Utterance, total_seconds

_TOUCHING_SECONDS = 0.01  # neighbouring spans overlap this much by rounding alone


def cut_evenly(utterances: Iterable[Utterance], longest: float) -> Iterator[Utterance]:
    """Untranscribed recordings as equal spans of at most `longest` seconds."""
    for whole in utterances:
        count = math.ceil(whole.duration / longest)
        if count == 1:
            yield whole
            continue
        length = whole.duration / count
        for index in range(count):
            yield replace(whole, id=f"{whole.id}-{index}", start=whole.offset + index * length, duration=length)


def split_off(utterances: list[Utterance], seconds: float) -> tuple[list[Utterance], list[Utterance], str]:
    """The rest, about `seconds` held out, and what keeps them apart. Needs two utterances or more.

    Whole speakers are held out where they are small enough, else whole recordings, else the end of the audio.
    """
    groupings: dict[str, Callable[[Utterance], Hashable]] = {
        "speaker": lambda utterance: utterance.speaker,
        "recording": lambda utterance: utterance.audio,
    }
    for name, group_of in groupings.items():
        sizes: dict[Hashable, float] = defaultdict(float)
        for utterance in utterances:
            sizes[group_of(utterance)] += utterance.duration
        held = _fill({group: size for group, size in sizes.items() if group is not None}, seconds)
        if held and len(held) < len(sizes):
            rest = [utterance for utterance in utterances if group_of(utterance) not in held]
            return rest, [utterance for utterance in utterances if group_of(utterance) in held], name
    in_time = sorted(utterances, key=lambda utterance: (utterance.audio, utterance.offset))
    count = min(len(first_seconds(in_time[::-1], seconds)), len(in_time) - 1)
    return in_time[:-count], in_time[-count:], "time"


def _fill(sizes: dict[Hashable, float], seconds: float) -> set[Hashable]:
    """Groups that add up to between half and twice `seconds`, or none."""
    held, total = set(), 0.0
    for group in random.Random(0).sample(list(sizes), len(sizes)):
        if total < seconds and total + sizes[group] <= 2 * seconds:
            held.add(group)
            total += sizes[group]
    return held if total >= seconds / 2 else set()


def first_seconds(utterances: list[Utterance], seconds: float) -> list[Utterance]:
    """The fewest leading utterances that last `seconds`."""
    return utterances[: bisect_left(list(accumulate(u.duration for u in utterances)), seconds) + 1]


def sample_seconds(utterances: list[Utterance], seconds: float) -> list[Utterance]:
    """A fixed random sample, or everything if that is little more."""
    if total_seconds(utterances) <= 1.1 * seconds:
        return utterances
    return first_seconds(random.Random(0).sample(utterances, len(utterances)), seconds)


def outside(utterances: Iterable[Utterance], reserved: Iterable[Utterance], trim: bool = False) -> list[Utterance]:
    """The utterances that share no audio with `reserved`. With `trim`, also the free parts of the others."""
    real = cache(Path.resolve)
    taken: dict[Path, list[tuple[float, float]]] = defaultdict(list)
    for one in reserved:
        taken[real(one.audio)].append((one.offset, one.offset + one.duration))
    if not taken:
        return list(utterances)
    kept = []
    for one in utterances:
        free = _subtract(one.offset, one.offset + one.duration, taken.get(real(one.audio), []))
        if free is None:
            kept.append(one)
        elif trim:
            kept += [replace(one, id=f"{one.id}@{a:.2f}", start=a, duration=b - a) for a, b in free]
    return kept


def _subtract(start: float, end: float, spans: list[tuple[float, float]]) -> list[tuple[float, float]] | None:
    """What `spans` leave free between start and end; None if they do not reach into it."""
    overlapping = sorted((a, b) for a, b in spans if min(b, end) - max(a, start) > _TOUCHING_SECONDS)
    if not overlapping:
        return None
    free = []
    for a, b in [*overlapping, (end, end)]:
        if a - start > _TOUCHING_SECONDS:
            free.append((start, a))
        start = max(start, b)
    return free
