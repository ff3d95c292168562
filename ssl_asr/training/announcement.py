"""Telling the user what a run is about to do."""

import json

from ssl_asr.config.recipes import flatten
from ssl_asr.core.log import log
from ssl_asr.core.task import Task
from ssl_asr.data.sampling import batches_in_update
from ssl_asr.training.config import LoopConfig


def announce(config: LoopConfig, task: Task, layers: int, width: int, processes: int, device: str) -> None:
    """Prints the settings that differ from the defaults, as overrides."""
    settings, defaults = (flatten(one.model_dump(mode="json", by_alias=True)) for one in (config, type(config)()))
    changed = [
        f"{key}={value if isinstance(value, str) else json.dumps(value, separators=(',', ':'))}"
        for key, value in settings.items()
        if value != defaults.get(key) and not key.startswith(("data.", "encoder."))
    ]
    size = f"{layers} layers of width {width}"
    log.info("training %.1f M parameters in %s, on %d x %s", task.trained_parameters / 1e6, size, processes, device)
    log.info("settings: %s", " ".join(changed))
    if processes > (parts := batches_in_update(config.batch.seconds, config.batch.update_seconds)):
        log.warning("an update has %d batches for %d processes; lower batch.seconds to use them all", parts, processes)
