"""`pretrain`: self-supervised training on untranscribed audio."""

from dataclasses import replace
from functools import partial

from torch import Tensor

from ssl_asr.checkpoints.weights import MASK_EMBEDDING
from ssl_asr.config.recipes import Overrides
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike, Paths
from ssl_asr.core.geometry import FrameGeometry
from ssl_asr.core.log import log
from ssl_asr.core.summary import Summary
from ssl_asr.data.checks import accept
from ssl_asr.data.corpus import common_language
from ssl_asr.data.loading import Loader
from ssl_asr.data.mixing import sample_mixed
from ssl_asr.data.reading import measured
from ssl_asr.data.recognising import read_corpus
from ssl_asr.data.splits import cut_evenly, sample_seconds
from ssl_asr.data.streaming import named_languages
from ssl_asr.data.table import Table
from ssl_asr.models.interference import Interference
from ssl_asr.models.model import Model, ModelConfig
from ssl_asr.models.pretraining import Pretraining
from ssl_asr.objectives.hubert import Hubert
from ssl_asr.text.normaliser import Normaliser
from ssl_asr.text.vocabulary import Vocabulary, count_characters
from ssl_asr.training.labelling import Labelling
from ssl_asr.training.probe import Probe
from ssl_asr.training.speech_feed import SpeechFeed
from ssl_asr.workflows import datasets, pretrain_settings
from ssl_asr.workflows.pretrain_settings import PretrainConfig
from ssl_asr.workflows.raw_audio import only_speech
from ssl_asr.workflows.request import absolute, build_request, path_options
from ssl_asr.workflows.session import Session

_NOISE_SECONDS = 1800  # of `augment.noise_audio`, which is held in memory
_FEWEST_PROBE_UTTERANCES = 4


def pretrain(
    audio: Paths = (),
    out: PathLike = "runs/pretrain",
    *,
    from_: PathLike | None = None,
    dev: PathLike | None = None,
    exclude: Paths = (),
    objective: str | None = None,
    probe: PathLike | None = None,
    recipe: PathLike | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    language: str | None = None,
    seed: int | None = None,
    precision: str | None = None,
    overrides: Overrides = (),
    started: float | None = None,
) -> Summary:
    """Pretrains an encoder on `audio`, from scratch or on from the model `from_`, in the run folder `out`.

    `audio` is one corpus, or a list of them to mix. `overrides` are `dotted.key=value` strings or a mapping.
    `minutes` count from `started`, a `time.monotonic()`, or else from now. The same call again resumes the run.
    """
    options = {"steps": steps, "minutes": minutes, "language": language, "seed": seed, "precision": precision}
    options |= {"objective.kind": objective, "probe.data": absolute(probe)} | path_options(audio, dev, exclude, from_)
    request = pretrain_settings.with_implied_objective(build_request("pretrain", recipe, options, overrides))
    with Session("pretrain", PretrainConfig, request, out, started) as session:
        model = session.starting_model()
        if model is None or not session.resumed:
            model = _new_model(session, model)
        else:
            session.prepare(model.encoder)
        config, encoder = session.config, model.encoder
        interferes = config.augment.noise_prob or config.augment.overlap_prob
        interference = Interference(config.augment, _noises(config, encoder.geometry)) if interferes else None
        task = Pretraining(model, config.new_parts, config.encoder_delay, interference)
        prober = _probe(session, model) if config.probe.data else None
        task.select_by = "probe_cer" if prober else None
        shape = encoder.geometry, task.objective.min_frames, config.crop_seconds
        split = datasets.untranscribed(config.data, *shape, partial(only_speech, session))
        return session.finished(split.digest) or session.train(
            task, split, replace(_data(session, task, split), probe=prober)
        )


def _new_model(session: Session[PretrainConfig], source: Model | None) -> Model:
    encoder = session.prepare(source.encoder if source else session.config.encoder.build())
    kind = session.choose({"objective.kind": pretrain_settings.default_objective(source)}).objective.kind
    device, processes = session.device.type, session.accelerator.num_processes
    session.choose(pretrain_settings.run_settings(encoder.config, device, processes))
    planned = session.planned_audio(encoder)
    session.choose(pretrain_settings.budget_settings(planned))
    session.choose({"objective": pretrain_settings.objective_settings(kind, encoder.config, planned)})
    config = session.choose(pretrain_settings.to_continue(source, session.config) if source else {})
    pretrain_settings.require_sound(config, encoder.config)
    described = ModelConfig(
        encoder=encoder.config, objective=config.objective, normaliser=Normaliser(language=config.language)
    )
    model = Model(described, encoder)
    if source and source.objective and model.objective and "objective" not in config.new_parts:
        try:
            model.objective.load_state_dict(source.objective.state_dict())
        except RuntimeError:
            raise UserError(f"the sizes under `objective` must be those of {config.source}; leave them unset") from None
    if config.new_parts:
        names = {
            "objective": "quantiser" if kind == "contrastive" else "head for these targets",
            MASK_EMBEDDING: "mask embedding",
        }
        parts, share = " and no ".join(names[part] for part in config.new_parts), 100 * config.encoder_delay
        log.info("%s has no %s; the new ones learn alone for the first %.0f%%", config.source, parts, share)
    return model


def _data(session: Session[PretrainConfig], task: Pretraining, split: datasets.Split) -> SpeechFeed:
    config, objective = session.config, task.objective
    make = partial(session.data, task.model.encoder, min_frames=objective.min_frames, crop_seconds=config.crop_seconds)
    if not isinstance(objective, Hubert):
        return make(split)
    # Audio that the run will never reach is not worth labelling.
    seconds = max(120, config.planned_seconds / len(objective.config.iterations))
    data = make(replace(split, train=sample_mixed(split.train, split.shares, seconds)))
    folder = session.run.path / "units"
    return replace(data, stages=Labelling(objective, data.train, data.dev, folder, config, session.accelerator))


def _noises(config: PretrainConfig, geometry: FrameGeometry) -> list[Tensor]:
    if config.augment.noise_audio is None:
        return []
    corpus = measured(read_corpus(config.augment.noise_audio))
    accept(corpus.name, len(corpus.utterances), corpus.problems, config.data.max_bad_share)
    sample = sample_seconds(cut_evenly(Table.of(one.with_text(None) for one in corpus.utterances), 60), _NOISE_SECONDS)
    return [waveform for batch in Loader(sample, geometry).one_pass(60) for waveform in batch.waveforms]


def _probe(session: Session[PretrainConfig], model: Model) -> Probe:
    config, geometry, path = session.config, model.encoder.geometry, session.config.probe.data or ""
    normaliser = Normaliser(language=config.language or common_language(named_languages(path)))
    sample = sample_seconds(datasets.to_probe(path, config.data, geometry, normaliser), config.probe.max_seconds)
    batches = list(Loader(sample, geometry).one_pass(config.batch.seconds))
    if len(texts := [text for batch in batches for text in batch.texts]) < _FEWEST_PROBE_UTTERANCES:
        raise UserError(f"{path}: a probe needs {_FEWEST_PROBE_UTTERANCES} transcribed utterances or more")
    vocabulary = Vocabulary.of_characters(count_characters("".join(texts)))
    return Probe(model.config, batches, vocabulary, vocabulary.speller(normaliser), config.precision, session.device)
