"""Runs in processes of their own: several at once, killed, and asked to stop."""

import json
import os
import signal
import subprocess
import time

import psutil
import pytest
import torch
from helpers import QUICK, SMALL, as_arguments, command, read_jsonl, run, save_with_processor, transformers_model
from safetensors.torch import load_file
from test_contracts import HEADS

import ssl_asr

NOISY = {"dropout": {"hidden": 0.1, "attention": 0.1, "layer": 0.3}}
AUGMENTED = {"augment": {"time_prob": 0.3, "channel_prob": 0.2, "channel_span": 4, "speeds": [0.9, 1.0, 1.1]}}
DATA_OPTION = {"pretrain": "--audio", "finetune": "--train"}
# Each process would need a GPU of its own, and CUDA's sums are not the same twice.
on_cpus = pytest.mark.usefixtures("no_gpu")


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def arguments(verb, data, out, steps, settings):
    return [verb, DATA_OPTION[verb], data, "--out", out, "--steps", steps, *as_arguments(settings)]


def without_time(path):
    return [{key: value for key, value in line.items() if key != "seconds"} for line in read_jsonl(path)]


def steps_done(out):
    return (out / "metrics.jsonl").read_text().count("\n") if (out / "metrics.jsonl").exists() else 0


def wait_until(process, condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def signal_after_step(call, out, step, number):
    process = subprocess.Popen(command(*call), stderr=subprocess.PIPE, text=True)
    wait_until(process, lambda: steps_done(out) >= step)
    process.send_signal(number)
    return process.communicate(timeout=120)[1], process.returncode


# Three batches to an update are uneven for two processes, and one leaves a process idle.
@pytest.mark.parametrize(("verb", "batch_seconds"), [("pretrain", 2), ("finetune", 2), ("finetune", 6)])
@on_cpus
def test_two_processes_give_the_gradient_of_one(verb, batch_seconds, corpus, tmp_path):
    settings = SMALL | NOISY | {"batch.seconds": batch_seconds, "optimizer.lr": 1e-9, "optimizer.clip_norm": 1e9}
    for processes in (1, 2):
        done = run(*arguments(verb, corpus, tmp_path / str(processes), 12, settings), processes=processes)
        assert done.stdout.count("trained") == 1
    for name in ("metrics.jsonl", "validation.jsonl"):
        one, two = (without_time(tmp_path / processes / name) for processes in "12")
        assert two == [pytest.approx(line, rel=1e-4) for line in one]
    # Adam's first moment is a weighted sum of the gradients, element by element.
    one, two = (load_file(tmp_path / n / "checkpoints/step-00000012/optimizer.safetensors") for n in "12")
    torch.testing.assert_close(two, one, atol=1e-6, rtol=1e-4)


@on_cpus
def test_every_head_trains_on_two_processes_as_on_one(corpus, tmp_path):
    settings = SMALL | {"head_fit_seconds": 0, "optimizer.lr": 1e-3, "augment.non_speech_prob": 0.5}
    kinds = [head().kind for head in HEADS]
    calls = (
        f"ssl_asr.finetune({str(corpus)!r}, '{tmp_path}/two-{kind}', head={kind!r}, steps=3, overrides={settings})"
        for kind in kinds
    )
    (script := tmp_path / "train.py").write_text("\n".join(["import ssl_asr", *calls]))
    subprocess.run([*command(processes=2)[:-2], script], check=True, timeout=300)
    for kind in kinds:
        ssl_asr.finetune(corpus, tmp_path / f"one-{kind}", head=kind, steps=3, overrides=settings)
        one, two = (without_time(tmp_path / f"{name}-{kind}/metrics.jsonl") for name in ("one", "two"))
        assert two == [pytest.approx(line, rel=1e-3) for line in one]


@on_cpus
def test_shards_label_train_under_muon_and_probe_as_one_process_does(corpus, unseen, tmp_path, monkeypatch):
    settings = SMALL | {"objective": {"layers": [0, 1], "clusters": [8]}, "probe.data": str(unseen)}
    ssl_asr.pretrain(corpus, tmp_path / "alone", steps=6, overrides=settings)
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    run(*arguments("pretrain", corpus, tmp_path / "shards", 6, settings), processes=2)
    for name in ("metrics.jsonl", "validation.jsonl"):
        alone, shards = (without_time(tmp_path / folder / name) for folder in ("alone", "shards"))
        assert shards == [pytest.approx(line, rel=1e-2) for line in alone]


@on_cpus
def test_shards_train_frozen_layers_under_soap_as_one_process_does(corpus, tmp_path, monkeypatch):
    source = save_with_processor(transformers_model("Wav2Vec2Model"), tmp_path / "source")
    settings = QUICK | {"from": str(source), "freeze_layers": 1, "optimizer.matrices": "soap", "head_fit_seconds": 0}
    ssl_asr.finetune(corpus, tmp_path / "alone", steps=8, overrides=settings)
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    run(*arguments("finetune", corpus, tmp_path / "shards", 8, settings), processes=2)
    alone, shards = (without_time(tmp_path / folder / "metrics.jsonl") for folder in ("alone", "shards"))
    assert [line["loss"] for line in shards] == pytest.approx([line["loss"] for line in alone], rel=1e-2)


@pytest.mark.parametrize("verb", DATA_OPTION)
@on_cpus
def test_a_killed_run_goes_on_exactly(verb, corpus, tmp_path):
    source = save_with_processor(transformers_model("Wav2Vec2Model"), tmp_path / "source")
    settings = NOISY | {"checkpoint.every_steps": 7, "validation.every_steps": 20}
    settings |= SMALL if verb == "pretrain" else QUICK | AUGMENTED | {"from": str(source), "optimizer.matrices": "soap"}
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    run(*arguments(verb, corpus, unbroken, 80, settings))
    call = arguments(verb, corpus, broken, 80, settings)
    assert signal_after_step(call, broken, 24, signal.SIGKILL)[1] == -signal.SIGKILL
    run(*call)
    assert 21 <= json.loads((broken / "summary.json").read_text())["resumed_from_step"] < 80
    for name in ("metrics.jsonl", "validation.jsonl"):
        assert without_time(broken / name) == without_time(unbroken / name)
    assert (broken / "model/model.safetensors").read_bytes() == (unbroken / "model/model.safetensors").read_bytes()


@pytest.mark.parametrize(("number", "processes"), [(signal.SIGINT, 1), (signal.SIGTERM, 2)])
@on_cpus
def test_a_signal_stops_cleanly_and_any_number_of_processes_goes_on(number, processes, corpus, tmp_path):
    errors, code = signal_after_step(arguments("finetune", corpus, tmp_path, 100_000, SMALL), tmp_path, 5, number)
    assert code == 128 + number
    assert "Traceback" not in errors
    stopped_at = len(read_jsonl(tmp_path / "metrics.jsonl"))
    run(*arguments("finetune", corpus, tmp_path, stopped_at + 3, SMALL), processes=processes)
    assert json.loads((tmp_path / "summary.json").read_text())["resumed_from_step"] == stopped_at


@on_cpus
def test_two_processes_share_one_clock(corpus, tmp_path):
    run("pretrain", "--audio", corpus, "--out", tmp_path, "--minutes", 0.25, *as_arguments(SMALL), processes=2)
    assert read_jsonl(tmp_path / "validation.jsonl")[-1]["progress"] == 1


@on_cpus
def test_shards_train_as_one_process_does_and_either_resumes_the_other(corpus, tmp_path, monkeypatch):
    # Three batches to an update keep one process in step with a batch of no weight.
    settings = SMALL | {"batch.seconds": 2, "dropout.hidden": 0.1, "optimizer.lr": 1e-3, "validation.every_steps": 3}
    for steps in (6, 9, 12):
        ssl_asr.finetune(corpus, tmp_path / "alone", steps=steps, overrides=settings)
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    for steps, processes in ((6, 2), (9, 1), (12, 3)):
        run(*arguments("finetune", corpus, tmp_path / "shards", steps, settings), processes=processes)
    alone, shards = (without_time(tmp_path / name / "metrics.jsonl") for name in ("alone", "shards"))
    assert shards == [pytest.approx(line, rel=1e-3) for line in alone]
    alone, shards = (load_file(tmp_path / name / "model/model.safetensors") for name in ("alone", "shards"))
    torch.testing.assert_close(shards, alone, atol=1e-3, rtol=0)


@on_cpus
def test_shards_survive_layerdrop_frozen_layers_and_recomputation(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    settings = SMALL | NOISY | {"freeze_layers": 1, "gradient_checkpointing": True}
    run(*arguments("finetune", corpus, tmp_path, 30, settings), processes=2)
    losses = [line["loss"] for line in read_jsonl(tmp_path / "metrics.jsonl")]
    assert sum(losses[-5:]) < sum(losses[:5])


def test_sigusr1_saves_and_goes_on_and_workers_outlast_a_signal_to_the_group(corpus, tmp_path):
    call = command(*arguments("finetune", corpus, tmp_path, 100_000, SMALL | {"batch.workers": 2}))
    with subprocess.Popen(call, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            wait_until(process, lambda: steps_done(tmp_path) >= 3)
            os.kill(int((tmp_path / ".pid").read_text()), signal.SIGUSR1)
            wait_until(process, lambda: len(list(tmp_path.glob("checkpoints/step-*"))) == 2)
            saved = int(max(tmp_path.glob("checkpoints/step-*")).name[5:])
            wait_until(process, lambda: steps_done(tmp_path) > saved + 3)
        finally:
            os.killpg(process.pid, signal.SIGTERM)
        errors = process.communicate(timeout=60)[1]
    assert 3 <= saved < 2000  # where the first validation would have saved one
    assert (process.returncode, "Traceback" in errors) == (128 + signal.SIGTERM, False)


def test_a_run_that_loses_a_worker_ends_rather_than_hangs(corpus, tmp_path):
    call = command(*arguments("finetune", corpus, tmp_path, 100_000, SMALL | {"batch.workers": 2}))
    process = subprocess.Popen(call, stderr=subprocess.PIPE, text=True)
    try:
        wait_until(process, lambda: steps_done(tmp_path) >= 3)
        psutil.Process(process.pid).children()[0].kill()
        assert "worker" in process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert process.returncode == 1


@on_cpus
def test_recognition_shards_over_processes(trained, bad_manifest, unseen, tmp_path):
    manifest, _ = bad_manifest
    run("transcribe", trained, manifest, "--out", tmp_path / "two.jsonl", "--precision", "fp32", processes=2)
    ssl_asr.transcribe(trained, manifest, out=tmp_path / "one.jsonl", precision="fp32")
    one, two = ([(x["id"], x["text"]) for x in read_jsonl(tmp_path / name)] for name in ("one.jsonl", "two.jsonl"))
    assert one == two
    sharded = json.loads(run("evaluate", trained, unseen, "--json", processes=2).stdout)
    assert sharded | {"seconds": 0} == json.loads(ssl_asr.evaluate(trained, unseen).model_dump_json()) | {"seconds": 0}
