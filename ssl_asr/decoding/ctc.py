"""The likeliest path through CTC's scores, for any labels or for given ones."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ssl_asr.decoding.hypotheses import Candidate, Emission, Hypothesis


def best_paths(log_probs: Tensor, lengths: Sequence[int], blank: int) -> list[Hypothesis]:
    """[rows, labels] -> a hypothesis for each packed sequence."""
    best, borders = log_probs.max(-1), np.cumsum(lengths)[:-1]
    paths, scores = (np.split(part.numpy(force=True), borders) for part in (best.indices, best.values))
    return [Hypothesis(_emissions(*one, blank), float(one[1].sum())) for one in zip(paths, scores, strict=True)]


def aligned(log_probs: Tensor, candidate: Candidate, blank: int) -> Hypothesis:
    """With the times of its likeliest path through [frames, labels]."""
    from torchaudio.functional import forced_align  # slow to import

    if not candidate.labels:
        return Hypothesis([], candidate.score)
    path, scores = forced_align(log_probs[None].detach().cpu(), torch.tensor([candidate.labels]), blank=blank)
    return Hypothesis(_emissions(path[0].numpy(), scores[0].numpy(), blank), candidate.score)


def _emissions(path: NDArray[np.integer], log_probs: NDArray[np.floating], blank: int) -> list[Emission]:
    starts = np.flatnonzero(np.diff(path, prepend=-1))
    columns = path[starts], starts, np.append(starts[1:], len(path)), np.exp(np.maximum.reduceat(log_probs, starts))
    runs = zip(*(column[columns[0] != blank].tolist() for column in columns), strict=True)
    return list(map(tuple.__new__, repeat(Emission), runs))  # twice as fast as calling the class; a GPU waits for this
