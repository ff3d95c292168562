"""`align`: word times for known text, and utterances from a long recording with its transcript."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from textwrap import shorten
from typing import TextIO

from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike, read_text, require_unused
from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.core.log import list_problems, log, progress_bar, spoken_duration
from ssl_asr.data.corpus import Utterance, total_seconds
from ssl_asr.data.manifest import format_manifest
from ssl_asr.data.recognising import read_corpus
from ssl_asr.inference.alignment import Costs, align_words
from ssl_asr.inference.recogniser import Recogniser
from ssl_asr.inference.sources import Source, utterance_sources
from ssl_asr.inference.transcript import Transcript
from ssl_asr.inference.utterances import matching_cuts
from ssl_asr.reports.transcripts import json_line
from ssl_asr.text.written import written_words
from ssl_asr.workflows.load import load_recogniser
from ssl_asr.workflows.output import Line, Output

_LONGEST_TRUSTED_SECONDS = 35.0
_MOST_HOURS = 24
_LINES: dict[str, Line] = {
    "jsonl": lambda _, transcript: json_line(transcript),
    "manifest": lambda _, transcript: format_manifest(transcript.utterances),
}


def align(
    model: PathLike,
    data: PathLike,
    *,
    text: PathLike | None = None,
    out: PathLike | TextIO | None = None,
    format: str | None = None,
    max_seconds: float = 20.0,
    language: str | None = None,
    precision: str = "auto",
) -> list[Transcript]:
    """A transcript for each line of the manifest `data`, or for the recording `data` and the file `text`.

    Its `words` are those of the text that were said, and `unmatched` has the rest. With the format `manifest`, its
    `utterances` are the stretches of at most `max_seconds` in which text and speech agree.
    """
    if not max_seconds >= 1:
        raise UserError(f"max_seconds: expected 1 or more, not {max_seconds}")
    output = Output(out, format, _LINES, list(map(_within_limit, utterance_sources(_with_text(data, text)))))
    if output.is_folder:
        output.keep_to(output.unwritten())
    elif output.path:
        require_unused(output.path)
    recogniser = load_recogniser(model, precision, language, lm="none")
    if recogniser.model.ctc is None:
        raise UserError(f"{model}: this model has no CTC layer to align by; it was trained with head.ctc_weight=0")
    longest = max_seconds if output.format == "manifest" else None
    each = zip(output.sources, _listen(recogniser, output.sources), strict=True)
    transcripts = output.write(_aligned(source, *heard, longest) for source, heard in each)
    _report(transcripts, output.format == "manifest")
    return transcripts


def _with_text(data: PathLike, text: PathLike | None) -> list[Utterance]:
    corpus = read_corpus(data, transcribed=text is None)
    if text is not None:
        if len(corpus.utterances) > 1:
            raise UserError(f"text: that is for one recording, and {data} holds {len(corpus.utterances)}")
        if "\0" in (content := read_text(Path(text).expanduser())):
            raise UserError(f"{text}: this is not UTF-8 text; save the file as UTF-8")
        corpus.utterances = [corpus.utterances[0]._replace(text=content, labelled_by=None)]
    corpus = corpus.without(lambda one: None if (one.text or "").strip() else "has no transcript")
    if not corpus.utterances:
        raise UserError(
            f"{text or data}: no text; give a manifest with `audio` and `text`, or a recording and --text FILE"
        )
    if corpus.problems:
        log.warning("these lines are left out:\n%s", list_problems(corpus.problems))
    return corpus.utterances


def _within_limit(source: Source) -> Source:
    too_long = source.seconds > 3600 * _MOST_HOURS
    return (
        replace(source, seconds=0.0, error=source.describe(f"lasts more than {_MOST_HOURS} hours"))
        if too_long
        else source
    )


def _listen(recogniser: Recogniser, sources: Sequence[Source]) -> Iterator[tuple[Transcript, Costs]]:
    model, done, total = recogniser.model, 0.0, sum(source.seconds for source in sources)
    pieces = (
        pair
        for parts, frames in recogniser.encode_each(sources)
        for pair in zip(parts, recogniser.label_scores(frames).split() if frames else [None] * len(parts), strict=True)
    )
    with progress_bar("aligning") as show:
        for _, own in groupby(pieces, lambda pair: id(pair[0].transcript)):
            costs = None
            for (transcript, piece), log_probs in own:
                costs = costs or Costs(
                    model.config.alphabet, transcript.seconds, model.encoder.geometry.stride / SAMPLE_RATE
                )
                if log_probs is not None:
                    costs.add(piece.offset, log_probs)
                show((done + piece.end) / total, "")
            assert costs is not None
            done += transcript.seconds
            yield transcript, costs


def _aligned(source: Source, transcript: Transcript, costs: Costs, max_seconds: float | None) -> Transcript:
    if transcript.error or not (utterance := source.utterance):
        return transcript.finished()
    alphabet = costs.alphabet.changed(normaliser=costs.alphabet.normaliser.for_language(utterance.language))
    written = written_words(utterance.text or "", alphabet)
    if sum(bool(word.labels) for word in written) * 2 < max(1, len(written)):
        return Transcript(source.id, error=source.describe("has a transcript that this model's alphabet cannot spell"))
    alignment = align_words(costs, written, source.seconds <= _LONGEST_TRUSTED_SECONDS and not max_seconds)
    transcript.words = list(filter(None, alignment.words))
    transcript.unmatched = list(map(alignment.text, alignment.passages(said=False)))
    for number, cut in enumerate(matching_cuts(alignment, costs, max_seconds) if max_seconds else (), 1):
        span = utterance.span(number, utterance.offset + cut.start, cut.end - cut.start)
        transcript.utterances.append(
            span._replace(text=alignment.text(cut.words), labelled_by=utterance.labelled_by, terms=utterance.terms)
        )
    return transcript


def _report(transcripts: Sequence[Transcript], was_cut: bool) -> None:
    if unmatched := [f"{one.id}: {shorten(passage, 100)}" for one in transcripts for passage in one.unmatched]:
        log.warning("these passages were not heard, and are left out:\n%s", list_problems(unmatched))
    if was_cut:
        kept, seconds = (
            [span for one in transcripts for span in one.utterances],
            sum(one.seconds for one in transcripts),
        )
        sizes = map(spoken_duration, (total_seconds(kept), seconds))
        log.info("%d utterances hold %s of the %s; the rest is silent, or does not match the text", len(kept), *sizes)
