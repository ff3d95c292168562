import json
from itertools import accumulate, product

import numpy as np
import pytest
import soundfile
import torch
from helpers import LETTERS, assert_in_order, read_jsonl, speak, toy_words, write_manifest
from hypothesis import given
from hypothesis import strategies as st
from torchaudio.functional import forced_align

import ssl_asr
from ssl_asr.decoding.anchors import _longest_chain
from ssl_asr.decoding.forced import OFF_THE_TEXT, force
from ssl_asr.text.alphabet import Alphabet
from ssl_asr.text.vocabulary import Vocabulary
from ssl_asr.text.written import written_words

WORDS = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=3), min_size=1, max_size=4)


@given(WORDS, st.integers(1, 30), st.integers(0, 99))
def test_the_forced_path_is_torchaudios(words, frames, seed):
    costs = np.random.default_rng(seed).uniform(0, 5, (frames, 5)).astype(np.float32)
    labels = [label for word in words for label in word]
    path = force(costs, words, may_leave=False)
    if frames < len(labels) + sum(np.diff(labels) == 0):
        assert path is None
        return
    theirs = forced_align(-torch.from_numpy(costs)[None], torch.tensor([labels]), blank=3)[1]
    assert sorted(set(path.tolist()) - {-1}) == list(range(len(labels)))
    assert costs[np.arange(frames), np.array([*labels, 3])[path]].sum() == pytest.approx(-theirs.sum().item(), rel=1e-5)


def test_the_path_leaves_the_text_where_either_side_has_more():
    heard = [0, 1, 3] * 4 + [2, 3] * 9 + [1, 0, 3] * 4
    costs = np.where(np.arange(5) == np.array(heard)[:, None], 0, 6).astype(np.float32)
    costs[:, 4] = costs[:, 3].clip(max=1.2)
    path = force(costs, [[0, 1]] * 4 + [[0, 0, 0]] * 5 + [[1, 0]] * 4, may_leave=True)
    assert path[path >= 0].tolist() == [*range(8), *range(23, 31)]
    assert set(path[13:28].tolist()) == {OFF_THE_TEXT}


@given(st.lists(st.integers(0, 9), max_size=8))
def test_the_chain_of_anchors_is_the_longest(places):
    chain = _longest_chain(pairs := list(enumerate(places)))
    subsets = (
        [p for p, kept in zip(places, keep, strict=True) if kept] for keep in product([0, 1], repeat=len(places))
    )
    assert len(chain) == max(len(subset) for subset in subsets if subset == sorted(set(subset)))
    assert set(chain) <= set(pairs)
    assert all(np.all(np.diff(side) > 0) for side in zip(*chain, strict=True))


def test_words_keep_their_spelling():
    words = written_words("« Bad — cé-da, 1984 ! xyz", LETTERS)
    assert [(word.text, LETTERS.text(word.labels)) for word in words] == [
        ("« Bad —", "bad"),
        ("cé-da,", "ceda"),
        ("1984 !", ""),
        ("xyz", ""),
    ]
    unspaced = written_words("你好。 好", Alphabet(vocabulary=Vocabulary.of_characters("你好")))
    assert [(word.text, word.after_space) for word in unspaced] == [("你", True), ("好。", False), ("好", True)]


def test_every_word_of_a_clip_is_timed(trained, tmp_path, cli):
    soundfile.write(tmp_path / "one.wav", speak("abc de bad"), 16000)
    data = write_manifest(tmp_path / "data.jsonl", [{"audio": "one.wav", "text": "Abc, 42 bacd!"}])
    words = json.loads(cli("align", trained, data).out)["words"]
    assert [word["word"] for word in words] == ["Abc,", "42", "bacd!"]
    times = [word[key] for word in words for key in ("start", "end")]
    assert times == pytest.approx([0.1, 0.4, 0.5, 0.7, 0.8, 1.1], abs=0.11)
    assert words[0]["confidence"] > 0.9 > 0.1 > words[2]["confidence"]
    assert cli("align", trained, data, "--format", "CTM").out.splitlines()[1].split()[::4] == ["one", "42"]
    assert cli("align", trained, data, "--out", tmp_path / "one.textgrid").code == 0
    assert '"bacd!"' in (tmp_path / "one.textgrid").read_text()
    assert cli("align", trained, data, "--out", tmp_path / "one.textgrid").code == 2


def test_an_imperfect_transcript_gives_only_true_utterances(trained, tmp_path, cli):
    said = [" ".join(toy_words(3, seed)) for seed in range(70)]
    clips = [speak(f"{text}_________") for text in said]
    soundfile.write(tmp_path / "long.wav", np.concatenate(clips), 16000)
    starts = list(accumulate((len(clip) / 16000 for clip in clips), initial=0))
    added, changed = " ".join(toy_words(40, seed=99)), "eded dede eded"
    typed = [added, *said[:15], *said[22:40], added, *said[40:55], changed, *said[56:]]
    (tmp_path / "long.txt").write_text("\n\n".join(typed).upper())
    call = "align", trained, tmp_path / "long.wav", "--text", tmp_path / "long.txt"
    done = cli(*call, "--format", "manifest", "--out", tmp_path / "cut.jsonl")
    assert "were not heard" in done.err
    numbers = [round(np.interp(row["start"], starts, range(71))) for row in read_jsonl(tmp_path / "cut.jsonl")]
    assert [row["text"].lower() for row in read_jsonl(tmp_path / "cut.jsonl")] == [said[n] for n in numbers]
    assert len(numbers) >= 57
    assert ssl_asr.evaluate(trained, tmp_path / "cut.jsonl").cer < 5

    (whole,) = ssl_asr.align(trained, tmp_path / "long.wav", text=tmp_path / "long.txt")
    assert_in_order(whole.words, starts[-1])
    assert len(whole.words) + sum(len(passage.split()) for passage in whole.unmatched) == len(" ".join(typed).split())


def test_texts_that_cannot_be_aligned(trained, tmp_path, cli):
    soundfile.write(tmp_path / "one.wav", speak("abc"), 16000)
    assert "--text" in cli("align", trained, tmp_path / "one.wav").err
    for text, words in [
        ("жук жук", "cannot spell"),
        (" \n", "no text"),
        ("a\0b\0", "UTF-8"),
        ("abcd " * 99, "not heard"),
    ]:
        (tmp_path / "one.txt").write_text(text, encoding="utf-8")
        assert words in cli("align", trained, tmp_path / "one.wav", "--text", tmp_path / "one.txt").err


def test_segments_of_real_speech_part_in_their_pauses(speech, base_960h, tmp_path):
    rows = read_jsonl(speech / "formats/nemo_manifest.json")[:12]
    line = {"audio": str(speech / "formats" / rows[0]["audio_filepath"]), "start": 0, "duration": rows[-1]["offset"]}
    data = write_manifest(tmp_path / "data.jsonl", [line | {"text": " ".join(row["text"] for row in rows[:-1])}])
    (found,) = ssl_asr.align(base_960h, data)
    for count, following in zip(accumulate(len(row["text"].split()) for row in rows[:-2]), rows[1:], strict=False):
        assert found.words[count - 1].end <= following["offset"] <= found.words[count].start
