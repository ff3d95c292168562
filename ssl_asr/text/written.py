"""A transcript's words as they are written, each with the labels that a model would hear for it."""

import re
import unicodedata
from typing import NamedTuple

from ssl_asr.text.alphabet import Alphabet
from ssl_asr.text.scripts import spaced_out
from ssl_asr.text.vocabulary import SPACE


class Written(NamedTuple):
    text: str  # with its case and punctuation
    labels: list[int]  # without spaces; none if the model cannot spell it, as with digits
    after_space: bool


def written_words(text: str, alphabet: Alphabet) -> list[Written]:
    """In a script without spaces, each character is one. Punctuation that stands alone joins its neighbour."""
    labels = alphabet.vocabulary.labels(alphabet.normaliser)
    words: list[Written] = []
    opening = ""
    for token in text.split():
        for number, part in enumerate([token] if alphabet.normaliser.verbatim else spaced_out(token).split()):
            space = SPACE * (number == 0)
            if normalised := alphabet.normaliser(part):
                units = alphabet.vocabulary.split(_spellable(normalised, alphabet))
                own = [labels[unit] for unit in units if unit in labels and unit.strip(SPACE)]
                words.append(Written(f"{opening}{space}{part}".lstrip(), own, bool(space)))
                opening = ""
            elif words:
                words[-1] = words[-1]._replace(text=f"{words[-1].text}{space}{part}")
            else:
                opening += space + part
    return words


def _spellable(word: str, alphabet: Alphabet) -> str:
    """A letter that the model lacks loses its accent, or is left out. Nobody knows how a number was read."""
    if alphabet.vocabulary.kind == "tokens":
        return word
    if re.search(r"\d", "".join(alphabet.lacks(word))):
        return ""
    plain = (letter if letter in alphabet.units else unicodedata.normalize("NFKD", letter) for letter in word)
    return "".join(letter for letter in "".join(plain) if letter in alphabet.units or letter == SPACE)
