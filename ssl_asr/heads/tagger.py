"""Language tags: naming an utterance's language, and telling the head."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_asr.core.frames import Frames
from ssl_asr.heads.branched import zero_output

_UNKNOWN = -1


class Tagger(nn.Module):
    """It adds the language's embedding to every frame, and so serves any head."""

    def __init__(self, languages: Sequence[str], width: int) -> None:
        super().__init__()
        self.numbers = {language: number for number, language in enumerate(languages)}
        self.output = zero_output(width, len(languages))
        self.embedding = nn.Parameter(torch.zeros(len(languages), width))

    def forward(self, frames: Frames, given: Sequence[str | None]) -> tuple[Frames, Tensor, Tensor]:
        """The tagged frames, each utterance's tag (predicted where none is given), and the summed loss."""
        packing = frames.packing
        known = packing.send(np.array([self.numbers.get(language or "", _UNKNOWN) for language in given]))
        logits = self.output(packing.mean(frames.values))
        tags = torch.where(known == _UNKNOWN, logits.argmax(1), known)
        tagged = frames.with_values(frames.values + self.embedding.index_select(0, tags[packing.owner]))
        return tagged, tags, F.cross_entropy(logits, known, ignore_index=_UNKNOWN, reduction="sum")
