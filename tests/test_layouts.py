import csv
import gzip
import io
import json
import shutil
import tarfile
from itertools import islice
from pathlib import Path

import datasets
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import soundfile
from helpers import QUICK, read_jsonl, run, speak, write_manifest
from hypothesis import given
from hypothesis import strategies as st

import ssl_asr
from ssl_asr.data.reading import measured
from ssl_asr.data.recognising import read_corpus
from ssl_asr.data.sampling import Sampler
from ssl_asr.data.table import Table
from ssl_asr.inference.sources import measured_source

SAID = {"one": "abc de", "two": "bad", "three": "ace ad"}


def read(data):
    corpus = measured(read_corpus(data, transcribed=True))
    assert not corpus.problems
    return corpus.utterances


def samples_of(utterance):
    return measured_source(utterance).read(0.0, utterance.duration)


def assert_whole(data, said=None):
    """Each text is with its own sound."""
    utterances = read(data)
    assert sorted(one.text for one in utterances) == sorted(said or SAID.values())
    for one in utterances:
        np.testing.assert_allclose(samples_of(one), speak(one.text), atol=1e-4)
    return utterances


@pytest.fixture
def clips(tmp_path):
    for name, text in SAID.items():
        soundfile.write(tmp_path / f"{name}.wav", speak(text), 16000)
    return tmp_path


def lines(pattern):
    return "".join(pattern.format(name=name, text=text) + "\n" for name, text in SAID.items())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "file_name,transcription\n" + lines("{name}.wav,{text}")),
        ("a.csv", "\ufeffMy corpus, 2026\n\nText;Audio Path;;\n" + lines('"{text}";{name}.wav;;\n;;;')),
        ("a.csv", "wav_filename,wav_filesize,transcript,duration\n" + lines("{name}.wav,123,{text},700")),
        ("a.tsv", "path\tsentence\r\n" + lines('{name}.wav\t"{text}"')),
        ("a.csv", "Audio,\nfile,text\n" + lines("{name}.wav,{text}")),
        ("a.txt", lines('{{"audio": "{name}.wav", "text": "{text}"}}')),
        ("a.txt", lines("{name}.wav\t{text}")),
        ("metadata.csv", lines("{name}|As written|{text}")),
        ("a.json", lines('{{"audio_filepath": "{name}.wav", "offset": 0, "text": "{text}", "pred_text": "x"}}')),
        ("a.csv#text=b#audio=a", "a,b,text\n" + lines("{name}.wav,{text},other")),
    ],
)
def test_tables(clips, name, content):
    (clips / name.partition("#")[0]).write_text(content, encoding="utf-8")
    assert_whole(clips / name)


@given(
    st.lists(st.text('ab ,;"\t|\n', min_size=1, max_size=9).map(lambda text: f"a{text}b"), min_size=1),
    st.sampled_from(",;\t"),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, texts, separator):
    with (path := tmp_path_factory.getbasetemp() / "written.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(
            [("path", "text"), *((f"{n}.wav", t) for n, t in enumerate(texts))]
        )
    assert [one.text for one in read_corpus(path).utterances] == texts


def test_bare_quotation_marks_lose_no_row(tmp_path):
    texts = ['"Open, he said', "then", 'a 12" disc', 'shut" it']
    rows = "".join(f"{n}.mp3\t{text}\t2\n" for n, text in enumerate(texts))
    (tmp_path / "a.tsv").write_text(f"path\tsentence\tvotes\n{rows}")
    assert [one.text for one in read_corpus(tmp_path / "a.tsv").utterances] == texts
    (tmp_path / "a.csv").write_text("path,text\n" + "".join(f"{n}.mp3,{text}\n" for n, text in enumerate(texts)))
    with pytest.raises(ssl_asr.UserError, match=r"a\.csv:2: a quotation mark"):
        read_corpus(tmp_path / "a.csv")


def test_times_as_people_write_them(tmp_path):
    (tmp_path / "a.csv").write_text(
        "file;Start (s);End (s)\nx.wav;1,5;2,25\nx.wav;0:01:02.5;1:04\nx.wav;3;2\nx.wav;1;2;x"
    )
    corpus = read_corpus(tmp_path / "a.csv")
    assert [(one.start, one.duration) for one in corpus.utterances] == [(1.5, 0.75), (62.5, 1.5)]
    assert [problem.line for problem in corpus.problems] == [4, 5]
    (tmp_path / "b.csv").write_text("file,start_ms,end_ms\nx.wav,1500,2250")
    assert read_corpus(tmp_path / "b.csv").utterances[0][5:7] == (1.5, 0.75)


@pytest.mark.parametrize(
    ("header", "choices"),
    [
        ("path,text,sentence", "'text', 'sentence'"),
        ("path,kwa,english", "'kwa', 'english'"),
        ("a,b,c", "'a', 'b', 'c'"),
    ],
)
def test_an_ambiguous_column_is_asked_about(header, choices, clips, cli):
    (clips / "a.csv").write_text(f"{header}\none.wav,so it goes,and so on")
    done = cli("inspect", clips / "a.csv")
    assert (done.code, f"the choices are {choices}" in done.err) == (2, True)


def test_text_beside_the_audio(clips, trained):
    (clips / "one.txt").write_text("abc\nde\n")
    (clips / "two.LAB").write_text("0 5000000 bad")
    (clips / "three.normalized.txt").write_text("ace ad")
    assert_whole(clips)
    assert_whole(clips / "one.wav", ["abc de"])
    (clips / "three.original.txt").write_text("Ace, AD")
    with pytest.raises(ssl_asr.UserError, match=r"'normalized.txt', 'original.txt'"):
        read(clips)
    assert len(ssl_asr.transcribe(trained, clips)) == 3


def test_a_transcript_stays_with_its_own_recording_and_keeps_its_numbers(clips):
    shutil.copy(clips / "one.wav", clips / "two.1.wav")
    (clips / "two.1.txt").write_text("4 1984 5")
    assert {one.id: one.text for one in read(clips) if one.text} == {"two.1": "4 1984 5"}


def test_a_folder_may_be_mostly_untranscribed(corpus, trained, tmp_path):
    for number, row in enumerate(read_jsonl(corpus)):
        shutil.copy(row["audio"], tmp_path / f"{number}.wav")
        if number < 8:
            (tmp_path / f"{number}.txt").write_text(row["text"])
    summary = ssl_asr.finetune(tmp_path, tmp_path / ".run", from_=trained, steps=1, overrides=QUICK)
    assert len(json.loads(Path(summary.model, "seen.json").read_text())["train"]) == 7


def test_librispeech_fairseq_and_audio_folders(clips):
    (chapter := clips / "libri/19/198").mkdir(parents=True)
    for number, name in enumerate(SAID):
        soundfile.write(chapter / f"19-198-{number}.flac", speak(SAID[name]), 16000)
    (chapter / "19-198.trans.txt").write_text("".join(f"19-198-{n} {text}\n" for n, text in enumerate(SAID.values())))
    assert {one.speaker for one in assert_whole(clips / "libri")} == {"19"}

    (clips / "train.tsv").write_text(f"{clips}\n" + lines("{name}.wav\t12800"))
    (clips / "train.ltr").write_text("".join(" ".join(f"{text} ".replace(" ", "|")) + "\n" for text in SAID.values()))
    assert_whole(clips / "train.tsv")
    (clips / "train.wrd").write_text("abc de\nbad\n")
    with pytest.raises(ssl_asr.UserError, match="2 lines"):
        read(clips / "train.tsv")

    for split, name in [("train", "one"), ("test", "two")]:
        (folder := clips / "hf" / split).mkdir(parents=True)
        shutil.copy(clips / f"{name}.wav", folder)
        write_manifest(folder / "metadata.jsonl", [{"file_name": f"{name}.wav", "transcription": SAID[name]}])
    assert_whole(f"{clips}/hf#split=test", ["bad"])
    with pytest.raises(ssl_asr.UserError, match="'test', 'train'"):
        read(clips / "hf")


def kaldi(folder, source):
    stereo = np.stack([speak("abc de"), speak("bad ce")], axis=1)
    soundfile.write(folder / "my call.wav", stereo, 16000)
    (folder / "wav.scp").write_text(f"call {source}\n")
    (folder / "text").write_text("call [noise] bad ce\n")
    return folder


@pytest.mark.parametrize(
    "command", ["sox 'my call.wav' -t wav -r 16000 - remix 2 |", '/opt/sph2pipe -f wav -p -c 2 "my call.wav"|']
)
def test_a_plain_command_names_its_file_and_channel(command, tmp_path):
    assert_whole(kaldi(tmp_path, command), ["bad ce"])


@pytest.mark.parametrize(
    "command", ["flac -c -d -s 'my call.wav' |", "ffmpeg -v error -i 'my call.wav' -ar 16000 -f wav - |"]
)
def test_other_plain_commands(command, tmp_path):
    assert [(one.path.name, one.channel) for one in read(kaldi(tmp_path, command))] == [("my call.wav", None)]


@pytest.mark.parametrize(
    "command",
    [
        "touch ran |",
        "sox 'my call.wav' -t wav - speed 0.9 |",
        "sox 'my call.wav' -t wav - | touch ran |",
        "flac -cd $(touch ran) |",
        "ffmpeg -ss 1 -i 'my call.wav' -f wav - |",
        "sox a.wav b.wav -t wav - |",
        "sox 'open - |",
    ],
)
def test_no_command_is_run(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ssl_asr.UserError, match="none is ever run"):
        read(kaldi(tmp_path, command))
    assert not (tmp_path / "ran").exists()


def test_lhotse_times_count_from_the_cut(tmp_path):
    channels = [np.concatenate([np.zeros(16000), speak(text)]) for text in ("abc", "bad")]
    soundfile.write(tmp_path / "call.wav", np.stack(channels, axis=1), 16000)
    recording = {"id": "r", "duration": 1.5, "sources": [{"type": "file", "channels": [4, 5], "source": "call.wav"}]}
    said = {"id": "s", "recording_id": "r", "start": 0.75, "duration": 0.5, "channel": 5, "text": "bad"}
    cut = {"id": "c", "start": 0.25, "duration": 1.25, "recording": recording, "supervisions": [said]}
    (tmp_path / "cuts_train.jsonl.gz").write_bytes(gzip.compress(json.dumps(cut).encode()))
    assert_whole(tmp_path, ["bad"])
    write_manifest(tmp_path / "recordings.jsonl", [recording])
    assert_whole(write_manifest(tmp_path / "supervisions.jsonl", [said | {"start": 1}]), ["bad"])
    recording["sources"][0] |= {"type": "command", "source": "cat call.wav"}
    with pytest.raises(ssl_asr.UserError, match="never run"):
        read(write_manifest(tmp_path / "cuts.jsonl", [cut]))


def as_table(manifest):
    rows = read_jsonl(manifest)
    audio = [{"bytes": Path(row["audio"]).read_bytes(), "path": Path(row["audio"]).name} for row in rows]
    return pyarrow.table({"sentence": [row["text"] for row in rows], "audio": audio, "path": ["gone"] * len(rows)})


def write_shards(manifest, folder):
    """The same corpus as Parquet, as `datasets` saves it, and as WebDataset."""
    table = as_table(manifest)
    (folder / "parquet/data").mkdir(parents=True)
    for split, rows in {"train": table, "test": table[:2]}.items():
        pyarrow.parquet.write_table(rows, folder / f"parquet/data/{split}-00000-of-00001.parquet", row_group_size=4)
    dataset = datasets.Dataset(table)
    datasets.DatasetDict(train=dataset, test=dataset.select([0])).save_to_disk(folder / "arrow")
    (folder / "tar").mkdir()
    with tarfile.open(folder / "tar/train-000.tar", "w") as archive:
        for number, row in enumerate(table.to_pylist()):
            label = ("txt", row["sentence"]) if number % 2 else ("json", json.dumps({"text": row["sentence"], "x": 1}))
            for suffix, content in [(label[0], label[1].encode()), ("wav", row["audio"]["bytes"])]:
                (member := tarfile.TarInfo(f"{number}.{suffix}")).size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return folder


@pytest.fixture(scope="module")
def shards(corpus, tmp_path_factory):
    return write_shards(corpus, tmp_path_factory.mktemp("shards"))


@pytest.mark.parametrize("kind", ["parquet", "arrow", "tar"])
def test_shards_are_read_in_place(kind, shards, corpus, trained, tmp_path):
    data = f"{shards / kind}#split=train"
    for ours, theirs in zip(read(data), read(corpus), strict=True):
        assert ours.text == theirs.text
        np.testing.assert_array_equal(samples_of(ours), samples_of(theirs))
    summary = ssl_asr.finetune(data, tmp_path, from_=trained, steps=2, overrides=QUICK | {"batch.workers": 1})
    assert (dev := ssl_asr.evaluate(summary, tmp_path / "dev.jsonl")).split == "dev"
    assert dev.wer < 20


def test_a_datasets_languages_are_not_mixed_unasked(shards, tmp_path):
    for language in ("de", "fr"):
        shutil.copytree(shards / "parquet/data", tmp_path / language)
    with pytest.raises(ssl_asr.UserError, match="'de/test', 'fr/test'"):
        read(f"{tmp_path}#split=test")
    assert [len(read(f"{tmp_path}#split={split}")) for split in ("de/test", "*/test")] == [2, 4]


def test_a_damaged_shard_is_named(shards, tmp_path):
    whole = (shards / "parquet/data/test-00000-of-00001.parquet").read_bytes()
    (tmp_path / "cut.parquet").write_bytes(whole[:-99])
    with pytest.raises(ssl_asr.UserError, match=r"cut\.parquet: cannot be read"):
        read(tmp_path)


def test_an_epoch_keeps_to_a_few_row_groups_at_a_time(corpus, tmp_path):
    pyarrow.parquet.write_table(pyarrow.concat_tables([as_table(corpus)] * 4), tmp_path / "a.parquet", row_group_size=3)
    table = Table.of(read(tmp_path))
    rows = [clip.row for clip in islice(Sampler(table, 0, 320).clips(), 240)]
    assert sorted(rows) == list(range(240)) != rows
    assert len(set(table.rows["block"][rows[:48]])) == 16


@pytest.mark.parametrize("kind", ["parquet", "tar", "loose"])
def test_a_dataset_on_the_hub(kind, shards, trained, corpus, hub, clips):
    (clips / "metadata.csv").write_text("file_name,text\n" + lines("{name}.wav,{text}"))
    hub.add("me/speech", clips if kind == "loose" else shards / kind)
    name = "me/speech" if kind == "loose" else "hf://datasets/me/speech#split=train"
    result = json.loads(run("evaluate", trained, name, "--json", environment=hub.environment).stdout)
    assert (result["utterances"], result["wer"] < 5) == (3 if kind == "loose" else 60, True)
    stored = sum(file.stat().st_size for file in Path(hub.environment["HF_HOME"]).rglob("*") if file.is_file())
    assert (stored > 20_000) == (kind == "loose")


def test_the_shared_layouts(speech):
    formats = speech / "formats"
    true = [(row["offset"], row["duration"], row["text"]) for row in read_jsonl(formats / "nemo_manifest.json")]
    for layout in ("kaldi", "nemo_manifest.json"):
        found = [
            (one.offset, pytest.approx(one.duration, abs=0.002), one.text.lower()) for one in read(formats / layout)
        ]
        assert found == true
    sentences = [line.split("\t")[3] for line in (formats / "common_voice/validated.tsv").read_text().splitlines()[1:]]
    assert [one.text for one in read(formats / "common_voice")] == sentences
    assert [(one.start, one.duration) for one in read(formats / "lhotse/test/fixtures/ami/cuts.json")] == [
        (1.46, 1.36),
        (3.36, 1),
    ]
    assert len(read(formats / "lhotse")) == 4
    assert {(one.speaker, one.channel) for one in read(formats / "textgrid")} == {("michael", 1), ("sickmichael", 2)}
