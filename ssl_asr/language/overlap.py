"""Finding a language model's text in transcripts. A model that has read the test set scores far too well on it."""

import numpy as np
from numpy.typing import NDArray

from ssl_asr.language.text import Hashes, Text

_MOST_USES = 2  # a passage that a text has more often is a common phrase


def without_passages(text: Text, reserved: Text) -> Text:
    """Leaves out each sentence that shares a rare passage with `reserved`."""
    hashes, sentences = text.passages()
    shared = np.flatnonzero(_among(hashes, np.sort(reserved.passages()[0])))
    _, kinds, uses = np.unique(hashes[shared], return_inverse=True, return_counts=True)
    return text.select(np.bincount(sentences[shared[uses[kinds] <= _MOST_USES]], minlength=text.sentences) == 0)


def fingerprints_of(text: Text) -> Hashes:
    """One passage of each rare sentence, sorted."""
    hashes, sentences = text.passages()
    least = np.minimum.reduceat(hashes, np.flatnonzero(np.diff(sentences, prepend=-1)))
    distinct, uses = np.unique(least, return_counts=True)
    return distinct[uses <= _MOST_USES]


def holds_any(text: Text, fingerprints: Hashes) -> bool:
    return bool(_among(text.passages()[0], fingerprints).any())


def _among(hashes: Hashes, known: Hashes) -> NDArray[np.bool_]:
    """`known` is sorted."""
    return np.asarray(known.searchsorted(hashes, "left") != known.searchsorted(hashes, "right"))
