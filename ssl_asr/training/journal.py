"""`metrics.jsonl`, `validation.jsonl` and the trackers."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from accelerate.tracking import LOGGER_TYPE_TO_CLASS, GeneralTracker, get_available_trackers

from ssl_asr.config.recipes import flatten
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import writing
from ssl_asr.training.config import LoopConfig

_SECONDS_BETWEEN_TRACKED_STEPS = 1.0  # trackers flush or send on every call


def check_trackers(names: Sequence[str]) -> None:
    installed = [str(tracker) for tracker in get_available_trackers()]
    for name in names:
        if name not in installed:
            cause = "is not installed" if name in LOGGER_TYPE_TO_CLASS else "is unknown"
            raise UserError(f"trackers: {name} {cause}; Accelerate knows {', '.join(LOGGER_TYPE_TO_CLASS)}")


class Journal:
    """Kept by process 0."""

    def __init__(self, folder: Path, config: LoopConfig, resumed_step: int | None) -> None:
        self._metrics, self._validation = folder / "metrics.jsonl", folder / "validation.jsonl"
        for path in (self._metrics, self._validation):
            _cut_back(path, -1 if resumed_step is None else resumed_step)
        self._trackers = [_start_tracker(name, folder, config, resumed_step) for name in config.trackers]
        self._tracked_at = -math.inf

    def record_step(self, figures: Mapping[str, float]) -> None:
        _append(self._metrics, figures)
        if time.monotonic() - self._tracked_at >= _SECONDS_BETWEEN_TRACKED_STEPS:
            self._tracked_at = time.monotonic()
            self._track("train", figures)

    def record_validation(self, figures: Mapping[str, float]) -> None:
        _append(self._validation, figures)
        self._track("dev", figures)

    def close(self) -> None:
        for tracker in self._trackers:
            tracker.finish()

    def _track(self, section: str, figures: Mapping[str, float]) -> None:
        values = {f"{section}/{name}": value for name, value in figures.items() if name != "step"}
        with writing(self._metrics.parent):
            for tracker in self._trackers:
                tracker.log(values, step=int(figures["step"]))


def _start_tracker(name: str, folder: Path, config: LoopConfig, resumed_step: int | None) -> GeneralTracker:
    kind = LOGGER_TYPE_TO_CLASS[name]
    with writing(folder):
        if name == "tensorboard":  # `purge_step` hides what a killed run logged after its checkpoint
            tracker = kind(name, folder, purge_step=None if resumed_step is None else resumed_step + 1)
            tracker.start()
            return tracker
        tracker = kind("ssl-asr", folder) if kind.requires_logging_directory else kind("ssl-asr")
        tracker.start()
        settings: dict[str, Any] = flatten(config.model_dump(mode="json", by_alias=True, exclude={"data", "source"}))
        tracker.store_init_configuration(settings)
    return tracker


def _append(path: Path, figures: Mapping[str, float]) -> None:
    line = json.dumps({name: value if math.isfinite(value) else None for name, value in figures.items()})
    with writing(path), path.open("a") as file:
        file.write(line + "\n")


def _cut_back(path: Path, step: int) -> None:
    """Drops the lines after `step`, and a line that a kill left unfinished."""
    with writing(path), path.open("a+b") as file:
        file.seek(0)
        whole = takewhile(lambda line: line.endswith(b"\n") and json.loads(line)["step"] <= step, file)
        file.truncate(sum(map(len, whole)))
