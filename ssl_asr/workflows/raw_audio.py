"""Keeping pretraining to the speech in raw recordings."""

from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ssl_asr.audio.pauses import CuttingConfig
from ssl_asr.core.errors import UserError
from ssl_asr.core.log import log, progress_bar, spoken_duration
from ssl_asr.data.speech import find_speech
from ssl_asr.data.splits import cut_evenly
from ssl_asr.data.table import Table
from ssl_asr.training.processes import on_main
from ssl_asr.workflows.pretrain_settings import PretrainConfig
from ssl_asr.workflows.session import Session

_CUTTING = CuttingConfig(min_pause=1.0, max_seconds=40)
_STRETCH_SECONDS = 600  # recordings are searched in stretches of this length, in a fixed random order
_FEWEST_SECONDS = 3600


def only_speech(session: Session[PretrainConfig], table: Table) -> Table:
    """Utterances stay as they are. Recordings give way to their speech, as much as the run can use."""
    config = session.config
    if not (is_raw := table.durations > config.raw_from_seconds).any():
        return table
    stretches, enough = cut_evenly(table.take(is_raw), _STRETCH_SECONDS), max(_FEWEST_SECONDS, config.planned_seconds)
    found = on_main(session.accelerator, partial(_search, stretches, enough, session.run.path))
    speech = stretches.take(found[:, 0].astype(int))
    speech.rows["start"], speech.rows["duration"] = found[:, 1:].T
    if not (kept := Table.joined([table.take(~is_raw), speech])):
        raise UserError(
            f"no speech was found in {spoken_duration(table.seconds)} of audio, such as {table[0].audio}. "
            "Is it silence, noise or music? "
            f"To train on it as it is, set raw_from_seconds={table.durations.max() + 1:.0f}"
        )
    return kept


def _search(stretches: Table, enough: float, folder: Path) -> NDArray[np.float64]:
    """[spans, 3]: the row of each one's stretch, its start and its duration."""
    order, spans, heard, kept = np.random.default_rng(0).permutation(len(stretches)), [], 0.0, 0.0
    searching, total = find_speech((stretches[row] for row in order), _CUTTING, folder), stretches.seconds
    with closing(searching), progress_bar("finding speech") as show:
        for row, searched in zip(order, searching, strict=True):
            if searched.problem:
                log.warning("%s; that part is left out", searched.problem)
            spans += [(row, *span) for span in searched.spans]
            heard, kept = heard + searched.recording.duration, kept + sum(duration for _, duration in searched.spans)
            if kept >= enough:
                break
            show(max(kept / enough, heard / total), "")
    rest = f"; that is enough for this run, so {spoken_duration(total - heard)} more stay unused" * (total - heard > 1)
    log.info("found %s of speech in %s of recordings%s", spoken_duration(kept), spoken_duration(heard), rest)
    return np.array(sorted(spans)).reshape(-1, 3)
