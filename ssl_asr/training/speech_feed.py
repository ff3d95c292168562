"""Audio for the training loop."""

from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.core.log import list_problems
from ssl_asr.core.task import Batch, Example
from ssl_asr.data.corpus import Utterance
from ssl_asr.data.loading import Loader
from ssl_asr.data.sampling import Sampler, Update
from ssl_asr.data.workers import default_workers, in_processes
from ssl_asr.training.config import BatchConfig
from ssl_asr.training.feed import Share, Stages, deal
from ssl_asr.training.parallel import Copies


@dataclass(frozen=True)
class SpeechFeed:
    sampler: Sampler
    train: Loader
    dev: Loader
    stages: Stages | None = None
    probe: Callable[[Mapping[str, Tensor]], dict[str, float]] | None = None

    def shares(self, start: int, config: BatchConfig, parallel: Copies) -> Generator[Share, None, None]:
        loader, device = self.train, parallel.accelerator.device

        def load(update: Update) -> tuple[Share | UserError, list[tuple[Utterance, Problem]]]:
            known, batches = len(loader.problems), update.micro_batches
            try:
                turns = deal(len(batches), lambda number: loader.batch(batches[number]), parallel)
            except UserError as error:  # raised in a worker, it would reach the user with a traceback
                return error, []
            share = Share(turns, sum(clip.seconds for clips in batches for clip in clips), update.end)
            return share, list(loader.problems.items())[known:]

        workers = default_workers(device) if config.workers is None else config.workers
        loader.share_cache_among(workers)
        updates = self.sampler.updates(start, config.seconds, config.update_seconds)
        for share, problems in in_processes(load, updates, workers, pin=device.type == "cuda"):
            if isinstance(share, UserError):
                raise share
            loader.problems.update(problems)
            yield share

    def held_out(self, seconds: float, share: slice) -> Iterator[Batch]:
        return self.dev.one_pass(seconds, share)

    def stand_in(self) -> Batch:
        return Batch([Example(torch.zeros(max(SAMPLE_RATE, self.dev.fewest_samples)), "", key=None)])

    def why_none_is_held_out(self) -> str:
        return f"no held-out audio can be read:\n{list_problems(list(self.dev.problems.values()))}"
