"""SubRip and WebVTT, in cues that can be read in the time that they are shown."""

import html
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from rich.cells import cell_len, chop_cells

from ssl_asr.decoding.hypotheses import Word
from ssl_asr.reports.recording import Recording
from ssl_asr.text.phrases import phrases

_LINE_CELLS = 42
_LONGEST_CUE, _SHORTEST_CUE, _LONGEST_PAUSE, _LINGER = 7.0, 1.0, 0.8, 0.3  # in seconds
_CELLS_IN_A_SECOND = 17  # that people read
_WORD_JOINER = "\u2060"


class _Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]
    channel: int | None


def srt(recording: Recording) -> str:
    """SubRip has no escapes. An invisible character keeps a player from taking text for markup, or for a time."""

    def block(number: int, cue: _Cue) -> str:
        text = re.sub(r"[<{]|--(?=>)", rf"\g<0>{_WORD_JOINER}", "\n".join(cue.lines))
        return f"{number}\n{_span(cue, ',')}\n{f'[{cue.channel}] ' if cue.channel else ''}{text}\n\n"

    return "".join(block(*numbered) for numbered in enumerate(_cues(recording), 1))


def vtt(recording: Recording) -> str:
    def block(cue: _Cue) -> str:
        voice = f"<v Channel {cue.channel}>" if cue.channel else ""
        return f"{_span(cue, '.')}\n{voice}" + html.escape("\n".join(cue.lines), quote=False) + "\n\n"

    return "WEBVTT\n\n" + "".join(map(block, _cues(recording)))


def _span(cue: _Cue, point: str) -> str:
    def clock(seconds: float) -> str:
        whole, thousandths = divmod(round(1000 * seconds), 1000)
        return f"{whole // 3600:02d}:{whole // 60 % 60:02d}:{whole % 60:02d}{point}{thousandths:03d}"

    return f"{clock(cue.start)} --> {clock(max(cue.end, cue.start + 0.001))}"


def _cues(recording: Recording) -> list[_Cue]:
    cues = []
    for channel, given in recording.words.items():
        words = [part for word in given for part in _no_wider_than_a_line(word)]
        spoken = [_Cue(some[0].start, some[-1].end, _lines(some), channel) for some in _readable(words)]
        for cue, following in pairwise([*spoken, _Cue(recording.seconds, 0.0, [], None)]):
            reading = max(_SHORTEST_CUE, sum(map(cell_len, cue.lines)) / _CELLS_IN_A_SECOND)
            wanted = min(max(cue.end + _LINGER, cue.start + reading), max(cue.end, cue.start + _LONGEST_CUE))
            cues.append(cue._replace(end=min(wanted, following.start)))
    return sorted(cues, key=lambda cue: cue.start)


def _no_wider_than_a_line(word: Word) -> Iterator[Word]:
    """In a script without spaces, a word is a whole sentence."""
    parts = chop_cells(word.word, _LINE_CELLS)
    each = (word.end - word.start) / len(parts)
    for number, part in enumerate(parts):
        yield Word(part, word.start + number * each, word.start + (number + 1) * each, word.confidence)


def _readable(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    def fits(phrase: range) -> bool:
        if len(phrase) > _LINE_CELLS:
            return False
        return max(map(cell_len, _lines(words[phrase.start : phrase.stop]))) <= _LINE_CELLS

    return (words[phrase.start : phrase.stop] for phrase in phrases(words, _LONGEST_PAUSE, _LONGEST_CUE, fits))


def _lines(words: Sequence[Word]) -> list[str]:
    """One, or two of like length."""
    texts = [word.word for word in words]
    if cell_len(whole := " ".join(texts)) <= _LINE_CELLS or len(texts) == 1:
        return [whole]
    ways = ([" ".join(texts[:n]), " ".join(texts[n:])] for n in range(1, len(texts)))
    return min(ways, key=lambda lines: max(map(cell_len, lines)))
