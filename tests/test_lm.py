"""The `lm` commands, as a user runs them."""

import json
import random
import shutil
import sys

import pytest
import soundfile
import torch
import transformers
from helpers import SMALL, as_arguments, read_jsonl, run, speak, write_manifest
from safetensors.torch import load_file
from test_installation import python
from tokenizers import Tokenizer, models, pre_tokenizers

import ssl_asr

WORDS = ["abc", "bad", "cede", "dab", "ace", "bead", "de", "cab"]
NETWORK = {"network": {"width": 32, "layers": 1, "context": 8}, "trackers": [], "precision": "fp32"}
NETWORK |= {"batch.seconds": 16, "batch.update_seconds": 32, "optimizer.lr": 2e-2, "optimizer.matrices": "adamw"}


def sentences(count, seed):
    generator = random.Random(seed)
    return [" ".join(generator.choices(WORDS, k=generator.randint(2, 4))) for _ in range(count)]


def mumbled(folder, seed):
    """One letter of each utterance sounds a little more like another, so that only the language can tell."""
    generator, rows = random.Random(seed), []
    for number, text in enumerate(sentences(20, seed)):
        place = generator.choice([n for n, letter in enumerate(text) if letter != " "])
        wrong = generator.choice(sorted(set("abcde") - set(text[max(0, place - 1) : place + 2])))
        samples = 0.4 * speak(text) + 0.6 * speak(text[:place] + wrong + text[place + 1 :])
        soundfile.write(path := folder / f"{seed}-{number}.wav", samples, 16000)
        rows.append({"audio": str(path), "text": text})
    return write_manifest(folder / f"{seed}.jsonl", rows)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("language")
    (folder / "text.txt").write_text("\n".join(sentences(600, 0)))
    return folder / "text.txt", mumbled(folder, 1), mumbled(folder, 2)


@pytest.fixture
def lm(files, trained, tmp_path):
    return ssl_asr.lm.train(files[0], trained, tmp_path / "lm")


def test_an_ngram_is_trained_tuned_and_bundled(files, trained, tmp_path, cli):
    (text, dev, test), folder = files, tmp_path / "lm"
    made = json.loads(cli("lm", "train", text, "--model", trained, "--out", folder, "--json").out)
    assert (made["units"], made["sentences"], made["distinct_words"], made["unknown_share"]) == ("words", 600, 8, 0)
    assert 6 < made["perplexity"] < 9  # eight words at random, and a likely end
    greedy, untuned = (ssl_asr.evaluate(trained, test, lm=one).wer for one in (None, folder))
    assert "dev WER" in cli("lm", "tune", trained, folder, "--dev", dev).out
    tuned = json.loads(cli("evaluate", trained, test, "--lm", folder, "--json").out)
    assert tuned["wer"] <= untuned < greedy
    assert tuned["wer"] < 0.8 * greedy
    assert [tuned["split"], ssl_asr.evaluate(trained, dev, lm=folder).split] == ["test", "dev"]

    assert cli("lm", "bundle", trained, folder, "--out", tmp_path / "both").code == 0
    shutil.rmtree(folder)
    assert [ssl_asr.evaluate(tmp_path / "both", test, lm=one).wer for one in (None, "none")] == [tuned["wer"], greedy]
    assert not any(str(tmp_path.parent) in file.read_text() for file in (tmp_path / "both").rglob("*.json"))
    line = json.loads(cli("transcribe", tmp_path / "both", read_jsonl(test)[0]["audio"], "--nbest", 3).out)
    assert line["nbest"][0]["text"] == line["text"] != line["nbest"][1]["text"]
    assert all(word["start"] < word["end"] and 0 <= word["confidence"] <= 1 for word in line["words"])


def test_arpa_files_and_folders_turn_into_each_other_with_their_weights(lm, files, trained, tmp_path):
    (_, dev, test), arpa = files, ssl_asr.lm.convert(lm, tmp_path / "lm.arpa.gz")
    assert ssl_asr.evaluate(trained, test, lm=arpa).cer == ssl_asr.evaluate(trained, test, lm=lm).cer
    weights = ssl_asr.lm.tune(trained, arpa, dev=dev).weights[str(arpa)]
    again = ssl_asr.lm.convert(arpa, tmp_path / "again", model=trained)
    assert dict(ssl_asr.load(trained, lm=again).guidance.first.weights) == weights
    assert dict(ssl_asr.load(trained, lm=lm).guidance.first.weights) != weights


def test_a_language_model_that_does_not_help_is_switched_off(lm, trained, unseen):
    summary = ssl_asr.lm.tune(trained, lm, dev=unseen)  # random letters, clearly spoken
    assert summary.wer == summary.wer_without
    assert ssl_asr.load(trained, lm=lm).guidance.first is None
    assert ssl_asr.load(trained, lm=lm, lm_weight=0.5).guidance.first.weights.weight == 0.5


def test_hotwords_need_no_language_model(files, trained, tmp_path):
    (tmp_path / "names.txt").write_text("\n\n".join(WORDS[4:]).upper())
    greedy = ssl_asr.evaluate(trained, files[2])
    favoured = ssl_asr.evaluate(trained, files[2], hotwords=WORDS[:4], hotword_file=tmp_path / "names.txt")
    assert favoured.wer < 0.8 * greedy.wer


@pytest.mark.parametrize("kind", ["transformer", "rnn"])
def test_a_network_learns_the_language_and_helps(kind, lm, files, trained, tmp_path):
    text, dev, test = files
    network = ssl_asr.lm.train(text, trained, tmp_path / kind, kind=kind, steps=150, overrides=NETWORK)
    assert 1.6 < network.perplexity < 2.3  # eight words of four labels give 1.7, and the ends add a little
    assert len(read_jsonl(tmp_path / kind / "metrics.jsonl")) == 150
    summary = ssl_asr.lm.tune(trained, network, dev=dev)
    greedy = ssl_asr.evaluate(trained, test).wer
    assert summary.wer < summary.wer_without
    assert ssl_asr.evaluate(trained, test, lm=network).wer < 0.8 * greedy
    assert ssl_asr.evaluate(trained, test, rescore=network).wer < 0.8 * greedy
    both = ssl_asr.lm.tune(trained, lm, rescore=network, dev=dev)
    assert ssl_asr.evaluate(trained, dev, lm=lm, rescore=network).wer == both.wer


@pytest.mark.usefixtures("no_gpu")
def test_a_network_resumes_exactly_and_trains_alike_on_two_processes(files, trained, tmp_path):
    settings = NETWORK | {"checkpoint.every_steps": 3, "checkpoint.keep": 5}
    for name in "whole", "broken":
        ssl_asr.lm.train(files[0], trained, tmp_path / name, kind="transformer", steps=6, overrides=settings)
    for path in "model", "checkpoints/step-00000006":
        shutil.rmtree(tmp_path / "broken" / path)
    ssl_asr.lm.train(files[0], trained, tmp_path / "broken", kind="transformer", steps=6, overrides=settings)
    arguments = "--model", trained, "--out", tmp_path / "two", "--kind", "transformer", "--steps", 6
    run("lm", "train", files[0], *arguments, *as_arguments(settings), processes=2)
    whole, broken, two = (load_file(tmp_path / name / "model/model.safetensors") for name in ("whole", "broken", "two"))
    assert json.loads((tmp_path / "broken/summary.json").read_text())["resumed_from_step"] == 3
    torch.testing.assert_close(broken, whole, atol=0, rtol=0)
    torch.testing.assert_close(two, whole, atol=2e-3, rtol=0)


def test_a_causal_model_of_transformers_rescores(files, trained, tmp_path):
    vocabulary = {word: n for n, word in enumerate(["<end>", "?", ".", *WORDS, *map(str.capitalize, WORDS)])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>").save_pretrained(tmp_path)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "vocab_size": len(vocabulary), "tie_word_embeddings": False}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)).eval()
    model.transformer.ln_f.bias.data[0], model.lm_head.weight.data[1, 0] = 10, -3  # it dislikes unknown words
    model.save_pretrained(tmp_path)
    recogniser, tokens = ssl_asr.load(trained, lm=tmp_path), torch.tensor([[0, vocabulary["Bad"], vocabulary["de"], 2]])
    spell = recogniser.vocabulary.speller(recogniser.normaliser)
    ours = recogniser.guidance.second.neural.log_probs([spell("bad de"), spell("ace ace ace ace")])[0]
    assert ours == pytest.approx(-3 * model(tokens, labels=tokens).loss.item(), abs=1e-4)
    summary = ssl_asr.lm.tune(trained, tmp_path, dev=files[1])
    assert ssl_asr.evaluate(trained, files[1], lm=tmp_path).wer == summary.wer < summary.wer_without


@pytest.mark.parametrize("units", ["bpe", "tokens"])
def test_other_units_take_both_kinds(units, corpus, files, tmp_path):
    model = ssl_asr.finetune(corpus, tmp_path / "run", units=units, steps=1, overrides=SMALL)
    text = corpus if units == "tokens" else files[0]
    ngram = ssl_asr.lm.train(text, model, tmp_path / "ngram")
    network = ssl_asr.lm.train(text, model, tmp_path / "network", kind="rnn", steps=60, overrides=NETWORK)
    said = read_jsonl(corpus)[0]["text"].split()[0] if units == "tokens" else "bead cab"
    for one in ngram, network:
        recogniser = ssl_asr.load(model, lm=one)
        spell = recogniser.vocabulary.speller(recogniser.normaliser)
        likely, unlikely = recogniser.guidance.first.features([spell(said), spell(said) * 4])[:, 0]
        assert unlikely + 5 < likely < 0
        assert recogniser.transcribe(speak("abc")).error is None


def test_mostly_unknown_words_call_for_characters(trained, tmp_path):
    generator = random.Random(0)
    (tmp_path / "long.txt").write_text("\n".join("".join(generator.choices("abcde", k=12)) for _ in range(50)))
    summary = ssl_asr.lm.train(tmp_path / "long.txt", trained, tmp_path / "lm")
    assert (summary.units, summary.unknown_share) == ("characters", 1)
    assert ssl_asr.load(trained, lm=summary).transcribe(speak("abc")).text == "abc"


def test_transcripts_that_judge_a_model_stay_out_of_its_text_or_are_noticed(files, trained, tmp_path, cli):
    rows = read_jsonl(files[1])
    test = write_manifest(
        tmp_path / "test.jsonl", [row | {"text": f"{row['text']} abcde edcba dace deeded"} for row in rows]
    )
    leaky = ssl_asr.lm.train([files[0], test], trained, tmp_path / "leaky")
    clean = ssl_asr.lm.train([files[0], test], trained, tmp_path / "clean", exclude=test)
    assert (clean.reserved_sentences, clean.distinct_words) == (len(rows), len(WORDS))
    assert [ssl_asr.evaluate(trained, test, lm=one).split for one in (leaky, clean)] == ["train", "test"]
    assert (
        "the language model's text holds 20 of these 20" in cli("lm", "tune", trained, leaky.model, "--dev", test).err
    )

    shutil.copytree(trained / "model", tmp_path / "run/model")
    shutil.copy(test, tmp_path / "run/dev.jsonl")
    assert ssl_asr.lm.train([files[0], test], tmp_path / "run", tmp_path / "unasked").reserved_sentences == len(rows)


def test_a_run_that_goes_further_keeps_its_bundled_language_model(lm, corpus, tmp_path):
    ssl_asr.lm.bundle(ssl_asr.finetune(corpus, tmp_path / "run", steps=1, overrides=SMALL), lm)
    assert ssl_asr.load(ssl_asr.finetune(corpus, tmp_path / "run", steps=2, overrides=SMALL)).guidance.first
    with pytest.raises(ssl_asr.UserError, match="bundled already"):
        ssl_asr.lm.bundle(tmp_path / "run", lm)


def test_mistakes_exit_with_their_cause(lm, files, trained, corpus, tmp_path, cli, monkeypatch):
    (text, dev, _), out = files, ("--model", trained, "--out", tmp_path / "new")
    (tmp_path / "few.txt").write_text("abc bad\n" * 3)
    shutil.copytree(lm, cut := tmp_path / "cut")
    (cut / "model.safetensors").write_bytes((cut / "model.safetensors").read_bytes()[:-100])
    (tmp_path / "gpt").mkdir()
    (tmp_path / "gpt/config.json").write_text("{}")
    monkeypatch.setitem(sys.modules, "transformers", None)
    mistakes = {
        "3 sentences are too few": ("lm", "train", tmp_path / "few.txt", *out),
        "already exists": ("lm", "train", text, "--model", trained, "--out", lm.model),
        "steps: this is for --kind transformer or rnn": ("lm", "train", text, *out, "--steps", 3),
        "order: this is for --kind ngram": ("lm", "train", text, *out, "--kind", "rnn", "--order", 3),
        "prune: an order's count": ("lm", "train", text, *out, "--prune", 2, "--prune", 1),
        "is a language model, where a speech model": ("lm", "tune", lm.model, trained, "--dev", dev),
        "the model was trained on": ("lm", "tune", trained, lm.model, "--dev", corpus),
        "has no language model bundled": ("lm", "tune", trained, "--dev", dev),
        "this is a speech model": ("evaluate", trained, dev, "--lm", trained),
        "use `lm train`": ("evaluate", trained, dev, "--lm", text),
        "cannot read these weights": ("evaluate", trained, dev, "--lm", cut),
        "pip install transformers": ("evaluate", trained, dev, "--lm", tmp_path / "gpt"),
        "lm_weight: there is no language model": ("evaluate", trained, dev, "--lm-weight", 1),
        "cannot write 'abx', as it lacks x": ("evaluate", trained, dev, "--hotword", "abx"),
        "give --model": ("lm", "convert", lm.model, "--out", tmp_path / "new"),
    }
    for cause, arguments in mistakes.items():
        done = cli(*arguments)
        assert (done.code, cause in done.err) == (2, True), done.err
    assert not (tmp_path / "new").exists()


def test_training_an_ngram_does_not_wait_for_torch(files, trained, tmp_path):
    arguments = ", ".join(repr(str(path)) for path in (files[0], trained, tmp_path / "lm"))
    assert python(f"import sys, ssl_asr; ssl_asr.lm.train({arguments}); print('torch' in sys.modules)") == "False\n"
