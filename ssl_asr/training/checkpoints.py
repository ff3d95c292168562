"""The `checkpoints/` folder of a run. Each is a model folder too, and appears whole or not at all."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict
from torch import Tensor

from ssl_asr.checkpoints.layout import WEIGHTS
from ssl_asr.checkpoints.native import write_model
from ssl_asr.checkpoints.weights import read_weights, write_weights
from ssl_asr.config.settings import parse_json_file
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PARTIAL_SUFFIX, atomically, remove, write_text, writing

_STATE = "state.json"
_OPTIMIZER = "optimizer.safetensors"


class State(BaseModel):
    """All that a run needs to go on, besides its tensors."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    step: int = 0
    stage: int = 0
    clips_drawn: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    sums: dict[str, tuple[float, float]] = {}  # every training figure's total and count, over the whole run
    validation_seconds: float = 0.0  # how long the last one took
    saving_seconds: float = 0.0
    peak_memory_bytes: int = 0
    validations: list[dict[str, float]] = []

    @property
    def audio_seconds(self) -> float:
        return self.sums["audio"][0]


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:08d}"

    def steps(self) -> list[int]:
        return sorted(int(path.name.removeprefix("step-")) for path in self.folder.glob("step-" + "[0-9]" * 8))

    def state(self, step: int) -> State:
        return parse_json_file(State, self.path(step) / _STATE)

    def weights(self, step: int) -> dict[str, Tensor]:
        return read_weights(self.path(step) / WEIGHTS)

    def optimizer(self, step: int) -> dict[str, Tensor]:
        return read_weights(self.path(step) / _OPTIMIZER)

    def average(self, steps: Sequence[int]) -> dict[str, Tensor]:
        first, *others = steps
        mean = {name: tensor.clone() for name, tensor in self.weights(first).items()}
        for count, step in enumerate(others, 2):  # one file at a time, and exact for weights that were frozen
            for name, tensor in self.weights(step).items():
                if tensor.is_floating_point():
                    mean[name].lerp_(tensor, 1 / count)
        return mean

    def save(
        self, state: State, description: str, weights: Mapping[str, Tensor], optimizer: Mapping[str, Tensor]
    ) -> None:
        if state.step in self.steps():  # a run that ends where it was resumed
            write_text(self.path(state.step) / _STATE, state.model_dump_json())
            return
        with atomically(self.path(state.step)) as partial:
            write_model(partial, description, weights)
            write_weights(optimizer, partial / _OPTIMIZER)
            (partial / _STATE).write_text(state.model_dump_json())

    def prune(self, latest: int, best: Collection[int]) -> None:
        """Keeps the `latest` few whole, and only the weights of the `best`."""
        with writing(self.folder):
            for step in self.steps()[:-latest]:
                remove(self.path(step) / _OPTIMIZER if step in best else self.path(step))
            for leftover in self.folder.glob(f".*{PARTIAL_SUFFIX}"):
                remove(leftover)

    def require_space(self, needed: int) -> None:
        used = sum(path.stat().st_size for path in self.folder.rglob("*"))
        existing = next(path for path in (self.folder, *self.folder.resolve().parents) if path.exists())
        if (free := shutil.disk_usage(existing).free) + used < needed:
            raise UserError(
                f"{self.folder.parent}: not enough disk space: this run needs {(needed - used) / 1e6:,.0f} MB, "
                f"and {free / 1e6:,.0f} MB are free"
            )
