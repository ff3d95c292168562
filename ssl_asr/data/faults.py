"""What can be read, and would still ruin a run."""

import hashlib
import os
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from statistics import median
from typing import NamedTuple

import numpy as np

from ssl_asr.audio import files
from ssl_asr.audio.samples import AudioError
from ssl_asr.core.errors import Problem
from ssl_asr.core.log import progress_bar
from ssl_asr.core.machine import usable_cores
from ssl_asr.data.corpus import Corpus, Utterance, total_seconds
from ssl_asr.data.splits import Reserved

_BLOCK_SECONDS = 120
_SILENT_PEAK = 10 ** (-66 / 20)
_CLIPPED_FROM, _MOST_CLIPPED = 0.98, 0.005  # of full scale, and of the samples
_RATE_FACTOR, _SLACK_SECONDS, _FEWEST_FOR_A_RATE = 2.2, 2.0, 8
_RARE_SCRIPT = 0.02  # of the letters
_SHORTEST_TELLING_SENTENCE = 4  # words: shorter ones recur by chance
_AS_ONE = {"HIRAGANA": "CJK", "KATAKANA": "CJK", "KATAKANA-HIRAGANA": "CJK", "IDEOGRAPHIC": "CJK", "HALFWIDTH": "CJK"}
_BORROWED_BY_LATIN = set("βθχγεφλ")  # by phonetic spellings


class Sound(NamedTuple):
    digest: bytes = b""
    fault: str | None = None
    is_readable: bool = True


def listen(utterances: Sequence[Utterance]) -> list[Sound]:
    sounds, done, total = list[Sound](), 0.0, total_seconds(utterances)
    with ThreadPoolExecutor(usable_cores()) as pool, progress_bar("listening") as show:
        for first in range(0, len(utterances), 64):
            sounds += pool.map(_sound, some := utterances[first : first + 64])
            show((done := done + total_seconds(some)) / total, "")
    return sounds


def _sound(one: Utterance) -> Sound:
    digest, peak, clipped, count = hashlib.blake2b(digest_size=12), 0.0, 0, 0
    try:
        for start in range(0, int(one.duration - 0.5) + 1, _BLOCK_SECONDS):
            samples = files.read(one.path, one.offset + start, min(_BLOCK_SECONDS, one.duration - start), one.channel)
            digest.update(samples.tobytes())
            peak = max(peak, float(np.ptp(samples)) / 2 if len(samples) else 0.0)
            clipped, count = clipped + int((np.abs(samples) >= _CLIPPED_FROM).sum()), count + len(samples)
    except AudioError as error:
        return Sound(fault=str(error), is_readable=False)
    if peak < _SILENT_PEAK:
        return Sound(fault="is silent")
    return Sound(
        digest.digest(),
        f"is clipped in {clipped / count:.1%} of its samples" if clipped > _MOST_CLIPPED * count else None,
    )


def place(one: Utterance) -> str:
    return f"line {one.line}" if one.line else f"{one.id!r}"


def duplicates(utterances: Sequence[Utterance], sounds: Sequence[Sound]) -> Iterator[Problem]:
    firsts: dict[object, Utterance] = {}
    for one, sound in zip(utterances, sounds, strict=True):
        key = sound.digest or (os.path.realpath(one.audio), round(one.offset, 2), round(one.duration, 2), one.channel)
        if (first := firsts.setdefault(key, one)) is not one:
            yield one.problem(
                f"is a duplicate of {place(first)}{', with another transcript' * (one.text != first.text)}"
            )


def odd_rates(utterances: Sequence[Utterance]) -> Iterator[Problem]:
    """Against the corpus's own speed of speech, which depends on the script."""
    spoken = [one for one in utterances if one.text]
    if len(spoken) < _FEWEST_FOR_A_RATE:
        return
    usual = median(len(one.text or "") / one.duration for one in spoken)
    for one in spoken:
        expected = (size := len(one.text or "")) / usual
        is_long = expected > _RATE_FACTOR * one.duration + _SLACK_SECONDS / 4
        if is_long or one.duration > _RATE_FACTOR * expected + _SLACK_SECONDS:
            yield one.problem(
                f"has a transcript too {'long' if is_long else 'short'} for its audio: {size} characters in "
                f"{one.duration:.1f} s, where about {usual * one.duration:.0f} are usual"
            )


@cache
def _script(character: str) -> str | None:
    if unicodedata.category(character) not in ("Ll", "Lu", "Lo"):
        return None
    name = unicodedata.name(character, "?").split()[0]
    return _AS_ONE.get(name, name)


def stray_characters(utterances: Sequence[Utterance], declared: str) -> Iterator[Problem]:
    """In normalised text."""
    counts, scripts = Counter("".join(one.text or "" for one in utterances)), Counter[str | None]()
    for character, count in counts.items():
        scripts[_script(character)] += count
    letters = scripts.total() - scripts[None]

    def is_stray(character: str) -> bool:
        if script := _script(character):
            return scripts[script] < _RARE_SCRIPT * letters
        return (
            unicodedata.category(character)[0] in "NSPC"
            and character != "'"
            and counts[character] < _RARE_SCRIPT * letters
        )

    stray = set(filter(is_stray, counts)) - set(declared)
    for one in utterances:
        mixed = (word for word in (one.text or "").split() if not word.isascii() and _mixes_scripts(word, declared))
        if word := next(mixed, None):
            yield one.problem(f"has a word of mixed scripts: {word[:40]!r}")
        elif found := stray.intersection(one.text or ""):
            yield one.problem(
                f"has stray characters, which the model would have to learn: {' '.join(map(repr, sorted(found)))}"
            )


def _mixes_scripts(word: str, declared: str) -> bool:
    scripts = {_script(c) for c in word if c not in declared and c not in _BORROWED_BY_LATIN}
    return len(scripts & {"LATIN", "CYRILLIC", "GREEK"}) > 1


def shared(one: Corpus, other: Corpus, digests: dict[Utterance, bytes]) -> Iterator[Problem]:
    """What `other` has of `one`, so that a score on it would flatter."""
    reserved, heard = Reserved(one.utterances), {digests.get(u) for u in one.utterances} - {None, b""}
    sentences = {u.text for u in one.utterances if len((u.text or "").split()) >= _SHORTEST_TELLING_SENTENCE}
    for utterance in other.utterances:
        if digests.get(utterance) in heard or not any(reserved.outside([utterance], trim=False)):
            yield utterance.problem(f"is audio that is shared with {one.name}")
        elif utterance.text in sentences:
            yield utterance.problem(f"has a sentence that is shared with {one.name}")
    if speakers := sorted(
        {u.speaker or "" for u in one.utterances} & {u.speaker or "" for u in other.utterances} - {""}
    ):
        yield Problem(
            other.name,
            None,
            f"{len(speakers)} speakers are shared with {one.name}: {', '.join(map(repr, speakers[:8]))}",
        )
