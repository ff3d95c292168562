"""What comes before each iteration of HuBERT: features, k-means, and a unit for every frame."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from ssl_asr.checkpoints import native
from ssl_asr.checkpoints.weights import read_weights, write_weights
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import atomically
from ssl_asr.core.frames import Frames
from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.core.log import list_problems, log, progress_bar, spoken_duration
from ssl_asr.core.machine import usable_cores
from ssl_asr.core.task import Units
from ssl_asr.data.loading import Loader
from ssl_asr.data.sampling import fill_batches
from ssl_asr.data.splits import sample_rows
from ssl_asr.data.units import UnitStore
from ssl_asr.encoders.spectra import cepstra
from ssl_asr.nn import kmeans
from ssl_asr.nn.device import autocast, choose_precision, kernels_for
from ssl_asr.nn.kernels import use_kernels
from ssl_asr.objectives.hubert import Hubert, Iteration
from ssl_asr.training.config import TrainingConfig
from ssl_asr.training.processes import on_every_process, on_main

_SAMPLE_SHARE, _SAMPLE_SECONDS = 0.1, (300, 36_000)  # of the audio that k-means sees
_FRAMES_PER_CLUSTER = 200  # the most that it keeps of those


class _Describer:
    """Gives the features that are clustered, one for each of the encoder's frames."""

    def __init__(self, checkpoint: Path, layer: int, config: TrainingConfig, device: torch.device) -> None:
        self.config, self.device, self.teacher = config, device, None
        wanted = "fp32" if config.precision == "fp32" else "auto"
        self.precision = choose_precision(wanted, device, config.encoder.width, training=False)
        if layer:
            self.teacher = native.load(checkpoint).encoder.requires_grad_(False)
            self.teacher.keep_lower_layers(layer)
            use_kernels(self.teacher.to(device), kernels_for(self.precision, device, config.encoder.width, True))

    def __call__(self, loader: Loader, rows: Iterable[int]) -> Iterator[tuple[int, Tensor]]:
        batches = fill_batches(loader.whole_clips(rows), self.config.batch.seconds)
        for found, batch in loader.in_order(batches, threads=usable_cores()):
            yield from zip(found, self._features(batch.to(self.device).waveforms).split(), strict=True)

    @torch.no_grad()
    def _features(self, waveforms: list[Tensor]) -> Frames:
        if self.teacher is None:
            return cepstra(waveforms, self.config.encoder.front_end.geometry)
        with autocast(self.precision, self.device):
            encoded = self.teacher.encode(waveforms)
        # What stays the same through an utterance is its speaker and its microphone.
        return encoded.output.with_values(encoded.hidden_states[-1].float()).standardised()


@dataclass(frozen=True)
class Labelling:
    """The stages of a HuBERT run. All that is finished is in `folder`, and is not done again."""

    objective: Hubert
    train: Loader
    dev: Loader
    folder: Path
    config: TrainingConfig
    accelerator: Accelerator

    @property
    def starts(self) -> list[float]:
        return [iteration.start for iteration in self.objective.config.iterations]

    def prepare(self, stage: int, checkpoint: Path) -> None:
        iteration, folder = self.objective.config.iterations[stage], self.folder / f"iteration-{stage + 1}"
        loaders, accelerator = {"train": self.train, "dev": self.dev}, self.accelerator
        stores = {name: UnitStore(folder / name, one.utterances, one.geometry) for name, one in loaders.items()}
        missing = on_main(
            accelerator,
            lambda: [(name, part) for name, store in stores.items() for part in store.parts if not store.has(part)],
        )
        if missing:
            source = f"layer {iteration.layer}" if iteration.layer else "cepstra"
            audio = spoken_duration(self.train.utterances.seconds)
            log.info("iteration %d: labelling %s with %d clusters of %s", stage + 1, audio, iteration.clusters, source)
            self.train.units = self.dev.units = None
            describe = _Describer(checkpoint, iteration.layer, self.config, accelerator.device)
            centroids = on_main(accelerator, partial(self._centroids, describe, iteration, folder)).to(
                accelerator.device
            )
            own = missing[accelerator.process_index :: accelerator.num_processes]

            def label() -> None:
                with progress_bar("labelling") as show:
                    for done, (name, part) in enumerate(own, 1):
                        described = describe(loaders[name], stores[name].rows(part))
                        stores[name].write(part, ((row, _units(frames, centroids)) for row, frames in described))
                        show(done / len(own), "")

            on_every_process(label)
        self.train.units, self.dev.units = stores.values()
        self.objective.iteration = stage

    def _centroids(self, describe: _Describer, iteration: Iteration, folder: Path) -> Tensor:
        if (path := folder / "centroids.safetensors").exists():
            return read_weights(path)["centroids"]
        table, generator = self.train.utterances, torch.Generator().manual_seed(self.config.seed)
        rows = sample_rows(table, float(np.clip(_SAMPLE_SHARE * table.seconds, *_SAMPLE_SECONDS)))
        frames = table.durations[rows].sum() * SAMPLE_RATE / self.train.geometry.stride
        blocks = (features for _, features in describe(self.train, rows.tolist()))
        if not (kept := list(kmeans.draw_rows(blocks, _FRAMES_PER_CLUSTER * iteration.clusters / frames, generator))):
            raise UserError(f"no audio can be read:\n{list_problems(list(self.train.problems.values()))}")
        centroids = kmeans.fit_centroids(torch.cat(kept), iteration.clusters, generator).cpu()
        with atomically(path) as unfinished:
            write_weights({"centroids": centroids}, unfinished)
        return centroids


def _units(features: Tensor, centroids: Tensor) -> Units:
    return kmeans.nearest(features, centroids).to(torch.int16).numpy(force=True)
