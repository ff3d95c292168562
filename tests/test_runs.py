"""The loop and its run folder, within one process."""

import errno
import json
import shutil
import time
from types import SimpleNamespace

import pytest
import torch
from filelock import FileLock
from helpers import SMALL, batch_of, read_jsonl, write_manifest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_contracts import HEADS, task_for
from torch.testing import assert_close

import ssl_asr
from ssl_asr import UserError
from ssl_asr.checkpoints.locate import load_model
from ssl_asr.core.task import Batch, Loss, ParameterGroup
from ssl_asr.heads.ctc import CtcHead
from ssl_asr.models.features import Features
from ssl_asr.models.finetuning import AugmentConfig, Finetuning
from ssl_asr.training import checkpoints
from ssl_asr.training.budget import TimeBudget
from ssl_asr.training.config import OptimizerConfig
from ssl_asr.training.memory import fit_batch_seconds
from ssl_asr.training.optimizer import Optimizer

UNFITTED = {"head_fit_seconds": 0}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def column(run, name):
    return [line[name] for line in read_jsonl(run / "metrics.jsonl")]


def test_what_a_run_leaves(trained):
    assert column(trained, "step") == list(range(1, 251))
    for name in ("seconds", "audio_seconds"):
        assert column(trained, name) == sorted(column(trained, name))
    summary = json.loads((trained / "summary.json").read_text())
    assert (summary["resumed_from_step"], summary["layers"]) == (0, 2)
    assert summary["trained_parameters"] == sum(p.numel() for p in load_model(trained / "model").parameters())
    assert summary["peak_memory_bytes"] > 10**8
    assert len(list(trained.glob("checkpoints/*/optimizer.safetensors"))) == 2
    events = EventAccumulator(str(trained / "tensorboard")).Reload()
    assert events.Scalars("train/loss")[0].value == pytest.approx(column(trained, "loss")[0])
    assert [event.step for event in events.Scalars("dev/cer")] == list(range(0, 251, 25))


@pytest.mark.parametrize("verb", [ssl_asr.pretrain, ssl_asr.finetune])
def test_config_yaml_repeats_the_run_and_another_seed_does_not(verb, corpus, tmp_path):
    verb(corpus, tmp_path / "first", steps=4, overrides=SMALL)
    verb(out=tmp_path / "again", recipe=tmp_path / "first/config.yaml", overrides={"batch.workers": 2})
    verb(out=tmp_path / "other", recipe=tmp_path / "first/config.yaml", seed=1)
    assert (
        column(tmp_path / "first", "loss") == column(tmp_path / "again", "loss") != column(tmp_path / "other", "loss")
    )


def test_the_same_command_changes_nothing_and_a_larger_budget_goes_on(corpus, tmp_path):
    first = ssl_asr.finetune(corpus, tmp_path, steps=5, overrides=SMALL)
    before, settings = contents(tmp_path), (tmp_path / "config.yaml").read_text()
    assert ssl_asr.finetune(corpus, tmp_path, steps=5, overrides=SMALL) == first
    assert ssl_asr.finetune(corpus, tmp_path, steps=3, overrides=SMALL) == first
    assert contents(tmp_path) == before
    # So many steps would have switched augmentation on in a new run.
    assert ssl_asr.finetune(corpus, tmp_path, steps=50, overrides=SMALL).resumed_from_step == 5
    assert (tmp_path / "config.yaml").read_text() == settings.replace("steps: 5\n", "steps: 50\n", 1)
    assert column(tmp_path, "step") == list(range(1, 51))


def test_any_other_command_leaves_a_run_alone(corpus, tmp_path):
    ssl_asr.finetune(corpus, run := tmp_path / "run", steps=2, overrides=SMALL)
    before = contents(run)
    with pytest.raises(UserError, match=r"optimizer.lr was not set, and is now 0.1"):
        ssl_asr.finetune(corpus, run, steps=4, overrides=SMALL | {"optimizer.lr": 0.1})
    with pytest.raises(UserError, match="it is a finetune run"):
        ssl_asr.pretrain(corpus, run, steps=4, overrides=SMALL)
    with pytest.raises(UserError, match="other data"):
        ssl_asr.finetune(write_manifest(tmp_path / "less.jsonl", read_jsonl(corpus)[1:]), run, steps=4, overrides=SMALL)
    with FileLock(run / ".lock"), pytest.raises(UserError, match="in use"):
        ssl_asr.finetune(corpus, run, steps=4, overrides=SMALL)
    with pytest.raises(UserError, match="is not a run"):
        ssl_asr.finetune(corpus, tmp_path, steps=4, overrides=SMALL)
    assert contents(run) == before


def test_a_time_budget_runs_its_schedule_to_the_end(corpus, tmp_path):
    summary = ssl_asr.finetune(corpus, tmp_path, minutes=10, started=time.monotonic() - 590, overrides=SMALL)
    assert summary.seconds > 590
    assert column(tmp_path, "lr")[-1] < max(column(tmp_path, "lr")) / 2
    assert ssl_asr.finetune(corpus, tmp_path, minutes=10, overrides=SMALL) == summary


def test_accumulation_gives_the_gradient_of_the_mean_over_the_update(corpus, tmp_path, monkeypatch):
    batches, forward = [], Finetuning.forward
    monkeypatch.setattr(
        Finetuning, "forward", lambda self, b, progress: batches.append(b) or forward(self, b, progress)
    )
    ssl_asr.finetune(
        corpus, tmp_path, steps=1, overrides=SMALL | UNFITTED | {"batch.seconds": 2, "augment.non_speech_prob": 0}
    )
    assert len(batches) == 3
    model = load_model(tmp_path / "checkpoints/step-00000000")
    whole = Batch([example for batch in batches for example in batch.examples])
    loss = forward(Finetuning(model, Features(model.encoder), AugmentConfig()), whole, 0.0)
    (loss.total / loss.count).backward()
    norm = torch.nn.utils.get_total_norm([p.grad for p in model.parameters() if p.grad is not None])
    assert column(tmp_path, "loss") == pytest.approx([loss.total.item() / loss.count], rel=1e-5)
    assert column(tmp_path, "gradient_norm") == pytest.approx([norm.item()], rel=1e-4)


@pytest.mark.parametrize("verb", [ssl_asr.pretrain, ssl_asr.finetune])
def test_bf16_and_gradient_checkpointing_follow_fp32(verb, corpus, tmp_path):
    verb(corpus, tmp_path / "exact", steps=3, overrides=SMALL)
    verb(corpus, tmp_path / "rough", steps=3, overrides=SMALL | {"precision": "bf16", "gradient_checkpointing": True})
    assert column(tmp_path / "rough", "loss") == pytest.approx(column(tmp_path / "exact", "loss"), rel=0.05)


def poison(monkeypatch, calls):
    """Makes the loss of these calls NaN. There are two to a step."""
    forward, counter = CtcHead.forward, iter(range(10**6))

    def poisoned(self, frames, labels):
        loss = forward(self, frames, labels)
        return Loss(loss.total * (torch.nan if next(counter) in calls else 1), loss.count)

    monkeypatch.setattr(CtcHead, "forward", poisoned)


def test_a_non_finite_step_is_skipped(corpus, tmp_path, monkeypatch):
    poison(monkeypatch, {4})
    ssl_asr.finetune(corpus, tmp_path, steps=6, overrides=SMALL | UNFITTED)
    assert [loss is None for loss in column(tmp_path, "loss")] == [False, False, True, False, False, False]


def test_a_streak_of_them_stops_the_run_with_the_last_good_checkpoint(corpus, tmp_path, monkeypatch):
    poison(monkeypatch, range(10, 1000))
    with pytest.raises(ssl_asr.TrainingError, match="20 gradients in a row"):
        ssl_asr.finetune(corpus, tmp_path, steps=100, overrides=SMALL | UNFITTED | {"checkpoint.every_steps": 5})
    last = max((tmp_path / "checkpoints").iterdir())
    assert last.name == "step-00000005"
    assert all(parameter.isfinite().all() for parameter in load_model(last).parameters())


def test_fp16_loss_scaling_backs_off_and_is_saved():
    parameter = torch.nn.Parameter(torch.ones(3))
    optimizer, restored = (Optimizer([ParameterGroup([parameter])], OptimizerConfig(), "fp16") for _ in range(2))
    for factor, expected_norm in ((torch.inf, torch.inf), (2.0, 12**0.5)):
        (optimizer.loss_scale * factor * parameter.sum()).backward()
        assert optimizer.step(0.3, 1 / optimizer.loss_scale).item() == pytest.approx(expected_norm)
    assert_close(parameter, torch.full((3,), 1 - 5e-4))
    restored.load_state(optimizer.state())
    assert restored.loss_scale.item() == optimizer.loss_scale.item() == pytest.approx(2 ** (11 + 1 / 2000))


def test_the_heaviest_batch_is_halved_until_it_fits(monkeypatch):
    task = task_for(HEADS[0])
    forward = task.forward

    def limited(batch, progress):
        if batch.seconds > limit:
            raise torch.OutOfMemoryError
        return forward(batch, progress)

    def heaviest(seconds):
        return batch_of(["abc abcd"] * max(1, int(seconds)))

    monkeypatch.setattr(task, "forward", limited)
    limit = 5
    assert fit_batch_seconds(task, heaviest, 16, "fp32") == 4
    assert all(parameter.grad is None for parameter in task.parameters())
    limit = 0.5
    with pytest.raises(UserError, match="gradient_checkpointing"):
        fit_batch_seconds(task, heaviest, 16, "fp32")


def test_too_little_disk_space_is_found_before_training(corpus, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match="not enough disk space"):
        ssl_asr.finetune(corpus, tmp_path / "run", steps=2, overrides=SMALL)
    assert not (tmp_path / "run").exists()


def test_a_disk_that_fills_up_loses_nothing(corpus, tmp_path, monkeypatch):
    def write_weights(weights, path):
        if "step-00000004" in str(path):
            path.write_bytes(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        real(weights, path)

    real, settings = checkpoints.write_weights, SMALL | {"checkpoint.every_steps": 2}
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "write_weights", write_weights)
        with pytest.raises(UserError, match="step-00000004: cannot write: No space left"):
            ssl_asr.finetune(corpus, tmp_path, steps=6, overrides=settings)
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["step-00000000", "step-00000002"]
    assert ssl_asr.finetune(corpus, tmp_path, steps=6, overrides=settings).resumed_from_step == 2
    assert column(tmp_path, "step") == list(range(1, 7))


@pytest.mark.parametrize(
    ("used", "saved_progress"), [(0, 0.0), (400, 0.65), (300, 1.0)], ids=["new", "resumed", "extended"]
)
def test_the_schedule_stretches_over_the_time_that_is_left(used, saved_progress):
    clock = SimpleNamespace(seconds=used + 30.0)
    budget = TimeBudget(10, clock)
    shares = [budget.resume(1, saved_progress, used)]
    while shares[-1] < 1:
        clock.seconds += 2
        shares.append(budget.advance(shares[-1], 2, reserve=20))
    assert 578 <= clock.seconds <= 580
    assert shares == pytest.approx(torch.linspace(min(saved_progress, used / 600), 1, len(shares)).tolist())
