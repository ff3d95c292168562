"""The task of fine-tuning: an encoder and a head."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from ssl_asr.config.settings import Settings
from ssl_asr.core.frames import Frames, Packing
from ssl_asr.core.log import log
from ssl_asr.core.task import Batch, Loss, ParameterGroup, Ratio
from ssl_asr.metrics.alignment import character_distance, word_distance
from ssl_asr.models.features import Features, is_frozen
from ssl_asr.models.interference import non_speech, with_non_speech
from ssl_asr.models.model import Model, ModelTask
from ssl_asr.nn.random import span_mask


class AugmentConfig(Settings):
    """Masks as in wav2vec 2.0: a `prob` of 0.65 hides about half."""

    time_prob: float = Field(0.0, ge=0, le=1)
    time_span: PositiveInt = 10
    channel_prob: float = Field(0.0, ge=0, le=1)
    channel_span: PositiveInt = 64
    speeds: tuple[PositiveFloat, ...] = Field((1.0,), min_length=1)
    non_speech_prob: float = Field(0.0, ge=0, le=1)  # that a batch gets a clip with no words in it


class Rates(NamedTuple):
    """Each part's learning rate, over the run's."""

    ctc: float = 1.0  # and the language tags
    networks: float = 1.0  # the neck, and the rest of the head
    layer_decay: float = 1.0  # of each block, over that of the one above


class _Masks(NamedTuple):
    times: Tensor | None = None  # [rows]
    channels: Tensor | None = None  # [utterances, width]
    hidden: int = 0


_UNCHANGED, _ALL_ALIKE = AugmentConfig(), Rates()
_NON_SPEECH_CLIPS = 16  # at most, for each batch of validation
_PRICE_OF_INVENTING = 2.0  # in points of the error rate, were every such clip to get words


class Finetuning(ModelTask):
    def __init__(self, model: Model, features: Features, augment: AugmentConfig, rates: Rates = _ALL_ALIKE) -> None:
        super().__init__(model)
        assert model.config.vocabulary is not None
        self.vocabulary = model.config.vocabulary
        self.spell = self.vocabulary.speller(model.config.normaliser)
        self.select_by: str = "per" if self.vocabulary.kind == "tokens" else "cer"
        self.features, self.augment, self.rates = features, augment, rates

    def forward(self, batch: Batch, progress: float) -> Loss:
        batch = with_non_speech(batch, self.augment.non_speech_prob, self.model.encoder.geometry)
        frames, hidden = self._frames(batch, self.augment)
        loss = self.model.loss(frames, list(map(self.spell, batch.texts)), batch.languages)
        return Loss(loss.total, loss.count, loss.statistics | {"masked_share": Ratio(hidden, len(frames.values))})

    def _frames(self, batch: Batch, augment: AugmentConfig) -> tuple[Frames, int]:
        """What the head reads, and how many of those frames were masked."""
        model = self.model
        if self.features.steady_layers and not (model.neck or self.augment.time_prob or self.augment.channel_prob):
            return self.features.encoded(batch), 0
        if not (model.neck and is_frozen(model.encoder)):
            masks = self._masks((features := self.features(batch)).packing, augment)
            return model.read(model.encoder(features, masks.times, masks.channels)), masks.hidden
        masks = self._masks((layers := self.features.layers(batch)).packing, augment)
        values = layers.values if masks.times is None else layers.values * ~masks.times[:, None, None]
        values = values if masks.channels is None else values * ~masks.channels[layers.packing.owner, None]
        return model.neck(layers.with_values(values)), masks.hidden

    def _masks(self, packing: Packing, augment: AugmentConfig) -> _Masks:
        masks, width = _Masks(), self.model.encoder.config.width
        if augment.time_prob:
            times = span_mask(packing.lengths, augment.time_prob, augment.time_span)
            masks = masks._replace(times=packing.send(times), hidden=int(times.sum()))
        if augment.channel_prob:
            channels = span_mask([width] * len(packing.lengths), augment.channel_prob, augment.channel_span)
            masks = masks._replace(channels=packing.send(channels).view(-1, width))
        return masks

    def validate(self, batch: Batch) -> dict[str, Ratio]:
        config = self.model.config
        heard, languages = self._hear(batch)
        pairs = list(zip(batch.texts, heard, strict=True))
        figures = self._error_rates(pairs) | {"empty_share": Ratio(heard.count(""), len(heard))}
        if self.augment.non_speech_prob:
            clips = [non_speech(speech, self.model.encoder.geometry) for speech in batch.waveforms[:_NON_SPEECH_CLIPS]]
            figures["invented_share"] = Ratio(sum(map(bool, self._hear(Batch(clips))[0])), len(clips))
        for language in config.languages:
            own = [pair for pair, said in zip(pairs, batch.languages, strict=True) if said == language]
            figures[f"{self.select_by}_{language}"] = self._error_rates(own)[self.select_by]
        if config.languages:
            named = [guess == said for guess, said in zip(languages, batch.languages, strict=True) if said]
            figures["language_accuracy"] = Ratio(100 * sum(named), len(named))
        return figures

    def badness(self, figures: Mapping[str, float]) -> float:
        """On a small `dev`, a checkpoint that finds words in noise may lead by luck."""
        return figures[self.select_by] + _PRICE_OF_INVENTING * figures.get("invented_share", 0.0)

    def _hear(self, batch: Batch) -> tuple[list[str], list[str | None]]:
        """The normalised texts, and their languages."""
        config = self.model.config
        found = self.model.recognise(self._frames(batch, _UNCHANGED)[0], config.search.changed(beam=1, nbest=1))
        spelled = (self.model.words(one.hypotheses[0]) for one in found)
        texts = [config.normaliser(" ".join(word.word for word in words)) for words in spelled]
        return texts, [one.language for one in found]

    def _error_rates(self, pairs: Sequence[tuple[str, str]]) -> dict[str, Ratio]:
        words = Ratio(100 * sum(word_distance(*pair) for pair in pairs), sum(len(said.split()) for said, _ in pairs))
        if self.vocabulary.kind == "tokens":
            return {"per": words}
        errors = sum(character_distance(*pair) for pair in pairs)
        return {"cer": Ratio(100 * errors, sum(len(said) for said, _ in pairs)), "wer": words}

    def parameter_groups(self) -> Iterator[ParameterGroup]:
        groups: dict[float, list[nn.Parameter]] = {}
        linear = {parameter for part in (self.model.ctc, self.model.tagger) if part for parameter in part.parameters()}
        for name, parameter in self.model.named_parameters():
            if parameter.requires_grad:
                groups.setdefault(self.rates.ctc if parameter in linear else self._rate(name), []).append(parameter)
        return (ParameterGroup(parameters, rate) for rate, parameters in groups.items())

    def _rate(self, name: str) -> float:
        encoder = self.model.encoder.config
        match name.split("."):
            case ["encoder", "blocks", number, *_]:
                return self.rates.layer_decay ** (encoder.layers - 1 - int(number))
            case ["encoder", "norm", *_] if encoder.pre_norm:  # it then follows the last block
                return 1.0
            case ["encoder", *_]:
                return self.rates.layer_decay**encoder.layers
        return self.rates.networks

    def diagnose(self, history: Sequence[Mapping[str, float]]) -> None:
        if history[-1]["progress"] >= 0.3 and history[-1]["empty_share"] > 0.9:
            log.warning(
                "the model still gives only blanks. Train for longer, start from a pretrained encoder (--from), "
                "lower optimizer.lr, or check that the transcripts belong to their audio"
            )
