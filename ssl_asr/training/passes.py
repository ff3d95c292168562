"""The two things done with batches: accumulating an update's gradient, and validating."""

import math
from collections.abc import Generator
from contextlib import nullcontext
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.core.task import Batch, Example, Loss, Ratio
from ssl_asr.data.corpus import Utterance
from ssl_asr.data.loading import Loader
from ssl_asr.data.sampling import Sampler, Update
from ssl_asr.data.workers import default_workers, in_processes
from ssl_asr.nn.device import autocast
from ssl_asr.training.config import TrainingConfig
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


class Turn(NamedTuple):
    number: int  # of the batch within its update
    batch: Batch
    counts: bool  # false where the process only keeps the others company


class Share(NamedTuple):
    """One process's part of an update."""

    turns: list[Turn]
    planned_seconds: float  # of the whole update
    clips_drawn: int


def shares(
    sampler: Sampler, loader: Loader, start: int, config: TrainingConfig, parallel: Copies
) -> Generator[Share, None, None]:
    accelerator = parallel.accelerator
    device, rank, processes = accelerator.device, accelerator.process_index, accelerator.num_processes

    def load(update: Update) -> tuple[Share | UserError, list[tuple[Utterance, Problem]]]:
        known, batches = len(loader.problems), update.micro_batches
        own = range(rank, len(batches), processes)
        # An idle process still has to join the others. It replays batch 0 at no weight, and so
        # touches the same parameters as the process that owns it.
        idle = (math.ceil(len(batches) / processes) if parallel.in_lockstep else 1) - len(own)
        try:
            turns = [Turn(number, loader.batch(batches[number]), True) for number in own]
            turns += [Turn(0, loader.batch(batches[0]), False) for _ in range(idle)]
        except UserError as error:  # raised in a worker, it would reach the user with a traceback
            return error, []
        share = Share(turns, sum(clip.seconds for clips in batches for clip in clips), update.end)
        return share, list(loader.problems.items())[known:]

    workers = default_workers(device) if config.batch.workers is None else config.batch.workers
    loader.share_cache_among(workers)
    updates = sampler.updates(start, config.batch.seconds, config.batch.update_seconds)
    for share, problems in in_processes(load, updates, workers, pin=device.type == "cuda"):
        if isinstance(share, UserError):
            raise share
        loader.problems.update(problems)
        yield share


def accumulate(
    parallel: Copies, share: Share, step: int, progress: float, loss_scale: Tensor, config: TrainingConfig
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
def validate(parallel: Copies, loader: Loader, config: TrainingConfig) -> dict[str, float]:
    """Each utterance is scored once, under the same masks every time."""
    tally, task, accelerator = Tally(), parallel.task.eval(), parallel.accelerator
    rank, processes = accelerator.process_index, accelerator.num_processes
    batches = loader.one_pass(config.batch.seconds, slice(rank, None, processes))
    stand_in = Batch([Example(torch.zeros(max(SAMPLE_RATE, loader.fewest_samples)), "", key=None)])
    for number in count():
        batch = next(batches, None)
        if not any(from_every_process(batch is not None)):
            break
        seed_everything(config.seed, _VALIDATION, number * processes + rank)
        with autocast(config.precision, accelerator.device):
            tally.add(task.validate((batch or stand_in).to(accelerator.device)), counts=batch is not None)
    return means(tally.over_processes(accelerator.device).start_fetching().result()) if number else {}
