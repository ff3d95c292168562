"""A fine-tuned model, ready to transcribe."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, Unpack, overload

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ssl_asr.audio.samples import AudioError, Samples
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike
from ssl_asr.core.frames import Frames, send
from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.core.log import log
from ssl_asr.data.checks import length_fault
from ssl_asr.data.workers import default_workers, prefetch
from ssl_asr.decoding.hypotheses import to_words
from ssl_asr.decoding.search import Search, SearchOptions
from ssl_asr.inference.guidance import Guidance
from ssl_asr.inference.sources import Source, sources_of
from ssl_asr.inference.transcript import Transcript
from ssl_asr.models.model import Model, Recognised
from ssl_asr.nn.device import (
    HALF_TYPES,
    autocast,
    choose_precision,
    default_device,
    fastest_float,
    kernels_for,
    steady_memory,
)
from ssl_asr.nn.kernels import StridedConvolution, use_kernels
from ssl_asr.nn.overlap import one_ahead

Array = NDArray[Any] | Tensor

_SHORT_JOB_SECONDS = 120.0
_FILES_AHEAD = 8  # for each reader, so that they go on while a batch is decoded
_WORDLESS_SAMPLES = SAMPLE_RATE // 10  # so few hold no word, though they may hold a phone


class _Piece(NamedTuple):
    transcript: Transcript
    offset: float
    samples: Samples


class Recogniser:
    def __init__(
        self, model: Model, precision: str = "auto", language: str | None = None, **search: Unpack[SearchOptions]
    ) -> None:
        """Takes the model over: it moves to the device, and its matrices to the precision."""
        assert model.head is not None
        assert model.config.vocabulary is not None
        self.search = Search.from_options(search, model.config.search)
        self._own_search, self._beam_is_given = self.search, search.get("beam") is not None
        if fault := model.head.search_fault(self.search):
            raise UserError(fault)
        self.guidance = Guidance()
        self.languages = model.config.languages
        if language and self.languages and language.lower() not in self.languages:
            raise UserError(f"language: the model knows {', '.join(self.languages)}, and not {language!r}")
        self._language = language.lower() if language and self.languages else None
        steady_memory()
        self.device = default_device()
        self.model, self.encoder = model.to(self.device).eval().requires_grad_(False), model.encoder
        self.vocabulary, self.normaliser = model.config.vocabulary, model.config.normaliser
        self.precision = choose_precision(precision, self.device, self.encoder.config.width, training=False)
        self._kernels = kernels_for(self.precision, self.device, self.encoder.config.width, weights_are_final=True)
        # Compiling takes longer than a short job does in floating point.
        self._seconds_before_compiling = _SHORT_JOB_SECONDS * (precision == "auto" and self._kernels.need_compiling)
        self._computing_in = fastest_float(self.device)
        self._batch_samples = SAMPLE_RATE * (20 if self.device.type == "cpu" else 400)
        self._readers = default_workers(self.device)
        if self.precision.startswith("int") and not self._kernels.need_compiling:  # a first frame rounds the weights
            self._prepare(0.0)
            self._encode([_Piece(Transcript(""), 0.0, np.zeros(self.encoder.geometry.window, np.float32))])

    def guide(self, guidance: Guidance) -> None:
        """Unless a beam was asked for, it also widens the search."""
        assert self.model.head is not None
        self.guidance, self.search = guidance, self._own_search
        if (guidance.first or guidance.second) and not self._beam_is_given:
            self.search = self.search.changed(beam=max(self.search.beam, self.model.head.beam_for(guidance.first)))

    def _prepare(self, seconds: float) -> None:
        """Settles how to compute, given that so much more audio is coming."""
        self._seconds_before_compiling -= seconds
        if self._seconds_before_compiling > 0:
            return
        self._computing_in = self.precision
        if self.encoder.projection.kernels is self._kernels:
            return
        if self._kernels.need_compiling:
            log.info("compiling for this CPU; that is needed only once")
        use_kernels(self.encoder, self._kernels)
        if half := HALF_TYPES.get(self.precision):
            # Cast once, not on each call. The first convolution stays, since its norm's statistics come from it.
            first = next((module for module in self.encoder.modules() if isinstance(module, StridedConvolution)), None)
            for module in self.encoder.modules():
                if isinstance(module, nn.Linear | StridedConvolution) and module is not first:
                    module.to(half)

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

    def transcribe_each(self, sources: Sequence[Source]) -> Iterator[Transcript]:
        """In order, each as soon as it is whole."""
        self._prepare(sum(source.seconds for source in sources))
        current = None
        for batch, frames in one_ahead(self._encode_words, self._batches(sources), self.device):
            if frames:
                self._decode(self._with_words(batch), frames)
            for piece in batch:
                if current is not None and current is not piece.transcript:
                    yield current.finished()
                current = piece.transcript
        if current is not None:
            yield current.finished()

    def _batches(self, sources: Iterable[Source]) -> Iterator[list[_Piece]]:
        batch: list[_Piece] = []
        size = 0
        for pieces in prefetch(self._read_ahead, sources, self._readers, _FILES_AHEAD):
            for piece in pieces:
                batch.append(piece)
                size += len(piece.samples)
                if size >= self._batch_samples:
                    yield batch
                    batch, size = [], 0
        yield batch

    def _read_ahead(self, source: Source) -> Iterable[_Piece]:
        """The first piece now, and any others when they are wanted."""
        pieces = self._pieces(source)
        return chain([next(pieces)], pieces)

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

    def _with_words(self, pieces: Iterable[_Piece]) -> list[_Piece]:
        wordless = 0 if self.vocabulary.kind == "tokens" else _WORDLESS_SAMPLES
        return [piece for piece in pieces if len(piece.samples) > wordless]

    @torch.inference_mode()
    def _encode(self, pieces: Sequence[_Piece]) -> Frames:
        waveforms = [send(torch.from_numpy(piece.samples), self.device) for piece in pieces]
        with autocast(self._computing_in, self.device):
            return self.model.read(self.encoder.encode(waveforms))

    def _encode_words(self, batch: Sequence[_Piece]) -> Frames | None:
        return self._encode(pieces) if (pieces := self._with_words(batch)) else None

    def encode_each(self, sources: Sequence[Source]) -> Iterator[tuple[list[str], Frames]]:
        """Batches of pieces, with the ids of their sources."""
        self._prepare(sum(source.seconds for source in sources))
        for pieces in filter(None, map(self._with_words, self._batches(sources))):
            yield [piece.transcript.id for piece in pieces], self._encode(pieces)

    @torch.inference_mode()
    def search_frames(self, frames: Frames, several: bool) -> list[Recognised]:
        """With `several`, each has as many hypotheses as the beam."""
        first, second = self.guidance.first, self.guidance.second
        search = self.search.changed(nbest=self.search.width) if several or second else self.search
        found = self.model.recognise(frames, search, self._language, first)
        return [one._replace(hypotheses=second.rescored(one.hypotheses, first)) for one in found] if second else found

    def _decode(self, pieces: Sequence[_Piece], frames: Frames) -> None:
        # Several hypotheses may spell one text, so n-best draws on the whole beam.
        for piece, found in zip(pieces, self.search_frames(frames, self.search.nbest > 1), strict=True):
            spelled = (
                to_words(one, self.vocabulary, frames.stride / SAMPLE_RATE, piece.offset) for one in found.hypotheses
            )
            readings = list(zip(spelled, (one.score for one in found.hypotheses), strict=True))
            piece.transcript.add_piece(readings, self.search.nbest, found.language)
