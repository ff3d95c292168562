"""Places where a long transcript and what a model heard surely meet."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence

# A weak model gets short stretches right, and a small vocabulary makes only long ones unique.
_LENGTHS = 8, 16, 32


def find_anchors(words: Sequence[str], heard: str) -> list[tuple[int, int]]:
    """Pairs of a word's number and the place in `heard` where it starts, rising in both. Neither side has spaces."""
    text, starts, place = "".join(words), {}, 0
    for number, word in enumerate(words):
        starts[place], place = number, place + len(word)
    pairs: dict[int, int] = {}
    for length in _LENGTHS:
        written = {text[start : start + length]: start for start in starts if start + length <= len(text)}
        in_text, in_heard = (_places(side, written, length) for side in (text, heard))
        pairs |= {starts[written[key]]: at for key, at in in_heard.items() if key in in_text}
    return _longest_chain(sorted(pairs.items()))


def _places(text: str, wanted: dict[str, int], length: int) -> dict[str, int]:
    """Of those that it holds just once."""
    found = [(key, at) for at in range(len(text) - length + 1) if (key := text[at : at + length]) in wanted]
    counts = Counter(key for key, _ in found)
    return {key: at for key, at in found if counts[key] == 1}


def _longest_chain(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """By patience sorting. A match by chance is out of order with the true ones, and outnumbered."""
    ends: list[int] = []  # for each length, the pair that ends such a chain the earliest
    before = []
    for number, (_, place) in enumerate(pairs):
        length = bisect_left(ends, place, key=lambda end: pairs[end][1])
        before.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [number]
    chain, number = [], ends[-1] if ends else -1
    while number >= 0:
        chain.append(pairs[number])
        number = before[number]
    return chain[::-1]
