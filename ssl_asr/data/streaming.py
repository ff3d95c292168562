"""A training corpus of any size, a block of utterances at a time."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ssl_asr.core.errors import Problem
from ssl_asr.core.files import PathLike, read_lines
from ssl_asr.core.log import log
from ssl_asr.data.checks import accept
from ssl_asr.data.corpus import Corpus
from ssl_asr.data.manifest import read_rows, stream_manifest
from ssl_asr.data.reading import is_audio_file, measured, read_corpus

#: From a longer manifest, durations are taken on trust: opening a million files would take many minutes.
MOST_LINES_CHECKED = 50_000
_SAMPLE_SPACING, _SAMPLE_SIZE = 128, 500
_BLOCK = 512  # few enough to be gone before the garbage collector takes them for lasting objects


def _is_manifest(path: Path) -> bool:
    return path.is_file() and not is_audio_file(path)


def _is_long_manifest(path: Path) -> bool:
    return _is_manifest(path) and any(islice(read_lines(path), MOST_LINES_CHECKED, None))


def named_languages(data: PathLike) -> set[str]:
    """Those that a manifest's lines name. Of a long one, the first lines decide."""
    path = Path(data).expanduser()
    rows = islice(read_rows(path, []), MOST_LINES_CHECKED) if _is_manifest(path) else ()
    return {row.language for _, row in rows if row.language}


def measured_blocks(data: PathLike, max_bad_share: float) -> Iterator[Corpus]:
    """Each block has its own problems. Every utterance has a duration, though it may be `unchecked`."""
    path = Path(data).expanduser()
    if not _is_long_manifest(path):
        yield measured(read_corpus(path))
        return
    log.info("%s is long, so only a sample of its files is opened before training", path)
    problems: list[Problem] = []
    utterances, sample = stream_manifest(path, problems), []
    while (block := list(islice(utterances, _BLOCK))) or problems:
        stated = [one for one in block if one.duration]
        sample += stated[::_SAMPLE_SPACING]
        corpus = measured(Corpus(str(path), [one for one in block if not one.duration], problems.copy()))
        problems.clear()
        yield Corpus(corpus.name, stated + corpus.utterances, corpus.problems)
    checked = measured(Corpus(f"a sample of {path}", sample[:: len(sample) // _SAMPLE_SIZE + 1]))
    if sample:
        accept(checked.name, len(checked.utterances), checked.problems, max_bad_share)
