"""How likely a word is, letter by letter, whether it is known or not.

The table starts with an n-gram of letters, which spells unknown words. The trie of the known words follows, and backs
off into it. A prefix so scores all the words that start with it, which is the look-ahead of the search.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ssl_asr.language.kneser_ney import estimate
from ssl_asr.language.table import END, RESERVED, START, UNKNOWN, Level, Table, assemble, follow_each, grow
from ssl_asr.language.text import Text

_SPELLING_ORDER = 6
_LONGEST_WORD = 100  # longer ones count as unknown


class Lexicon(NamedTuple):
    letters: list[str]  # the table's symbols
    table: Table
    root: int  # of the trie. A known word's END has its symbol in place of a suffix


def build_lexicon(words: Mapping[str, int], ngrams: Table) -> Lexicon:
    """`words` are spellings, with their symbols in `ngrams`."""
    words = {word: symbol for word, symbol in words.items() if len(word) <= _LONGEST_WORD} or {"": UNKNOWN}
    own = np.arange(len(words), dtype=np.int32) + len(RESERVED)
    spelled = Text([*RESERVED, *words], np.stack([own, np.full_like(own, END)], 1).ravel()).characters(spaced=False)
    spelling, symbols = estimate(spelled, _SPELLING_ORDER), np.fromiter(words.values(), np.int64)
    chances, unknown = np.exp(ngrams["log_prob"][1 + symbols].astype(float)), _unknown_mass(ngrams)

    # For each prefix: its node among the letters' n-grams, and its log-probability in an unknown word and in any.
    states, as_unknown, as_any = np.array([1 + START]), np.log([unknown]), np.zeros(1)
    levels, suffixes = [], [states]
    for level, members, nodes in grow(spelled.ids, spelled.lengths):
        log_probs, states = follow_each(spelling, states[level.parents], level.symbols)
        as_unknown, before = as_unknown[level.parents] + log_probs, as_any[level.parents]
        as_known, is_end = np.log(np.bincount(nodes, chances[members])), level.symbols == END
        as_any = np.where(is_end, as_known, np.logaddexp(as_known, as_unknown))
        word_at = np.empty_like(states)
        word_at[nodes] = symbols[members]
        suffixes.append(np.where(is_end, word_at, states))
        levels.append(Level(level.parents, level.symbols, as_any - before, as_unknown - as_any, np.zeros_like(states)))
    trie = assemble(levels)
    trie["suffix"][:-1], trie["backoff"][0] = np.concatenate(suffixes), np.log(unknown)
    trie["first_child"] += len(spelling)
    return Lexicon(spelled.symbols, np.concatenate([spelling, trie]), len(spelling))


def _unknown_mass(ngrams: Table) -> float:
    """Of all unknown words together, where `<unk>` is often that of just one.

    Each kind of bigram is one use of the unigrams, and each word was new at one of them (Witten and Bell 1991).
    """
    first_bigram = int(ngrams["first_child"][1])
    words, bigrams = first_bigram - 1, int(ngrams["first_child"][first_bigram]) - first_bigram
    return max(words / (words + max(words, bigrams)), float(np.exp(ngrams["log_prob"][1 + UNKNOWN])))
