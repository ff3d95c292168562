"""Several corpora in one run, and other sounds in one waveform."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
import soundfile
import torch
from helpers import SMALL, read_jsonl, speak, write_manifest
from hypothesis import given
from hypothesis import strategies as st

import ssl_asr
from ssl_asr.core.geometry import FrameGeometry
from ssl_asr.data.sampling import Sampler
from ssl_asr.models.interference import Interference, InterferenceConfig
from ssl_asr.training.config import DataConfig
from ssl_asr.workflows import datasets


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    """Two manifests. The first holds 160 s of `aa` and 40 s of `bb`; the second 10 s of `cc`, in shorter clips."""
    folder, rows = tmp_path_factory.mktemp("mixed"), {}
    for language, count, text in [("aa", 80, "a" * 18), ("bb", 20, "b" * 18), ("cc", 20, "ccc")]:
        rows[language] = [{"audio": f"{language}{n}.wav", "language": language} for n in range(count)]
        for row in rows[language]:
            soundfile.write(folder / row["audio"], speak(text), 16000)
    both = write_manifest(folder / "both.jsonl", rows["aa"] + rows["bb"])
    return [str(both), str(write_manifest(folder / "small.jsonl", rows["cc"]))]


@pytest.mark.parametrize(
    ("settings", "proportions"),
    [
        ({}, [16, 4, 1]),
        ({"temperature": 2}, [4, 2, 1]),
        ({"weights": [1, 1]}, [4, 1, 5]),
        ({"weights": [3, 1], "temperature": 2}, [2, 1, 1]),
    ],
)
def test_each_language_gets_its_share_of_the_audio(settings, proportions, corpora, unseen):
    split = datasets.untranscribed(
        DataConfig(train=corpora, dev=str(unseen), **settings), FrameGeometry(400, 320), 2, 5
    )
    heard = Counter()
    for clip in islice(Sampler(split.train, 0, 320, 5, shares=split.shares).clips(), 5000):
        heard[clip.utterance.path.name[:2]] += clip.seconds
    shares = [heard[language] / heard.total() for language in ("aa", "bb", "cc")]
    assert shares == pytest.approx(np.divide(proportions, sum(proportions)), abs=0.01)


def test_the_command_mixes_and_holds_some_of_each_corpus_out(corpora, tmp_path, cli):
    call = "pretrain", "--audio", corpora[0], "--audio", corpora[1], "--out", tmp_path, "--steps", 1, "encoder.layers=1"
    assert "3 weights for 2 corpora" in cli(*call, "data.weights=[1,2,3]").err
    assert "small.jsonl (cc): 9.5 s, for 75% of training" in cli(*call, "data.weights=[1,3]").err
    assert "cc" in {row["language"] for row in read_jsonl(tmp_path / "dev.jsonl")}


@given(st.lists(st.integers(2_000, 200_000), min_size=1, max_size=3), st.floats(-10, 30))
def test_noise_has_the_ratio_that_was_asked_for(lengths, snr):
    clean = [torch.randn(length) * length for length in lengths]
    mixed = Interference(InterferenceConfig(noise_prob=1, noise_snr=(snr, snr)), [torch.randn(5_000)])(clean)
    ratios = [20 * (one.std() / (noisy - one).std()).log10().item() for one, noisy in zip(clean, mixed, strict=True)]
    assert ratios == pytest.approx([snr] * len(lengths), abs=0.05)


def test_another_voice_covers_at_most_half():
    clean = [torch.from_numpy(speak(text)) for text in ("aaaaaaaa", "eeeeeeeeeeeeeeee")]
    for _ in range(20):
        added = Interference(InterferenceConfig(overlap_prob=1))(clean)[0] - clean[0]
        assert 0 < added.count_nonzero() <= len(added) / 2
        if added.count_nonzero() > 3_200:
            assert torch.fft.rfft(added).abs().argmax() * 16000 / len(added) == pytest.approx(3000, abs=50)


@pytest.mark.parametrize("objective", ["hubert", "bestrq", "contrastive"])
def test_interference_reaches_training_but_not_validation(objective, corpus, unseen, tmp_path):
    noisy = {"augment": {"noise_prob": 1, "overlap_prob": 0.5, "noise_audio": str(unseen)}}
    for name, settings in {"clean": {}, "noisy": noisy}.items():
        ssl_asr.pretrain(corpus, tmp_path / name, objective=objective, steps=1, overrides=SMALL | settings)
    for log, same in {"metrics.jsonl": False, "validation.jsonl": True}.items():
        clean, noisy = (read_jsonl(tmp_path / name / log)[0]["loss"] for name in ("clean", "noisy"))
        assert (clean == noisy) == same
