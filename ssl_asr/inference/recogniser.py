"""A fine-tuned model, ready to transcribe."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Unpack

import numpy as np
import torch
from torch import nn

from ssl_asr.audio.samples import AudioError, Samples
from ssl_asr.core.errors import UserError
from ssl_asr.core.frames import Frames, send
from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.core.log import log
from ssl_asr.decoding.search import Search, SearchOptions
from ssl_asr.inference.cutting import Cutting
from ssl_asr.inference.guidance import Guidance
from ssl_asr.inference.seams import between, find_seam
from ssl_asr.inference.sources import Source
from ssl_asr.inference.stream import Stream
from ssl_asr.inference.transcriber import Part, Progress, Transcriber, is_invented
from ssl_asr.inference.transcript import Transcript
from ssl_asr.models.model import Model, Recognised
from ssl_asr.nn.chunks import Past
from ssl_asr.nn.device import HALF_TYPES, autocast, choose_precision, fastest_float, kernels_for
from ssl_asr.nn.kernels import StridedConvolution, use_kernels
from ssl_asr.nn.overlap import one_ahead

_SHORT_JOB_SECONDS = 120.0
_WORDLESS_SECONDS = 0.1  # so little holds no word, though it may hold a phone
_SENTENCE_SECONDS = 5.0  # a model that was trained on less cannot tell where one word ends and the next begins
_CHUNKS_AT_ONCE = 32  # where a stream's audio is all there


class Recogniser(Transcriber):
    def __init__(
        self, model: Model, precision: str = "auto", language: str | None = None, **search: Unpack[SearchOptions]
    ) -> None:
        """Takes the model over: it moves to the device, and its matrices to the precision."""
        assert model.head is not None
        assert model.config.vocabulary is not None
        wordless = 0.0 if model.config.vocabulary.kind == "tokens" else _WORDLESS_SECONDS
        super().__init__(Cutting.after_training_on(model.config.trained_seconds), model.encoder.geometry, wordless)
        self.search = Search.from_options(search, model.config.search)
        self._own_search, self._beam_is_given = self.search, search.get("beam") is not None
        if fault := model.head.search_fault(self.search):
            raise UserError(fault)
        self.languages = model.config.languages
        if language and self.languages and language.lower() not in self.languages:
            raise UserError(f"language: the model knows {', '.join(self.languages)}, and not {language!r}")
        self._language = language.lower() if language and self.languages else None
        self.model, self.encoder = model.to(self.device).eval().requires_grad_(False), model.encoder
        self.vocabulary, self.normaliser = model.config.vocabulary, model.config.normaliser
        self.precision = choose_precision(precision, self.device, self.encoder.config.width, training=False)
        self._kernels = kernels_for(self.precision, self.device, self.encoder.config.width, weights_are_final=True)
        # Compiling takes longer than a short job does in floating point.
        self._seconds_before_compiling = _SHORT_JOB_SECONDS * (precision == "auto" and self._kernels.need_compiling)
        self._computing_in = fastest_float(self.device)
        if self.precision.startswith("int") and not self._kernels.need_compiling:
            self._warm_up(0.0)

    def _warm_up(self, seconds: float) -> None:
        """A first frame rounds the weights."""
        self._prepare(seconds)
        self.encode_samples([np.zeros(self.encoder.geometry.window, np.float32)])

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

    def stream(self, sample_rate: int = SAMPLE_RATE) -> Stream:
        """A session that takes audio as it arrives. Several can share one recogniser."""
        if not self.encoder.config.streaming:
            raise UserError("this model hears whole utterances; to stream, fine-tune it with --streaming")
        if self.guidance.second or self.search.nbest > 1:
            raise UserError("a stream has one hypothesis, so it takes neither nbest nor a model that only rescores")
        self._warm_up(math.inf)  # nobody wants to wait for a compiler in mid-sentence
        return Stream(self.model, self.encode_samples, self.search, self.guidance.first, sample_rate)

    def transcribe_each(self, sources: Sequence[Source], progress: Progress = float) -> Iterator[Transcript]:
        done = 0.0

        def after_the_others(seconds: float) -> None:
            progress(done + seconds)

        for streamed, some in groupby(sources, self._is_streamed):
            for group in [[one] for one in some] if streamed else [list(some)]:
                if streamed:
                    yield self._through_stream(group[0], after_the_others)
                else:
                    yield from super().transcribe_each(group, after_the_others)
                done += sum(source.seconds for source in group)

    def _is_streamed(self, source: Source) -> bool:
        """A streaming model needs no cuts. A wider search does, and is better off with those at pauses."""
        greedy = self.search.width == 1 and not (self.guidance.first or self.guidance.second)
        streams = self.encoder.config.streaming and self.cutting.longest_piece >= _SENTENCE_SECONDS
        return bool(streams and greedy and source.seconds > self.cutting.longest_whole)

    def _through_stream(self, source: Source, progress: Progress) -> Transcript:
        self._prepare(source.seconds)
        stream = Stream(self.model, self.encode_samples, self.search, None, SAMPLE_RATE, _CHUNKS_AT_ONCE)
        transcript = Transcript.of(source)
        try:
            for block in source.blocks():
                transcript.words += stream.feed(block).final
                progress(stream.seconds)
        except AudioError as error:
            transcript.error = source.describe(str(error))
        transcript.words += stream.finish().final
        return transcript.finished()

    def _hear(self, batches: Iterable[list[Part]], seconds: float) -> Iterator[list[Part]]:
        self._prepare(seconds)
        for batch, frames in one_ahead(self._encode_words, batches, self.device):
            if frames:
                # Several hypotheses may spell one text, so n-best draws on the whole beam.
                found = self.search_frames(frames, self.search.nbest > 1)
                for part, recognised in zip(self._with_words(batch), found, strict=True):
                    self._add(part, recognised, frames.stride / SAMPLE_RATE)
            yield batch

    @torch.inference_mode()
    def encode_samples(self, waveforms: Sequence[Samples], past: Past | None = None) -> Frames:
        sent = [send(torch.from_numpy(samples), self.device) for samples in waveforms]
        with autocast(self._computing_in, self.device):
            return self.model.read(self.encoder.encode(sent, past))

    def _encode_words(self, batch: Sequence[Part]) -> Frames | None:
        return (
            self.encode_samples([part.piece.samples for part in parts]) if (parts := self._with_words(batch)) else None
        )

    def encode_each(self, sources: Sequence[Source]) -> Iterator[tuple[list[Part], Frames | None]]:
        """Batches of pieces that do not overlap. Without frames there are no words: it is silent, or unreadable."""
        self._prepare(sum(source.seconds for source in sources))
        for batch in self._batches(sources, replace(self.cutting, may_overlap=False)):
            for _, some in groupby(batch, self._may_hold_words):
                parts = list(some)
                yield parts, self._encode_words(parts)

    @torch.inference_mode()
    def label_scores(self, frames: Frames) -> Frames:
        """The log-probabilities of its CTC layer."""
        assert self.model.ctc is not None
        frames, count = frames.with_values(frames.values.float()), len(frames.packing.lengths)
        return self.model.ctc.log_probs(
            self.model.tagger(frames, [self._language] * count)[0] if self.model.tagger else frames
        )

    @torch.inference_mode()
    def search_frames(self, frames: Frames, several: bool) -> list[Recognised]:
        """With `several`, each has as many hypotheses as the beam."""
        first, second = self.guidance.first, self.guidance.second
        search = self.search.changed(nbest=self.search.width) if several or second else self.search
        found = self.model.recognise(frames, search, self._language, first)
        return [one._replace(hypotheses=second.rescored(one.hypotheses, first)) for one in found] if second else found

    def _add(self, part: Part, found: Recognised, frame_seconds: float) -> None:
        (transcript, piece), hypotheses = part, found.hypotheses
        first, last = (transcript.seam - piece.offset) / frame_seconds, math.inf
        if piece.overlap:
            shared = (piece.seconds - piece.overlap) / frame_seconds, piece.seconds / frame_seconds
            last = find_seam(hypotheses[0], self.vocabulary, *shared)
            transcript.seam = piece.offset + last * frame_seconds
        if first > 0 or piece.overlap:
            hypotheses = [between(one, first, last) for one in hypotheses]
        readings = [(self.model.words(one, piece.offset), one.score) for one in hypotheses]
        if is_invented(readings[0][0], part):
            readings = [([], 0.0)]
        transcript.add_piece(readings, self.search.nbest, found.language)
