"""The audio that teachers label: never a dev or test set's, and in spans that a student can learn from."""

import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ssl_asr.audio.pauses import CuttingConfig
from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.files import PathLike
from ssl_asr.core.log import progress_bar
from ssl_asr.data.address import Address
from ssl_asr.data.corpus import Utterance, total_seconds
from ssl_asr.data.manifest import MANIFEST_SUFFIXES
from ssl_asr.data.recognising import read_corpus
from ssl_asr.data.speech import find_speech

Span = tuple[float, float]  # a start and a duration

SHORTEST, LONGEST = 5.0, 15.0
_LONGEST_PAUSE = 2.0  # within a span
_LISTINGS = *MANIFEST_SUFFIXES, ".csv", ".tsv"
_HELD_OUT_NAME = re.compile(r"(?<![a-z])(dev|test|valid|validation|eval)(?![a-z])", re.IGNORECASE)


def held_out_nearby(audio: Sequence[PathLike]) -> list[Path]:
    """Lists that are named as dev or test sets, in or beside what was given, and were not given themselves."""
    given = [Address.of(one).resolved().path for one in audio]
    folders = {
        folder for path in given for folder in (path, path.parent) if os.access(folder, os.R_OK) and folder.is_dir()
    }
    files = {file for folder in folders for file in folder.iterdir() if file.suffix.lower() in _LISTINGS}
    return sorted(file for file in files - set(given) if _HELD_OUT_NAME.search(file.stem) and _names_audio(file))


def _names_audio(path: Path) -> bool:
    """In lines that people transcribed."""
    try:
        return any(one.text and not one.labelled_by for one in read_corpus(path).utterances)
    except UserError:
        return False


def cut_for_teachers(
    utterances: Sequence[Utterance], at_random: bool, seed: int, folder: Path
) -> tuple[list[Utterance], list[Problem]]:
    """An utterance that is short enough stays as it is. A longer one gives way to spans of its speech."""
    long = [one for one in utterances if one.duration > LONGEST]
    config = (
        CuttingConfig(min_pause=_LONGEST_PAUSE, max_seconds=1e9)
        if at_random
        else CuttingConfig(min_pause=0.2, max_seconds=LONGEST)
    )
    problems: list[Problem] = []
    spans, done, total = {}, 0.0, total_seconds(long)
    with progress_bar("finding speech") as show:
        for one, found, problem in find_speech(long, config, folder):
            generator = np.random.default_rng([seed, zlib.crc32(one.id.encode(errors="replace"))])
            cut = _at_random(found, generator) if at_random else _gathered(found)
            spans[one] = [one.span(number, *span) for number, span in enumerate(cut, 1)]
            problems += filter(None, [problem])
            show((done := done + one.duration) / total, "")
    return [span for one in utterances for span in spans.get(one, [one])], problems


def _gathered(spans: Iterable[Span]) -> list[Span]:
    """Neighbours join while one of them is short, and they fit."""
    gathered: list[Span] = []
    for start, duration in spans:
        first, length = gathered[-1] if gathered else (-np.inf, 0.0)
        fits = start + duration - first <= LONGEST and start - first - length <= _LONGEST_PAUSE
        if fits and (length < 2 * SHORTEST or duration < SHORTEST):
            gathered[-1] = first, start + duration - first
        else:
            gathered.append((start, duration))
    return gathered


def _at_random(spans: Iterable[Span], generator: np.random.Generator) -> Iterator[Span]:
    """As in Doutre et al. 2021: a student so learns to start in mid-sentence."""
    for start, left in spans:
        while left > LONGEST:
            yield start, (duration := generator.uniform(SHORTEST, min(LONGEST, left - SHORTEST)))
            start, left = start + duration, left - duration
        yield start, left
