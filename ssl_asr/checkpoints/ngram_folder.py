"""The folder of an n-gram. Writing one needs no torch."""

from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from ssl_asr.checkpoints.layout import DESCRIPTION, WEIGHTS
from ssl_asr.config.settings import Settings, parse_json_file
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import atomically, share_like_folder
from ssl_asr.language.adapting import adapt
from ssl_asr.language.lexicon import Lexicon
from ssl_asr.language.ngram import Ngram
from ssl_asr.language.overlap import Hashes
from ssl_asr.language.table import NODE
from ssl_asr.text.alphabet import Alphabet

_PASSAGES = "passages.safetensors"


class _NgramConfig(Settings):
    kind: Literal["ngram"] = "ngram"
    spaced: bool
    letters: list[str] | None = None  # of the lexicon, which a model of words has
    root: NonNegativeInt = 0


class _Description(Settings):
    format_version: Literal[1] = 1
    language_model: _NgramConfig
    alphabet: Alphabet


def _write_arrays(arrays: dict[str, NDArray[np.generic]], path: Path) -> None:
    try:
        save_file(arrays, path)
    except SafetensorError as error:  # its way of reporting a full disk
        raise OSError(str(error)) from None
    share_like_folder(path)


def save_ngram(ngram: Ngram, alphabet: Alphabet, folder: Path, passages: Hashes | None = None) -> None:
    config, tables = _NgramConfig(spaced=ngram.spaced), {"ngrams": ngram.table}
    if lexicon := ngram.lexicon:
        config, tables["lexicon"] = config.changed(letters=lexicon.letters, root=lexicon.root), lexicon.table
    arrays = {name: table.view(np.int32).reshape(len(table), -1) for name, table in tables.items()}
    with atomically(folder) as partial:
        partial.mkdir()
        described = _Description(language_model=config, alphabet=alphabet).model_dump_json(indent=2)
        (partial / DESCRIPTION).write_text(described, encoding="utf-8")
        _write_arrays({**arrays, "symbols": ngram.written}, partial / WEIGHTS)
        if passages is not None:
            write_passages(passages, partial)


def load_ngram(folder: Path, alphabet: Alphabet | None = None) -> Ngram:
    """Memory-mapped. For another alphabet than its own, it is adapted."""
    from ssl_asr.checkpoints.weights import read_weights  # of safetensors' loaders, only torch's maps the file

    described, path = parse_json_file(_Description, folder / DESCRIPTION), folder / WEIGHTS
    config, arrays = described.language_model, {name: one.numpy() for name, one in read_weights(path).items()}
    try:
        lexicon = Lexicon(config.letters, arrays["lexicon"].view(NODE)[:, 0], config.root) if config.letters else None
        ngram = Ngram(arrays["ngrams"].view(NODE)[:, 0], arrays["symbols"], lexicon, config.spaced)
    except (KeyError, ValueError, IndexError):
        raise UserError(f"{path}: this is not the n-gram that {DESCRIPTION} describes") from None
    if alphabet is None or alphabet.units == described.alphabet.units:
        return ngram
    return adapt(ngram.symbols, ngram.table, alphabet, folder)


def write_passages(passages: Hashes, folder: Path) -> None:
    """Fingerprints of a language model's text, of any kind, so that a score on that text is not called a test score."""
    _write_arrays({"passages": passages}, folder / _PASSAGES)


def read_passages(folder: Path) -> Hashes:
    try:
        return load_file(folder / _PASSAGES)["passages"] if (folder / _PASSAGES).is_file() else np.empty(0, np.uint64)
    except (SafetensorError, KeyError) as error:
        raise UserError(f"{folder / _PASSAGES}: cannot be read: {error}") from None
