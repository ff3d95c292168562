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
    Beam,
    CtcWeight,
    Data,
    Dev,
    Exclude,
    Hotword,
    HotwordBonus,
    HotwordFile,
    Json,
    Language,
    LengthBonus,
    Lm,
    LmWeight,
    Minutes,
    Model,
    Overrides,
    Precision,
    Recipe,
    Rescore,
    Run,
    Seed,
    Source,
    Steps,
    TwoPass,
    show,
)

app = typer.Typer(
    help="Self-supervised speech recognition: pretrain, fine-tune, transcribe.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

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
def inspect(
    data: Data,
    language: Language = None,
    alphabet: Alphabet = "",
    quick: Annotated[bool, Option("--quick", help="Do not decode all the audio.")] = False,
    as_json: Json = False,
) -> None:
    """Show hours, speakers, the alphabet and every problem."""
    show(ssl_asr.inspect(data, language=language, alphabet=alphabet, quick=quick), "inspection", as_json)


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
        recipe=recipe, steps=steps, minutes=minutes, language=language, seed=seed, precision=precision,
        overrides=overrides or (), started=STARTED,
    )  # fmt: skip
    show(summary, "training")


@app.command()
def transcribe(
    model: Model,
    audio: Audio,
    out: Annotated[Path | None, Option(metavar="FILE", help="A new file. By default, standard output.")] = None,
    format: Annotated[str | None, Option(metavar="txt|jsonl", help="jsonl adds word times and confidences.")] = None,
    language: Language = None,
    nbest: Annotated[
        int | None, Option(metavar="N", help="Also write up to this many texts with their scores.")
    ] = None,
    beam: Beam = None,
    ctc_weight: CtcWeight = None,
    length_bonus: LengthBonus = None,
    two_pass: TwoPass = None,
    lm: Lm = None,
    rescore: Rescore = None,
    lm_weight: LmWeight = None,
    hotword: Hotword = None,
    hotword_file: HotwordFile = None,
    hotword_bonus: HotwordBonus = None,
    precision: Precision = None,
) -> None:
    """Turn audio into text."""
    ssl_asr.transcribe(
        model, *audio, out=out or sys.stdout, format=format, precision=precision or "auto", language=language,
        nbest=nbest, beam=beam, ctc_weight=ctc_weight, length_bonus=length_bonus, two_pass=two_pass,
        lm=lm, rescore=rescore, lm_weight=lm_weight, hotwords=hotword, hotword_file=hotword_file,
        hotword_bonus=hotword_bonus,
    )  # fmt: skip


@app.command()
def evaluate(
    model: Model,
    data: Data,
    language: Language = None,
    beam: Beam = None,
    ctc_weight: CtcWeight = None,
    length_bonus: LengthBonus = None,
    two_pass: TwoPass = None,
    lm: Lm = None,
    rescore: Rescore = None,
    lm_weight: LmWeight = None,
    hotword: Hotword = None,
    hotword_file: HotwordFile = None,
    hotword_bonus: HotwordBonus = None,
    precision: Precision = None,
    as_json: Json = False,
) -> None:
    """Measure a model's WER, CER and speed."""
    result = ssl_asr.evaluate(
        model, data, language=language, precision=precision or "auto", beam=beam, ctc_weight=ctc_weight,
        length_bonus=length_bonus, two_pass=two_pass,
        lm=lm, rescore=rescore, lm_weight=lm_weight, hotwords=hotword, hotword_file=hotword_file,
        hotword_bonus=hotword_bonus,
    )  # fmt: skip
    show(result, "evaluation", as_json)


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


@app.command()
def export(
    model: Model,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder.")],
    to: Annotated[str, Option(metavar="transformers", help="The runtime.")] = "transformers",
) -> None:
    """Write a model that another runtime loads."""
    print(ssl_asr.export(model, out, to=to))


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
