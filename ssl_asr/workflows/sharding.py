"""Recognition over all the processes of a launcher."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import chain, islice, zip_longest
from pathlib import Path

import torch

from ssl_asr.core.log import log, progress_bar
from ssl_asr.core.machine import is_one_of_several
from ssl_asr.inference.recogniser import Recogniser
from ssl_asr.inference.sources import Source
from ssl_asr.inference.transcript import Transcript

_SOURCES_IN_A_ROUND = 256  # for each process


def mention_idle_gpus() -> None:
    if (count := torch.cuda.device_count()) > 1 and not is_one_of_several():
        ours = "ssl-asr" in Path(sys.argv[0]).name or "ssl_asr" in Path(sys.argv[0]).parent.name
        program = ["-m", "ssl_asr", *sys.argv[1:]] if ours else sys.argv
        command = shlex.join(["accelerate", "launch", "--multi_gpu", "--num_processes", str(count), *program])
        log.info("using one of %d GPUs. To use them all:\n  %s", count, command)


def join_processes() -> None:
    """Comes before a model is loaded, since it picks this process's GPU."""
    mention_idle_gpus()
    if is_one_of_several():
        from ssl_asr.training.processes import start_accelerator  # slow to import

        start_accelerator()


def transcribe_together(recogniser: Recogniser, sources: Sequence[Source], show_progress: bool) -> Iterator[Transcript]:
    """Each source is transcribed by one process. Every process gets all the transcripts, in order."""
    with progress_bar("transcribing") if show_progress else nullcontext() as show:
        each = _in_rounds(recogniser, sources) if is_one_of_several() else recogniser.transcribe_each(sources)
        for count, transcript in enumerate(each, 1):
            if show:
                show(count / len(sources), "")
            yield transcript


def _in_rounds(recogniser: Recogniser, sources: Sequence[Source]) -> Iterator[Transcript]:
    from ssl_asr.training.processes import from_every_process

    own = sources[torch.distributed.get_rank() :: torch.distributed.get_world_size()]
    transcripts = recogniser.transcribe_each(own)
    while any(parts := from_every_process(list(islice(transcripts, _SOURCES_IN_A_ROUND)))):
        yield from filter(None, chain.from_iterable(zip_longest(*parts)))
