"""A trie with back-off, flat in one array. It holds n-grams, lexicons and hotwords.

Node 0 is the root, whose children are all the symbols in order. Then come the nodes of each depth, sorted by parent
and symbol, and one that only ends the last node's children.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ssl_asr.core.jit import checked_helper, compiled

Table = NDArray[Any]
Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]

NODE = np.dtype([("symbol", "<i4"), ("log_prob", "<f4"), ("backoff", "<f4"), ("suffix", "<i4"), ("first_child", "<i4")])
RESERVED = "<unk>", "<s>", "</s>"
UNKNOWN, START, END = range(len(RESERVED))


class Level(NamedTuple):
    """The nodes of one depth. Parents and suffixes count from the first node of the depth above."""

    parents: Ints
    symbols: Ints
    log_probs: Floats | float = 0.0  # natural logarithms
    backoffs: Floats | float = 0.0
    suffixes: Ints | None = None  # by default, the longest that are there


def assemble(levels: Sequence[Level]) -> Table:
    firsts = np.cumsum([0, 1, *(len(level.symbols) for level in levels)])
    table = np.zeros(firsts[-1] + 1, NODE)
    table["first_child"] = firsts[-1]
    for level, above, first, end in zip(levels, firsts, firsts[1:], firsts[2:], strict=False):
        nodes, children = table[first:end], np.bincount(level.parents, minlength=first - above)
        nodes["symbol"], nodes["log_prob"], nodes["backoff"] = level.symbols, level.log_probs, level.backoffs
        table["first_child"][above:first] = first + children.cumsum() - children
        if level.suffixes is not None:
            nodes["suffix"] = above + level.suffixes
        elif above:
            nodes["suffix"] = follow_each(table, table["suffix"][above + level.parents], level.symbols)[1]
    return table


def depths(table: Table) -> Iterator[tuple[slice, Ints]]:
    """The nodes of each depth, with their parents."""
    above, first = 0, 1
    while first < (end := int(table["first_child"][first])):
        yield slice(first, end), np.repeat(np.arange(above, first), np.diff(table["first_child"][above : first + 1]))
        above, first = first, end


def grow(symbols: Ints, lengths: Ints) -> Iterator[tuple[Level, Ints, Ints]]:
    """The trie of sequences laid end to end. With each level, the sequences that reach it and their nodes there."""
    size, starts = int(symbols.max()) + 1, lengths.cumsum() - lengths
    members, nodes = np.arange(len(lengths)), np.zeros(len(lengths), np.int64)
    for depth in range(lengths.max()):
        members, nodes = members[(going_on := lengths[members] > depth)], nodes[going_on]
        keys, nodes = np.unique(nodes * size + symbols[starts[members] + depth], return_inverse=True)
        yield Level(*np.divmod(keys, size)), members, nodes


@checked_helper
def follow(table: Table, node: int, symbol: int) -> tuple[float, int]:
    """The symbol's log-probability after `node`, and the node that gave it."""
    backoff = 0.0
    while node > 0:
        low, end = table[node].first_child, table[node + 1].first_child
        high = end
        while low < high:
            middle = (low + high) >> 1
            if table[middle].symbol < symbol:
                low = middle + 1
            else:
                high = middle
        if low < end and table[low].symbol == symbol:
            return backoff + table[low].log_prob, low
        backoff += table[node].backoff
        node = min(table[node].suffix, node - 1)  # so that even a damaged file has no loop
    return backoff + table[1 + symbol].log_prob, 1 + symbol


@checked_helper
def step(table: Table, node: int, symbol: int) -> tuple[float, int]:
    """Like `follow`, but the node forgets what can no longer matter, so that equal futures have equal nodes."""
    log_prob, node = follow(table, node, symbol)
    while node > 0 and table[node].first_child == table[node + 1].first_child and table[node].backoff == 0:
        node = min(table[node].suffix, node - 1)
    return log_prob, node


@compiled
def _follow_each(table: Table, nodes: Ints, symbols: Ints, log_probs: Floats) -> None:
    for n in range(len(nodes)):
        log_probs[n], nodes[n] = follow(table, nodes[n], symbols[n])


def follow_each(table: Table, nodes: Ints, symbols: Ints) -> tuple[Floats, Ints]:
    log_probs, nodes = np.empty(len(nodes)), nodes.astype(np.int64)
    _follow_each(table, nodes, symbols.astype(np.int64), log_probs)
    return log_probs, nodes
