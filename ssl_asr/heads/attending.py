"""CTC with an attention decoder (Watanabe et al. 2017): the loss and the searches that any such decoder gets."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_asr.config.settings import Share
from ssl_asr.core.frames import Frames
from ssl_asr.decoding.beam import Scorer, beam_search, rows_of
from ssl_asr.decoding.ctc_prefix import CtcPrefixScorer
from ssl_asr.decoding.fusion import Fusion
from ssl_asr.decoding.hypotheses import Candidate, Emission, Hypothesis
from ssl_asr.decoding.language_scorers import language_scorers
from ssl_asr.decoding.search import Search
from ssl_asr.heads.branched import BranchedConfig, BranchedHead, Memory
from ssl_asr.heads.decoder import Decoded, Decoder, Given, waves
from ssl_asr.heads.interface import Labels
from ssl_asr.text.vocabulary import Vocabulary

_NO_LABEL = -1
_LEAST_LIKELY = 1e-20  # no frame is ruled out


class AttendingConfig(BranchedConfig):
    label_smoothing: Share = 0.1


class Guide:
    """Draws attention to the frames at which, by CTC, the label after a prefix starts (after Moritz et al. 2019).

    An hour of transcripts is far too little to learn that alignment from. One more frame stands for the end; it
    comes first, where no padding can move it.
    """

    def __init__(self, memory: Memory, subsample: int, blank: int) -> None:
        self.ctc, self.subsample = CtcPrefixScorer(memory.ctc, blank) if memory.ctc else None, subsample
        self.padding = F.pad(torch.where(memory.packing.is_real, 0.0, -torch.inf), (1, 0))[:, None]

    def bias(self, beam: int) -> Tensor:
        """[utterances, beam, frames + 1]"""
        if self.ctc is None:
            return self.padding.expand(-1, beam, -1)
        starts, end = self.ctc.next_starts().tensor_split([-1], dim=2)
        starts = F.pad(starts, (0, -starts.shape[2] % self.subsample)).unflatten(2, (-1, self.subsample)).sum(3)
        return (torch.cat([end, starts], dim=2).add(_LEAST_LIKELY).log() + self.padding).expand(-1, beam, -1)

    def biases(self, labels: Tensor) -> Tensor:
        """[utterances, beam, labels + 1, frames + 1]: before each of these labels, and after the last."""
        beam = labels.shape[1]
        biases, parents = [self.bias(beam)], labels.new_zeros(labels.shape[:2])
        for column in labels.unbind(2):
            if self.ctc:
                self.ctc.advance(parents, column)
            biases.append(self.bias(beam))
            parents = torch.arange(beam, device=labels.device).expand_as(parents)
        return torch.stack(biases, dim=2)


class DecoderScorer:
    """It runs only when asked for scores, by when the guide's CTC scorer has advanced too."""

    def __init__(self, decoder: Decoder, keys: list[Tensor], guide: Guide, blank: int) -> None:
        self.decoder, self.keys, self.guide, self.length = decoder, keys, guide, 0
        self.last = torch.full_like(guide.padding[..., 0], blank, dtype=torch.long)
        self.state: tuple[Tensor, ...] = ()

    def scores(self) -> Tensor:
        given = Given(self.last[..., None], self.guide.bias(self.last.shape[1])[:, :, None], self.length, self.state)
        decoded: Decoded = self.decoder(given, self.keys)
        self.state = decoded.state
        return decoded.logits[:, :, 0].log_softmax(-1)

    def advance(self, parents: Tensor, labels: Tensor) -> None:
        self.last, self.length = labels, self.length + 1
        self.state = tuple(rows_of(part, parents) for part in self.state)


class AttendingHead(BranchedHead):
    config: AttendingConfig

    def __init__(self, config: AttendingConfig, width: int, vocabulary: Vocabulary, decoder: Decoder) -> None:
        super().__init__(config, width, vocabulary)
        self.decoder = decoder
        self.ending = nn.Parameter(torch.randn(config.width))

    def _listen(self, memory: Memory) -> tuple[list[Tensor], Guide]:
        values = memory.values if memory.ctc else memory.values + waves(0, memory.packing.longest, memory.values)
        keys = self.decoder.keys(torch.cat([self.ending.expand(len(values), 1, -1), values], dim=1))
        return keys, Guide(memory, self.config.subsample, self.blank)

    def own_loss(self, memory: Memory, labels: Labels) -> Tensor:
        decoded, targets = self._forced(memory, [[one] for one in labels])
        logits, smoothing = decoded.logits.flatten(0, 2), self.config.label_smoothing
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
        targets, (keys, guide) = memory.packing.send(padded), self._listen(memory)
        before = targets[..., :-1].clamp(min=0)
        return self.decoder(Given(F.pad(before, (1, 0), value=self.blank), guide.biases(before)), keys), targets

    def attention(self, frames: Frames, labels: Sequence[int]) -> Tensor:
        """[labels, subsampled frames] of one utterance."""
        return self._forced(self.remember(frames), [[labels]])[0].attention[0, 0, :-1, 1:]

    def search_fault(self, search: Search) -> str | None:
        if self.ctc is None and (search.two_pass or search.ctc_weight):
            return "two_pass and a ctc_weight above 0 need a CTC branch, and this head was trained without one"
        return None

    def decode(self, frames: Frames, search: Search, fusion: Fusion | None = None) -> list[list[Hypothesis]]:
        memory = self.remember(frames)
        found = (
            self._rescored(memory, search, fusion)
            if search.two_pass
            else self._searched(memory, frames, search, fusion)
        )
        if self.ctc and memory.ctc and search.ctc_weight:  # at no weight, CTC might have no path for them
            return self.ctc.timed(memory.ctc, found)
        return self.in_encoder_frames(self._timed_by_attention(memory, found), frames.packing.lengths)

    def _searched(self, memory: Memory, frames: Frames, search: Search, fusion: Fusion | None) -> list[list[Candidate]]:
        (keys, guide), packing = self._listen(memory), frames.packing
        scorers: list[tuple[float, Scorer]] = [(search.ctc_weight, guide.ctc)] if guide.ctc else []
        scorers.append((1 - search.ctc_weight, DecoderScorer(self.decoder, keys, guide, self.blank)))
        scorers += language_scorers(fusion, len(packing.lengths), self.blank, packing.device)
        return beam_search(scorers, packing.send(np.array(packing.lengths)), self.blank, search)

    def _rescored(self, memory: Memory, search: Search, fusion: Fusion | None) -> list[list[Candidate]]:
        assert self.ctc is not None
        assert memory.ctc is not None
        guiding = fusion if fusion and not fusion.neural else None  # a network joins only the second pass
        width = max(search.width, self.ctc.beam_for(guiding)) if guiding else search.width
        found = self.ctc.prefixes(memory.ctc, width, search.width, guiding)
        beams = [[one.labels for one in best] for best in found]
        rescored = []
        for best, beam, own in zip(found, beams, _log_probs_of(*self._forced(memory, beams)).sum(2), strict=True):
            language = fusion.scores(beam) if fusion else np.zeros(len(beam))
            ctc, decoder = np.array([one.score for one in best]) - language * bool(guiding), own.numpy(force=True)
            scores = search.ctc_weight * ctc + (1 - search.ctc_weight) * decoder[: len(beam)] + language
            scores += search.length_bonus * np.array(list(map(len, beam)))
            rescored.append(sorted(map(Candidate, beam, scores.tolist()), key=lambda one: -one.score)[: search.nbest])
        return rescored

    def _timed_by_attention(self, memory: Memory, found: list[list[Candidate]]) -> list[list[Hypothesis]]:
        decoded, targets = self._forced(memory, [[one.labels for one in best] for best in found])
        peaks = decoded.attention[..., 1:].argmax(3).cummax(2).values.tolist()
        probabilities = _log_probs_of(decoded, targets).exp().tolist()

        def timed(one: Candidate, starts: list[int], chances: list[float]) -> Hypothesis:
            return Hypothesis(list(map(Emission, one.labels, starts, (n + 1 for n in starts), chances)), one.score)

        return [list(map(timed, *each)) for each in zip(found, peaks, probabilities, strict=True)]


def _log_probs_of(decoded: Decoded, targets: Tensor) -> Tensor:
    logits = decoded.logits.flatten(0, 2)
    return -F.cross_entropy(logits, targets.flatten(), ignore_index=_NO_LABEL, reduction="none").view_as(targets)
