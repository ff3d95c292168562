"""From a DATA argument to its utterances, in whichever layout they come."""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from ssl_asr.audio.files import SUFFIXES
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike, plain_suffix, read_lines
from ssl_asr.core.hub import dataset_files, download, hub_path
from ssl_asr.core.log import list_problems
from ssl_asr.core.shards import SHARD_SUFFIXES
from ssl_asr.data.address import Address, must_choose
from ssl_asr.data.corpus import Corpus, Utterance
from ssl_asr.data.layouts.annotations import ANNOTATION_SUFFIXES, read_annotation
from ssl_asr.data.layouts.folders import audio_alone, files_below, with_transcripts
from ssl_asr.data.layouts.kaldi import read_kaldi
from ssl_asr.data.layouts.lhotse import is_lhotse, read_lhotse
from ssl_asr.data.layouts.shards import of_one_split, read_shards
from ssl_asr.data.layouts.tables import TABLE_SUFFIXES, read_table
from ssl_asr.data.manifest import MANIFEST_SUFFIXES, read_manifest

_INDEX = re.compile(r"(metadata\.(csv|tsv|jsonl|parquet)|\w*cuts[\w.-]*\.jsonl?(\.gz)?)", re.IGNORECASE)
_COMMON_VOICE = "train", "dev", "test", "validated", "other", "invalidated"
_KALDI = "wav.scp", "segments", "text"


def read_corpus(data: PathLike, transcribed: bool = False) -> Corpus:
    """The audio is not checked. Only if it is to be `transcribed` do files beside a recording cut it into turns."""
    address = Address.of(data)
    if not address.path.exists():
        corpus = _read_from_hub(address, transcribed)
    else:
        corpus = (_read_folder if address.path.is_dir() else _read_file)(address, transcribed)
    if not corpus.utterances:
        expected = 'a manifest has a line such as {"audio": "a.wav", "text": "hello"} for each'
        found = list_problems([*corpus.problems, *corpus.set_aside])
        raise UserError(f"{address}: no utterances{f'; {expected}' * is_own_manifest(data)}\n{found}".rstrip())
    return replace(corpus, name=str(address))


def is_own_manifest(data: PathLike) -> bool:
    """JSON Lines with a line for each utterance, which can be read as a stream."""
    path = Path(data).expanduser()
    return path.is_file() and plain_suffix(path) in MANIFEST_SUFFIXES and not is_lhotse(path)


def _read_file(address: Address, transcribed: bool) -> Corpus:
    path, choices, suffix = address.path, address.choices, plain_suffix(address.path)
    if path.name in _KALDI and path.with_name("wav.scp").is_file():
        return read_kaldi(path.parent)
    if suffix in MANIFEST_SUFFIXES or (
        suffix == ".txt" and any(line[:2] == '{"' for _, line in islice(read_lines(path), 1))
    ):
        return read_lhotse(path) if is_lhotse(path) else read_manifest(path, choices)
    if suffix in TABLE_SUFFIXES:
        return read_table(address, transcribed)
    if suffix in ANNOTATION_SUFFIXES:
        return read_annotation(path, choices)
    if suffix in SHARD_SUFFIXES or suffix == ".tgz":
        if path.suffix.lower() not in SHARD_SUFFIXES:
            raise UserError(f"{path}: a compressed shard cannot be read in any order; unpack it, or gunzip it")
        return read_shards([str(path)], str(path), choices)
    if suffix in (".xlsx", ".xls", ".ods"):
        raise UserError(f"{path}: save this spreadsheet as CSV in UTF-8")
    alone = Corpus(str(path), [Utterance(path.stem, str(path))])
    if not transcribed:
        return alone
    return with_transcripts(alone, sorted(path.parent.glob(f"{glob.escape(path.stem)}.*")), choices, linking=False)


def _read_folder(address: Address, transcribed: bool) -> Corpus:
    top, choices = address.path, address.choices
    if (top / "wav.scp").is_file():
        return read_kaldi(top)
    files = list(files_below(top))
    audio = audio_alone(top, files)
    indexed = transcribed or choices or not audio.utterances or (top / "clips").is_dir()
    if indexed and (indexes := _indexes(top, files, choices)):
        corpus = Corpus(str(top))
        for index in indexes:
            corpus.add(_read_file(Address(Path(index), choices), transcribed))
        return corpus.with_distinct_ids()
    shards = [
        str(file) for file in files if file.suffix.lower() in SHARD_SUFFIXES and not file.name.startswith("cache-")
    ]
    if shards and not audio.utterances:
        return read_shards(of_one_split(shards, str(top), choices), str(top), choices)
    if "split" in choices:
        files = list(map(Path, of_one_split(list(map(str, files)), str(top), choices)))
        audio = audio_alone(top, files)
    corpus = with_transcripts(audio, files, choices) if transcribed else audio
    if not (corpus.utterances or corpus.problems):
        raise UserError(f"{top}: no audio files in this folder or below it")
    if transcribed and all(one.text is None for one in corpus.utterances):
        tables = [file for file in files if file.parent == top and file.suffix.lower() in (".csv", ".tsv", ".jsonl")]
        if len(tables) == 1:
            with suppress(UserError):
                return _read_file(Address(tables[0], choices), transcribed)
    return corpus


def _indexes(top: Path, files: Sequence[Path], choices: Mapping[str, str]) -> list[str]:
    """The files that list a corpus, where its layout names them."""
    if (top / "clips").is_dir() and (tables := [n for n in _COMMON_VOICE if (top / f"{n}.tsv").is_file()]):
        wanted = choices.get("split", tables[0] if len(tables) == 1 else "").lower()
        if wanted not in tables:
            raise must_choose(top, "Common Voice has several splits", "split", tables)
        return [str(top / f"{wanted}.tsv")]
    found = [str(file) for file in files if _INDEX.fullmatch(file.name) or file.name == "wav.scp"]
    return of_one_split(found, str(top), choices) if found else []


def _read_from_hub(address: Address, transcribed: bool) -> Corpus:
    """Shards stay on the hub. Loose files are downloaded."""
    given = str(address.path)
    is_id = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", given) and not (
        os.path.exists(given.partition("/")[0]) or _is_file_name(given)
    )
    if not (url := f"hf://datasets/{given}" if is_id else hub_path(given)):
        raise UserError(f"{given}: no such file or folder")
    failure = "no such file or folder, and the hub has no such dataset" if is_id else "the hub did not give it"
    files = dataset_files(url, failure)
    if shards := [f for f in files if f.lower().endswith((".parquet", ".tar")) and not f.endswith("/metadata.parquet")]:
        return read_shards(of_one_split(shards, url, address.choices), url, address.choices)
    owner, name, *inside = url.removeprefix("hf://datasets/").split("/")
    folder = download(f"{owner}/{name}", ["*"], failure, "dataset")
    return read_corpus(str(Address(folder.joinpath(*inside), address.choices)), transcribed)


def _is_file_name(name: str) -> bool:
    return plain_suffix(Path(name)) in (
        *MANIFEST_SUFFIXES,
        *TABLE_SUFFIXES,
        *ANNOTATION_SUFFIXES,
        *SHARD_SUFFIXES,
        *SUFFIXES,
    )
