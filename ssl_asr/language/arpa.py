"""ARPA files: n-grams as text, with logarithms to base ten."""

import math
import re
from array import array
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssl_asr.core.errors import UserError
from ssl_asr.core.files import atomically, open_bytes, reading
from ssl_asr.language.ngram import MOST_NGRAMS, MOST_ORDERS, Ngram
from ssl_asr.language.table import END, RESERVED, START, Floats, Ints, Level, Table, assemble, depths
from ssl_asr.text.scripts import is_spaced
from ssl_asr.text.vocabulary import SPACE

_SPACES = "|", "<space>", "\u2581"  # in a model of characters
_RESERVED = {name.encode(): number for number, name in enumerate(RESERVED)}
_LEAST = -100.0  # as in KenLM, also for a missing <unk>
_LN_10 = math.log(10)
_LONGEST_LINE, _LONGEST_PREAMBLE = 100_000, 1000
_COUNT = re.compile(rb"\s*ngram\s+(\d{1,3})\s*=\s*(\d{1,15})\s*", re.IGNORECASE)
_LINES_AT_A_TIME = 2**16


class _Section(NamedTuple):
    grams: Ints  # [n-grams, order]
    log_probs: Floats
    backoffs: Floats


class _Numbering(dict[bytes, int]):
    def __missing__(self, word: bytes) -> int:
        word.decode()  # fails here, where its line is known
        return self[word.lower()] if word.lower() in _RESERVED else self.setdefault(word, len(self))


class _Parser:
    def __init__(self, path: Path, lines: Iterator[bytes]) -> None:
        self.path, self.lines = path, enumerate(lines, 1)
        self.number, self.line = 0, b""

    def fault(self, message: str) -> UserError:
        return UserError(f"{self.path}:{self.number}: {message}")

    def next_line(self) -> bytes:
        self.number, self.line = next(((n, line) for n, line in self.lines if line.strip()), (self.number, b""))
        return self.line

    def expect(self, marker: str) -> None:
        if self.line.strip().lower() == marker.encode():
            return
        if not self.line.endswith(b"\n"):
            raise self.fault(f"the file ends before {marker}, so it is truncated")
        raise self.fault(f"expected {marker}, not {self.line.strip()[:60].decode(errors='replace')!r}")

    def header(self) -> list[int]:
        while not self.next_line().strip().lower().endswith(b"\\data\\"):
            if self.line.startswith(b"mmap lm "):
                raise UserError(f"{self.path}: this is KenLM's binary form; give the ARPA file that it was built from")
            if not self.line or self.number > _LONGEST_PREAMBLE:
                raise UserError(
                    f"{self.path}: not an ARPA file in UTF-8, as it has no \\data\\ line; "
                    "to make a language model from text, use `lm train`"
                )
        counts: list[int] = []
        while (found := _COUNT.fullmatch(self.next_line())) and int(found[1]) == len(counts) + 1:
            counts.append(int(found[2]))
        if self.line.endswith(b"\n") and not any(counts[:1]):
            raise self.fault("expected a count of 1-grams above zero, like `ngram 1=5000`")
        if len(counts) > MOST_ORDERS or sum(counts) > MOST_NGRAMS:
            raise self.fault(f"the limits are {MOST_ORDERS} orders and {MOST_NGRAMS:,} n-grams; prune this model")
        return counts

    def section(self, order: int, count: int, symbols: dict[bytes, int]) -> _Section:
        self.expect(f"\\{order}-grams:")
        grams, values, symbol, self.line = array("i"), array("f"), symbols.__getitem__, b""
        for self.number, line in self.lines:  # noqa: B020
            if not (fields := line.split()):
                continue
            try:
                if not order < len(fields) <= order + 2:
                    raise ValueError
                values.append(float(fields[0]))
                values.append(float(fields[-1]) if len(fields) > order + 1 else 0.0)
                grams.extend(map(symbol, fields[1 : order + 1]))
            except (KeyError, ValueError) as error:
                if line.lstrip().startswith(b"\\"):
                    self.line = line
                    break
                raise self.fault(self._cause(error, order, line)) from None
        if (found := len(values) // 2) != count:
            hint = "" if self.line.endswith(b"\n") else ", so the file is truncated"
            raise self.fault(f"there are {found:,} {order}-grams, and the header says {count:,}{hint}")
        log_probs, backoffs = np.maximum(np.frombuffer(values, np.float32), _LEAST).reshape(-1, 2).T
        if not ((log_probs <= 1e-3) & (backoffs <= -_LEAST)).all():
            raise self.fault(f"a {order}-gram above this line has a probability above one, or one that is no number")
        return _Section(np.frombuffer(grams, np.int32).reshape(-1, order), log_probs * _LN_10, backoffs * _LN_10)

    def _cause(self, error: Exception, order: int, line: bytes) -> str:
        if not line.endswith(b"\n") and len(line) < _LONGEST_LINE:
            return "the file ends in the middle of a line, so it is truncated"
        if isinstance(error, UnicodeDecodeError):
            return "this is not UTF-8 text; save the file as UTF-8"
        if isinstance(error, KeyError):
            return f"{error.args[0].decode(errors='replace')!r} is not among the 1-grams"
        return f"expected a log-probability, {order} words and perhaps a back-off weight"


def read_arpa(path: Path, may_be_characters: bool = True) -> tuple[list[str], Table]:
    """Its symbols and its table. A model of characters has a space right after the reserved symbols."""
    with reading(path), open_bytes(path) as file:
        parser = _Parser(path, iter(partial(file.readline, _LONGEST_LINE), b""))
        counts, numbering = parser.header(), _Numbering(_RESERVED)
        unigrams = parser.section(1, counts[0] if counts else 0, numbering)
        listed = [word.decode() for word in numbering]
        symbols, renumbered = _space_first(listed) if may_be_characters else (listed, np.arange(len(listed)))
        known = dict(zip(numbering, renumbered.tolist(), strict=True))
        known |= {name.upper(): number for name, number in _RESERVED.items()}
        levels = [_first_level(parser, unigrams._replace(grams=renumbered[unigrams.grams]), symbols)]
        for order, count in enumerate(counts[1:], 2):
            levels.append(_next_level(parser, parser.section(order, count, known), levels, symbols))
        parser.expect("\\end\\")
    levels[-1] = levels[-1]._replace(backoffs=0.0)  # the highest order is never a context
    return symbols, assemble(levels)


def _space_first(symbols: list[str]) -> tuple[list[str], Ints]:
    """Leaves a model of words as it is. Also returns each symbol's new number."""
    own = symbols[len(RESERVED) :]
    space = next((name for name in _SPACES if name in own), None)
    letters = [symbol for symbol in own if symbol != space]
    if any(len(letter) > 1 for letter in letters) or (space is None and is_spaced("".join(letters))):
        return symbols, np.arange(len(symbols))
    numbers = {symbol: number for number, symbol in enumerate([*RESERVED, space, *letters])}
    return [*RESERVED, SPACE, *letters], np.array([numbers[symbol] for symbol in symbols])


def _first_level(parser: _Parser, unigrams: _Section, symbols: list[str]) -> Level:
    listed = unigrams.grams[:, 0]
    uses = np.bincount(listed, minlength=len(symbols))
    if uses.max() > 1:
        raise parser.fault(f"the 1-gram {symbols[uses.argmax()]!r} is listed twice")
    if not uses[END]:
        raise parser.fault(f"{RESERVED[END]} is not among the 1-grams")
    log_probs, backoffs = np.full(len(symbols), _LEAST * _LN_10), np.zeros(len(symbols))
    log_probs[listed], backoffs[listed] = unigrams.log_probs, unigrams.backoffs
    log_probs[START] = _LEAST * _LN_10  # some write 0
    return Level(np.zeros(len(symbols), np.int32), np.arange(len(symbols)), log_probs, backoffs)


def _next_level(parser: _Parser, section: _Section, lower: list[Level], symbols: list[str]) -> Level:
    def spelled(row: np.intp) -> str:
        return repr(" ".join(symbols[symbol] for symbol in section.grams[row]))

    size = np.int64(len(symbols))
    keys = section.grams[:, 0] * size + section.grams[:, 1]
    for level, column in zip(lower[1:], section.grams.T[2:], strict=True):
        known = np.append(level.parents * size + level.symbols, size * MOST_NGRAMS)
        if (missing := known[(parents := known.searchsorted(keys))] != keys).any():
            raise parser.fault(f"{spelled(missing.argmax())} is listed, but not the words before its last")
        keys = parents * size + column
    keys = keys[(ranks := keys.argsort())]
    if (repeated := keys[1:] == keys[:-1]).any():
        raise parser.fault(f"{spelled(ranks[repeated.argmax()])} is listed twice")
    contexts, last = (part.astype(np.int32) for part in np.divmod(keys, size))
    return Level(contexts, last, section.log_probs[ranks], section.backoffs[ranks])


def write_arpa(ngram: Ngram, path: Path) -> None:
    """A name that ends in `.gz`, `.bz2` or `.xz` is compressed."""
    with atomically(path) as partial, open_bytes(partial, "wb", path.suffix) as file:
        lines = chain.from_iterable(_sections(ngram))
        while block := "".join(islice(lines, _LINES_AT_A_TIME)):
            file.write(block.encode())


def _sections(ngram: Ngram) -> Iterator[Iterator[str]]:
    table, sizes = ngram.table, ngram.sizes
    names = np.array([_SPACES[0] if symbol == SPACE else symbol for symbol in ngram.symbols], object)
    yield iter(["\\data\\\n", *(f"ngram {order}={size}\n" for order, size in enumerate(sizes, 1))])
    grams, above = np.empty((1, 0), np.int32), 0
    for order, (own, parents) in enumerate(depths(table), 1):
        grams, above = np.column_stack([grams[parents - above], table["symbol"][own]]), own.start
        line = "{:.7g}\t" + " ".join(["{}"] * order) + ("\t{:.7g}\n" if order < len(sizes) else "\n")
        yield iter([f"\n\\{order}-grams:\n"])
        for first in range(0, len(grams), _LINES_AT_A_TIME):
            block = slice(first, first + _LINES_AT_A_TIME)
            log_probs, backoffs = (
                (table[name][own][block].astype(float) / _LN_10).tolist() for name in ("log_prob", "backoff")
            )
            yield map(line.format, log_probs, *names[grams[block]].T.tolist(), backoffs)
    yield iter(["\n\\end\\\n"])
