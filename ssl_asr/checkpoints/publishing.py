"""The folder that goes to the hub: one set of weights, which transformers loads too where it has the architecture."""

import shutil
from pathlib import Path

from ssl_asr.checkpoints import native, transformers_folder
from ssl_asr.checkpoints.layout import BUNDLED, DESCRIPTION, OBJECTIVE_WEIGHTS
from ssl_asr.checkpoints.weights import write_weights
from ssl_asr.core.errors import UserError
from ssl_asr.core.log import log
from ssl_asr.models.model import Model


def stage(model: Model, folder: Path, lm: Path | None) -> bool:
    """Writes a new folder. Returns whether transformers can load it."""
    try:
        transformers_folder.require_exportable(model.config)
    except UserError as reason:
        log.info("only ssl-asr will load this repository (%s)", reason)
        native.save(model, folder)
        exported = False
    else:
        if left_out := transformers_folder.save(model, folder):
            write_weights(left_out, folder / OBJECTIVE_WEIGHTS)
        (folder / DESCRIPTION).write_text(model.description(), encoding="utf-8")
        exported = True
    if lm:
        (folder / BUNDLED).mkdir()
        for file in lm.iterdir():
            if file.suffix in (".json", ".safetensors"):
                shutil.copyfile(file, folder / BUNDLED / file.name)
    return exported
