"""CTC with an attention decoder (Watanabe et al. 2017): the loss and the searches that any such decoder gets."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_asr.config.settings import Share
from ssl_asr.core.frames import Frames
from ssl_asr.decoding.beam import Scorer, beam_search, rows_of
from ssl_asr.decoding.ctc import aligned, best_prefixes
from ssl_asr.decoding.ctc_prefix import CtcPrefixScorer
from ssl_asr.decoding.hypotheses import Candidate, Emission, Hypothesis
from ssl_asr.decoding.search import Search
from ssl_asr.encoders.attention import angles_at
from ssl_asr.heads.branched import BranchedConfig, BranchedHead, Memory
from ssl_asr.heads.interface import Labels
from ssl_asr.text.vocabulary import Vocabulary

_NO_LABEL = -1
_SILENT_FRAME = 0.05  # the weight in attention of a frame with no label, beside 1 for a frame with one


class AttendingConfig(BranchedConfig):
    label_smoothing: Share = 0.1


class Source(NamedTuple):
    """What a decoder attends to.

    CTC says about how many labels come before each frame, and attention is drawn to the frames whose count is that
    of the label being spelled. An hour of transcripts is far too little to learn that alignment from.
    """

    values: Tensor  # [utterances, frames, width]
    salience: Tensor  # [utterances, frames], added to every score; minus infinity for padding
    counts: Tensor | None  # [utterances, frames]

    def bias(self, first: int, labels: int, slopes: Tensor) -> Tensor:
        """[utterances, slopes, labels, frames]: to add to the scores of the labels from number `first` on."""
        if self.counts is None:
            return self.salience[:, None, None].expand(-1, len(slopes), labels, -1)
        numbers = torch.arange(first, first + labels, device=slopes.device) + 0.5
        return (
            self.salience[:, None, None] - slopes[:, None, None] * (self.counts[:, None, None] - numbers[:, None]).abs()
        )


class Decoded(NamedTuple):
    logits: Tensor  # [utterances, beam, labels given, labels]
    attention: Tensor  # [utterances, beam, labels given, frames]
    state: list[Tensor]  # each [utterances, beam, ...]


class Decoder(nn.Module, ABC):
    """The blank stands for both the start and the end of a sentence."""

    @abstractmethod
    def keys(self, source: Source) -> list[Tensor]:
        """What it needs of each utterance, whatever the labels."""

    @abstractmethod
    def forward(self, given: Tensor, first: int, source: Source, keys: list[Tensor], state: list[Tensor]) -> Decoded:
        """`given` is [utterances, beam, labels]: all from the start with no `state`, or else the next one."""


def waves(first: int, count: int, like: Tensor) -> Tensor:
    """[count, width]: sinusoidal positions."""
    angles = angles_at(torch.arange(first, first + count, device=like.device), like.shape[-1], 10_000)
    return torch.cat([angles.sin(), angles.cos()], dim=1)[:, : like.shape[-1]]


class DecoderScorer:
    def __init__(self, decoder: Decoder, source: Source, blank: int) -> None:
        self.decoder, self.source, self.keys, self.length = decoder, source, decoder.keys(source), 0
        self.decoded = decoder(torch.full_like(source.salience[:, :1, None], blank).long(), 0, source, self.keys, [])

    def scores(self) -> Tensor:
        log_probs: Tensor = self.decoded.logits[:, :, 0].log_softmax(-1)
        return log_probs

    def advance(self, parents: Tensor, labels: Tensor) -> None:
        self.length += 1
        state = [rows_of(part, parents) for part in self.decoded.state]
        self.decoded = self.decoder(labels[..., None], self.length, self.source, self.keys, state)


class AttendingHead(BranchedHead):
    config: AttendingConfig

    def __init__(self, config: AttendingConfig, width: int, vocabulary: Vocabulary, decoder: Decoder) -> None:
        super().__init__(config, width, vocabulary)
        self.decoder = decoder
        self.ending = nn.Parameter(torch.randn(config.width)) if self.ctc else None  # marks CTC's last label

    def source(self, memory: Memory) -> Source:
        values, padding = memory.values, torch.where(memory.packing.is_real, 0.0, -torch.inf)
        if memory.ctc is None or self.ending is None:
            return Source(values + waves(0, values.shape[1], values), padding, None)
        starts = self.onsets(memory.ctc).sum(2)
        counts = starts.cumsum(1) - starts / 2
        nearness = (counts - starts.sum(1, keepdim=True)).exp()
        return Source(values + nearness[..., None] * self.ending, padding + (starts + _SILENT_FRAME).log(), counts)

    def own_loss(self, memory: Memory, labels: Labels) -> Tensor:
        decoded, targets = self._forced(memory, [[one] for one in labels])
        logits, smoothing = decoded.logits.flatten(0, 2).float(), self.config.label_smoothing
        return F.cross_entropy(
            logits, targets.flatten(), ignore_index=_NO_LABEL, reduction="sum", label_smoothing=smoothing
        )

    def _forced(self, memory: Memory, beams: Sequence[Labels]) -> tuple[Decoded, Tensor]:
        """The decoder's output when it is given the labels; and those, with their ends, padded like it."""
        longest = max(len(labels) for beam in beams for labels in beam)
        padded = np.full((len(beams), max(map(len, beams)), longest + 1), _NO_LABEL)
        for rows, beam in zip(padded, beams, strict=True):
            for row, labels in zip(rows, beam, strict=False):
                row[: len(labels) + 1] = [*labels, self.blank]
        targets, source = memory.packing.send(padded), self.source(memory)
        given = F.pad(targets[..., :-1].clamp(min=0), (1, 0), value=self.blank)
        return self.decoder(given, 0, source, self.decoder.keys(source), []), targets

    def search_fault(self, search: Search) -> str | None:
        if self.ctc is None and (search.two_pass or search.ctc_weight):
            return "two_pass and a ctc_weight above 0 need a CTC branch, and this head was trained without one"
        return None

    def decode(self, frames: Frames, search: Search) -> list[list[Hypothesis]]:
        memory = self.remember(frames)
        found = self._rescored(memory, search) if search.two_pass else self._searched(memory, frames, search)
        if memory.ctc is None or not search.ctc_weight:  # CTC might then have no path for them
            return self.in_encoder_frames(self._timed_by_attention(memory, found), frames)
        each = zip(memory.ctc.split(), found, strict=True)
        return [[aligned(log_probs, one, self.blank) for one in best] for log_probs, best in each]

    def _searched(self, memory: Memory, frames: Frames, search: Search) -> list[list[Candidate]]:
        scorers: list[tuple[float, Scorer]] = []
        packing = frames.packing
        if search.ctc_weight < 1:
            scorers.append((1 - search.ctc_weight, DecoderScorer(self.decoder, self.source(memory), self.blank)))
        if search.ctc_weight and memory.ctc:
            scorers.append(
                (search.ctc_weight, CtcPrefixScorer(packing.pad(memory.ctc.values), packing.is_real, self.blank))
            )
        return beam_search(scorers, packing.send(np.array(packing.lengths)), self.blank, search)

    def _rescored(self, memory: Memory, search: Search) -> list[list[Candidate]]:
        assert memory.ctc is not None
        beams = [best_prefixes(log_probs, self.blank, search.width) for log_probs in memory.ctc.split()]
        scores = _log_probs_of(*self._forced(memory, [[one.labels for one in beam] for beam in beams])).sum(2).tolist()

        def joint(first: Candidate, second: float) -> Candidate:
            weighed = search.ctc_weight * first.score + (1 - search.ctc_weight) * second
            return Candidate(first.labels, weighed + search.length_bonus * len(first.labels))

        rescored = (map(joint, beam, row) for beam, row in zip(beams, scores, strict=True))
        return [sorted(beam, key=lambda one: -one.score)[: search.nbest] for beam in rescored]

    def _timed_by_attention(self, memory: Memory, found: list[list[Candidate]]) -> list[list[Hypothesis]]:
        decoded, targets = self._forced(memory, [[one.labels for one in best] for best in found])
        peaks = decoded.attention.argmax(3).cummax(2).values.tolist()
        probabilities = _log_probs_of(decoded, targets).exp().tolist()

        def timed(one: Candidate, starts: list[int], chances: list[float]) -> Hypothesis:
            return Hypothesis(list(map(Emission, one.labels, starts, (n + 1 for n in starts), chances)), one.score)

        return [list(map(timed, *each)) for each in zip(found, peaks, probabilities, strict=True)]


def _log_probs_of(decoded: Decoded, targets: Tensor) -> Tensor:
    logits = decoded.logits.flatten(0, 2)
    return -F.cross_entropy(logits, targets.flatten(), ignore_index=_NO_LABEL, reduction="none").view_as(targets)
