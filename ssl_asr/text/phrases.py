"""Timed words as phrases: for subtitles, and for utterances."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

_AFTER_MARK = {
    ".": 0.6,
    "?": 0.6,
    "!": 0.6,
    "。": 0.6,
    ";": 0.3,
    ":": 0.3,
    ",": 0.15,
    "，": 0.15,
}  # as seconds of pause
_FOR_BALANCE = 0.3


class Timed(Protocol):
    @property
    def word(self) -> str: ...
    @property
    def start(self) -> float: ...
    @property
    def end(self) -> float: ...


def phrases(
    words: Sequence[Timed], longest_pause: float, longest: float, fits: Callable[[range], bool] = bool
) -> Iterator[range]:
    """The words' numbers. A phrase ends at a longer pause, and one that is too long is parted at its best one."""
    pauses = [n for n in range(1, len(words)) if words[n].start - words[n - 1].end > longest_pause]
    waiting = [range(*ends) for ends in zip([0, *pauses], [*pauses, len(words)], strict=True)][::-1]
    while waiting and words:
        phrase = waiting.pop()
        if len(phrase) == 1 or (words[phrase[-1]].end - words[phrase[0]].start <= longest and fits(phrase)):
            yield phrase
        else:
            cut = _best_cut(words, phrase)
            waiting += [range(cut, phrase.stop), range(phrase.start, cut)]


def _best_cut(words: Sequence[Timed], phrase: range) -> int:
    def merit(n: int) -> float:
        share = (n - phrase.start) / len(phrase)
        mark = _AFTER_MARK.get(words[n - 1].word.rstrip("\"'”’»)")[-1:], 0.0)
        return words[n].start - words[n - 1].end + mark + _FOR_BALANCE * 4 * share * (1 - share)

    rim = len(phrase) // 8
    return max(phrase[1 + rim : len(phrase) - rim], key=merit)
