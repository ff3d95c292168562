"""JSON Lines manifests."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    TypeAdapter,
    ValidationError,
)
from pydantic_core import from_json

from ssl_asr.config.settings import explain
from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.files import read_lines
from ssl_asr.core.hub import hub_path
from ssl_asr.core.shards import real_path
from ssl_asr.data.corpus import Corpus, Utterance
from ssl_asr.data.layouts.columns import Columns

MANIFEST_SUFFIXES = ".jsonl", ".ndjson", ".json"


class Row(BaseModel):
    """One line. Other keys are ignored."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, str_strip_whitespace=True)

    audio: str | None = None
    id: str | None = None
    text: str | None = None
    speaker: str | None = None
    language: Annotated[str, StringConstraints(to_lower=True)] | None = None  # or `EN` would be another
    start: NonNegativeFloat | None = None
    duration: PositiveFloat | None = None
    channel: PositiveInt | None = None
    labelled_by: str | None = None
    terms: str | None = None


_KEYS = frozenset(Row.model_fields)
_validate: Callable[[Any], Row] = TypeAdapter(Row).validator.validate_python  # spares a call for each line


def _row(values: Mapping[str, Any]) -> Row:
    try:
        return _validate(values)
    except ValidationError as error:
        raise ValueError(explain(error)) from None


def _parse(line: str, columns: Callable[[tuple[str, ...]], Columns], has_choices: bool) -> Row:
    try:
        given = from_json(line)
    except ValueError as error:
        raise ValueError(f"not valid JSON ({str(error).replace('line 1 ', '')})") from None
    if not isinstance(given, dict):
        raise ValueError("expected one JSON object on each line")
    plain = given.keys() <= _KEYS and "" not in given.values() and not has_choices
    return _row(given if plain else columns(tuple(given))(given))


def read_rows(path: Path, problems: list[Problem], choices: Mapping[str, str] = {}) -> Iterator[tuple[int, Row]]:
    """Numbered rows. Broken lines go to `problems`."""
    columns = cache(partial(Columns, choices=choices, place=path, ours_win=True))
    for number, line in read_lines(path):
        if "\0" in line:
            raise UserError(f"{path}:{number}: this is not UTF-8 text; save the file as UTF-8")
        if (line := line.strip()) == "[":
            raise UserError(f"{path}:{number}: this is a JSON array; a manifest has one JSON object on each line")
        if line:
            try:
                yield number, _parse(line.removesuffix(","), columns, bool(choices))
            except ValueError as error:
                problems.append(Problem(str(path), number, str(error)))


def name_rows(rows: Iterable[Row | Utterance]) -> list[str]:
    """Each row's id, or its file's stem; where stems clash, the path and the start."""
    spans = [(row.id, PurePosixPath((row.audio or "").replace("\\", "/")), row.start) for row in rows]
    stems = Counter(audio.stem for given, audio, _ in spans if not given)
    return [
        given or (audio.stem if stems[audio.stem] == 1 else f"{audio}@{start}" if start else str(audio))
        for given, audio, start in spans
    ]


def _utterances(
    rows: Iterable[tuple[int, Row]], listing: str, problems: list[Problem], find: Callable[[str], str], unchecked: bool
) -> Iterator[Utterance]:
    for line, row in rows:
        if not row.audio or "\0" in row.audio:
            problems.append(Problem(listing, line, "has no `audio` path"))
            continue
        yield Utterance(
            row.id or "", find(row.audio), row.text, row.speaker, row.language, row.start, row.duration or 0.0,
            listing, line, unchecked, row.labelled_by, row.terms, row.channel,
        )  # fmt: skip


def _beside(manifest: Path) -> Callable[[str], str]:
    folder = os.path.join(os.path.dirname(manifest), "")

    def find(audio: str) -> str:
        audio = audio.replace("\\", "/")
        return audio if audio[0] == "/" or hub_path(audio) else folder + audio

    return find


def stream_manifest(path: Path, problems: list[Problem]) -> Iterator[Utterance]:
    """Line by line, `unchecked`, and with an empty id where a line gives none."""
    return _utterances(read_rows(path, problems), str(path), problems, _beside(path), unchecked=True)


def read_manifest(path: Path, choices: Mapping[str, str] = {}) -> Corpus:
    problems: list[Problem] = []
    return _named(list(read_rows(path, problems, choices)), str(path), problems, _beside(path))


def corpus_of[Entry](
    entries: Iterable[tuple[int, Entry]],
    values: Callable[[Entry], Mapping[str, Any]],
    listing: object,
    problems: list[Problem],
    find: Callable[[str], str],
) -> Corpus:
    """From the numbered entries of another layout. `values` gives one's keys in a manifest, or raises `ValueError`."""
    rows = []
    for number, entry in entries:
        try:
            rows.append((number, _row(values(entry))))
        except ValueError as error:
            problems.append(Problem(str(listing), number, str(error)))
    return _named(rows, str(listing), problems, find)


def _named(rows: list[tuple[int, Row]], listing: str, problems: list[Problem], find: Callable[[str], str]) -> Corpus:
    for (_, row), name in zip(rows, name_rows(row for _, row in rows), strict=True):
        row.id = name
    return Corpus(listing, list(_utterances(rows, listing, problems, find, unchecked=False)), problems)


def format_manifest(utterances: Sequence[Utterance], **more: Sequence[object]) -> str:
    """`more` are other keys, with a value for each line. Spans that share an id get their starts added to it."""
    lines, names = [], name_rows(utterances)
    uses = Counter(names)
    for one, name, *values in zip(utterances, names, *more.values(), strict=True):
        row = {key: getattr(one, key) for key in Row.model_fields} | dict(zip(more, values, strict=True))
        row |= {"audio": real_path(one.audio), "id": name if uses[name] == 1 else f"{name}@{one.offset:.2f}"}
        lines.append(json.dumps({key: value for key, value in row.items() if value is not None}, ensure_ascii=False))
    return "".join(f"{line}\n" for line in lines)
