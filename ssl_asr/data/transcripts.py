"""Files of references or hypotheses, for scoring."""

import re
from pathlib import Path
from typing import NamedTuple

from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.files import read_lines
from ssl_asr.core.log import list_problems
from ssl_asr.data.manifest import Row, name_rows, read_rows
from ssl_asr.data.reading import MANIFEST_SUFFIXES

_KALDI_ID = re.compile(r"(?=\S*\d)\S*[^\W\d]\S*|\d+[-_][\d_-]+")


class Transcripts(NamedTuple):
    rows: dict[str, Row]
    by_id: bool  # or else by line number


def read_transcripts(path: Path) -> Transcripts:
    """JSON Lines with `text`; or text with an id, then a tab or a space, on each line; or text alone."""
    lines = dict(read_lines(path))
    filled = {number: line for number, line in lines.items() if line.strip()}
    if path.suffix.lower() in MANIFEST_SUFFIXES or any(line.lstrip().startswith('{"') for line in filled.values()):
        problems: list[Problem] = []
        rows = dict(read_rows(path, problems))
        problems += [Problem(str(path), n, "has no `text`") for n, row in rows.items() if row.text is None]
        if problems:
            raise UserError(f"a score needs every line:\n{list_problems(problems)}")
    elif (separator := _id_separator(list(filled.values()))) is not None:
        parts = {number: line.strip(" ").partition(separator) for number, line in filled.items()}
        rows = {number: Row(id=name, text=text) for number, (name, _, text) in parts.items()}
    else:
        rows = {number: Row(text=line) for number, line in lines.items()}
    if not any(row.id or row.audio for row in rows.values()):
        return Transcripts({str(index): row for index, row in enumerate(rows.values(), 1)}, by_id=False)
    named: dict[str, Row] = {}
    for (number, row), name in zip(rows.items(), name_rows(rows.values()), strict=True):
        if name in named:
            raise UserError(f"{path}:{number}: the id {name!r} is used twice")
        named[name] = row
    return Transcripts(named, by_id=True)


def _id_separator(lines: list[str]) -> str | None:
    if sum("\t" in line.lstrip() for line in lines) > len(lines) / 2:
        return "\t"
    firsts = [line.split()[0] for line in lines]
    return " " if len(set(firsts)) == len(lines) > 0 and all(map(_KALDI_ID.fullmatch, firsts)) else None
