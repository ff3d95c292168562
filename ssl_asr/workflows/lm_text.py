"""The text that a language model learns from, and that which judges it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from ssl_asr.checkpoints.locate import run_file
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike
from ssl_asr.core.log import log
from ssl_asr.language.adapting import warn_of_missing_units
from ssl_asr.language.overlap import without_passages
from ssl_asr.language.reading import Reader, read_paragraphs, read_text_files, text_files
from ssl_asr.language.table import RESERVED, UNKNOWN
from ssl_asr.language.text import Text
from ssl_asr.text.alphabet import Alphabet

_FEWEST_SENTENCES = 20


@dataclass(frozen=True)
class Texts:
    alphabet: Alphabet
    whole: Text
    train: Text  # all of it, where `held_out` was given
    held_out: Text
    unspellable: int  # words
    reserved: int  # sentences that were left out

    @property
    def unknown_share(self) -> float:
        """Of the held-out words."""
        return int((self.held_out.in_symbols(self.train.symbols) == UNKNOWN).sum()) / self.held_out.size

    def facts(self) -> dict[str, Any]:
        """For a summary."""
        return {
            "sentences": self.whole.sentences,
            "words": self.whole.size,
            "distinct_words": len(self.whole.symbols) - len(RESERVED),
            "unspellable_words": self.unspellable,
            "reserved_sentences": self.reserved,
            "held_out_words": self.held_out.size,
            "unknown_share": self.unknown_share,
        }


def gather_texts(
    paths: Sequence[PathLike], alphabet: Alphabet, model: Path, dev: PathLike | None, exclude: Sequence[PathLike]
) -> Texts:
    """The sentences of `dev`, of `exclude` and of what the model's run held out are kept out of the text."""
    if not paths:
        raise UserError("no text was given")
    reading, held_out = read_text_files(paths, alphabet), read_text_files([dev], alphabet).text if dev else None
    of_run = filter(None, (run_file(model, name) for name in ("dev.jsonl", "test.jsonl")))
    whole, reserved = reading.text, [*of_run, *([dev] if dev else []), *exclude]
    if reserved:
        paragraphs = chain.from_iterable(map(read_paragraphs, text_files(reserved)))
        whole = without_passages(whole, Reader(alphabet).read(paragraphs).text)
    if left_out := reading.text.sentences - whole.sentences:
        log.info("%s sentences are left out, since they are in %s", f"{left_out:,}", " or ".join(map(str, reserved)))
    if whole.sentences < _FEWEST_SENTENCES:
        raise UserError(
            f"{', '.join(map(str, paths))}: {whole.sentences} sentences are too few; a language model needs "
            f"{_FEWEST_SENTENCES} or more, each on a line or ended by punctuation. For a few phrases, use --hotword"
        )
    words = whole.symbols[len(RESERVED) :]
    warn_of_missing_units(alphabet, words if alphabet.vocabulary.kind == "tokens" else "".join(words))
    train, held_out = (whole, held_out) if held_out else whole.split()
    return Texts(alphabet, whole, train, held_out, reading.unspellable, left_out)
