"""`transcribe`: text from audio."""

import json
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TextIO, Unpack

from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike, atomically, require_unused
from ssl_asr.core.log import log
from ssl_asr.core.machine import is_main_process
from ssl_asr.inference.guidance import DecodingOptions
from ssl_asr.inference.recogniser import Array
from ssl_asr.inference.sources import sources_of
from ssl_asr.inference.transcript import Transcript
from ssl_asr.workflows.load import load
from ssl_asr.workflows.sharding import join_processes, transcribe_together


def _as_text(transcript: Transcript, alone: bool) -> str:
    return transcript.text if alone else f"{' '.join(transcript.id.split())}\t{transcript.text}"


def _as_json(transcript: Transcript, alone: bool) -> str:
    line = {"id": transcript.id, "text": transcript.text, "words": [asdict(word) for word in transcript.words]}
    nbest = [asdict(one) for one in transcript.alternatives]
    optional = {"language": transcript.language, "nbest": nbest, "error": transcript.error}
    return json.dumps(line | {key: value for key, value in optional.items() if value}, ensure_ascii=False)


_FORMATS: dict[str, Callable[[Transcript, bool], str]] = {"txt": _as_text, "jsonl": _as_json}


def transcribe(
    model: PathLike,
    *audio: PathLike | Array,
    out: PathLike | TextIO | None = None,
    format: str | None = None,
    precision: str = "auto",
    language: str | None = None,
    **options: Unpack[DecodingOptions],
) -> list[Transcript]:
    """A transcript for each file or array, and for each utterance of a folder or manifest.

    With `out`, a new file or an open stream, they are also written as `txt` or `jsonl`; by default as its suffix
    suggests. A bad input gets an `error` and no words. If every input is bad, `UserError` is raised.
    """
    path = Path(out).expanduser() if isinstance(out, str | os.PathLike) else None
    several = (options.get("nbest") or 1) > 1
    format = (format or ("jsonl" if several or (path and path.suffix.lower() == ".jsonl") else "txt")).lower()
    if several and format == "txt":
        raise UserError("nbest: txt has room for one text; use --format jsonl")
    if format not in _FORMATS:
        raise UserError(f"format: expected {' or '.join(_FORMATS)}, not {format!r}")
    if path:
        require_unused(path)
    sources = sources_of(audio)
    _require_any([source.error for source in sources])
    transcripts = []
    with ExitStack() as stack:
        join_processes()
        stream = out if is_main_process() and not isinstance(out, str | os.PathLike) else None
        if path and is_main_process():
            stream = stack.enter_context(
                stack.enter_context(atomically(path)).open("w", encoding="utf-8", errors="replace")
            )
        recogniser = load(model, precision=precision, language=language, **options)
        for transcript in transcribe_together(recogniser, sources, show_progress=path is not None):
            transcripts.append(transcript)
            if transcript.error and len(sources) > 1:
                log.warning("%s", transcript.error)
            if stream and not (transcript.error and len(sources) == 1):
                print(_FORMATS[format](transcript, len(sources) == 1), file=stream, flush=True)
        _require_any([transcript.error for transcript in transcripts])
    return transcripts


def _require_any(errors: list[str | None]) -> None:
    if all(errors):
        raise UserError("\n".join(map(str, errors[:20])) or "no audio was given")
