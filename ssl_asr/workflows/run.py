"""`run`: the whole ladder, inside a time budget."""

import time
from pathlib import Path

from ssl_asr.checkpoints.lineage import UNKNOWN, lineage_of
from ssl_asr.checkpoints.locate import locate
from ssl_asr.config.recipes import Overrides
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike, Paths, each_path
from ssl_asr.core.log import log
from ssl_asr.core.summary import Ladder
from ssl_asr.workflows.ladder import Climb
from ssl_asr.workflows.ladder_folder import Inputs, LadderFolder
from ssl_asr.workflows.request import absolute
from ssl_asr.workflows.sharding import join_processes, on_first_process

_MULTILINGUAL, _ITS_LICENCE = "facebook/wav2vec2-xls-r-300m", "apache-2.0"
_SCRATCH = "scratch"


def run(
    *,
    train: Paths,
    out: PathLike,
    minutes: float,
    audio: Paths = (),
    text: Paths = (),
    dev: PathLike | None = None,
    test: PathLike | None = None,
    from_: PathLike | None = None,
    pretrain: bool | None = None,
    language: str | None = None,
    seed: int = 0,
    overrides: Overrides = (),
    started: float | None = None,
) -> Ladder:
    """Pretrains, fine-tunes, adds a language model, labels `audio` and trains a student, as far as each helps on `dev`.

    `from_` is by default a multilingual encoder, and `scratch` stands for random weights. `pretrain` is by default
    decided by the budget. `overrides` are for fine-tuning. The same call again goes on where this one stopped.
    """
    started = time.monotonic() if started is None else started
    if not 0 < minutes < 1e6:
        raise UserError(f"minutes: expected a number above 0, not {minutes}")
    if not each_path(train):
        raise UserError("no transcripts: give --train")
    if pretrain and not each_path(audio):
        raise UserError("pretrain: that needs --audio")
    inputs = Inputs(
        **{
            name: list(map(absolute, each_path(paths)))
            for name, paths in {"train": train, "audio": audio, "text": text}.items()
        },
        dev=absolute(dev),
        test=absolute(test),
        encoder=None if from_ == _SCRATCH else absolute(from_) or _MULTILINGUAL,
        pretrain=pretrain,
        language=language,
        seed=seed,
        overrides=[overrides] if isinstance(overrides, str) else overrides,
    )
    join_processes()
    with LadderFolder(Path(out).expanduser(), inputs, minutes, started) as folder:
        if not folder.ladder.model:
            folder.clock.add(-on_first_process(lambda: _fetch(inputs.encoder, is_default=from_ is None)))
            on_first_process(folder.split_data)
            Climb(folder).to_the_top()
        return folder.ladder


def _fetch(encoder: str | None, is_default: bool) -> float:
    """Says what the run starts from. Returns the seconds of downloading, which are not on the clock."""
    if encoder is None:
        log.info("starting from random weights")
        return 0.0
    if is_default:
        log.info(
            "starting from %s, a multilingual encoder under the licence %s; --from picks another", encoder, _ITS_LICENCE
        )
    started = time.monotonic()
    try:
        terms = lineage_of(locate(encoder)).terms
    except UserError as error:
        raise UserError(f"{error}\nGive --from an encoder, or `--from {_SCRATCH}` for random weights") from None
    for name, licence in terms.items() if not is_default else ():
        log.info("starting from %s%s", name, f", under the licence {licence}" * (licence != UNKNOWN))
    return time.monotonic() - started
