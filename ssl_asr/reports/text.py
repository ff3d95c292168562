"""Results as plain text for a terminal."""

import re
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

from ssl_asr.core.log import list_problems, spoken_duration
from ssl_asr.core.summary import (
    Labelling,
    Ladder,
    LanguageSummary,
    Publication,
    Segmentation,
    Streaming,
    Summary,
    TuningSummary,
)
from ssl_asr.data.inspection import Inspection
from ssl_asr.metrics.scores import Comparison, Evaluation, LengthScore, Score

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")  # with which an id could steer a terminal


def _table(rows: Mapping[str, str]) -> str:
    width = max(map(len, rows)) + 2
    return "\n".join(name.ljust(width) + value for name, value in rows.items() if value)


def _visible(character: str) -> str:
    return character if unicodedata.category(character)[0] in "LNPS" else f"U+{ord(character):04X}"


def _counts(counts: Mapping[str, int]) -> str:
    return "  ".join(f"{_visible(character)} {count:,}" for character, count in counts.items() if character != " ")


def _rate(rate: float, interval: tuple[float, float], sign: str = "") -> str:
    return f"{rate:{sign}.2f}  (95% interval {interval[0]:{sign}.2f} to {interval[1]:{sign}.2f})"


def _speed(audio: float, seconds: float) -> str:
    ratio = audio / seconds
    return f"{spoken_duration(audio)} of audio in {spoken_duration(seconds)}, {ratio:.{int(ratio < 10)}f}x real time"


def _score_rows(score: Score, prefix: str = "") -> dict[str, str]:
    errors = (f"{e.reference or '*'} > {e.hypothesis or '*'} ({e.count})" for e in score.commonest_errors[:6])
    rates = {"WER": _rate(score.wer, score.wer_interval), "CER": _rate(score.cer, score.cer_interval)}
    if score.per is not None:
        rates = {"PER": rates["WER"]}
    if score.mer is not None:
        rates["MER"] = f"{score.mer:.2f}  (words, and characters where the script has no spaces)"
    by_language = {
        f"  {name}": (f"WER {own.wer:.2f}, CER {own.cer:.2f}" if score.per is None else f"PER {own.wer:.2f}")
        + f", in {own.utterances:,} utterances"
        for name, own in score.languages.items()
    }
    return {
        **{prefix + name: rate for name, rate in rates.items()},
        **by_language,
        "errors": f"{score.substitutions:,} substitutions, {score.deletions:,} deletions, "
        f"{score.insertions:,} insertions in {score.words:,} words",
        "commonest": ", ".join(errors),
        "utterances": f"{score.utterances:,}; the intervals resample {score.resampled}",
    }


def evaluation(result: Evaluation) -> str:
    rows = _score_rows(result, "" if result.split == "test" else f"{result.split} ")
    if result.language_accuracy is not None:
        rows["language"] = f"named rightly for {result.language_accuracy:.1f}% of the utterances"
    table = _table(rows | {"speed": _speed(result.audio_seconds, result.seconds)})
    return f"{table}\n\n{_by_length(result.by_length)}" if result.by_length else table


def _by_length(scores: Sequence[LengthScore]) -> str:
    rows: list[Sequence[object]] = [("length", "inputs", "WER", "substitutions", "deletions", "insertions")]
    rows += [
        (spoken_duration(one.seconds), one.inputs, f"{one.wer:.2f}", one.substitutions, one.deletions, one.insertions)
        for one in scores
    ]
    return "\n".join(
        "".join(f"{cell:>{width}}" for cell, width in zip(row, (8, 8, 8, 15, 11, 12), strict=True)) for row in rows
    )


def comparison(result: Comparison) -> str:
    if result.second is None or (difference := result.difference) is None:
        return _table(_score_rows(result))
    better = "second" if difference.wer < 0 else "first"
    verdict = f"the {better} is really better" if difference.significant else "the difference could be chance"
    return (
        f"{_table(_score_rows(result, 'first '))}\n\n{_table(_score_rows(result.second, 'second '))}\n\n"
        f"CER, second minus first: {_rate(difference.cer, difference.cer_interval, '+')}\n"
        f"WER, second minus first: {_rate(difference.wer, difference.wer_interval, '+')}\n"
        f"by WER, {verdict} (p = {difference.p_value:.3f})"
    )


def inspection(result: Inspection) -> str:
    lengths = f"from {result.shortest_seconds:.2f} s to {spoken_duration(result.longest_seconds)} each"
    rows = {
        "utterances": f"{result.utterances:,}, of which {result.transcribed:,} have a transcript and readable audio",
        "audio": f"{spoken_duration(result.audio_seconds)}, {lengths}",
        "speakers": f"{result.speakers:,}" if result.speakers else "not given",
        "alphabet": _counts(result.alphabet),
        "removed": _counts(result.removed),
        "problems": f"{len(result.problems):,}" if result.problems else "none",
    }
    lines = [*_table(rows).splitlines(), *(f"  {problem}" for problem in result.problems)]
    lines += ["", "the transcripts that are furthest from what the model hears:"] * bool(result.suspects)
    for one in result.suspects:
        place = f"{one.file}:{one.line}" if one.line else one.file
        lines += [f"  {place}: {one.id}, CER {one.cer:.0f}", f"    text   {one.text}", f"    heard  {one.heard}"]
    return "\n".join(_CONTROL.sub(lambda found: ascii(found[0])[1:-1], line) for line in lines)


def segmentation(result: Segmentation) -> str:
    share = result.kept_seconds / result.audio_seconds
    rows = {
        "manifest": result.manifest,
        "kept": f"{spoken_duration(result.kept_seconds)} ({share:.0%}), in {result.segments:,} segments",
        "dropped": f"{spoken_duration(result.dropped_seconds)} of pauses, noise and music",
        "recordings": f"{result.recordings:,}, of which {len(result.without_speech):,} hold no speech",
    }
    return "\n".join(filter(None, [_table(rows), list_problems(result.without_speech)]))


def labelling(result: Labelling) -> str:
    kept = f"{spoken_duration(result.kept_seconds)} of {spoken_duration(result.audio_seconds)}"
    rows = {
        "manifest": result.manifest,
        "model-labelled": f"{kept}, in {result.utterances:,} utterances, by {result.teachers}",
        "dropped": ", ".join(f"{count:,} for {reason}" for reason, count in result.dropped.items()),
        "held out": f"{spoken_duration(result.held_out_seconds)} of dev and test sets"
        * (result.held_out_seconds > 0.01),
    }
    return _table(rows)


def streaming(result: Streaming) -> str:
    rows = {
        "look-ahead": f"{1000 * result.lookahead:.0f} ms at most",
        "speed": _speed(result.audio_seconds, result.seconds),
    }
    if result.delay is not None and result.delay_95 is not None:
        rows["final after"] = (
            f"{1000 * result.delay:.0f} ms for the median word, {1000 * result.delay_95:.0f} ms for 95% of them"
        )
    return _table(rows)


def ladder(result: Ladder) -> str:
    def figure(value: float | None) -> str:
        return "" if value is None else f"{value:.1f}"

    rows = [("rung", "cost", "dev WER", "dev CER", "")]
    rows += [
        (one.name, spoken_duration(one.seconds), figure(one.wer), figure(one.cer), one.outcome) for one in result.rungs
    ]
    table = "\n".join(
        f"{name:<26}{cost:>9}{wer:>9}{cer:>9}  {outcome}".rstrip() for name, cost, wer, cer, outcome in rows
    )
    test, folder = result.test or {}, Path(result.model).parent
    rates = {
        f"{test['split']} {name.upper()}": _rate(test[name], test[f"{name}_interval"])
        for name in ("wer", "cer")
        if test
    }
    facts = {"model": f"{result.model}, from `{result.chosen}`", "report": str(folder / "report.html")}
    return f"{table}\n\n{_table(rates | facts | {'time': spoken_duration(result.seconds)})}"


def publication(result: Publication) -> str:
    where = f"{result.url} ({'public' if result.public else 'private'})" if result.url else "no: this was a dry run"
    return _table({"published": where, "folder": result.folder or "", "files": ", ".join(result.files)})


def training(summary: Summary) -> str:
    figures = "  ".join(f"{name} {value:.4g}" for name, value in summary.dev.items() if name != "empty_share")
    trained = f"{summary.steps:,} steps on {spoken_duration(summary.audio_seconds)} of audio"
    return _table(
        {
            "model": summary.model,
            "trained": f"{trained}, in {spoken_duration(summary.seconds)}",
            "dev": f"{figures}  (on {spoken_duration(summary.dev_seconds)})",
            "left out": f"{len(summary.left_out):,} entries, listed in summary.json" if summary.left_out else "",
        }
    )


def language_model(summary: LanguageSummary) -> str:
    size = f"{sum(summary.ngrams):,} n-grams" if summary.ngrams else f"{summary.steps:,} steps"
    kind = f"{len(summary.ngrams)}-gram" if summary.ngrams else summary.kind
    return _table(
        {
            "model": summary.model,
            "kind": f"{kind} of {summary.units}, {size}, in {spoken_duration(summary.seconds)}",
            "text": f"{summary.words:,} words ({summary.distinct_words:,} distinct) in {summary.sentences:,} sentences",
            "held out": f"perplexity {summary.perplexity:.4g} over {summary.units}; "
            f"{summary.unknown_share:.1%} of {summary.held_out_words:,} words are unknown",
        }
    )


def tuning(summary: TuningSummary) -> str:
    def described(weights: Mapping[str, float]) -> str:
        listed = "  ".join(f"{name} {value:g}" for name, value in weights.items() if value)
        return listed if weights["weight"] else "it does not help on this data, so it will not be used"

    rows = {
        "dev WER": f"{summary.wer:.2f}, from {summary.wer_without:.2f}, in {summary.words:,} words",
        "dev CER": f"{summary.cer:.2f}, from {summary.cer_without:.2f}",
        "stored in": ", ".join(summary.stored),
    }
    return "\n".join([*(f"{name}: {described(weights)}" for name, weights in summary.weights.items()), _table(rows)])


def demo(model: str, examples: Sequence[tuple[str, str]], result: Evaluation) -> str:
    pairs = "\n\n".join(f"said   {said}\nheard  {heard}" for said, heard in examples)
    return f"""{pairs}

{evaluation(result)}

This speech is synthetic: one voice and a few dozen words, in sentences that training never saw.
Real speech is far harder. The model is in {shlex.quote(model)}. The same job on your own data:

  ssl-asr inspect train.jsonl
  ssl-asr pretrain --from facebook/wav2vec2-base-960h --audio recordings/ --out runs/encoder --minutes 60
  ssl-asr finetune --from runs/encoder --train train.jsonl --out runs/asr --minutes 10
  ssl-asr evaluate runs/asr test.jsonl
  ssl-asr transcribe runs/asr interview.mp3

Without a GPU, skip `pretrain` and fine-tune --from facebook/wav2vec2-base-960h."""
