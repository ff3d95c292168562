"""How much of training each corpus and each language gets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ssl_asr.data.splits import sample_seconds
from ssl_asr.data.table import Table

_MOST_TAUGHT = 0.8  # by default, so that people's transcripts are never drowned out


class Group(NamedTuple):
    corpus: int
    language: str | None
    taught: bool = False  # model-labelled


def mixing_shares(
    groups: Sequence[Group], seconds: NDArray[np.floating], weights: Sequence[float], temperature: float
) -> NDArray[np.float64]:
    """In proportion to each group's audio to the power 1 / temperature; with weights, within each corpus only."""
    shares = (seconds / seconds.sum()) ** (1 / temperature)
    if weights:
        corpus = np.array([group.corpus for group in groups])
        shares = shares / np.bincount(corpus, shares).clip(min=1e-300)[corpus] * np.array(weights)[corpus]
    normalised: NDArray[np.float64] = shares / shares.sum()
    return normalised


def with_taught_share(
    shares: NDArray[np.float64], groups: Sequence[Group], wanted: float | None
) -> NDArray[np.float64]:
    """The model-labelled groups get that much of training together."""
    taught = np.array([group.taught for group in groups])
    theirs, others = shares[taught].sum(), shares[~taught].sum()
    if not (theirs and others):
        return shares
    share = min(theirs, _MOST_TAUGHT) if wanted is None else wanted
    return shares * np.where(taught, share / float(theirs), (1 - share) / float(others))


def sample_mixed(table: Table, shares: NDArray[np.float64], seconds: float) -> Table:
    """About that much audio, with each group's share of it where the group has so much."""
    groups = table.rows["group"]
    samples = (sample_seconds(table.take(groups == n), share * seconds) for n, share in enumerate(shares) if share)
    return Table.joined(list(samples))
