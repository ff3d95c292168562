"""The command line. Each command calls the Python function of its name, and prints the result."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import ssl_asr
from ssl_asr.cli.lm import app as lm_app
from ssl_asr.cli.options import (
    STARTED,
    Alphabet,
    Audio,
    Dev,
    Exclude,
    Json,
    Language,
    Minutes,
    Overrides,
    Precision,
    Recipe,
    Run,
    Seed,
    Source,
    Steps,
    show,
)
from ssl_asr.cli.recognition import app as recognition_app
from ssl_asr.cli.sharing import app as sharing_app

app = typer.Typer(
    help="Self-supervised speech recognition: pretrain, fine-tune, transcribe.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.add_typer(recognition_app)
app.add_typer(sharing_app)
app.add_typer(lm_app, name="lm")


@app.command()
def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where the corpus and the runs go.")] = Path("runs/demo"),
    minutes: Annotated[float, Option(metavar="N", min=0.1, help="About how long it takes.")] = 4.0,
) -> None:
    """Run the whole job in a few minutes, on synthetic speech."""
    from ssl_asr.reports import text

    print(text.demo(*ssl_asr.demo(out, minutes=minutes)))


@app.command()
def run(
    train: Annotated[list[Path], Option(metavar="DATA", help="Transcribed speech. It may be repeated.")],
    minutes: Annotated[float, Option(metavar="N", help="Finish within this many minutes of wall clock.")],
    out: Run,
    overrides: Overrides = None,
    audio: Annotated[
        list[Path] | None, Option(metavar="DATA", help="Untranscribed recordings. It may be repeated.")
    ] = None,
    text: Annotated[
        list[Path] | None, Option("--text", metavar="TEXT", help="For the language model. It may be repeated.")
    ] = None,
    dev: Dev = None,
    test: Annotated[
        Path | None, Option(metavar="DATA", help="Scored once, at the end, and kept from all training.")
    ] = None,
    source: Annotated[
        str | None, Option("--from", metavar="MODEL|scratch", help="By default XLS-R, a multilingual encoder.")
    ] = None,
    pretrain: Annotated[
        bool | None, Option("--pretrain/--no-pretrain", help="By default, if the time is enough for it to pay.")
    ] = None,
    language: Language = None,
    seed: Seed = None,
    as_json: Json = False,
) -> None:
    """Go from recordings to a model with a report, inside a time budget."""
    given = overrides or []
    texts = [*(text or []), *(Path(one) for one in given if text and Path(one).exists())]  # as in --text books/*.txt
    result = ssl_asr.run(
        train=train, out=out, minutes=minutes, audio=audio or (), text=texts, dev=dev, test=test, from_=source,
        pretrain=pretrain, language=language, seed=seed or 0, overrides=[o for o in given if Path(o) not in texts],
        started=STARTED,
    )  # fmt: skip
    show(result, "ladder", as_json)


@app.command()
def inspect(
    data: Annotated[list[Path], Argument(metavar="DATA...", help="With several, also what these splits share.")],
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="Rank the transcripts that are likeliest to be wrong.")
    ] = None,
    language: Language = None,
    alphabet: Alphabet = "",
    quick: Annotated[bool, Option("--quick", help="Do not decode all the audio.")] = False,
    as_json: Json = False,
) -> None:
    """Show hours, speakers, the alphabet and every problem."""
    show(ssl_asr.inspect(*data, model=model, language=language, alphabet=alphabet, quick=quick), "inspection", as_json)


@app.command()
def segment(
    audio: Audio,
    out: Annotated[Path, Option(metavar="DIR", help="Where segments.jsonl goes. The same command again resumes.")],
    max_seconds: Annotated[float, Option(metavar="N", help="The longest segment.")] = 20.0,
    min_pause: Annotated[float, Option(metavar="N", help="A pause of more seconds ends a segment.")] = 0.5,
    threshold: Annotated[float, Option(metavar="P", help="Lower keeps more doubtful speech.")] = 0.5,
    as_json: Json = False,
) -> None:
    """Cut long recordings into utterances at their pauses."""
    result = ssl_asr.segment(*audio, out=out, max_seconds=max_seconds, min_pause=min_pause, threshold=threshold)
    show(result, "segmentation", as_json)


@app.command()
def pretrain(
    out: Run,
    overrides: Overrides = None,
    audio: Annotated[
        list[Path] | None, Option(metavar="DATA", help="Recordings of any length. Repeat it to mix corpora.")
    ] = None,
    source: Source = None,
    dev: Dev = None,
    exclude: Exclude = None,
    objective: Annotated[
        str | None, Option(metavar="contrastive|hubert|bestrq", help="By default the checkpoint's, or else hubert.")
    ] = None,
    probe: Annotated[
        Path | None, Option(metavar="DATA", help="A few transcribed minutes, by which the best checkpoint is kept.")
    ] = None,
    recipe: Recipe = None,
    steps: Steps = None,
    minutes: Minutes = None,
    language: Language = None,
    seed: Seed = None,
    precision: Precision = None,
) -> None:
    """Train an encoder on untranscribed audio."""
    summary = ssl_asr.pretrain(
        audio or (), out, from_=source, dev=dev, exclude=exclude or (), objective=objective, probe=probe,
        recipe=recipe, steps=steps, minutes=minutes, language=language, seed=seed, precision=precision,
        overrides=overrides or (), started=STARTED,
    )  # fmt: skip
    show(summary, "training")


@app.command()
def finetune(
    out: Run,
    overrides: Overrides = None,
    train: Annotated[
        list[Path] | None, Option(metavar="DATA", help="Transcribed utterances. Repeat it to mix corpora.")
    ] = None,
    source: Source = None,
    dev: Dev = None,
    exclude: Exclude = None,
    head: Annotated[
        str | None, Option(metavar="ctc|hybrid|gru|transducer|segmental", help="What turns frames into text.")
    ] = None,
    units: Annotated[
        str | None, Option(metavar="characters|bpe|unigram|tokens", help="What the head predicts.")
    ] = None,
    tuning: Annotated[
        str | None, Option(metavar="full|frozen|lora|adapters", help="What learns in the encoder.")
    ] = None,
    streaming: Annotated[
        bool | None, Option("--streaming/--no-streaming", help="For `stream`. Its latency is set by lookahead_ms=640.")
    ] = None,
    pseudo_share: Annotated[
        float | None, Option(metavar="P", help="Of training, for model-labelled lines. By default at most 0.8.")
    ] = None,
    recipe: Recipe = None,
    steps: Steps = None,
    minutes: Minutes = None,
    language: Language = None,
    seed: Seed = None,
    precision: Precision = None,
) -> None:
    """Train a recogniser on transcribed audio."""
    summary = ssl_asr.finetune(
        train or (), out, from_=source, dev=dev, exclude=exclude or (), head=head, units=units, tuning=tuning,
        streaming=streaming, pseudo_share=pseudo_share, recipe=recipe, steps=steps, minutes=minutes, language=language,
        seed=seed, precision=precision, overrides=overrides or (), started=STARTED,
    )  # fmt: skip
    show(summary, "training")


@app.command()
def score(
    reference: Annotated[Path, Argument(metavar="REF", help="A manifest or a text file.")],
    hypothesis: Annotated[Path, Argument(metavar="HYP", help="What `transcribe` wrote, or a text file.")],
    second: Annotated[Path | None, Argument(metavar="[HYP2]", help="Another system, to compare.")] = None,
    language: Language = None,
    alphabet: Alphabet = "",
    verbatim: Annotated[
        bool, Option("--verbatim", help="Score tokens, such as phones, just as they are written.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Measure WER and CER from files, and compare two systems."""
    result = ssl_asr.score(reference, hypothesis, second, language=language, alphabet=alphabet, verbatim=verbatim)
    show(result, "comparison", as_json)


def main() -> None:
    """Exits with 2 after a user's mistake, 1 after a failed run, and 128 plus the signal's number after a stop."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # whatever the locale, as in our files
    try:
        app(prog_name="ssl-asr")
    except (ssl_asr.UserError, OSError, ssl_asr.TrainingError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, ssl_asr.TrainingError) else 2)
    except ssl_asr.Interrupted as stop:
        print(stop, file=sys.stderr)
        sys.exit(128 + stop.signal_number)
