"""Hugging Face datasets and WebDataset: Parquet, Arrow and tar files that hold the audio itself."""

import json
import os
import re
import tarfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ssl_asr.audio.files import SUFFIXES
from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.hub import hub_path
from ssl_asr.core.log import progress_bar
from ssl_asr.core.shards import arrow_table, member_path, open_shard
from ssl_asr.data.address import must_choose
from ssl_asr.data.corpus import Corpus
from ssl_asr.data.layouts.columns import Columns
from ssl_asr.data.layouts.finding import Finder
from ssl_asr.data.manifest import corpus_of

Entry = tuple[Columns, dict[str, Any]]

_SPLIT = re.compile(r"(?<![a-z])(train|validation|validated|invalidated|valid|dev|test|eval|other)(?![a-z])")
_MOST_TEXT_BYTES = 10_000_000


def of_one_split(files: Sequence[str], top: str, choices: Mapping[str, str]) -> list[str]:
    """Splits are never mixed unasked, nor a dataset's subsets. The choice is any part of the paths, with * for any."""
    names = {file: file.removeprefix(top).lower() for file in files}
    splits = {file: found[-1] if (found := _SPLIT.findall(name)) else "" for file, name in names.items()}
    named, wanted = sorted(set(splits.values()) - {""}), choices.get("split", "").lower()
    if not wanted and len(named) > 1:
        raise must_choose(top, "it has several splits", "split", named)
    part = re.compile(rf"(?<![a-z]){'.*'.join(map(re.escape, wanted.split('*')))}(?![a-z])")
    if not (chosen := [file for file in files if part.search(names[file])]):
        raise must_choose(top, f"there is no split {wanted!r}", "split", named)
    folders = {os.path.dirname(names[file]).strip("/"): splits[file] for file in chosen if file.endswith(".parquet")}
    if len(folders) > 1 and "*" not in wanted:
        subsets = (folder if split in folder else f"{folder}/{split}" for folder, split in folders.items())
        raise must_choose(top, "it has several subsets", "split", [*subsets, "/".join(filter(None, ["*", wanted]))])
    return chosen


def read_shards(shards: Sequence[str], name: str, choices: Mapping[str, str]) -> Corpus:
    corpus = Corpus(name)
    with progress_bar("listing shards") as show:
        for count, shard in enumerate(shards, 1):
            problems: list[Problem] = []
            try:
                entries = list(
                    _tar_entries(shard, choices) if shard.lower().endswith(".tar") else _table_entries(shard, choices)
                )
            except UserError:
                raise
            except Exception as error:  # Arrow's, tarfile's, the hub client's or the system's
                raise UserError(f"{shard}: cannot be read ({str(error).splitlines()[0]})") from None
            corpus.add(corpus_of(enumerate(entries, 1), lambda entry: entry[0](entry[1]), shard, problems, str))
            show(count / len(shards), "")
    return corpus.with_distinct_ids()


def _table_entries(shard: str, choices: Mapping[str, str]) -> Iterator[Entry]:
    """Reads every column but the audio itself."""
    from pyarrow import parquet

    if shard.lower().endswith(".arrow"):
        columns, wanted = _columns((table := arrow_table(shard)).schema, choices, shard)
        rows = table.flatten().select(wanted).to_pylist() if wanted else [{}] * len(table)
        yield from _entries(columns, rows, shard, 0)
        return
    with open_shard(shard) as file:
        table = parquet.ParquetFile(file)
        columns, wanted = _columns(table.schema_arrow, choices, shard)
        for group in range(table.num_row_groups):
            yield from _entries(columns, table.read_row_group(group, wanted).flatten().to_pylist(), shard, group)


def _columns(schema: Any, choices: Mapping[str, str], shard: str) -> tuple[Columns, list[str]]:
    from pyarrow import types

    audio = [f.name for f in schema if types.is_struct(f.type) and f.type.get_field_index("bytes") >= 0]
    columns = Columns(schema.names, ({"audio": audio[0]} if len(audio) == 1 else {}) | dict(choices), shard)
    if "audio" not in columns.picked:
        raise must_choose(shard, "no column is named as the audio", "audio", audio or schema.names)
    name = columns.picked["audio"]
    kind = schema.field(name).type
    if types.is_nested(kind) and name not in audio:
        raise UserError(f"{shard}: the column {name!r} holds decoded samples; cast it to `datasets.Audio` first")
    own = [f"{name}.path"] * (kind.get_field_index("path") >= 0) if name in audio else [name] * ("string" in str(kind))
    return columns, [*own, *(other for other in columns.picked.values() if other != name)]


def _entries(columns: Columns, rows: list[dict[str, Any]], shard: str, group: int) -> Iterator[Entry]:
    name, find = columns.picked["audio"], Finder(Path(shard).parent)
    for number, row in enumerate(rows):
        if name in row:  # a path, and no audio
            yield columns, row | {name: row[name] and find(row[name])}
        else:
            called = row.get(f"{name}.path") or f"{Path(shard).stem}-{group}-{number}"
            is_outside = os.path.isabs(called) and not hub_path(shard) and os.path.isfile(called)
            yield columns, row | {name: called if is_outside else member_path(shard, called, name, group, number)}


def _tar_entries(shard: str, choices: Mapping[str, str]) -> Iterator[Entry]:
    """The files of a sample are named alike up to their first dot."""
    samples: dict[str, dict[str, Any]] = defaultdict(dict)
    with open_shard(shard) as file, tarfile.open(fileobj=file, mode="r:") as archive:
        for member in archive:
            folder, name = os.path.split(member.name)
            key, _, kind = name.partition(".")
            if not (key and member.isreg()):
                continue
            sample, suffix = samples[f"{folder}/{key}"], os.path.splitext(name)[1].lower()
            if suffix in SUFFIXES:
                sample["audio"] = member_path(shard, name, member.offset_data, member.size)
            elif suffix in (".json", ".txt", ".text") and member.size < _MOST_TEXT_BYTES:
                text = (archive.extractfile(member) or file).read().decode("utf-8-sig")
                samples[f"{folder}/{key}"] = (
                    json.loads(text) | sample
                    if suffix == ".json"
                    else sample | {"text" if "." not in kind else kind.rpartition(".")[0]: text}
                )
    for sample in samples.values():
        yield (
            Columns(
                list(sample), {**choices, "audio": "audio"} if "audio" in sample else choices, shard, ours_win=True
            ),
            sample,
        )
