import unicodedata
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ssl_asr.text.normaliser import Normaliser
from ssl_asr.text.vocabulary import Vocabulary, count_characters


@pytest.mark.parametrize(
    ("text", "expected", "options"),
    [
        ("  Hello,\u00a0World!\t", "hello world", {}),
        ("Cafe\u0301", "café", {}),
        ("Всё - хорошо: «да».", "всё хорошо да", {}),
        ("हिन्दी में लिखो।", "हिन्दी में लिखो", {}),
        ("น้ำที่ดี", "น้ำที่ดี", {}),
        ("می\u200cخواهم", "می\u200cخواهم", {}),
        ("ශ්\u200dරී", "ශ්\u200dරී", {}),
        ("co\u00adoperate \u200e", "cooperate", {}),
        ("IŞIK İSTANBUL", "ışık istanbul", {"language": "tr"}),
        ("IŞIK", "ışık", {"language": "TR-tr"}),
        ("IN İSTANBUL", "in istanbul", {}),
        ("ΟΔΟΣ Straße", "οδος straße", {}),
        ("$5 + 20% & me@home", "$5 + 20% & me@home", {}),
        ("It’s 'quoted'", "it's quoted", {}),
        ("ʔa7 ʻokina", "ʔa7 ʻokina", {}),
        ("’ae ka:k' k’", "'ae ka:k' k'", {"alphabet": "':"}),
        ("ＯＫ，７", "ok 7", {}),
        ("a|b_c", "a b c", {}),
        ("|xam !kung", "|xam !kung", {"alphabet": "|!"}),
    ],
)
def test_normalisation(text, expected, options):
    assert Normaliser(**options)(text) == expected


@given(st.text(), st.sampled_from([None, "tr"]))
@settings(max_examples=500)
def test_normalising_twice_changes_nothing(text, language):
    normalise = Normaliser(language=language)
    assert normalise(normalise(text)) == normalise(text)


@given(st.text(st.characters(categories=["Lo", "Mn", "Mc", "Nd", "Sc"], max_codepoint=0xFEFF), min_size=1))
def test_letters_marks_digits_and_currencies_are_never_dropped(text):
    assert Normaliser()(text) == unicodedata.normalize("NFC", text)


def test_every_removed_character_is_counted():
    Normaliser()("Well, well... it's\u00ad 'so'", removed := Counter())
    assert removed == {",": 1, ".": 3, "'": 2, "\u00ad": 1}


def test_an_upper_case_vocabulary_spells_normalised_text():
    vocabulary = Vocabulary(tokens=("", "", " ", "B", "A")).extended("éß", Normaliser())
    assert vocabulary.tokens[-2:] == ("ß", "É")
    assert vocabulary.labels(Normaliser()) == {" ": 2, "b": 3, "a": 4, "ß": 5, "é": 6}


@given(st.text(st.sampled_from(" \t\u00a0\u200d\u0301'’.-_aIΣ７") | st.characters()), st.sampled_from([None, "tr"]))
def test_word_by_word_is_the_same(text, language):
    normaliser = Normaliser(language=language)
    assert normaliser.remembering()(text) == normaliser(text)
    assert count_characters(text) == Counter(text)
