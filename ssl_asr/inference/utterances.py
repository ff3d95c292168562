"""From an alignment to short utterances whose text is what was said."""

from collections.abc import Iterator
from statistics import median
from typing import NamedTuple, cast

import numpy as np
from rapidfuzz.distance import Levenshtein

from ssl_asr.decoding.hypotheses import Word
from ssl_asr.inference.alignment import BEYOND_CHANCE, Alignment, Costs
from ssl_asr.text.phrases import phrases

_MARGIN, _LONGEST_PAUSE = 0.35, 0.8  # seconds
_WINDOW = 12  # letters, in which a word that is missing, added or changed shows as a burst of errors
_WORST_ERROR_RATE = 0.5


class Cut(NamedTuple):
    words: list[int]
    start: float
    end: float


class _Mismatch(NamedTuple):
    rate: float
    burst: int


def matching_cuts(alignment: Alignment, costs: Costs, max_seconds: float) -> list[Cut]:
    """How much they may differ from what the model heard depends on how well it hears the rest."""
    heard, frames = costs.heard()
    times = (frames + 0.5) * costs.frame_seconds
    cuts = [cut for cut in _cuts(alignment, times, costs.seconds, max_seconds) if cut.end - cut.start <= max_seconds]
    cuts = [cut for cut in cuts if all(alignment.written[n].labels for n in cut.words)]
    mismatches = [
        _mismatch(
            "".join(costs.letters(alignment.written[n].labels) for n in cut.words),
            heard[slice(*times.searchsorted(cut[1:]))],
        )
        for cut in cuts
    ]
    usual = median(one.rate for one in mismatches) if cuts else 0.0
    worst = _Mismatch(min(_WORST_ERROR_RATE, 0.2 + 2 * usual), round(4 + 25 * usual))
    return [
        cut for cut, one in zip(cuts, mismatches, strict=True) if one.rate <= worst.rate and one.burst <= worst.burst
    ]


def _cuts(alignment: Alignment, sounds: np.ndarray, seconds: float, max_seconds: float) -> Iterator[Cut]:
    """`sounds` are the times of the letters heard. A margin reaches at most half way to another's."""
    for passage in alignment.passages(said=True):
        words = cast(list[Word], [alignment.words[n] for n in passage])

        def fits(phrase: range, words: list[Word] = words) -> bool:
            return words[phrase[-1]].end - words[phrase[0]].start + 2 * _MARGIN <= max_seconds

        for phrase in phrases(words, _LONGEST_PAUSE, fits):
            start, end = words[phrase[0]].start, words[phrase[-1]].end
            earlier, later = sounds.searchsorted([start, end])
            before = max(
                [
                    *sounds[:earlier][-1:],
                    *(word.end for word in words[max(0, phrase.start - 1) : phrase.start]),
                    -np.inf,
                ]
            )
            after = min([*sounds[later:][:1], *(word.start for word in words[phrase.stop : phrase.stop + 1]), np.inf])
            numbers = passage[phrase.start : phrase.stop]
            edges = (numbers[0] - 1, start - before), (numbers[-1] + 1, after - end)
            # Beside text that nobody said, a word or two may have matched by chance.
            pauses = [pause for n, pause in edges if 0 <= n < len(alignment.words) and not alignment.words[n]]
            if pauses and (min(pauses) < _MARGIN or alignment.size(numbers) < BEYOND_CHANCE):
                continue
            first = max(0.0, start - _MARGIN, (before + start) / 2)
            last = min(seconds, end + _MARGIN, (end + after) / 2)
            yield Cut(numbers, float(first), float(last))


def _mismatch(written: str, heard: str) -> _Mismatch:
    places = np.array([edit.src_pos for edit in Levenshtein.editops(written, heard)])
    bursts = places.searchsorted(places + _WINDOW) - np.arange(len(places))
    return _Mismatch(len(places) / len(written), int(bursts.max(initial=0)))
