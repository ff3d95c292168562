"""Words as the audio arrives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import soxr
import torch
from torch import Tensor

from ssl_asr.audio.levels import is_steady, levels_of
from ssl_asr.audio.samples import AudioError, Samples, by_channel, check_rate, to_mono
from ssl_asr.core.errors import UserError
from ssl_asr.core.frames import Frames
from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.decoding.fusion import Fusion
from ssl_asr.decoding.hypotheses import Word
from ssl_asr.decoding.search import Search
from ssl_asr.inference.running_search import RunningSearch
from ssl_asr.inference.sources import Array
from ssl_asr.models.model import Model
from ssl_asr.nn.chunks import Past

_KEPT_SECONDS = 15  # of audio: more than any word waits to be final
_SECONDS_BEFORE_A_WORD = 1.5  # a model may write it that late


@dataclass
class Update:
    final: list[Word] = field(default_factory=list)  # each is given once, and never changes
    partial: list[Word] = field(default_factory=list)  # the present guess at what follows all the final ones


class Stream:
    """Takes audio in pieces of any size. The words, and their times, do not depend on how it is cut."""

    def __init__(
        self,
        model: Model,
        encode: Callable[[Sequence[Samples], Past], Frames],
        search: Search,
        fusion: Fusion | None,
        sample_rate: int,
        chunks_at_once: int = 1,
    ) -> None:
        streaming = model.encoder.config.streaming
        assert streaming is not None
        check_rate(sample_rate)
        self._encode, self._geometry, self._chunk = encode, model.encoder.geometry, streaming.chunk
        self._frames_at_once, self._rate = chunks_at_once * streaming.chunk, sample_rate
        self._resampler = self._new_resampler()
        self._past, self._search = Past(), RunningSearch(model, search, fusion)
        self._waiting = self._recent = np.empty(0, np.float32)
        self._given, self._finished = 0, False

    def _new_resampler(self) -> soxr.ResampleStream:
        return soxr.ResampleStream(self._rate, SAMPLE_RATE, 1)

    @property
    def seconds(self) -> float:
        """Of audio, so far."""
        return self._given / self._rate

    @cached_property
    def lookahead(self) -> float:
        """The most seconds of audio that a sound waits for before it is decoded, in the resampler and the encoder."""
        resampler, step, held = self._new_resampler(), self._rate // 1000, 0.0
        for _ in range(2000):
            resampler.resample_chunk(np.zeros(step, np.float32))
            held = max(held, resampler.delay())
        return (held + self._geometry.samples(self._chunk)) / SAMPLE_RATE

    def feed(self, audio: Array) -> Update:
        """Floats or integer PCM, as [time] or [time, channels]."""
        self._require_open()
        given = audio.numpy(force=True) if isinstance(audio, Tensor) else np.asarray(audio)
        try:
            samples = to_mono(by_channel(given, time_first=True)) if given.size else np.empty(0, np.float32)
        except AudioError as error:
            raise UserError(f"a piece of the stream {error}") from None
        self._given += len(samples)
        self._waiting = np.concatenate([self._waiting, self._resampler.resample_chunk(samples)])
        final = []
        while len(self._waiting) >= self._geometry.samples(self._frames_at_once):
            final += self._step()
        return Update(final, self._audible(self._search.partial))

    def finish(self) -> Update:
        """The last words. They are all final."""
        self._require_open()
        self._finished, final = True, []
        self._waiting = np.concatenate([self._waiting, self._resampler.resample_chunk(self._waiting[:0], last=True)])
        while self._geometry.frames(len(self._waiting)):
            final += self._step()
        return Update(final + self._audible(self._search.partial))

    def _require_open(self) -> None:
        if self._finished:
            raise UserError("this stream is finished; `stream()` starts another")

    @torch.inference_mode()
    def _step(self) -> list[Word]:
        frames = self._encode([self._waiting[: self._geometry.samples(self._frames_at_once)]], self._past)
        used, self._waiting = np.split(self._waiting, [len(frames.values) * frames.stride])
        self._recent = np.concatenate([self._recent[-_KEPT_SECONDS * SAMPLE_RATE :], used])
        return self._audible(self._search.advance(frames))

    def _audible(self, words: list[Word]) -> list[Word]:
        """Without those that a model finds in silence, once its norms have turned the hiss up."""
        kept_from = self._past.frames * self._geometry.stride - len(self._recent)

        def is_silent(word: Word) -> bool:
            first = max(0, round((word.start - _SECONDS_BEFORE_A_WORD) * SAMPLE_RATE) - kept_from)
            last = max(round(word.end * SAMPLE_RATE), self._chunk * self._geometry.stride) - kept_from
            return last > first and is_steady(levels_of(self._recent[first:last]))

        return [word for word in words if not is_silent(word)]
