"""A transducer's beam search, frame by frame, over a batch of utterances. A beam of one is greedy."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ssl_asr.decoding.beam import Scorer, best_extensions, rows_of
from ssl_asr.decoding.hypotheses import Emission, Hypothesis
from ssl_asr.decoding.search import Search

_HASH_FACTOR = 6_364_136_223_846_793_005  # odd, so that wrapping around loses nothing


class _Round(NamedTuple):
    """All but `frame` are [utterances][beam]."""

    frame: int
    parents: Any
    labels: Any
    log_probs: Any


def transducer_search(
    predict: Callable[[int, Tensor], Tensor],
    scorers: Sequence[tuple[float, Scorer]],
    start: Tensor,
    lengths: Tensor,
    blank: int,
    most: int,
    search: Search,
) -> list[list[Hypothesis]]:
    """`predict(frame, last labels [utterances, beam, context])` gives log-probabilities of the next label.

    `start` holds those labels for an empty hypothesis. No frame emits more than `most` labels. The scorers are
    language models: they score each label and the end, and the blank leaves them as they are.
    """
    totals = torch.zeros(len(lengths), 1, dtype=torch.float64, device=lengths.device)
    history, hashes, rounds = start.expand(len(lengths), 1, -1), totals.long(), []
    for frame in range(int(lengths.max())):
        emitting = (frame < lengths)[:, None].expand_as(totals)  # until a hypothesis takes the frame's blank
        for emitted in range(most + 1):
            log_probs = predict(frame, history)
            extended = totals[..., None] + log_probs.masked_fill(~emitting[..., None] | (emitted == most), -torch.inf)
            extended += sum(weight * scorer.scores() for weight, scorer in scorers)
            extended[..., blank] = _merged(totals + log_probs[..., blank] * emitting, hashes)
            totals, parents, labels = best_extensions(extended, search.width)
            chosen = rows_of(log_probs, parents).gather(2, labels[..., None])[..., 0]
            rounds.append(_Round(frame, parents.tolist(), labels.tolist(), chosen.tolist()))
            history, hashes = rows_of(history, parents), hashes.gather(1, parents)
            for _, scorer in scorers:
                scorer.advance(parents, labels)
            if not (emitting := (labels != blank) & totals.isfinite()).any():
                break
            history = torch.where(emitting[..., None], torch.cat([history[..., 1:], labels[..., None]], 2), history)
            hashes = torch.where(emitting, hashes * _HASH_FACTOR + labels + 1, hashes)
    totals = totals + sum(weight * scorer.scores()[..., blank] for weight, scorer in scorers)
    totals, slots = totals.topk(min(search.nbest, totals.shape[1]))
    return [
        [
            Hypothesis(_traced(rounds, n, slot, blank), total)
            for total, slot in zip(*best, strict=True)
            if total > -math.inf
        ]
        for n, best in enumerate(zip(totals.tolist(), slots.tolist(), strict=True))
    ]


def _merged(totals: Tensor, hashes: Tensor) -> Tensor:
    """Of the hypotheses with the same labels, the first gets the probability of them all."""
    if totals.shape[1] == 1:
        return totals
    same = hashes[:, :, None] == hashes[:, None, :]
    return torch.where(same, totals[:, None], -torch.inf).logsumexp(2).masked_fill(same.tril(-1).any(2), -torch.inf)


def _traced(rounds: Sequence[_Round], utterance: int, slot: int, blank: int) -> list[Emission]:
    emissions = []
    for frame, parents, labels, log_probs in reversed(rounds):
        if (label := labels[utterance][slot]) != blank:
            emissions.append(Emission(label, frame, frame + 1, math.exp(log_probs[utterance][slot])))
        slot = parents[utterance][slot]
    return emissions[::-1]
