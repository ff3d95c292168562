import json
from itertools import groupby

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import LETTERS, small_encoder, speak

import ssl_asr
from ssl_asr.checkpoints import native
from ssl_asr.models.model import Model, ModelConfig

WAVEFORM = {"kind": "waveform", "channels": [8] * 7}
CONFORMER = {"kind": "conformer", "kernel": 4, "convolution_norm": "batch"}


@pytest.mark.parametrize(
    ("variant", "neck"),
    [
        ({"front_end": WAVEFORM, "attention": {"kind": "gated"}}, "none"),
        (
            {
                "front_end": WAVEFORM | {"norm": "layer", "bias": True},
                "block": CONFORMER,
                "attention": {"kind": "sinusoid"},
            },
            "none",
        ),
        (
            {"front_end": {"kind": "kaldi"}, "block": CONFORMER | {"causal": True}, "attention": {"kind": "clipped"}},
            "none",
        ),
        (
            {
                "attention": {"kind": "rotary", "of_inputs": True},
                "position": {"kind": "stack", "groups": 2, "depth": 1},
            },
            "conformer",
        ),
    ],
    ids=str,
)
def test_onnx_runtime_agrees_at_any_length(variant, neck, tmp_path):
    encoder = small_encoder(**variant, layers=1)
    config = ModelConfig(
        encoder=encoder.config,
        neck={"kind": neck, "width": 8, "layers": 1},
        head={"kind": "ctc"},
        vocabulary=LETTERS.vocabulary,
    )
    model = Model(config, encoder).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
    native.save(model, tmp_path / "model")
    session = onnxruntime.InferenceSession(
        ssl_asr.export(tmp_path / "model", tmp_path / "onnx", to="onnx") / "model.onnx"
    )
    for length in (encoder.geometry.window, 3333, 400_000):
        samples = np.resize(speak("abc de")[1600:], length)
        expected = model.ctc.log_probs(model.read(encoder.encode([torch.from_numpy(samples)]))).values
        np.testing.assert_allclose(session.run(None, {"audio": samples[None]})[0][0], expected, atol=2e-3)


def test_the_folder_is_enough_to_transcribe(trained, tmp_path, cli):
    assert cli("export", trained, "--to", "onnx", "--out", tmp_path).code == 0
    labels = json.loads((tmp_path / "labels.json").read_text())
    (scores,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"audio": speak("bad ace")[None]})
    assert "".join(labels["tokens"][label] for label, _ in groupby(scores[0].argmax(1))).strip() == "bad ace"
    assert b"ssl_asr/" not in (tmp_path / "model.onnx").read_bytes()
