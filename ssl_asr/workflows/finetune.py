"""`finetune`: supervised training on transcribed audio."""

from ssl_asr.config.recipes import Overrides
from ssl_asr.core.files import PathLike, Paths
from ssl_asr.core.summary import Summary
from ssl_asr.data.streaming import named_languages
from ssl_asr.models.features import Features
from ssl_asr.models.finetuning import Finetuning
from ssl_asr.models.tuning import freeze
from ssl_asr.workflows import datasets
from ssl_asr.workflows.finetune_model import new_model
from ssl_asr.workflows.finetune_settings import FinetuneConfig, inherited_settings, language_settings, require_sound
from ssl_asr.workflows.request import build_request, path_options
from ssl_asr.workflows.session import Session


def finetune(
    train: Paths = (),
    out: PathLike = "runs/finetune",
    *,
    from_: PathLike | None = None,
    dev: PathLike | None = None,
    exclude: Paths = (),
    head: str | None = None,
    units: str | None = None,
    tuning: str | None = None,
    streaming: bool | None = None,
    pseudo_share: float | None = None,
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
    options |= {"head.kind": head, "units": units, "tuning": tuning, "streaming": streaming}
    options |= {"data.pseudo_share": pseudo_share} | path_options(train, dev, exclude, from_)
    request = build_request("finetune", recipe, options, overrides)
    with Session("finetune", FinetuneConfig, request, out, started) as session:
        model = session.starting_model()
        if not session.resumed:
            session.choose(inherited_settings(model.config) if model else {})
            named = [named_languages(path) for path in datasets.train_paths(session.config.data)]
            session.choose(language_settings(set().union(*named)))
            if session.config.tuning == "frozen" and session.config.neck.kind == "none":
                session.choose({"neck.kind": "conformer"})
        config = session.config
        require_sound(config)
        encoder = model.encoder if model else config.encoder.build()
        split = datasets.transcribed(config.data, encoder.geometry, config.normaliser, config.max_seconds)
        if summary := session.finished(split.digest):
            return summary
        features = Features(session.prepare(encoder))
        if model is None or not session.resumed:
            model = new_model(session, model, features, split)
        config = session.config
        freeze(encoder, config.tuning, config.freeze_front_end, config.freeze_layers)
        task = Finetuning(model, features, config.augment, config.rates)
        data = session.data(encoder, split, speeds=config.augment.speeds, units=task.vocabulary.split)
        return session.train(task, split, data, split.seen)
