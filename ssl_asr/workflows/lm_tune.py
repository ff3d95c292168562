"""`lm tune`: a language model's weights for one model."""

import os
import time
from dataclasses import replace
from itertools import compress
from typing import Unpack

import numpy as np

from ssl_asr.checkpoints.language_models import Stored, Tuned
from ssl_asr.checkpoints.layout import load_seen
from ssl_asr.checkpoints.locate import locate
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike
from ssl_asr.core.log import list_problems, log, progress_bar
from ssl_asr.core.summary import TuningSummary
from ssl_asr.data.corpus import Utterance, common_language, fingerprints, is_among
from ssl_asr.decoding.fusion import Fusion
from ssl_asr.decoding.search import SearchOptions
from ssl_asr.inference.guidance import Guidance, choose_sources, default_weights
from ssl_asr.inference.recogniser import Recogniser
from ssl_asr.inference.sources import Source, utterance_sources
from ssl_asr.inference.tuning import Heard, tune_rescoring, tune_search
from ssl_asr.metrics.scores import Reference, score
from ssl_asr.text.alphabet import Alphabet
from ssl_asr.workflows.evaluate import read_transcribed
from ssl_asr.workflows.load import load_folder

_MOST_SECONDS = 1800.0
_FEW_WORDS = 200


def tune(
    model: PathLike,
    lm: PathLike | None = None,
    *,
    dev: PathLike,
    rescore: PathLike | None = None,
    language: str | None = None,
    precision: str = "auto",
    **search: Unpack[SearchOptions],
) -> TuningSummary:
    """Finds the weights of `lm`, by default the bundled one, and then those of `rescore`. Each is stored with its own.

    A language model that does not help on `dev` gets a weight of zero.
    """
    started, corpus, folder = time.monotonic(), read_transcribed(dev), locate(model, language)
    first, second = choose_sources(folder, lm, rescore)
    if not (sources := [one for one in (first, second) if one]):
        raise UserError(f"{model} has no language model bundled with it; name one to tune")
    if locked := next((one for one in sources if not os.access(one.tuning_file.parent, os.W_OK)), None):
        raise UserError(f"{locked.tuning_file}: the weights cannot be stored there; tune a copy of {locked.name}")
    recogniser = load_folder(folder, precision, language, lm="none", **search)
    alphabet = recogniser.model.config.alphabet
    loaded = {source: source.load(alphabet) for source in sources}
    utterances = _unseen(corpus.utterances, set(load_seen(folder).train), Guidance(sources=sources), alphabet, dev)
    audio = _sampled(utterance_sources(utterances), dev)
    used = [source.utterance for source in audio if source.utterance]
    normaliser = alphabet.normaliser.for_language(language or common_language(one.language for one in used))
    heard = _hear(recogniser, audio, [normaliser.for_language(one.language)(one.text or "") for one in used], alphabet)

    def first_guess(source: Stored, rescoring: bool) -> Fusion:
        cautious = default_weights(loaded[source], alphabet, rescoring)
        return Fusion.of(alphabet, loaded[source], cautious.changed(weight=2 * cautious.weight))

    results, searching = [], None
    if first:
        results.append(tune_search(recogniser, heard, fusion := first_guess(first, rescoring=False)))
        searching = fusion.reweighed(weights) if (weights := results[0][1].weights).weight else None
    if second:
        results.append(tune_rescoring(recogniser, heard, searching, first_guess(second, rescoring=first is not None)))
    references = [Reference(text) for text in heard.references]
    before, after = (score(references, trial.texts, normaliser) for trial in (results[0][0], results[-1][1]))
    if after.words < _FEW_WORDS:
        log.warning("%s has only %d words, so these weights are little better than a guess", dev, after.words)
    for source, (_, best) in zip(sources, results, strict=True):
        use = source.use(recogniser.model, None if source is first else first)
        source.store(use, Tuned(weights=best.weights, dev=fingerprints(used)))
    return TuningSummary(
        weights={source.name: dict(best.weights) for source, (_, best) in zip(sources, results, strict=True)},
        stored=[str(source.tuning_file) for source in sources],
        wer=after.wer,
        cer=after.cer,
        wer_without=before.wer,
        cer_without=before.cer,
        words=after.words,
        seconds=round(time.monotonic() - started, 1),
    )


def _unseen(
    utterances: list[Utterance], trained_on: set[str], guidance: Guidance, alphabet: Alphabet, name: PathLike
) -> list[Utterance]:
    """On what it has been trained on, either model seems far more reliable than it is."""
    seen_by = {
        "the model was trained on": [is_among(one, trained_on) for one in utterances],
        "the language model's text holds": guidance.has_read((one.text or "" for one in utterances), alphabet),
    }
    seen = np.any(list(seen_by.values()), axis=0)
    causes = " and ".join(f"{cause} {sum(some)}" for cause, some in seen_by.items() if any(some))
    if seen.mean() > 0.5:
        raise UserError(
            f"{name}: {causes} of these {len(seen)} utterances, so the weights would be wrong for any others. "
            "Tune on a run's dev.jsonl, or on data that `finetune` and `lm train` were given as --dev"
        )
    if causes:
        log.warning("%s of these utterances, so they are left out", causes)
    return list(compress(utterances, ~seen))


def _sampled(sources: list[Source], name: PathLike) -> list[Source]:
    """Those that can be read, and evenly fewer where they are too long together."""
    if errors := [source.error for source in sources if source.error]:
        if len(errors) == len(sources):
            raise UserError(f"{name}: none of its audio can be used:\n{list_problems(errors)}")
        log.warning("these are left out:\n%s", list_problems(errors))
    sources = [source for source in sources if not source.error]
    return sources[:: 1 + int(sum(source.seconds for source in sources) // _MOST_SECONDS)]


def _hear(recogniser: Recogniser, sources: list[Source], references: list[str], alphabet: Alphabet) -> Heard:
    heard = Heard([], [], references, alphabet)
    with progress_bar("listening") as show:
        for parts, frames in recogniser.encode_each([replace(one, id=str(n)) for n, one in enumerate(sources)]):
            if not frames:
                continue
            heard.batches.append(frames)
            heard.utterances.extend(int(part.transcript.id) for part in parts)
            show((1 + heard.utterances[-1]) / len(sources), "")
    if not heard.batches:
        raise UserError("none of the audio can be read, or is long enough to hold a word")
    return heard
