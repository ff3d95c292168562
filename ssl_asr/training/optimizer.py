"""AdamW under a schedule, with clipping and loss scaling."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from ssl_asr.core.task import ParameterGroup
from ssl_asr.nn.device import Precision
from ssl_asr.training.config import OptimizerConfig
from ssl_asr.training.parallel import placed_like, whole

_LOSS_SCALE_GROWTH = 2 ** (1 / 2000)  # it doubles in 2,000 good steps, and halves after a bad one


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
            if (parameters := [p for p in group.parameters if (max(p.shape) < p.numel()) == is_matrix])
        ]
        self.adamw = torch.optim.AdamW(settings, config.lr, config.betas, config.eps, fused=True)
        self.parameters: list[Tensor] = [p for group in self.adamw.param_groups for p in group["params"]]
        self._scales_loss = precision == "fp16"
        #: What the loss is to be multiplied by, so that fp16 gradients stay in range.
        self.loss_scale = torch.full((), 2.0**12 if self._scales_loss else 1.0, device=self.parameters[0].device)

    def step(self, progress: float, gradient_scale: Tensor) -> Tensor:
        """Applies the gradients, times `gradient_scale`, unless they are not finite. Returns their norm.

        All of that is decided on the device, so the host never waits for it.
        """
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        norm = gradient_scale * whole(torch.nn.utils.get_total_norm(gradients))
        factor, finite = gradient_scale * (self.config.clip_norm / (norm + 1e-6)).clamp(max=1), norm.isfinite()
        for group in self.adamw.param_groups:
            own_progress = (progress - group["delay"]) / (1 - group["delay"])
            group["lr"] = self.config.lr * group["scale"] * rate_share(own_progress, self.config)
        # A fused optimiser reads these two, as it does from `torch.GradScaler`.
        vars(self.adamw).update(grad_scale=factor.reciprocal().float(), found_inf=(~finite).float())
        self.adamw.step()
        self.adamw.zero_grad()
        if self._scales_loss:
            self.loss_scale = self.loss_scale * torch.where(finite, _LOSS_SCALE_GROWTH, 0.5)
        return norm

    def state(self) -> dict[str, Tensor]:
        moments = self.adamw.state_dict()["state"]
        named = {f"{index}.{key}": value for index in sorted(moments) for key, value in moments[index].items()}
        return named | {"loss_scale": self.loss_scale}

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        moments: dict[int, dict[str, Tensor]] = {}
        for name, value in state.items():
            index, _, key = name.partition(".")
            if key:  # cloned off the mapped file, which will be pruned
                moments.setdefault(int(index), {})[key] = placed_like(value.clone(), self.parameters[int(index)])
        self.adamw.load_state_dict({**self.adamw.state_dict(), "state": moments})
        self.loss_scale.copy_(state["loss_scale"])
