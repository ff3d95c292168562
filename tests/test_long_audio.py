import json
import tracemalloc

import jiwer
import numpy as np
import pytest
import soundfile
from helpers import assert_in_order, read_jsonl, speak, toy_words, write_manifest
from hypothesis import given
from hypothesis import strategies as st

import ssl_asr
from ssl_asr.decoding.hypotheses import Emission, Hypothesis
from ssl_asr.inference.cutting import Cutting
from ssl_asr.inference.seams import between, find_seam
from ssl_asr.inference.sources import joined, sources_of
from ssl_asr.text.vocabulary import Vocabulary


@given(st.lists(st.tuples(st.floats(0.2, 9), st.floats(0, 5)), min_size=1, max_size=12), st.floats(1, 8), st.booleans())
def test_pieces_are_short_and_hold_every_sound(stretches, longest, may_overlap):
    generator, parts = np.random.default_rng(0), []
    for sound, pause in stretches:
        time = np.arange(round(16000 * sound))
        parts += [0.3 * np.sin(time / 3) * (1.3 + np.sin(time / 200)), np.zeros(round(16000 * pause))]
    clean = np.concatenate(parts)
    samples = (clean + generator.normal(0, 1e-3, len(clean))).astype(np.float32)
    covered = np.zeros(len(samples), int)
    for piece in Cutting(longest, longest, may_overlap).pieces(sources_of([samples])[0]):
        span = slice(first := round(16000 * piece.offset), first + len(piece.samples))
        assert piece.seconds <= longest + 1e-4
        np.testing.assert_array_equal(piece.samples, samples[span])
        covered[span] += 1
    assert covered[np.abs(clean) > 0.05].all()
    assert may_overlap or covered.max() == 1


def test_cuts_fall_in_pauses():
    samples = speak("____".join(toy_words(150)))
    pieces = list(Cutting().pieces(sources_of([samples])[0]))
    assert len(pieces) > 4
    assert all(np.abs(piece.samples[-1600:]).max() < 0.02 and not piece.overlap for piece in pieces)


@given(st.lists(st.integers(1, 3), min_size=30, max_size=60), st.integers(-1, 1), st.randoms())
def test_a_seam_neither_loses_nor_doubles_a_label(labels, shift, generator):
    starts = np.cumsum([generator.randint(4, 6) for _ in labels]).tolist()
    one, other = (
        Hypothesis([Emission(label, at + by, at + by + 1, 1.0) for label, at in zip(labels, starts, strict=True)], 0.0)
        for by in (0, shift)
    )
    seam = find_seam(one, Vocabulary.of_characters("ab"), 10, 110)
    spoken = between(one, -np.inf, seam).labels + between(other, seam, np.inf).labels
    assert [label for label in spoken if label != 1] == [label for label in labels if label != 1]


@pytest.mark.parametrize("joint", [" ", "_____"], ids=["with no pause", "with pauses"])
def test_a_long_recording_is_heard_as_its_words_are(trained, joint, tmp_path):
    words = toy_words(200)
    soundfile.write(tmp_path / "long.flac", samples := speak(joint.join(words)), 16000)
    recogniser = ssl_asr.load(trained, nbest=2)
    pieces = list(recogniser.cutting.pieces(sources_of([samples])[0]))
    assert max(piece.seconds for piece in pieces) < 2.1  # it was trained on 1.6 s at most
    assert any(piece.overlap for piece in pieces) == (joint == " ")
    heard = recogniser.transcribe(tmp_path / "long.flac")
    assert jiwer.wer(" ".join(words), heard.text) < 0.05
    assert heard.alternatives[0].text == heard.text
    assert_in_order(heard.words, len(samples) / 16000)


@pytest.mark.parametrize("level", [0, 1e-4, 0.1])
@pytest.mark.parametrize("seconds", [5, 100])
def test_silence_and_noise_give_no_words(trained, level, seconds):
    recogniser = ssl_asr.load(trained)
    recogniser.model.head.output.bias[-1] += 100  # it now hears a letter in anything, and is sure of it
    assert recogniser.transcribe(np.random.default_rng(0).normal(0, level, 16000 * seconds)).text == ""


def test_a_quiet_speaker_beside_a_loud_one_is_heard(speech, base_960h):
    first, second = read_jsonl(speech / "english/dev.jsonl")[:2]
    loud, quiet = (soundfile.read(speech / "english" / row["audio"])[0] for row in (first, second))
    heard = ssl_asr.load(base_960h).transcribe(np.concatenate([loud, quiet / 100, np.zeros(16000 * 30), loud]))
    assert jiwer.wer(f"{first['text']} {second['text']} {first['text']}", heard.text) < 0.1


def test_memory_does_not_grow_with_the_recording(tmp_path):
    def peak(minutes):
        soundfile.write(tmp_path / "long.wav", np.tile(speak("abc de_____" * 54), minutes), 16000)
        (source,) = sources_of([tmp_path / "long.wav"])
        tracemalloc.start()
        assert sum(piece.seconds for piece in Cutting().pieces(source)) > 55 * minutes
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(30) < 1.2 * peak(3)


def test_channels_are_heard_apart(trained, tmp_path, cli):
    stereo = np.stack([speak("abc de"), speak("bad ce")], axis=1)
    soundfile.write(tmp_path / "call.wav", stereo, 16000)
    assert cli("transcribe", trained, tmp_path / "call.wav", "--channels").out == "call-1\tabc de\ncall-2\tbad ce\n"
    ctm = cli("transcribe", trained, tmp_path / "call.wav", "--channels", "--format", "ctm").out.splitlines()
    assert [(row[0], row[1], row[4]) for row in map(str.split, ctm)][1:3] == [("call", "1", "de"), ("call", "2", "bad")]
    assert [one.channel for one in ssl_asr.transcribe(trained, stereo.T, channels=True)] == [1, 2]


def test_a_batch_resumes(trained, unseen, tmp_path, heard):
    whole = ssl_asr.transcribe(trained, unseen, out=tmp_path / "whole.jsonl")
    heard.stop = ["1-9"]
    with pytest.raises(KeyboardInterrupt):
        ssl_asr.transcribe(trained, unseen, out=tmp_path / "out.jsonl")
    assert not (tmp_path / "out.jsonl").exists()
    heard.stop, heard[:] = [], []
    assert ssl_asr.transcribe(trained, unseen, out=tmp_path / "out.jsonl") == whole
    assert heard == [f"1-{number}" for number in range(9, 15)]
    assert (tmp_path / "out.jsonl").read_text() == (tmp_path / "whole.jsonl").read_text()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.jsonl", "whole.jsonl"]


def test_other_options_do_not_resume(trained, unseen, tmp_path, heard):
    heard.stop = ["1-9"]
    with pytest.raises(KeyboardInterrupt):
        ssl_asr.transcribe(trained, unseen, out=tmp_path / "out.txt")
    heard.stop, heard[:] = [], []
    ssl_asr.transcribe(trained, unseen, out=tmp_path / "out.txt", hotwords=["ace"])
    assert len(heard) == 15


def test_a_mended_file_is_added_unless_the_output_was_edited(trained, unseen, tmp_path, heard):
    data = write_manifest(tmp_path / "data.jsonl", [*read_jsonl(unseen), {"audio": "late.wav"}])
    for name in ("out.txt", "edited.txt"):
        assert ssl_asr.transcribe(trained, data, out=tmp_path / name)[-1].error
    soundfile.write(tmp_path / "late.wav", speak("bad"), 16000)
    (tmp_path / "edited.txt").write_text("my corrections")
    heard.clear()
    ssl_asr.transcribe(trained, data, out=tmp_path / "out.txt")
    assert (heard, (tmp_path / "out.txt").read_text().splitlines()[15:]) == (["late"], ["late\tbad"])
    with pytest.raises(ssl_asr.UserError, match="never overwritten"):
        ssl_asr.transcribe(trained, data, out=tmp_path / "edited.txt")


def test_each_recording_gets_its_subtitles_in_a_folder(trained, tmp_path, cli):
    soundfile.write(tmp_path / "two.wav", np.concatenate([speak("abc"), np.zeros(32000), speak("de")]), 16000)
    soundfile.write(tmp_path / "one.wav", speak("bad"), 16000)
    spans = [{"audio": "two.wav", "start": 2.5, "duration": 0.4}, {"audio": "two.wav", "start": 0, "duration": 0.5}]
    data = write_manifest(tmp_path / "data.jsonl", [*spans, {"audio": "one.wav", "id": "../up"}, {"audio": "no.wav"}])
    assert "a folder" in cli("transcribe", trained, data, "--format", "srt").err
    call = "transcribe", trained, data, "--format", "srt", "--out", tmp_path / "subs"
    assert cli(*call).code == 0
    assert sorted(path.name for path in (tmp_path / "subs").iterdir()) == ["two.srt", "up.srt"]
    lines = (tmp_path / "subs/two.srt").read_text().splitlines()
    assert (lines[2], lines[5][:9], lines[6]) == ("abc", "00:00:02,", "de")
    (tmp_path / "subs/two.srt").write_text("my corrections")
    (tmp_path / "subs/up.srt").unlink()
    assert cli(*call).code == 0
    assert (tmp_path / "subs/two.srt").read_text() == "my corrections"
    assert "bad" in (tmp_path / "subs/up.srt").read_text()


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.integers(0, 99), st.integers(1, 150))
def test_joined_sources_read_as_their_samples_do(lengths, start, duration):
    arrays = [np.random.default_rng(n).normal(size=160 * length).astype(np.float32) for n, length in enumerate(lengths)]
    whole = np.concatenate([part for array in arrays for part in (array, np.zeros(800))])[:-800]
    source = joined(sources_of(arrays), 0.05)
    assert source.seconds == pytest.approx(len(whole) / 16000)
    expected = whole[160 * start : 160 * (start + duration)]
    np.testing.assert_array_equal(source.read(start / 100, duration / 100)[: len(expected)], expected)


def test_scores_by_length(trained, corpus, cli):
    result = json.loads(cli("evaluate", trained, corpus, "--by-length", "--json").out)
    single, *longer = result["by_length"]
    assert (single["wer"], single["inputs"], single["words"]) == (result["wer"], 60, result["words"])
    assert [(row["inputs"], row["words"]) for row in longer] == [(3, result["words"]), (1, result["words"])]
    assert all(row["seconds"] > 20 and row["wer"] < result["wer"] + 5 for row in longer)
    assert "deletions  insertions" in cli("evaluate", trained, corpus, "--by-length").out
