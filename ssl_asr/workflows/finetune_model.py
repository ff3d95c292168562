"""The model with which a fine-tuning run starts: its vocabulary, what it keeps of the source, and its fitted head."""

from collections import Counter
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ssl_asr.core.errors import UserError
from ssl_asr.core.log import log, spoken_duration
from ssl_asr.data.loading import Loader
from ssl_asr.data.mixing import sample_mixed
from ssl_asr.encoders.encoder import Encoder
from ssl_asr.heads.neck import scores_favouring
from ssl_asr.models.features import Features
from ssl_asr.models.model import Model, ModelConfig
from ssl_asr.models.tuning import ensure_adapters
from ssl_asr.text.subwords import fitting_size, train_subwords
from ssl_asr.text.vocabulary import Vocabulary
from ssl_asr.training.head_fit import FittedHead, fit_head, useful_depths
from ssl_asr.training.processes import on_main
from ssl_asr.workflows import finetune_settings as settings
from ssl_asr.workflows.datasets import Split
from ssl_asr.workflows.finetune_settings import FinetuneConfig
from ssl_asr.workflows.session import Session

# A stray é or digit does not make another alphabet.
_STRAY_SHARE = 0.005
_SUBWORD_SAMPLE_SECONDS = 100 * 3600

_Kept = Literal["head", "CTC layer"] | None


def new_model(session: Session[FinetuneConfig], source: Model | None, features: Features, split: Split) -> Model:
    encoder, known = features.encoder, _source_vocabulary(source, session.config, split)
    vocabulary = known or _new_vocabulary(session.config, split)
    kept = _kept_part(source, session.config) if source and known else None
    plan = _choose_plan(session, source, kept, encoder, split)
    if isinstance(layers := session.config.keep_layers, int):
        encoder.keep_lower_layers(min(layers, encoder.config.layers))

    fitted = None
    if kept:
        log.info("keeping the %s of %s, whose alphabet is that of the transcripts", kept, session.config.source)
    else:
        shown = ("" if vocabulary.kind == "characters" else "|").join(vocabulary.tokens[1:121])
        log.info("a new head over %d labels: %s", len(vocabulary.tokens) - 1, shown)
        if session.config.head_fit_seconds:
            fitted = _fit_head(session, features, vocabulary, split)
    if fitted or (kept and plan.has_much_to_learn):
        session.choose(settings.hurried_settings(encoder.config, plan, session.device.type))
    config = session.choose(settings.tuning_settings(session.config, plan) | settings.search_settings(session.config))
    if config.tuning == "adapters":
        ensure_adapters(encoder, config.adapter_width)

    model = Model(_described(config, encoder, vocabulary, split, source if kept == "head" else None), encoder)
    if model.head and (fault := model.head.search_fault(config.search)):
        raise UserError(f"search: {fault}")
    if fitted and model.ctc:
        model.ctc.load_state_dict(fitted.weights)
    if fitted and model.neck:
        model.neck.layer_scores.data = scores_favouring(fitted.depth, encoder.config.layers)
    if source:
        _carry_over(source, model, kept)
    return model


def _kept_part(source: Model, config: FinetuneConfig) -> _Kept:
    """A head is of use only on the frames that it has learned to read."""
    if source.config.head is None or source.config.neck.kind != config.neck.kind:
        return None
    return "head" if source.config.head.kind == config.head.kind else "CTC layer" if source.ctc else None


def _choose_plan(
    session: Session[FinetuneConfig], source: Model | None, kept: _Kept, encoder: Encoder, split: Split
) -> settings.Plan:
    """Also makes the encoder stream, or stop streaming."""
    seconds, streamed = split.train.seconds, encoder.config.streaming
    starts_streaming = bool(source and session.config.streaming and not streamed)
    batch = settings.batch_settings(encoder.config, session.device.type, session.accelerator.num_processes, seconds)
    update = session.choose(batch).batch.update_seconds
    plan = settings.Plan(
        encoder.config,
        bool(source),
        not kept,
        starts_streaming,
        split.taught_seconds > 0,
        session.planned_audio(encoder),
        seconds,
        update,
    )
    session.choose(settings.run_settings(plan) | settings.head_settings(plan, session.config.head.kind))
    if source and kept == "head":
        session.choose(settings.kept_head_settings(source.config))
    if session.config.neck.kind != "none":
        session.choose({"keep_layers": "all"})  # it weighs them itself
    encoder.config = encoder.config.changed(streaming=settings.streaming_of(session.config, encoder.config))
    return plan


def _described(
    config: FinetuneConfig, encoder: Encoder, vocabulary: Vocabulary, split: Split, head_from: Model | None
) -> ModelConfig:
    tagged = config.language_tags and not (config.language or config.streaming) and len(split.languages) > 1
    own = round(float(np.quantile(split.train.durations, 0.99)), 2)
    before = head_from.config.trained_seconds if head_from else own
    return ModelConfig(
        encoder=encoder.config,
        lora_rank=config.lora_rank if config.tuning == "lora" else 0,
        neck=config.neck,
        languages=split.languages if tagged else (),
        head=config.head,
        vocabulary=vocabulary,
        normaliser=config.normaliser,
        search=config.search,
        trained_seconds=before and max(before, own),
    )


def _count_units(vocabulary: Vocabulary, split: Split) -> Counter[str]:
    if vocabulary.kind == "characters":
        return split.characters
    return Counter(unit for one in split.train for unit in vocabulary.split(one.text or ""))


def _source_vocabulary(source: Model | None, config: FinetuneConfig, split: Split) -> Vocabulary | None:
    """The checkpoint's vocabulary, with any stray units added, if it spells these transcripts as the settings ask."""
    vocabulary = source.config.vocabulary if source else None
    if vocabulary is None or vocabulary.kind != config.units or config.subwords:
        return None
    units = _count_units(vocabulary, split)
    stray = units.keys() - vocabulary.labels(config.normaliser).keys()
    if sum(units[unit] for unit in stray) > _STRAY_SHARE * units.total():
        return None
    return vocabulary.extended(stray, config.normaliser)


def _new_vocabulary(config: FinetuneConfig, split: Split) -> Vocabulary:
    if config.units == "characters":
        return Vocabulary.of_characters(split.characters)
    if config.units == "tokens":
        empty = Vocabulary(kind="tokens", tokens=("",))
        return empty.extended(_count_units(empty, split), config.normaliser)
    texts = (one.text or "" for one in sample_mixed(split.train, split.shares, _SUBWORD_SAMPLE_SECONDS))
    size = config.subwords or fitting_size(split.characters)
    return Vocabulary.of_subwords(config.units, train_subwords(texts, split.characters, config.units, size))


def _carry_over(source: Model, model: Model, kept: _Kept) -> None:
    """Copies each weight that has its like in the new model."""
    pairs = [
        (source.neck, model.neck, source.config.neck.kind == model.config.neck.kind),
        (source.tagger, model.tagger, kept and source.config.languages == model.config.languages),
        (source.head, model.head, kept == "head"),
        (source.ctc, model.ctc, kept),
    ]
    labels = [len(one.config.vocabulary.tokens) if one.config.vocabulary else 0 for one in (source, model)]
    for old, new, fits in pairs:
        if old and new and fits:
            wanted = {name: tensor.shape for name, tensor in new.state_dict().items()}
            grown = {name: _grown(tensor, wanted.get(name), *labels) for name, tensor in old.state_dict().items()}
            new.load_state_dict(
                {name: one for name, one in grown.items() if one.shape == wanted.get(name)}, strict=False
            )


def _grown(rows: Tensor, wanted: torch.Size | None, before: int, after: int) -> Tensor:
    """A weight with a row for each added label. As the mean of the rest, those never win at first."""
    if before == after or not wanted or (len(rows), wanted[0]) != (before, after):
        return rows
    return torch.cat([rows, rows.mean(0).expand(after - before, *rows.shape[1:])])


def _fit_head(session: Session[FinetuneConfig], features: Features, vocabulary: Vocabulary, split: Split) -> FittedHead:
    """Also drops the layers above the best one, where the settings ask for that."""
    config, encoder = session.config, features.encoder
    layers, under_neck = encoder.config.layers, config.neck.kind != "none"
    depths = useful_depths(layers) if config.keep_layers == "best" or under_neck else [layers]
    sample = sample_mixed(split.train, split.shares, config.head_fit_seconds)
    log.info("fitting it to %s of frozen features", spoken_duration(sample.seconds))
    encoder.front_end.requires_grad_(not config.freeze_front_end)
    batches = Loader(sample, encoder.geometry, split=vocabulary.split).one_pass(config.batch.seconds)
    spell = vocabulary.speller(config.normaliser)
    fit = partial(fit_head, features, batches, depths, vocabulary, spell, config.precision, under_neck)
    fitted = on_main(session.accelerator, fit)
    if (depth := fitted.depth) < layers and config.keep_layers == "best":
        log.info(
            "it fits layer %d best, so the %d above are dropped; keep_layers=all keeps them", depth, layers - depth
        )
        encoder.keep_lower_layers(depth)
        session.choose({"keep_layers": depth})
    return fitted
