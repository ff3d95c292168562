"""Long manifests, long recordings, launch files and clusters."""

import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
from accelerate.commands.launch import _validate_launch_command, launch_command_parser
from accelerate.utils import prepare_multi_gpu_env
from helpers import SMALL, as_arguments, read_jsonl, run, speak, write_manifest

import ssl_asr
from ssl_asr.core.geometry import FrameGeometry
from ssl_asr.core.machine import usable_cores
from ssl_asr.data import loading, streaming
from ssl_asr.data.sampling import Clip
from ssl_asr.text.normaliser import Normaliser
from ssl_asr.training.config import DataConfig
from ssl_asr.workflows import datasets

GEOMETRY = FrameGeometry(400, 320)
LAUNCH_FILES = Path(__file__).parents[1] / "configs" / "accelerate"


def split_of(manifest, **settings):
    return datasets.transcribed(DataConfig(train=str(manifest), **settings), GEOMETRY, Normaliser(), 60)


@pytest.fixture
def with_durations(corpus):
    return [row | {"duration": round(soundfile.info(row["audio"]).duration, 1)} for row in read_jsonl(corpus)]


@pytest.fixture
def all_manifests_are_long(monkeypatch):
    monkeypatch.setattr(streaming, "MOST_LINES_CHECKED", 0)
    monkeypatch.setattr(streaming, "_BLOCK", 16)


def test_a_long_manifest_trains_as_a_short_one_does(with_durations, tmp_path, request):
    manifest = write_manifest(tmp_path / "data.jsonl", [*with_durations, "{broken"])
    short = ssl_asr.finetune(manifest, tmp_path / "short", steps=5, overrides=SMALL)
    request.getfixturevalue("all_manifests_are_long")
    long = ssl_asr.finetune(manifest, tmp_path / "long", steps=5, overrides=SMALL)
    assert long.left_out == short.left_out != []
    for name in ("model/model.safetensors", "model/seen.json", "dev.jsonl"):
        assert (tmp_path / "long" / name).read_bytes() == (tmp_path / "short" / name).read_bytes()


@pytest.mark.parametrize("workers", [0, 2])
def test_what_a_long_manifest_gets_wrong_is_found_on_the_way(workers, with_durations, tmp_path, all_manifests_are_long):
    rows = [*with_durations, {"audio": "gone.wav", "text": "ab", "duration": 1}, with_durations[0] | {"duration": 3}]
    manifest = write_manifest(tmp_path / "data.jsonl", rows)
    summary = ssl_asr.finetune(manifest, tmp_path / "run", steps=15, overrides=SMALL | {"batch.workers": workers})
    assert [line.split(":")[1] for line in sorted(summary.left_out)] == ["61", "62"]


def test_a_rounded_duration_does_not_cut_off_the_last_word(tmp_path, all_manifests_are_long):
    soundfile.write(tmp_path / "a.wav", samples := speak("abcde abcde"), 16000)
    train = split_of(write_manifest(tmp_path / "m.jsonl", [{"audio": "a.wav", "text": "ab", "duration": 1}] * 2)).train
    assert len(loading.Loader(train, GEOMETRY).batch([Clip.whole(train, 0)]).waveforms[0]) == len(samples)


def test_a_long_manifest_of_wrong_paths_is_refused_at_once(tmp_path, all_manifests_are_long):
    rows = [{"audio": f"elsewhere/{n}.wav", "text": "ab", "duration": 1} for n in range(99)]
    with pytest.raises(ssl_asr.UserError, match=r"(?s)a sample of .*does not exist"):
        split_of(write_manifest(tmp_path / "data.jsonl", rows))


def test_a_long_manifest_may_begin_with_untranscribed_lines(with_durations, tmp_path, all_manifests_are_long):
    untranscribed = [row | {"text": None} for row in with_durations[:16]]
    assert len(split_of(write_manifest(tmp_path / "some.jsonl", untranscribed + 3 * with_durations)).problems) == 16
    with pytest.raises(ssl_asr.UserError, match="no transcripts"):
        split_of(write_manifest(tmp_path / "none.jsonl", 2 * untranscribed))


def test_a_long_manifest_keeps_the_test_set_out(with_durations, tmp_path, all_manifests_are_long):
    (tmp_path / "link").symlink_to(Path(with_durations[0]["audio"]).parent)
    test = [row | {"audio": f"link/{Path(row['audio']).name}"} for row in with_durations[:9]]
    excluded = str(write_manifest(tmp_path / "test.jsonl", test))
    split = split_of(write_manifest(tmp_path / "data.jsonl", with_durations), exclude=[excluded])
    assert sorted(one.line for one in [*split.train, *split.dev]) == list(range(10, 61))


def test_a_line_costs_little_memory_whatever_its_text(with_durations, tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "MOST_LINES_CHECKED", 100)
    monkeypatch.setattr(streaming, "_BLOCK", 128)
    rows = [row | {"speaker": 300 * str(n)} for n, row in enumerate(with_durations)] * 400
    manifest = write_manifest(tmp_path / "data.jsonl", rows)
    tracemalloc.start()
    split = split_of(manifest)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(split.train) + len(split.dev) == len(rows)
    assert peak < 200 * len(rows)


@pytest.mark.parametrize("suffix", ["wav", "flac", "opus", "mp3"])
def test_a_crop_decodes_little_of_a_long_recording(suffix, tmp_path, monkeypatch):
    path, second = tmp_path / f"long.{suffix}", np.random.default_rng(0).normal(0, 0.1, 16000)
    with soundfile.SoundFile(
        path, "w", 16000, 1, **{"opus": {"format": "OGG", "subtype": "OPUS"}}.get(suffix, {})
    ) as f:
        for _ in range(300):
            f.write(second)
    train = datasets.untranscribed(DataConfig(train=str(path)), GEOMETRY, 11, 5).train
    monkeypatch.setattr(loading, "_CACHE_BYTES", 0)
    loader = loading.Loader(train, GEOMETRY)
    tracemalloc.start()
    assert loader.batch([Clip(train[len(train) - 1], len(train) - 1, 3200, 16000)]).seconds == pytest.approx(1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * second.nbytes / 2 / 3
    assert not loader._cache


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs CPU affinity")
def test_workers_follow_the_affinity(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8, 20)))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert usable_cores() == 3


def test_a_cached_model_needs_no_network(base_960h, tmp_path, monkeypatch):
    soundfile.write(tmp_path / "a.wav", speak("abc"), 16000)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    done = run("transcribe", "facebook/wav2vec2-base-960h", tmp_path / "a.wav", "--format", "jsonl")
    assert json.loads(done.stdout)["id"] == "a"


@pytest.mark.parametrize("name", ["ddp", "fsdp"])
def test_accelerate_reads_the_launch_file(name, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    line = ["--config_file", str(LAUNCH_FILES / f"{name}.yaml"), "--num_processes", "2", "-m", "ssl_asr"]
    options = _validate_launch_command(launch_command_parser().parse_args(line))[0]
    sharded = prepare_multi_gpu_env(options).get("ACCELERATE_USE_FSDP") == "true"
    assert (options.num_processes, options.multi_gpu, sharded) == (2, name == "ddp", name == "fsdp")


@pytest.fixture
def two_hosts():
    """Network namespaces joined by a cable."""
    names = [f"ssl-asr-{os.getpid()}-{n}" for n in range(2)]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]], capture_output=True).returncode:
        pytest.skip("needs iproute2, and the right to make network namespaces")
    try:
        commands = [f"netns add {names[1]}", f"link add cable netns {names[0]} type veth peer cable netns {names[1]}"]
        for number, name in enumerate(names, 1):
            commands += [f"-n {name} address add 192.0.2.{number}/24 dev cable"]
            commands += [f"-n {name} link set {link} up" for link in ("cable", "lo")]
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


@pytest.mark.parametrize("launch_file", ["ddp", "fsdp"])
def test_the_slurm_script_trains_on_two_hosts(launch_file, two_hosts, corpus, tmp_path):
    """Slurm's two commands are stand-ins; the script, Accelerate and the network between the hosts are real."""
    hosts = " ".join(two_hosts)
    stand_ins = {
        "scontrol": "echo 192.0.2.1; echo 192.0.2.2",
        "srun": f'shift 2; n=0; for host in {hosts}; do SLURM_NODEID=$n ip netns exec $host "$@" & n=1; done; '
        "wait -n && wait -n",
    }
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"JOB_ID": "1", "JOB_NODELIST": "", "JOB_NUM_NODES": "2", "GPUS_ON_NODE": "1", "CPUS_PER_TASK": "1"}
    environment = os.environ | {f"SLURM_{key}": value for key, value in slurm.items()}
    environment |= {
        "PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "GLOO_SOCKET_IFNAME": "cable",
    }
    settings = SMALL | {"optimizer.lr": 1e-4}
    script = ["bash", LAUNCH_FILES / "slurm.sbatch", LAUNCH_FILES / f"{launch_file}.yaml", tmp_path / "two hosts"]
    call = ["pretrain", "--audio", corpus, "--steps", "6", *as_arguments(settings)]
    done = subprocess.run([*script, *call], env=environment, capture_output=True, text=True, timeout=45)
    assert done.returncode == 0, done.stderr
    assert "on 2 x cpu" in done.stderr
    ssl_asr.pretrain(corpus, tmp_path / "alone", steps=6, overrides=settings)
    one, two = ([x["loss"] for x in read_jsonl(tmp_path / name / "metrics.jsonl")] for name in ("alone", "two hosts"))
    assert two == pytest.approx(one, rel=1e-3)
