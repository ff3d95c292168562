"""The training loop."""

import math
from collections import deque
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch import Tensor

from ssl_asr.core.errors import Interrupted, TrainingError, UserError
from ssl_asr.core.log import log, progress_bar
from ssl_asr.core.task import Task
from ssl_asr.nn.device import release_memory
from ssl_asr.training import passes
from ssl_asr.training.budget import Clock
from ssl_asr.training.checkpoints import State
from ssl_asr.training.config import LoopConfig
from ssl_asr.training.feed import Feed, Share
from ssl_asr.training.journal import Journal
from ssl_asr.training.memory import peak_memory_bytes
from ssl_asr.training.optimizer import Optimizer, rate_share
from ssl_asr.training.pacing import Due, Pace
from ssl_asr.training.parallel import distribute
from ssl_asr.training.processes import on_main
from ssl_asr.training.run_folder import RunFolder
from ssl_asr.training.tally import Fetching, Sums, add_up, means

_NON_FINITE_STREAK = 20  # fp16 may skip a dozen steps while it finds its loss scale


class Outcome(NamedTuple):
    state: State
    resumed_from_step: int
    model_steps: list[int]
    dev: dict[str, float]
    weights: dict[str, Tensor]  # on process 0


def describe(figures: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in figures.items())


def steps_ahead(device: torch.device) -> int:
    """A GPU works through its queue while the host prepares the next step, so its figures are read a step late."""
    return int(device.type == "cuda")


class Trainer:
    """Trains a task to the end of its budget, and picks the best weights.

    Where the run has checkpoints, the task must hold the weights of the last one.
    """

    def __init__(
        self, task: Task, data: Feed, config: LoopConfig, run: RunFolder, accelerator: Accelerator, clock: Clock
    ) -> None:
        self.task, self.data, self.config, self.run = task, data, config, run
        self.accelerator, self.clock = accelerator, clock
        self.parallel = distribute(task, accelerator)
        self.optimizer = Optimizer(task.parameter_groups(), config.optimizer, config.precision)
        self.state = State()
        self.resumed_from = self._restore()
        averaging = task.select_by is not None and config.validation.average > 1
        self.pace = Pace(config, clock, 2 + averaging, leads=accelerator.is_main_process)
        self.state.progress = self.pace.budget.resume(self.state.step, self.state.progress, self.state.seconds)
        self.journal: Journal | None = None
        self._unread: deque[tuple[dict[str, float], Fetching]] = deque()
        self._loss, self._skipped = math.nan, 0

    def train(self) -> Outcome:
        on_main(self.accelerator, self._open_journal)
        try:
            if self.resumed_from is None and self.data.stages:
                self._save()
            self._run_stage()
            while self.state.progress < 1:
                self._run_stage()
            del self.optimizer  # makes room for averaging
            release_memory()
            steps, figures = self._select()
            weights = self.parallel.gather(self.task.model.state_dict())
            self._note_peak_memory()
            return Outcome(self.state, self.resumed_from or 0, steps, figures, weights)
        finally:
            if self.journal:
                self.journal.close()

    def _restore(self) -> int | None:
        checkpoints = self.run.checkpoints
        if not (steps := checkpoints.steps()):
            return None
        state = self.state = checkpoints.state(steps[-1])
        self.optimizer.load_state(checkpoints.optimizer(state.step))
        self.clock.add(state.seconds)
        log.info("resuming from step %d", state.step)
        return state.step

    def _open_journal(self) -> None:
        self.journal = Journal(self.run.path, self.config, self.resumed_from if self.state.validations else None)

    @property
    def _stage_end(self) -> float:
        return [*(self.data.stages.starts if self.data.stages else [0.0]), 1.0][self.state.stage + 1]

    def _run_stage(self) -> None:
        state = self.state
        if self.data.stages:  # it keeps its own work, so a signal may end it at once
            self.data.stages.prepare(state.stage, self.run.checkpoints.path(state.step))
        with self.pace.signals:
            if not state.validations:
                self._validate()
                self._save()
            self.pace.resume()
            stop = self._run_steps()
            if not stop and state.validations[-1]["step"] != state.step:
                self._validate()
            if self._stage_end <= state.progress < 1:
                state.stage += 1
            self._save()
        if stop:
            raise Interrupted(f"stopped after step {state.step}; the same command goes on from there", stop)

    def _run_steps(self) -> int:
        """To the end of the stage, or to a signal, whose number is returned."""
        state = self.state
        shares = self.data.shares(state.clips_drawn, self.config.batch, self.parallel)
        with closing(shares), progress_bar("training", state.progress) as show:
            while state.progress < self._stage_end:
                due = self._step(next(shares))
                show(state.progress, f"step {state.step}  loss {self._loss:.3f}")
                if state.progress >= 1:
                    break
                healthy = self._skipped < 3  # in a streak, a new checkpoint would push out the last good one
                if due.validate and healthy:
                    self._validate()
                if due.stop:
                    return due.stop
                if due and healthy and state.progress < self._stage_end:
                    self._save()
        return 0

    def _step(self, share: Share) -> Due:
        state, device = self.state, self.accelerator.device
        # Schedules are read in the middle of the step, so that neither the first nor the last is wasted.
        progress = state.progress + self.pace.budget.stride(state.step, state.progress) / 2
        # The loss's count is known only afterwards; until then the audio keeps fp16 gradients in range.
        loss_scale = self.optimizer.loss_scale / (10 * share.planned_seconds)
        tally = passes.accumulate(self.parallel, share, state.step, progress, loss_scale, self.config)
        tally.add(self.pace.news(state))
        totals = tally.over_processes(device)
        norm = self.optimizer.step(progress, self.accelerator.num_processes / (loss_scale * totals["loss"][1]))
        totals["gradient_norm"] = F.pad(norm.double()[None], (0, 1), value=1)

        state.step += 1
        state.clips_drawn = share.clips_drawn
        rate = self.config.optimizer.lr * rate_share(progress, self.config.optimizer)
        known = {"step": state.step, "lr": rate, "seconds": round(self.clock.seconds, 3)}
        self._unread.append((known, totals.start_fetching()))
        due = self.pace.by_count(state)
        while len(self._unread) > (0 if due or state.progress >= self._stage_end else steps_ahead(device)):
            known, fetching = self._unread.popleft()
            self.pace.hear(sums := fetching.result(), state, due)
            self._record(known, sums)
        return due

    def _record(self, known: dict[str, float], sums: Sums) -> None:
        state, figures = self.state, means(sums)
        del sums["gradient_norm"]
        state.sums = add_up([state.sums, sums])
        if self.journal:
            self.journal.record_step({**known, **figures, "audio_seconds": round(state.audio_seconds, 3)})
        self._loss, self._skipped = figures["loss"], 0 if math.isfinite(figures["gradient_norm"]) else self._skipped + 1
        if self._skipped >= _NON_FINITE_STREAK or (self._skipped >= 3 and state.progress >= 1):
            raise TrainingError(
                f"stopped at step {known['step']}, because {self._skipped} gradients in a row were not finite. "
                f"Lower optimizer.lr or use --precision fp32. {self.run.checkpoints.folder} has the last good state"
            )

    def _measure(self) -> dict[str, float]:
        figures = passes.validate(self.parallel, self.data, self.config)
        if not figures:
            raise UserError(self.data.why_none_is_held_out())
        if probe := self.data.probe:
            figures |= on_main(self.accelerator, partial(probe, self.parallel.gather(self.task.model.state_dict())))
        return figures

    def _validate(self) -> None:
        state, started = self.state, self.clock.seconds
        figures = self._measure()
        self.pace.validated_at = self.clock.seconds
        state.validation_seconds = self.pace.validated_at - started
        log.info("step %d, dev: %s", state.step, describe(figures))
        state.validations.append({"step": state.step, "progress": state.progress, **figures})
        if self.journal:
            self.journal.record_validation(state.validations[-1])
        try:
            self.task.diagnose(state.validations)
        except TrainingError as error:
            state.validations.pop()  # it has no checkpoint, however well it scored
            if not (self.task.select_by and state.validations):
                raise
            best = self.run.checkpoints.path(self._best_steps()[0])
            raise TrainingError(f"{error} The best checkpoint is a model: {best}") from None

    def _save(self) -> None:
        state, checkpoints, started = self.state, self.run.checkpoints, self.clock.seconds
        state.seconds = started
        self._note_peak_memory()
        weights, moments = map(self.parallel.gather, (self.task.model.state_dict(), self.optimizer.state()))

        def save() -> None:
            checkpoints.save(state, self.task.description(), weights, moments)
            checkpoints.prune(self.config.checkpoint.keep, self._best_steps())

        on_main(self.accelerator, save)
        self.pace.saved_at = self.clock.seconds
        state.saving_seconds = self.pace.saved_at - started

    def _note_peak_memory(self) -> None:
        self.state.peak_memory_bytes = max(self.state.peak_memory_bytes, peak_memory_bytes(self.accelerator.device))

    def _ranked(self) -> list[dict[str, float]]:
        """The validations that may give the model, best first; the later one wins a tie."""
        if self.task.select_by is None:
            return self.state.validations[-1:]
        ranked = sorted(self.state.validations, key=lambda one: (self.task.badness(one), -one["step"]))
        return ranked[: self.config.validation.average]

    def _best_steps(self) -> list[int]:
        return [int(validation["step"]) for validation in self._ranked()]

    def _select(self) -> tuple[list[int], dict[str, float]]:
        """Loads the best checkpoint, or the mean of the best few where that does better on `dev`."""
        best, *others = self._ranked()
        steps = [int(best["step"])]
        figures = {name: value for name, value in best.items() if name not in ("step", "progress")}
        if self.task.select_by:
            badness = self.task.badness
            # A checkpoint that is far behind only drags the mean down.
            close = sorted(steps + [int(one["step"]) for one in others if badness(one) <= 1.1 * badness(best) + 0.5])
            if len(close) > 1:
                self.parallel.load_weights(self.run.checkpoints.average(close))
                averaged = self._measure()
                log.info("the mean of steps %s, dev: %s", close, describe(averaged))
                if badness(averaged) <= badness(best):
                    return close, averaged
            self.parallel.load_weights(self.run.checkpoints.weights(steps[0]))
        return steps, figures
