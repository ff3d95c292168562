"""Checking that the audio of utterances is there, and how long it lasts."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from ssl_asr.audio import files
from ssl_asr.audio.samples import AudioError
from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.files import PathLike
from ssl_asr.core.log import list_problems, progress_bar
from ssl_asr.core.machine import usable_cores
from ssl_asr.data.corpus import Corpus, Utterance
from ssl_asr.data.recognising import read_corpus

_ROUNDING_SECONDS = 0.5  # manifests round their durations, some to whole seconds
_FILES_AT_A_TIME = 256


def measure_each(utterances: list[Utterance], decode: bool = False) -> list[Utterance | Problem]:
    """Each utterance with its true duration, or the reason why its audio is unusable."""
    if not utterances:
        return []
    paths = list(dict.fromkeys(utterance.audio for utterance in utterances))
    lengths: dict[str, float | AudioError] = {}
    pool = ThreadPoolExecutor(min(16, usable_cores()))
    with pool, progress_bar("checking audio") as show:
        for first in range(0, len(paths), _FILES_AT_A_TIME):
            some = paths[first : first + _FILES_AT_A_TIME]
            lengths.update(zip(some, pool.map(partial(_measure, decode=decode), some), strict=True))
            show(len(lengths) / len(paths), "")
    return [_fit_or_explain(utterance, lengths[utterance.audio]) for utterance in utterances]


def measured(corpus: Corpus, decode: bool = False) -> Corpus:
    results = measure_each(corpus.utterances, decode)
    utterances = [result for result in results if isinstance(result, Utterance)]
    return Corpus(
        corpus.name, utterances, corpus.problems + [r for r in results if isinstance(r, Problem)], corpus.set_aside
    )


def read_recordings(audio: Iterable[PathLike]) -> tuple[list[Utterance], list[Problem]]:
    """Each once, with an id of its own."""
    corpora = [measured(read_corpus(data)) for data in audio]
    problems = [problem for corpus in corpora for problem in corpus.problems]
    found = {
        (os.path.realpath(u.audio), u.offset, u.duration, u.channel): u for corpus in corpora for u in corpus.utterances
    }
    if not found:
        raise UserError(f"no audio can be read:\n{list_problems(problems)}" if problems else "no audio was given")
    return Corpus("", list(found.values())).with_distinct_ids().utterances, problems


def measure_one(utterance: Utterance) -> Utterance:
    """With its true duration."""
    return _fit(utterance, _measure(utterance.audio, decode=False))


def _measure(audio: str, decode: bool) -> float | AudioError:
    path = Path(audio)
    try:
        seconds = files.measure(path)
        if decode:
            files.verify(path, 0.0, seconds)
    except AudioError as error:
        return error
    except OSError as error:
        return AudioError(f"cannot be read ({error.strerror})")
    return seconds if seconds > 0 else AudioError("has no samples")


def _fit_or_explain(utterance: Utterance, length: float | AudioError) -> Utterance | Problem:
    try:
        return _fit(utterance, length)
    except AudioError as error:
        return utterance.problem(str(error))


def _fit(utterance: Utterance, length: float | AudioError) -> Utterance:
    if isinstance(length, AudioError):
        raise length
    left = length - utterance.offset
    if left <= 0 or utterance.duration > left + _ROUNDING_SECONDS:
        end = utterance.offset + utterance.duration
        raise AudioError(f"lasts {length:.2f} s, but this line reaches {end:.2f} s")
    whole = not utterance.duration or (utterance.start is None and utterance.duration >= left - _ROUNDING_SECONDS)
    return utterance._replace(duration=left if whole else min(left, utterance.duration), unchecked=False)
