"""`evaluate`: a model's error rates on transcribed audio."""

import time
from typing import Literal, Unpack

from ssl_asr.checkpoints.layout import Seen, load_seen
from ssl_asr.checkpoints.locate import locate
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike
from ssl_asr.core.log import list_problems, log
from ssl_asr.data.corpus import Corpus, common_language, fingerprints
from ssl_asr.data.reading import read_corpus
from ssl_asr.inference.guidance import DecodingOptions
from ssl_asr.inference.sources import Source, utterance_sources
from ssl_asr.metrics.scores import Evaluation, Reference, score
from ssl_asr.workflows.load import load_folder
from ssl_asr.workflows.sharding import join_processes, transcribe_together

_READ_BY_CHANCE = 0.05  # of the utterances: a large text holds some short sentences of any other


def evaluate(
    model: PathLike,
    data: PathLike,
    *,
    language: str | None = None,
    precision: str = "auto",
    **options: Unpack[DecodingOptions],
) -> Evaluation:
    """Both sides pass through the model's normaliser. Every word of a file that cannot be read is a deletion."""
    corpus = read_transcribed(data)
    join_processes()
    recogniser = load_folder(folder := locate(model, language), precision, language, **options)
    normaliser = recogniser.normaliser.changed(language=language) if language else recogniser.normaliser
    normaliser = normaliser.for_language(common_language(one.language for one in corpus.utterances))

    started = time.perf_counter()
    sources = utterance_sources(corpus.utterances)
    transcripts = list(transcribe_together(recogniser, sources, show_progress=True))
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
    guidance, seen = recogniser.guidance, load_seen(folder)
    seen.dev += guidance.tuned_on
    return Evaluation(
        **dict(score(references, [transcript.text for transcript in transcripts], normaliser)),
        language_accuracy=100 * sum(named) / len(named) if named and recogniser.languages and not language else None,
        split=_role(
            sources, seen, guidance.has_read((one.text for one in references), recogniser.model.config.alphabet)
        ),
        audio_seconds=sum(transcript.seconds for transcript in transcripts),
        seconds=seconds,
        problems=[*failures, *map(str, corpus.problems)],
    )


def read_transcribed(data: PathLike) -> Corpus:
    corpus = read_corpus(data)
    if corpus.problems:
        raise UserError(f"a score needs every line of the manifest:\n{list_problems(corpus.problems)}")
    corpus = corpus.without(lambda one: "has no transcript (`text`), so it is not scored" if one.text is None else None)
    if not corpus.utterances:
        raise UserError(f"{data}: no transcripts; evaluation needs a manifest whose lines have `audio` and `text`")
    return corpus


def _role(sources: list[Source], seen: Seen, read_by_lm: list[bool]) -> Literal["train", "dev", "test"]:
    if sum(read_by_lm) > _READ_BY_CHANCE * len(sources):
        log.warning(
            "the language model's text holds sentences of %d of these %d utterances, so this is no test score; "
            "`lm train --exclude` keeps them out",
            sum(read_by_lm),
            len(sources),
        )
        return "train"
    given = set(fingerprints(source.utterance for source in sources if source.utterance))
    roles: dict[Literal["train", "dev"], list[str]] = {"train": seen.train, "dev": seen.dev}
    for role, known in roles.items():
        if shared := given.intersection(known):
            log.warning(
                "%d of these %d utterances were in the model's %s set, so this is no test score",
                len(shared),
                len(sources),
                role,
            )
            return role
    return "test"
