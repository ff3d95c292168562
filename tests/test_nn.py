import platform

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchaudio
from helpers import small_encoder
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from ssl_asr.core.frames import Packing
from ssl_asr.core.geometry import FrameGeometry
from ssl_asr.encoders.context import DropoutConfig
from ssl_asr.encoders.spectra import mel_filters
from ssl_asr.nn import device
from ssl_asr.nn.attention import self_attention
from ssl_asr.nn.convolution import grouped_convolution
from ssl_asr.nn.kernels import StridedConvolution
from ssl_asr.nn.random import dropout, span_mask
from ssl_asr.objectives.contrastive import sample_negatives

CPU = torch.device("cpu")
FRONT_ENDS = {
    "group": {"kind": "waveform", "channels": [8] * 7},
    "layer": {"kind": "waveform", "channels": [8] * 7, "norm": "layer", "bias": True},
    "log_mel": {"kind": "log_mel", "channels": 4, "kernel": 3, "stride": 2},
    "kaldi": {"kind": "kaldi"},
}


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 4)), min_size=1, max_size=4), st.integers(0, 900))
def test_frame_arithmetic_equals_counting_layer_by_layer(layers, samples):
    length = samples
    for kernel, stride in layers:
        length = len(range(0, length - kernel + 1, stride))
    geometry = FrameGeometry.of_stack(*zip(*layers, strict=True))
    assert geometry.frames(samples) == length
    assert geometry.frames(geometry.samples(length + 1) - 1) == length


@given(st.integers(1, 7), st.integers(1, 4), st.integers(7, 30))
def test_strided_convolution_and_its_gradients_equal_torchs(kernel, stride, length):
    ours, values = StridedConvolution(3, 4, kernel, stride, bias=True), torch.randn(length, 3, requires_grad=True)
    inputs = values, torch.nn.init.normal_(ours.weight), torch.nn.init.normal_(ours.bias)
    output, expected = ours(values), F.conv1d(values.T, ours.weight.mT, ours.bias, stride).T
    upstream = torch.randn_like(expected)
    assert_close(output, expected)
    assert_close(torch.autograd.grad(output, inputs, upstream), torch.autograd.grad(expected, inputs, upstream))


@given(st.sampled_from([4, 5, 64, 65, 128]), st.integers(1, 900))
def test_grouped_convolution_and_its_gradients_equal_torchs(kernel, length):
    inputs = values, weight = torch.randn(length, 6, requires_grad=True), torch.randn(6, 3, kernel, requires_grad=True)
    output = grouped_convolution(values, weight)
    expected = F.conv1d(values.T, weight, padding=kernel // 2, groups=2).T[:length]
    upstream = torch.randn_like(expected)
    ours, theirs = ((y, *torch.autograd.grad(y, inputs, upstream)) for y in (output, expected))
    assert_close(ours, theirs, atol=3e-4, rtol=0)


@pytest.mark.parametrize("rate", [0.0, 1e-9], ids=["fused", "plain products"])
@given(lengths=st.lists(st.integers(1, 200), min_size=1, max_size=4))
def test_attention_stays_within_each_sequence(rate, lengths):
    qkv = torch.randn(sum(lengths), 3, 2, 4, requires_grad=True)
    expected = [
        torch.einsum("hqk,khw->qhw", torch.einsum("qhw,khw->hqk", one[:, 0], one[:, 1] / 2).softmax(-1), one[:, 2])
        for one in qkv.split(lengths)
    ]
    assert_close(self_attention(qkv, Packing(lengths, CPU), rate), torch.cat(expected).flatten(1))


@pytest.mark.parametrize("front_end", FRONT_ENDS)
@given(lengths=st.lists(st.integers(720, 50_000), min_size=2, max_size=4))
@torch.no_grad()
def test_an_utterance_is_the_same_alone_and_in_any_batch(front_end, lengths):
    encoder = small_encoder(front_end=FRONT_ENDS[front_end]).eval()
    waveforms = [torch.randn(length) * 10.0**-index + index for index, length in enumerate(lengths)]
    for waveform, in_batch in zip(waveforms, encoder.encode(waveforms).output.split(), strict=True):
        assert len(in_batch) == encoder.geometry.frames(len(waveform))
        assert_close(in_batch, encoder.encode([waveform]).output.values, atol=1e-4, rtol=0)


@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_bf16_follows_fp32_and_silence_stays_finite(front_end):
    encoder, waveforms = small_encoder(front_end=FRONT_ENDS[front_end]), [torch.randn(30_000), torch.zeros(20_000)]
    exact = encoder.encode(waveforms).output.values
    with device.autocast("bf16", CPU):
        rough = encoder.encode(waveforms).output.values
    (rough * torch.randn_like(rough)).sum().backward()
    assert (rough - exact).norm() < 0.05 * exact.norm()
    assert all(p.grad.isfinite().all() for p in encoder.parameters() if p.grad is not None)


@pytest.mark.parametrize("bands", [32, 64, 80])
def test_mel_filters_equal_torchaudios(bands):
    expected = torchaudio.functional.melscale_fbanks(257, 20.0, 8000.0, bands, 16000)
    assert_close(mel_filters(bands, CPU), expected, atol=1e-4, rtol=0)


def test_gradient_checkpointing_replays_dropout():
    encoder, waveforms, gradients = small_encoder(), [torch.randn(9000), torch.randn(5000)], []
    encoder.dropout = DropoutConfig(input=0.1, hidden=0.2, attention=0.2, activation=0.2)
    for encoder.recompute_blocks in (False, True):
        torch.manual_seed(1)
        gradients.append(
            torch.autograd.grad(encoder.encode(waveforms).output.values[:, 0].sum(), encoder.projection.weight)
        )
    assert_close(*gradients)


@pytest.mark.parametrize("rate", [0.05, 0.1, 0.5])
def test_dropout_is_unbiased_and_its_gradient_has_its_mask(rate):
    values = torch.ones(1001, 999, requires_grad=True)
    dropped = dropout(values.T, rate)
    dropped.sum().backward()
    assert (dropped == 0).float().mean() == pytest.approx(rate, abs=0.004)
    assert dropped.mean().item() == pytest.approx(1, abs=0.004)
    assert torch.equal(values.grad.T, dropped)


def test_the_published_mask_hides_49_percent():
    assert span_mask([750] * 200, 0.65, 10).mean() == pytest.approx(0.49, abs=0.01)


@given(st.lists(st.integers(1, 60), min_size=1, max_size=6), st.integers(2, 12))
def test_spans_lie_whole_inside_their_sequence(lengths, span):
    for mask in np.split(span_mask(lengths, 0.5, span, min_spans=2), np.cumsum(lengths)[:-1]):
        runs = "".join(map(str, mask.astype(int))).replace("0", " ").split()
        assert all(len(run) >= span for run in runs)
        assert bool(runs) == (len(mask) > span)


@given(st.lists(st.integers(2, 12), min_size=1, max_size=5))
def test_negatives_are_all_the_other_masked_frames_of_the_utterance(counts):
    expected = [set(range(count)) - {own} for count in counts for own in range(count)]
    assert [set(row) for row in sample_negatives(Packing(counts, CPU), 400).tolist()] == expected


@pytest.mark.parametrize(
    ("vectors", "features", "to_train", "to_recognise", "if_narrow"),
    [
        ("AVX2", "avx2", "int16", "int8", "fp32"),
        ("AVX2", "avx2 avx512_f avx512_vnni avx512_bf16", "int16", "int8", "fp32"),  # held back by ATEN_CPU_CAPABILITY
        ("AVX512", "avx2 avx512_f", "fp32", "int8", "fp32"),
        ("AVX512", "avx2 avx512_f avx512_vnni", "int16", "int8", "fp32"),
        ("AVX512", "avx2 avx512_f avx512_vnni avx512_bf16", "bf16", "int8", "bf16"),
        ("AVX512", "avx2 avx512_f avx512_vnni avx512_bf16 amx_bf16", "bf16", "bf16", "bf16"),
        ("DEFAULT", "", "fp32", "fp32", "fp32"),
    ],
)
def test_the_precision_follows_the_cpu(vectors, features, to_train, to_recognise, if_narrow, monkeypatch):
    assert set(features.split()) <= set(torch.cpu.get_capabilities()) or platform.machine() != "x86_64"
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: vectors)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(features.split(), True))
    cases = (768, True), (768, False), (144, True), (144, False)
    assert [device.choose_precision("auto", CPU, *case) for case in cases] == [to_train, to_recognise, *[if_narrow] * 2]
