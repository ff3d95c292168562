"""Finding the speech in recordings: a block at a time, on all cores, and no block twice."""

import math
from collections.abc import Generator, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssl_asr.audio import files
from ssl_asr.audio.activity import FRAME_SECONDS, measure_activity
from ssl_asr.audio.pauses import CuttingConfig, speech_spans
from ssl_asr.audio.samples import AudioError
from ssl_asr.core.errors import Problem
from ssl_asr.core.machine import usable_cores
from ssl_asr.core.store import Store, file_version, key_of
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
    with Store(folder / MEMORY) as memory:
        blocks = _remembered(prefetch(_measured, _blocks(recordings, memory), usable_cores()), memory)
        for _, of_one in groupby(blocks, lambda block: block.number):
            yield _searched(list(of_one), config)


def _blocks(recordings: Iterable[Utterance], memory: Store) -> Iterator[_Block]:
    for number, recording in enumerate(recordings):
        frames, version = math.ceil(recording.duration / FRAME_SECONDS), file_version(recording.audio)
        for first in range(0, frames, _BLOCK_FRAMES):
            key = key_of(version, recording.offset, recording.duration, recording.channel, first)
            yield _Block(number, recording, first, min(_BLOCK_FRAMES, frames - first), key, memory.get(key))


def _measured(block: _Block) -> _Block:
    if block.activity:
        return block
    recording, lead = block.recording, min(_LEAD_FRAMES, block.first)
    start = (block.first - lead) * FRAME_SECONDS
    duration = min((lead + block.frames) * FRAME_SECONDS, recording.duration - start)
    try:
        samples = files.read(recording.path, recording.offset + start, duration, recording.channel)
    except AudioError as error:
        return block._replace(activity=error)
    return block._replace(activity=measure_activity(samples, lead + block.frames)[lead:].tobytes())


def _remembered(blocks: Iterable[_Block], memory: Store) -> Iterator[_Block]:
    for block in blocks:
        if isinstance(block.activity, bytes):
            memory.put(block.key, block.activity)
        yield block


def _searched(blocks: list[_Block], config: CuttingConfig) -> Searched:
    recording = blocks[0].recording
    parts = (b.activity if isinstance(b.activity, bytes) else bytes(2 * b.frames) for b in blocks)
    found = speech_spans(np.frombuffer(b"".join(parts), np.uint8).reshape(-1, 2), config)
    spans = [(recording.offset + start, min(end, recording.duration) - start) for start, end in found]
    damage = next((block.activity for block in blocks if isinstance(block.activity, AudioError)), None)
    return Searched(recording, spans, recording.problem(str(damage)) if damage else None)
