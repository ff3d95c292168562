"""CSV and TSV: with a header as in Common Voice, without one as in LJ Speech, or under a folder as in fairseq."""

import csv
import os
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from ssl_asr.audio.files import SUFFIXES
from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.files import MAX_LINE_CHARACTERS, read_lines
from ssl_asr.data.address import Address, must_choose
from ssl_asr.data.corpus import Corpus
from ssl_asr.data.layouts.columns import Columns, count_known, names_audio
from ssl_asr.data.layouts.finding import Finder
from ssl_asr.data.manifest import corpus_of

Numbered = tuple[int, list[str]]

TABLE_SUFFIXES = ".csv", ".tsv", ".txt"

_SEPARATORS = "\t|;,"
_MOST_TITLE_LINES = 30
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_ANOTHER_ROW = re.compile(rf"\n.*({'|'.join(map(re.escape, SUFFIXES))})\b", re.IGNORECASE)


def read_table(address: Address, wants_text: bool) -> Corpus:
    path, find = address.path, Finder(address.path.parent)
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    first = list(islice(((number, line) for number, line in read_lines(path) if line.strip()), _MOST_TITLE_LINES))
    if any("\0" in line for _, line in first):
        raise UserError(f"{path}: this is not UTF-8 text; save the file as UTF-8")
    if len(first) > 1 and "\t" not in first[0][1] and re.fullmatch(r"[^\t]+\t\d+\s*", first[1][1]):
        return _read_fairseq(path, first[0][1].strip())
    start, separator, header = _header(first, address, find)
    columns, problems = Columns(header, address.choices, path), list[Problem]()
    rows = [
        (number, cells) for number, cells in _rows(path, start, separator, len(header)) if any(map(str.strip, cells))
    ]
    if wants_text and "text" not in columns.picked:
        _require_no_text(rows, header, columns, path)

    def values(cells: list[str]) -> dict[str, Any]:
        if any(map(str.strip, cells[len(header) :])):
            raise ValueError(f"has {len(cells)} columns, not {len(header)}; put a text with {separator!r} in quotes")
        found = columns(dict(zip(header, cells, strict=False)))
        if "start" not in found:  # it may be in any unit, and says nothing that the file does not
            found.pop("duration", None)
        return found

    return corpus_of(((number, cells) for number, cells in rows if cells != header), values, path, problems, find)


def _header(lines: Sequence[tuple[int, str]], address: Address, find: Finder) -> tuple[int, str, list[str]]:
    """The first line of the rows, their separator, and the columns' names."""
    chosen = address.choices.get("audio", "\0").strip().lower()
    ways = [
        (number, mark, next(csv.reader([line], delimiter=mark, skipinitialspace=True)))
        for number, line in lines
        for mark in _SEPARATORS
    ]
    for number, mark, cells in (way for way in ways if way[0] == lines[0][0] and len(way[2]) > 1):
        is_audio = Path(found := find(cells[0])).suffix.lower() in SUFFIXES and os.path.isfile(found)
        if is_audio and (len(cells) == 2 or (len(cells), mark) == (3, "|")):
            return number, mark, ["audio", *["as written"] * (len(cells) - 2), "text"]
    if headers := [way for way in ways if names_audio(way[2]) or chosen in map(str.lower, way[2])]:
        # A title may be called Audio too.
        number, mark, cells = max(headers, key=lambda way: (count_known(way[2]), -way[0], len(way[2])))
        return number + 1, mark, cells
    names = max((cells for number, _, cells in ways if number == lines[0][0]), key=len, default=[])
    raise must_choose(address.path, "no column names the audio, as `audio`, `path` or `file` would", "audio", names)


def _rows(path: Path, start: int, separator: str, width: int) -> Iterator[Numbered]:
    lines = [line for number, line in read_lines(path) if number >= start]
    # Under a tab or a bar, quotation marks are usually just text, and may be left open.
    if separator in "\t|" and not _has_quoted_breaks(lines, separator, width):
        yield from enumerate((list(map(_unquoted, line.split(separator))) for line in lines), start)
        return
    reader, number = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True), start
    for cells in reader:
        # A quotation mark that was left open has swallowed the rows that follow.
        if any(_ANOTHER_ROW.search(cell) for cell in cells if "\n" in cell):
            raise UserError(f'{path}:{number}: a quotation mark is never closed; write one inside a text as ""')
        yield number, cells
        number = start + reader.line_num


def _unquoted(cell: str) -> str:
    return whole[1].replace('""', '"') if (whole := _QUOTED.fullmatch(cell)) else cell


def _has_quoted_breaks(lines: Sequence[str], separator: str, width: int) -> bool:
    """Whether only quoting makes the rows fit, as when a spreadsheet has saved a cell with a line break."""
    if all(line.count(separator) == width - 1 for line in lines if line.strip()):
        return False
    try:
        return all(len(cells) == width for cells in csv.reader(lines, delimiter=separator, strict=True) if any(cells))
    except csv.Error:
        return False


def _require_no_text(rows: Sequence[Numbered], header: list[str], columns: Columns, path: Path) -> None:
    def holds_sentences(name: str) -> bool:
        cells = [cell for _, cells in rows[:100] for cell in cells[header.index(name) :][:1]]
        return 2 * sum(len(cell.split()) > 2 for cell in cells) > len(cells)

    if likely := list(filter(holds_sentences, columns.others)):
        raise must_choose(path, "no column is named as the transcript", "text", likely)


def _read_fairseq(path: Path, root: str) -> Corpus:
    """Its transcripts are in a file beside it, line by line: words, or letters with a bar after each word."""
    files = [(number, line.partition("\t")[0]) for number, line in read_lines(path) if line.strip()][1:]
    texts: list[str | None] = [None] * len(files)
    spell: dict[str, Callable[[str], str]] = {".wrd": str, ".ltr": lambda line: line.replace(" ", "").replace("|", " ")}
    if labels := next(filter(Path.is_file, map(path.with_suffix, spell)), None):
        texts = [spell[labels.suffix](line).strip() for _, line in read_lines(labels)]
        if len(texts) < len(files) or any(texts[len(files) :]):
            raise UserError(f"{labels}: has {len(texts)} lines, and {path} names {len(files)} files")
    rows = (
        (number, {"audio": os.path.join(root, name), "text": text})
        for (number, name), text in zip(files, texts, strict=False)
    )
    return corpus_of(rows, dict, path, [], Finder(path.parent))
