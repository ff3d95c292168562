"""Finding the speech in recordings: a block at a time, on all cores, and no block twice."""

import hashlib
import math
import os
import sqlite3
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssl_asr.audio import files
from ssl_asr.audio.activity import FRAME_SECONDS, measure_activity
from ssl_asr.audio.pauses import CuttingConfig, speech_spans
from ssl_asr.audio.samples import AudioError
from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.files import writing
from ssl_asr.core.machine import usable_cores
from ssl_asr.data.corpus import Utterance
from ssl_asr.data.workers import prefetch

#: Within an output folder: the activity of each block that is done.
MEMORY = ".activity.sqlite"

_BLOCK_FRAMES = 2000  # 64 s
_LEAD_FRAMES = 48  # the detector has a state, which settles on the audio before the block


class Searched(NamedTuple):
    recording: Utterance
    spans: list[tuple[float, float]]  # starts within the file, and durations
    problem: Problem | None = None  # damage that kept a part from being searched


class _Block(NamedTuple):
    number: int  # of its recording
    recording: Utterance
    first: int
    frames: int
    key: bytes
    activity: bytes | AudioError | None


def find_speech(
    recordings: Iterable[Utterance], config: CuttingConfig, folder: Path
) -> Generator[Searched, None, None]:
    """For measured recordings, in order."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(folder / MEMORY)) as memory:
            memory.execute("CREATE TABLE IF NOT EXISTS blocks (key BLOB PRIMARY KEY, activity BLOB)")
            blocks = _remembered(prefetch(_measured, _blocks(recordings, memory), usable_cores()), memory)
            for _, of_one in groupby(blocks, lambda block: block.number):
                yield _searched(list(of_one), config)
    except sqlite3.Error as error:
        raise UserError(f"{folder / MEMORY}: {error}") from None


def _blocks(recordings: Iterable[Utterance], memory: sqlite3.Connection) -> Iterator[_Block]:
    for number, recording in enumerate(recordings):
        frames, version = math.ceil(recording.duration / FRAME_SECONDS), _version(recording)
        for first in range(0, frames, _BLOCK_FRAMES):
            key = hashlib.blake2b(ascii((version, recording.offset, recording.duration, first)).encode()).digest()[:16]
            known = memory.execute("SELECT activity FROM blocks WHERE key = ?", [key]).fetchone()
            yield _Block(number, recording, first, min(_BLOCK_FRAMES, frames - first), key, known and known[0])


def _version(recording: Utterance) -> tuple[str, int, int] | None:
    try:
        status = os.stat(recording.audio)
    except OSError:
        return None  # reading it will name the cause
    return os.path.realpath(recording.audio), status.st_size, status.st_mtime_ns


def _measured(block: _Block) -> _Block:
    if block.activity:
        return block
    recording, lead = block.recording, min(_LEAD_FRAMES, block.first)
    start = (block.first - lead) * FRAME_SECONDS
    duration = min((lead + block.frames) * FRAME_SECONDS, recording.duration - start)
    try:
        samples = files.read(recording.path, recording.offset + start, duration)
    except AudioError as error:
        return block._replace(activity=error)
    return block._replace(activity=measure_activity(samples, lead + block.frames)[lead:].tobytes())


def _remembered(blocks: Iterable[_Block], memory: sqlite3.Connection) -> Iterator[_Block]:
    for block in blocks:
        if isinstance(block.activity, bytes):
            with memory:
                memory.execute("INSERT OR IGNORE INTO blocks VALUES (?, ?)", [block.key, block.activity])
        yield block


def _searched(blocks: list[_Block], config: CuttingConfig) -> Searched:
    recording = blocks[0].recording
    parts = (b.activity if isinstance(b.activity, bytes) else bytes(2 * b.frames) for b in blocks)
    found = speech_spans(np.frombuffer(b"".join(parts), np.uint8).reshape(-1, 2), config)
    spans = [(recording.offset + start, min(end, recording.duration) - start) for start, end in found]
    damage = next((block.activity for block in blocks if isinstance(block.activity, AudioError)), None)
    return Searched(recording, spans, recording.problem(str(damage)) if damage else None)
