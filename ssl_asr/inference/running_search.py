"""A search over frames that keep coming. It holds only those whose labels may still change."""

import torch

from ssl_asr.core.frames import Frames
from ssl_asr.decoding.fusion import Fusion
from ssl_asr.decoding.hypotheses import Emission, Hypothesis, Word
from ssl_asr.decoding.search import Search
from ssl_asr.heads.interface import FrameSynchronous
from ssl_asr.inference.seams import find_seam
from ssl_asr.models.model import Model
from ssl_asr.text.vocabulary import SPACE

_PAUSE_SECONDS = 0.5  # a beam search settles on what came before one
_LONGEST_OPEN_SECONDS = 8.0  # or on half of this much, where there is none
_LABELS_KEPT = 16  # as many as a transducer's predictor can see


class RunningSearch:
    def __init__(self, model: Model, search: Search, fusion: Fusion | None) -> None:
        assert isinstance(model.head, FrameSynchronous)
        assert model.config.vocabulary is not None
        self.model, self.head, self.vocabulary = model, model.head, model.config.vocabulary
        self.search, self.fusion = search, fusion
        self._is_greedy = search.width == 1 and fusion is None
        self._pause, self._longest = map(model.encoder.config.frames_in, (_PAUSE_SECONDS, _LONGEST_OPEN_SECONDS))
        self._open: list[torch.Tensor] = []  # the frames from `_settled` on, after one step of those before
        self._settled = 0
        self._labels: list[int] = []  # the last that are settled
        self._unfinished: list[Emission] = []  # settled, but in a word that may go on
        self._guessed: list[Emission] = []

    @property
    def partial(self) -> list[Word]:
        return self._words(self._unfinished + self._guessed)

    def advance(self, frames: Frames) -> list[Word]:
        """The words that have become final."""
        held, step = Frames.join([torch.cat([*self._open, frames.values.float()])], frames.stride), self.head.step
        lead = min(step, self._settled)
        found = self.head.decode_onward(held, lead, self._labels, self.search, self.fusion)
        border = self._border(found, len(held.values) - lead) // step * step
        timed = [one._replace(start=one.start + self._settled, end=one.end + self._settled) for one in found.emissions]
        count = sum(one.start < border for one in found.emissions)
        self._labels = (self._labels + found.labels[:count])[-_LABELS_KEPT:]
        self._unfinished, self._guessed = self._unfinished + timed[:count], timed[count:]
        self._open, self._settled = [held.values[max(0, lead + border - step) :]], self._settled + border
        if self._unfinished and border and not self._is_greedy:  # its words must not run into the next search's
            return self._release(len(self._unfinished))
        return self._release(self._in_whole_words())

    def _border(self, found: Hypothesis, frames: int) -> int:
        """How many of the open frames are settled."""
        emissions = found.emissions
        if self._is_greedy:  # but for a label that may go on in the next frame
            goes_on = emissions and emissions[-1].end == frames and self.head.labels_last
            return emissions[-1].start if goes_on and frames < self._longest else frames
        letters = [one for one in emissions if self.vocabulary.tokens[one.label].strip(SPACE)]
        if not letters or frames - letters[-1].end >= self._pause:
            return max(0, frames - self._pause // 2)
        return 0 if frames < self._longest else round(find_seam(found, self.vocabulary, frames / 3, frames))

    def _in_whole_words(self) -> int:
        """How many of the unfinished labels there are before the word that may go on."""
        emissions, tokens, gap = self._unfinished, self.vocabulary.tokens, self.model.longest_gap
        if not emissions or self._settled - emissions[-1].end > gap:
            return len(emissions)
        for number in reversed(range(len(emissions))):
            after_gap = number and emissions[number].start - emissions[number - 1].end > gap
            if after_gap or tokens[emissions[number].label].startswith(SPACE):
                return number
        return len(emissions) * (self._settled - emissions[0].start > self._longest)  # a script without spaces

    def _release(self, count: int) -> list[Word]:
        whole, self._unfinished = self._unfinished[:count], self._unfinished[count:]
        return self._words(whole)

    def _words(self, emissions: list[Emission]) -> list[Word]:
        return self.model.words(Hypothesis(emissions, 0.0))
