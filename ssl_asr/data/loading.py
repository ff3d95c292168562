"""From clips to batches of waveforms."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from ssl_asr.audio import files
from ssl_asr.audio.samples import AudioError, Samples, change_speed
from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.geometry import SAMPLE_RATE, FrameGeometry
from ssl_asr.core.log import list_problems, log
from ssl_asr.core.task import Batch, Example
from ssl_asr.data.checks import frames_needed
from ssl_asr.data.corpus import Utterance
from ssl_asr.data.reading import measure_one
from ssl_asr.data.sampling import Clip, fill_batches
from ssl_asr.data.table import Table

_CACHED_SECONDS = 8 * 3600
_CACHE_BYTES = 4 * SAMPLE_RATE * _CACHED_SECONDS  # 1.8 GB


class Loader:
    """Decodes clips of these utterances. A corpus that fits in memory is decoded only once."""

    def __init__(self, utterances: Table, geometry: FrameGeometry, min_frames: int = 1) -> None:
        self.utterances = utterances
        self.geometry = geometry
        self.min_frames = min_frames
        self.problems: dict[Utterance, Problem] = {}
        # All or nothing: a crop of decoded audio is not bit for bit a decoded crop, and resuming must be exact.
        self._caches = utterances.seconds <= _CACHED_SECONDS
        self._cache: dict[Utterance, Samples] = {}
        self._cache_room = _CACHE_BYTES

    @property
    def fewest_samples(self) -> int:
        return self.geometry.samples(self.min_frames)

    def share_cache_among(self, workers: int) -> None:
        """Each worker fills a copy of its own."""
        self._cache_room //= max(1, workers)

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
        if (whole := self._cache.get(utterance)) is None:
            # A manifest may have rounded the duration of a whole file, or have it wrong.
            true = measure_one(utterance) if utterance.unchecked and utterance.start is None else utterance
            if not (self._caches or clip.is_whole):
                first = clip.first / SAMPLE_RATE
                return files.read(true.path, true.offset + first, min(clip.length / SAMPLE_RATE, true.duration - first))
            whole = files.read(true.path, true.offset, true.duration)
            if self._caches and whole.nbytes <= self._cache_room:
                self._cache[utterance] = whole
                self._cache_room -= whole.nbytes
        return whole if clip.is_whole else whole[clip.first : clip.first + clip.length]
