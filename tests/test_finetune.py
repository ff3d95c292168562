import shutil

import pytest
import torch
from helpers import (
    LARGE,
    QUICK,
    SMALL,
    as_arguments,
    first_cer,
    read_jsonl,
    rewritten,
    save_with_processor,
    transformers_model,
    write_manifest,
)

import ssl_asr
from ssl_asr.checkpoints import native
from ssl_asr.checkpoints.locate import load_model
from ssl_asr.core.summary import Summary
from ssl_asr.encoders.encoder import Encoder, EncoderConfig
from ssl_asr.encoders.waveform import WaveformFrontEnd
from ssl_asr.models.features import Features
from ssl_asr.workflows.finetune_settings import Plan, run_settings


def test_a_new_head_is_fitted_before_the_encoder_moves(trained, corpus, tmp_path):
    cyrillic = rewritten(corpus, tmp_path / "ru.jsonl", lambda text: text.translate(str.maketrans("abcde", "Яжюёы")))
    for name, settings in {"fitted": {}, "random": {"head_fit_seconds": 0}, "best": {"keep_layers": "best"}}.items():
        ssl_asr.finetune(cyrillic, tmp_path / name, from_=trained, steps=1, overrides=QUICK | settings)
    assert max(first_cer(tmp_path / "fitted"), first_cer(tmp_path / "best")) < 10 < 50 < first_cer(tmp_path / "random")
    assert load_model(tmp_path / "fitted/model").config.vocabulary.tokens == ("", " ", *"жыюяё")


def test_the_checkpoints_own_head_is_kept_and_a_stray_character_added(trained, corpus, unseen, tmp_path):
    rows = read_jsonl(corpus)
    stray = write_manifest(tmp_path / "stray.jsonl", [rows[0] | {"text": rows[0]["text"] + "é"}, *rows[1:]])
    ssl_asr.finetune(stray, tmp_path / "run", from_=trained, dev=unseen, steps=1, overrides=QUICK)
    before, after = load_model(trained / "model"), load_model(tmp_path / "run/checkpoints/step-00000000")
    assert after.config.vocabulary.tokens == (*before.config.vocabulary.tokens, "é")
    assert torch.equal(after.head.output.weight[:-1], before.head.output.weight)
    assert first_cer(tmp_path / "run") < 5


def test_a_run_that_only_does_harm_returns_its_start(trained, corpus, tmp_path):
    summary = ssl_asr.finetune(corpus, tmp_path, from_=trained, steps=5, overrides=QUICK | {"optimizer.lr": 1.0})
    assert summary.model_steps == [0]
    torch.testing.assert_close(load_model(tmp_path / "model").state_dict(), load_model(trained / "model").state_dict())


def test_the_model_is_the_mean_of_the_best_checkpoints(trained):
    summary = Summary.model_validate_json((trained / "summary.json").read_text())
    lines = read_jsonl(trained / "validation.jsonl")
    best = sorted(lines, key=lambda line: (line["cer"] + 2 * line["invented_share"], -line["step"]))[:3]
    assert lines[0]["invented_share"] > lines[-1]["invented_share"]
    assert summary.model_steps == sorted(line["step"] for line in best)
    biases = [load_model(trained / f"checkpoints/step-{step:08d}").head.output.bias for step in summary.model_steps]
    torch.testing.assert_close(load_model(trained / "model").head.output.bias, sum(biases) / 3)
    assert ssl_asr.evaluate(trained, trained / "dev.jsonl", precision="fp32").cer == pytest.approx(summary.dev["cer"])


def test_a_run_that_is_still_all_blanks_says_so(trained, corpus, tmp_path, capsys):
    mute = load_model(trained / "model")
    mute.head.output.bias.data[0] += 100
    native.save(mute, tmp_path / "mute")
    ssl_asr.finetune(corpus, tmp_path / "run", from_=tmp_path / "mute", steps=3, overrides=QUICK)
    assert "still gives only blanks" in capsys.readouterr().err


def test_frozen_parts_stay_and_their_features_are_computed_once(corpus, tmp_path, monkeypatch, no_report):
    source, seen = save_with_processor(transformers_model("Wav2Vec2Model"), tmp_path / "source"), []
    forward = WaveformFrontEnd.forward
    monkeypatch.setattr(WaveformFrontEnd, "forward", lambda self, waves: seen.extend(waves) or forward(self, waves))
    settings = {"freeze_layers": 1, "augment.speeds": [1.0], "augment.time_prob": 0.3, "augment.non_speech_prob": 0}
    summary = ssl_asr.finetune(corpus, tmp_path / "run", from_=source, steps=40, overrides=QUICK | settings)
    assert len(seen) == 60
    assert 0.15 < summary.masked_share < 0.35
    before, after = load_model(source).state_dict(), load_model(tmp_path / "run/checkpoints/step-00000040").state_dict()
    moved = {name.split(".")[2] for name in before if not torch.equal(before[name], after[name])}
    assert moved == {"1", "2"}


@pytest.mark.parametrize("architecture", [{}, LARGE])
def test_frozen_layers_run_once_for_each_clip_and_training_is_the_same(
    architecture, corpus, tmp_path, monkeypatch, no_report
):
    source, calls = save_with_processor(transformers_model("Wav2Vec2Model", **architecture), tmp_path / "source"), []
    forward = Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda *given, **named: calls.append(1) or forward(*given, **named))
    settings = QUICK | {"freeze_layers": 2, "head_fit_seconds": 0, "dropout.hidden": 0, "dropout.input": 0}
    settings |= {"dropout.layer": 0, "augment": {"speeds": [1.0], "time_prob": 0, "non_speech_prob": 0}}
    ssl_asr.finetune(corpus, tmp_path / "cached", from_=source, steps=30, overrides=settings)
    assert len(calls) == 60
    monkeypatch.setattr(Features, "steady_layers", 0)
    ssl_asr.finetune(corpus, tmp_path / "plain", from_=source, steps=30, overrides=settings)
    cached, plain = (read_jsonl(tmp_path / name / "metrics.jsonl")[-1]["loss"] for name in ("cached", "plain"))
    assert cached == pytest.approx(plain, rel=1e-3)


def test_bad_entries_are_listed_by_line_before_training_and_left_out(bad_manifest, tmp_path, cli):
    manifest, expected = bad_manifest
    done = cli("finetune", "--train", manifest, "--out", tmp_path / "run", "--steps", 25, *as_arguments(SMALL))
    assert done.code == 0
    before_training = done.err.partition("step 0")[0].splitlines()
    for line, words in expected.items():
        assert any(f"bad.jsonl:{line}: " in message and words in message for message in before_training)
    assert len((tmp_path / "run/left_out.txt").read_text().splitlines()) == len(expected)
    assert all(line["loss"] < 100 for line in read_jsonl(tmp_path / "run/metrics.jsonl"))


def test_mostly_bad_data_is_refused_and_nothing_is_written(bad_manifest, tmp_path):
    mostly_bad = write_manifest(tmp_path / "worse.jsonl", bad_manifest[0].read_text().splitlines()[57:])
    with pytest.raises(ssl_asr.UserError, match=r"9 of 12 entries cannot be used:\n.*worse.jsonl:4"):
        ssl_asr.finetune(mostly_bad, tmp_path / "run", steps=1, overrides=SMALL)
    assert not (tmp_path / "run").exists()


def test_dev_and_excluded_audio_is_not_trained_on(corpus, tmp_path):
    rows = read_jsonl(corpus)
    dev, test = write_manifest(tmp_path / "dev.jsonl", rows[:5]), write_manifest(tmp_path / "test.jsonl", rows[5:15])
    summary = ssl_asr.finetune(corpus, tmp_path / "run", dev=dev, exclude=[test], steps=1, overrides=SMALL)
    assert [ssl_asr.evaluate(summary, data).split for data in (dev, test)] == ["dev", "test"]
    with pytest.raises(ssl_asr.UserError, match="all of it is also in --dev"):
        ssl_asr.finetune(corpus, tmp_path / "other", dev=corpus, steps=1, overrides=SMALL)


def test_the_normaliser_travels_with_the_model(corpus, tmp_path):
    turkish = rewritten(corpus, tmp_path / "tr.jsonl", lambda text: text.replace("a", "I").replace("b", ":"))
    labelled = write_manifest(tmp_path / "labelled.jsonl", [row | {"language": "tr"} for row in read_jsonl(turkish)])
    ssl_asr.finetune(labelled, tmp_path / "one", steps=1, overrides=SMALL | {"alphabet": ":"})
    ssl_asr.finetune(turkish, tmp_path / "two", from_=tmp_path / "one", steps=1, overrides=QUICK)
    model = ssl_asr.load(shutil.move(tmp_path / "two/model", tmp_path / "moved"))
    assert model.normaliser("I:!") == "ı:"
    assert set(model.vocabulary.tokens) == {"", *" ı:cde"}


def test_a_long_run_gets_the_published_settings_and_a_short_one_no_regularisation():
    facts = {"pretrained": True, "new_head": True, "starts_streaming": False, "taught": False, "train_seconds": 3600}
    long = run_settings(Plan(EncoderConfig(), planned=13_000 * 1600, update=1600, **facts))
    short = run_settings(Plan(EncoderConfig(), planned=3000, update=14, **facts))
    assert (long["optimizer.lr"], long["augment"]["time_prob"], long["keep_layers"]) == (5e-5, 0.65, "all")
    assert "augment" not in short
    assert "dropout" not in short
