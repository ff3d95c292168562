"""`evaluate --by-length`: the same utterances, joined into ever longer inputs."""

from collections.abc import Iterator, Sequence

from ssl_asr.inference.sources import Source, joined
from ssl_asr.inference.transcriber import Transcriber
from ssl_asr.inference.transcript import Transcript
from ssl_asr.metrics.scores import LengthScore, Reference, score
from ssl_asr.text.normaliser import Normaliser
from ssl_asr.workflows.sharding import transcribe_together

_LENGTHS = 20, 65, 180, 600  # seconds
_PAUSE_SECONDS = 0.2  # between two utterances, since some corpora trim theirs to the sound


def scores_by_length(
    transcriber: Transcriber, sources: Sequence[Source], transcripts: Sequence[Transcript], normaliser: Normaliser
) -> list[LengthScore]:
    """First for the `transcripts` of the single utterances. Those that cannot be read are left out of every row."""
    readable = [(source, heard) for source, heard in zip(sources, transcripts, strict=True) if not heard.error]
    singles = [source for source, _ in readable]
    scores = [_scored([[source] for source in singles], [heard for _, heard in readable], normaliser)]
    for length in _LENGTHS:
        if len(groups := list(_groups(singles, length))) < scores[-1].inputs:
            inputs = [joined(group, _PAUSE_SECONDS) for group in groups]
            scores.append(
                _scored(groups, list(transcribe_together(transcriber, inputs, f"inputs of {length} s")), normaliser)
            )
    return scores


def _groups(sources: Sequence[Source], length: float) -> Iterator[list[Source]]:
    """In order. Each lasts at least that long, so the last takes in what is left."""
    group: list[Source] = []
    seconds, left = 0.0, sum(source.seconds + _PAUSE_SECONDS for source in sources)
    for source in sources:
        group.append(source)
        seconds, left = seconds + source.seconds + _PAUSE_SECONDS, left - source.seconds - _PAUSE_SECONDS
        if min(seconds, left) >= length:
            yield group
            group, seconds = [], 0.0
    yield group


def _scored(groups: Sequence[Sequence[Source]], heard: Sequence[Transcript], normaliser: Normaliser) -> LengthScore:
    said = ([source.utterance for source in group if source.utterance] for group in groups)
    references = [
        Reference(
            " ".join(normaliser.for_language(one.language)(one.text or "") for one in some), language=some[0].language
        )
        for some in said
    ]
    result = score(references, [one.text for one in heard], normaliser)
    return LengthScore(**dict(result), seconds=sum(one.seconds for one in heard) / len(heard), inputs=len(heard))
