"""torch's own optimizers are the oracle."""

import pytest
import torch
from torch.testing import assert_close

from ssl_asr.core.task import ParameterGroup
from ssl_asr.training.config import OptimizerConfig
from ssl_asr.training.optimizer import Optimizer

MUON = OptimizerConfig(matrices="muon", lr=0.01, weight_decay=0.1, warmup=0, clip_norm=1e9)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_muon_takes_the_matrices_and_adamw_the_rest(precision):
    start = [torch.randn(shape) for shape in [(16, 48), (48, 16), (24, 24), (8, 2, 3)]]
    ours, theirs = ([torch.nn.Parameter(weight.clone()) for weight in start] for _ in range(2))
    optimizer = Optimizer([ParameterGroup(ours)], MUON, precision)
    oracles = [
        torch.optim.Muon(theirs[:3], lr=0.01, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(theirs[3:], lr=0.01, weight_decay=0.1, betas=MUON.betas),
    ]
    for step in range(5):
        for own, their in zip(ours, theirs, strict=True):
            their.grad = torch.randn_like(own)
            own.grad = 2**step * their.grad
        optimizer.step(0.1, torch.tensor(0.5**step))
        for oracle in oracles:
            oracle.step()
    for own, their, first in zip(ours, theirs, start, strict=True):
        assert (own - their).norm() < 0.04 * (their - first).norm()  # torch's iteration is in bf16


def soap_step(weight, gradient, optimizer):
    weight.grad = gradient.clone()
    optimizer.step(0.1, torch.tensor(1.0))


@pytest.mark.parametrize("shape", [(12, 5), (5, 12)])
def test_soap_is_adamw_in_the_eigenvectors_of_the_gradients(shape):
    turn = torch.linalg.qr(torch.randn(5, 5)).Q

    def turned(matrix):
        return matrix @ turn if shape[1] == 5 else (matrix @ turn).T

    ours, theirs = torch.nn.Parameter(torch.zeros(shape)), torch.nn.Parameter(torch.zeros(12, 5))
    optimizer = Optimizer([ParameterGroup([ours])], MUON.changed(matrices="soap"), "fp32")
    oracle = torch.optim.AdamW([theirs], lr=0.01, weight_decay=0.1, betas=MUON.betas)
    for step in range(20):
        # With orthogonal columns of steady sizes, the eigenvectors are `turn`. The first are found in the fourth step.
        theirs.grad = torch.linalg.qr(torch.randn(12, 5)).Q * torch.logspace(0, 1, 5) * (step >= 3)
        soap_step(ours, turned(theirs.grad), optimizer)
        oracle.step()
    assert_close(ours, turned(theirs), atol=1e-4, rtol=0)


@pytest.mark.parametrize("fault", [torch.nan, torch.inf])
def test_soap_skips_a_step_that_is_not_finite(fault):
    weight = torch.nn.Parameter(torch.randn(8, 8))
    optimizer = Optimizer([ParameterGroup([weight])], MUON.changed(matrices="soap"), "fp32")
    for step in range(6):
        before = weight.detach().clone()
        soap_step(weight, torch.randn(8, 8).fill_diagonal_(fault if step in (1, 3) else 1), optimizer)
        assert torch.equal(weight, before) == (step in (1, 3))
    assert all(value.isfinite().all() for value in [weight, *optimizer.state().values()])


@pytest.mark.parametrize("fault", [torch.nan, torch.inf])
def test_muon_skips_a_step_that_is_not_finite(fault):
    weight = torch.nn.Parameter(torch.randn(8, 8))
    optimizer = Optimizer([ParameterGroup([weight])], MUON, "fp32")
    weight.grad = torch.randn(8, 8)
    optimizer.step(0.1, torch.tensor(1.0))
    before = [weight.detach().clone(), *(value.clone() for value in optimizer.state().values())]
    weight.grad = torch.randn(8, 8).fill_diagonal_(fault)
    optimizer.step(0.1, torch.tensor(1.0))
    assert_close([weight.detach(), *optimizer.state().values()], before, atol=0, rtol=0)
