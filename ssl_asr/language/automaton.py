"""An n-gram and hotwords as one machine that reads a model's labels, letter by letter. Every search steps it."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ssl_asr.core.jit import checked_helper, compiled, helper, wide
from ssl_asr.language.hotwords import hotword_table
from ssl_asr.language.ngram import Ngram, write_symbols
from ssl_asr.language.table import END, START, UNKNOWN, Floats, Ints, Table, follow, step
from ssl_asr.language.text import SPACE_SYMBOL
from ssl_asr.text.alphabet import Alphabet
from ssl_asr.text.scripts import is_spaced
from ssl_asr.text.vocabulary import SPACE

#: The node among the n-grams, that within the word, and that among the hotwords.
State = tuple[int, int, int]
Sentences = Sequence[Sequence[int]]


class Prices(NamedTuple):
    """What a score gets for each of these."""

    log_prob: float = 0.0
    word: float = 0.0
    letter: float = 0.0
    unknown_word: float = 0.0
    hotword_letter: float = 0.0


class Automaton(NamedTuple):
    ngrams: Table
    lexicon: Table
    hotwords: Table
    letters: Ints  # [letters of all the labels, 2]: their symbols for the language model and for the hotwords
    first_letters: Ints  # of each label
    word_start: int  # the lexicon's root, or 0 for a model of characters
    spaced: bool
    prices: Prices = Prices()


def build_automaton(alphabet: Alphabet, ngram: Ngram | None = None, hotwords: Sequence[str] = ()) -> Automaton:
    """`hotwords` are normalised. Without a model, every text has a log-probability of zero."""
    if ngram is None:
        symbols, nothing = hotword_table([])
        ngram = Ngram(nothing, write_symbols(symbols), None)
    spellings = alphabet.spellings
    if alphabet.vocabulary.kind == "tokens":  # each is a whole word, so its end need not wait for the next
        spellings = [token and token.strip() + SPACE for token in spellings]
    phrases = [f" {one} " if is_spaced(one) else one.replace(SPACE, "") for one in hotwords]
    hot_letters, hot_table = hotword_table(phrases)
    numbers = [{letter: symbol for symbol, letter in enumerate(one)} for one in (ngram.letters, hot_letters)]
    letters = np.array([[one.get(c, UNKNOWN) for one in numbers] for c in "".join(spellings)], np.int32).reshape(-1, 2)
    firsts = np.cumsum([0, *map(len, spellings)])
    _, lexicon, root = ngram.lexicon or (None, ngram.table, 0)
    return Automaton(ngram.table, lexicon, hot_table, letters, firsts, root, ngram.spaced)


def initial_state(automaton: Automaton) -> State:
    return 1 + START, automaton.word_start, 1 + SPACE_SYMBOL


@checked_helper
def _read(automaton: Automaton, state: State, letter: int, hot_letter: int) -> tuple[float, State]:
    context, node, hot = state
    prices, ngrams, root, is_space = automaton.prices, automaton.ngrams, automaton.word_start, letter == SPACE_SYMBOL
    if is_space and node == root:
        return 0.0, state
    score, log_prob = prices.word if is_space else prices.letter, 0.0
    if root == 0:
        if automaton.spaced or not is_space:
            log_prob, context = step(ngrams, context, letter)
        reached = 0 if is_space else 1
    elif is_space:
        # The letters have paid the word's probability out of context; what is left is what the context changes.
        log_prob, reached = follow(automaton.lexicon, node, wide(END))
        word = automaton.lexicon[reached].suffix if reached > root else UNKNOWN
        in_context, context = step(ngrams, context, word)
        log_prob += in_context - ngrams[1 + word].log_prob
    else:
        log_prob, reached = step(automaton.lexicon, node, letter)
    if reached < root <= node:
        score += prices.unknown_word
    if prices.hotword_letter:
        letters, hot = step(automaton.hotwords, hot, hot_letter)
        score += prices.hotword_letter * letters
    return score + prices.log_prob * log_prob, (context, root if is_space else reached, hot)


@helper
def advance(automaton: Automaton, state: State, label: int) -> tuple[float, State]:
    total = 0.0
    for n in range(automaton.first_letters[label], automaton.first_letters[label + 1]):
        score, state = _read(automaton, state, wide(automaton.letters[n, 0]), wide(automaton.letters[n, 1]))
        total += score
    return total, state


@helper
def finish(automaton: Automaton, state: State) -> float:
    space, end, prices = wide(SPACE_SYMBOL), wide(END), automaton.prices
    score, (context, _, hot) = _read(automaton, state, space, space)
    score += prices.hotword_letter * follow(automaton.hotwords, hot, end)[0]
    return score + prices.log_prob * follow(automaton.ngrams, context, end)[0]


@compiled
def _score_sentences(automaton: Automaton, initial: State, labels: Ints, ends: Ints, scores: Floats) -> None:
    for n in range(len(ends)):
        state = initial
        for place in range(ends[n - 1] if n else 0, ends[n]):
            score, state = advance(automaton, state, labels[place])
            scores[n] += score
        scores[n] += finish(automaton, state)


def score_sentences(automaton: Automaton, sentences: Sentences) -> Floats:
    labels, ends = np.fromiter(chain.from_iterable(sentences), np.int64), np.fromiter(map(len, sentences), np.int64)
    _score_sentences(automaton, initial_state(automaton), labels, ends.cumsum(), scores := np.zeros(len(sentences)))
    return scores


@compiled
def _expand(automaton: Automaton, states: Ints, blank: int, scores: Floats, following: Ints) -> None:
    for row in range(len(states)):
        state = states[row, 0], states[row, 1], states[row, 2]
        for label in range(scores.shape[1]):
            scores[row, label], after = advance(automaton, state, label)
            following[row, label, 0], following[row, label, 1], following[row, label, 2] = after
        scores[row, blank] = finish(automaton, state)


def expand(automaton: Automaton, states: Ints, blank: int) -> tuple[Floats, Ints]:
    """[..., 3] -> each label's score and the state after it. The blank scores the end, and keeps the state."""
    rows, shape = states.reshape(-1, 3), (*states.shape[:-1], len(automaton.first_letters) - 1)
    scores, following = np.empty((len(rows), shape[-1])), np.empty((len(rows), shape[-1], 3), np.int64)
    _expand(automaton, rows, blank, scores, following)
    return scores.reshape(shape), following.reshape(*shape, 3)
