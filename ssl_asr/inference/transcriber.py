"""What every recogniser does around its model: reading, cutting, batching, and putting transcripts together."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from statistics import fmean
from typing import NamedTuple, overload

import numpy as np
from torch import Tensor

from ssl_asr.audio.activity import has_voice
from ssl_asr.audio.levels import is_steady, levels_of
from ssl_asr.audio.samples import AudioError
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike
from ssl_asr.core.geometry import SAMPLE_RATE, FrameGeometry
from ssl_asr.data.checks import length_fault
from ssl_asr.data.workers import default_workers, prefetch
from ssl_asr.decoding.hypotheses import Word
from ssl_asr.inference.cutting import Cutting, Piece
from ssl_asr.inference.guidance import Guidance
from ssl_asr.inference.sources import Array, Source, sources_of
from ssl_asr.inference.transcript import Transcript
from ssl_asr.nn.device import default_device, steady_memory
from ssl_asr.text.normaliser import Normaliser

Progress = Callable[[float], object]  # it is given the seconds of audio that are done

_FILES_AHEAD = 8  # for each reader, so that they go on while a batch is decoded
_SURE = 0.95  # words of this mean confidence need no second opinion
_SHORTEST_DOUBTED_SECONDS = 2.0  # the voice detector misses some single words


class Part(NamedTuple):
    """A piece, with the transcript that its words go into."""

    transcript: Transcript
    piece: Piece


class Transcriber(ABC):
    normaliser: Normaliser
    languages: Sequence[str] = ()  # that it can name
    guidance = Guidance()

    def __init__(self, cutting: Cutting, geometry: FrameGeometry, wordless_seconds: float) -> None:
        steady_memory()
        self.cutting, self.device = cutting, default_device()
        self._geometry, self._wordless_seconds = geometry, wordless_seconds
        self._batch_seconds = 20.0 if self.device.type == "cpu" else 400.0

    @abstractmethod
    def _hear(self, batches: Iterable[list[Part]], seconds: float) -> Iterator[list[Part]]:
        """Each batch, once its words are in its transcripts. They last `seconds` in all."""

    @overload
    def transcribe(self, audio: PathLike | Array, sample_rate: int = ...) -> Transcript: ...  # type: ignore[overload-overlap]
    @overload
    def transcribe(self, audio: Iterable[PathLike | Array], sample_rate: int = ...) -> list[Transcript]: ...
    def transcribe(
        self, audio: PathLike | Array | Iterable[PathLike | Array], sample_rate: int = SAMPLE_RATE
    ) -> Transcript | list[Transcript]:
        """A transcript for one file or array; a list for a list of files, arrays, folders and manifests.

        `sample_rate` is that of the arrays. One bad input raises `UserError`; in a list it gets an `error`.
        """
        if not isinstance(audio, str | os.PathLike | np.ndarray | Tensor):
            return list(self.transcribe_each(sources_of(audio, sample_rate)))
        sources = sources_of([audio], sample_rate)
        if len(sources) != 1:
            raise UserError(f"{audio} holds {len(sources)} utterances; pass it in a list to get a list of transcripts")
        (transcript,) = self.transcribe_each(sources)
        if transcript.error:
            raise UserError(transcript.error)
        return transcript

    def transcribe_each(self, sources: Sequence[Source], progress: Progress = float) -> Iterator[Transcript]:
        """In order, each as soon as it is whole."""
        current, done = None, 0.0
        for batch in self._hear(self._batches(sources, self.cutting), sum(source.seconds for source in sources)):
            for transcript, piece in batch:
                if current is not None and current is not transcript:
                    done += current.seconds
                    yield current.finished()
                current = transcript
                progress(done + piece.end)
        if current is not None:
            yield current.finished()

    def _batches(self, sources: Iterable[Source], cutting: Cutting) -> Iterator[list[Part]]:
        def read_ahead(source: Source) -> Iterable[Part]:
            parts = self._parts(source, cutting)
            return chain([next(parts)], parts)  # the others are read when they are wanted

        batch: list[Part] = []
        seconds = 0.0
        for part in chain.from_iterable(prefetch(read_ahead, sources, default_workers(self.device), _FILES_AHEAD)):
            batch.append(part)
            if (seconds := seconds + self._cost(part.piece)) >= self._batch_seconds:
                yield batch
                batch, seconds = [], 0.0
        yield batch

    def _cost(self, piece: Piece) -> float:
        """The seconds of a batch that it takes."""
        return piece.seconds

    def _parts(self, source: Source, cutting: Cutting) -> Iterator[Part]:
        """At least one; an empty one where the source fails, or is silent."""
        transcript, piece = Transcript.of(source), None
        try:
            if not source.error:
                if fault := length_fault(source.seconds, self._geometry):
                    raise AudioError(fault)
                for piece in cutting.pieces(source):
                    yield Part(transcript, piece)
        except AudioError as error:
            transcript.error = source.describe(str(error))
        if piece is None:
            yield Part(transcript, Piece(0.0, np.empty(0, np.float32)))

    def _with_words(self, parts: Iterable[Part]) -> list[Part]:
        return list(filter(self._may_hold_words, parts))

    def _may_hold_words(self, part: Part) -> bool:
        return len(part.piece.samples) > max(self._wordless_seconds * SAMPLE_RATE, self._geometry.window - 1)


def is_invented(words: Sequence[Word], part: Part, sure: float = _SURE) -> bool:
    """A model finds words in anything. They are dropped where it is unsure, and the voice detector hears nobody."""
    if not words or part.transcript.seconds < _SHORTEST_DOUBTED_SECONDS:
        return False
    doubted = fmean(word.confidence for word in words) < sure or is_steady(levels_of(part.piece.samples))
    return doubted and not has_voice(part.piece.samples)
