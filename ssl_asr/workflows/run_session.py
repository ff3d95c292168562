"""What every training command does around the loop."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self

from ssl_asr.checkpoints.native import write_model
from ssl_asr.config.recipes import Request, flatten
from ssl_asr.core.errors import TrainingError, UserError
from ssl_asr.core.files import PathLike, atomically
from ssl_asr.core.log import log
from ssl_asr.core.summary import Summary
from ssl_asr.core.task import Task
from ssl_asr.nn.device import Precision, choose_precision, precision_fault, steady_memory
from ssl_asr.training.announcement import announce
from ssl_asr.training.budget import Clock
from ssl_asr.training.config import LoopConfig, may_change_on_resume
from ssl_asr.training.feed import Feed
from ssl_asr.training.journal import check_trackers
from ssl_asr.training.loop import Outcome, Trainer
from ssl_asr.training.passes import seed_everything
from ssl_asr.training.processes import on_main, start_accelerator
from ssl_asr.training.run_folder import Identity, RunFolder
from ssl_asr.training.signals import SAVE, Signals
from ssl_asr.training.tally import means
from ssl_asr.workflows.report import report
from ssl_asr.workflows.sharding import mention_idle_gpus

_DEFAULT_MINUTES = 30
_REPORTED_SECONDS = 60.0  # of dev; `report` takes more
_BUDGET = ("steps", "minutes")


class RunSession[Config: LoopConfig]:
    """One command's work on a run folder.

    `config` starts as the request over the defaults. A new run then adds its automatic choices with `choose`;
    a resumed one has read them back.
    """

    def __init__(
        self, command: str, kind: type[Config], request: Request, out: PathLike, started: float | None
    ) -> None:
        self.clock = Clock(started)
        self.kind, self.request = kind, request
        self.config = request.resolve(kind)  # a mistyped key fails before anything slow
        check_trackers(self.config.trackers)
        self.accelerator = start_accelerator()
        self.device = self.accelerator.device
        if fault := precision_fault(self.config.precision, self.device, training=True):
            raise UserError(f"precision: {fault}")
        mention_idle_gpus()
        self.run = RunFolder(Path(out).expanduser())
        self.identity = Identity(command=command, request=request.values)
        self.chosen: dict[str, Any] = {}
        self._exit = ExitStack()
        self._locked = False

    def __enter__(self) -> Self:
        steady_memory()
        with self._exit:  # releases the lock if this fails
            self._exit.enter_context(Signals(SAVE))  # while preparing there is nothing to save, nor a reason to die
            stored = on_main(self.accelerator, self._open)
            self.resumed = stored is not None
            self._stored_budget = [(stored or {}).get(key) for key in _BUDGET]
            self.chosen = {key: value for key, value in (stored or {}).items() if not may_change_on_resume(key)}
            if precision_fault(self.chosen.get("precision", "auto"), self.device, training=True):
                del self.chosen["precision"]  # the run has moved to another kind of machine
            self.choose({})
            self.choose({} if self.config.steps or self.config.minutes else {"minutes": _DEFAULT_MINUTES})
            if stored:  # it may have been lowered to fit the device
                self.config = self.config.changed(batch=self.config.batch.changed(seconds=stored["batch.seconds"]))
            seed_everything(self.config.seed)
            self._exit = self._exit.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._exit.close()

    def _open(self) -> dict[str, Any] | None:
        self.run.check(self.identity)
        if not self.run.checkpoints.steps():
            return None
        self._lock()
        return self.run.stored_settings()

    def _lock(self) -> None:
        if not self._locked:
            self._exit.enter_context(self.run.locked())
            self._locked = True

    def choose(self, settings: Mapping[str, Any]) -> Config:
        """Adds automatic choices. What the user or the recipe set stays."""
        self.chosen |= flatten(settings)
        self.config = self.request.resolve(self.kind, self.chosen)
        return self.config

    def settle_precision(self, wanted: Precision, width: int) -> Precision:
        precision = choose_precision(wanted, self.device, width, training=True)
        self.chosen["precision"], self.config = precision, self.config.changed(precision=precision)
        return precision

    @property
    def last_checkpoint(self) -> Path:
        return self.run.checkpoints.path(self.run.checkpoints.steps()[-1])

    def finished(self, digest: str) -> Summary | None:
        """Checks that the data is this run's. Returns the run's summary if there is nothing left to do."""
        self.identity.data = digest
        on_main(self.accelerator, partial(self.run.check, self.identity))
        if not (summary := on_main(self.accelerator, self.run.summary)):
            return None
        steps, minutes = self.config.steps, self.config.minutes
        spent = summary.steps >= steps if steps else summary.seconds >= 60 * (minutes or 0)
        if not spent and [steps, minutes] != self._stored_budget:
            return None
        log.info("%s is complete; a larger --steps or --minutes would take it further", self.run.path)
        return summary

    def run_loop(self, task: Task, feed: Feed, layers: int, width: int, notes: Callable[[], dict[str, str]]) -> Outcome:
        """`notes` are more files for the run folder, by name."""
        announce(self.config, task, layers, width, self.accelerator.num_processes, self.device.type)
        on_main(self.accelerator, lambda: self._begin(task, notes()))
        try:
            return Trainer(task, feed, self.config, self.run, self.accelerator, self.clock).train()
        except TrainingError:
            on_main(self.accelerator, partial(self._report, _REPORTED_SECONDS))  # its curves show what went wrong
            raise

    def _report(self, seconds: float) -> None:
        try:
            report(self.run.path, max_seconds=seconds)
        except UserError as error:
            log.warning("the run has no report: %s", error)

    def _begin(self, task: Task, notes: Mapping[str, str]) -> None:
        weights = sum(parameter.nbytes for parameter in task.parameters())
        whole = weights + 2 * 4 * task.trained_parameters  # with Adam's two moments
        best = self.config.validation.average if task.select_by else 0
        self.run.checkpoints.require_space((self.config.checkpoint.keep + 1) * whole + (best + 1) * weights)
        self._lock()
        self.run.check(self.identity)  # another command may have come first
        self.run.begin(self.identity, self.config, notes)

    def finish(self, task: Task, outcome: Outcome, add_files: Callable[[Path], object], **facts: Any) -> Summary:
        """Saves the model, with what `add_files` puts into its folder. `facts` are for the summary."""

        def save() -> Summary:
            with atomically(self.run.staged_model) as partial:
                write_model(partial, task.description(), outcome.weights)
                add_files(partial)
            state = outcome.state
            summary = Summary(
                model=str(self.run.model),
                steps=state.step,
                seconds=round(self.clock.seconds, 1),
                audio_seconds=round(state.audio_seconds, 1),
                resumed_from_step=outcome.resumed_from_step,
                trained_parameters=task.trained_parameters,
                masked_share=means(state.sums).get("masked_share", 0.0),
                peak_memory_bytes=state.peak_memory_bytes,
                dev=outcome.dev,
                model_steps=outcome.model_steps,
                **facts,
            )
            self.run.finish(summary)
            self._report(min(_REPORTED_SECONDS, self.config.validation.max_seconds))
            return summary

        return on_main(self.accelerator, save)
