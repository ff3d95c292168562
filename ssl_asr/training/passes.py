"""The two things done with batches: accumulating an update's gradient, and validating."""

from contextlib import nullcontext
from itertools import count

import numpy as np
import torch
from torch import Tensor

from ssl_asr.core.task import Loss, Ratio
from ssl_asr.nn.device import autocast
from ssl_asr.training.config import LoopConfig
from ssl_asr.training.feed import Feed, Share
from ssl_asr.training.parallel import Copies
from ssl_asr.training.processes import from_every_process
from ssl_asr.training.tally import Tally, means

_TRAINING, _VALIDATION = 0, 1


def seed_everything(*key: int) -> None:
    """All randomness is keyed by where it is used, so no generator's state needs saving."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would queue a call for every absent backend
    if torch.cuda.is_available():
        torch.cuda.manual_seed(seed)


def accumulate(
    parallel: Copies, share: Share, step: int, progress: float, loss_scale: Tensor, config: LoopConfig
) -> Tally:
    """Leaves in the gradients those of `loss_scale` times the summed loss, averaged over the processes."""
    tally, device = Tally(), loss_scale.device
    parallel.module.train()
    for turn in share.turns:
        seed_everything(config.seed, _TRAINING, step, turn.number)
        with nullcontext() if turn is share.turns[-1] else parallel.accumulating():
            with autocast(config.precision, device):
                loss: Loss = parallel.module(turn.batch.to(device), progress)
            (loss.total * (loss_scale * turn.counts)).backward()
        figures = {"loss": Ratio(loss.total, loss.count), "audio": Ratio(turn.batch.seconds, 0), **loss.statistics}
        tally.add(figures, turn.counts)
    return tally


@torch.no_grad()
def validate(parallel: Copies, feed: Feed, config: LoopConfig) -> dict[str, float]:
    """Each utterance is scored once, under the same masks every time."""
    tally, task, accelerator = Tally(), parallel.task.eval(), parallel.accelerator
    rank, processes = accelerator.process_index, accelerator.num_processes
    batches = feed.held_out(config.batch.seconds, slice(rank, None, processes))
    for number in count():
        batch = next(batches, None)
        if not any(from_every_process(batch is not None)):
            break
        seed_everything(config.seed, _VALIDATION, number * processes + rank)
        with autocast(config.precision, accelerator.device):
            tally.add(task.validate((batch or feed.stand_in()).to(accelerator.device)), counts=batch is not None)
    return means(tally.over_processes(accelerator.device).start_fetching().result()) if number else {}
