"""What runs only on a GPU, as far as a machine without one can take it.

Tensors on the `meta` device follow the GPU's branches, and raise an error wherever the host would have to wait.
"""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from helpers import SMALL, batch_of, read_jsonl, small_encoder
from test_contracts import OBJECTIVES, TEXTS
from torch.testing import assert_close

import ssl_asr
from ssl_asr.core.frames import Packing
from ssl_asr.core.task import Ratio
from ssl_asr.encoders.context import DropoutConfig
from ssl_asr.encoders.distortion import DistortionConfig
from ssl_asr.models.model import Model, ModelConfig
from ssl_asr.models.pretraining import Pretraining
from ssl_asr.nn import attention
from ssl_asr.nn.fusing import CompilingKernels
from ssl_asr.nn.kernels import use_kernels
from ssl_asr.training import loop
from ssl_asr.training.checkpoints import State
from ssl_asr.training.config import OptimizerConfig, TrainingConfig
from ssl_asr.training.optimizer import Optimizer
from ssl_asr.training.pacing import Pace
from ssl_asr.training.tally import Tally
from ssl_asr.workflows import sharding

META = torch.device("meta")
NOISY = DropoutConfig(input=0.1, hidden=0.1, attention=0.1, activation=0.1)
VARIANTS = [
    {"front_end": {"kind": "waveform", "channels": [8] * 7}},
    {"block": {"kind": "light"}, "feature_norm": False},
    {"block": {"kind": "conformer"}, "attention": {"kind": "rotary"}},
    {"block": {"kind": "conformer", "convolution_norm": "batch"}, "attention": {"kind": "sinusoid"}},
    {"front_end": {"kind": "kaldi"}, "attention": {"kind": "clipped"}},
    {"position": {"kind": "stack"}, "attention": {"kind": "gated"}},
    {"block": {"kind": "conformer"}, "attention": {"kind": "rotary"}, "streaming": {"chunk": 6, "left": 9}},
    {"front_end": {"kind": "waveform", "channels": [8] * 7}, "streaming": {"chunk": 6, "left": 9}},
]


@pytest.fixture
def meta(monkeypatch):
    """autocast does not know this device."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
@pytest.mark.parametrize("kind", OBJECTIVES)
def test_a_step_never_reads_from_the_device(kind, variant, meta, monkeypatch):
    monkeypatch.setattr(attention, "can_use_flash", lambda *_: True)
    encoder, tally = small_encoder(**variant), Tally()
    encoder.dropout = NOISY
    encoder.distort_with(DistortionConfig(warp=0.1 * (encoder.config.front_end.kind == "log_mel")))
    task = Pretraining(Model(ModelConfig(encoder=encoder.config, objective=kind()), encoder)).to(META)
    optimizer = Optimizer(task.parameter_groups(), OptimizerConfig(matrices="muon"), "fp16")
    monkeypatch.setattr("ssl_asr.training.optimizer.adamw", lambda **_: None)  # its kernel refuses this device
    loss = task(batch_of(TEXTS, encoder.geometry).to(META), 0.5)
    (loss.total * optimizer.loss_scale).backward()
    assert all(parameter.grad is not None for parameter in task.parameters())
    tally.add({"loss": Ratio(loss.total, loss.count), **loss.statistics})
    norm = optimizer.step(0.5, 1 / tally.over_processes(META)["loss"][1])
    with pytest.raises(RuntimeError, match="meta"):
        norm.item()


def test_flash_attention_gets_each_sequences_rows(monkeypatch):
    def by_its_documentation(query, key, value, starts_q, starts_k, most_q, most_k, rate, causal, debug):
        assert (starts_q.dtype, most_q, most_k, rate, causal) == (torch.int32, 9, 9, 0.0, False)
        parts = (x.tensor_split(s[1:-1].tolist()) for x, s in [(query, starts_q), (key, starts_k), (value, starts_k)])
        attended = (
            F.scaled_dot_product_attention(*(x.transpose(0, 1) for x in one)) for one in zip(*parts, strict=True)
        )
        return [torch.cat([one.transpose(0, 1) for one in attended])]

    qkv, packing = torch.randn(14, 3, 2, 8), Packing([4, 9, 1], torch.device("cpu"))
    expected = attention.self_attention(qkv, packing, 0.0)
    monkeypatch.setattr(attention, "can_use_flash", lambda *_: True)
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", by_its_documentation, raising=False)
    assert_close(attention.self_attention(qkv, packing, 0.0), expected)


def test_one_compiled_graph_serves_every_block_and_batch(meta):
    graphs, encoder = [], small_encoder(layers=3).to(META)
    encoder.dropout = NOISY
    torch.compiler.reset()
    use_kernels(encoder, CompilingKernels(lambda graph, inputs: graphs.append(graph) or graph))
    for texts in (TEXTS, TEXTS[:1], TEXTS[1:], 3 * TEXTS):
        encoder.encode(batch_of(texts).to(META).waveforms).output.values.sum().backward()
    assert len(graphs) == 1


def test_without_a_compiler_the_result_is_the_same():
    def missing(graph, inputs):
        raise RuntimeError("no C compiler")

    encoder, waveforms = small_encoder(), batch_of(TEXTS).waveforms
    expected = encoder.encode(waveforms).output.values
    torch.compiler.reset()
    use_kernels(encoder, CompilingKernels(missing))
    assert torch.equal(encoder.encode(waveforms).output.values, expected)


def test_late_figures_and_workers_change_nothing(corpus, tmp_path, monkeypatch):
    settings = SMALL | {"validation.every_steps": 5, "checkpoint.every_steps": 7}
    ssl_asr.pretrain(corpus, tmp_path / "cpu", steps=16, overrides=settings)
    monkeypatch.setattr(loop, "steps_ahead", lambda device: 1)
    ssl_asr.pretrain(corpus, tmp_path / "gpu", steps=16, overrides=settings | {"batch.workers": 2})
    for name in ("metrics.jsonl", "validation.jsonl"):
        cpu, gpu = ([line | {"seconds": 0} for line in read_jsonl(tmp_path / run / name)] for run in ("cpu", "gpu"))
        assert cpu == gpu


def test_late_news_of_the_clock_still_ends_the_schedule(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "steps_ahead", lambda device: 1)
    summary = ssl_asr.finetune(corpus, tmp_path, minutes=0.12, overrides=SMALL)
    lines = read_jsonl(tmp_path / "metrics.jsonl")
    assert [line["step"] for line in lines] == list(range(1, summary.steps + 1))
    assert lines[-1]["lr"] < max(line["lr"] for line in lines) / 3


def test_the_schedule_counts_the_time_spent_waiting_for_the_device():
    clock, state = SimpleNamespace(seconds=0.0), State()
    pace = Pace(TrainingConfig(minutes=10), clock, final_validations=1, leads=True)
    for clock.seconds in range(1, 301):
        progress = pace.news(state)["news.progress"].total
    assert progress == pytest.approx(0.5, abs=0.01)


def test_idle_gpus_are_mentioned_with_the_command_that_uses_them(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr("sys.argv", ["/bin/ssl-asr", "pretrain", "--audio", "my audio"])
    sharding.mention_idle_gpus()
    expected = "accelerate launch --multi_gpu --num_processes 4 -m ssl_asr pretrain --audio 'my audio'"
    assert expected in capsys.readouterr().err
