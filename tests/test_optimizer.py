"""torch's own optimizers are the oracle."""

import pytest
import torch
from torch.testing import assert_close

from ssl_asr.core.task import ParameterGroup
from ssl_asr.training.config import OptimizerConfig
from ssl_asr.training.optimizer import Optimizer

MUON = OptimizerConfig(muon=True, lr=0.01, weight_decay=0.1, warmup=0, clip_norm=1e9)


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
