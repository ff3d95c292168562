"""Recognition over all the processes of a launcher."""

import shlex
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain, islice, zip_longest
from pathlib import Path

import torch

from ssl_asr.core.log import log, progress_bar
from ssl_asr.core.machine import is_one_of_several
from ssl_asr.inference.sources import Source
from ssl_asr.inference.transcriber import Transcriber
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


def on_first_process[Result](action: Callable[[], Result]) -> Result:
    """Every process gets its result, or its message to the user."""
    if not is_one_of_several():
        return action()
    from ssl_asr.training.processes import on_main, start_accelerator

    return on_main(start_accelerator(), action)


def transcribe_together(
    transcriber: Transcriber, sources: Sequence[Source], title: str | None
) -> Generator[Transcript, None, None]:
    """Each source is transcribed by one process. Every process gets all the transcripts, in order.

    With a `title`, a bar shows how much of this process's audio is done.
    """
    several = is_one_of_several()
    own = sources[torch.distributed.get_rank() :: torch.distributed.get_world_size()] if several else sources
    total = sum(source.seconds for source in own) or 1.0
    with progress_bar(title) if title else nullcontext() as show:
        transcripts = transcriber.transcribe_each(own, lambda seconds: show and show(min(1.0, seconds / total), ""))
        yield from _in_rounds(transcripts) if several else transcripts


def _in_rounds(transcripts: Iterator[Transcript]) -> Iterator[Transcript]:
    from ssl_asr.training.processes import from_every_process

    while any(parts := from_every_process(list(islice(transcripts, _SOURCES_IN_A_ROUND)))):
        yield from filter(None, chain.from_iterable(zip_longest(*parts)))
