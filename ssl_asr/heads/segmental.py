"""The segmental RNN (Lu et al. 2016): a semi-Markov CRF over labels and their boundaries."""

from typing import Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from ssl_asr.core.frames import Frames
from ssl_asr.decoding.fusion import Fusion
from ssl_asr.decoding.hypotheses import Hypothesis
from ssl_asr.decoding.search import Search
from ssl_asr.decoding.segments import best_segmentations
from ssl_asr.heads.branched import BranchedConfig, BranchedHead, Memory, zero_output
from ssl_asr.heads.interface import Labels
from ssl_asr.text.vocabulary import Vocabulary

_MISMATCH_PRICE = 3.0


class SegmentalConfig(BranchedConfig):
    """Durations count subsampled frames."""

    kind: Literal["segmental"] = "segmental"
    width: PositiveInt = 128
    longest: int = Field(8, ge=1, le=256)
    # The blank labels pauses. Were any length allowed, it would take all but one frame of each label, as in CTC.
    shortest_pause: PositiveInt = 3

    @model_validator(mode="after")
    def _pauses_add_up_to_any_length(self) -> Self:
        if 2 * self.shortest_pause - 1 > self.longest:
            raise ValueError("longest must be at least twice shortest_pause, less one")
        return self

    def build(self, width: int, vocabulary: Vocabulary) -> "SegmentalHead":
        return SegmentalHead(self, width, vocabulary)


class SegmentalHead(BranchedHead):
    config: SegmentalConfig

    def __init__(self, config: SegmentalConfig, width: int, vocabulary: Vocabulary) -> None:
        super().__init__(config, width, vocabulary)
        self.reader = nn.GRU(config.width, config.width, batch_first=True)
        self.reader_norm = nn.LayerNorm(config.width)
        self.output = zero_output(config.width, len(vocabulary.tokens))

    def scores(self, memory: Memory) -> tuple[Tensor, ...]:
        """For each utterance, [start, duration - 1, label]. One pass from each start reads all its durations."""
        packing, longest = memory.packing, self.config.longest

        def windows(padded: Tensor) -> Tensor:
            return packing.unpad(F.pad(padded, (0, 0, 0, longest - 1)).unfold(1, longest, 1).mT)

        scores = self.output(self.reader_norm(self.reader(windows(memory.values))[0]))
        is_blank = torch.arange(scores.shape[2], device=packing.device) == self.blank
        if memory.ctc:
            # A segment pays for each label more or less than its own that CTC hears in it. The head so starts as
            # good as its fitted branch, where alone it would take hundreds of updates.
            heard = windows(self.onsets(memory.ctc)).cumsum(1)
            scores = scores - _MISMATCH_PRICE * (heard.sum(2, keepdim=True) + ((heard - 1).abs() - heard) * ~is_blank)
        left, durations = np.concatenate([np.arange(n, 0, -1) for n in packing.lengths]), np.arange(1, longest + 1)
        too_short = packing.send(durations < np.minimum(left, self.config.shortest_pause)[:, None])
        each: tuple[Tensor, ...] = scores.masked_fill(too_short[..., None] & is_blank, -torch.inf).split(
            packing.lengths
        )
        return each

    def own_loss(self, memory: Memory, labels: Labels) -> Tensor:
        from ssl_asr.nn.semi_markov import log_sum_over_segmentations as log_sum  # slow to import

        losses = []
        for scores, own in zip(self.scores(memory), labels, strict=True):
            right = log_sum(scores[..., self.blank], scores[..., list(own)])
            loss = log_sum(scores.logsumexp(2), scores[..., :0]) - right
            losses.append(torch.where(right > -torch.inf, loss, 0.0))  # with more labels than frames, only CTC learns
        return torch.stack(losses).sum()

    def decode(self, frames: Frames, search: Search, fusion: Fusion | None = None) -> list[list[Hypothesis]]:
        each = self.scores(self.remember(frames))
        automaton = fusion.automaton if fusion and not fusion.neural else None
        found = (best_segmentations(scores, self.blank, search.width, automaton) for scores in each)
        ranked = map(fusion.rescored, found) if fusion and fusion.neural else found
        return self.in_encoder_frames((best[: search.nbest] for best in ranked), frames.packing.lengths)
