"""The commands under `lm`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import ssl_asr
from ssl_asr.cli.options import (
    LM_HELP,
    STARTED,
    Beam,
    CtcWeight,
    Json,
    Language,
    Minutes,
    Model,
    Precision,
    Recipe,
    Rescore,
    Seed,
    Steps,
    TwoPass,
    show,
)

app = typer.Typer(help="Train, tune, bundle and convert language models.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def train(
    text: Annotated[
        list[str],
        Argument(metavar="TEXT... [KEY=VALUE]...", help="Text files, manifests or folders; a network's settings."),
    ],
    model: Annotated[str, Option("--model", metavar="MODEL", help="The model in whose alphabet it is.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder. For a network, the run folder.")],
    kind: Annotated[str, Option(metavar="ngram|transformer|rnn", help="An n-gram takes seconds.")] = "ngram",
    dev: Annotated[Path | None, Option(metavar="TEXT", help="Held-out text. By default a share is split off.")] = None,
    exclude: Annotated[
        list[Path] | None, Option(metavar="TEXT", help="Keep these sentences, such as a test set's, out of the text.")
    ] = None,
    language: Language = None,
    units: Annotated[
        str | None, Option(metavar="words|characters", help="For an n-gram. By default as unknown words suggest.")
    ] = None,
    order: Annotated[int | None, Option(metavar="N", help="For an n-gram. By default 4 words or 9 characters.")] = None,
    prune: Annotated[
        list[int] | None,
        Option(metavar="N", help="Drop n-grams seen at most N times. Repeat it for orders 2, 3 and so on."),
    ] = None,
    recipe: Recipe = None,
    steps: Steps = None,
    minutes: Minutes = None,
    seed: Seed = None,
    precision: Precision = None,
    as_json: Json = False,
) -> None:
    """Make a language model from text."""
    overrides = [one for one in text if "=" in one and not Path(one).exists()]
    summary = ssl_asr.lm.train(
        [one for one in text if one not in overrides], model, out, kind=kind, dev=dev, exclude=exclude or (),
        language=language, units=units, order=order, prune=prune, recipe=recipe, steps=steps, minutes=minutes,
        seed=seed, precision=precision, overrides=overrides, started=STARTED,
    )  # fmt: skip
    show(summary, "language_model", as_json)


@app.command()
def tune(
    model: Model,
    dev: Annotated[Path, Option(metavar="DATA", help="Transcribed audio that neither model was trained on.")],
    lm: Annotated[str | None, Argument(metavar="[LM]", help=f"{LM_HELP} By default the bundled one.")] = None,
    rescore: Rescore = None,
    language: Language = None,
    beam: Beam = None,
    ctc_weight: CtcWeight = None,
    two_pass: TwoPass = None,
    precision: Precision = None,
    as_json: Json = False,
) -> None:
    """Find a language model's weights for a model, and store them with it."""
    summary = ssl_asr.lm.tune(
        model, lm, dev=dev, rescore=rescore, language=language, precision=precision or "auto", beam=beam,
        ctc_weight=ctc_weight, two_pass=two_pass,
    )  # fmt: skip
    show(summary, "tuning", as_json)


@app.command()
def bundle(
    model: Model,
    lm: Annotated[str, Argument(metavar="LM", help="A folder that `lm train` wrote, or an ARPA file.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Leave the model as it is, and make a copy here.")] = None,
    language: Language = None,
) -> None:
    """Put a language model into a model's folder, where it is used by default."""
    print(ssl_asr.lm.bundle(model, lm, out=out, language=language))


@app.command()
def convert(
    lm: Annotated[str, Argument(metavar="LM", help="An n-gram's folder, or an ARPA file.")],
    out: Annotated[Path, Option(metavar="FILE|DIR", help="A new .arpa or .arpa.gz file, or a new folder.")],
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="For a folder: whose alphabet it has.")
    ] = None,
    language: Language = None,
) -> None:
    """Write an n-gram as ARPA, or an ARPA file as a folder, which opens at once."""
    print(ssl_asr.lm.convert(lm, out, model=model, language=language))
