"""From an alignment to short utterances whose text is what was said."""

from collections.abc import Iterator
from statistics import median
from typing import NamedTuple, cast

import numpy as np
from rapidfuzz.distance import Levenshtein

from ssl_asr.decoding.hypotheses import Word
from ssl_asr.inference.alignment import BEYOND_CHANCE, Alignment, Costs
from ssl_asr.language.table import Floats
from ssl_asr.text.phrases import phrases

_MOMENT, _MARGIN, _LONGEST_PAUSE = 1e-4, 0.35, 0.8  # seconds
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
    texts = ("".join(costs.letters(alignment.written[n].labels) for n in cut.words) for cut in cuts)
    mismatches = list(map(_mismatch, texts, (heard[slice(*times.searchsorted(cut[1:]))] for cut in cuts)))
    usual = median(one.rate for one in mismatches) if cuts else 0.0
    rate, burst = min(_WORST_ERROR_RATE, 0.2 + 2 * usual), round(4 + 25 * usual)
    return [cut for cut, one in zip(cuts, mismatches, strict=True) if one.rate <= rate and one.burst <= burst]


def _cuts(alignment: Alignment, sounds: Floats, seconds: float, max_seconds: float) -> Iterator[Cut]:
    """`sounds` are the times of the letters heard. A margin reaches at most half way to the next sound."""
    said = [time for word in alignment.words if word for time in (word.start + _MOMENT, word.end - _MOMENT)]
    sounds = np.sort([-np.inf, *sounds, *said, np.inf])
    for passage in alignment.passages(said=True):
        words = cast(list[Word], [alignment.words[n] for n in passage])
        for phrase in phrases(words, _LONGEST_PAUSE, max_seconds - 2 * _MARGIN):
            start, end, numbers = words[phrase[0]].start, words[phrase[-1]].end, passage[phrase.start : phrase.stop]
            before, after = start - sounds[sounds.searchsorted(start) - 1], sounds[sounds.searchsorted(end)] - end
            edges = (numbers[0] - 1, before), (numbers[-1] + 1, after)
            # Beside text that nobody said, a word or two may have matched by chance.
            pauses = [pause for n, pause in edges if 0 <= n < len(alignment.words) and not alignment.words[n]]
            if not pauses or (min(pauses) >= _MARGIN and alignment.size(numbers) >= BEYOND_CHANCE):
                first, last = max(0.0, start - min(_MARGIN, before / 2)), min(seconds, end + min(_MARGIN, after / 2))
                yield Cut(numbers, float(first), float(last))


def _mismatch(written: str, heard: str) -> _Mismatch:
    places = np.array([edit.src_pos for edit in Levenshtein.editops(written, heard)])
    bursts = places.searchsorted(places + _WINDOW) - np.arange(len(places))
    return _Mismatch(len(places) / len(written), int(bursts.max(initial=0)))
