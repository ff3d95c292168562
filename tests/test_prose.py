"""Reading text for a language model, as people have it."""

import gzip
import json
import random
import textwrap

import pytest
from helpers import LETTERS, sentences_in, sentences_of, text_of
from hypothesis import given
from hypothesis import strategies as st

from ssl_asr import UserError
from ssl_asr.language.overlap import fingerprints_of, holds_any, without_passages
from ssl_asr.language.reading import Reader, read_text_files
from ssl_asr.text.alphabet import Alphabet
from ssl_asr.text.normaliser import Normaliser
from ssl_asr.text.vocabulary import Vocabulary

PLAIN = [f"{one} abcde" for one in sentences_of(200)]
WRITTEN = [f"{one.capitalize()}{random.Random(n).choice('..?!')}" for n, one in enumerate(PLAIN)]
PARAGRAPHS = [" ".join(WRITTEN[n : n + 20]) for n in range(0, 200, 20)]
WRAPPED = "\n\n".join(textwrap.fill(one, 70) for one in PARAGRAPHS)
FORMS = {
    "lines.txt": "\n".join(PLAIN),
    "shouting.TXT": "\r\n\r\n".join(PLAIN).upper(),
    "written.txt": "\ufeff" + "\n".join(WRITTEN),
    "paragraphs.txt": "\n".join(f"  \u201c{one}\u201d" for one in PARAGRAPHS),
    "wrapped.txt": WRAPPED,
    "double-spaced.txt": WRAPPED.replace("\n", "\n\n"),
    "hyphenated.txt": WRAPPED.replace("\nabcde", " abc-\nde"),
    "marked.txt": "\n".join(f"<s> {one} </s>" for one in PLAIN),
    "wrapped.txt.gz": WRAPPED,
    "train.jsonl": "\n".join(json.dumps({"audio": "absent.wav", "text": one}) for one in PARAGRAPHS),
    "transcripts.jsonl.gz": "\n".join(json.dumps({"text": one}) for one in WRITTEN),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_text_gives_the_same_sentences(name, tmp_path):
    content = FORMS[name].encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    for given_as in tmp_path / name, tmp_path:
        assert sentences_in(read_text_files([given_as], LETTERS).text) == PLAIN


@pytest.mark.parametrize(
    ("text", "letters", "expected", "unspellable"),
    [
        ("Dr. A. Bead added a.b. beds. Bad!", "abder", ["dr a bead added a b beds", "bad"], 0),
        ("ab 1984 cd, abx de", "abcde", ["ab", "cd", "de"], 2),
        ("你好。世界，你好！", "你好世界", ["你好", "世界 你好"], 0),
        ("你好新的世界", "你好世界", ["你好", "世界"], 1),
    ],
)
def test_where_sentences_end(text, letters, expected, unspellable):
    reading = Reader(Alphabet(vocabulary=Vocabulary.of_characters(letters + "s"))).read([text])
    assert (sentences_in(reading.text), reading.unspellable) == (expected, unspellable)


def test_a_mark_that_is_a_letter_ends_no_sentence():
    alphabet = Alphabet(vocabulary=Vocabulary.of_characters("ab!"), normaliser=Normaliser(alphabet="!"))
    assert sentences_in(Reader(alphabet).read(["!ab a!b ab! ba? b"]).text) == ["!ab a!b ab! ba", "b"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", b"", "no words"),
        ("a.txt", b" \n... \n", "no words"),
        ("a.txt", "да нет ab".encode(), "not in the model's alphabet: 71%"),
        ("a.txt", "ab\né".encode("latin-1"), "a.txt:2: this is not UTF-8"),
        ("a.txt", "ab cd".encode("utf-16-le"), "not UTF-8"),
        ("a.txt.gz", gzip.compress(WRAPPED.encode())[:-50], "truncated or damaged"),
        ("a.txt.gz", b"ab cd", "truncated or damaged"),
        ("a.tsv", b"id\ttext", "a table"),
        ("a.lm", b"\n\\data\\\n", "a language model already"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_text_gets_its_cause(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=cause):
        read_text_files([tmp_path / name], LETTERS)


@given(st.integers(2, 400))
def test_holding_out_loses_no_sentence(count):
    train, held_out = map(sentences_in, text_of(sentences := sentences_of(count)).split())
    assert sorted(train + held_out) == sorted(sentences)
    assert 1 <= len(held_out) <= 0.05 * count + 10


@given(st.integers(0, 1000), st.booleans())
def test_characters_spell_the_words(seed, spaced):
    letters = text_of(sentences := sentences_of(5, seed)).characters(spaced)
    assert sentences_in(letters, "") == [f"{one} " if spaced else one.replace(" ", "") for one in sentences]


def test_reserved_passages_are_kept_out_but_common_phrases_are_not():
    long, whole, common, short = (
        "a b c d e aa bb cc dd ee",
        "abcde edcba badce decab",
        "deeded beaded ceded added",
        "ab",
    )
    text = text_of([long, whole, short, *[common] * 3])
    reserved = [f"ea {long[2:]} ae", f"a {whole} e", short, common]
    assert sentences_in(without_passages(text, text_of(reserved))) == [short, *[common] * 3]
    asked = [f"ea {long} ae", whole, short, common]
    assert [holds_any(text_of([one]), fingerprints_of(text)) for one in asked] == [True, True, False, False]
