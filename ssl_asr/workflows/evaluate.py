"""`evaluate`: a model's error rates on transcribed audio."""

import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Unpack

from ssl_asr.checkpoints.layout import is_whisper, load_seen
from ssl_asr.checkpoints.locate import locate
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike
from ssl_asr.core.log import list_problems, log
from ssl_asr.data.corpus import NO_TRANSCRIPTS, Corpus, common_language, is_among, require_human_labels
from ssl_asr.data.recognising import read_corpus
from ssl_asr.inference.guidance import DecodingOptions
from ssl_asr.inference.recogniser import Recogniser
from ssl_asr.inference.sources import Source, utterance_sources
from ssl_asr.inference.transcriber import Transcriber
from ssl_asr.inference.whisper import Whisper
from ssl_asr.metrics.scores import Evaluation, Reference, score
from ssl_asr.workflows.by_length import scores_by_length
from ssl_asr.workflows.load import load_folder
from ssl_asr.workflows.sharding import join_processes, transcribe_together

_READ_BY_CHANCE = 0.05  # of the utterances: a large text holds some short sentences of any other


def evaluate(
    model: PathLike,
    data: PathLike,
    *,
    language: str | None = None,
    precision: str = "auto",
    by_length: bool = False,
    **options: Unpack[DecodingOptions],
) -> Evaluation:
    """Both sides pass through the model's normaliser. Every word of a file that cannot be read is a deletion.

    `by_length` also joins the utterances into ever longer inputs, and scores those.
    """
    corpus = read_transcribed(data)
    join_processes()
    spoken, folder = common_language(one.language for one in corpus.utterances), locate(model, language)
    recogniser = (
        _whisper(folder, corpus, precision, language or spoken, options)
        if is_whisper(folder)
        else load_folder(folder, precision, language, **options)
    )
    normaliser = recogniser.normaliser.changed(language=language) if language else recogniser.normaliser
    normaliser = normaliser.for_language(spoken)

    started = time.perf_counter()
    sources = utterance_sources(corpus.utterances)
    transcripts = list(transcribe_together(recogniser, sources, "transcribing"))
    seconds = time.perf_counter() - started

    failures = [transcript.error for transcript in transcripts if transcript.error]
    if len(failures) == len(transcripts):
        raise UserError(f"{data}: none of its audio can be used:\n{list_problems(failures)}")
    if failures:
        log.warning("the words of these %d files count as deletions:\n%s", len(failures), list_problems(failures))
    if corpus.problems:
        log.warning("these lines are left out:\n%s", list_problems(corpus.problems))
    references = [Reference(one.text or "", one.speaker, one.audio, one.language) for one in corpus.utterances]
    named = [one.language == heard.language for one, heard in zip(references, transcripts, strict=True) if one.language]
    role, why_no_test = role_of(recogniser, folder, sources)
    if why_no_test:
        log.warning("%s", why_no_test)
    return Evaluation(
        **dict(score(references, [transcript.text for transcript in transcripts], normaliser)),
        language_accuracy=100 * sum(named) / len(named) if named and recogniser.languages and not language else None,
        split=role,
        by_length=scores_by_length(recogniser, sources, transcripts, normaliser) if by_length else [],
        audio_seconds=sum(transcript.seconds for transcript in transcripts),
        seconds=seconds,
        problems=[*failures, *map(str, corpus.problems)],
    )


def _whisper(
    folder: Path, corpus: Corpus, precision: str, language: str | None, options: Mapping[str, object]
) -> Whisper:
    if given := [name for name, value in options.items() if value not in (None, [])]:
        raise UserError(f"{given[0]}: Whisper is run greedily, and with no language model")
    has_digits = any(re.search("[0-9]", one.text or "") for one in corpus.utterances)
    return Whisper(folder, precision, language, spell_numbers=not has_digits)


def read_transcribed(data: PathLike) -> Corpus:
    corpus = read_corpus(data, transcribed=True)
    if corpus.problems:
        raise UserError(f"a score needs every line of the manifest:\n{list_problems(corpus.problems)}")
    require_human_labels(corpus.utterances)
    corpus = corpus.without(lambda one: "has no transcript (`text`), so it is not scored" if one.text is None else None)
    if not corpus.utterances:
        raise UserError(f"{data}: {NO_TRANSCRIPTS}")
    return corpus


def role_of(
    recogniser: Transcriber, folder: Path, sources: list[Source]
) -> tuple[Literal["train", "dev", "test"], str]:
    """What this data was to the model; and where that may surprise, how."""
    given, seen, guidance = [one.utterance for one in sources if one.utterance], load_seen(folder), recogniser.guidance
    these = f"of these {len(sources)} utterances"
    if isinstance(recogniser, Recogniser):
        read = sum(guidance.has_read((one.text or "" for one in given), recogniser.model.config.alphabet))
        if read > _READ_BY_CHANCE * len(sources):
            cause = f"the language model's text holds sentences of {read} {these}"
            return "train", f"{cause}, so this is no test score; `lm train --exclude` keeps them out"
    roles: dict[Literal["train", "dev"], set[str]] = {"train": set(seen.train), "dev": {*seen.dev, *guidance.tuned_on}}
    for role, known in roles.items():
        if shared := sum(is_among(one, known) for one in given):
            if role == "dev" and shared == len(given):  # the score's name then says it all
                return role, ""
            return role, f"{shared} {these} were in the model's {role} set, so this is no test score"
    return "test", ""
