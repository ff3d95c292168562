"""Times for the words of a known text, by a model's CTC layer."""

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
        scores, rows = (
            torch.cat([log_probs.masked_fill(self._silent, -torch.inf), blank], 1),
            slice(first, first + len(blank)),
        )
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
    anything = costs.between(0, 0).shape[1] - 1
    labels = [word.labels or [anything] for word in written]
    for (first_word, first), (end_word, end) in pairwise(
        [(0, 0), *_borders(costs, written), (len(written), len(costs))]
    ):
        words, block = labels[first_word:end_word], costs.between(first, end)
        if len(block) * 2 * sum(map(len, words)) > _MOST_CELLS or (path := force(block, words, not is_trusted)) is None:
            continue
        owners, flat = np.repeat(np.arange(len(words)), list(map(len, words))), [one for word in words for one in word]
        spoken = np.flatnonzero(path >= 0)
        for number, own in groupby(zip(owners[path[spoken]].tolist(), spoken.tolist(), strict=True), itemgetter(0)):
            frames = [frame for _, frame in own]
            worst = max(min(block[at, flat[label]] for at in some) for label, some in groupby(frames, path.__getitem__))
            word = written[first_word + number]
            if not word.labels:  # it takes in the silence around it at no cost
                frames = [at for at in frames if block[at, anything]] or frames
            start, stop = (min(costs.seconds, (first + at) * costs.frame_seconds) for at in (frames[0], frames[-1] + 1))
            sure = round(float(np.exp(-worst)), 4) if word.labels else 0.0
            alignment.words[first_word + number] = Word(word.text, round(start, 3), round(stop, 3), sure)
    if not is_trusted:
        _drop_chance_matches(alignment)
    return alignment


def _drop_chance_matches(alignment: Alignment) -> None:
    """Unrelated texts share a word or two here and there."""
    for passage in list(alignment.passages(said=True)):
        if len(passage) < len(alignment.words) and alignment.size(passage) < BEYOND_CHANCE:
            alignment.words[passage[0] : passage[-1] + 1] = [None] * len(passage)


def _borders(costs: Costs, written: Sequence[Written]) -> Iterator[tuple[int, int]]:
    """Words with their first frames, at which the problem comes apart into small ones."""
    heard, frames = costs.heard()
    anchors = [
        (word, int(frames[at])) for word, at in find_anchors([costs.letters(one.labels) for one in written], heard)
    ]
    last = 0, 0
    for anchor, (word, frame) in pairwise([*anchors, (len(written), len(costs))]):
        if (word - last[0] > _BLOCK_WORDS or frame - last[1] > _BLOCK_FRAMES) and anchor[1] > last[1]:
            yield (last := anchor)
