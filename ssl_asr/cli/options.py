"""What the commands share."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from pydantic import BaseModel

STARTED = time.monotonic()  # --minutes includes importing torch

Model = Annotated[str, Argument(metavar="MODEL", help="A run folder, a model folder or a hub id.")]
Data = Annotated[Path, Argument(metavar="DATA", help="A manifest, table, corpus folder, annotation or hub dataset.")]
Audio = Annotated[list[Path], Argument(metavar="AUDIO...", help="Audio files, folders or manifests.")]
Run = Annotated[Path, Option(metavar="DIR", help="The run folder. The same command again resumes it.")]
Source = Annotated[
    str | None, Option("--from", metavar="MODEL", help="Start from this model, not from random weights.")
]
Dev = Annotated[Path | None, Option(metavar="DATA", help="Held-out data. By default a share is split off.")]
Exclude = Annotated[
    list[Path] | None, Option(metavar="DATA", help="Keep this audio, such as a test set, out of training.")
]
Recipe = Annotated[str | None, Option(metavar="NAME|FILE", help="A shipped recipe, such as tiny, or a YAML file.")]
Steps = Annotated[int | None, Option(metavar="N", help="Train for this many updates.")]
Minutes = Annotated[float | None, Option(metavar="N", help="Finish within this many minutes of wall clock.")]
Language = Annotated[
    str | None, Option(metavar="CODE", help="Such as tr. It decides letter case, a model's tag and MMS's adapters.")
]
Alphabet = Annotated[str, Option(metavar="CHARS", help="Punctuation that counts as letters.")]
Seed = Annotated[int | None, Option(metavar="N", help="Seeds the weights, the data order, masks and dropout.")]
Precision = Annotated[
    str | None, Option(metavar="auto|fp32|bf16|fp16|int16|int8", help="By default, the device's fastest.")
]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings, such as optimizer.lr=1e-4.")]
Beam = Annotated[int | None, Option(metavar="N", help="The width of the search. By default, the model's own.")]
CtcWeight = Annotated[
    float | None, Option(metavar="W", help="For hybrid and gru: 0 is the decoder alone, 1 is CTC alone.")
]
LengthBonus = Annotated[
    float | None, Option(metavar="B", help="For hybrid and gru: added to the score for each label.")
]
TwoPass = Annotated[
    bool | None, Option("--two-pass/--joint", help="For hybrid and gru: only rescore CTC's best, which is faster.")
]
LM_HELP = "A folder that `lm train` wrote, an ARPA file, or a causal model from the hub."
Lm = Annotated[str | None, Option("--lm", metavar="LM", help=f"{LM_HELP} By default the bundled one; or none.")]
Rescore = Annotated[str | None, Option(metavar="LM", help="A second language model, to rescore what the search found.")]
LmWeight = Annotated[float | None, Option(metavar="W", help="By default what `lm tune` found, or else a cautious one.")]
Hotword = Annotated[list[str] | None, Option(metavar="TEXT", help="A word or phrase to favour. Repeat it for more.")]
HotwordFile = Annotated[Path | None, Option(metavar="FILE", help="More of them, one on each line.")]
HotwordBonus = Annotated[float | None, Option(metavar="B", help="For each letter of a hotword. By default 1.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def show(result: "BaseModel", layout: str, as_json: bool = False) -> None:
    from ssl_asr.core.machine import is_main_process
    from ssl_asr.reports import text

    if is_main_process():
        print(json.dumps(result.model_dump(), ensure_ascii=False) if as_json else getattr(text, layout)(result))
