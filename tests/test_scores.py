import json
from functools import partial

import jiwer
import numpy as np
import pytest
from helpers import write_manifest
from hypothesis import given
from hypothesis import strategies as st

import ssl_asr
from ssl_asr.metrics import scores
from ssl_asr.metrics.scores import Reference
from ssl_asr.text.normaliser import Normaliser

score, compare = (partial(function, normaliser=Normaliser()) for function in (scores.score, scores.compare))

words = st.sampled_from(["a", "b", "ab", "ба", "abc"])
pairs = st.tuples(st.lists(words, min_size=1, max_size=8).map(" ".join), st.lists(words, max_size=8).map(" ".join))


@given(st.lists(pairs, min_size=1, max_size=6))
def test_rates_and_counts_equal_jiwers(examples):
    said, heard = map(list, zip(*examples, strict=True))
    ours, theirs = score([Reference(text) for text in said], heard), jiwer.process_words(said, heard)
    assert (ours.wer, ours.cer) == pytest.approx((100 * theirs.wer, 100 * jiwer.cer(said, heard)))
    assert (ours.substitutions, ours.deletions, ours.insertions) == (
        theirs.substitutions,
        theirs.deletions,
        theirs.insertions,
    )


def test_the_mixed_error_rate_counts_han_characters_and_latin_words():
    result = score([Reference("我想看 new movie 吧")], ["我 想 new movies吧"])
    assert result.mer == pytest.approx(100 * jiwer.wer("我 想 看 new movie 吧", "我 想 new movies 吧"))
    assert score([Reference("new movie")], ["新 movie"]).mer is None


def test_each_language_has_its_own_letter_case_and_score():
    said = [Reference("IRMAK", language="tr"), Reference("IT IS", language="en"), Reference("on", language="en")]
    result = score(said, ["ırmak", "it is", "in"])
    assert {name: own.wer for name, own in result.languages.items()} == pytest.approx({"en": 100 / 3, "tr": 0})
    assert result.wer == 25


def test_the_interval_is_binomial_for_independent_errors_and_wider_for_speakers():
    heard = ["b"] * 200 + ["a"] * 800
    independent = score([Reference("a")] * 1000, heard)
    by_speaker = score([Reference("a", speaker=str(n // 100)) for n in range(1000)], heard)
    assert independent.wer_interval == pytest.approx(20 + np.array([-196, 196]) * (0.16 / 1000) ** 0.5, abs=0.3)
    assert (independent.resampled, by_speaker.resampled) == ("utterances", "speakers")
    assert by_speaker.wer_interval[1] >= 40


@pytest.mark.parametrize(
    ("better", "worse", "total", "real"),
    [(12, 0, 300, True), (12, 10, 300, False), (0, 0, 300, False), (2, 0, 2, False)],
)
def test_whether_a_difference_is_real(better, worse, total, real):
    first, second = (["b"] * better).copy(), ["a"] * better + ["b"] * worse
    difference = compare([Reference("a")] * total, *((one + ["a"] * total)[:total] for one in (first, second)))
    assert difference.significant == real
    assert difference.wer == pytest.approx(100 * (worse - better) / total)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("hyp.jsonl", '{"id": "u2", "text": ""}\n{"id": "u1", "text": "the cat sad"}\n'),
        ("hyp.txt", '{"id": "u1", "text": "the cat sad"}\n'),
        ("hyp.txt", "u2\t\nu1\tTHE CAT SAD\n"),
        ("hyp.csv", 'ID,Text\n"u1","the cat, sad"\nu2,\n'),
        ("hyp.txt", "u1 the cat sad\r\nu2\r\n"),
        ("hyp.txt", "\ufeffthe cat sad\n\n\n\n"),
    ],
)
def test_score_reads_hypotheses_as_people_have_them(name, content, tmp_path):
    reference = write_manifest(
        tmp_path / "ref.jsonl", [{"audio": "x/u1.wav", "text": "The cat sat."}, {"id": "u2", "text": "Yes"}]
    )
    (tmp_path / name).write_bytes(content.encode())
    result = ssl_asr.score(reference, tmp_path / name)
    assert (result.wer, result.substitutions, result.deletions) == (50, 1, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("one line\n", "has 1 lines"),
        ("u1\tme\ta\n", "more than two columns"),
        ("x1\ta\n", "none of its ids"),
        ("u1\ta\nu1\tb\n", "hyp.txt:2"),
        ('{"id": "u1"}', "hyp.txt:1"),
    ],
)
def test_score_refuses_what_it_cannot_match(content, message, tmp_path, cli):
    (tmp_path / "ref.txt").write_text("u1\ta\nu2\tb\n")
    (tmp_path / "hyp.txt").write_text(content)
    done = cli("score", tmp_path / "ref.txt", tmp_path / "hyp.txt")
    assert done.code == 2
    assert message in done.err


def test_score_compares_two_systems(tmp_path, cli):
    paths = [write_manifest(tmp_path / f"{n}.txt", [text] * 30) for n, text in enumerate(["a b", "a c", "a b"])]
    result = json.loads(cli("score", *paths, "--json").out)
    assert (result["wer"], result["second"]["wer"], result["difference"]["wer"]) == (50, 0, -50)
    assert result["difference"]["cer_interval"] == pytest.approx([result["difference"]["cer"]] * 2) == [-100 / 3] * 2
    assert "the second is really better" in cli("score", *paths).out


def test_one_long_utterance_still_gets_an_interval():
    result = score([Reference("a " * 1000)], ["b " * 100 + "a " * 900])
    assert result.wer_interval == pytest.approx((8.2, 12.1), abs=0.2)
