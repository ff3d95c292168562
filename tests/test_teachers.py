import json
import shutil

import jiwer
import numpy as np
import pytest
import soundfile
import torch
import transformers
from helpers import QUICK, read_jsonl, run, write_corpus, write_manifest
from hypothesis import given
from hypothesis import strategies as st

import ssl_asr
from ssl_asr.checkpoints.locate import locate
from ssl_asr.data.unlabelled import _at_random, _gathered
from ssl_asr.inference.labels import Filters, Heard, labels_from
from ssl_asr.metrics.voting import Vote, _merged, rover

SENTENCES = st.lists(st.sampled_from(["a", "an", "and", "the", "then"]), max_size=8)


def votes(text, confidence=0.9):
    return [Vote(word, confidence) for word in (text.split() if isinstance(text, str) else text)]


def voted(*transcripts):
    return " ".join(vote.word for vote in rover(transcripts))


@given(st.lists(SENTENCES, min_size=1, max_size=4))
def test_each_transcript_is_a_path_through_the_slots(texts):
    slots = []
    for number, text in enumerate(texts):
        slots = _merged(slots, votes(text), number)
    assert [[slot[n].word for slot in slots if slot[n].word] for n in range(len(texts))] == texts


@given(SENTENCES, SENTENCES, st.permutations(range(3)))
def test_two_that_agree_outvote_a_surer_one(text, other, order):
    transcripts = [votes(text, 0.7), votes(text, 0.7), votes([f"{word}x" for word in other], 1.0)]
    assert voted(*(transcripts[n] for n in order)) == " ".join(text)


def test_the_vote_mends_each_ones_errors():
    assert voted(votes("he sat on a mat"), votes("the cat sat on mat"), votes("the cat sad on a mat too")) == (
        "the cat sat on a mat"
    )
    unsure = [Vote("the", 0.9), Vote("cap", 0.4), Vote("uh", 0.3), Vote("sat", 0.9)]
    assert voted(unsure, votes("the cat sad", 0.8)) == "the cat sat"


def test_each_filter_drops_its_own():
    def says(text, confidence=0.9):
        return Heard(text, np.full(len(text.split()), confidence))

    cases = [
        (says("no no no no i said"), says("no no no no i said"), None),
        (says("so it went"), says("so it " + "it went on " * 5), None),
        (says("on and " * 5), says("ha" * 20), "repetition"),
        (says(""), says(""), "no words"),
        (says("one thing"), says("quite another"), "agreement"),
        (says("hardly", 0.2), says("hardly", 0.3), "confidence"),
    ]
    *teachers, reasons = zip(*cases, strict=True)
    labels = labels_from(teachers, Filters(min_confidence=0.5))
    assert (tuple(label.dropped_for for label in labels), labels[1].text) == (reasons, "so it went")
    labels = labels_from([[says("word", n / 20) for n in range(20)]], Filters())
    assert [bool(label.dropped_for) for label in labels] == [True] * 2 + [False] * 18


@given(st.lists(st.tuples(st.floats(0, 4), st.floats(0.5, 15)), max_size=20), st.floats(5, 500))
def test_spans_last_from_5_to_15_seconds(stretches, seconds):
    starts, durations = np.array(list(_at_random([(3.0, seconds)], np.random.default_rng(0)))).T
    assert 5 - 1e-9 <= durations.min() <= durations.max() <= 15
    np.testing.assert_allclose(starts + durations, [*starts[1:], 3 + seconds])
    spans = [
        (end - length, length) for end, (_, length) in zip(np.cumsum(list(map(sum, stretches))), stretches, strict=True)
    ]
    gathered = _gathered(spans)
    assert all(length <= 15 for _, length in gathered)
    assert all(any(a <= start and start + length <= a + b + 1e-9 for a, b in gathered) for start, length in spans)


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("unlabelled"), 40, seed=2)


@pytest.fixture(scope="module")
def labels(trained, unlabelled, tmp_path_factory):
    out = tmp_path_factory.mktemp("labels") / "labels.jsonl"
    ssl_asr.pseudolabel(trained, audio=unlabelled.parent, out=out)
    return out


def test_labels_are_right_and_marked(labels, trained, unlabelled):
    said, rows = {row["audio"]: row["text"] for row in read_jsonl(unlabelled)}, read_jsonl(labels)
    assert len(rows) >= 36
    assert jiwer.wer([said[row["audio"]] for row in rows], [row["text"] for row in rows]) < 0.05
    assert {row["labelled_by"] for row in rows} == {str(trained)}


def test_labelling_resumes_and_teachers_are_asked_once(trained, unlabelled, labels, tmp_path, heard):
    heard.stop = ["2-3"]
    with pytest.raises(KeyboardInterrupt):
        ssl_asr.pseudolabel(trained, audio=unlabelled.parent, out=tmp_path / "one.jsonl")
    heard.stop = []
    for _ in range(2):
        ssl_asr.pseudolabel(trained, audio=unlabelled.parent, out=tmp_path / "one.jsonl")
    assert (len(heard), (tmp_path / "one.jsonl").read_text()) == (40, labels.read_text())
    second = shutil.copytree(trained / "model", tmp_path / "second")
    result = ssl_asr.pseudolabel(trained, second, audio=unlabelled.parent, out=tmp_path / "two.jsonl", min_confidence=0)
    assert (len(heard), result.utterances) == (80, 40)
    with pytest.raises(ssl_asr.UserError, match="never overwritten"):
        ssl_asr.pseudolabel(trained, audio=unlabelled, out=tmp_path / "two.jsonl")


def test_two_processes_label_as_one_does(trained, unlabelled, labels, tmp_path, no_gpu):
    run("pseudolabel", trained, "--audio", unlabelled.parent, "--out", tmp_path / "labels.jsonl", processes=2)
    assert [row["text"] for row in read_jsonl(tmp_path / "labels.jsonl")] == [row["text"] for row in read_jsonl(labels)]


@pytest.mark.parametrize("copied", [False, True], ids=["run", "model alone"])
def test_dev_and_test_audio_is_never_labelled(copied, trained, corpus, tmp_path):
    rows, dev = read_jsonl(corpus), {row["audio"] for row in read_jsonl(trained / "dev.jsonl")}
    rest = [row for row in rows if row["audio"] not in dev]
    write_manifest(tmp_path / "Test.jsonl", rest[:3])
    excluded, audio = write_manifest(tmp_path / "mine.jsonl", rest[3:5]), write_manifest(tmp_path / "all.jsonl", rows)
    teacher = shutil.copytree(trained / "model", tmp_path / "teacher") if copied else trained
    result = ssl_asr.pseudolabel(teacher, audio=audio, exclude=excluded, out=tmp_path / "out.jsonl", min_confidence=0)
    assert [row["audio"] for row in read_jsonl(tmp_path / "out.jsonl")] == [row["audio"] for row in rest[5:]]
    assert result.held_out_seconds > 5


def test_model_labels_never_enter_a_dev_or_test_set(labels, trained, corpus, unseen, tmp_path, cli):
    for call in (
        ("evaluate", trained, labels),
        ("score", labels, labels),
        ("lm", "tune", trained, "--dev", labels),
        ("finetune", "--train", corpus, "--dev", labels, "--out", tmp_path, "--steps", 1),
        ("finetune", "--train", labels, "--out", tmp_path, "--steps", 1),
        ("pretrain", "--audio", corpus, "--probe", labels, "--out", tmp_path, "--steps", 1),
    ):
        done = cli(*call)
        assert (done.code, "model-labelled" in done.err) == (2, True), call


def test_a_student_gets_its_share_under_noise(labels, trained, corpus, unlabelled, tmp_path, capsys):
    again = [row | {"labelled_by": "teacher"} for row in read_jsonl(corpus)]  # the held-out share is among these
    mixed = write_manifest(tmp_path / "mixed.jsonl", [*read_jsonl(labels), *again, *read_jsonl(corpus)])
    summary = ssl_asr.finetune(mixed, tmp_path / "run", from_=trained, pseudo_share=0.3, steps=5, overrides=QUICK)
    assert "for 30% of training" in next(line for line in capsys.readouterr().err.splitlines() if "(model-" in line)
    assert summary.masked_share > 0
    own, teachers = ([row["audio"] for row in read_jsonl(one / "dev.jsonl")] for one in (tmp_path / "run", trained))
    assert own == teachers
    seen = json.loads((tmp_path / "run/model/seen.json").read_text())
    assert not set(seen["train"]) & set(seen["dev"])
    assert ssl_asr.evaluate(summary, unlabelled).split == "train"


@pytest.mark.parametrize("cut", ["pauses", "random"])
def test_a_long_recording_is_cut_around_its_test_set(cut, speech, trained, tmp_path):
    audio = str(speech / "formats/long/1089-134686.flac")
    test = write_manifest(tmp_path / "mine.jsonl", [{"audio": audio, "start": 100, "duration": 50}])
    ssl_asr.pseudolabel(trained, audio=audio, exclude=test, out=tmp_path / "out.jsonl", cut=cut, min_confidence=0)
    rows = read_jsonl(tmp_path / "out.jsonl")
    assert all(row["start"] + row["duration"] <= 100.01 or row["start"] >= 150 for row in rows)
    assert 5 <= np.quantile(durations := [row["duration"] for row in rows], 0.1) <= max(durations) <= 15
    assert len({row["id"] for row in rows}) == len(rows) > 5


@pytest.fixture(scope="module")
def whisper():
    try:
        return locate("openai/whisper-tiny")
    except ssl_asr.UserError as error:
        pytest.skip(f"needs the hub: {error}")


def test_whisper_says_what_it_does_in_transformers(whisper, speech, tmp_path, cli):
    rows = [
        row | {"audio": str(speech / "english" / row["audio"])} for row in read_jsonl(speech / "english/dev.jsonl")[:3]
    ]
    data = write_manifest(tmp_path / "data.jsonl", rows)
    pipeline = transformers.pipeline("automatic-speech-recognition", whisper, device="cpu", dtype=torch.float32)
    clips = [soundfile.read(row["audio"], dtype="float32")[0] for row in rows]
    theirs = [pipeline(clip, generate_kwargs={"num_beams": 1})["text"] for clip in clips]
    (tmp_path / "theirs.txt").write_text("\n".join(theirs))
    ours = ssl_asr.evaluate(whisper, data, precision="fp32")
    assert ours.cer == ssl_asr.score(data, tmp_path / "theirs.txt").cer < 10

    soundfile.write(tmp_path / "silence.wav", np.zeros(80_000), 16000)
    result = ssl_asr.pseudolabel(
        whisper, audio=[data, tmp_path / "silence.wav"], out=tmp_path / "out.jsonl", language="en"
    )
    assert result.dropped == {"no words": 1}
    assert all(0.5 < row["confidence"] < 1 for row in read_jsonl(tmp_path / "out.jsonl"))
    assert "does not know" in cli("evaluate", whisper, data, "--language", "xx").err
    assert "greedily" in cli("evaluate", whisper, data, "--beam", 2).err
    assert "`evaluate` and `pseudolabel`" in cli("transcribe", whisper, data).err
