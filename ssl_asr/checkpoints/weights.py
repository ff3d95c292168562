"""Files of weights. Nothing in them is ever executed."""

import pickle
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ssl_asr.core.errors import UserError
from ssl_asr.core.files import share_like_folder
from ssl_asr.encoders.encoder import Encoder
from ssl_asr.models.model import Model, ModelConfig

MASK_EMBEDDING = "encoder.mask_embedding"


def read_weights(path: Path) -> dict[str, Tensor]:
    try:
        weights = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UserError(f"{path}: damaged, or holds more than weights; code in a model file is never run") from None
    except (OSError, SafetensorError, RuntimeError, EOFError, KeyError, IndexError) as error:
        raise UserError(f"{path}: cannot read these weights: {error}") from None
    if not isinstance(weights, dict) or not all(isinstance(tensor, Tensor) for tensor in weights.values()):
        raise UserError(f"{path}: expected a mapping of names to tensors")
    return weights


def write_weights(weights: Mapping[str, Tensor], path: Path) -> None:
    try:
        save_file({name: tensor.contiguous() for name, tensor in weights.items()}, path, {"format": "pt"})
    except SafetensorError as error:  # its way of reporting a full disk
        raise OSError(str(error)) from None
    share_like_folder(path)


def assemble(config: ModelConfig, weights: Mapping[str, Tensor], origin: Path) -> Model:
    """A model with exactly these weights. Only the mask embedding may be missing; it is then zero."""
    with torch.device("meta"):
        model = Model(config, Encoder(config.encoder))
    return filled(model, {MASK_EMBEDDING: torch.zeros(config.encoder.width), **weights}, origin)


def filled[Module: nn.Module](model: Module, weights: Mapping[str, Tensor], origin: Path) -> Module:
    """`model` was built on the meta device."""
    expected = model.state_dict()
    faults = {
        "missing weights": expected.keys() - weights.keys(),
        "unexpected weights": weights.keys() - expected.keys(),
        "weights of the wrong shape": {n for n in expected if n in weights and weights[n].shape != expected[n].shape},
    }
    if any(faults.values()):
        found = (f"{len(names)} {fault} ({', '.join(sorted(names)[:4])})" for fault, names in faults.items() if names)
        raise UserError(f"{origin}: the weights do not fit the configuration: {'; '.join(found)}")
    model.load_state_dict({name: tensor.to(expected[name].dtype) for name, tensor in weights.items()}, assign=True)
    return model.eval()
