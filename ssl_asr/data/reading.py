"""From a DATA argument to utterances whose audio is known to be there."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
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
from ssl_asr.data.manifest import MANIFEST_SUFFIXES, Row, name_rows, read_manifest

_OTHER_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_ROUNDING_SECONDS = 0.5  # manifests round their durations, some to whole seconds
_FILES_AT_A_TIME = 256


def is_audio_file(path: Path) -> bool:
    return not path.is_dir() and path.suffix.lower() not in MANIFEST_SUFFIXES + _OTHER_TEXT_SUFFIXES


def read_corpus(data: PathLike) -> Corpus:
    """A manifest, a folder of audio or one audio file. The audio is not opened."""
    path = Path(data).expanduser()
    if not path.exists():
        raise UserError(f"{path}: no such file or folder")
    if is_audio_file(path):
        return Corpus(str(path), [Utterance(path.stem, str(path))])
    if path.is_dir():
        found = list(_audio_files(path, set()))
        if not found:
            raise UserError(f"{path}: no audio files in this folder or below it")
        names = name_rows(Row.model_construct(audio=str(file.relative_to(path))) for file in found)
        return Corpus(str(path), [Utterance(name, str(file)) for name, file in zip(names, found, strict=True)])
    corpus = read_manifest(path)
    if not corpus.utterances:
        expected = 'a manifest has a line such as {"audio": "a.wav", "text": "hello"} for each'
        raise UserError(f"{path}: no utterances; {expected}\n{list_problems(corpus.problems)}".rstrip())
    return corpus


def _audio_files(top: Path, visited: set[str]) -> Iterator[Path]:
    """Sorted, without hidden entries, and through links to folders, once each."""
    for folder, subfolders, names in os.walk(top, followlinks=True, onerror=_refuse_folder):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        paths = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from (path for path in paths if path.suffix.lower() in files.SUFFIXES)


def _refuse_folder(error: OSError) -> None:
    raise UserError(f"{error.filename}: {error.strerror}")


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
    return Corpus(corpus.name, utterances, corpus.problems + [r for r in results if isinstance(r, Problem)])


def read_recordings(audio: Iterable[PathLike]) -> tuple[list[Utterance], list[Problem]]:
    """Each once, with an id of its own."""
    corpora = [measured(read_corpus(data)) for data in audio]
    problems = [problem for corpus in corpora for problem in corpus.problems]
    found = {(os.path.realpath(u.audio), u.offset, u.duration): u for corpus in corpora for u in corpus.utterances}
    if not found:
        raise UserError(f"no audio can be read:\n{list_problems(problems)}" if problems else "no audio was given")
    uses = Counter(one.id for one in found.values())
    return [
        one._replace(id=f"{one.id}-{n}") if uses[one.id] > 1 else one for n, one in enumerate(found.values(), 1)
    ], problems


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
