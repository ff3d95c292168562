"""From clips to batches of waveforms."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from ssl_asr.audio import files
from ssl_asr.audio.samples import AudioError, Samples, change_speed
from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.geometry import SAMPLE_RATE, FrameGeometry
from ssl_asr.core.log import list_problems, log
from ssl_asr.core.task import Batch, Example
from ssl_asr.data.checks import Splitter, frames_needed
from ssl_asr.data.corpus import Utterance
from ssl_asr.data.reading import measure_one
from ssl_asr.data.sampling import Clip, fill_batches
from ssl_asr.data.table import Table
from ssl_asr.data.units import UnitStore
from ssl_asr.data.workers import prefetch

_CACHED_SECONDS = 8 * 3600
_CACHE_BYTES = 4 * SAMPLE_RATE * _CACHED_SECONDS  # 1.8 GB


class Loader:
    """Decodes clips of these utterances. A corpus that fits in memory is decoded only once."""

    def __init__(self, utterances: Table, geometry: FrameGeometry, min_frames: int = 1, split: Splitter = str) -> None:
        self.utterances = utterances
        self.geometry = geometry
        self.min_frames = min_frames
        self.split = split
        self.units: UnitStore | None = None
        self.problems: dict[Utterance, Problem] = {}
        # All or nothing: a crop of decoded audio is not bit for bit a decoded crop, and resuming must be exact.
        self._caches = utterances.seconds <= _CACHED_SECONDS
        self._cache: dict[Utterance, Samples] = {}
        self._cache_room = _CACHE_BYTES

    @property
    def fewest_samples(self) -> int:
        return self.geometry.samples(self.min_frames)

    def share_cache_among(self, workers: int) -> None:
        """Fills it before they are forked. Each would otherwise decode the corpus into a copy of its own."""
        if workers and self._caches:
            deque(prefetch(self._example, self.whole_clips(), workers), maxlen=0)

    def batch(self, clips: Sequence[Clip]) -> Batch:
        """Leaves out files that turn out to be damaged. If all are, the first sound one stands in."""
        examples = [example for clip in clips if (example := self._example(clip))]
        if not examples:
            wholes, longest = self.whole_clips(), clips[0].length
            stand_ins = (c if c.utterance.text else c._replace(length=min(longest, c.length)) for c in wholes)
            if not (stand_in := next(filter(None, map(self._example, stand_ins)), None)):
                raise UserError(f"no audio can be read any more:\n{list_problems(list(self.problems.values()))}")
            examples = [stand_in]
        return Batch(examples)

    def one_pass(self, seconds: float, share: slice = slice(None)) -> Iterator[Batch]:
        """Every readable utterance once, whole and in order; `share` picks among the batches."""
        return (batch for _, batch in self.in_order(list(fill_batches(self.whole_clips(), seconds))[share]))

    def whole_clips(self, rows: Iterable[int] | None = None) -> Iterator[Clip]:
        return (Clip.whole(self.utterances, row) for row in (range(len(self.utterances)) if rows is None else rows))

    def in_order(self, batches: Iterable[Sequence[Clip]], threads: int = 0) -> Iterator[tuple[list[int], Batch]]:
        """What can be read of each batch, with its rows in the table."""

        def load(clips: Sequence[Clip]) -> list[tuple[int, Example]]:
            return [(clip.row, example) for clip in clips if (example := self._example(clip))]

        for found in filter(None, prefetch(load, batches, threads)):
            yield [row for row, _ in found], Batch([example for _, example in found])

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
        missing = self.geometry.samples(max(self.min_frames, frames_needed(self.split(text)))) - len(samples)
        samples = np.pad(samples, (0, missing)) if missing > 0 else samples
        units = self.units.read(clip.row, clip.first, self.geometry.frames(len(samples))) if self.units else None
        key = clip._replace(row=0)  # the same in every table
        return Example(torch.from_numpy(samples), text, key, units, clip.utterance.language)

    def _read(self, clip: Clip) -> Samples:
        utterance = clip.utterance
        if (whole := self._cache.get(utterance)) is None:
            # A manifest may have rounded the duration of a whole file, or have it wrong.
            true = measure_one(utterance) if utterance.unchecked and utterance.start is None else utterance
            if not (self._caches or clip.is_whole):
                first = clip.first / SAMPLE_RATE
                return files.read(
                    true.path, true.offset + first, min(clip.length / SAMPLE_RATE, true.duration - first), true.channel
                )
            whole = files.read(true.path, true.offset, true.duration, true.channel)
            if self._caches and whole.nbytes <= self._cache_room:
                self._cache[utterance] = whole
                self._cache_room -= whole.nbytes
        return whole if clip.is_whole else whole[clip.first : clip.first + clip.length]
