"""The training loop."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from accelerate import Accelerator

from ssl_asr.core.errors import Interrupted, TrainingError, UserError
from ssl_asr.core.log import list_problems, log, progress_bar
from ssl_asr.core.task import Task
from ssl_asr.data.loading import Loader
from ssl_asr.data.sampling import Sampler
from ssl_asr.training import passes
from ssl_asr.training.budget import Clock, StepBudget, TimeBudget
from ssl_asr.training.checkpoints import State
from ssl_asr.training.config import TrainingConfig
from ssl_asr.training.journal import Journal
from ssl_asr.training.memory import peak_memory_bytes
from ssl_asr.training.optimizer import Optimizer, rate_share
from ssl_asr.training.processes import add_up, from_every_process, means, on_main
from ssl_asr.training.run_folder import RunFolder
from ssl_asr.training.signals import StopRequest

_NON_FINITE_STREAK = 20  # fp16 may skip a dozen steps while it finds its loss scale
_EXIT_SECONDS = 2.0


@dataclass(frozen=True)
class Data:
    sampler: Sampler
    train: Loader
    dev: Loader


class Outcome(NamedTuple):
    state: State
    resumed_from_step: int
    model_steps: list[int]
    dev: dict[str, float]


class _Orders(NamedTuple):
    """What process 0, which owns the clock, decides after a step."""

    progress: float
    validate: bool
    save: bool


def describe(figures: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in figures.items())


class Trainer:
    """Trains a task to the end of its budget, and leaves the best weights in it.

    Where the run has checkpoints, the task must hold the weights of the last one.
    """

    def __init__(
        self, task: Task, data: Data, config: TrainingConfig, run: RunFolder, accelerator: Accelerator, clock: Clock
    ) -> None:
        self.task, self.data, self.config, self.run = task, data, config, run
        self.accelerator, self.clock = accelerator, clock
        self.budget = StepBudget(config.steps) if config.steps else TimeBudget(config.minutes or 0, clock)
        self.optimizer = Optimizer(task.parameter_groups(), config.optimizer, config.precision)
        self.state = State()
        self.journal: Journal | None = None
        self.stop = StopRequest()
        self._skipped = 0

    def train(self) -> Outcome:
        resumed = self._restore()
        self.module = self.accelerator.prepare_model(self.task)
        self._validated_at = self._saved_at = self.clock.seconds
        on_main(self.accelerator, lambda: self._open_journal(resumed))
        try:
            with self.stop:
                if resumed is None:
                    self._validate()
                    self._save()
                self._run_steps()
            return Outcome(self.state, resumed or 0, *self._select())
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
        state.progress = min(1.0, self.budget.resume(state.step, state.progress, state.seconds))
        log.info("resuming from step %d", state.step)
        return state.step

    def _open_journal(self, resumed: int | None) -> None:
        self.journal = Journal(self.run.path, self.config, resumed)

    def _run_steps(self) -> None:
        state = self.state
        shares = passes.shares(self.data.sampler, self.data.train, state.clips_drawn, self.config, self.accelerator)
        with progress_bar("training", state.progress) as show:
            while state.progress < 1:
                started = self.clock.seconds
                figures, orders, signal_number = self._step(next(shares), started)
                show(state.progress, f"step {state.step}  loss {figures['loss']:.3f}")
                if state.progress >= 1:
                    break
                if orders.validate:
                    self._validate()
                if orders.validate or orders.save or signal_number:
                    self._save()
                if signal_number:
                    message = f"stopped after step {state.step}; the same command goes on from there"
                    raise Interrupted(message, signal_number)
        if state.validations[-1]["step"] != state.step:
            self._validate()
        self._save()

    def _step(self, share: passes.Share, started: float) -> tuple[dict[str, float], _Orders, int]:
        state, accelerator = self.state, self.accelerator
        # Schedules are read in the middle of the step, so that neither the first nor the last is wasted.
        progress = state.progress + self.budget.stride(state.step, state.progress) / 2
        # The loss's count is known only afterwards; until then the audio keeps fp16 gradients in range.
        guess = 1 / (10 * share.planned_seconds)
        loss_scale = guess * self.optimizer.scaler.get_scale()
        tally = passes.accumulate(self.module, share, state.step, progress, loss_scale, self.config, accelerator)
        sums = add_up(from_every_process(tally.fetch()))
        norm = self.optimizer.step(progress, accelerator.num_processes / (guess * sums["loss"][1]))

        state.step += 1
        state.clips_drawn = share.clips_drawn
        state.sums = add_up([state.sums, sums])
        figures = {"step": state.step, **means(sums), "gradient_norm": norm}
        figures["lr"] = self.config.optimizer.lr * rate_share(progress, self.config.optimizer)
        figures |= {"audio_seconds": round(state.audio_seconds, 3), "seconds": round(self.clock.seconds, 3)}
        if self.journal:
            self.journal.record_step(figures)

        self._skipped = 0 if math.isfinite(norm) else self._skipped + 1
        reports = from_every_process((self._orders(self.clock.seconds - started), self.stop.signal_number))
        orders = reports[0][0]
        state.progress = orders.progress
        if self._skipped >= _NON_FINITE_STREAK or (self._skipped >= 3 and state.progress >= 1):
            raise TrainingError(
                f"stopped at step {state.step}, because {self._skipped} gradients in a row were not finite. "
                f"Lower optimizer.lr or use --precision fp32. {self.run.checkpoints.folder} has the last good state"
            )
        return figures, orders, max(number for _, number in reports)

    def _orders(self, step_seconds: float) -> _Orders:
        state, config, now = self.state, self.config, self.clock.seconds
        # At the end come a validation and a checkpoint, then perhaps the same for an average, and the model.
        averaging = self.task.select_by is not None and config.validation.average > 1
        reserve = (1 + averaging) * state.validation_seconds + 3 * state.saving_seconds + _EXIT_SECONDS
        progress = self.budget.advance(state.step, state.progress, step_seconds, reserve)
        if every := config.validation.every_steps:
            validate = state.step % every == 0
        else:
            steps_since = state.step - int(state.validations[-1]["step"])
            cost = state.validation_seconds + state.saving_seconds
            validate = progress < 0.85 and self.budget.wants_validation(steps_since, now - self._validated_at, cost)
        save = now - self._saved_at >= 60 * config.checkpoint.every_minutes
        save |= bool(config.checkpoint.every_steps and state.step % config.checkpoint.every_steps == 0)
        healthy = self._skipped < 3  # in a streak, a new checkpoint would push out the last good one
        return _Orders(progress, validate and healthy, save and healthy)

    def _measure(self) -> dict[str, float]:
        figures = passes.validate(self.task, self.data.dev, self.config, self.accelerator)
        if not figures:
            raise UserError(f"no held-out audio can be read:\n{list_problems(list(self.data.dev.problems.values()))}")
        return figures

    def _validate(self) -> None:
        state, started = self.state, self.clock.seconds
        figures = self._measure()
        self._validated_at = self.clock.seconds
        state.validation_seconds = self._validated_at - started
        log.info("step %d, dev: %s", state.step, describe(figures))
        state.validations.append({"step": state.step, "progress": state.progress, **figures})
        if self.journal:
            self.journal.record_validation(state.validations[-1])
        self.task.diagnose(state.validations)

    def _save(self) -> None:
        state, checkpoints, started = self.state, self.run.checkpoints, self.clock.seconds
        state.seconds = started
        state.peak_memory_bytes = max(state.peak_memory_bytes, peak_memory_bytes(self.accelerator.device))

        def save() -> None:
            checkpoints.save(state, self.task, self.optimizer.state())
            checkpoints.prune(self.config.checkpoint.keep, self._best_steps())

        on_main(self.accelerator, save)
        self._saved_at = self.clock.seconds
        state.saving_seconds = self._saved_at - started

    def _ranked(self) -> list[dict[str, float]]:
        """The validations that may give the model, best first; the later one wins a tie."""
        if (key := self.task.select_by) is None:
            return self.state.validations[-1:]
        return sorted(self.state.validations, key=lambda v: (v[key], -v["step"]))[: self.config.validation.average]

    def _best_steps(self) -> list[int]:
        return [int(validation["step"]) for validation in self._ranked()]

    def _select(self) -> tuple[list[int], dict[str, float]]:
        """Loads the best checkpoint, or the mean of the best few where that does better on `dev`."""
        best, *others = self._ranked()
        steps = [int(best["step"])]
        figures = {name: value for name, value in best.items() if name not in ("step", "progress")}
        if key := self.task.select_by:
            # A checkpoint that is far behind only drags the mean down.
            close = sorted(steps + [int(other["step"]) for other in others if other[key] <= 1.1 * best[key] + 0.5])
            if len(close) > 1:
                self.task.model.load_state_dict(self.run.checkpoints.average(close))
                averaged = self._measure()
                log.info("the mean of steps %s, dev: %s", close, describe(averaged))
                if averaged[key] <= best[key]:
                    return close, averaged
            self.task.model.load_state_dict(self.run.checkpoints.weights(steps[0]))
        return steps, figures
