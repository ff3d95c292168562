"""One beam search, label by label, over a batch of utterances and any number of scorers."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from ssl_asr.decoding.hypotheses import Candidate
from ssl_asr.decoding.search import Search


class Scorer(Protocol):
    """Follows a beam of prefixes for each utterance. It starts with one, which is empty."""

    def scores(self) -> Tensor:
        """[utterances, beam, labels]: what each next label adds to each prefix's score. The blank ends it."""

    def advance(self, parents: Tensor, labels: Tensor) -> None:
        """Both are [utterances, beam]: the new prefixes are those `parents`, each with its label."""


def rows_of(values: Tensor, parents: Tensor) -> Tensor:
    """[utterances, beam, ...] in the order of `parents`."""
    starts = torch.arange(len(values), device=parents.device)[:, None] * values.shape[1]
    return values.flatten(0, 1).index_select(0, (starts + parents).flatten()).view(*parents.shape, *values.shape[2:])


def best_extensions(extended: Tensor, beam: int) -> tuple[Tensor, Tensor, Tensor]:
    """Of [utterances, prefixes, labels]: the best scores of each utterance, with their prefixes and labels."""
    totals, chosen = extended.flatten(1).topk(min(beam, extended[0].numel()))
    return totals, chosen // extended.shape[2], chosen % extended.shape[2]


def beam_search(
    scorers: Sequence[tuple[float, Scorer]], most_labels: Tensor, blank: int, search: Search
) -> list[list[Candidate]]:
    """For each utterance, its `nbest` by the weighted sum of the scores and the length bonus."""
    count, device = len(most_labels), most_labels.device
    totals = torch.zeros(count, 1, dtype=torch.float64, device=device)
    prefixes = torch.empty(count, 1, 0, dtype=torch.long, device=device)
    ended: list[list[Candidate]] = [[] for _ in range(count)]
    to_beat = torch.full_like(totals, -torch.inf)
    while True:
        extended = totals[..., None] + sum(weight * scorer.scores() for weight, scorer in scorers if weight)
        ending = extended[..., blank].clone()
        extended += torch.where(most_labels > prefixes.shape[2], search.length_bonus, -torch.inf)[:, None, None]
        extended[..., blank] = ending
        totals, parents, labels = best_extensions(extended, search.width)
        prefixes = rows_of(prefixes, parents)
        for utterance, slot in ((labels == blank) & (totals > to_beat)).nonzero().tolist():
            found = Candidate(prefixes[utterance, slot].tolist(), totals[utterance, slot].item())
            best = ended[utterance] = sorted([*ended[utterance], found], key=lambda one: -one.score)[: search.nbest]
            if len(best) == search.nbest:
                to_beat[utterance] = best[-1].score
        # Only a length bonus could still lift a prefix that has fallen behind the ones that have ended.
        done = (labels == blank) | ~(totals > to_beat)
        if done.all():
            return [best or [Candidate([], -torch.inf)] for best in ended]
        totals = totals.masked_fill(done, -torch.inf)
        prefixes = torch.cat([prefixes, labels[..., None]], dim=2)
        for _, scorer in scorers:
            scorer.advance(parents, labels)
