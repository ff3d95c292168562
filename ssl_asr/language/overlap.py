"""Finding a language model's text in transcripts. A model that has read the test set scores far too well on it."""

import zlib
from collections import deque
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ssl_asr.language.table import Ints
from ssl_asr.language.text import Text

Hashes = NDArray[np.uint64]

#: A passage is so many words in a row, or a shorter sentence of so many letters. Less than that recurs by chance.
_PASSAGE_WORDS, _PASSAGE_LETTERS = 8, 20
_MOST_USES = 2  # a passage that a text has more often is a common phrase
_HASH_FACTOR = np.uint64(6_364_136_223_846_793_005)


def without_passages(text: Text, reserved: Text) -> Text:
    """Leaves out each sentence with a rare passage that is anywhere in `reserved`, which may have no punctuation."""
    hashes, sentences = _passages(text)
    shared = np.flatnonzero(_among(hashes, np.sort(np.concatenate(list(_runs(reserved))))))
    _, kinds, uses = np.unique(hashes[shared], return_inverse=True, return_counts=True)
    return text.select(np.bincount(sentences[shared[uses[kinds] <= _MOST_USES]], minlength=text.sentences) == 0)


def fingerprints_of(text: Text) -> Hashes:
    """One passage of each rare sentence, sorted."""
    hashes, sentences = _passages(text)
    least = np.minimum.reduceat(hashes, np.flatnonzero(np.diff(sentences, prepend=-1)))
    distinct, uses = np.unique(least, return_counts=True)
    return distinct[uses <= _MOST_USES]


def holds_any(text: Text, fingerprints: Hashes) -> bool:
    return bool(_among(_passages(text)[0], fingerprints).any())


def _places(text: Text) -> Ints:
    """Of each word in its sentence."""
    return np.arange(len(text.ids), dtype=np.int32) - np.repeat(text.starts.astype(np.int32), text.lengths)


def _runs(text: Text) -> Iterator[Hashes]:
    """At each word, the hash of it alone; then of it and the word before, if its sentence has one; and so on."""
    words = np.array([zlib.crc32(symbol.encode()) for symbol in text.symbols], np.uint64)[text.ids]
    hashes, places = np.zeros_like(words), _places(text)
    for back in range(_PASSAGE_WORDS):
        words *= _HASH_FACTOR
        yield (hashes := hashes + np.roll(words, back) * (places >= back))


def _passages(text: Text) -> tuple[Hashes, Ints]:
    """With the numbers of their sentences."""
    sizes = np.fromiter(map(len, text.symbols), np.int32)[text.ids] * (1 if text.spaced else 2)
    sizes[text.ends] = 0
    is_passage = _places(text) >= _PASSAGE_WORDS - 1
    is_passage[text.ends - 1] |= np.add.reduceat(sizes, text.starts) >= _PASSAGE_LETTERS
    is_passage[text.ends] = False
    (hashes,) = deque(_runs(text), maxlen=1)
    return hashes[is_passage], np.repeat(np.arange(text.sentences, dtype=np.int32), text.lengths)[is_passage]


def _among(hashes: Hashes, known: Hashes) -> NDArray[np.bool_]:
    """`known` is sorted."""
    return known.take(known.searchsorted(hashes), mode="clip") == hashes if len(known) else np.zeros(len(hashes), bool)
