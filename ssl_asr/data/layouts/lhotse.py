"""Lhotse's manifests: cuts, or supervisions with their recordings in a file beside them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from ssl_asr.config.settings import explain
from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.files import open_bytes, read_lines, read_text, reading
from ssl_asr.data.corpus import Corpus
from ssl_asr.data.layouts.finding import Finder
from ssl_asr.data.manifest import corpus_of


class _Source(BaseModel):
    type: str
    channels: list[int]
    source: str


class _Recording(BaseModel):
    id: str
    sources: list[_Source]
    transforms: list[Any] | None = None


class _Span(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str
    start: float = 0.0
    duration: float
    channel: int | list[int] | None = None
    recording_id: str | None = None
    text: str | None = None
    speaker: str | None = None
    language: str | None = None


class _Cut(_Span):
    recording: _Recording
    supervisions: list[_Span] = []


def is_lhotse(path: Path) -> bool:
    with reading(path), open_bytes(path) as file:
        start = file.read(2**16)
    theirs = re.search(rb'"(supervisions|recording_id|sources|tracks)"\s*:', start)
    return bool(theirs and not re.search(rb'"(audio\w*|path|file\w*|wav\w*)"\s*:', start, re.IGNORECASE))


def read_lhotse(path: Path) -> Corpus:
    problems: list[Problem] = []
    spans, recordings = [], None
    for number, entry in _entries(path):
        try:
            if "tracks" in entry:
                raise ValueError("is a mix of several cuts; save it as audio first, with Lhotse's `save_audios`")
            if "sources" in entry:
                spans.append((number, (_Recording.model_validate(entry), _Span.model_validate(entry), 0.0)))
            elif "recording_id" in entry:
                recordings, span = recordings or _recordings_beside(path), _Span.model_validate(entry)
                if span.recording_id not in recordings:
                    raise ValueError(f"there is no recording {span.recording_id!r}")
                spans.append((number, (_Recording.model_validate(recordings[span.recording_id]), span, 0.0)))
            else:
                cut = _Cut.model_validate(entry)  # its supervisions are timed from its own start
                spans += [(number, (cut.recording, one, cut.start)) for one in cut.supervisions] or [
                    (number, (cut.recording, cut, 0.0))
                ]
        except ValueError as error:
            problems.append(
                Problem(str(path), number, explain(error) if isinstance(error, ValidationError) else str(error))
            )
    distinct = {(one[0].id, one[1].id, round(one[1].start + one[2], 3)): (number, one) for number, one in spans}
    return corpus_of(distinct.values(), lambda one: _values(*one), path, problems, Finder(path.parent))


def _entries(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Numbered by their lines, or by their places in an array."""
    is_array = next((line.lstrip() for _, line in read_lines(path) if line.strip()), "").startswith("[")
    try:
        lines = ((number, json.loads(line)) for number, line in read_lines(path) if line.strip())
        for number, entry in enumerate(json.loads(read_text(path)), 1) if is_array else lines:
            yield number, entry if isinstance(entry, dict) else {}
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: not valid JSON ({error})") from None


def _recordings_beside(path: Path) -> dict[Any, dict[str, Any]]:
    beside = path.with_name(path.name.replace("supervisions", "recordings"))
    if beside == path or not beside.is_file():
        raise UserError(f"{path}: Lhotse's supervisions need their recordings, in a file that is named alike")
    return {entry.get("id"): entry for _, entry in _entries(beside)}


def _values(recording: _Recording, span: _Span, offset: float) -> dict[str, Any]:
    if recording.transforms:
        raise ValueError("has a changed speed, rate or sound; use the cuts from before the augmentation")
    wanted = [span.channel] if isinstance(span.channel, int) else span.channel or recording.sources[0].channels
    source = next((one for one in recording.sources if wanted[0] in one.channels), None)
    if source is None or source.type != "file":
        raise ValueError("has its channel in no file; a command is never run, and an address never fetched")
    channel = 1 + source.channels.index(wanted[0]) if len(wanted) == 1 < len(source.channels) else None
    is_code = re.fullmatch(r"[a-zA-Z]{2,3}([-_]\w+)*", span.language or "")
    return span.model_dump(include={"id", "duration", "text", "speaker"}) | {
        "audio": source.source,
        "start": round(offset + span.start, 6),
        "channel": channel,
        "language": span.language if is_code else None,
    }
