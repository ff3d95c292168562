"""What `pretrain` and `finetune` both do around the loop."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ssl_asr.checkpoints import native
from ssl_asr.checkpoints.layout import SEEN, Seen
from ssl_asr.checkpoints.lineage import LINEAGE, Lineage, Stage, lineage_of, merged
from ssl_asr.checkpoints.locate import load_model, locate
from ssl_asr.core.errors import UserError
from ssl_asr.core.log import log
from ssl_asr.core.machine import usable_cores
from ssl_asr.core.summary import Summary
from ssl_asr.core.task import Batch
from ssl_asr.data.checks import Splitter
from ssl_asr.data.loading import Loader
from ssl_asr.data.manifest import format_manifest
from ssl_asr.data.sampling import Sampler
from ssl_asr.data.splits import sample_seconds
from ssl_asr.data.table import NO_SPEAKER
from ssl_asr.encoders.encoder import Encoder
from ssl_asr.models.model import Model, ModelTask
from ssl_asr.nn.device import kernels_for
from ssl_asr.nn.fusing import CompilingKernels
from ssl_asr.nn.kernels import use_kernels
from ssl_asr.training.budget import forward_speed
from ssl_asr.training.config import TrainingConfig
from ssl_asr.training.memory import fit_batch_seconds
from ssl_asr.training.parallel import wants_shards
from ssl_asr.training.processes import from_every_process, on_main
from ssl_asr.training.speech_feed import SpeechFeed
from ssl_asr.workflows.datasets import Split
from ssl_asr.workflows.run_session import RunSession

_COMPILE_FROM_STEPS, _COMPILE_FROM_MINUTES = 2000, 10


class Session[Config: TrainingConfig](RunSession[Config]):
    """For a run on audio."""

    _inherited = Lineage()

    def starting_model(self) -> Model | None:
        """The run's last checkpoint, or else the model of `--from`, if any."""
        if self.resumed:
            self._inherited = lineage_of(self.last_checkpoint)
            return native.load(self.last_checkpoint)
        if self.config.source is None:
            return None
        started = time.monotonic()
        folder = locate(self.config.source, self.config.language)
        self.clock.add(started - time.monotonic())  # downloads are not on the clock
        self._inherited = lineage_of(folder)
        return load_model(folder, self.config.language)

    def prepare(self, encoder: Encoder) -> Encoder:
        """Moves it to the device, and settles the precision and the kernels."""
        config, width = self.config, encoder.config.width
        precision = self.settle_precision(config.precision, width)
        long_run = (config.steps or 0) >= _COMPILE_FROM_STEPS or (config.minutes or 0) >= _COMPILE_FROM_MINUTES
        compiling = self.device.type == "cuda" and (long_run if config.compile is None else config.compile)
        kernels = CompilingKernels() if compiling else kernels_for(precision, self.device, width)
        if kernels.need_compiling:
            log.info("the first step will compile for this CPU; that is needed only once")
        use_kernels(encoder, kernels)
        return encoder.to(self.device)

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
    ) -> SpeechFeed:
        geometry, dev = encoder.geometry, sample_seconds(split.dev, self.config.validation.max_seconds)
        sampler = Sampler(split.train, self.config.seed, geometry.stride, crop_seconds, speeds, split.shares)
        return SpeechFeed(
            sampler, Loader(split.train, geometry, min_frames, units), Loader(dev, geometry, min_frames, units)
        )

    def train(self, task: ModelTask, split: Split, data: SpeechFeed, seen: Callable[[], Seen] | None = None) -> Summary:
        encoder = task.to(self.device).model.encoder
        encoder.dropout, encoder.recompute_blocks = self.config.dropout, self.config.gradient_checkpointing
        encoder.distort_with(self.config.distortion)
        if not self.resumed:
            self.choose({"encoder": encoder.config.model_dump(mode="json")})
            # A CPU that runs out of memory is killed, with no error to catch; shards need less than this would try.
            if self.device.type == "cuda" and not wants_shards(self.accelerator):
                self._fit_batches(task, data)
        layers, width = encoder.config.layers, encoder.config.width
        lineage = self._inherited.model_copy(update={"terms": merged(self._inherited.terms, split.terms)})
        outcome = self.run_loop(task, data, layers, width, partial(_notes, split, lineage))

        def add_records(folder: Path) -> None:
            whole = lineage.model_copy(update={"stages": [*lineage.stages, self._stage(split, outcome.state.step)]})
            (folder / LINEAGE).write_text(whole.model_dump_json(indent=2), encoding="utf-8")
            if seen:
                (folder / SEEN).write_text(seen().model_dump_json())

        problems = [*split.problems, *data.train.problems.values(), *data.dev.problems.values()]
        dev_seconds, left_out = round(data.dev.utterances.seconds, 1), list(map(str, problems))
        return self.finish(task, outcome, add_records, layers=layers, dev_seconds=dev_seconds, left_out=left_out)

    def _stage(self, split: Split, steps: int) -> Stage:
        return Stage(
            command=self.identity.command,
            audio_seconds=round(split.train.seconds, 1),
            model_labelled_seconds=round(split.taught_seconds, 1),
            speakers=len(np.setdiff1d(split.train.rows["speaker"], [NO_SPEAKER])),
            languages=[self.config.language] if self.config.language else list(split.languages),
            steps=steps,
            seconds=round(self.clock.seconds, 1),
            device=torch.cuda.get_device_name() if self.device.type == "cuda" else f"CPU of {usable_cores()} cores",
            processes=self.accelerator.num_processes,
        )

    def _fit_batches(self, task: ModelTask, data: SpeechFeed) -> None:
        def heaviest(seconds: float) -> Batch:
            return data.train.batch(data.sampler.heaviest_batch(seconds))

        seconds = min(self.config.batch.seconds, self.config.batch.update_seconds)
        fitting = min(from_every_process(fit_batch_seconds(task, heaviest, seconds, self.config.precision)))
        self.config = self.config.changed(batch=self.config.batch.changed(seconds=fitting))


def _notes(split: Split, lineage: Lineage) -> dict[str, str]:
    notes = {"dev.jsonl": format_manifest(list(split.dev)), LINEAGE: lineage.model_dump_json(indent=2)}
    if split.problems:
        notes["left_out.txt"] = "".join(f"{problem}\n" for problem in split.problems)
    return notes
