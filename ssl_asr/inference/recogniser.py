"""A fine-tuned model, ready to transcribe."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, overload

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ssl_asr.audio.samples import AudioError, Samples
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike
from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.core.log import progress_bar
from ssl_asr.data.checks import length_fault
from ssl_asr.decoding.greedy import Word, to_words
from ssl_asr.inference.sources import Source, sources_of
from ssl_asr.models.model import Model
from ssl_asr.nn.convolution import StridedConvolution
from ssl_asr.nn.device import DTYPES, autocast, choose_precision, default_device, keep_freed_memory

Array = NDArray[Any] | Tensor


@dataclass
class Transcript:
    id: str
    words: list[Word] = field(default_factory=list)
    seconds: float = 0.0  # of audio
    error: str | None = None  # why the input could not be transcribed; there are then no words

    @property
    def text(self) -> str:
        return " ".join(word.word for word in self.words)

    def __str__(self) -> str:
        return self.text


class _Piece(NamedTuple):
    transcript: Transcript
    offset: float
    samples: Samples


class Recogniser:
    def __init__(self, model: Model, precision: str = "auto") -> None:
        """Takes the model over: it moves to the device, and its matrices to the precision."""
        assert model.head is not None
        assert model.config.vocabulary is not None
        keep_freed_memory()
        self.device = default_device()
        self.precision = choose_precision(precision, self.device)
        self.encoder, self.head = model.to(self.device).eval().encoder, model.head
        self.vocabulary, self.normaliser = model.config.vocabulary, model.config.normaliser
        self._batch_samples = SAMPLE_RATE * (20 if self.device.type == "cpu" else 400)
        # Cast once, not on each call. The first convolution stays, since its norm's statistics come from it.
        first = next(module for module in self.encoder.modules() if isinstance(module, StridedConvolution))
        for module in self.encoder.modules():
            if isinstance(module, nn.Linear | StridedConvolution) and module is not first:
                module.to(DTYPES[self.precision])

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

    def transcribe_each(self, sources: Sequence[Source], show_progress: bool = False) -> Iterator[Transcript]:
        """In order, each as soon as it is whole."""
        if not show_progress:
            yield from self._transcripts(sources)
            return
        with progress_bar("transcribing") as show:
            for count, transcript in enumerate(self._transcripts(sources), 1):
                show(count / len(sources), "")
                yield transcript

    def _transcripts(self, sources: Iterable[Source]) -> Iterator[Transcript]:
        current = None
        for batch in self._batches(sources):
            self._recognise([piece for piece in batch if len(piece.samples)])
            for piece in batch:
                if current is not None and current is not piece.transcript:
                    yield _finished(current)
                current = piece.transcript
        if current is not None:
            yield _finished(current)

    def _batches(self, sources: Iterable[Source]) -> Iterator[list[_Piece]]:
        batch: list[_Piece] = []
        size = 0
        for source in sources:
            for piece in self._pieces(source):
                batch.append(piece)
                size += len(piece.samples)
                if size >= self._batch_samples:
                    yield batch
                    batch, size = [], 0
        yield batch

    def _pieces(self, source: Source) -> Iterator[_Piece]:
        """At least one; an empty one where the source fails."""
        transcript = Transcript(source.id, error=source.error)
        try:
            if not source.error:
                for offset, samples in source.pieces():
                    if fault := length_fault(len(samples) / SAMPLE_RATE, self.encoder.geometry):
                        raise AudioError(fault)
                    transcript.seconds = offset + len(samples) / SAMPLE_RATE
                    yield _Piece(transcript, offset, samples)
        except AudioError as error:
            transcript.error = source.describe(str(error))
        if transcript.error:
            yield _Piece(transcript, 0.0, np.empty(0, np.float32))

    @torch.inference_mode()
    def _recognise(self, pieces: Sequence[_Piece]) -> None:
        if not pieces:
            return
        waveforms = [torch.tensor(piece.samples).to(self.device, non_blocking=True) for piece in pieces]
        with autocast(self.precision, self.device):
            frames = self.encoder.encode(waveforms).output
            hypotheses = self.head.decode(frames)
        for piece, hypothesis in zip(pieces, hypotheses, strict=True):
            piece.transcript.words += to_words(hypothesis, self.vocabulary, frames.stride / SAMPLE_RATE, piece.offset)


def _finished(transcript: Transcript) -> Transcript:
    if transcript.error:
        transcript.words, transcript.seconds = [], 0.0
    return transcript
