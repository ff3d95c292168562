"""Files of references or hypotheses, for scoring."""

import re
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.files import plain_suffix, read_lines
from ssl_asr.core.log import list_problems
from ssl_asr.core.shards import SHARD_SUFFIXES
from ssl_asr.data.address import Address
from ssl_asr.data.layouts.annotations import ANNOTATION_SUFFIXES
from ssl_asr.data.layouts.columns import names_audio
from ssl_asr.data.manifest import MANIFEST_SUFFIXES, Row, name_rows, read_rows
from ssl_asr.data.recognising import is_own_manifest, read_corpus

_ID = re.compile(r"(?=.*\d)(?=.*\D)[\w./@-]+")


class Transcripts(NamedTuple):
    rows: dict[str, Row]
    by_id: bool  # or else by line number


def read_transcripts(path: Path) -> Transcripts:
    """JSON Lines with `text`; or text with an id at the start of each line; or text alone. Or any corpus."""
    if _is_corpus(path):
        corpus = read_corpus(path, transcribed=True)
        if corpus.problems:
            raise UserError(f"a score needs every line:\n{list_problems(corpus.problems)}")
        spoken = (one for one in corpus.utterances if one.text is not None)
        return Transcripts(
            {one.id: Row.model_validate(one._asdict() | {"duration": None}) for one in spoken}, by_id=True
        )
    lines = {number: line for number, line in read_lines(path) if number > 1 or not _is_header(line)}
    filled = {number: line for number, line in lines.items() if line.strip()}
    if path.suffix.lower() in MANIFEST_SUFFIXES or any(line.lstrip().startswith('{"') for line in filled.values()):
        problems: list[Problem] = []
        rows = dict(read_rows(path, problems))
        problems += [Problem(str(path), n, "has no `text`") for n, row in rows.items() if row.text is None]
        if problems:
            raise UserError(f"a score needs every line:\n{list_problems(problems)}")
    elif separator := _id_separator(list(filled.values())):
        rows = {number: _keyed_row(line, separator, f"{path}:{number}") for number, line in filled.items()}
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


def _is_corpus(path: Path) -> bool:
    """In a layout that is no list of transcripts."""
    if (suffix := plain_suffix(Address.of(path).path)) in (".csv", ".tsv"):
        lines = islice(read_lines(Address.of(path).path), 5)
        return any(len(cells := re.split("[,;\t]", line)) > 1 and names_audio(cells) for _, line in lines)
    is_theirs = suffix in MANIFEST_SUFFIXES and path.is_file() and not is_own_manifest(path)
    return is_theirs or path.is_dir() or suffix in (*ANNOTATION_SUFFIXES, *SHARD_SUFFIXES)


def _is_header(line: str) -> bool:
    return re.findall(r"\w+", line.lower()) == ["id", "text"]


def _id_separator(lines: list[str]) -> str | None:
    """A tab always ends an id. Any other separator does if every line starts with a new name that has a digit."""
    if sum("\t" in line.lstrip() for line in lines) > len(lines) / 2:
        return "\t"
    for separator in " ,;|":
        names = [line.strip().partition(separator)[0].strip('" ') for line in lines]
        if len(set(names)) == len(lines) > 0 and all(map(_ID.fullmatch, names)):
            return separator
    return None


def _keyed_row(line: str, separator: str, place: str) -> Row:
    name, _, text = line.strip().partition(separator)
    if separator == "\t" and "\t" in text.strip():
        raise UserError(f"{place}: has more than two columns; expected an id and a text")
    return Row(id=name.strip('" '), text=text)
