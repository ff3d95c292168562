"""What a folder holds: audio alone, audio with transcripts beside it, shards, or a corpus with an index."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ssl_asr.audio.files import SUFFIXES
from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.files import read_lines
from ssl_asr.data.address import MustChoose, must_choose
from ssl_asr.data.corpus import Corpus, Utterance
from ssl_asr.data.layouts.annotations import ANNOTATION_SUFFIXES, read_annotation
from ssl_asr.data.manifest import Row, name_rows

_BESIDE = (*ANNOTATION_SUFFIXES, ".lab", ".txt")  # the first that a recording has is taken
_TIMED_LABEL = re.compile(r"[\d.]+\s+(?:\d+\.\d+|\d{4,})\s+(.*)")


def files_below(top: Path) -> Iterator[Path]:
    """Sorted, without hidden entries, and through links to folders, once each."""
    visited = set()
    for folder, subfolders, names in os.walk(top, followlinks=True, onerror=_refuse_folder):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def _refuse_folder(error: OSError) -> None:
    raise UserError(f"{error.filename}: {error.strerror}")


def audio_alone(top: Path, files: Sequence[Path]) -> Corpus:
    found = [file for file in files if file.suffix.lower() in SUFFIXES]
    names = name_rows(Row.model_construct(audio=str(file.relative_to(top))) for file in found)
    return Corpus(str(top), [Utterance(name, str(file)) for name, file in zip(names, found, strict=True)])


def with_transcripts(audio: Corpus, files: Sequence[Path], choices: Mapping[str, str], linking: bool = True) -> Corpus:
    """Adds those that lie beside the recordings. With `linking`, ELAN files under any name count too."""
    corpus, beside, listed = Corpus(audio.name), _by_stem(files), _librispeech(files)
    used: set[Path] = set()
    bare = []
    for one in sorted(audio.utterances, key=lambda one: one.path.suffix.lower() != ".wav"):
        own = _best(beside.get(one.path.with_suffix(""), []), choices)
        if own is None:
            bare.append(one._replace(**listed.get(one.path.with_suffix(""), {})))
        elif own not in used:  # or else this is the same recording in another format
            used.add(own)
            corpus.add(_transcribed(one.path, own, choices, one))
    for file in files if linking else ():
        if file.suffix.lower() == ".eaf" and file not in used and choices.get("kind", "eaf").lower() == "eaf":
            corpus.add(_transcribed(None, file, choices, None))
    described = {os.path.realpath(one.audio) for one in corpus.utterances}
    corpus.utterances += [one for one in bare if not described or os.path.realpath(one.audio) not in described]
    order = {one.audio: number for number, one in enumerate(audio.utterances)}
    corpus.utterances.sort(key=lambda one: order.get(one.audio, len(order)))
    return corpus.with_distinct_ids()


def _by_stem(files: Sequence[Path]) -> dict[Path, list[Path]]:
    found, recordings = defaultdict(list), {file.with_suffix("") for file in files if file.suffix.lower() in SUFFIXES}
    for file in files:
        if file.suffix.lower() in _BESIDE:
            found[stem := file.with_suffix("")].append(file)
            if stem.suffix and stem not in recordings:  # as in talk.en.srt, talk.wav.txt or 1_2.normalized.txt
                found[stem.with_suffix("")].append(file)
    return found


def _best(files: Sequence[Path], choices: Mapping[str, str]) -> Path | None:
    if wanted := choices.get("kind"):
        files = [file for file in files if file.name.lower().endswith(f".{wanted.lower()}")]
    ranks = [(_BESIDE.index(file.suffix.lower()), len(file.suffixes)) for file in files]
    best = [file for file, rank in zip(files, ranks, strict=True) if rank == min(ranks)]
    if len(best) > 1:
        kinds = ("".join(file.suffixes[-2:])[1:] for file in best)
        raise must_choose(best[0].with_suffix("").with_suffix(""), "it has several transcripts", "kind", kinds)
    return best[0] if best else None


def _transcribed(audio: Path | None, file: Path, choices: Mapping[str, str], whole: Utterance | None) -> Corpus:
    try:
        if whole is None or file.suffix.lower() in ANNOTATION_SUFFIXES:
            return read_annotation(file, choices, audio)
        return Corpus(str(file), [whole.with_text(_plain_text(file))])
    except MustChoose:
        raise
    except UserError as error:
        return Corpus(str(file), [], [Problem(str(file), None, str(error).removeprefix(f"{file}:").strip())])


def _plain_text(file: Path) -> str:
    """Without any times in front of its lines, as HTK and TIMIT have them."""
    lines = [line.strip() for _, line in read_lines(file) if line.strip()]
    if any("\0" in line for line in lines):
        raise UserError(f"{file}: this is not UTF-8 text; save the file as UTF-8")
    timed = [found[1] for line in lines if (found := _TIMED_LABEL.fullmatch(line))]
    # One line alone may be spoken numbers, unless it starts at zero.
    is_timed = len(timed) == len(lines) and (len(lines) > 1 or re.match(r"0[\s.]", "".join(lines)))
    return " ".join(timed if is_timed else lines)


def _librispeech(files: Sequence[Path]) -> dict[Path, dict[str, Any]]:
    listed = {}
    for file in (file for file in files if file.name.endswith(".trans.txt")):
        for words in (line.split(maxsplit=1) for _, line in read_lines(file)):
            if len(words) == 2:
                listed[file.parent / words[0]] = {"text": words[1], "speaker": words[0].partition("-")[0]}
    return listed
