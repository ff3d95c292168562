"""The compiled kernels against plain torch."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import QUICK, SMALL, small_encoder, speak
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import ssl_asr
from ssl_asr.core.frames import Packing
from ssl_asr.encoders.context import DropoutConfig
from ssl_asr.nn import device
from ssl_asr.nn.kernels import Kernels, use_kernels

CPU = torch.device("cpu")
if fault := device.precision_fault("int16", CPU, training=True):
    pytest.skip(fault, allow_module_level=True)

from ssl_asr.nn.cpu import int8, int16  # noqa: E402
from ssl_asr.nn.cpu.kernels import FusedKernels, Int8Kernels, Int16Kernels  # noqa: E402
from ssl_asr.nn.cpu.products import multiply  # noqa: E402

PRODUCTS = {
    "int16": lambda a, b, ones: multiply(int16.round_rows(a, "left"), int16.round_rows(b, "right")),
    "int8 rows": lambda a, b, ones: multiply(int8.round_rows(a, ones, "left"), int8.round_rows(b, ones, "right")),
    "int8 columns": lambda a, b, ones: multiply(
        int8.round_columns(a.T.contiguous(), ones, "left"), int8.round_columns(b.T.contiguous(), ones, "right")
    ),
}
sizes = st.sampled_from([1, 2, 5, 7, 16, 63, 65, 145, 200])


def product(kind, left, right):
    return PRODUCTS[kind](left, right, np.ones(left.shape[1], np.float32))


def error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("kind", PRODUCTS)
@given(sizes, sizes, sizes | st.just(2100))
def test_arithmetic_of_a_product_for_any_shape_and_scale(kind, rows, columns, length):
    left, right = (torch.randn(n, length) * 10 ** (8 * torch.rand(n, 1) - 4) for n in (rows, columns))
    bound = left.norm(dim=1)[:, None] * right.norm(dim=1) * (1e-4 if kind == "int16" else 0.15 / length**0.5)
    assert ((product(kind, left, right) - left @ right.T).abs() <= bound).all()


@pytest.mark.parametrize("kind", PRODUCTS)
def test_arithmetic_never_overflows(kind):
    """Sums are largest for a line with itself: flat ones, and spikes, which the rotation makes flat."""
    lines = torch.cat([torch.ones(1, 3072), torch.randn(8, 3072).sign(), torch.eye(3072)[:4], torch.zeros(1, 3072)])
    lines[-1, :192] = 1
    lines = torch.cat([lines, -lines])
    assert_close(product(kind, lines, lines), lines @ lines.T, rtol=0.05, atol=8)


@pytest.mark.parametrize("kind", PRODUCTS)
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_arithmetic_keeps_zero_and_lets_nan_through(kind, bad):
    left, right = torch.randn(3, 70), torch.randn(4, 70)
    left[0], left[1, 66] = 0, bad
    result = product(kind, left, right)
    assert result[0].abs().max() < 1e-10
    assert result.isfinite().tolist() == [[True] * 4, [False] * 4, [True] * 4]


@given(st.integers(1, 4), st.integers(1, 3), st.integers(40, 200))
def test_arithmetic_of_a_convolution_and_its_gradients(kernel, stride, length):
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(length, 24), (20, kernel, 24), (20,)]]
    values, weight, bias = inputs
    output, expected = (
        Int16Kernels().strided_convolution(*inputs, stride),
        F.conv1d(values.T, weight.mT, bias, stride).T,
    )
    upstream = torch.randn_like(expected)
    assert error(output, expected) < 3e-4
    assert max(map(error, *(torch.autograd.grad(y, inputs, upstream) for y in (output, expected)))) < 0.04
    with torch.no_grad():
        assert error(Int8Kernels().strided_convolution(*inputs, stride), expected) < 0.04


def test_int8_survives_a_few_large_inputs():
    values, weight = torch.randn(50, 768), torch.randn(64, 768)
    values[:, :3], weight[:, :3] = 100 * values[:, :3], weight[:, :3] / 100
    balanced = error(Int8Kernels().linear(values, weight, torch.zeros(64)), values @ weight.T)
    assert balanced < min(0.05, error(product("int8 rows", values, weight), values @ weight.T) / 2)


@given(st.lists(st.integers(1, 130), min_size=1, max_size=3), st.sampled_from([4, 36, 64, 80]))
def test_arithmetic_of_attention_and_its_gradient(lengths, width):
    qkv, packing = (2 * torch.randn(sum(lengths), 3, 2, width)).requires_grad_(), Packing(lengths, CPU)
    output, expected = (kernels.self_attention(qkv, packing, 0.0) for kernels in (FusedKernels(), Kernels()))
    upstream = torch.randn_like(expected)
    assert_close(*((y, *torch.autograd.grad(y, qkv, upstream)) for y in (output, expected)), atol=3e-4, rtol=1e-4)


def test_attention_drops_its_weights_at_random_and_remembers_which():
    time, rate = 200, 0.25
    qkv = torch.randn(2 * time, 3, 2, time)
    qkv[:, 2] = torch.eye(time).repeat(2, 1)[:, None]  # the output is then the weights
    output = FusedKernels().self_attention(qkv.requires_grad_(), Packing([time, time], CPU), rate)
    kept = output.detach().view(2, time, 2, time).transpose(1, 2) > 0
    query, key, value = qkv.view(2, time, 3, 2, time).permute(2, 0, 3, 1, 4)
    expected = ((query @ key.mT / time**0.5).softmax(-1) * kept / (1 - rate) @ value).transpose(1, 2).reshape_as(output)
    upstream = torch.randn_like(expected)
    assert_close(*((y, *torch.autograd.grad(y, qkv, upstream)) for y in (output, expected)), atol=1e-4, rtol=0)
    for axis in range(4):  # neighbouring sequences, heads, queries and keys are independent
        assert (~kept & ~kept.roll(1, axis)).float().mean() == pytest.approx(rate**2, abs=0.004)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize("rate", [0.0, 0.1])
def test_gelu_and_its_gradient(dtype, tolerance, rate):
    values = torch.linspace(-12, 12, 301 * 333).view(301, -1).to(dtype).requires_grad_()
    output = FusedKernels().gelu(values, rate)
    kept = (output != 0) | (values == 0)
    expected, upstream = (F.gelu(values.float()) * kept / (1 - rate)).to(dtype), torch.rand_like(output)
    ours, theirs = ((y, *torch.autograd.grad(y, values, upstream)) for y in (output, expected))
    assert_close(ours, theirs, atol=tolerance, rtol=tolerance)
    assert kept.float().mean() == pytest.approx(1 - rate, abs=0.004)


@pytest.mark.parametrize("kernels", [Int8Kernels, Int16Kernels])
@torch.inference_mode()
def test_an_utterance_has_the_same_bits_alone_and_in_a_batch(kernels):
    encoder = small_encoder(front_end={"kind": "waveform", "channels": [32] * 7}).eval()
    waveforms = [torch.randn(length) * 10.0**-index for index, length in enumerate([90_000, 400, 7000])]
    exact = encoder.encode(waveforms).output.values
    use_kernels(encoder, kernels(weights_are_final=True))
    together = encoder.encode(waveforms).output.values
    assert 0 < error(together, exact) < (0.1 if kernels is Int8Kernels else 1e-3)
    assert torch.equal(together, torch.cat([encoder.encode([one]).output.values for one in waveforms]))


@pytest.mark.parametrize(("kernels", "precision"), [(Int16Kernels, "int16"), (FusedKernels, "bf16")])
def test_gradients_follow_fp32_and_recomputation_replays_dropout(kernels, precision):
    encoder, waveforms = small_encoder(front_end={"kind": "waveform", "channels": [32] * 7}), [torch.randn(30_000)] * 2

    def gradient(precision):
        torch.manual_seed(1)
        with device.autocast(precision, CPU):
            loss = encoder.encode(waveforms).output.values[:, 0].float().square().sum()
        return torch.cat(
            [g.flatten() for g in torch.autograd.grad(loss, list(encoder.parameters()), materialize_grads=True)]
        )

    exact = gradient("fp32")
    use_kernels(encoder, kernels())
    assert 0 < error(gradient(precision), exact) < 0.06
    encoder.dropout = DropoutConfig(hidden=0.2, attention=0.2, activation=0.2)
    plain, encoder.recompute_blocks = gradient(precision), True
    assert torch.equal(gradient(precision), plain)


def test_a_model_learns_in_int16_and_recognises_in_int8(corpus, unseen, tmp_path):
    settings = SMALL | {"precision": "int16", "optimizer.lr": 1e-2}
    ssl_asr.finetune(corpus, tmp_path, steps=250, overrides=settings)
    assert ssl_asr.evaluate(tmp_path, unseen, precision="int8").wer < 10
    with pytest.raises(ssl_asr.UserError, match="recognition only"):
        ssl_asr.finetune(corpus, tmp_path / "other", steps=1, overrides=QUICK | {"precision": "int8"})


def test_bf16_recognises_with_the_fused_kernels(trained, unseen, monkeypatch):
    monkeypatch.setattr(device, "_COMPILED_FROM_WIDTH", 1)
    assert type(device.kernels_for("bf16", CPU, width=32)) is FusedKernels
    assert ssl_asr.evaluate(trained, unseen, precision="bf16").wer < 10


def test_a_short_job_does_not_wait_for_a_compiler(trained, monkeypatch):
    calls, gelu = [], FusedKernels.gelu
    monkeypatch.setattr(device, "_COMPILED_FROM_WIDTH", 1)
    monkeypatch.setattr(device, "_has", lambda feature: feature == "avx2")
    monkeypatch.setattr(Int8Kernels, "need_compiling", True)
    monkeypatch.setattr(FusedKernels, "gelu", lambda *arguments: calls.append(1) or gelu(*arguments))
    model = ssl_asr.load(trained)
    assert (model.transcribe(speak("bad ace")).text, calls) == ("bad ace", [])
    assert {heard.text for heard in model.transcribe([speak("bad ace")] * 140)} == {"bad ace"}
    assert calls


def test_numba_leaves_torchs_threads_alone_and_its_kernels_on_disk():
    program = """
        import torch
        from ssl_asr.nn.cpu import activation, compiling
        torch.set_num_threads(1)
        activation.gelu(torch.ones(2, 2), 0)
        print(torch.get_num_threads(), compiling.is_stored(activation._forward))
    """
    done = subprocess.run([sys.executable, "-c", f"if True:{program}"], capture_output=True, text=True)
    assert done.stdout.split() == ["1", "True"], done.stderr


def test_the_layout_for_avx512_with_vnni_in_emulation(tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "emulated_vnni", __file__, "-k", "arithmetic"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("cpu", "features", "register", "for_int16", "for_int8"),
    [
        ("znver4", "+avx512f,+avx512bw,+avx512vnni", "zmm", "vpdpwssd", "vpdpbusd"),
        ("skylake-avx512", "+avx512f,+avx512bw", "zmm", "vpmaddwd", "vpmaddubsw"),
        ("alderlake", "+avx2,+avxvnni", "ymm", "vpmaddwd|vpdpwssd", "vpdpbusd"),
    ],
)
def test_the_tile_compiles_for_other_cpus(cpu, features, register, for_int16, for_int8):
    program = rf"""
        import numba, re
        from ssl_asr.nn.cpu.tile import COLUMNS, ROWS, add_tile
        for cell, name in ("int32", "{for_int16}"), ("uint32", "{for_int8}"):
            kinds = f"void(int32[:, ::1], {{cell}}[:, ::1], {{cell}}[:, ::1], int32[:, ::1])"
            tile = numba.njit(kinds)(lambda sums, left, right, starts: add_tile(sums, left, right, starts))
            count = len(re.findall(rf"({{name}})\s.*%{register}", tile.inspect_asm(tile.signatures[0])))
            assert count >= ROWS * COLUMNS // { {"zmm": 16, "ymm": 8}[register] }, (name, count)
    """
    environment = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    done = subprocess.run([sys.executable, "-c", f"if True:{program}"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
