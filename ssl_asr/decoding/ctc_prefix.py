"""CTC as a scorer for the beam search (Watanabe et al. 2017), with no loop over frames."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_asr.decoding.beam import rows_of

_NEVER = -1e4  # as a log-probability. Sums of it can still be subtracted, unlike infinity


class CtcPrefixScorer:
    """A prefix scores the probability of all the label sequences that start with it.

    For each number of frames, from none on, it keeps the log-probability that they spell the prefix: `spelled`
    in any way, and `paused` with a blank last. Both are [utterances, beam, frames + 1].
    """

    def __init__(self, log_probs: Tensor, is_real: Tensor, blank: int) -> None:
        """[utterances, frames, labels], and [utterances, frames]. Padding counts as sure blanks."""
        padding = torch.where(torch.arange(log_probs.shape[2], device=log_probs.device) == blank, 0.0, _NEVER)
        log_probs = torch.where(is_real[..., None], log_probs.clamp(min=_NEVER), padding).double()
        self.blank, self.probabilities = blank, log_probs.mT.contiguous().exp()
        self.held = F.pad(log_probs.mT.cumsum(2), (1, 0))  # [utterances, labels, frames + 1]: one label throughout
        self.spelled = self.paused = self.held[:, blank, None]
        self.last = torch.full(self.spelled.shape[:2], blank, device=log_probs.device)
        self.so_far = log_probs.new_zeros(self.last.shape)

    def scores(self) -> Tensor:
        # The next label starts right after some frames that spell the prefix, and a repeated one after a blank.
        peak = self.spelled.amax(2, keepdim=True).clamp(min=torch.finfo(torch.float64).min)
        starts = (self.spelled[..., :-1] - peak).exp() @ self.probabilities.mT
        repeats = ((self.paused[..., :-1] - peak).exp() * rows_of(self.probabilities, self.last)).sum(2)
        self.extended = starts.scatter(2, self.last[..., None], repeats[..., None]).log() + peak
        self.extended[..., self.blank] = self.spelled[..., -1]
        return (self.extended - self.so_far[..., None]).nan_to_num(-torch.inf, -torch.inf, -torch.inf)

    def advance(self, parents: Tensor, labels: Tensor) -> None:
        repeated = (rows_of(self.last, parents) == labels)[..., None]
        before = torch.where(repeated, rows_of(self.paused, parents), rows_of(self.spelled, parents))
        sounding = _entered_and_held(before, rows_of(self.held, labels))
        self.paused = _entered_and_held(sounding, self.held[:, self.blank, None])
        self.spelled = torch.logaddexp(sounding, self.paused)
        self.so_far, self.last = rows_of(self.extended, parents).gather(2, labels[..., None])[..., 0], labels


def _entered_and_held(before: Tensor, held: Tensor) -> Tensor:
    """Sums over the frame at which a path leaves `before` for one label, which it then holds."""
    return F.pad((before - held)[..., :-1].logcumsumexp(2), (1, 0), value=-torch.inf) + held
