import json
import os
import shutil
import sqlite3

import numpy as np
import pytest
import soundfile
from helpers import SMALL, read_jsonl, write_manifest
from hypothesis import given
from hypothesis import strategies as st

import ssl_asr
from ssl_asr.audio import files
from ssl_asr.audio.activity import FRAME_SECONDS, measure_activity
from ssl_asr.audio.pauses import CuttingConfig, speech_spans
from ssl_asr.data import speech as speech_module

RATE = 16_000


def noise(seconds, slope=0.0, level=0.05):
    spectrum = np.fft.rfft(np.random.default_rng(0).normal(size=seconds * RATE))
    samples = np.fft.irfft(spectrum / np.arange(50, 50 + len(spectrum)) ** slope)
    return level * samples / samples.std()


def melody(seconds):
    time, pitches = (
        np.arange(RATE // 4) / RATE,
        220 * 2 ** (np.random.default_rng(0).integers(24, size=4 * seconds) / 12),
    )
    notes = (
        sum(np.sin(2 * np.pi * n * pitch * time) / n for n in range(1, 6)) * np.exp(-6 * time) for pitch in pitches
    )
    return 0.2 * np.concatenate(list(notes))


@pytest.fixture(scope="module")
def raw(speech, tmp_path_factory):
    """A recording of 150 s with speech from 40 to 60 s and from 120 to 138 s."""
    said = soundfile.read(speech / "formats/long/1089-134686.flac", 38 * RATE)[0]
    parts = (
        np.zeros(20 * RATE),
        noise(20),
        said[: 20 * RATE],
        melody(30),
        noise(30, 1),
        said[20 * RATE :],
        noise(12, 0.5),
    )
    soundfile.write(path := tmp_path_factory.mktemp("raw") / "raw.flac", np.concatenate(parts), RATE)
    return path


def is_spoken(start, end):
    """The detector takes two seconds to notice that music has taken over from a voice."""
    return 39 < start < end < 62.5 or 119 < start < end < 139


def spans(manifest):
    return [(row["start"], row["start"] + row["duration"]) for row in map(json.loads, open(manifest))]


@given(
    st.lists(st.tuples(st.sampled_from([0, 100, 255]), st.integers(1, 400)), min_size=1, max_size=12),
    st.floats(2, 12),
    st.floats(0, 2),
)
def test_spans_are_ordered_and_short_and_hold_all_sure_speech(runs, max_seconds, min_pause):
    probability = np.repeat(*zip(*runs, strict=True))
    activity = np.stack([probability, np.random.default_rng(0).integers(60, 99, len(probability))], 1).astype(np.uint8)
    found = np.array(list(speech_spans(activity, CuttingConfig(max_seconds=max_seconds, min_pause=min_pause))))
    assert (np.diff(found.ravel(), prepend=0) >= 0).all()
    assert all(0 < end - start <= max_seconds + 1e-9 for start, end in found)
    covered = np.zeros(len(probability), bool)
    for start, end in (found / FRAME_SECONDS).round().astype(int):
        covered[start:end] = True
    sure_for_a_while = np.convolve(probability == 255, np.ones(3), "full")[1:-1] == 3
    assert covered[sure_for_a_while].all()
    assert covered.any() <= (probability == 255).any()


def test_activity_equals_sileros_own(speech):
    import torch

    threads = torch.get_num_threads()
    from silero_vad import load_silero_vad

    torch.set_num_threads(threads)  # that import sets it to one
    said = 4 * soundfile.read(speech / "formats/long/1089-134686.flac", 600 * 512, dtype="float32")[0]
    expected = load_silero_vad(onnx=True).audio_forward(torch.from_numpy(said - said.mean()), RATE)[0]
    assert measure_activity(said, 600)[:, 0] / 255 == pytest.approx(expected.numpy(), abs=0.003)


@pytest.mark.parametrize("gain", [1, 0.01])
def test_only_the_speech_is_kept(raw, gain, tmp_path, cli):
    soundfile.write(tmp_path / "a.wav", gain * soundfile.read(raw)[0], RATE)
    done = cli("segment", tmp_path / "a.wav", "--out", tmp_path / "out", "--json")
    found, report = spans(tmp_path / "out/segments.jsonl"), json.loads(done.out)
    assert all(is_spoken(*span) for span in found)
    assert report["kept_seconds"] == pytest.approx(38, abs=2.5)
    assert report["kept_seconds"] + report["dropped_seconds"] == pytest.approx(150)
    assert sum(path.stat().st_size for path in (tmp_path / "out").iterdir()) < 50_000


def test_wer_of_the_segments_is_that_of_the_true_ones(speech, base_960h, tmp_path):
    (long,) = read_jsonl(speech / "formats/long.jsonl")
    audio, model = str(speech / "formats" / long["audio"]), ssl_asr.load(base_960h)
    true = [
        {"audio": audio, "start": row["offset"], "duration": row["duration"]}
        for row in read_jsonl(speech / "formats/nemo_manifest.json")
    ]
    (tmp_path / "said.txt").write_text(long["text"])
    rates = []
    for manifest in (write_manifest(tmp_path / "true.jsonl", true), ssl_asr.segment(audio, out=tmp_path / "out")):
        (tmp_path / "heard.txt").write_text(" ".join(one.text for one in model.transcribe([manifest])))
        rates.append(ssl_asr.score(tmp_path / "said.txt", tmp_path / "heard.txt").wer)
    assert rates[1] <= rates[0] + 0.3


@pytest.mark.parametrize(
    "sound", [np.zeros(RATE * 9), noise(9), noise(9, 1, 0.001), melody(9), np.ones(5)], ids=range(5)
)
def test_what_is_not_speech_gives_no_segments_and_says_so(sound, tmp_path, cli):
    soundfile.write(tmp_path / "a.wav", sound, RATE)
    done = cli("segment", tmp_path, "--out", tmp_path / "out")
    assert (done.code, (tmp_path / "out/segments.jsonl").read_text()) == (0, "")
    assert "no speech was found" in done.err


def test_it_goes_on_where_it_stopped_and_notices_a_changed_file(raw, tmp_path, monkeypatch):
    audio, reads = shutil.copy(raw, tmp_path), []
    expected = spans(ssl_asr.segment(audio, out=tmp_path / "out"))
    os.remove(tmp_path / "out/segments.jsonl")
    with sqlite3.connect(tmp_path / "out" / speech_module.MEMORY) as memory:
        memory.execute("DELETE FROM results WHERE rowid = 3")
    read = files.read
    monkeypatch.setattr(files, "read", lambda *span: reads.append(span[1]) or read(*span))
    assert spans(ssl_asr.segment(audio, out=tmp_path / "out")) == expected
    assert reads == [pytest.approx(127, abs=1)]
    soundfile.write(audio, np.zeros(150 * RATE), RATE)
    with pytest.raises(ssl_asr.UserError, match="never overwritten"):
        ssl_asr.segment(audio, out=tmp_path / "out")
    assert spans(tmp_path / "out/segments.jsonl") == expected


def test_bad_files_are_named_and_ids_never_clash(raw, tmp_path, cli):
    for name in "ab":
        (tmp_path / name).mkdir()
        shutil.copy(raw, tmp_path / name)
    (tmp_path / "a/broken.wav").write_text("no audio")
    done = cli("segment", tmp_path / "a", tmp_path / "b", tmp_path / "b/raw.flac", "--out", tmp_path / "out")
    ids = [row["id"] for row in read_jsonl(tmp_path / "out/segments.jsonl")]
    assert done.code == 0
    assert "broken.wav" in done.err
    assert len(set(ids)) == len(ids) == 2 * ssl_asr.segment(raw, out=tmp_path / "one").segments
    assert cli("segment", tmp_path / "a/broken.wav", "--out", tmp_path / "none").code == 2
    assert "max_seconds" in cli("segment", raw, "--out", tmp_path / "none", "--max-seconds", 0).err


def test_pretraining_keeps_to_the_speech(raw, tmp_path, monkeypatch):
    crops, read = [], files.read
    ssl_asr.pretrain(raw, tmp_path, steps=1, objective="bestrq", overrides=SMALL)
    monkeypatch.setattr(files, "read", lambda *span: crops.append(span[1:3]) or read(*span))
    ssl_asr.pretrain(raw, tmp_path, steps=9, objective="bestrq", overrides=SMALL)
    assert sum(duration for _, duration in crops) > 20
    assert all(is_spoken(start, start + length) for start, length in crops)


def test_pretraining_refuses_recordings_without_speech(tmp_path):
    soundfile.write(tmp_path / "a.wav", noise(50), RATE)
    with pytest.raises(ssl_asr.UserError, match=r"no speech was found.*raw_from_seconds=51"):
        ssl_asr.pretrain(tmp_path / "a.wav", tmp_path / "run", steps=1, overrides=SMALL)
