import json
import shutil

import numpy as np
import soundfile
from helpers import read_jsonl, speak, write_manifest

import ssl_asr


def test_each_fault_is_found_at_its_line(corpus, tmp_path):
    rows = read_jsonl(corpus)
    assert not ssl_asr.inspect(corpus).problems
    shutil.copy(rows[0]["audio"], tmp_path / "copy.wav")
    faulty = {
        "is silent": (np.zeros(8000), "abc"),
        "is clipped": ((9 * speak("abc")).clip(-1, 1), "abc"),
        "too short for its audio": (speak("abc de " * 6), "abc"),
        "too long for its audio": (speak("abc de"), "abc de " * 4),
        "mixed scripts": (speak("ace"), "aсe"),
        "stray characters": (speak("ad e"), "ad 3"),
    }
    for number, (samples, text) in enumerate(faulty.values()):
        soundfile.write(tmp_path / f"{number}.wav", samples, 16000)
        rows.append({"audio": f"{number}.wav", "text": text})
    data = write_manifest(tmp_path / "data.jsonl", [*rows, {"audio": "copy.wav", "text": "bad"}])
    expected = [*faulty, "duplicate of line 1, with another transcript"]
    problems = ssl_asr.inspect(data).problems
    assert [problem.line for problem in problems] == list(range(61, 68))
    assert all(words in problem.message for words, problem in zip(expected, problems, strict=True))


def test_what_splits_share(corpus, unseen, tmp_path, cli):
    train, test = read_jsonl(corpus), read_jsonl(unseen)
    shutil.copy(train[5]["audio"], tmp_path / "copy.wav")
    train[0] |= {"speaker": "ana", "text": "a b c d"}
    test[0] |= {"speaker": "ana", "text": "A, b c d."}
    test += [train[7], train[5] | {"audio": "copy.wav"}]
    splits = write_manifest(tmp_path / "train.jsonl", train), write_manifest(tmp_path / "test.jsonl", test)
    problems = json.loads(cli("inspect", *splits, "--json").out)["problems"]
    assert [problem["line"] for problem in problems] == [1, 16, 17, None]
    for words, problem in zip(["sentence", "is audio", "is audio", "'ana'"], problems, strict=True):
        assert words in problem["message"]


def test_a_model_finds_swapped_transcripts(corpus, trained, tmp_path, cli):
    rows = read_jsonl(corpus)
    rows[3]["text"], rows[9]["text"] = rows[9]["text"], rows[3]["text"]
    rows[3]["id"] = "\x1b[2Jthree"
    data = write_manifest(tmp_path / "data.jsonl", rows)
    assert {one.line for one in ssl_asr.inspect(data, model=trained).suspects[:2]} == {4, 10}
    assert "\\x1b[2Jthree" in cli("inspect", data, "--model", trained).out


def test_clean_speech_raises_no_alarm(speech):
    for data in ("english/dev.jsonl", "russian/test.jsonl"):
        assert not ssl_asr.inspect(speech / data).problems
