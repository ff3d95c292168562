"""One-sided SOAP (Vyas et al. 2024): Adam, in the eigenvectors of the covariance of a matrix's gradients."""

from collections.abc import Callable

import torch
from torch import Tensor

from ssl_asr.training.parallel import placed_like, whole

State = dict[str, Tensor]

_FIRST_STEPS, _THEN_EVERY = 16, 8  # whose gradients enter the covariance
_COVARIANCE_DECAY = 0.97
_EARLY_BASES, _LATER_BASES_EVERY = (4, 16, 64), 256  # the steps that get new eigenvectors


def _standing(matrix: Tensor) -> Tensor:
    """With its shorter side across. That is the side that turns."""
    return matrix.T if len(matrix) < matrix.shape[1] else matrix


def soap_state(weight: Tensor) -> State:
    """Whole, even where the weight is sharded."""
    (rows, columns), device = sorted(weight.shape, reverse=True), weight.device
    moments = {name: torch.zeros(rows, columns, device=device) for name in ("exp_avg", "exp_avg_sq")}
    rotation = {"basis": torch.eye(columns, device=device), "covariance": torch.zeros(columns, columns, device=device)}
    return moments | rotation | {"step": torch.zeros((), device=device), "calls": torch.zeros((), dtype=torch.long)}


def soap(
    weight: Tensor,
    gradient: Tensor,
    state: State,
    adam: Callable[[list[tuple[Tensor, Tensor, State]]], None],
    divisor: Tensor,
    dtype: torch.dtype,
) -> None:
    """`adam` updates each (weight, gradient, state), and is to divide the gradient by `divisor`."""
    calls, gradient = int(state["calls"].add_(1)), _standing(whole(gradient))
    if calls <= _FIRST_STEPS or calls % _THEN_EVERY == 0:
        sound = (gradient / divisor).nan_to_num_(0, 0, 0).to(dtype)
        state["covariance"].mul_(_COVARIANCE_DECAY).add_(sound.T @ sound)
    if calls in _EARLY_BASES or calls % _LATER_BASES_EVERY == 0:
        _renew_basis(state)
    basis = state["basis"].to(dtype)
    turned = (gradient.to(dtype) @ basis).float()
    adam([(update := torch.zeros_like(turned), turned, state)])
    update = update.to(dtype)
    weight.add_(placed_like(basis @ update.T if len(weight) < weight.shape[1] else update @ basis.T, weight))


def _renew_basis(state: State) -> None:
    basis = torch.linalg.eigh(state["covariance"].double()).eigenvectors.float()
    turn = state["basis"].T @ basis
    state["exp_avg"].copy_(state["exp_avg"] @ turn)
    state["exp_avg_sq"].copy_(state["exp_avg_sq"] @ turn.square())
    state["basis"].copy_(basis)
