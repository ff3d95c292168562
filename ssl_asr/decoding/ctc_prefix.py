"""CTC as a scorer for the beam search (Watanabe et al. 2017), with no loop over frames."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_asr.core.frames import Frames
from ssl_asr.decoding.beam import rows_of

_NEVER = -1e4  # as a log-probability. Sums of it can still be subtracted, unlike infinity


class CtcPrefixScorer:
    """A prefix scores the probability of all the label sequences that start with it.

    For each number of frames, from none on, it keeps the log-probability that they spell the prefix: `sounding`
    with its label last, and `paused` with a blank last. Both are [utterances, beam, frames + 1].
    """

    def __init__(self, log_probs: Frames, blank: int) -> None:
        packing, values = log_probs.packing, log_probs.values.detach().clamp(min=_NEVER)
        is_blank = torch.arange(values.shape[1], device=values.device) == blank
        padded = torch.where(packing.is_real[..., None], packing.pad(values), _NEVER * ~is_blank)  # with sure blanks
        self.log_probs, self.blank = padded.mT.contiguous(), blank  # [utterances, labels, frames]
        self.any_label = padded.masked_fill(is_blank, -torch.inf).logsumexp(2)[:, None].double().exp()
        self.last = torch.full((len(padded), 1), blank, device=values.device)
        self.of_last = torch.zeros_like(self.any_label)  # the last label's probability at each frame
        self.blanks = _running_sums(self.log_probs[:, blank, None])
        self._hold(torch.full_like(self.blanks, -torch.inf), self.blanks)

    @cached_property
    def _probabilities(self) -> Tensor:
        return self.log_probs.double().exp().mT

    def _hold(self, sounding: Tensor, paused: Tensor) -> None:
        self.sounding, self.paused = sounding, paused
        peak = torch.maximum(sounding.amax(2, keepdim=True), paused.amax(2, keepdim=True))
        self._scaled = (sounding - peak).exp(), (paused - peak).exp()  # as probabilities, over the largest

    def scores(self) -> Tensor:
        # The next label starts right after some frames that spell the prefix, and a repeated one after a blank.
        sounding, paused = self._scaled
        following = (sounding + paused)[..., :-1] @ self._probabilities
        following.scatter_(2, self.last[..., None], (paused[..., :-1] * self.of_last).sum(2, keepdim=True))
        following[..., self.blank] = sounding[..., -1] + paused[..., -1]
        return _shares(following).log()

    def next_starts(self) -> Tensor:
        """[utterances, beam, frames + 1]: the chance that the next label starts at each frame, or at none."""
        sounding, paused = self._scaled
        starts = paused[..., :-1] * self.any_label + sounding[..., :-1] * (self.any_label - self.of_last).clamp(min=0)
        return _shares(torch.cat([starts, sounding[..., -1:] + paused[..., -1:]], dim=2)).float()

    def advance(self, parents: Tensor, labels: Tensor) -> None:
        repeated, own = (rows_of(self.last, parents) == labels)[..., None], rows_of(self.log_probs, labels).double()
        before = (
            rows_of(self.sounding, parents).masked_fill(repeated, -torch.inf).logaddexp(rows_of(self.paused, parents))
        )
        sounding = _entered_and_held(before, _running_sums(own))
        self._hold(sounding, _entered_and_held(sounding, self.blanks))
        self.last, self.of_last = labels, own.exp()


def _running_sums(log_probs: Tensor) -> Tensor:
    return F.pad(log_probs.double().cumsum(2), (1, 0))


def _entered_and_held(before: Tensor, held: Tensor) -> Tensor:
    """Sums over the frame at which a path leaves `before` for one label, whose running sums are `held`."""
    return F.pad((before - held)[..., :-1].logcumsumexp(2), (1, 0), value=-torch.inf) + held


def _shares(weights: Tensor) -> Tensor:
    """All zero for a prefix that CTC cannot spell."""
    return (weights / weights.sum(2, keepdim=True)).nan_to_num(0.0)
