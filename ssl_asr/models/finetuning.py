"""The task of fine-tuning: an encoder and a head."""

from collections.abc import Iterator, Mapping, Sequence

from pydantic import Field, PositiveFloat, PositiveInt

from ssl_asr.config.settings import Settings
from ssl_asr.core.log import log
from ssl_asr.core.task import Batch, Loss, ParameterGroup, Ratio
from ssl_asr.decoding.greedy import to_words
from ssl_asr.metrics.alignment import character_distance, word_distance
from ssl_asr.models.features import Features
from ssl_asr.models.model import Model, ModelTask
from ssl_asr.nn.random import span_mask


class AugmentConfig(Settings):
    """Masks as in wav2vec 2.0: a `prob` of 0.65 hides about half."""

    time_prob: float = Field(0.0, ge=0, le=1)
    time_span: PositiveInt = 10
    channel_prob: float = Field(0.0, ge=0, le=1)
    channel_span: PositiveInt = 64
    speeds: tuple[PositiveFloat, ...] = Field((1.0,), min_length=1)


class Finetuning(ModelTask):
    select_by = "cer"

    def __init__(self, model: Model, features: Features, augment: AugmentConfig, head_lr_scale: float = 1.0) -> None:
        super().__init__(model)
        assert model.head is not None
        assert model.config.vocabulary is not None
        self.head, self.vocabulary = model.head, model.config.vocabulary
        self.labels = self.vocabulary.labels(model.config.normaliser)
        self.features = features
        self.augment = augment
        self.head_lr_scale = head_lr_scale

    def forward(self, batch: Batch, progress: float) -> Loss:
        augment, encoder, features = self.augment, self.model.encoder, self.features(batch)
        packing, width = features.packing, encoder.config.width
        time_mask = channel_mask = None
        hidden = 0
        if augment.time_prob:
            times = span_mask(packing.lengths, augment.time_prob, augment.time_span)
            time_mask, hidden = packing.send(times), int(times.sum())
        if augment.channel_prob:
            channels = span_mask([width] * len(packing.lengths), augment.channel_prob, augment.channel_span)
            channel_mask = packing.send(channels).view(-1, width)
        labels = [[self.labels[character] for character in text] for text in batch.texts]
        loss: Loss = self.head(encoder(features, time_mask, channel_mask).output, labels)
        return Loss(loss.total, loss.count, loss.statistics | {"masked_share": Ratio(hidden, len(features.values))})

    def validate(self, batch: Batch) -> dict[str, Ratio]:
        hypotheses = self.head.decode(self.model.encoder(self.features(batch)).output)
        spelled = (to_words(hypothesis, self.vocabulary, frame_seconds=0.0) for hypothesis in hypotheses)
        said, heard = batch.texts, [self.model.config.normaliser(" ".join(w.word for w in words)) for words in spelled]
        return {
            "cer": Ratio(100 * sum(map(character_distance, said, heard)), sum(map(len, said))),
            "wer": Ratio(100 * sum(map(word_distance, said, heard)), sum(len(text.split()) for text in said)),
            "empty_share": Ratio(heard.count(""), len(heard)),
        }

    def parameter_groups(self) -> Iterator[ParameterGroup]:
        yield ParameterGroup([parameter for parameter in self.model.encoder.parameters() if parameter.requires_grad])
        yield ParameterGroup(list(self.head.parameters()), self.head_lr_scale)

    def diagnose(self, history: Sequence[Mapping[str, float]]) -> None:
        if history[-1]["progress"] >= 0.3 and history[-1]["empty_share"] > 0.9:
            log.warning(
                "the model still gives only blanks. Train for longer, start from a pretrained encoder (--from), "
                "lower optimizer.lr, or check that the transcripts belong to their audio"
            )
