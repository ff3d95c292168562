"""n-grams beside KenLM and beside the textbook's formulas; ARPA files, sound and not."""

import gzip
import math
import random
from collections import Counter, defaultdict

import numpy as np
import pytest
from helpers import LETTERS, sentences_of, text_of
from hypothesis import given
from hypothesis import strategies as st

from ssl_asr import UserError
from ssl_asr.decoding.fusion import Fusion
from ssl_asr.language.adapting import adapt
from ssl_asr.language.arpa import read_arpa, write_arpa
from ssl_asr.language.kneser_ney import estimate
from ssl_asr.language.ngram import log_probs_of, train_ngram
from ssl_asr.language.table import END, START, UNKNOWN, depths, follow_each
from ssl_asr.text.alphabet import Alphabet
from ssl_asr.text.normaliser import Normaliser
from ssl_asr.text.vocabulary import Vocabulary

SEEDS, PRUNINGS = st.integers(0, 10_000), st.sampled_from([(0,), (1,), (0, 1, 3)])
ARPA = """\\data\\
ngram 1=5
ngram 2=3

\\1-grams:
-1.5\t<unk>
-99\t<s>\t-0.3
-0.6\t</s>
-0.4\tab\t-0.2
-0.7\tcd\t-0.1

\\2-grams:
-0.1\t<s> ab
-0.5\tab cd
-0.2\tcd </s>

\\end\\
"""


def sentence_scores(symbols, table, sentences):
    """To base ten."""
    numbers = {symbol: number for number, symbol in enumerate(symbols)}
    each = ([*(numbers.get(word, UNKNOWN) for word in one.split()), END] for one in sentences)
    return [log_probs_of(table, np.array(ids, np.int32)).sum() / math.log(10) for ids in each]


def textbook(sentences, order):
    """Chen and Goodman's recursion, on dictionaries."""
    raw = Counter()
    for words in (("<s>", *one.split(), "</s>") for one in sentences):
        raw.update(words[i : i + n] for n in range(1, order + 1) for i in range(len(words) - n + 1))
    del raw["<s>",]
    before = Counter(gram[1:] for gram in raw)
    counts = {gram: n if len(gram) == order or gram[0] == "<s>" else before[gram] for gram, n in raw.items()}
    following, size = defaultdict(dict), sum(len(gram) == 1 for gram in counts) + 1
    for gram, count in counts.items():
        following[gram[:-1]][gram[-1]] = count

    def discounts(length):
        t = Counter(count for gram, count in counts.items() if len(gram) == length)
        own = [k - (k + 1) * t[1] / (t[1] + 2 * t[2]) * t[k + 1] / t[k] if t[k] else 0 for k in (1, 2, 3)]
        return [0, *own] if min(own) > 0 else [0, 0.5, 1, 1.5]

    def probability(context, word):
        lower = probability(context[1:], word) if context else 1 / size
        if not (seen := following.get(context)):
            return lower
        taken = discounts(len(context) + 1)
        own, left = seen.get(word, 0), sum(taken[min(3, count)] for count in seen.values())
        return (own - taken[min(3, own)] + left * lower) / sum(seen.values())

    return lambda words: sum(
        math.log10(probability(words[max(0, n - order + 1) : n], words[n])) for n in range(1, len(words))
    )


@given(SEEDS, st.integers(1, 150), st.integers(1, 4))
def test_the_estimate_is_modified_kneser_ney(seed, count, order):
    sentences, others = sentences_of(count, seed), sentences_of(4, seed + 1)
    text, expected = text_of(sentences), textbook(sentences, order)
    ours = sentence_scores(text.symbols, estimate(text, order), asked := sentences[:2] + others)
    assert ours == pytest.approx([expected(("<s>", *one.split(), "</s>")) for one in asked], abs=1e-4)


def totals_after(table, nodes, symbols):
    log_probs, _ = follow_each(table, np.repeat(nodes, len(symbols)), np.tile(symbols, len(nodes)))
    return np.exp(log_probs).reshape(len(nodes), -1).sum(1)


@given(SEEDS, st.integers(1, 80), st.integers(1, 6), PRUNINGS, st.booleans())
def test_the_probabilities_after_each_context_sum_to_one(seed, count, order, prune, of_characters):
    text = text_of(sentences_of(count, seed))
    text = text.characters(spaced=True) if of_characters else text
    table = estimate(text, order, prune)
    np.testing.assert_allclose(totals_after(table, np.arange(len(table) - 1), np.arange(len(text.symbols))), 1, 1e-5)


def test_pruning_keeps_exactly_the_commoner_ngrams():
    sentences = sentences_of(300)
    padded = [["<s>", *one.split(), "</s>"] for one in sentences]
    counts = [Counter(tuple(w[i : i + n]) for w in padded for i in range(len(w) - n + 1)) for n in (2, 3, 4)]
    sizes = train_ngram(text_of(sentences), "words", True, 4, (0, 1)).sizes
    assert sizes[1:] == [sum(n > most for n in one.values()) for one, most in zip(counts, (0, 1, 1), strict=True)]
    assert 0 < sizes[2] < len(counts[1])


@given(SEEDS, st.integers(1, 60))
def test_looking_ahead_shares_out_each_prefixs_probability(seed, count):
    """It is less than all of it only where an unknown word would spell a known one."""
    letters, table, root = train_ngram(text_of(sentences_of(count, seed)), "words", True, 2, (0,)).lexicon
    prefixes = np.flatnonzero(table["symbol"][root + 1 : -1] != END) + root + 1
    totals, ends = totals_after(table, prefixes, np.arange(len(letters))), np.full(len(prefixes), END)
    is_known = follow_each(table, prefixes, ends)[1] > root
    as_unknown = np.exp(table["backoff"][prefixes] + follow_each(table, table["suffix"][prefixes], ends)[0])
    np.testing.assert_allclose(totals + is_known * as_unknown, 1, 1e-4)


@given(SEEDS, st.integers(1, 4))
def test_read_letter_by_letter_known_words_get_their_ngram_score(seed, order):
    sentences = sentences_of(40, seed)
    ngram = train_ngram(text := text_of(sentences), "words", True, order, (0,))
    asked = [" ".join(random.Random(seed + n).choices(text.symbols[3:], k=n)) for n in range(5)]
    spell = LETTERS.vocabulary.speller(LETTERS.normaliser)
    features = Fusion.of(LETTERS, ngram).features([spell(f" {one.replace(' ', '  ')} ") for one in asked])
    assert features[:, 0] / math.log(10) == pytest.approx(sentence_scores(text.symbols, ngram.table, asked), abs=1e-4)
    assert features[:, 1:].tolist() == [[len(one.split()), len(one.replace(" ", "")), 0] for one in asked]


def test_an_unknown_word_costs_more_the_stranger_it_is_spelled():
    ngram = train_ngram(text_of(["abab ababab baba", "bababa aba bab"] * 10), "words", True, 2, (0,))
    spell = LETTERS.vocabulary.speller(LETTERS.normaliser)
    features = Fusion.of(LETTERS, ngram).features([spell(one) for one in ("abab", "ababa", "aabba", "aedca", "ab")])
    assert features[:4, 0].tolist() == sorted(features[:4, 0], reverse=True)
    assert features[:, 3].tolist() == [0, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("units", "order", "prune"), [("words", 4, (0,)), ("words", 3, (1,)), ("characters", 6, (0, 1))]
)
def test_kenlm_scores_a_file_that_we_wrote_as_we_do(units, order, prune, tmp_path):
    kenlm, text, asked = pytest.importorskip("kenlm"), text_of(sentences_of(500)), sentences_of(50, seed=1)
    if units == "characters":
        text, asked = text.characters(True), [" ".join(f"{one} ".replace(" ", "|")) for one in asked]
    write_arpa(ngram := train_ngram(text, units, True, order, prune), path := tmp_path / "lm.arpa")
    theirs = list(map(kenlm.Model(str(path)).score, asked))
    for symbols, table in (ngram.symbols, ngram.table), read_arpa(path):
        assert sentence_scores([s.replace(" ", "|") for s in symbols], table, asked) == pytest.approx(theirs, abs=1e-4)


def test_we_score_another_tools_file_as_kenlm_does(speech):
    kenlm, path = pytest.importorskip("kenlm"), speech / "formats/arpa/test_lm.arpa"
    theirs, (symbols, table), generator = kenlm.Model(str(path)), read_arpa(path), random.Random(0)
    pairs = [
        (symbols[table["symbol"][p]], symbols[s])
        for own, ps in list(depths(table))[1:2]
        for p, s in zip(ps, table["symbol"][own], strict=True)
    ]
    usable = [pair for pair in pairs if not set(pair) & {"<s>", "</s>"}]
    asked = [" ".join(word for pair in generator.choices(usable, k=5) for word in pair) for _ in range(300)]
    asked += ["", "missus rachel lynde lived just where the", "the zyzzyva is surprised"]
    assert sentence_scores(symbols, table, asked) == pytest.approx(list(map(theirs.score, asked)), abs=1e-4)


def read(tmp_path, content, name="lm.arpa"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_arpa(tmp_path / name)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\t", "   ").replace("\n", " \n\n"),
        lambda text: f"\ufeff{text.strip()}",
        lambda text: f"A model of two words\n\n{text}",
        lambda text: text.replace("<unk>", "<UNK>").replace("s>", "S>").replace("grams", "GRAMS"),
        lambda text: text.replace("-0.1\t<s> ab\n-0.5\tab cd", "-0.5\tab cd\t0\n-0.1\t<s> ab"),
    ],
)
def test_an_arpa_file_reads_alike_however_it_was_saved(change, tmp_path):
    for name, content in ("lm.arpa", change(ARPA)), ("lm.arpa.gz", gzip.compress(change(ARPA).encode())):
        scores = sentence_scores(*read(tmp_path, content, name), ["ab cd", "cd ab", "ee"])
        assert scores == pytest.approx([-0.8, -0.3 - 0.7 - 0.1 - 0.4 - 0.2 - 0.6, -0.3 - 1.5 - 0.6])


def test_a_file_cut_anywhere_is_called_truncated(tmp_path):
    for size in range(ARPA.index("ngram 2"), len(ARPA) - 1):
        with pytest.raises(UserError, match=r"lm\.arpa:\d+: .*truncated"):
            read(tmp_path, ARPA[:size])
    with pytest.raises(UserError, match="truncated"):
        read(tmp_path, gzip.compress(ARPA.encode())[:-30], "lm.arpa.gz")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not an ARPA file"),
        ("Some text.\n", "use `lm train`"),
        (b"mmap lm http\n\0\0", "KenLM's binary"),
        (ARPA.encode("utf-16"), "UTF-8"),
        (ARPA.replace("cd", "\u00e9").encode("latin-1"), ":10: this is not UTF-8"),
        (ARPA.replace("2=3", "2=4"), "3 2-grams, and the header says 4"),
        (ARPA.replace("2=3", "2=3000000000"), "the limits are"),
        (ARPA.replace("ab cd", "ab ee"), ":14: 'ee' is not among the 1-grams"),
        (ARPA.replace("ab cd", "<s> ab"), "'<s> ab' is listed twice"),
        (ARPA.replace("\tcd\t", "\tab\t"), "'ab' is listed twice"),
        (ARPA.replace("-0.5", "-0,5"), ":14: expected a log-probability"),
        (ARPA.replace("-0.5", "nan"), "no number"),
        (ARPA.replace("-0.5", "0.5"), "above one"),
        (
            ARPA.replace("2=3", "2=3\nngram 3=1").replace("\\end", "\\3-grams:\n-1 cd ab cd\n\\end"),
            "not the words before",
        ),
    ],
)
def test_a_bad_arpa_file_gets_its_cause(content, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, content)


def features_under(tmp_path, content, alphabet=LETTERS, texts=("ab cd", "ab ee")):
    ngram, spell = adapt(*read(tmp_path, content), alphabet, "lm"), alphabet.vocabulary.speller(alphabet.normaliser)
    return Fusion.of(alphabet, ngram).features(list(map(spell, texts)))


def test_an_arpa_file_is_adapted_to_the_case_and_needs_no_unk(tmp_path):
    expected, shouting = features_under(tmp_path, ARPA), Alphabet(vocabulary=Vocabulary.of_characters("ABCDE"))
    assert expected[0, 0] == pytest.approx(-0.8 * math.log(10))
    assert expected[0, 0] - 20 < expected[1, 0] < expected[0, 0]
    without_unk = ARPA.replace("1=5", "1=4").replace("-1.5\t<unk>\n", "")
    for content, alphabet in (ARPA.upper(), LETTERS), (ARPA, shouting), (without_unk, LETTERS):
        np.testing.assert_allclose(features_under(tmp_path, content, alphabet), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("content", "letters", "cause"),
    [
        (ARPA.replace("ab", "\u0430\u0431"), "abcde", "not in the model's alphabet.*lacks [\u0430\u0431]"),
        (ARPA.replace("ab", "\u2581ab"), "abcde", "lacks \u2581"),
        (ARPA.replace("cd", "Ab"), "abcde", "letter case or punctuation, such as 'ab' and 'Ab'"),
        (ARPA, "abcdeAB", "one letter case, and the model writes both"),
        (ARPA.replace("ab", "你好").replace("cd", "世界"), "你好世界", "no spaces"),
    ],
)
def test_an_arpa_file_that_cannot_fit_is_refused(content, letters, cause, tmp_path):
    normaliser = Normaliser(keep_case=letters != letters.lower())
    with pytest.raises(UserError, match=cause):
        features_under(tmp_path, content, Alphabet(vocabulary=Vocabulary.of_characters(letters), normaliser=normaliser))


def test_the_start_of_a_sentence_is_never_predicted():
    assert np.exp(estimate(text_of(sentences_of(20)), 2)["log_prob"][1 + START]) == 0
