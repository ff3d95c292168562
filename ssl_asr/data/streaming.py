"""A training corpus of any size, a block of utterances at a time."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ssl_asr.core.errors import Problem
from ssl_asr.core.files import PathLike, read_lines
from ssl_asr.core.log import list_problems, log
from ssl_asr.data.checks import accept
from ssl_asr.data.corpus import Corpus
from ssl_asr.data.manifest import read_rows, stream_manifest
from ssl_asr.data.reading import measured
from ssl_asr.data.recognising import is_own_manifest, read_corpus

#: From a longer manifest, durations are taken on trust: opening a million files would take many minutes.
MOST_LINES_CHECKED = 50_000
_SAMPLE_SPACING, _SAMPLE_SIZE = 128, 500
_BLOCK = 512  # few enough to be gone before the garbage collector takes them for lasting objects


def named_languages(data: PathLike) -> set[str]:
    """Those that its entries name. Of a long manifest, the first lines decide."""
    if not is_own_manifest(data):
        return {one.language for one in read_corpus(data).utterances if one.language}
    return {
        row.language for _, row in islice(read_rows(Path(data).expanduser(), []), MOST_LINES_CHECKED) if row.language
    }


def measured_blocks(data: PathLike, max_bad_share: float, transcribed: bool) -> Iterator[Corpus]:
    """Each block has its own problems. Every utterance has a duration, though it may be `unchecked`."""
    path, problems = Path(data).expanduser(), list[Problem]()
    if is_own_manifest(path) and any(islice(read_lines(path), MOST_LINES_CHECKED, None)):
        utterances = stream_manifest(path, problems)
    else:
        if (whole := read_corpus(data, transcribed)).set_aside:
            log.info("%s: these turns are left out:\n%s", data, list_problems(whole.set_aside))
        # In a folder, any number of recordings may have no transcript yet. A listing's line should have one.
        wanted = [one for one in whole.utterances if one.text is not None or one.manifest]
        if transcribed and 0 < len(wanted) < len(whole.utterances):
            log.info(
                "%s: %d recordings have no transcript, and are not used", data, len(whole.utterances) - len(wanted)
            )
            whole.utterances = wanted
        if len(whole.utterances) <= MOST_LINES_CHECKED:
            yield measured(whole)
            return
        utterances, problems = (one._replace(unchecked=True) for one in whole.utterances), whole.problems
    log.info("%s is long, so where it gives durations, only a sample of its files is opened before training", path)
    sample = []
    while (block := list(islice(utterances, _BLOCK))) or problems:
        stated = [one for one in block if one.duration]
        sample += stated[::_SAMPLE_SPACING]
        corpus = measured(Corpus(str(path), [one for one in block if not one.duration], problems.copy()))
        problems.clear()
        yield Corpus(corpus.name, stated + corpus.utterances, corpus.problems)
    checked = measured(Corpus(f"a sample of {path}", sample[:: len(sample) // _SAMPLE_SIZE + 1]))
    if sample:
        accept(checked.name, len(checked.utterances), checked.problems, max_bad_share)
