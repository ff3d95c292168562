"""From text files and manifests to the words that a model could write."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, groupby, islice
from pathlib import Path

import numpy as np

from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.files import PathLike, plain_suffix, read_lines
from ssl_asr.core.log import list_problems, log
from ssl_asr.data.manifest import MANIFEST_SUFFIXES, read_rows
from ssl_asr.language.table import END, RESERVED
from ssl_asr.language.text import Text
from ssl_asr.text.alphabet import Alphabet
from ssl_asr.text.prose import paragraphs, sentence_parts
from ssl_asr.text.scripts import is_spaced

MOST_WORDS = 200_000_000
_MOST_TOKENS_REMEMBERED = 2_000_000
_MOST_UNSPELLABLE = 0.5
_TEXT_SUFFIXES = ".txt", *MANIFEST_SUFFIXES
_NOT_PROSE = {
    **dict.fromkeys([".csv", ".tsv", ".xlsx", ".parquet"], "a table; save its column of text alone"),
    **dict.fromkeys([".html", ".htm", ".xml", ".eaf", ".textgrid", ".rtf", ".srt", ".vtt"], "markup; save its text"),
    **dict.fromkeys([".pdf", ".doc", ".docx", ".odt", ".epub"], "a document; save it as plain text"),
    **dict.fromkeys([".tar", ".tgz", ".zip"], "an archive; unpack it"),
    ".arpa": "a language model already; give it to --lm or to `lm convert`",
}
_COMMON_MARKS = '.,;:!?()-_"\u00ab\u00bb\u201c\u201d\u2014\u2026'
_END = array("i", [END]).tobytes()


def text_files(paths: Iterable[PathLike]) -> Iterator[Path]:
    """A folder stands for the text files and manifests in it."""
    for path in (Path(given).expanduser() for given in paths):
        if not path.is_dir():
            yield path
            continue
        visible = (file for file in path.rglob("*") if not any(p[0] == "." for p in file.relative_to(path).parts))
        if not (files := sorted(file for file in visible if plain_suffix(file) in _TEXT_SUFFIXES and file.is_file())):
            raise UserError(f"{path}: this folder holds no .txt file and no manifest")
        yield from files


def read_paragraphs(path: Path) -> Iterator[str]:
    """No sentence runs from one into the next."""
    if what := _NOT_PROSE.get(plain_suffix(path)):
        raise UserError(f"{path}: this is {what}")
    lines = (line for _, line in read_lines(path))
    head = list(islice(lines, 20))
    if any("\0" in line for line in head):
        raise UserError(f"{path}: this is not UTF-8 text; save the file as UTF-8")
    if "\\data\\" in head:
        raise UserError(f"{path}: this is {_NOT_PROSE['.arpa']}")
    if plain_suffix(path) not in MANIFEST_SUFFIXES and not any(line.lstrip().startswith('{"') for line in head):
        yield from paragraphs(chain(head, lines))
        return
    problems: list[Problem] = []
    yield from (row.text for _, row in read_rows(path, problems) if row.text)
    if problems:
        log.warning("these lines are left out:\n%s", list_problems(problems))


class Reader(dict[str, bytes]):
    """Knows the words of each token that it has met, so that a large text costs one look-up for each."""

    def __init__(self, alphabet: Alphabet) -> None:
        self.alphabet = alphabet
        self.words = {symbol: number for number, symbol in enumerate(RESERVED)}
        self._silent = "".join(mark for mark in _COMMON_MARKS if not alphabet.normaliser(mark))
        self._numbered = lru_cache(_MOST_TOKENS_REMEMBERED)(self._number_words)

    def __missing__(self, token: str) -> bytes:
        if len(self) >= _MOST_TOKENS_REMEMBERED:
            self.clear()
        if token.isalpha() or self.alphabet.normaliser.verbatim:
            return self.setdefault(token, self._numbered(token))
        parts = sentence_parts(token, self.alphabet.normaliser.alphabet)
        return self.setdefault(token, _END.join([self._numbered(part.strip(self._silent)) for part in parts]))

    def _number_words(self, part: str) -> bytes:
        marks_text = part.lower() in RESERVED  # as other toolkits do
        words = [] if marks_text else self.alphabet.normaliser(part).split()
        if not part.isascii() and not is_spaced(part) and self.alphabet.vocabulary.kind != "tokens":
            # Its words are whole clauses, too much to lose for one rare character.
            words = ["".join(run) for word in words for _, run in groupby(word, self.alphabet.units.__contains__)]
        return array("i", [self.words.setdefault(word, len(self.words)) for word in words]).tobytes()

    def read(self, paragraphs: Iterable[str]) -> "Reading":
        ids = bytearray()
        for paragraph in paragraphs:
            ids += b"".join(map(self.__getitem__, paragraph.split()))
            ids += _END
            if len(ids) > len(_END) * MOST_WORDS:
                raise UserError(f"the text has more than {MOST_WORDS:,} words, which is the limit")
        return Reading(Text(list(self.words), np.frombuffer(ids, np.int32)), self.alphabet)


class Reading:
    """A word that the model cannot spell, such as a number in digits, parts its sentence in two."""

    def __init__(self, whole: Text, alphabet: Alphabet) -> None:
        counts = np.bincount(whole.ids, minlength=len(whole.symbols)).tolist()
        self.lacking: Counter[str] = Counter()  # how many words hold each unit that has no label
        numbers = np.arange(len(counts), dtype=np.int32)
        for number, word in islice(enumerate(whole.symbols), len(RESERVED), None):
            if counts[number] and (lacking := alphabet.lacks(word)):
                self.lacking.update(dict.fromkeys(sorted(lacking), counts[number]))
                numbers[number] = END
        letters = np.multiply(counts, list(map(len, whole.symbols)))[len(RESERVED) :]
        self.unspellable_share = letters[numbers[len(RESERVED) :] == END].sum() / max(1, letters.sum())
        ids = numbers[whole.ids]
        text = Text(whole.symbols, ids[(ids != END) | (np.append(END, ids)[:-1] != END)])
        self.text, self.unspellable = text.select(np.ones(text.sentences, bool)), whole.size - text.size


def read_text_files(paths: Sequence[PathLike], alphabet: Alphabet) -> Reading:
    reading = Reader(alphabet).read(chain.from_iterable(map(read_paragraphs, text_files(paths))))
    name, lacking = ", ".join(map(str, paths)), " ".join(unit for unit, _ in reading.lacking.most_common(12))
    if not reading.text.size + reading.unspellable:
        raise UserError(f"{name}: there are no words in this text")
    if (share := reading.unspellable_share) > _MOST_UNSPELLABLE:
        raise UserError(
            f"{name}: this text is not in the model's alphabet: {share:.0%} of it is words with letters that the "
            f"model lacks, most often {lacking}"
        )
    if reading.unspellable:
        log.info(
            "%s words (%.1f%% of the text) are left out, since the model lacks %s",
            f"{reading.unspellable:,}",
            100 * share,
            lacking,
        )
    return reading
