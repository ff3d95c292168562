import json
import shutil
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import soundfile
from helpers import read_jsonl, speak, write_manifest
from hypothesis import given
from hypothesis import strategies as st

import ssl_asr
from ssl_asr import UserError
from ssl_asr.core.geometry import FrameGeometry
from ssl_asr.data import loading
from ssl_asr.data.corpus import Utterance, total_seconds
from ssl_asr.data.reading import measured
from ssl_asr.data.recognising import read_corpus
from ssl_asr.data.sampling import Clip, Sampler
from ssl_asr.data.splits import Reserved, cut_evenly, hold_out, split_off
from ssl_asr.data.table import Table
from ssl_asr.data.workers import prefetch

GEOMETRY = FrameGeometry(400, 320)
durations = st.lists(st.floats(0.1, 40), min_size=2, max_size=30)


def utterances_of(lengths):
    return Table.of(Utterance(str(n), f"/{n}.wav", duration=length) for n, length in enumerate(lengths))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n  \n").rstrip(),
        lambda text: text.replace('"audio"', '"Audio"').replace('"text"', '" TEXT"'),
        lambda text: text.replace("1.5", '"1.5"').replace('"7"', "7"),
        lambda text: text.replace("clips/", "clips\\\\"),
        lambda text: text.replace("}", ', "start": null, "language": "", "mood": [1]}'),
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(save, tmp_path):
    rows = [{"audio": f"clips/{n}.wav", "text": "né\u2028e", "speaker": "7", "duration": 1.5} for n in "ab"]
    path = write_manifest(tmp_path / "data.jsonl", rows)
    path.write_bytes(save(path.read_text()).encode())
    corpus = read_corpus(path)
    assert not corpus.problems
    found = [(u.id, u.path, u.text, u.speaker, u.duration, u.start) for u in corpus.utterances]
    assert found == [(n, tmp_path / "clips" / f"{n}.wav", "né\u2028e", "7", 1.5, None) for n in "ab"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no utterances"),
        ('{"audio": "a.wav"}\n{"audio": "é.wav"}'.encode("latin-1"), r"data.jsonl:2: .*UTF-8"),
        ('{"audio": "a.wav"}'.encode("utf-16"), "UTF-8"),
        (b'[\n{"audio": "a.wav"}\n]', "JSON array"),
        (b'{"audio": "a.wav", "end": 3}', "data.jsonl:1: has an end, but no start"),
        (b'{"audio": "a.wav", "duration": -1}', "data.jsonl:1: duration"),
        (b'{"audio": ' + b"[" * 100_000, "data.jsonl:1: not valid JSON"),
        (b"x" * 10_000_001, "data.jsonl:1: the line is longer"),
    ],
    ids=range(8),
)
def test_a_manifest_that_cannot_be_read_names_the_cause(content, message, tmp_path):
    (tmp_path / "data.jsonl").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_corpus(tmp_path / "data.jsonl")


def test_a_folder_is_read_in_depth_with_distinct_ids(tmp_path):
    for name in ("one/a.wav", "two/a.wav", "two/B.FLAC", "two/._B.FLAC", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "two/loop").symlink_to(tmp_path)
    assert [utterance.id for utterance in read_corpus(tmp_path).utterances] == ["one/a.wav", "B", "two/a.wav"]


def test_spans_and_rounded_durations(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(164_800), 16000)
    spans = [{}, {"duration": 10}, {"duration": 4}, {"start": 3}, {"start": 0, "duration": 10}, {"duration": 10300}]
    corpus = measured(read_corpus(write_manifest(tmp_path / "m.jsonl", [{"audio": "a.wav"} | span for span in spans])))
    assert [u.duration for u in corpus.utterances] == pytest.approx([10.3, 10.3, 4, 7.3, 10])
    assert [problem.line for problem in corpus.problems] == [6]


def test_inspect_counts_and_lists_every_problem(bad_manifest, corpus, cli):
    manifest, expected = bad_manifest
    done = cli("inspect", manifest, "--json")
    result = json.loads(done.out)
    assert done.code == 0
    assert [problem["line"] for problem in result["problems"]] == list(expected)
    assert all(expected[p["line"]] in p["message"] and p["file"] == str(manifest) for p in result["problems"])
    assert result["utterances"] == 60 + len(expected) - 1
    clean = ssl_asr.inspect(corpus)
    assert clean.alphabet == Counter("".join(row["text"] for row in read_jsonl(corpus)))
    assert clean.audio_seconds == pytest.approx(
        sum(soundfile.info(row["audio"]).duration for row in read_jsonl(corpus))
    )


@given(durations, st.integers(0, 99), st.floats(1, 50))
def test_an_epoch_has_each_utterance_once_in_batches_that_fit(lengths, seed, seconds):
    sampler = Sampler(utterances_of(lengths), seed, 320, speeds=(0.9, 1.1))
    batches = [
        batch for update in islice(sampler.updates(0, seconds, 2 * seconds), 30) for batch in update.micro_batches
    ]
    assert all(len(batch) == 1 or sum(clip.seconds for clip in batch) <= seconds + 1e-9 for batch in batches)
    drawn = [int(clip.utterance.id) for batch in batches for clip in batch]
    assert sorted(drawn[: len(lengths)]) == sorted(drawn[len(lengths) :][: len(lengths)]) == list(range(len(lengths)))


@given(durations, st.integers(1, 20))
def test_the_stream_goes_on_from_any_update_with_crops_on_frame_boundaries(lengths, stop):
    sampler = Sampler(utterances_of(lengths), 0, 320, crop_seconds=5)
    unbroken = list(islice(sampler.updates(0, 8, 16), stop + 3))
    assert list(islice(sampler.updates(unbroken[stop - 1].end, 8, 16), 3)) == unbroken[stop:]
    for clip in islice(sampler.clips(), 50):
        assert clip.first % 320 == 0
        assert clip.length <= 80_000
        assert clip.first + clip.length <= Clip.whole(sampler.utterances, clip.row).length


@pytest.mark.parametrize("cached_seconds", [0, 1000])
def test_a_clip_is_the_right_samples_with_or_without_the_cache(cached_seconds, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "_CACHED_SECONDS", cached_seconds)
    soundfile.write(tmp_path / "a.wav", samples := speak("abcde abcde"), 16000, "FLOAT")
    utterance = Utterance("a", str(tmp_path / "a.wav"), start=0.25, duration=1.0)
    batch = loading.Loader(Table.of([utterance]), GEOMETRY).batch([Clip(utterance, 0, 640, 5000)])
    np.testing.assert_array_equal(batch.waveforms[0], samples[4640:9640])


def test_speeding_up_leaves_enough_frames_for_the_transcript(tmp_path):
    soundfile.write(tmp_path / "a.wav", speak(""), 16000)
    utterance = Utterance("a", str(tmp_path / "a.wav"), "aabcdeab", duration=0.2)
    batch = loading.Loader(Table.of([utterance]), GEOMETRY).batch([Clip(utterance, 0, 0, 3200, speed=1.1)])
    assert GEOMETRY.frames(len(batch.waveforms[0])) == 9


def test_a_file_that_goes_bad_during_a_run_is_listed_and_left_out(corpus, tmp_path):
    utterances = measured(read_corpus(shutil.copytree(corpus.parent, tmp_path / "audio"))).utterances[:2]
    utterances[0].path.unlink()
    loader = loading.Loader(Table.of(utterances), GEOMETRY)
    lost, sound = loader.whole_clips()
    assert [example.key.utterance for example in loader.batch([lost, sound]).examples] == [sound.utterance]
    assert [example.key.utterance for example in loader.batch([lost]).examples] == [sound.utterance]
    assert list(loader.problems) == [lost.utterance]


def test_prefetching_keeps_the_order():
    assert list(prefetch(lambda number: -number, range(50), workers=3)) == list(range(0, -50, -1))


@pytest.mark.parametrize(
    ("speakers", "recordings", "expected"), [(20, 200, "speaker"), (2, 200, "recording"), (1, 1, "time")]
)
def test_held_out_audio_shares_as_little_as_it_can(speakers, recordings, expected):
    everything = [
        Utterance(str(n), f"{n % recordings}.wav", speaker=str(n % speakers), start=5.0 * n, duration=5)
        for n in range(200)
    ]
    train, dev, by = split_off(Table.of(everything), 50)
    assert (by, total_seconds(dev), len(train)) == (expected, 50, 190)
    if by == "time":
        assert max(u.start for u in train) < min(u.start for u in dev)
    else:
        field = {"speaker": "speaker", "recording": "audio"}[by]
        assert not {getattr(u, field) for u in train} & {getattr(u, field) for u in dev}


@given(st.lists(st.sampled_from([(0,), (1,), (0, 1)]), min_size=1, max_size=60))
def test_a_speaker_of_two_languages_is_held_out_in_both_or_in_neither(languages_spoken):
    turns = [(str(who), group) for who, groups in enumerate(languages_spoken) for group in groups] * 3
    table = Table.of(Utterance(str(n), f"{n}.wav", speaker=who, duration=5) for n, (who, _) in enumerate(turns))
    table.rows["group"] = [group for _, group in turns]
    train, dev, by = hold_out(table, 0.1)
    assert sorted(int(one.id) for one in [*train, *dev]) == list(range(len(turns)))
    assert set(train.rows["group"]) == set(dev.rows["group"]) == set(table.rows["group"])
    assert by != "speaker" or not {one.speaker for one in train} & {one.speaker for one in dev}
    assert by == "speaker" or len(languages_spoken) < 10 or set(languages_spoken) != {(0, 1)}


@given(st.lists(st.tuples(st.integers(0, 110), st.integers(1, 20)), max_size=6))
def test_reserved_spans_are_cut_out_of_a_recording(spans):
    reserved = [Utterance("r", "/x/../a.wav", start=start, duration=length) for start, length in spans]
    free = Reserved(reserved).outside([Utterance("a", "/a.wav", duration=100)], trim=True)
    seconds = [second for u in free for second in range(int(u.offset), int(u.offset + u.duration))]
    assert seconds == [s for s in range(100) if not any(start <= s < start + length for start, length in spans)]


@given(durations, st.floats(1, 20))
def test_cutting_loses_no_audio(lengths, longest):
    spans = list(cut_evenly(utterances_of(lengths), longest))
    assert max(span.duration for span in spans) <= longest + 1e-9
    for number, length in enumerate(lengths):
        own = [span for span in spans if span.id == str(number)]
        assert [span.offset for span in own] + [length] == pytest.approx([0] + [s.offset + s.duration for s in own])
