"""The commands that take a model, or what it did, elsewhere."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import ssl_asr
from ssl_asr.cli.options import Json, Language, Model, show

app = typer.Typer()


@app.command()
def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="With several, they are compared with the first.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="By default report.html in the first run.")] = None,
    data: Annotated[
        Path | None, Option("--data", metavar="DATA", help="To score on. By default the run's dev set.")
    ] = None,
    max_seconds: Annotated[float, Option(metavar="N", help="The most audio to score.")] = 1800.0,
) -> None:
    """Write one HTML page with curves, errors and audio."""
    print(ssl_asr.report(*runs, out=out, data=data, max_seconds=max_seconds))


@app.command()
def export(
    model: Model,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder.")],
    to: Annotated[str, Option(metavar="transformers|onnx", help="The runtime.")] = "transformers",
) -> None:
    """Write a model that another runtime loads."""
    print(ssl_asr.export(model, out, to=to))


@app.command()
def publish(
    model: Model,
    repo_id: Annotated[str, Argument(metavar="REPO_ID", help="owner/name")],
    licence: Annotated[
        str | None, Option("--licence", "--license", metavar="ID", help="Such as apache-2.0. There is no default.")
    ] = None,
    public: Annotated[bool, Option("--public", help="By default the repository is private.")] = False,
    with_lm: Annotated[bool, Option("--with-lm", help="Also its language model, which reveals its text.")] = False,
    test: Annotated[Path | None, Option(metavar="DATA", help="A test set, for the card's results.")] = None,
    language: Language = None,
    origin: Annotated[str | None, Option(metavar="TEXT", help="Where the data came from, for the card.")] = None,
    consent: Annotated[str | None, Option(metavar="TEXT", help="What the speakers agreed to, for the card.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only write the files to --out.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="A new folder, for the files.")] = None,
    as_json: Json = False,
) -> None:
    """Put a model on the hub, with its card."""
    result = ssl_asr.publish(
        model, repo_id, licence=licence, public=public, with_lm=with_lm, test=test, language=language, origin=origin,
        consent=consent, dry_run=dry_run, out=out,
    )  # fmt: skip
    show(result, "publication", as_json)
