"""Searching and aligning one utterance's CTC scores, frame by frame."""

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ssl_asr.decoding.hypotheses import Candidate, Emission, Hypothesis

_UNLIKELY = 1e-4  # of a frame's best label; rarer ones start no new prefix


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
    return [run for run in map(Emission, *(column.tolist() for column in columns)) if run.label != blank]


def best_prefixes(log_probs: Tensor, blank: int, beam: int) -> list[Candidate]:
    """Prefix beam search (Hannun et al. 2014) over [frames, labels]. The best come first."""
    best, likeliest = log_probs.double().exp().topk(min(beam + 1, log_probs.shape[1]))
    # Each prefix's probability, with its last frame a blank and not. They are scaled at each frame.
    prefixes: dict[tuple[int, ...], list[float]] = {(): [1.0, 0.0]}
    log_scale = 0.0
    for labels, probabilities in zip(likeliest.tolist(), best.tolist(), strict=True):
        following: dict[tuple[int, ...], list[float]] = defaultdict(lambda: [0.0, 0.0])
        for label, probability in zip(labels, probabilities, strict=True):
            if probability < _UNLIKELY * probabilities[0]:
                break
            for prefix, (paused, sounding) in prefixes.items():
                if label == blank:
                    following[prefix][0] += (paused + sounding) * probability
                elif prefix[-1:] == (label,):
                    following[prefix][1] += sounding * probability
                    following[*prefix, label][1] += paused * probability
                else:
                    following[*prefix, label][1] += (paused + sounding) * probability
        kept = heapq.nlargest(beam, following.items(), key=lambda item: sum(item[1]))
        log_scale += math.log(scale := sum(kept[0][1]))
        prefixes = {prefix: [part / scale for part in parts] for prefix, parts in kept if any(parts)}
    return [Candidate(list(prefix), log_scale + math.log(sum(parts))) for prefix, parts in prefixes.items()]
