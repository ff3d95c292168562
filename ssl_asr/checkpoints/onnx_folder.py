"""Writing a CTC model for ONNX Runtime, and checking it there."""

import json
import logging
import warnings
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path

import onnxruntime
import torch

from ssl_asr.checkpoints.onnx_graph import Graph
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import atomically
from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.models.model import Model

_CHECKED_SECONDS = 0.3, 1.7, 6.1
_TOLERANCE = 0.02  # in any label's probability; a deep model amplifies rounding
_LARGEST_SINGLE_FILE = 1.9e9  # Protocol Buffers stop at 2 GB


def save(model: Model, folder: Path) -> None:
    _require_exportable(model)
    assert model.config.vocabulary is not None
    geometry, vocabulary = model.encoder.geometry, model.config.vocabulary
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            Graph(deepcopy(model)).eval(),
            (torch.randn(1, 2 * SAMPLE_RATE),),
            input_names=["audio"],
            output_names=["log_probs"],
            dynamic_shapes=({1: torch.export.Dim.DYNAMIC},),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    with atomically(folder) as partial:
        partial.mkdir()
        is_large = sum(parameter.nbytes for parameter in model.parameters()) > _LARGEST_SINGLE_FILE
        program.save(partial / "model.onnx", external_data=is_large)
        _check(model, partial / "model.onnx")
        facts = {"sample_rate": SAMPLE_RATE, "fewest_samples": geometry.window, "frame_samples": geometry.stride}
        labels = {"blank": vocabulary.blank, "tokens": vocabulary.tokens}
        (partial / "labels.json").write_text(json.dumps(facts | labels, ensure_ascii=False), encoding="utf-8")


def _require_exportable(model: Model) -> None:
    config = model.config
    faults = {
        "has no CTC head": not config.head or config.head.kind != "ctc",
        "streams; fine-tune it with --no-streaming": config.encoder.streaming,
        "has language tags; train it with language_tags=false": config.languages,
        "has an LSTM neck; train it with another neck.kind": config.neck.kind == "lstm",
    }
    if fault := next((name for name, present in faults.items() if present), None):
        raise UserError(f"this model cannot be exported to ONNX, because it {fault}")
    if not find_spec("onnxscript"):
        raise UserError('exporting to ONNX needs `pip install "ssl-asr[onnx]"`')


@torch.no_grad()
def _check(model: Model, path: Path) -> None:
    assert model.ctc is not None
    session, generator = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]), torch.Generator()
    for seconds in _CHECKED_SECONDS:
        time = torch.arange(max(round(seconds * SAMPLE_RATE), model.encoder.geometry.window)) / SAMPLE_RATE
        audio = 0.1 * torch.randn(len(time), generator=generator) * (1.1 + (9 * time).sin())
        ours = model.ctc.log_probs(model.read(model.encoder.encode([audio]))).values
        theirs = torch.from_numpy(session.run(None, {"audio": audio[None].numpy()})[0][0])
        if theirs.shape != ours.shape or not torch.allclose(theirs.exp(), ours.exp(), rtol=0, atol=_TOLERANCE):
            raise UserError(f"ONNX Runtime disagrees with this model on {seconds} s of audio, so nothing is written")
