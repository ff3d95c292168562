"""AdamW, Muon and SOAP under a schedule, with clipping and loss scaling."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from ssl_asr.core.task import ParameterGroup
from ssl_asr.nn.device import HALF_TYPES, Precision
from ssl_asr.training.config import OptimizerConfig
from ssl_asr.training.muon import muon
from ssl_asr.training.parallel import placed_like, whole
from ssl_asr.training.soap import State, soap, soap_state

_LOSS_SCALE_GROWTH = 2 ** (1 / 2000)  # it doubles in 2,000 good steps, and halves after a bad one


def rate_share(progress: float, config: OptimizerConfig) -> float:
    """The share of the peak rate at `progress`, the share of the run."""
    rising = progress / config.warmup if config.warmup else float(progress >= 0)
    return max(0.0, min(rising, 1.0, (1 - progress) / (1 - config.warmup - config.hold)))


class _Trained(NamedTuple):
    parameter: Tensor
    state: State


class _Group(NamedTuple):
    members: list[_Trained]
    method: str
    weight_decay: float
    rate_scale: float
    delay: float


def _new_state(parameter: Tensor, method: str) -> State:
    if method == "muon":
        return {"momentum": torch.zeros_like(parameter)}
    if method == "soap":
        return soap_state(parameter)
    moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
    return moments | {"step": torch.zeros((), device=parameter.device)}


def _decays(parameter: Tensor) -> bool:
    """Biases and norms do not."""
    return max(parameter.shape) < parameter.numel()


class Optimizer:
    """On torch's functional AdamW: its class would import the compiler, which takes 100 MB and two seconds."""

    def __init__(self, groups: Iterable[ParameterGroup], config: OptimizerConfig, precision: Precision) -> None:
        self.config = config
        self._groups: list[_Group] = []
        self._all: list[_Trained] = []  # in the order that checkpoints number them
        for group in groups:
            self._add(group)
        self._product_type = HALF_TYPES.get(precision, torch.float32)
        self._scales_loss = precision == "fp16"
        #: What the loss is to be multiplied by, so that fp16 gradients stay in range.
        self.loss_scale = torch.full((), 2.0**12 if self._scales_loss else 1.0, device=self._all[0].parameter.device)

    def _add(self, group: ParameterGroup) -> None:
        alike = defaultdict(list)
        for parameter in sorted(group.parameters, key=_decays, reverse=True):
            method = self.config.matrices if parameter.ndim == 2 else "adamw"
            self._all.append(trained := _Trained(parameter, _new_state(parameter, method)))
            alike[method, self.config.weight_decay * _decays(parameter)].append(trained)
        self._groups += (_Group(members, *kind, group.rate_scale, group.delay) for kind, members in alike.items())

    @torch.no_grad()
    def step(self, progress: float, gradient_scale: Tensor) -> Tensor:
        """Applies the gradients, times `gradient_scale`, unless they are not finite. Returns their norm.

        All of that is decided on the device, so the host never waits for it.
        """
        gradients = [parameter.grad for parameter, _ in self._all if parameter.grad is not None]
        norm = gradient_scale * whole(torch.nn.utils.get_total_norm(gradients))
        factor, finite = gradient_scale * (self.config.clip_norm / (norm + 1e-6)).clamp(max=1), norm.isfinite()
        divisor, skip = factor.reciprocal().float(), (~finite).float()
        for group in self._groups:
            self._update(group, progress, divisor, skip)
        for parameter, _ in self._all:
            parameter.grad = None
        if self._scales_loss:
            self.loss_scale = self.loss_scale * torch.where(finite, _LOSS_SCALE_GROWTH, 0.5)
        return norm

    def _update(self, group: _Group, progress: float, divisor: Tensor, skip: Tensor) -> None:
        config, used = self.config, [(p, p.grad, state) for p, state in group.members if p.grad is not None]
        rate = config.lr * group.rate_scale * rate_share((progress - group.delay) / (1 - group.delay), config)
        adam = partial(self._adamw, rate=rate, divisor=divisor, skip=skip)
        if group.method == "muon":
            matrices = [(p, gradient, state["momentum"]) for p, gradient, state in used]
            muon(matrices, rate, group.weight_decay, divisor, skip, self._product_type)
        elif group.method == "soap":
            kept = 1 - (1 - skip) * rate * group.weight_decay
            for weight, gradient, state in used:
                soap(weight.mul_(kept), gradient, state, adam, divisor, self._product_type)
        else:
            adam(used, decay=group.weight_decay)

    def _adamw(
        self, used: list[tuple[Tensor, Tensor, State]], rate: float, divisor: Tensor, skip: Tensor, decay: float = 0.0
    ) -> None:
        config = self.config
        adamw(
            params=[parameter for parameter, _, _ in used],
            grads=[gradient for _, gradient, _ in used],
            exp_avgs=[state["exp_avg"] for _, _, state in used],
            exp_avg_sqs=[state["exp_avg_sq"] for _, _, state in used],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for _, _, state in used],
            fused=True,
            grad_scale=divisor,
            found_inf=skip,
            lr=rate,
            beta1=config.betas[0],
            beta2=config.betas[1],
            weight_decay=decay,
            eps=config.eps,
            amsgrad=False,
            maximize=False,
        )

    def state(self) -> dict[str, Tensor]:
        named = {f"{index}.{key}": value for index, (_, state) in enumerate(self._all) for key, value in state.items()}
        return named | {"loss_scale": self.loss_scale}

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        for name, own in self.state().items():
            own.copy_(placed_like(state[name], own))
