"""Each head as a user meets it: trained, stored, and asked for transcripts."""

import json

import numpy as np
import pytest
from helpers import QUICK, first_cer, read_jsonl, rewritten, speak
from test_contracts import HEADS

import ssl_asr
from ssl_asr import UserError
from ssl_asr.decoding.hypotheses import Word
from ssl_asr.inference.transcript import Transcript

BRANCHED = [head().kind for head in HEADS if "ctc_weight" in head.model_fields]
NARROW = QUICK | {"head.width": 64, "decoder_lr": 1e-2}


@pytest.fixture(scope="module")
def runs(trained, corpus, tmp_path_factory):
    done = {}

    def run(kind):
        """The last checkpoint, since on so easy a task the start may score best."""
        if kind not in done:
            done[kind] = tmp_path_factory.mktemp(kind)
            settings = (QUICK if kind == "ctc" else NARROW) | {"augment.non_speech_prob": 1}
            ssl_asr.finetune(corpus, done[kind], from_=trained, head=kind, steps=80, overrides=settings)
        return done[kind] / "checkpoints/step-00000080"

    return run


@pytest.mark.parametrize("kind", ["ctc", *BRANCHED])
def test_it_transcribes_with_times_and_invents_nothing(kind, runs, unseen):
    assert ssl_asr.evaluate(runs(kind), unseen).cer < 5
    model = ssl_asr.load(runs(kind), nbest=3)
    heard = model.transcribe(speak("bad ace"))
    assert heard.text == heard.alternatives[0].text == "bad ace"
    assert len({one.text for one in heard.alternatives}) == len(heard.alternatives) > 1
    assert [(word.start + word.end) / 2 for word in heard.words] == pytest.approx([0.25, 0.65], abs=0.15)
    noise = np.random.default_rng(0).normal(0, 0.1, 160_000)
    assert [one.text for one in model.transcribe([0 * noise, noise, noise[:1600], 0 * noise[:1600]])] == [""] * 4


@pytest.mark.parametrize("kind", ["hybrid", "gru"])
@pytest.mark.parametrize("search", [{"ctc_weight": 0}, {"ctc_weight": 1}, {"two_pass": True}], ids=str)
def test_each_branch_decodes_alone_and_the_decoder_rescores(kind, search, runs, unseen):
    assert ssl_asr.evaluate(runs(kind), unseen, **search).cer < (20 if search.get("ctc_weight") == 0 else 5)


def test_a_new_head_keeps_the_ctc_layer_and_a_further_run_keeps_the_head(runs, corpus, tmp_path):
    assert first_cer(runs("gru").parents[1]) < 5
    stray = rewritten(
        corpus, tmp_path / "stray.jsonl", lambda text: text + "é" * (text == read_jsonl(corpus)[0]["text"])
    )
    ssl_asr.finetune(stray, tmp_path / "run", from_=runs("transducer"), steps=1, overrides=QUICK)
    model = ssl_asr.load(tmp_path / "run")
    assert (model.model.config.head.kind, model.vocabulary.tokens[-1]) == ("transducer", "é")
    assert first_cer(tmp_path / "run") < 5


def test_a_ctc_weight_of_zero_leaves_a_pure_attention_model(trained, corpus, tmp_path):
    summary = ssl_asr.finetune(
        corpus, tmp_path, from_=trained, head="gru", steps=2, overrides=NARROW | {"head.ctc_weight": 0}
    )
    model = ssl_asr.load(summary)
    assert (model.model.ctc, model.search.ctc_weight) == (None, 0)
    assert len(model.transcribe(speak("a")).text) <= 15  # its frames
    with pytest.raises(UserError, match="need a CTC branch"):
        ssl_asr.load(summary, two_pass=True)


def test_the_command_writes_nbest_and_refuses_what_a_head_cannot_do(runs, unseen, tmp_path, cli):
    audio = read_jsonl(unseen)[0]["audio"]
    line = json.loads(cli("transcribe", runs("hybrid"), audio, "--nbest", 2, "--length-bonus", 0.1).out)
    assert line["nbest"][0]["text"] == line["text"] != line["nbest"][1]["text"]
    mistakes = {
        "txt has room": ["transcribe", runs("ctc"), audio, "--nbest", 2, "--format", "txt"],
        "two_pass is for the heads": ["transcribe", runs("ctc"), audio, "--two-pass"],
        "beam: Input should be greater": ["evaluate", runs("ctc"), unseen, "--beam", 0],
        "no place for this head": ["export", runs("hybrid"), "--out", tmp_path / "out"],
        "head": ["finetune", "--train", unseen, "--out", tmp_path / "run", "--head", "rnnt"],
    }
    for words, call in mistakes.items():
        done = cli(*call)
        assert (done.code, words in done.err) == (2, True), done.err


def test_the_nbest_of_a_long_recording_joins_those_of_its_pieces():
    transcript = Transcript("")
    for piece in ({"a": -1, "b": -2}, {"c": -1, "": -1.5}):
        transcript.add_piece([([Word(text, 0, 1, 1)] * len(text), score) for text, score in piece.items()], 3, None)
    assert [(one.text, one.score) for one in transcript.alternatives] == [("a c", -2), ("a", -2.5), ("b c", -3)]
