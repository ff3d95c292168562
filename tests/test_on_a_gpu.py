"""What needs a real GPU. The other tests use one too where there is one, but in fp32."""

import json
import signal
import subprocess
from copy import deepcopy

import pytest
import torch
from helpers import QUICK, SMALL, as_arguments, batch_of, command, read_jsonl, small_encoder, speak
from test_contracts import HEADS, OBJECTIVES, TEXTS
from test_gpu_path import VARIANTS
from test_lm import NETWORK, mumbled, sentences
from test_processes import arguments, signal_after_step

import ssl_asr
from ssl_asr.nn.device import HALF_TYPES, autocast
from ssl_asr.nn.fusing import CompilingKernels
from ssl_asr.nn.kernels import Kernels, use_kernels

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
in_half_precision = pytest.mark.parametrize("precision", HALF_TYPES)

GPU = torch.device("cuda")
WAVEFORM = {"kind": "waveform", "channels": [16] * 7}
PUBLISHED = [
    {"front_end": WAVEFORM, "block": {"kind": "transformer"}, "position": {"kind": "convolution", "groups": 2}},
    {"front_end": WAVEFORM | {"norm": "layer", "bias": True}},
]


def output_and_gradient(encoder, device, precision):
    with autocast(precision, device):
        output = encoder.to(device).encode(batch_of(TEXTS).to(device).waveforms).output.values.float()
    (output * torch.arange(output.numel(), device=device).view_as(output).sin()).mean(1).sum().backward()
    gradients = [parameter.grad.flatten() for parameter in encoder.parameters() if parameter.grad is not None]
    return output.cpu(), torch.cat(gradients).cpu()


@pytest.mark.parametrize(
    ("variant", "kernels"),
    [(variant, Kernels) for variant in VARIANTS + PUBLISHED] + [(variant, CompilingKernels) for variant in PUBLISHED],
    ids=str,
)
@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 0.1), ("fp16", 0.015)])
def test_an_encoder_and_its_gradient_follow_the_cpus(variant, kernels, precision, tolerance):
    torch.compiler.reset()
    use_kernels(other := deepcopy(encoder := small_encoder(**variant)), kernels())
    expected = output_and_gradient(encoder, torch.device("cpu"), "fp32")
    for found, wanted in zip(output_and_gradient(other, GPU, precision), expected, strict=True):
        assert (found - wanted).norm() / wanted.norm() < tolerance


@in_half_precision
def test_a_model_learns_compiled(precision, corpus, unseen, tmp_path):
    torch.compiler.reset()
    settings = SMALL | {"precision": precision, "compile": True, "optimizer.lr": 1e-2, "dropout.attention": 0.1}
    ssl_asr.finetune(corpus, tmp_path, steps=250, overrides=settings)
    assert ssl_asr.evaluate(tmp_path, unseen, precision=precision).wer < 10


@in_half_precision
@pytest.mark.parametrize("objective", [kind().kind for kind in OBJECTIVES])
def test_each_objective_learns(objective, precision, corpus, unseen, tmp_path, cli):
    settings = SMALL | {"precision": precision, "augment.noise_prob": 0.2, "augment.overlap_prob": 0.2}
    settings |= {"objective.layers": [0, 1], "objective.clusters": [8]} if objective == "hubert" else {}
    done = cli(*arguments("pretrain", corpus, tmp_path, 80, settings), "--objective", objective, "--probe", unseen)
    assert done.code == 0, done.err
    first, *_, last = read_jsonl(tmp_path / "validation.jsonl")
    assert last["loss"] < 0.99 * first["loss"]


@in_half_precision
@pytest.mark.parametrize("head", [kind().kind for kind in HEADS])
def test_each_head_learns_and_transcribes(head, precision, corpus, unseen, tmp_path, cli):
    settings = SMALL | {"precision": precision, "optimizer.lr": 1e-2, "batch.seconds": 6}
    done = cli(*arguments("finetune", corpus, tmp_path, 200, settings), "--head", head)
    assert done.code == 0, done.err
    assert json.loads(cli("evaluate", tmp_path, unseen, "--json", "--precision", precision).out)["cer"] < 15
    heard = cli("transcribe", tmp_path, unseen, "--format", "jsonl", "--nbest", 2, "--precision", precision)
    assert len(heard.out.splitlines()) == 15, heard.err


@in_half_precision
@pytest.mark.parametrize(
    "how",
    [
        {"tuning": "frozen"},
        {"tuning": "lora"},
        {"tuning": "adapters"},
        {"optimizer.matrices": "soap", "optimizer.lr": 0.001, "freeze_layers": 1, "gradient_checkpointing": True},
    ],
    ids=str,
)
def test_each_way_of_tuning_learns(how, precision, trained, corpus, tmp_path):
    settings = QUICK | how | {"precision": precision, "units": "bpe", "head_fit_seconds": 0}
    ssl_asr.finetune(corpus, tmp_path, from_=trained, steps=60, overrides=settings)
    losses = [line["loss"] for line in read_jsonl(tmp_path / "metrics.jsonl")]
    assert sum(losses[-10:]) < 0.8 * sum(losses[:10])


@in_half_precision
@pytest.mark.parametrize("kind", ["ngram", "transformer", "rnn"])
def test_each_language_model_learns_and_helps(kind, precision, trained, tmp_path, cli):
    (text := tmp_path / "text.txt").write_text("\n".join(sentences(600, 0)))
    dev, test, lm, half = mumbled(tmp_path, 1), mumbled(tmp_path, 2), tmp_path / "lm", ("--precision", precision)
    network = [] if kind == "ngram" else ["--steps", 150, *as_arguments(NETWORK | {"precision": precision})]
    for call in (
        ("lm", "train", text, "--model", trained, "--out", lm, "--kind", kind, *network),
        ("lm", "tune", trained, lm, "--dev", dev, *half),
        ("transcribe", trained, test, "--lm", lm, "--nbest", 2, *half),
    ):
        done = cli(*call)
        assert done.code == 0, done.err
    greedy, *helped = (
        json.loads(cli("evaluate", trained, test, "--json", *half, *use).out)["wer"]
        for use in ([], ["--lm", lm], ["--rescore", lm])
    )
    assert max(helped) < 0.9 * greedy


@in_half_precision
@pytest.mark.parametrize("head", ["ctc", "transducer"])
def test_a_model_streams_aligns_and_teaches(head, precision, trained, corpus, unseen, tmp_path):
    settings = QUICK | {"precision": precision, "lookahead_ms": 240, "optimizer.lr": 5e-3}
    run = ssl_asr.finetune(
        corpus, tmp_path / "run", from_=trained, head=head, streaming=True, steps=100, overrides=settings
    )
    assert ssl_asr.stream(run, speak("abc de bad"), precision=precision).text == "abc de bad"
    aligned = ssl_asr.align(run, unseen, precision=precision)
    assert [one.text for one in aligned] == [row["text"] for row in read_jsonl(unseen)]
    assert ssl_asr.pseudolabel(run, audio=unseen, out=tmp_path / "labels.jsonl", precision=precision).utterances > 12


@in_half_precision
def test_a_killed_run_goes_on(precision, corpus, tmp_path):
    settings = SMALL | {"precision": precision, "checkpoint.every_steps": 7}
    call = arguments("finetune", corpus, tmp_path, 80, settings)
    assert signal_after_step(call, tmp_path, 20, signal.SIGKILL)[1] == -signal.SIGKILL
    assert 14 <= ssl_asr.finetune(corpus, tmp_path, steps=80, overrides=settings).resumed_from_step < 80
    assert [line["step"] for line in read_jsonl(tmp_path / "metrics.jsonl")] == list(range(1, 81))


def test_a_launcher_trains_over_nccl(corpus, tmp_path):
    """With one process, since each needs a GPU of its own."""
    settings = as_arguments(SMALL | {"precision": "bf16", "dropout.layer": 0.3})
    call = command("finetune", "--train", corpus, "--out", tmp_path, "--steps", 10, *settings, processes=2)
    call[call.index("--nproc-per-node=2")] = "--nproc-per-node=1"
    done = subprocess.run(call, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert len(read_jsonl(tmp_path / "metrics.jsonl")) == 10
