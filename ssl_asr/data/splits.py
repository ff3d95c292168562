"""Keeping held-out audio apart from training audio."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ssl_asr.data.corpus import Utterance
from ssl_asr.data.table import NO_SPEAKER, Table

_TOUCHING_SECONDS = 0.01  # neighbouring spans overlap this much by rounding alone


def cut_evenly(table: Table, longest: float) -> Table:
    """Untranscribed recordings as equal spans of at most `longest` seconds."""
    counts = np.ceil(table.durations / longest).astype(int)
    owners = np.repeat(np.arange(len(table)), counts)
    spans, cut = table.take(owners), counts[owners] > 1
    places = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    spans.rows["duration"] /= counts[owners]
    spans.rows["start"][cut] = (spans.offsets + places * spans.durations)[cut]
    return spans


def hold_out(table: Table, share: float) -> tuple[Table, Table, str]:
    """As `split_off`, with a like share of each group, so that no corpus or language is held out whole."""
    train, dev, how = split_off(table, share * table.seconds)
    sizes = table.seconds_by_group(count := table.rows["group"].max() + 1)
    held, wanted = dev.seconds_by_group(count), share * sizes
    if count == 1 or (how == "speaker" and np.all((wanted / 3 <= held) & (held <= np.minimum(3 * wanted, sizes / 2)))):
        return train, dev, how
    trains, devs, ways = [], [], []
    for own in (table.rows["group"] == group for group in np.flatnonzero(sizes)):
        if len(train := table.take(own)) > 1:
            train, dev, how = split_off(train, share * train.seconds, table.take(~own))
            devs.append(dev)
            ways.append(how)
        trains.append(train)
    if not devs:
        return split_off(table, 0.0)
    return Table.joined(trains), Table.joined(devs), " and ".join(dict.fromkeys(ways))


def split_off(table: Table, seconds: float, others: Table | None = None) -> tuple[Table, Table, str]:
    """The rest, about `seconds` held out, and what keeps them apart. Needs two utterances or more.

    Whole speakers are held out where they are small enough, else whole recordings, else the end of the audio.
    One that is in `others` too would not be whole.
    """
    for name in ("speaker", "recording"):
        groups = _numbered(table.rows[name])
        sizes = np.bincount(groups, table.durations).astype(float)
        barred = np.append(others.rows[name], NO_SPEAKER) if others else NO_SPEAKER
        sizes[groups[np.isin(table.rows[name], barred)]] = np.inf
        held = np.isin(groups, _fill(sizes, seconds))
        if held.any() and not held.all():
            return table.take(~held), table.take(held), name
    in_time = np.lexsort([table.offsets, groups])
    count = min(_enough(table.durations[in_time[::-1]], seconds), len(table) - 1)
    return table.take(in_time[:-count]), table.take(in_time[-count:]), "time"


def _numbered(keys: NDArray[np.int64]) -> NDArray[np.intp]:
    """From 0, in the order in which they first appear."""
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[groups]


def _fill(sizes: NDArray[np.floating], seconds: float) -> list[int]:
    """Groups that add up to between half and twice `seconds`, or none."""
    held, total = [], 0.0
    for group in np.random.default_rng(0).permutation(len(sizes)):
        if total >= seconds:
            break
        if total + sizes[group] <= 2 * seconds:
            held.append(group)
            total += sizes[group]
    return held if total >= seconds / 2 else []


def _enough(durations: NDArray[np.float64], seconds: float) -> int:
    """The fewest leading utterances that last `seconds`."""
    return int(np.searchsorted(np.cumsum(durations), seconds)) + 1


def sample_rows(table: Table, seconds: float) -> NDArray[np.intp]:
    """A fixed random sample, or everything if that is little more."""
    if table.seconds <= 1.1 * seconds:
        return np.arange(len(table))
    order = np.random.default_rng(0).permutation(len(table))
    return order[: _enough(table.durations[order], seconds)]


def sample_seconds(table: Table, seconds: float) -> Table:
    return table.take(sample_rows(table, seconds))


class Reserved:
    """Audio that must stay out of training."""

    def __init__(self, utterances: Iterable[Utterance]) -> None:
        self._spans: dict[str, list[tuple[float, float]]] = defaultdict(list)
        self._names: set[str] = set()
        for one in utterances:
            real = os.path.realpath(one.audio)
            self._spans[real].append((one.offset, one.offset + one.duration))
            self._names |= {os.path.basename(one.audio), os.path.basename(real)}
        self._real = lru_cache(1024)(os.path.realpath)

    def outside(self, utterances: Iterable[Utterance], trim: bool) -> Iterator[Utterance]:
        """The utterances that share none of it. With `trim`, also the free parts of the others."""
        for one in utterances:
            # Where a corpus is too large for its files to be opened, only those of a suspect name are resolved.
            suspect = self._names and (not one.unchecked or os.path.basename(one.audio) in self._names)
            spans = self._spans.get(self._real(one.audio)) if suspect else None
            if not spans or (free := _subtract(one.offset, one.offset + one.duration, spans)) is None:
                yield one
            elif trim:
                yield from (one._replace(start=a, duration=b - a) for a, b in free)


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
