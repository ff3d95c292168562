from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from helpers import (
    ARCHITECTURES,
    QUICK,
    SMALL,
    read_jsonl,
    save_with_processor,
    speak,
    transformers_model,
    write_manifest,
)
from torch.testing import assert_close

import ssl_asr
from ssl_asr.checkpoints.locate import load_model
from ssl_asr.core.geometry import FrameGeometry
from ssl_asr.data.recognising import read_corpus
from ssl_asr.models.pretraining import Pretraining, effective_rank
from ssl_asr.training.config import DataConfig
from ssl_asr.workflows import datasets

OBJECTIVES = ["contrastive", "hubert", "bestrq"]


def test_it_learns_and_its_schedules_span_the_run(corpus, unseen, tmp_path):
    summary = ssl_asr.pretrain(corpus.parent, tmp_path, dev=unseen, objective="contrastive", steps=120, overrides=SMALL)
    lines, checks = read_jsonl(tmp_path / "metrics.jsonl"), read_jsonl(tmp_path / "validation.jsonl")
    assert checks[-1]["accuracy"] > max(0.15, 2 * checks[0]["accuracy"])
    assert checks[-1]["loss"] < checks[0]["loss"] - 0.2
    assert (lines[0]["temperature"], lines[-1]["temperature"]) == pytest.approx((2, 0.5), abs=0.02)
    rates = [line["lr"] for line in lines]
    assert 5 <= np.argmax(rates) <= 7
    assert 0 < rates[-1] < rates[0] < max(rates) / 10
    assert summary.masked_share == pytest.approx(np.mean([line["masked_share"] for line in lines]), abs=0.01)
    assert ssl_asr.finetune(corpus, tmp_path / "next", from_=summary, steps=3, overrides=QUICK).dev["cer"] < 60


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_collapsing_run_stops_with_the_cause_and_no_model(objective, corpus, unseen, tmp_path):
    reckless = {"optimizer": {"matrices": "adamw", "lr": 3, "weight_decay": 0}, "validation.every_steps": 10}
    with pytest.raises(ssl_asr.TrainingError, match=r"collapsed.*optimizer\.lr"):
        ssl_asr.pretrain(corpus, tmp_path, dev=unseen, objective=objective, steps=300, overrides=SMALL | reckless)
    assert len(read_jsonl(tmp_path / "metrics.jsonl")) < 200
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_silence_collapses_the_targets(objective, tmp_path):
    soundfile.write(tmp_path / "silence.wav", np.zeros(16000 * 30), 16000)
    with pytest.raises(ssl_asr.TrainingError, match=r"(codebook has|targets have) collapsed.*silence"):
        ssl_asr.pretrain(tmp_path / "silence.wav", tmp_path / "run", objective=objective, steps=3, overrides=SMALL)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(
    "variant", ["base", "MMS", "hubert large", "wavlm base", "data2vec", "conformer, relative", "w2v-bert"]
)
def test_every_encoder_trains_under_every_objective(variant, objective, unseen, tmp_path):
    kind, changes = ARCHITECTURES[variant]
    source = save_with_processor(transformers_model(f"{kind}Model", **changes), tmp_path / "source")
    settings = QUICK | {"optimizer.lr": 1e-3}
    ssl_asr.pretrain(unseen, tmp_path / "run", from_=source, objective=objective, steps=4, overrides=settings)
    assert all(0 < line["gradient_norm"] < np.inf for line in read_jsonl(tmp_path / "run/metrics.jsonl"))
    before, after = (load_model(model).encoder for model in (source, tmp_path / "run/model"))
    assert not torch.equal(before.projection.weight, after.projection.weight)


@pytest.mark.parametrize(
    ("kind", "objective"),
    [("Wav2Vec2ConformerForPreTraining", "contrastive"), ("Wav2Vec2ForCTC", "hubert"), ("WavLMModel", "hubert")],
)
def test_the_default_objective_follows_the_checkpoint(kind, objective, unseen, tmp_path):
    source = save_with_processor(transformers_model(kind, num_codevectors_per_group=64), tmp_path / "source")
    ssl_asr.pretrain(unseen, tmp_path / "run", from_=source, steps=1, overrides=QUICK)
    assert load_model(tmp_path / "run/model").config.objective.kind == objective


def test_a_collapse_names_the_checkpoint_that_the_probe_liked_best(trained, corpus, unseen, tmp_path, monkeypatch):
    monkeypatch.setattr(Pretraining, "_collapse", lambda *_: "it has collapsed")
    reckless = QUICK | {"optimizer": {"matrices": "adamw", "lr": 3, "weight_decay": 0}, "validation.every_steps": 10}
    with pytest.raises(ssl_asr.TrainingError, match="collapsed") as stop:
        ssl_asr.pretrain(corpus, tmp_path, from_=trained, probe=unseen, steps=20, overrides=reckless)
    named = Path(str(stop.value).rpartition(" ")[2])
    assert ssl_asr.finetune(corpus, tmp_path / "next", from_=named, steps=1, overrides=QUICK).dev["cer"] < 15


def test_distortion_is_refused_without_spectra(unseen, tmp_path):
    source = save_with_processor(transformers_model("HubertModel"), tmp_path / "source")
    with pytest.raises(ssl_asr.UserError, match="only the log_mel front end"):
        ssl_asr.pretrain(unseen, tmp_path / "run", from_=source, steps=1, overrides=QUICK | {"distortion.warp": 0.1})


def test_the_probe_keeps_the_start_where_training_does_harm(trained, corpus, unseen, tmp_path, monkeypatch):
    monkeypatch.setattr(Pretraining, "diagnose", lambda *_: None)  # it would stop this run
    harmful = {
        "optimizer": {"matrices": "adamw", "lr": 1.0},
        "encoder_delay": 0,
        "augment": {"noise_prob": 1, "noise_snr": [-40, -40]},
    }
    summary = ssl_asr.pretrain(corpus, tmp_path, from_=trained, probe=unseen, steps=30, overrides=QUICK | harmful)
    first, last = (line["probe_cer"] for line in read_jsonl(tmp_path / "validation.jsonl"))
    assert summary.dev["probe_cer"] == first < min(15, last)
    assert summary.model_steps == [0]
    assert_close(*(load_model(run / "model").encoder.state_dict() for run in (tmp_path, trained)), atol=0, rtol=0)


def test_the_probe_cannot_spell_what_was_not_said(trained, corpus, unseen, tmp_path):
    rows = read_jsonl(unseen)
    shifted = [row | {"text": other["text"][:5]} for row, other in zip(rows, [*rows[1:], rows[0]], strict=True)]
    probe = write_manifest(tmp_path / "wrong.jsonl", shifted)
    summary = ssl_asr.pretrain(corpus, tmp_path / "run", from_=trained, probe=probe, steps=1, overrides=QUICK)
    assert summary.dev["probe_cer"] > 50
    with pytest.raises(ssl_asr.UserError, match="a probe needs 4"):
        ssl_asr.pretrain(corpus, tmp_path / "few", probe=write_manifest(probe, rows[:3]), steps=1, overrides=SMALL)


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
    assert_close(codebook, theirs.quantizer.codevectors, atol=2e-3, rtol=0)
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
