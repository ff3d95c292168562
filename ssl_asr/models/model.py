"""An encoder with what is attached to it, and the description from which it is rebuilt."""

import math
from abc import ABC
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, Self

import torch
from pydantic import Field, PositiveFloat, model_validator
from torch import nn

from ssl_asr.config.settings import Settings
from ssl_asr.core.frames import Frames
from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.core.task import Loss, Task
from ssl_asr.decoding.fusion import Fusion
from ssl_asr.decoding.hypotheses import Hypothesis, Word, to_words
from ssl_asr.decoding.search import Search
from ssl_asr.encoders.encoder import Encoded, Encoder, EncoderConfig
from ssl_asr.heads import HeadConfig
from ssl_asr.heads.ctc import CtcHead
from ssl_asr.heads.interface import Labels
from ssl_asr.heads.neck import NeckConfig, all_layers
from ssl_asr.heads.tagger import Tagger
from ssl_asr.nn.low_rank import add_low_rank, merge_low_rank
from ssl_asr.objectives import ObjectiveConfig
from ssl_asr.text.alphabet import Alphabet
from ssl_asr.text.normaliser import Normaliser
from ssl_asr.text.vocabulary import Vocabulary

_TAG_WEIGHT = 3.0  # in the loss, an utterance's language counts as this many labels
_WORD_ENDS_AFTER = 0.8  # seconds without a letter


class ModelConfig(Settings):
    format_version: Literal[1] = 1
    encoder: EncoderConfig
    lora_rank: int = Field(0, ge=0, le=1024)
    objective: ObjectiveConfig | None = None
    neck: NeckConfig = NeckConfig()
    languages: tuple[str, ...] = ()  # that it has tags for
    head: HeadConfig | None = None
    vocabulary: Vocabulary | None = None
    normaliser: Normaliser = Normaliser()
    search: Search = Search()
    trained_seconds: PositiveFloat | None = None  # few of the utterances that its head learned from were longer

    @model_validator(mode="after")
    def _head_has_vocabulary(self) -> Self:
        if (self.head is None) != (self.vocabulary is None):
            raise ValueError("a head and a vocabulary come together")
        return self

    @property
    def alphabet(self) -> Alphabet:
        assert self.vocabulary is not None
        return Alphabet(vocabulary=self.vocabulary, normaliser=self.normaliser)


class Recognised(NamedTuple):
    hypotheses: list[Hypothesis]
    language: str | None


class Model(nn.Module):
    """Holds the weights that a model folder holds. A new objective or head starts from random ones."""

    def __init__(self, config: ModelConfig, encoder: Encoder) -> None:
        super().__init__()
        self.config = config
        self.encoder = encoder
        if config.lora_rank:
            add_low_rank(encoder.blocks, config.lora_rank)
        self.objective = config.objective.build(config.encoder) if config.objective else None
        self.neck = config.neck.build(config.encoder)
        width = config.encoder.width
        self.tagger = Tagger(config.languages, width) if config.languages else None
        self.head = config.head.build(width, config.vocabulary) if config.head and config.vocabulary else None

    @property
    def ctc(self) -> CtcHead | None:
        """The head or its CTC branch."""
        return next((module for module in self.modules() if isinstance(module, CtcHead)), None)

    def merged(self) -> Self:
        """Adds LoRA's products to the weights, which leaves a plain encoder."""
        merge_low_rank(self.encoder)
        self.config = self.config.changed(lora_rank=0)
        return self

    def read(self, encoded: Encoded) -> Frames:
        """The frames for the head."""
        return self.neck(all_layers(encoded)) if self.neck else encoded.output

    def loss(self, frames: Frames, labels: Labels, languages: Sequence[str | None]) -> Loss:
        assert self.head is not None
        with torch.autocast(frames.values.device.type, enabled=False):  # close calls are decided here
            frames, tag_loss = frames.with_values(frames.values.float()), 0.0
            if self.tagger:
                frames, _, tag_loss = self.tagger(frames, languages)
            loss: Loss = self.head(frames, labels)
        return replace(loss, total=loss.total + _TAG_WEIGHT * tag_loss)

    @torch.no_grad()
    def recognise(
        self, frames: Frames, search: Search, language: str | None = None, fusion: Fusion | None = None
    ) -> list[Recognised]:
        """Without a `language`, a model that has tags names each utterance's."""
        assert self.head is not None
        languages = [language] * len(frames.packing.lengths)
        with torch.autocast(frames.values.device.type, enabled=False):
            frames = frames.with_values(frames.values.float().nan_to_num(0, 0, 0))  # a diverging run still validates
            if self.tagger:
                frames, tags, _ = self.tagger(frames, languages)
                languages = [self.config.languages[tag] for tag in tags.tolist()]
            return list(map(Recognised, self.head.decode(frames, search, fusion), languages))

    @property
    def longest_gap(self) -> float:
        """Within a word, in frames. A stream cannot wait for the next sentence to learn that this one has ended."""
        encoder = self.encoder.config
        return encoder.frames_in(_WORD_ENDS_AFTER) if encoder.streaming else math.inf

    def words(self, hypothesis: Hypothesis, offset: float = 0.0) -> list[Word]:
        assert self.config.vocabulary is not None
        frame_seconds = self.encoder.geometry.stride / SAMPLE_RATE
        return to_words(hypothesis, self.config.vocabulary, frame_seconds, offset, self.longest_gap)

    def description(self) -> str:
        return self.config.model_dump_json(indent=2)


class ModelTask(Task, ABC):
    """A way to train a `Model`."""

    model: Model

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def description(self) -> str:
        return self.model.description()
