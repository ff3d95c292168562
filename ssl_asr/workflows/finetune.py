"""`finetune`: supervised training on transcribed audio."""

from collections import Counter
from functools import partial

import torch

from ssl_asr.core.files import PathLike
from ssl_asr.core.log import log, spoken_duration
from ssl_asr.core.summary import Summary
from ssl_asr.data.corpus import common_language
from ssl_asr.data.loading import Loader
from ssl_asr.data.splits import sample_seconds
from ssl_asr.data.streaming import named_language
from ssl_asr.data.table import Table
from ssl_asr.encoders.encoder import Encoder
from ssl_asr.models.features import Features
from ssl_asr.models.finetuning import Finetuning
from ssl_asr.models.model import Model, ModelConfig
from ssl_asr.text.normaliser import Normaliser
from ssl_asr.text.vocabulary import Vocabulary
from ssl_asr.training.head_fit import fit_head, useful_depths
from ssl_asr.training.processes import on_main
from ssl_asr.workflows import datasets
from ssl_asr.workflows.finetune_settings import FinetuneConfig, batch_settings, hurried_settings, run_settings
from ssl_asr.workflows.request import Overrides, Paths, build_request, path_options
from ssl_asr.workflows.session import Session

# A stray é or digit does not make another alphabet.
_STRAY_SHARE = 0.005


def finetune(
    train: Paths = (),
    out: PathLike = "runs/finetune",
    *,
    from_: PathLike | None = None,
    dev: PathLike | None = None,
    exclude: Paths = (),
    head: str | None = None,
    recipe: PathLike | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    language: str | None = None,
    seed: int | None = None,
    precision: str | None = None,
    overrides: Overrides = (),
    started: float | None = None,
) -> Summary:
    """Fine-tunes the model `from_`, or random weights, on the manifest `train`, in the run folder `out`.

    The other arguments are those of `pretrain`.
    """
    options = {"steps": steps, "minutes": minutes, "language": language, "seed": seed, "precision": precision}
    options |= {"head.kind": head} | path_options(train, dev, exclude, from_)
    request = build_request("finetune", recipe, options, overrides)
    with Session("finetune", FinetuneConfig, request, out, started) as session:
        model = session.starting_model()
        if not session.resumed:
            inherited = model.config.normaliser if model else Normaliser()
            named = common_language(map(named_language, datasets.train_paths(session.config.data)))
            session.choose({"language": named or inherited.language, "alphabet": inherited.alphabet})
        config = session.config
        normaliser = Normaliser(language=config.language, alphabet=config.alphabet)
        encoder = model.encoder if model else config.encoder.build()
        split = datasets.transcribed(config.data, encoder.geometry, normaliser, config.max_seconds)
        if summary := session.finished(split):
            return summary
        features = Features(session.prepare(encoder))
        if model is None or not session.resumed:
            model = _new_model(session, model, features, normaliser, split)
        config = session.config
        _freeze(encoder, config)
        task = Finetuning(model, features, config.augment, config.head_lr_scale)
        return session.train(task, split, session.data(encoder, split, speeds=config.augment.speeds), split.seen)


def _freeze(encoder: Encoder, config: FinetuneConfig) -> None:
    encoder.front_end.requires_grad_(not config.freeze_front_end)
    if config.freeze_layers:
        encoder.freeze_lower_layers(config.freeze_layers)


def _new_model(
    session: Session[FinetuneConfig],
    source: Model | None,
    features: Features,
    normaliser: Normaliser,
    split: datasets.Split,
) -> Model:
    encoder, seconds, characters = features.encoder, split.train.seconds, split.characters
    known = _own_vocabulary(source, characters, normaliser)
    vocabulary = known or Vocabulary.of_characters(characters)
    batch = batch_settings(encoder.config, session.device.type, session.accelerator.num_processes, seconds)
    update = session.choose(batch).batch.update_seconds
    planned = session.planned_audio(encoder)
    facts = {"planned": planned, "train_seconds": seconds, "update": update}
    config = session.choose(run_settings(encoder.config, pretrained=bool(source), new_head=not known, **facts))
    if isinstance(config.keep_layers, int):
        encoder.keep_lower_layers(min(config.keep_layers, encoder.config.layers))

    head_weights = None
    if known and source and source.head:
        log.info("keeping the head of %s, whose alphabet is that of the transcripts", config.source)
        head_weights = {name: _grown(tensor, len(known.tokens)) for name, tensor in source.head.state_dict().items()}
    else:
        log.info("a new head over %d characters: %s", len(characters), "".join(sorted(characters)[:120]))
        if config.head_fit_seconds:
            head_weights = _fit_head(session, features, vocabulary, normaliser, split.train)
            session.choose(hurried_settings(encoder.config, planned))
    model = Model(
        ModelConfig(encoder=encoder.config, head=config.head, vocabulary=vocabulary, normaliser=normaliser), encoder
    )
    if head_weights and model.head:
        model.head.load_state_dict(head_weights)
    return model


def _own_vocabulary(source: Model | None, characters: Counter[str], normaliser: Normaliser) -> Vocabulary | None:
    """The checkpoint's vocabulary, with any stray characters added, if it spells these transcripts."""
    if source is None or (vocabulary := source.config.vocabulary) is None:
        return None
    stray = characters.keys() - vocabulary.labels(normaliser).keys()
    if sum(characters[character] for character in stray) > _STRAY_SHARE * characters.total():
        return None
    return vocabulary.extended(stray, normaliser)


def _grown(rows: torch.Tensor, size: int) -> torch.Tensor:
    """A head's weight or bias with rows for added characters. As the mean of the rest, they never win at first."""
    return torch.cat([rows, rows.mean(0).expand(size - len(rows), *rows.shape[1:])])


def _fit_head(
    session: Session[FinetuneConfig],
    features: Features,
    vocabulary: Vocabulary,
    normaliser: Normaliser,
    train: Table,
) -> dict[str, torch.Tensor]:
    """Also drops the layers above the best one, where the settings ask for that."""
    config, encoder = session.config, features.encoder
    layers = encoder.config.layers
    depths = useful_depths(layers) if config.keep_layers == "best" else [layers]
    sample = sample_seconds(train, config.head_fit_seconds)
    log.info("fitting it to %s of frozen features", spoken_duration(sample.seconds))
    _freeze(encoder, config)
    batches = Loader(sample, encoder.geometry).one_pass(config.batch.seconds)
    fit = partial(fit_head, features, batches, depths, vocabulary, vocabulary.labels(normaliser), config.precision)
    depth, weights = on_main(session.accelerator, fit)
    if depth < layers:
        log.info(
            "it fits layer %d best, so the %d above are dropped; keep_layers=all keeps them", depth, layers - depth
        )
        encoder.keep_lower_layers(depth)
        session.choose({"keep_layers": depth})
    return weights
