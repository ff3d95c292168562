"""Interpolated modified Kneser-Ney smoothing (Chen and Goodman 1998), with the conventions of KenLM's lmplz."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ssl_asr.language.table import START, Floats, Ints, Level, Table, assemble
from ssl_asr.language.text import Text

_SMALL_TEXT_DISCOUNTS = 0.0, 0.5, 1.0, 1.5
_NEVER = -99 * np.log(10)  # how ARPA files say that <s> is not predicted


class _Counted(NamedTuple):
    parents: Ints
    symbols: Ints
    suffixes: Ints
    counts: Ints


def estimate(text: Text, order: int, prune: Sequence[int] = (0,)) -> Table:
    """`prune` has a count for each order from two up, the last for all higher ones: n-grams no commoner are left out.

    It must not fall, so that what is kept keeps its prefix and suffix.
    """
    counted = list(_count(text, order))
    levels: list[Level] = []
    lower, kept_above = np.array([1 / (len(text.symbols) - 1)]), np.array([True])
    for depth, (parents, symbols, suffixes, counts) in enumerate(counted):
        kept = counts > (prune[min(depth, len(prune)) - 1] if depth else -1)
        if depth + 1 < len(counted):  # what counts is how many symbols come before it, unless it starts a sentence
            before = np.bincount(counted[depth + 1].suffixes, minlength=len(counts))
            counts = np.where(before, before, counts)
        own = (counts - _discounts(counts)[np.minimum(counts, 3)]) * kept
        totals = np.bincount(parents, counts, len(lower))
        left = np.divide(totals - np.bincount(parents, own, len(lower)), totals, np.ones(len(lower)), where=totals > 0)
        lower = own / totals[parents] + left[parents] * lower[suffixes]
        if levels:
            levels[-1] = levels[-1]._replace(backoffs=np.log(left[kept_above].astype(np.float32)))
        if not kept.all():
            renumbered = kept_above.cumsum(dtype=np.int32) - 1
            parents, symbols, suffixes = renumbered[parents[kept]], symbols[kept], renumbered[suffixes[kept]]
        levels.append(Level(parents, symbols, np.log(lower[kept].astype(np.float32)), suffixes=suffixes))
        kept_above = kept
    table = assemble(levels)
    table["log_prob"][1 + START] = _NEVER
    return table


def _count(text: Text, order: int) -> Iterator[_Counted]:
    size, ids = len(text.symbols), np.insert(text.ids, text.starts, START)
    roots = np.zeros(size, np.int32)
    yield _Counted(roots, np.arange(size), roots, np.bincount(text.ids, minlength=size))
    # Each n-gram is known by where it starts. In the order of their suffixes, a stable sort by the first symbol is all
    # that they need.
    node_at, (starts, nodes) = ids.copy(), _stable_sort(ids)
    for last in range(1, order):
        starts, suffixes = starts[(has_more := ids[starts] != START)] - 1, nodes[has_more]
        if not len(starts):
            return
        ranks, firsts = _stable_sort(ids[starts])
        starts, suffixes = starts[ranks], suffixes[ranks]
        is_new = np.append(True, (firsts[1:] != firsts[:-1]) | (suffixes[1:] != suffixes[:-1]))
        rows, nodes = np.flatnonzero(is_new), is_new.cumsum(dtype=np.int32) - 1
        counts, one_start = np.diff(rows, append=len(starts)).astype(np.int32), starts[rows]
        yield _Counted(node_at[one_start], ids[one_start + last], suffixes[rows], counts)
        node_at[starts] = nodes


def _stable_sort(values: Ints) -> tuple[Ints, Ints]:
    """Their order, and themselves in it. Sorting pairs as one number is several times faster than `argsort`."""
    pairs = np.column_stack([np.arange(len(values), dtype="<i4"), values.astype("<i4", copy=False)])
    pairs.view("<i8").sort(axis=0)
    return pairs[:, 0].copy(), pairs[:, 1].copy()


def _discounts(counts: Ints) -> Floats:
    """For a count of 0, 1, 2, and more."""
    how_many = np.bincount(np.minimum(counts, 5), minlength=6)[1:5]
    if how_many[:3].all():
        ratio, sizes = how_many[0] / (how_many[0] + 2 * how_many[1]), np.arange(1, 4)
        discounts = sizes - (sizes + 1) * ratio * how_many[1:] / how_many[:3]
        if (discounts > 0).all():
            return np.append(0.0, discounts)
    return np.array(_SMALL_TEXT_DISCOUNTS)
