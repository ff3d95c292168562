"""The best ways to cut one utterance into labelled segments. A beam of one is Viterbi's algorithm."""

import heapq

import numpy as np
from torch import Tensor

from ssl_asr.decoding.hypotheses import Emission, Hypothesis


def best_segmentations(scores: Tensor, blank: int, beam: int) -> list[Hypothesis]:
    """`scores[start, duration - 1, label]`. Each label sequence comes once, with its best boundaries."""
    frames, longest, _ = scores.shape
    top, labels = (part.numpy(force=True) for part in scores.topk(min(beam, scores.shape[2])))
    probabilities = np.exp(top - scores.logsumexp(2, keepdim=True).numpy(force=True))
    # For each number of frames: hypotheses that cover them, by a hash of their labels.
    beams: list[dict[int, Hypothesis]] = [{0: Hypothesis([], 0.0)}]
    leading = np.zeros(frames + 1)
    for end in range(1, frames + 1):
        starts = np.arange(max(0, end - longest), end)
        reach = leading[starts, None] + top[starts, end - 1 - starts]
        found: dict[int, tuple[float, Hypothesis, Emission]] = {}
        threshold = -np.inf
        for row, rank in zip(*np.unravel_index(np.argsort(-reach, axis=None), reach.shape), strict=True):
            if reach[row, rank] <= threshold:
                break
            at = (start := int(starts[row])), end - 1 - start, rank
            segment = Emission(int(labels[at]), start, end, float(probabilities[at]))
            for key, before in beams[start].items():
                key, total = (
                    key if segment.label == blank else hash((key, segment.label)),
                    before.score + float(top[at]),
                )
                if key not in found or total > found[key][0]:
                    found[key] = total, before, segment
            if len(found) >= beam:
                threshold = heapq.nlargest(beam, (one[0] for one in found.values()))[-1]
        kept = heapq.nlargest(beam, found.items(), key=lambda item: item[1][0])
        beams.append(
            {key: Hypothesis(old.emissions + [new] * (new.label != blank), total) for key, (total, old, new) in kept}
        )
        leading[end] = kept[0][1][0] if kept else -np.inf
    return list(beams[-1].values())
