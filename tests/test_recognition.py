import json
from itertools import groupby

import numpy as np
import pytest
import soundfile
import torch
from helpers import read_jsonl, speak, write_manifest
from hypothesis import given
from hypothesis import strategies as st

import ssl_asr
from ssl_asr.decoding.ctc import best_paths


@given(st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=12), min_size=1, max_size=4), st.integers(0, 3))
def test_best_path_merges_repeats_and_drops_blanks(paths, blank):
    log_probs = (5 * torch.eye(4)[[label for path in paths for label in path]]).log_softmax(-1)
    for path, hypothesis in zip(paths, best_paths(log_probs, list(map(len, paths)), blank), strict=True):
        assert hypothesis.labels == [label for label, _ in groupby(path) if label != blank]
        assert all(set(path[e.start : e.end]) == {e.label} for e in hypothesis.emissions)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_files_arrays_and_lists(trained, precision, tmp_path):
    model, audio = ssl_asr.load(trained, precision=precision), speak("bad ace")
    soundfile.write(tmp_path / "said.flac", np.repeat(audio, 2), 32000)
    assert model.transcribe(tmp_path / "said.flac").text == model.transcribe(torch.from_numpy(audio)).text == "bad ace"
    assert model.transcribe(np.repeat(audio, 3), sample_rate=48000).text == "bad ace"
    mixed = model.transcribe([speak("de"), np.full(999, np.nan), tmp_path, np.zeros(9)])
    assert [(t.id, t.text, bool(t.error)) for t in mixed] == [
        ("0", "de", False),
        ("1", "", True),
        ("said", "bad ace", False),
        ("3", "", True),
    ]
    with pytest.raises(ssl_asr.UserError, match="too short"):
        model.transcribe(np.zeros(9))


def test_word_times_and_formats(trained, unseen, tmp_path, cli):
    soundfile.write(tmp_path / "one.wav", speak("abc de"), 16000)
    assert cli("transcribe", trained, tmp_path / "one.wav").out == "abc de\n"
    line = json.loads(cli("transcribe", trained, tmp_path / "one.wav", "--format", "jsonl").out)
    assert (line["id"], line["text"]) == ("one", "abc de")
    assert [t for word in line["words"] for t in (word["start"], word["end"])] == pytest.approx(
        [0.1, 0.4, 0.5, 0.7], abs=0.11
    )
    assert all(0.3 < word["confidence"] <= 1 for word in line["words"])

    evaluation = json.loads(cli("evaluate", trained, unseen, "--json").out)
    assert (evaluation["wer"] < 10, evaluation["split"]) == (True, "test")
    for name in ("hyp.txt", "hyp.jsonl"):
        assert cli("transcribe", trained, unseen, "--out", tmp_path / name).out == ""
        assert ssl_asr.score(unseen, tmp_path / name).cer == evaluation["cer"]


def test_transcribe_never_overwrites(trained, unseen, tmp_path, cli):
    (tmp_path / "mine.txt").write_text("precious")
    assert cli("transcribe", trained, unseen, "--out", tmp_path / "mine.txt").code == 2
    assert (tmp_path / "mine.txt").read_text() == "precious"


def test_transcribe_carries_on_past_bad_files(trained, bad_manifest, cli):
    manifest, expected = bad_manifest
    done = cli("transcribe", trained, manifest, "--format", "jsonl")
    errors = [json.loads(line).get("error") for line in done.out.splitlines()]
    assert [number for number, error in enumerate(errors, 1) if error] == list(range(61, 67))
    assert all(f"bad.jsonl:{line}:" in done.err for line in [*range(61, 67), max(expected)])
    for name in ("absent.wav", "text.wav", "click.wav"):
        alone = cli("transcribe", trained, manifest.parent / name)
        assert (alone.code, alone.out) == (2, "")
        assert name in alone.err


def test_evaluate_counts_bad_files_and_unknown_characters_as_errors(trained, unseen, tmp_path):
    rows = read_jsonl(unseen)
    clean = ssl_asr.evaluate(trained, unseen)
    lost = ssl_asr.evaluate(
        trained, write_manifest(tmp_path / "lost.jsonl", [*rows, {"audio": "no.wav", "text": "ab cd"}])
    )
    assert (lost.deletions, lost.words) == (clean.deletions + 2, clean.words + 2)
    assert "lost.jsonl:16" in lost.problems[0]
    foreign = write_manifest(tmp_path / "foreign.jsonl", [row | {"text": row["text"] + "ж"} for row in rows])
    assert ssl_asr.evaluate(trained, foreign).substitutions >= len(rows)
    with pytest.raises(ssl_asr.UserError, match=r"broken\.jsonl:16"):
        ssl_asr.evaluate(trained, write_manifest(tmp_path / "broken.jsonl", [*rows, "{"]))


def test_a_score_on_data_that_chose_the_model_is_a_dev_score(trained, corpus, cli):
    assert cli("evaluate", trained, trained / "dev.jsonl").out.startswith("dev WER")
    assert ssl_asr.evaluate(trained, corpus).split == "train"


def test_a_tenth_of_a_second_holds_no_word(trained):
    recogniser = ssl_asr.load(trained)
    recogniser.model.head.output.bias[-1] += 100  # it now hears a letter in anything
    assert [one.text for one in recogniser.transcribe([speak("a")[:1600], speak("a")[:1601]])] == ["", "e"]
