"""Where `transcribe` and `align` write: a stream, a file, or a folder with a file for each recording."""

import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import compress
from pathlib import Path
from typing import TextIO

from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike, atomically, write_text
from ssl_asr.core.log import log
from ssl_asr.core.machine import is_main_process
from ssl_asr.data.manifest import Row, name_rows
from ssl_asr.inference.sources import Source
from ssl_asr.inference.transcript import Transcript
from ssl_asr.reports.recording import Recording
from ssl_asr.reports.transcripts import DOCUMENTS, ctm

Line = Callable[[Source, Transcript], str]

_LONGEST_NAME_BYTES = 200


class Output:
    """`lines` are the command's own formats, the default first. Those that hold whole recordings are added."""

    def __init__(
        self, out: PathLike | TextIO | None, format: str | None, lines: Mapping[str, Line], sources: Sequence[Source]
    ) -> None:
        self.path = Path(out).expanduser() if isinstance(out, str | os.PathLike) else None
        self._stream = None if isinstance(out, str | os.PathLike) else out
        known = {name.lower(): name for name in (*lines, "ctm", *DOCUMENTS)}
        named = known | {"json": "jsonl", "webvtt": "vtt"}
        suggested = named.get(self.path.suffix[1:].lower()) if self.path else None
        if not (name := named.get(format.lower()) if format else suggested or next(iter(lines))):
            raise UserError(f"format: expected one of {', '.join(known)}, not {format!r}")
        self.format, self._line = name, lines.get(name)
        require_any([source.error for source in sources])
        self.sources, self._names = list(sources), _recording_names(sources)
        several = len(set(self._names)) > 1
        self.is_folder = name in DOCUMENTS and self.path is not None and (several or self.path.is_dir())
        if name in DOCUMENTS and several and (self._stream or suggested or (self.path and self.path.is_file())):
            raise UserError(f"format: {name} holds one recording; give --out a folder, and each gets a file in it")

    def unwritten(self) -> list[bool]:
        """For each source, whether the folder lacks its recording's file."""
        return [not self._file(name).exists() for name in self._names]

    def keep_to(self, wanted: Sequence[bool]) -> None:
        if skipped := len(set(self._names) - set(compress(self._names, wanted))):
            log.info("%s has files for %d of the recordings already; those are left as they are", self.path, skipped)
        self.sources, self._names = list(compress(self.sources, wanted)), list(compress(self._names, wanted))

    def write(self, transcripts: Iterable[Transcript]) -> list[Transcript]:
        """One for each of `sources`. Raises `UserError`, and writes no file, if every one has failed."""
        done, waiting = [], Counter(self._names)
        recordings: dict[str, Recording] = {}
        with self._opened() as put:
            for source, name, transcript in zip(self.sources, self._names, transcripts, strict=True):
                done.append(transcript)
                waiting[name] -= 1
                if transcript.error and len(self.sources) > 1:
                    log.warning("%s", transcript.error)
                if self._line and not (transcript.error and len(self.sources) == 1):
                    put(name, self._line(source, transcript))
                elif not transcript.error:
                    offset = source.utterance.offset if source.utterance else 0.0
                    recordings.setdefault(name, Recording(name, audio=source.utterance and source.utterance.audio)).add(
                        transcript, offset
                    )
                if not waiting[name] and name in recordings:
                    put(name, DOCUMENTS.get(self.format, ctm)(recordings.pop(name)))
            if done:
                require_any([transcript.error for transcript in done])
        return done

    @contextmanager
    def _opened(self) -> Iterator[Callable[[str, str], object]]:
        """Yields `put(a recording's name, text)`."""
        with ExitStack() as stack:
            if not is_main_process() or not (self.path or self._stream):
                yield lambda name, text: None
            elif self.is_folder:
                yield lambda name, text: write_text(self._file(name), text)
            else:
                stream = None if self._stream is sys.stdout else self._stream  # which a progress bar may replace
                if self.path:
                    partial = stack.enter_context(atomically(self.path))
                    stream = stack.enter_context(partial.open("w", encoding="utf-8", errors="replace"))
                yield lambda name, text: print(text, end="", file=stream, flush=True)

    def _file(self, name: str) -> Path:
        assert self.path is not None
        return self.path / f"{name}.{self.format}"


def require_any(errors: Sequence[str | None]) -> None:
    if all(errors):
        raise UserError("\n".join(map(str, errors[:20])) or "no audio was given")


def _recording_names(sources: Sequence[Source]) -> list[str]:
    """For each source, that of its file: its id where it is the whole file. Each is unique, and safe to create."""
    owners = [one.utterance.audio if one.utterance else one.id for one in sources]
    is_whole = (not one.utterance or one.utterance.start is None for one in sources)
    ids = dict(compress(zip(owners, (one.id for one in sources), strict=True), is_whole))
    rows = {owner: Row.model_construct(audio=owner, id=ids.get(owner)) for owner in owners}
    names: dict[str, str] = {}
    taken: set[str] = set()
    for owner, given in zip(rows, name_rows(rows.values()), strict=True):
        plain = re.sub(r'[/\\:*?"<>|\x00-\x1f]', "_", given).lstrip("._") or "recording"
        name = plain = plain.encode(errors="replace")[-_LONGEST_NAME_BYTES:].decode(errors="ignore")
        for number in range(2, 2 + len(taken)):
            if name.casefold() not in taken:
                break
            name = f"{plain}-{number}"
        names[owner] = name
        taken.add(name.casefold())
    return [names[owner] for owner in owners]
