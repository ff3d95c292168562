"""Times for the words of a known text, by a model's CTC layer."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import itemgetter

import numpy as np
import torch
from numpy.typing import NDArray

from ssl_asr.decoding.anchors import find_anchors
from ssl_asr.decoding.forced import force
from ssl_asr.decoding.hypotheses import Word
from ssl_asr.language.table import Floats
from ssl_asr.text.alphabet import Alphabet
from ssl_asr.text.vocabulary import SPACE
from ssl_asr.text.written import Written

BEYOND_CHANCE = 20  # characters that match
_MOST_COST = 6.0  # of a frame, in nats: a model that is wrong is often quite sure
_COST_OF_ANYTHING = 1.2  # for a frame that is no blank
_BLOCK_FRAMES, _BLOCK_WORDS = 1500, 100
_MOST_CELLS = 2**29  # frames times states, a byte each. So much without an anchor does not match anyway


class Costs:
    """For each frame of a recording, how much less likely each label is than the likeliest. Spaces count as blanks."""

    def __init__(self, alphabet: Alphabet, seconds: float, frame_seconds: float) -> None:
        self.alphabet, self.seconds, self.frame_seconds = alphabet, seconds, frame_seconds
        self._silent = torch.tensor([not token.strip(SPACE) for token in alphabet.vocabulary.tokens])
        # A byte each, since a day has four million frames. What is never heard stays a blank.
        self._steps = np.full((int(seconds / frame_seconds) + 1, len(self._silent) + 1), 255, np.uint8)
        self._steps[:, -1] = 0
        self._best = np.full(len(self._steps), len(self._silent), np.int32)

    def __len__(self) -> int:
        return len(self._steps)

    def add(self, offset: float, log_probs: torch.Tensor) -> None:
        first = round(offset / self.frame_seconds)
        log_probs = log_probs.cpu()[: len(self) - first]
        blank = log_probs[:, self._silent].logsumexp(1, keepdim=True)
        scores = torch.cat([log_probs.masked_fill(self._silent, -torch.inf), blank], 1)
        rows = slice(first, first + len(scores))
        top, self._best[rows] = scores.max(1, keepdim=True).values, scores.argmax(1).numpy()
        self._steps[rows] = ((top - scores).clamp(max=_MOST_COST) * (255 / _MOST_COST)).round().numpy()

    def between(self, first: int, end: int) -> Floats:
        """As `force` takes them."""
        costs = self._steps[first:end] * np.float32(_MOST_COST / 255)
        return np.concatenate([costs, costs[:, -1:].clip(max=_COST_OF_ANYTHING)], axis=1)

    def letters(self, labels: Sequence[int]) -> str:
        return "".join(self.alphabet.spellings[label].strip(SPACE) for label in labels)

    def heard(self) -> tuple[str, NDArray[np.intp]]:
        """The likeliest letters, and the frame at which each starts."""
        starts = np.flatnonzero((np.diff(self._best, prepend=-1) != 0) & (self._best != len(self._silent)))
        units = [self.letters([label]) for label in self._best[starts].tolist()]
        return "".join(units), np.repeat(starts, np.array(list(map(len, units)), int))


@dataclass
class Alignment:
    written: Sequence[Written]
    words: list[Word | None]  # None for one that nobody said

    def text(self, numbers: Sequence[int]) -> str:
        return "".join(SPACE * self.written[n].after_space + self.written[n].text for n in numbers).strip()

    def size(self, numbers: Sequence[int]) -> int:
        return sum(len(self.written[n].text) for n in numbers)

    def passages(self, said: bool) -> Iterator[list[int]]:
        groups = groupby(range(len(self.words)), lambda number: self.words[number] is not None)
        return (list(numbers) for is_said, numbers in groups if is_said == said)


def align_words(costs: Costs, written: Sequence[Written], is_trusted: bool) -> Alignment:
    """A trusted text gets a time for every word, if it fits at all. Any other, only where it matches the speech."""
    alignment = Alignment(written, [None] * len(written))
    for (first_word, first), (end_word, end) in pairwise(_borders(costs, written)):
        for number, word in _align_block(costs, written[first_word:end_word], range(first, end), not is_trusted):
            alignment.words[first_word + number] = word
    if not is_trusted:
        _drop_chance_matches(alignment)
    return alignment


def _align_block(costs: Costs, written: Sequence[Written], span: range, may_leave: bool) -> Iterator[tuple[int, Word]]:
    """The words that are said in those frames, with their numbers."""
    block = costs.between(span.start, span.stop)
    anything = block.shape[1] - 1
    words = [word.labels or [anything] for word in written]
    labels = [label for word in words for label in word]
    if 2 * len(labels) * len(block) > _MOST_CELLS or (path := force(block, words, may_leave)) is None:
        return
    owners, spoken = np.repeat(np.arange(len(words)), list(map(len, words))), np.flatnonzero(path >= 0)
    for number, own in groupby(zip(owners[path[spoken]].tolist(), spoken.tolist(), strict=True), itemgetter(0)):
        frames, sure = [frame for _, frame in own], 0.0
        if written[number].labels:
            runs = groupby(frames, path.__getitem__)
            sure = math.exp(-max(block[list(run), labels[place]].min() for place, run in runs))
        else:  # it takes in the silence around it at no cost
            frames = [at for at in frames if block[at, anything]] or frames
        start, end = (min(costs.seconds, (span.start + at) * costs.frame_seconds) for at in (frames[0], frames[-1] + 1))
        yield number, Word(written[number].text, round(start, 3), round(end, 3), round(sure, 4))


def _drop_chance_matches(alignment: Alignment) -> None:
    """Unrelated texts share a word or two here and there."""
    for passage in list(alignment.passages(said=True)):
        if len(passage) < len(alignment.words) and alignment.size(passage) < BEYOND_CHANCE:
            alignment.words[passage[0] : passage[-1] + 1] = [None] * len(passage)


def _borders(costs: Costs, written: Sequence[Written]) -> Iterator[tuple[int, int]]:
    """Words with their first frames, at which the problem comes apart into small ones."""
    heard, frames = costs.heard()
    spelled, final = [costs.letters(one.labels) for one in written], (len(written), len(costs))
    anchors = [(word, int(frames[at])) for word, at in find_anchors(spelled, heard)]
    yield (last := (0, 0))
    for anchor, (word, frame) in pairwise([*anchors, final]):
        if (word - last[0] > _BLOCK_WORDS or frame - last[1] > _BLOCK_FRAMES) and anchor[1] > last[1]:
            yield (last := anchor)
    yield final
