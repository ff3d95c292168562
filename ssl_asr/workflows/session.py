"""What `pretrain` and `finetune` both do around the loop."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from ssl_asr.checkpoints import native
from ssl_asr.checkpoints.locate import load_model, locate
from ssl_asr.config.recipes import Request, flatten
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike
from ssl_asr.core.log import log
from ssl_asr.core.summary import Summary
from ssl_asr.core.task import Batch
from ssl_asr.data.checks import Splitter
from ssl_asr.data.loading import Loader
from ssl_asr.data.manifest import format_manifest
from ssl_asr.data.sampling import Sampler
from ssl_asr.data.splits import sample_seconds
from ssl_asr.encoders.encoder import Encoder
from ssl_asr.models.model import Model, ModelTask
from ssl_asr.nn.device import choose_precision, kernels_for, precision_fault, steady_memory
from ssl_asr.nn.fusing import CompilingKernels
from ssl_asr.nn.kernels import use_kernels
from ssl_asr.training.announcement import announce
from ssl_asr.training.budget import Clock, forward_speed
from ssl_asr.training.config import TrainingConfig, may_change_on_resume
from ssl_asr.training.journal import check_trackers
from ssl_asr.training.loop import Data, Outcome, Trainer
from ssl_asr.training.memory import fit_batch_seconds
from ssl_asr.training.parallel import wants_shards
from ssl_asr.training.passes import seed_everything
from ssl_asr.training.processes import from_every_process, on_main, start_accelerator
from ssl_asr.training.run_folder import Identity, RunFolder
from ssl_asr.training.signals import SAVE, Signals
from ssl_asr.workflows.datasets import Split
from ssl_asr.workflows.sharding import mention_idle_gpus

Config = TypeVar("Config", bound=TrainingConfig)

_DEFAULT_MINUTES = 30
_COMPILE_FROM_STEPS, _COMPILE_FROM_MINUTES = 2000, 10
_BUDGET = ("steps", "minutes")


class Session(Generic[Config]):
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

    def starting_model(self) -> Model | None:
        """The run's last checkpoint, or else the model of `--from`, if any."""
        if self.resumed:
            return native.load(self.run.checkpoints.path(self.run.checkpoints.steps()[-1]))
        if self.config.source is None:
            return None
        started = time.monotonic()
        folder = locate(self.config.source, self.config.language)
        self.clock.add(started - time.monotonic())  # downloads are not on the clock
        return load_model(folder, self.config.language)

    def prepare(self, encoder: Encoder) -> Encoder:
        """Moves it to the device, and settles the precision and the kernels."""
        config, width = self.config, encoder.config.width
        precision = choose_precision(config.precision, self.device, width, training=True)
        self.chosen["precision"], self.config = precision, config.changed(precision=precision)
        long_run = (config.steps or 0) >= _COMPILE_FROM_STEPS or (config.minutes or 0) >= _COMPILE_FROM_MINUTES
        compiling = self.device.type == "cuda" and (long_run if config.compile is None else config.compile)
        kernels = CompilingKernels() if compiling else kernels_for(precision, self.device, width)
        if kernels.need_compiling:
            log.info("the first step will compile for this CPU; that is needed only once")
        use_kernels(encoder, kernels)
        return encoder.to(self.device)

    def finished(self, split: Split) -> Summary | None:
        """Checks that the data is this run's. Returns the run's summary if there is nothing left to do."""
        self.identity.data = split.digest
        on_main(self.accelerator, partial(self.run.check, self.identity))
        if not (summary := on_main(self.accelerator, self.run.summary)):
            return None
        steps, minutes = self.config.steps, self.config.minutes
        spent = summary.steps >= steps if steps else summary.seconds >= 60 * (minutes or 0)
        if not spent and [steps, minutes] != self._stored_budget:
            return None
        log.info("%s is complete; a larger --steps or --minutes would take it further", self.run.path)
        return summary

    def planned_audio(self, encoder: Encoder) -> float:
        """About how many seconds of audio the run will train on."""
        if self.config.steps:
            return self.config.steps * self.config.batch.update_seconds
        speed = on_main(self.accelerator, partial(forward_speed, encoder, self.config.precision, self.device))
        planned = 60 * (self.config.minutes or 0) * speed / 3 * int(self.accelerator.num_processes)
        if (update := self.config.batch.update_seconds) > max(200, 2 * planned):
            raise UserError(
                f"batch.update_seconds: one update of {update:g} s of audio would take longer than --minutes allows "
                f"(about {planned:.0f} s in all); lower it, or use a smaller recipe"
            )
        return planned

    def data(
        self,
        encoder: Encoder,
        split: Split,
        min_frames: int = 1,
        crop_seconds: float | None = None,
        speeds: Sequence[float] = (1.0,),
        units: Splitter = str,
    ) -> Data:
        geometry, dev = encoder.geometry, sample_seconds(split.dev, self.config.validation.max_seconds)
        sampler = Sampler(split.train, self.config.seed, geometry.stride, crop_seconds, speeds, split.shares)
        return Data(sampler, Loader(split.train, geometry, min_frames, units), Loader(dev, geometry, min_frames, units))

    def train(
        self, task: ModelTask, split: Split, data: Data, seen: Callable[[], native.Seen] | None = None
    ) -> Summary:
        encoder = task.to(self.device).model.encoder
        encoder.dropout, encoder.recompute_blocks = self.config.dropout, self.config.gradient_checkpointing
        encoder.distort_with(self.config.distortion)
        if not self.resumed:
            self.choose({"encoder": encoder.config.model_dump(mode="json")})
            # A CPU that runs out of memory is killed, with no error to catch; shards need less than this would try.
            if self.device.type == "cuda" and not wants_shards(self.accelerator):
                self._fit_batches(task, data)
        announce(self.config, task, self.accelerator.num_processes, self.device.type)
        on_main(self.accelerator, partial(self._begin, task, split))
        outcome = Trainer(task, data, self.config, self.run, self.accelerator, self.clock).train()
        problems = [*split.problems, *data.train.problems.values(), *data.dev.problems.values()]
        left_out = [str(problem) for problem in problems]
        return on_main(
            self.accelerator, partial(self._finish, task, outcome, data.dev.utterances.seconds, left_out, seen)
        )

    def _fit_batches(self, task: ModelTask, data: Data) -> None:
        def heaviest(seconds: float) -> Batch:
            return data.train.batch(data.sampler.heaviest_batch(seconds))

        seconds = min(self.config.batch.seconds, self.config.batch.update_seconds)
        fitting = min(from_every_process(fit_batch_seconds(task, heaviest, seconds, self.config.precision)))
        self.config = self.config.changed(batch=self.config.batch.changed(seconds=fitting))

    def _begin(self, task: ModelTask, split: Split) -> None:
        weights = sum(parameter.nbytes for parameter in task.parameters())
        whole = weights + 2 * 4 * task.trained_parameters  # with Adam's two moments
        best = self.config.validation.average if task.select_by else 0
        self.run.checkpoints.require_space((self.config.checkpoint.keep + 1) * whole + (best + 1) * weights)
        self._lock()
        self.run.check(self.identity)  # another command may have come first
        notes = {"dev.jsonl": format_manifest(list(split.dev))}
        if split.problems:
            notes["left_out.txt"] = "".join(f"{problem}\n" for problem in split.problems)
        self.run.begin(self.identity, self.config, notes)

    def _finish(
        self,
        task: ModelTask,
        outcome: Outcome,
        dev_seconds: float,
        left_out: list[str],
        seen: Callable[[], native.Seen] | None,
    ) -> Summary:
        native.save(task.model, self.run.staged_model, seen and seen(), outcome.weights)
        state = outcome.state
        masked, frames = state.sums["masked_share"]
        summary = Summary(
            model=str(self.run.model),
            steps=state.step,
            seconds=round(self.clock.seconds, 1),
            audio_seconds=round(state.audio_seconds, 1),
            resumed_from_step=outcome.resumed_from_step,
            layers=self.config.encoder.layers,
            trained_parameters=task.trained_parameters,
            masked_share=masked / frames,
            peak_memory_bytes=state.peak_memory_bytes,
            dev=outcome.dev,
            dev_seconds=round(dev_seconds, 1),
            model_steps=outcome.model_steps,
            left_out=left_out,
        )
        self.run.finish(summary)
        return summary
