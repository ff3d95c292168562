"""Transcribing only what an earlier command has not."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from ssl_asr.core.log import log
from ssl_asr.core.machine import is_main_process
from ssl_asr.core.store import Store, file_version, key_of
from ssl_asr.inference.sources import Source
from ssl_asr.inference.transcriber import Transcriber
from ssl_asr.inference.transcript import Transcript
from ssl_asr.workflows.sharding import on_first_process, transcribe_together

_AS_JSON = TypeAdapter(Transcript)


def mark_of(transcriber: Transcriber, folder: Path, options: Mapping[str, object]) -> bytes:
    """Changes with anything that changes its transcripts."""
    parts = [folder, *(path for one in transcriber.guidance.sources for path in (one.path, one.tuning_file))]
    files = [file for part in parts for file in (sorted(part.iterdir()) if part.is_dir() else [part])]
    versions = [file_version(file) for file in files if file.suffix in (".json", ".safetensors") or file in parts]
    given = {name: value for name, value in options.items() if value is not None and "hotwords" not in name}
    return key_of(versions, sorted((name, str(value)) for name, value in given.items()), transcriber.guidance.hotwords)


def transcribe_resuming(
    transcriber: Transcriber, mark: bytes, sources: Sequence[Source], store: Store, title: str
) -> Iterator[Transcript]:
    """All of them, in order. One that fails is tried again the next time."""
    keys = [_key(mark, source) for source in sources]
    stored = on_first_process(lambda: [key and store.get(key) for key in keys])
    left = [source for source, known in zip(sources, stored, strict=True) if not known]
    if len(left) < len(sources):
        log.info("%s: %d of %d are done already", title, len(sources) - len(left), len(sources))
    with closing(transcribe_together(transcriber, left, title)) as new:
        for source, key, known in zip(sources, keys, stored, strict=True):
            transcript = replace(_AS_JSON.validate_json(known), id=source.name) if known else next(new)
            if key and not (known or transcript.error) and is_main_process():
                store.put(key, _AS_JSON.dump_json(replace(transcript, id="")))
            yield transcript
        next(new, None)  # the processes meet once more, to learn that all are done


def _key(mark: bytes, source: Source) -> bytes | None:
    one = source.utterance
    return (
        key_of(mark, file_version(one.audio), one.offset, one.duration, source.channel or one.channel) if one else None
    )
