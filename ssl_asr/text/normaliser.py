"""The one normaliser that training and scoring share."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from string import ascii_letters

from pydantic import ConfigDict

from ssl_asr.config.settings import Settings

_DOTTED_I_LANGUAGES = {"tr", "tur", "az", "aze", "azj", "crh", "gag"}
_APOSTROPHES = "\u2019\u2018\u00b4`"  # typed for '
_SPOKEN_PUNCTUATION = "%\u2030\u066a&@#\u00a7"
# Apostrophe, Catalan middle dot, Hebrew geresh and gershayim: part of a word when letters stand on both sides.
_WITHIN_WORDS = "'\u00b7\u05f3\u05f4"
_JOINERS = "\u200c\u200d\u180e"  # invisible, but they change the spelling of Persian, Indic and Mongolian words
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # ASCII as East Asian keyboards type it
_NOT_PLAINLY_KEPT = re.compile(r"[^\w ]|_")
_MOST_WORDS_REMEMBERED = 200_000


class _Remembered(dict[str, str]):
    """Looks up three times as fast as `lru_cache`."""

    def __init__(self, function: Callable[[str], str]) -> None:
        self.function = function

    def __missing__(self, word: str) -> str:
        if len(self) >= _MOST_WORDS_REMEMBERED:
            self.clear()
        return self.setdefault(word, self.function(word))


class Normaliser(Settings):
    """NFC, lower case, and punctuation turned into spaces. Letters, marks, digits and symbols stay."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    language: str | None = None
    alphabet: str = ""  # characters that are letters in this orthography, wherever they stand
    keep_case: bool = False
    keep_punctuation: bool = False
    verbatim: bool = False  # for given tokens, such as phones: only spaces and Unicode's forms are made alike

    def __call__(self, text: str, removed: Counter[str] | None = None) -> str:
        """Counts what it takes out in `removed`, if given."""
        if self.verbatim:
            return self.lower(" ".join(text.split()))
        text = self.lower(text.translate(_FULL_WIDTH))
        if text.isalpha():
            return unicodedata.normalize("NFC", text)
        for apostrophe in _APOSTROPHES:
            if apostrophe not in self.alphabet:
                text = text.replace(apostrophe, "'")

        def replace(match: re.Match[str]) -> str:
            replacement = self._replacement(text, match.start())
            if removed is not None and replacement != match[0] and not match[0].isspace():
                removed[match[0]] += 1
            return replacement

        return unicodedata.normalize("NFC", " ".join(_NOT_PLAINLY_KEPT.sub(replace, text).split()))

    def remembering(self) -> Callable[[str], str]:
        """The same function, several times faster over a large corpus: no rule looks across a space."""
        each_word = _Remembered(self).__getitem__
        plain = b" " + bytes(ord(letter) for letter in ascii_letters if self(letter) == letter.lower())

        def normalise(text: str) -> str:
            if text.isascii() and not text.encode().translate(None, plain) and "  " not in text:
                return text.lower().strip()
            return " ".join(filter(None, map(each_word, text.split())))

        return normalise

    def for_language(self, language: str | None) -> "Normaliser":
        """Itself, if it has a language of its own."""
        return self if self.language or not language else self.changed(language=language)

    def lower(self, text: str) -> str:
        text = unicodedata.normalize("NFC", text)
        if self.keep_case or self.verbatim:
            return text
        if "I" in text and re.split("[-_]", self.language or "")[0].lower() in _DOTTED_I_LANGUAGES:
            text = text.replace("I", "\u0131")
        return text.replace("\u0130", "i").lower()

    def _replacement(self, text: str, index: int) -> str:
        character = text[index]
        category = unicodedata.category(character)
        if character in self.alphabet or character in _SPOKEN_PUNCTUATION:
            return character
        if self.keep_punctuation and category[0] == "P":
            return character
        if character in _JOINERS:
            return character if _is_letter(text, index - 1) else ""
        if character in _WITHIN_WORDS and _is_letter(text, index - 1) and _is_letter(text, index + 1):
            return character
        if category == "Cf":
            return ""
        return " " if category[0] in "PZ" or category == "Cc" or character == "|" else character


def _is_letter(text: str, index: int) -> bool:
    return 0 <= index < len(text) and unicodedata.category(text[index])[0] in "LMN"
