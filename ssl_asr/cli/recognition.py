"""The commands that run a fine-tuned model."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import ssl_asr
from ssl_asr.cli.options import (
    Audio,
    Beam,
    CtcWeight,
    Data,
    Hotword,
    HotwordBonus,
    HotwordFile,
    Json,
    Language,
    LengthBonus,
    Lm,
    LmWeight,
    Model,
    Precision,
    Rescore,
    TwoPass,
    show,
)

app = typer.Typer()

Out = Annotated[
    Path | None, Option(metavar="PATH", help="A new file, or a folder for subtitles. By default, standard output.")
]


@app.command()
def transcribe(
    model: Model,
    audio: Audio,
    out: Out = None,
    format: Annotated[
        str | None, Option(metavar="txt|jsonl|srt|vtt|ctm|textgrid|eaf", help="By default as --out suggests, or txt.")
    ] = None,
    channels: Annotated[bool, Option("--channels", help="Transcribe each channel by itself.")] = False,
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
        model, *audio, out=out or sys.stdout, format=format, channels=channels, precision=precision or "auto",
        language=language, nbest=nbest, beam=beam, ctc_weight=ctc_weight, length_bonus=length_bonus, two_pass=two_pass,
        lm=lm, rescore=rescore, lm_weight=lm_weight, hotwords=hotword, hotword_file=hotword_file,
        hotword_bonus=hotword_bonus,
    )  # fmt: skip


@app.command()
def evaluate(
    model: Model,
    data: Data,
    by_length: Annotated[
        bool, Option("--by-length", help="Also score the utterances joined into longer ones.")
    ] = False,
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
    """Measure the WER, CER and speed of a model, or of Whisper."""
    result = ssl_asr.evaluate(
        model, data, language=language, precision=precision or "auto", beam=beam, ctc_weight=ctc_weight,
        length_bonus=length_bonus, two_pass=two_pass, by_length=by_length,
        lm=lm, rescore=rescore, lm_weight=lm_weight, hotwords=hotword, hotword_file=hotword_file,
        hotword_bonus=hotword_bonus,
    )  # fmt: skip
    show(result, "evaluation", as_json)


@app.command()
def align(
    model: Model,
    data: Data,
    text: Annotated[Path | None, Option(metavar="FILE", help="The transcript, where DATA is one recording.")] = None,
    out: Out = None,
    format: Annotated[
        str | None, Option(metavar="jsonl|ctm|textgrid|eaf|srt|vtt|manifest", help="manifest cuts it into utterances.")
    ] = None,
    max_seconds: Annotated[float, Option(metavar="N", help="The longest utterance of a manifest.")] = 20.0,
    language: Language = None,
    precision: Precision = None,
) -> None:
    """Time the words of known text, or cut a transcribed recording into utterances."""
    ssl_asr.align(
        model, data, text=text, out=out or sys.stdout, format=format, max_seconds=max_seconds, language=language,
        precision=precision or "auto",
    )  # fmt: skip


@app.command()
def stream(
    model: Model,
    audio: Annotated[str, Argument(metavar="AUDIO|-", help="A file, or - for 16-bit PCM on standard input.")],
    format: Annotated[str, Option(metavar="txt|jsonl", help="jsonl has final and partial words, with times.")] = "txt",
    sample_rate: Annotated[int, Option(metavar="HZ", help="Of standard input, where it has no WAV header.")] = 16_000,
    beam: Beam = None,
    lm: Lm = None,
    lm_weight: LmWeight = None,
    hotword: Hotword = None,
    hotword_file: HotwordFile = None,
    hotword_bonus: HotwordBonus = None,
    precision: Precision = None,
) -> None:
    """Write words as the audio arrives."""
    from ssl_asr.reports import text

    result = ssl_asr.stream(
        model, audio, out=sys.stdout, format=format, sample_rate=sample_rate, precision=precision or "auto", beam=beam,
        lm=lm, lm_weight=lm_weight, hotwords=hotword, hotword_file=hotword_file, hotword_bonus=hotword_bonus,
    )  # fmt: skip
    print(text.streaming(result), file=sys.stderr)


@app.command()
def pseudolabel(
    models: Annotated[list[str], Argument(metavar="MODEL...", help="The teachers: ours, or Whisper.")],
    audio: Annotated[list[Path], Option(metavar="DATA", help="Recordings of any length. It may be repeated.")],
    out: Annotated[Path, Option(metavar="FILE", help="The manifest. The same command again resumes.")],
    exclude: Annotated[
        list[Path] | None, Option(metavar="DATA", help="A dev or test set, to leave unlabelled.")
    ] = None,
    lm: Lm = None,
    language: Language = None,
    cut: Annotated[str, Option(metavar="pauses|random", help="Where long audio is cut.")] = "pauses",
    seed: Annotated[int, Option(metavar="N", help="Seeds the random cuts.")] = 0,
    min_confidence: Annotated[
        float | None, Option(metavar="P", help="By default, the least sure tenth is dropped.")
    ] = None,
    min_agreement: Annotated[
        float | None, Option(metavar="P", help="The share of characters that teachers have in common. By default 0.8.")
    ] = None,
    precision: Precision = None,
    as_json: Json = False,
) -> None:
    """Label untranscribed audio by one teacher, or by several in a vote."""
    result = ssl_asr.pseudolabel(
        *models, audio=audio, out=out, exclude=exclude or (), lm=lm, language=language, cut=cut, seed=seed,
        min_confidence=min_confidence, min_agreement=min_agreement, precision=precision or "auto",
    )  # fmt: skip
    show(result, "labelling", as_json)
