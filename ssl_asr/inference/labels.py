"""From what teachers heard to the labels that a student may trust."""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from ssl_asr.config.settings import Settings
from ssl_asr.inference.transcript import Transcript
from ssl_asr.metrics.voting import Vote, agreement, rover
from ssl_asr.text.normaliser import Normaliser

Reason = Literal["no words", "repetition", "agreement", "confidence"]

_LOOP = re.compile(r"(.{1,60}?)\1{3,}")
_SHORTEST_LOOP = 16  # characters: people do say "no no no no"
_LEAST_SURE_SHARE = 0.1


class Filters(Settings):
    min_confidence: float | None = Field(None, ge=0, le=1)  # by default the least sure tenth goes: no scale is common
    min_agreement: float = Field(0.8, ge=0, le=1)


class Heard(NamedTuple):
    """One teacher's normalised words, stored compactly."""

    text: str
    confidences: np.ndarray

    @classmethod
    def of(cls, transcript: Transcript, normaliser: Normaliser) -> "Heard":
        votes = [(part, word.confidence) for word in transcript.words for part in normaliser(word.word).split()]
        return cls(" ".join(word for word, _ in votes), np.array([sure for _, sure in votes], np.float32))

    @property
    def loops(self) -> bool:
        return any(len(found[0]) > _SHORTEST_LOOP for found in _LOOP.finditer(f"{self.text} "))


class Label(NamedTuple):
    text: str = ""
    confidence: float = 0.0  # the mean of its words'
    agreement: float = 0.0
    dropped_for: Reason | None = None


def labels_from(teachers: Sequence[Sequence[Heard]], filters: Filters) -> list[Label]:
    """For each utterance that they all heard."""
    labels = [_voted(heard, filters) for heard in zip(*teachers, strict=True)]
    confidences = [label.confidence for label in labels if not label.dropped_for]
    if (least := filters.min_confidence) is None:
        least = sorted(confidences)[int(_LEAST_SURE_SHARE * len(confidences))] if confidences else 0.0
    return [
        one._replace(dropped_for=one.dropped_for or "confidence") if one.confidence < least else one for one in labels
    ]


def _voted(heard: Sequence[Heard], filters: Filters) -> Label:
    """A teacher that is caught in a loop has no vote."""
    if not (voters := [one for one in heard if not one.loops]):
        return Label(dropped_for="repetition")
    if not (words := rover([list(map(Vote, one.text.split(), one.confidences.tolist())) for one in voters])):
        return Label(dropped_for="no words")
    agreed, text = agreement([one.text for one in voters]), " ".join(vote.word for vote in words)
    confidence = fmean(vote.confidence for vote in words)
    return Label(text, round(confidence, 4), round(agreed, 4), "agreement" if agreed < filters.min_agreement else None)
