"""From clips to batches of waveforms."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch

from ssl_asr.audio import files
from ssl_asr.audio.samples import AudioError, Samples, change_speed
from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.geometry import SAMPLE_RATE, FrameGeometry
from ssl_asr.core.log import list_problems, log
from ssl_asr.core.task import Batch, Example
from ssl_asr.data.checks import frames_needed
from ssl_asr.data.corpus import Utterance, total_seconds
from ssl_asr.data.sampling import Clip, fill_batches

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")

_CACHED_SECONDS = 8 * 3600  # 1.8 GB of samples


class Loader:
    """Decodes clips of these utterances. A corpus that fits in memory is decoded only once."""

    def __init__(self, utterances: Sequence[Utterance], geometry: FrameGeometry, min_frames: int = 1) -> None:
        self.utterances = utterances
        self.geometry = geometry
        self.min_frames = min_frames
        self.problems: dict[Utterance, Problem] = {}
        # All or nothing: a crop of decoded audio is not bit for bit a decoded crop, and resuming must be exact.
        self._cache: dict[Utterance, Samples] | None = {} if total_seconds(utterances) <= _CACHED_SECONDS else None

    def batch(self, clips: Sequence[Clip]) -> Batch:
        """Leaves out files that turn out to be damaged. If all are, the first sound one stands in."""
        examples = [example for clip in clips if (example := self._example(clip))]
        if not examples:
            stand_ins = (
                Clip(u, 0, min(clips[0].length, Clip.whole(u).length)) if not u.text else Clip.whole(u)
                for u in self.utterances
            )
            if not (stand_in := next(filter(None, map(self._example, stand_ins)), None)):
                raise UserError(f"no audio can be read any more:\n{list_problems(list(self.problems.values()))}")
            examples = [stand_in]
        return Batch(examples)

    def one_pass(self, seconds: float, share: slice = slice(None)) -> Iterator[Batch]:
        """Every readable utterance once, whole and in order; `share` picks among the batches."""
        for clips in list(fill_batches(map(Clip.whole, self.utterances), seconds))[share]:
            if examples := [example for clip in clips if (example := self._example(clip))]:
                yield Batch(examples)

    def _example(self, clip: Clip) -> Example | None:
        try:
            samples = change_speed(self._read(clip), clip.speed)
        except AudioError as error:
            if clip.utterance not in self.problems:
                self.problems[clip.utterance] = clip.utterance.problem(str(error))
                log.error("%s; it is left out", self.problems[clip.utterance])
            return None
        text = clip.utterance.text or ""
        # Speeding up may leave too few frames for the transcript.
        missing = self.geometry.samples(max(self.min_frames, frames_needed(text))) - len(samples)
        return Example(torch.from_numpy(np.pad(samples, (0, missing)) if missing > 0 else samples), text, clip)

    def _read(self, clip: Clip) -> Samples:
        utterance = clip.utterance
        if self._cache is None:
            return files.read(utterance.audio, utterance.offset + clip.first / SAMPLE_RATE, clip.length / SAMPLE_RATE)
        if utterance not in self._cache:
            self._cache[utterance] = files.read(utterance.audio, utterance.offset, utterance.duration)
        return self._cache[utterance][clip.first : clip.first + clip.length]


def prefetch(load: Callable[[Item], Loaded], items: Iterable[Item], workers: int) -> Iterator[Loaded]:
    """`map`, with threads working ahead. The decoders and the resampler release the interpreter's lock."""
    if not workers:
        yield from map(load, items)
        return
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Loaded]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(load, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
