"""Text for the training loop: windows over all the sentences, laid end to end with blanks between them."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count, islice

import numpy as np
import torch

from ssl_asr.data.sampling import batches_in_update
from ssl_asr.language.neural import padded
from ssl_asr.language.table import Ints
from ssl_asr.models.language import LABELS_PER_SECOND, TextBatch
from ssl_asr.training.config import BatchConfig
from ssl_asr.training.feed import Share, deal
from ssl_asr.training.parallel import Copies

_LONGEST_HELD_OUT = 1000  # labels of a sentence


@dataclass(frozen=True)
class TextFeed:
    train: Ints  # labels; a blank follows each sentence
    dev: Ints
    blank: int
    window: int
    seed: int
    stages = probe = None

    def _starts(self, drawn: int) -> Iterator[int]:
        """One shuffled epoch after another. A window starts with a sentence, as a search does, if one is near."""
        blanks, windows = np.append(-1, np.flatnonzero(self.train == self.blank)), -(-len(self.train) // self.window)
        first_epoch, skip = divmod(drawn, windows)
        for epoch in count(first_epoch):
            generator = np.random.default_rng([self.seed, epoch])
            marks = (self.window * generator.permutation(windows) + generator.integers(self.window)) % len(self.train)
            before = blanks[blanks.searchsorted(marks, "right") - 1]
            yield from np.where(marks - before < self.window // 2, before, marks)[skip:].tolist()
            skip = 0

    def _batch(self, starts: Ints, number: int) -> TextBatch:
        labels = self.train.take(starts[number, :, None] + np.arange(self.window + 1), mode="wrap")
        return TextBatch(torch.from_numpy(labels).long(), len(labels) * self.window)

    def shares(self, start: int, config: BatchConfig, parallel: Copies) -> Generator[Share, None, None]:
        parts, windows = batches_in_update(config.seconds, config.update_seconds), self._starts(start)
        size = parts * max(1, round(config.update_seconds * LABELS_PER_SECOND / self.window / parts))
        for drawn in count(start + size, size):
            load = partial(self._batch, np.fromiter(islice(windows, size), np.int64).reshape(parts, -1))
            yield Share(deal(parts, load, parallel), size * self.window / LABELS_PER_SECOND, drawn)

    def held_out(self, seconds: float, share: slice) -> Iterator[TextBatch]:
        """Each sentence alone."""
        sentences = np.split(self.dev, np.flatnonzero(self.dev == self.blank)[:-1] + 1)
        rows = sorted(([self.blank, *one[:_LONGEST_HELD_OUT].tolist()] for one in sentences), key=len)
        batches: list[list[list[int]]] = [[]]
        for row in rows:
            if len(batches[-1]) * len(row) > seconds * LABELS_PER_SECOND:
                batches.append([])
            batches[-1].append(row)
        return (TextBatch(padded(batch), sum(map(len, batch)) - len(batch)) for batch in batches[share])

    def stand_in(self) -> TextBatch:
        return TextBatch(torch.full((1, 2), self.blank), 1)

    def why_none_is_held_out(self) -> str:
        return "no sentence is held out"
