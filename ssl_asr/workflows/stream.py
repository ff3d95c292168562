"""`stream`: words as the audio arrives."""

import io
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import TextIO, Unpack, cast

import numpy as np

from ssl_asr.audio.live import read_live
from ssl_asr.audio.samples import AudioError
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike
from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.core.summary import Streaming
from ssl_asr.inference.guidance import DecodingOptions
from ssl_asr.inference.sources import Array, sources_of
from ssl_asr.inference.stream import Stream, Update
from ssl_asr.reports.live import LiveText
from ssl_asr.workflows.load import load_recogniser

_PIECE_SAMPLES = SAMPLE_RATE // 50  # in which a file is played


def stream(
    model: PathLike,
    audio: PathLike | Iterable[Array],
    *,
    out: TextIO | None = None,
    format: str = "txt",
    sample_rate: int = SAMPLE_RATE,
    precision: str = "auto",
    **options: Unpack[DecodingOptions],
) -> Streaming:
    """`audio` is a file, `-` for standard input, or pieces as arrays. The words go to `out` as they come.

    `load(model).stream()` gives the session itself.
    """
    if (format := format.lower()) not in ("txt", "jsonl"):
        raise UserError(f"format: expected txt or jsonl, not {format!r}")
    recogniser, meter = load_recogniser(model, precision, None, **options), _Meter()
    recogniser.stream()  # fails, or gets ready, before anybody speaks
    text = LiveText(out) if out and format == "txt" else None
    try:
        rate, pieces = _pieces_of(audio, sample_rate)
        session = recogniser.stream(rate)
        for update in meter.updates(session, pieces):
            if text:
                text.show(update)
            elif out:
                line = {"seconds": round(session.seconds, 3), **asdict(update)}
                print(json.dumps(line, ensure_ascii=False), file=out, flush=True)
    except AudioError as error:
        raise UserError(f"{'standard input' if audio == '-' else audio} {error}") from None
    finally:
        if text:
            text.end()
    return meter.summary(session)


def _pieces_of(audio: PathLike | Iterable[Array], rate: int) -> tuple[int, Iterable[Array]]:
    if not isinstance(audio, str | os.PathLike):
        return rate, [audio] if hasattr(audio, "shape") else audio  # type: ignore[list-item]
    if os.fspath(audio) == "-":
        return read_live(cast(io.BufferedReader, sys.stdin.buffer), rate)
    if len(sources := sources_of([audio])) > 1:
        raise UserError(f"{audio} holds {len(sources)} utterances; a stream is one recording")
    if sources[0].error:
        raise UserError(sources[0].error)
    blocks = sources[0].blocks()
    return SAMPLE_RATE, (block[n:][:_PIECE_SAMPLES] for block in blocks for n in range(0, len(block), _PIECE_SAMPLES))


class _Meter:
    """Measures how late the words would be, were the audio spoken now."""

    def __init__(self) -> None:
        self.words: list[str] = []
        self.delays: list[float] = []
        self.busy = self._clock = 0.0

    def updates(self, session: Stream, pieces: Iterable[Array]) -> Iterator[Update]:
        """Those that tell something new. Ctrl-C ends the stream as its end would."""
        shown = Update()
        with suppress(KeyboardInterrupt):
            for piece in pieces:
                update = self._timed(session, partial(session.feed, piece))
                if update.final or update.partial != shown.partial:
                    yield (shown := update)
        yield self._timed(session, session.finish)

    def _timed(self, session: Stream, step: Callable[[], Update]) -> Update:
        started, update = time.perf_counter(), step()
        taken = time.perf_counter() - started
        self.busy, self._clock = self.busy + taken, max(self._clock, session.seconds) + taken
        self.words += [word.word for word in update.final]
        self.delays += [self._clock - word.end for word in update.final]
        return update

    def summary(self, session: Stream) -> Streaming:
        usual, late = np.quantile(self.delays, [0.5, 0.95]).round(3).tolist() if self.delays else (None, None)
        return Streaming(
            text=" ".join(self.words),
            audio_seconds=session.seconds,
            seconds=self.busy,
            lookahead=session.lookahead,
            delay=usual,
            delay_95=late,
        )
