"""`inspect`: a look at data before training on it."""

from collections.abc import Sequence

from ssl_asr.core.files import PathLike
from ssl_asr.data.corpus import Utterance, common_language
from ssl_asr.data.inspection import Inspection, Suspect, inspect_corpora
from ssl_asr.data.recognising import read_corpus
from ssl_asr.metrics.alignment import character_distance
from ssl_asr.text.normaliser import Normaliser

_SUSPECTS = 20


def inspect(
    data: PathLike,
    *splits: PathLike,
    model: PathLike | None = None,
    language: str | None = None,
    alphabet: str = "",
    quick: bool = False,
) -> Inspection:
    """Decodes all the audio, unless `quick`. It also finds what `data` and other `splits` share.

    With a `model`, it ranks the transcripts by how far they are from what that hears.
    """
    corpora = [read_corpus(one, transcribed=True) for one in (data, *splits)]
    utterances = [one for corpus in corpora for one in corpus.utterances]
    spoken = language or common_language(one.language for one in utterances)
    result = inspect_corpora(corpora, Normaliser(language=spoken, alphabet=alphabet), decode=not quick)
    if model is not None:
        result.suspects = _suspects(model, [one for one in utterances if one.text], language)
    return result


def _suspects(model: PathLike, utterances: Sequence[Utterance], language: str | None) -> list[Suspect]:
    # These import torch.
    from ssl_asr.inference.sources import utterance_sources
    from ssl_asr.workflows.load import load_recogniser
    from ssl_asr.workflows.sharding import transcribe_together

    recogniser, ranked = load_recogniser(model, "auto", language), []
    transcripts = transcribe_together(recogniser, utterance_sources(list(utterances)), "transcribing")
    for one, transcript in zip(utterances, transcripts, strict=True):
        text, heard = map(recogniser.normaliser.for_language(one.language), (one.text or "", transcript.text))
        if text and not transcript.error and (errors := character_distance(text, heard)):
            found = Suspect(
                id=one.id,
                file=one.manifest or one.audio,
                line=one.line,
                text=text,
                heard=heard,
                cer=100 * errors / len(text),
            )
            # One slip in a short text says little.
            ranked.append((errors / (max(len(text), len(heard)) + 10), found))
    return [found for _, found in sorted(ranked, key=lambda pair: -pair[0])[:_SUSPECTS]]
