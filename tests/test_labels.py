"""Subwords, given tokens, case and punctuation, and language tags."""

import json

import pytest
import soundfile
import transformers
from helpers import QUICK, SMALL, read_jsonl, rewritten, save_with_processor, speak, transformers_model, write_manifest
from hypothesis import given, settings
from hypothesis import strategies as st

import ssl_asr
from ssl_asr import UserError
from ssl_asr.decoding.hypotheses import Emission, Hypothesis, to_words
from ssl_asr.text.normaliser import Normaliser
from ssl_asr.text.subwords import train_subwords
from ssl_asr.text.vocabulary import Vocabulary

FAST = {"optimizer.lr": 5e-3}
WORDS = st.text("abя中กิ'<>5", min_size=1, max_size=6)


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
@settings(max_examples=15)
@given(st.lists(st.lists(WORDS, min_size=1, max_size=5).map(" ".join), min_size=1, max_size=8), st.integers(1, 5000))
def test_subwords_of_any_size_spell_any_text_again(kind, texts, size):
    # The last text is left out of the sample, as most of a large corpus is.
    vocabulary = Vocabulary.of_subwords(kind, train_subwords(texts[:-1], "".join(texts), kind, size))
    for text in texts:
        emissions = [Emission(label, 0, 1, 1.0) for label in vocabulary.speller(Normaliser())(text)]
        assert [word.word for word in to_words(Hypothesis(emissions, 0.0), vocabulary, 0.02)] == text.split()


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_a_subword_head_is_fitted_learns_and_is_kept(kind, trained, corpus, unseen, tmp_path):
    ssl_asr.finetune(corpus, tmp_path / "one", from_=trained, units=kind, steps=100, overrides=QUICK | FAST)
    vocabulary = ssl_asr.load(tmp_path / "one").vocabulary
    assert max(map(len, vocabulary.tokens)) > 1
    assert read_jsonl(tmp_path / "one/validation.jsonl")[0]["cer"] < 80
    assert ssl_asr.evaluate(tmp_path / "one", unseen).cer < 25
    ssl_asr.finetune(unseen, tmp_path / "two", from_=tmp_path / "one", steps=1, overrides=QUICK)
    assert ssl_asr.load(tmp_path / "two").vocabulary == vocabulary


def test_transformers_reads_an_exported_subword_model_as_we_do(corpus, tmp_path):
    source = save_with_processor(transformers_model("Wav2Vec2Model"), tmp_path / "source")
    run = ssl_asr.finetune(
        corpus, tmp_path / "run", from_=source, units="bpe", steps=1, overrides=QUICK | {"head_fit_seconds": 0}
    )
    pipeline = transformers.pipeline("automatic-speech-recognition", str(ssl_asr.export(run, tmp_path / "out")))
    ours = ssl_asr.load(run, precision="fp32").transcribe(audio := speak("bad ace")).text
    assert pipeline(audio)["text"].split() == ours.split() != []


def test_given_tokens_stay_as_written_and_are_scored_as_per(trained, corpus, unseen, tmp_path, cli):
    phones = {"a": "A:", "b": "a:", "c": "t_h", "d": "@", "e": "long_name_of_e", " ": "|"}
    train, test = (
        rewritten(data, tmp_path / f"{n}.jsonl", lambda text: " ".join(map(phones.get, text)))
        for n, data in enumerate([corpus, unseen])
    )
    summary = ssl_asr.finetune(train, tmp_path / "run", from_=trained, units="tokens", steps=10, overrides=QUICK)
    assert (summary.left_out, summary.dev["per"] < 10) == ([], True)
    assert ssl_asr.load(summary).transcribe(speak("ab c")).text == "A: a: | t_h"
    assert "PER" in cli("evaluate", tmp_path / "run", test).out
    swapped = rewritten(test, tmp_path / "swapped.jsonl", str.swapcase)
    assert ssl_asr.score(test, swapped).wer == 0 < ssl_asr.score(test, swapped, verbatim=True).per


def test_case_and_punctuation_can_be_kept(trained, corpus, tmp_path):
    cased = rewritten(corpus, tmp_path / "cased.jsonl", lambda text: text.replace("b", "A").replace("e", "?"))
    keep = {"keep_case": True, "keep_punctuation": True}
    summary = ssl_asr.finetune(cased, tmp_path / "run", from_=trained, steps=5, overrides=QUICK | keep)
    assert ssl_asr.load(summary).transcribe(speak("bad ace")).text == "Aad ac?"


def in_language(corpus, folder, language):
    """`lo` is spoken in the three low tones, and `hi` in the others, which it writes in Cyrillic."""
    tones, letters = {"lo": ("abcab", "abcab"), "hi": ("deded", "юяюяю")}[language]
    rows = []
    for number, row in enumerate(read_jsonl(corpus)):
        audio = folder / f"{corpus.parent.name}-{language}-{number}.wav"
        soundfile.write(audio, speak(row["text"].translate(str.maketrans("abcde", tones)), number), 16000)
        rows.append(
            {"audio": str(audio), "text": row["text"].translate(str.maketrans("abcde", letters)), "language": language}
        )
    return rows


def test_one_model_names_and_transcribes_two_languages(trained, corpus, unseen, tmp_path, cli):
    rows = in_language(corpus, tmp_path, "lo") + in_language(corpus, tmp_path, "hi")[:15]
    rows[1]["language"] = "LO "
    train, run = write_manifest(tmp_path / "train.jsonl", rows), tmp_path / "run"
    test = write_manifest(
        tmp_path / "test.jsonl", in_language(unseen, tmp_path, "lo") + in_language(unseen, tmp_path, "hi")
    )
    summary = ssl_asr.finetune(train, run, from_=trained, steps=80, overrides=QUICK | FAST | {"validation.average": 1})
    assert {"cer_lo", "cer_hi", "language_accuracy"} <= summary.dev.keys()
    assert "temperature: 2" in (run / "config.yaml").read_text()
    result = ssl_asr.evaluate(run, test)
    assert result.language_accuracy >= 95
    assert max(result.languages["lo"].cer, result.languages["hi"].cer) < 15
    call = "transcribe", run, rows[0]["audio"], "--format", "jsonl"
    assert [json.loads(cli(*call, *given).out)["language"] for given in ([], ["--language", "HI"])] == ["lo", "hi"]
    with pytest.raises(UserError, match="knows hi, lo, and not 'en'"):
        ssl_asr.load(run, language="en")
    untagged = ssl_asr.finetune(train, tmp_path / "untagged", steps=1, overrides=SMALL | {"language_tags": False})
    assert ssl_asr.load(untagged).transcribe(speak("ab")).language is None
