"""`transcribe`: text from audio."""

from pathlib import Path
from typing import TextIO, Unpack

from ssl_asr.checkpoints.locate import locate
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike, require_unused
from ssl_asr.core.machine import is_main_process
from ssl_asr.core.store import Store, file_version, key_of
from ssl_asr.inference.guidance import DecodingOptions
from ssl_asr.inference.sources import Array, sources_of
from ssl_asr.inference.transcript import Transcript
from ssl_asr.reports.transcripts import json_line, text_line
from ssl_asr.workflows.load import load_folder
from ssl_asr.workflows.output import Line, Output
from ssl_asr.workflows.resuming import mark_of, transcribe_resuming
from ssl_asr.workflows.sharding import join_processes, on_first_process, transcribe_together

_TITLE = "transcribing"


def transcribe(
    model: PathLike,
    *audio: PathLike | Array,
    out: PathLike | TextIO | None = None,
    format: str | None = None,
    channels: bool = False,
    precision: str = "auto",
    language: str | None = None,
    **options: Unpack[DecodingOptions],
) -> list[Transcript]:
    """A transcript for each file or array, and each utterance of a folder or manifest; with `channels`, for each one's.

    With `out`, a new file, a folder or an open stream, they are also written; by default as its suffix suggests. The
    same call again goes on where this one stopped. A bad input gets an `error` and no words. If every input is bad,
    `UserError` is raised.
    """
    sources = sources_of(audio, channels=channels)
    lines: dict[str, Line] = {
        "txt": lambda _, one: text_line(one, len(sources) > 1),
        "jsonl": lambda _, one: json_line(one),
    }
    several = (options.get("nbest") or 1) > 1
    output = Output(out, format or ("jsonl" if several else None), lines, sources)
    if several and output.format != "jsonl":
        raise UserError(f"nbest: {output.format} has room for one text; use --format jsonl")
    join_processes()
    recogniser = load_folder(folder := locate(model, language), precision, language, **options)
    if output.path is None or output.is_folder:
        if output.is_folder:
            output.keep_to(on_first_process(output.unwritten))
        title = _TITLE if out is not None else None
        return output.write(transcribe_together(recogniser, output.sources, title))

    mark, path = mark_of(recogniser, folder, {"precision": precision, "language": language, **options}), output.path
    with Store(path.with_name(f".{path.name}.unfinished")) as store:
        on_first_process(lambda: _require_ours(path, mark, store))
        transcripts = output.write(transcribe_resuming(recogniser, mark, sources, store, _TITLE))
        if (failed := any(one.error for one in transcripts)) and is_main_process():
            store.put(key_of(mark, file_version(path)), b"ours")
    if not failed and is_main_process():
        store.path.unlink(missing_ok=True)
    return transcripts


def _require_ours(path: Path, mark: bytes, store: Store) -> None:
    """A file is replaced only if this model wrote it with some inputs missing, and nobody has changed it."""
    if not (store.path.exists() and store.get(key_of(mark, file_version(path)))):
        require_unused(path)
