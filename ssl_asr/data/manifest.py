"""JSON Lines manifests."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    NonNegativeFloat,
    PositiveFloat,
    StringConstraints,
    TypeAdapter,
    ValidationError,
)
from pydantic_core import from_json

from ssl_asr.config.settings import explain
from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.files import read_lines
from ssl_asr.data.corpus import Corpus, Utterance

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
    labelled_by: str | None = None


# Ignoring these would pair a transcript with the whole recording.
_OTHER_SPAN_KEYS = {
    "offset": "start",
    "begin": "start",
    "start_time": "start",
    "end": "duration",
    "end_time": "duration",
}


_KEYS = frozenset(Row.model_fields)
_validate: Callable[[Any], Row] = TypeAdapter(Row).validator.validate_python  # spares a call for each line


def _tidied(given: dict[str, Any]) -> dict[str, Any]:
    named = ((key.strip().lower(), value) for key, value in given.items())
    values = {key: value for key, value in named if value is not None and (value != "" or key == "text")}
    for other, ours in _OTHER_SPAN_KEYS.items():
        if values.get(other) and ours not in values:
            raise ValueError(f"has `{other}` but no `{ours}`; a span is given as `start` and `duration`, in seconds")
    return values


def _parse(line: str) -> Row:
    try:
        given = from_json(line)
    except ValueError as error:
        raise ValueError(f"not valid JSON ({str(error).replace('line 1 ', '')})") from None
    if not isinstance(given, dict):
        raise ValueError("expected one JSON object on each line")
    plain = given.keys() <= _KEYS and "" not in given.values()
    try:
        return _validate(given if plain else _tidied(given))
    except ValidationError as error:
        raise ValueError(explain(error)) from None


def read_rows(path: Path, problems: list[Problem]) -> Iterator[tuple[int, Row]]:
    """Numbered rows. Broken lines go to `problems`."""
    for number, line in read_lines(path):
        if "\0" in line:
            raise UserError(f"{path}:{number}: this is not UTF-8 text; save the file as UTF-8")
        if (line := line.strip()) == "[":
            raise UserError(f"{path}:{number}: this is a JSON array; a manifest has one JSON object on each line")
        if line:
            try:
                yield number, _parse(line.removesuffix(","))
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
    rows: Iterable[tuple[int, Row]], path: Path, problems: list[Problem], unchecked: bool
) -> Iterator[Utterance]:
    manifest, folder = str(path), os.path.join(os.path.dirname(path), "")
    for line, row in rows:
        if not (audio := (row.audio or "").replace("\\", "/")) or "\0" in audio:
            problems.append(Problem(manifest, line, "has no `audio` path"))
            continue
        audio = audio if audio[0] == "/" else folder + audio
        span = row.start, row.duration or 0.0
        yield Utterance(
            row.id or "", audio, row.text, row.speaker, row.language, *span, manifest, line, unchecked, row.labelled_by
        )


def stream_manifest(path: Path, problems: list[Problem]) -> Iterator[Utterance]:
    """Line by line, `unchecked`, and with an empty id where a line gives none."""
    return _utterances(read_rows(path, problems), path, problems, unchecked=True)


def read_manifest(path: Path) -> Corpus:
    corpus = Corpus(str(path))
    rows = dict(read_rows(path, corpus.problems))
    for row, name in zip(rows.values(), name_rows(rows.values()), strict=True):
        row.id = name
    corpus.utterances += _utterances(rows.items(), path, corpus.problems, unchecked=False)
    return corpus


def format_manifest(utterances: Sequence[Utterance], **more: Sequence[object]) -> str:
    """`more` are other keys, with a value for each line. Spans that share an id get their starts added to it."""
    lines, names = [], name_rows(utterances)
    uses = Counter(names)
    for one, name, *values in zip(utterances, names, *more.values(), strict=True):
        row = {key: getattr(one, key) for key in Row.model_fields} | dict(zip(more, values, strict=True))
        row |= {"audio": os.path.realpath(one.audio), "id": name if uses[name] == 1 else f"{name}@{one.offset:.2f}"}
        lines.append(json.dumps({key: value for key, value in row.items() if value is not None}, ensure_ascii=False))
    return "".join(f"{line}\n" for line in lines)
