import numpy as np
import pytest
import soundfile
import torch
from helpers import QUICK, SMALL, read_jsonl, save_with_processor, speak, transformers_model, write_manifest

import ssl_asr
from ssl_asr.checkpoints.locate import load_model
from ssl_asr.core.geometry import FrameGeometry
from ssl_asr.data.reading import read_corpus
from ssl_asr.models.pretraining import effective_rank
from ssl_asr.training.config import DataConfig
from ssl_asr.workflows import datasets


def test_it_learns_and_its_schedules_span_the_run(corpus, unseen, tmp_path):
    summary = ssl_asr.pretrain(corpus.parent, tmp_path, dev=unseen, objective="contrastive", steps=120, overrides=SMALL)
    lines, checks = read_jsonl(tmp_path / "metrics.jsonl"), read_jsonl(tmp_path / "validation.jsonl")
    assert checks[-1]["accuracy"] > max(0.15, 2 * checks[0]["accuracy"])
    assert checks[-1]["loss"] < checks[0]["loss"] - 0.3
    assert (lines[0]["temperature"], lines[-1]["temperature"]) == pytest.approx((2, 0.5), abs=0.02)
    rates = [line["lr"] for line in lines]
    assert 8 <= np.argmax(rates) <= 10
    assert 0 < rates[-1] < rates[0] < max(rates) / 10
    assert summary.masked_share == pytest.approx(np.mean([line["masked_share"] for line in lines]), abs=0.01)
    assert ssl_asr.finetune(corpus, tmp_path / "next", from_=summary, steps=3, overrides=QUICK).dev["cer"] < 60


def test_a_collapsing_run_stops_with_the_cause_and_no_model(corpus, unseen, tmp_path):
    reckless = {
        "optimizer.lr": 0.5,
        "optimizer.weight_decay": 0,
        "objective.diversity_weight": 0,
        "validation.every_steps": 10,
    }
    with pytest.raises(ssl_asr.TrainingError, match=r"collapsed.*optimizer\.lr"):
        ssl_asr.pretrain(corpus, tmp_path, dev=unseen, steps=300, overrides=SMALL | reckless)
    assert len(read_jsonl(tmp_path / "metrics.jsonl")) < 200
    assert not (tmp_path / "model").exists()


def test_silence_has_a_perfect_loss_but_no_accuracy(tmp_path):
    soundfile.write(tmp_path / "silence.wav", np.zeros(16000 * 30), 16000)
    no_diversity = {"objective.diversity_weight": 0}
    with pytest.raises(ssl_asr.TrainingError, match="codebook has collapsed"):
        ssl_asr.pretrain(tmp_path / "silence.wav", tmp_path / "run", steps=3, overrides=SMALL | no_diversity)
    last = read_jsonl(tmp_path / "run/validation.jsonl")[-1]
    assert (last["loss"], last["accuracy"]) == (0, 0)


@pytest.mark.parametrize("rank", [1, 5, 20])
def test_effective_rank(rank):
    values = torch.randn(5000, rank) @ torch.linalg.qr(torch.randn(20, 20)).Q[:rank] + 3
    assert effective_rank(values).item() == pytest.approx(rank, rel=0.01)


def test_new_parts_warm_up_before_the_encoder_moves(corpus, tmp_path, capsys):
    source = save_with_processor(transformers_model("Wav2Vec2ForCTC", mask_time_prob=0.0), tmp_path / "source")
    keep_all = {"checkpoint.every_steps": 1, "checkpoint.keep": 20}
    ssl_asr.pretrain(
        corpus, tmp_path / "run", from_=source, objective="contrastive", steps=10, overrides=QUICK | keep_all
    )
    assert "has no quantiser and no mask embedding" in capsys.readouterr().err
    start, warmed, later = (load_model(tmp_path / f"run/checkpoints/step-{n:08d}").state_dict() for n in (0, 2, 4))
    moved = {name for name in start if not torch.equal(start[name], warmed[name])}
    assert moved == {name for name in start if name.startswith(("objective.", "encoder.mask_embedding"))}
    assert not torch.equal(start["encoder.projection.weight"], later["encoder.projection.weight"])


def test_a_trained_quantiser_is_kept_at_the_lowest_temperature(corpus, tmp_path):
    theirs = transformers_model("Wav2Vec2ForPreTraining", num_codevectors_per_group=64, hidden_dropout=0.5)
    ssl_asr.pretrain(
        corpus, tmp_path / "run", from_=save_with_processor(theirs, tmp_path / "s"), steps=2, overrides=QUICK
    )
    codebook = load_model(tmp_path / "run/model").objective.quantiser.codebook
    torch.testing.assert_close(codebook, theirs.quantizer.codevectors, atol=2e-3, rtol=0)
    assert {line["temperature"] for line in read_jsonl(tmp_path / "run/metrics.jsonl")} == {0.5}
    assert "hidden: 0.0" in (tmp_path / "run/config.yaml").read_text()  # dropout never comes from a checkpoint


def test_one_long_recording_is_cropped_and_its_test_spans_stay_out(tmp_path):
    soundfile.write(tmp_path / "long.flac", speak("abc de bad ace " * 200), 16000)
    test = write_manifest(tmp_path / "test.jsonl", [{"audio": "long.flac", "start": 100, "duration": 20}])
    config = DataConfig(train=str(tmp_path / "long.flac"), exclude=[str(test)])
    split = datasets.untranscribed(config, FrameGeometry(400, 320), 11, crop_seconds=5)
    spans = sorted((u.offset, u.offset + u.duration) for u in [*split.train, *split.dev, *read_corpus(test).utterances])
    assert [end for _, end in spans] == pytest.approx([start for start, _ in spans[1:]] + [300.2])
    summary = ssl_asr.pretrain(
        config.train,
        tmp_path / "run",
        exclude=[test],
        steps=2,
        overrides=SMALL | {"crop_seconds": 3, "raw_from_seconds": 1000},
    )
    assert summary.audio_seconds == 12
