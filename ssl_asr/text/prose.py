"""Where the sentences of a book, or of any other text file, end."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

# Latin, Greek and Cyrillic; Armenian; Arabic and Urdu; Devanagari; Tibetan; Burmese; Ethiopic; Khmer; East Asian.
_ENDS = "!?\u2026\u0589\u061f\u06d4\u0964\u0965\u0f0d\u104b\u1362\u1367\u17d4\u3002\uff01\uff1f"
_SENTENCE_END = re.compile(rf"[{_ENDS}]+\W*|\.\W{{0,8}}$")
_END_INSIDE = re.compile(rf"(?:[{_ENDS}]|\.\W{{0,8}}\s)\W{{0,8}}\w")
_ABBREVIATION = re.compile(r"\W*(\w{1,3})\.|\W*(\w\.){2,}\W*")
_LINES_SAMPLED = 2000
_WRAPPING_WIDTHS = range(30, 140)


def sentence_parts(token: str, letters: str) -> list[str]:
    """What stands between spaces, cut after each end of a sentence. The last part is empty if it ends one.

    `letters` are marks that this orthography spells with.
    """
    if not _SENTENCE_END.search(token) or _is_abbreviation(token):
        return [token]
    cuts = [0, *(end.end() for end in _SENTENCE_END.finditer(token) if end[0][0] not in letters)]
    return [token[start:end] for start, end in zip(cuts, [*cuts[1:], None], strict=True)]


def _is_abbreviation(token: str) -> bool:
    """Like Mrs. or p.m."""
    return (short := _ABBREVIATION.fullmatch(token)) is not None and (short[1] is None or short[1].istitle())


def paragraphs(lines: Iterable[str]) -> Iterator[str]:
    """Each line, or where the text is hard-wrapped, the lines up to an empty or indented one."""
    sample = list(islice(lines := iter(lines), _LINES_SAMPLED))
    return _unwrapped(chain(sample, lines)) if _is_wrapped(sample) else chain(sample, lines)


def _is_wrapped(lines: list[str]) -> bool:
    """Most lines then reach one margin, and sentences end inside them."""
    if not (lines := [line.rstrip() for line in lines if line.strip()]):
        return False
    width = sorted(map(len, lines))[len(lines) * 19 // 20]
    full = sum(len(line) >= 0.75 * width for line in lines)
    with_ends = sum(bool(_END_INSIDE.search(line)) for line in lines)
    return width in _WRAPPING_WIDTHS and full > 0.5 * len(lines) and with_ends > 0.05 * len(lines)


def _unwrapped(lines: Iterable[str]) -> Iterator[str]:
    paragraph: list[str] = []
    after_gap = False
    for line in lines:
        if words := line.strip():
            goes_on = words[0].islower()  # even after a page break
            if paragraph and not goes_on and (after_gap or line[0].isspace()):
                yield " ".join(paragraph)
                paragraph = []
            if paragraph and goes_on and paragraph[-1][-1] in "-\u00ad" and paragraph[-1][-2:-1].isalpha():
                words = paragraph.pop()[:-1] + words
            paragraph.append(words)
        after_gap = not words
    yield " ".join(paragraph)
