"""AdamW under a schedule, with clipping and loss scaling."""

import math
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from ssl_asr.core.task import ParameterGroup
from ssl_asr.nn.device import Precision
from ssl_asr.training.config import OptimizerConfig


def rate_share(progress: float, config: OptimizerConfig) -> float:
    """The share of the peak rate at `progress`, the share of the run."""
    rising = progress / config.warmup if config.warmup else float(progress >= 0)
    return max(0.0, min(rising, 1.0, (1 - progress) / (1 - config.warmup - config.hold)))


class Optimizer:
    def __init__(self, groups: Iterable[ParameterGroup], config: OptimizerConfig, precision: Precision) -> None:
        self.config = config
        settings = [
            {"params": parameters, "weight_decay": decay, "scale": group.rate_scale, "delay": group.delay}
            for group in groups
            # Biases and norms do not decay.
            for is_matrix, decay in ((True, config.weight_decay), (False, 0.0))
            if (parameters := [p for p in group.parameters if (p.squeeze().ndim > 1) == is_matrix])
        ]
        self.adamw = torch.optim.AdamW(settings, config.lr, config.betas, config.eps, fused=True)
        self.parameters: list[Tensor] = [p for group in self.adamw.param_groups for p in group["params"]]
        self.scaler = torch.GradScaler(self.parameters[0].device.type, 2.0**12, enabled=precision == "fp16")

    def step(self, progress: float, gradient_scale: float) -> float:
        """Applies the gradients, times `gradient_scale`, unless they are not finite. Returns their norm."""
        self.scaler.unscale_(self.adamw)
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        norm = gradient_scale * torch.nn.utils.get_total_norm(gradients, foreach=True).item()
        if math.isfinite(norm):
            torch._foreach_mul_(gradients, gradient_scale * min(1.0, self.config.clip_norm / (norm + 1e-6)))
            for group in self.adamw.param_groups:
                own_progress = (progress - group["delay"]) / (1 - group["delay"])
                group["lr"] = self.config.lr * group["scale"] * rate_share(own_progress, self.config)
            self.adamw.step()
        self.scaler.update()
        self.adamw.zero_grad()
        return norm

    def state(self) -> dict[str, Tensor]:
        moments = self.adamw.state_dict()["state"]
        scaler = {f"scaler.{key}": torch.tensor(value) for key, value in self.scaler.state_dict().items()}
        return scaler | {f"{index}.{key}": value for index in moments for key, value in moments[index].items()}

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        nested: dict[str, dict[str, Tensor]] = {}
        for name, value in state.items():
            owner, _, key = name.partition(".")
            nested.setdefault(owner, {})[key] = value.clone()  # off the mapped file, which will be pruned
        if scaler := nested.pop("scaler", None):
            self.scaler.load_state_dict({key: value.item() for key, value in scaler.items()})
        moments = {int(index): values for index, values in nested.items()}
        self.adamw.load_state_dict({**self.adamw.state_dict(), "state": moments})
