"""The two things done with batches: accumulating an update's gradient, and validating."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from torch import nn

from ssl_asr.core.task import Batch, Loss, Ratio, Task
from ssl_asr.data.loading import Loader, prefetch
from ssl_asr.data.sampling import Sampler, Update
from ssl_asr.nn.device import autocast
from ssl_asr.training.config import TrainingConfig
from ssl_asr.training.processes import Tally, add_up, from_every_process, means

_TRAINING, _VALIDATION = 0, 1


def seed_everything(*key: int) -> None:
    """All randomness is keyed by where it is used, so no generator's state needs saving."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would queue a call for every absent backend
    if torch.cuda.is_available():
        torch.cuda.manual_seed(seed)


class Share(NamedTuple):
    """One process's part of an update."""

    batches: dict[int, Batch]  # by their number within the update
    counts: bool  # false for a process with no batch of its own
    planned_seconds: float  # of the whole update
    clips_drawn: int


def shares(
    sampler: Sampler, loader: Loader, start: int, config: TrainingConfig, accelerator: Accelerator
) -> Iterator[Share]:
    def load(update: Update) -> Share:
        own = range(accelerator.process_index, len(update.micro_batches), accelerator.num_processes)
        # An idle process still has to join the all-reduce. It replays batch 0 at no weight, and so
        # touches the same parameters as the process that owns it.
        batches = {index: loader.batch(update.micro_batches[index]) for index in own or [0]}
        return Share(batches, bool(own), sum(c.seconds for clips in update.micro_batches for c in clips), update.end)

    workers = config.batch.workers
    if workers is None:
        workers = 0 if accelerator.device.type == "cpu" else 4
    return prefetch(load, sampler.updates(start, config.batch.seconds, config.batch.update_seconds), workers)


def accumulate(
    module: nn.Module,
    share: Share,
    step: int,
    progress: float,
    loss_scale: float,
    config: TrainingConfig,
    accelerator: Accelerator,
) -> Tally:
    """Leaves in the gradients those of `loss_scale` times the summed loss, averaged over the processes."""
    tally = Tally()
    module.train()
    for index, batch in share.batches.items():
        seed_everything(config.seed, _TRAINING, step, index)
        with nullcontext() if index == max(share.batches) else accelerator.no_sync(module):
            with autocast(config.precision, accelerator.device):
                loss: Loss = module(batch.to(accelerator.device), progress)
            (loss.total * (loss_scale * share.counts)).backward()
        if share.counts:
            tally.add({"loss": Ratio(loss.total, loss.count), "audio": Ratio(batch.seconds, 0), **loss.statistics})
    return tally


@torch.no_grad()
def validate(task: Task, loader: Loader, config: TrainingConfig, accelerator: Accelerator) -> dict[str, float]:
    """Each utterance is scored once, under the same masks every time."""
    tally = Tally()
    task.eval()
    rank, processes = accelerator.process_index, accelerator.num_processes
    for number, batch in enumerate(loader.one_pass(config.batch.seconds, slice(rank, None, processes))):
        seed_everything(config.seed, _VALIDATION, number * processes + rank)
        with autocast(config.precision, accelerator.device):
            tally.add(task.validate(batch.to(accelerator.device)))
    return means(add_up(from_every_process(tally.fetch())))
