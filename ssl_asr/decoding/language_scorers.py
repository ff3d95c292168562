"""Language models as scorers, for shallow fusion. Advancing by the blank leaves a prefix as it is."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_asr.decoding.beam import Scorer, rows_of
from ssl_asr.decoding.fusion import Fusion
from ssl_asr.language.automaton import Automaton, expand, initial_state
from ssl_asr.language.neural import OwnNetwork
from ssl_asr.language.table import Ints


def language_scorers(fusion: Fusion | None, count: int, blank: int, device: torch.device) -> list[tuple[float, Scorer]]:
    """For `count` utterances, each with its weight."""
    if fusion is None:
        return []
    scorers: list[tuple[float, Scorer]] = [(1.0, AutomatonScorer(fusion.automaton, count, blank, device))]
    if isinstance(fusion.neural, OwnNetwork):
        scorers.append((fusion.weights.weight, NetworkScorer(fusion.neural, count, blank, device)))
    return scorers


class AutomatonScorer:
    def __init__(self, automaton: Automaton, count: int, blank: int, device: torch.device) -> None:
        self.automaton, self.blank, self.device = automaton, blank, device
        self._hold(np.tile(initial_state(automaton), (count, 1, 1)))

    def _hold(self, states: Ints) -> None:
        scores, self._following = expand(self.automaton, states, self.blank)
        self._scores = torch.from_numpy(scores).to(self.device)

    def scores(self) -> Tensor:
        return self._scores

    def advance(self, parents: Tensor, labels: Tensor) -> None:
        utterances = np.arange(len(parents))[:, None]
        self._hold(self._following[utterances, parents.numpy(force=True), labels.numpy(force=True)])


class NetworkScorer:
    """A space may turn out to be the last label. It so takes the end's probability with its own, and passes it on."""

    def __init__(self, own: OwnNetwork, count: int, blank: int, device: torch.device) -> None:
        self.own, self.blank, self.tokens = own, blank, torch.tensor(own.labels, device=device)
        self.is_space, self.is_silent = self.tokens == own.space, self.tokens == own.blank
        self.is_silent[blank] = False
        starts = self.tokens.new_full((count,), own.blank)
        logits, memory = own.network.step(starts, own.network.empty_memory(count), starts == own.blank)
        self.log_probs, self.memory = self._for_labels(logits)[:, None], tuple(part[:, None] for part in memory)
        self.in_word = torch.zeros(count, 1, dtype=torch.bool, device=device)

    def _for_labels(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(-1)[..., self.tokens]

    def scores(self) -> Tensor:
        space_or_end = self.log_probs.logaddexp(self.log_probs[..., self.blank, None]) * self.in_word[..., None]
        return torch.where(self.is_space, space_or_end, self.log_probs).masked_fill(self.is_silent, 0)

    def advance(self, parents: Tensor, labels: Tensor) -> None:
        before, in_word, spaces = (
            rows_of(self.log_probs, parents),
            self.in_word.gather(1, parents),
            self.is_space[labels],
        )
        moving = (self.tokens[labels] != self.own.blank) & (in_word | ~spaces)
        memory = tuple(rows_of(part, parents).flatten(0, 1) for part in self.memory)
        logits, memory = self.own.network.step(self.tokens[labels].flatten(), memory, moving.flatten())
        after = self._for_labels(logits).view_as(before)
        odds_of_going_on = before.gather(2, labels[..., None]) - before[..., self.blank, None]
        after_space = after + F.logsigmoid(odds_of_going_on)
        after_space[..., self.blank] = F.logsigmoid(-odds_of_going_on[..., 0])
        self.log_probs = after_space.where(spaces[..., None], after).where(moving[..., None], before)
        self.memory = tuple(part.view(*parents.shape, *part.shape[1:]) for part in memory)
        self.in_word = (~spaces).where(moving, in_word)
