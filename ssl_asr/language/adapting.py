"""Fitting an n-gram that was made elsewhere to a model's alphabet, or saying why it does not fit."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from ssl_asr.core.errors import UserError
from ssl_asr.core.log import log
from ssl_asr.language.lexicon import build_lexicon
from ssl_asr.language.ngram import Ngram, write_symbols
from ssl_asr.language.table import RESERVED, Table
from ssl_asr.language.text import SPACE_SYMBOL
from ssl_asr.text.alphabet import Alphabet
from ssl_asr.text.scripts import is_spaced
from ssl_asr.text.vocabulary import SPACE

# As shares of the unigrams' probability.
_MOST_UNSPELLABLE, _MOST_IN_A_SECOND_FORM = 0.2, 0.02
_REMEDY = "`lm train` makes one that fits"


def adapt(symbols: Sequence[str], table: Table, alphabet: Alphabet, name: object) -> Ngram:
    of_characters = symbols[SPACE_SYMBOL : SPACE_SYMBOL + 1] == [SPACE]
    spelled = _spellings(symbols, table, len(RESERVED) + of_characters, alphabet, name)
    letters = "".join(spelled)
    if alphabet.vocabulary.kind != "tokens" and _has_both_cases(alphabet.units) and not _has_both_cases(set(letters)):
        raise UserError(f"{name}: this language model has one letter case, and the model writes both; {_REMEDY}")
    warn_of_missing_units(alphabet, spelled if alphabet.vocabulary.kind == "tokens" else letters)
    if of_characters:
        by_symbol = {symbol: letter for letter, symbol in spelled.items()}
        renamed = [*RESERVED, SPACE, *(by_symbol.get(n, f"<{n}>") for n in range(SPACE_SYMBOL + 1, len(symbols)))]
        first, end = table["first_child"][1 + SPACE_SYMBOL : 3 + SPACE_SYMBOL]
        return Ngram(table, write_symbols(renamed), None, spaced=bool(first < end) or is_spaced(letters))
    if not is_spaced(letters) and alphabet.vocabulary.kind != "tokens":
        raise UserError(f"{name}: this is a model of words, but its script has no spaces to find them by; {_REMEDY}")
    return Ngram(table, write_symbols(symbols), build_lexicon(spelled, table))


def _spellings(symbols: Sequence[str], table: Table, first: int, alphabet: Alphabet, name: object) -> dict[str, int]:
    """How the model would write each symbol. Of several that it would write alike, the likeliest is kept."""
    chances = np.exp(table["log_prob"][1 + first : 1 + len(symbols)].astype(float))
    shares, normaliser = (chances / chances.sum()).tolist(), alphabet.normaliser
    spelled: dict[str, int] = {}
    lacking: dict[str, float] = defaultdict(float)
    unspellable, second_forms, example = 0.0, 0.0, ""
    for rank in np.argsort(-chances, kind="stable").tolist():
        word, share = symbols[first + rank], shares[rank]
        forms = (change(word) for change in (normaliser.lower, normaliser, str.lower, str.upper))
        if (form := next((one for one in forms if one and not alphabet.lacks(one)), None)) is None:
            unspellable += share
            for unit in alphabet.lacks(normaliser.lower(word)):
                lacking[unit] += share
        elif (kept := spelled.setdefault(form, first + rank)) != first + rank:
            second_forms, example = second_forms + share, example or f"{symbols[kept]!r} and {word!r}"
    if unspellable > _MOST_UNSPELLABLE or not spelled:
        commonest = " ".join(sorted(lacking, key=lambda unit: -lacking[unit])[:12])
        raise UserError(
            f"{name}: this language model is not in the model's alphabet: {unspellable:.0%} of its probability goes "
            f"to what the model cannot write, as it lacks {commonest}; {_REMEDY}"
        )
    if second_forms > _MOST_IN_A_SECOND_FORM:
        raise UserError(
            f"{name}: this language model tells words apart by letter case or punctuation, such as {example}, "
            f"and the model does not; {_REMEDY}"
        )
    return spelled


def _has_both_cases(letters: Iterable[str]) -> bool:
    return len({letter.isupper() for letter in letters if letter.isupper() or letter.islower()}) == 2


def warn_of_missing_units(alphabet: Alphabet, present: Iterable[str]) -> None:
    if missing := sorted(alphabet.units.difference(present)):
        listed = " ".join(missing[:20]) + (f" and {len(missing) - 20:,} more" if len(missing) > 20 else "")
        log.warning("the model writes %s, which the language model has never seen and will discourage", listed)
