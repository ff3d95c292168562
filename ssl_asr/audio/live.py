"""Audio from a pipe, as it arrives."""

import io
import wave
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ssl_asr.audio.samples import MAX_CHANNELS, AudioError

_OTHER_FORMATS = b"fLaC", b"OggS", b"ID3", b"\x1aE\xdf\xa3", b"FORM", b"RF64"
_ADVICE = "pipe 16-bit PCM, raw or as WAV, as `ffmpeg -i INPUT -f wav -` writes it"
_STREAMED_SIZE = 0x7FFF0000  # a program that writes to a pipe states about this size, or none


def read_live(pipe: io.BufferedReader, raw_rate: int) -> tuple[int, Iterator[NDArray[np.int16]]]:
    """The sample rate, and [time, channels] as soon as there is any. Without a WAV header it is raw mono."""
    if (start := pipe.peek(4)).startswith(_OTHER_FORMATS):
        raise AudioError(f"holds a compressed or unknown format; {_ADVICE}")
    if not start.startswith(b"RIFF"):
        return raw_rate, _pieces(pipe, 1, _STREAMED_SIZE)
    try:
        with wave.open(pipe) as header:  # it stops before the first sample
            channels, width, rate, frames, *_ = header.getparams()
    except (wave.Error, EOFError, RuntimeError) as error:
        raise AudioError(f"has a WAV header that cannot be read ({error}); {_ADVICE}") from None
    if width != 2 or channels > MAX_CHANNELS:
        raise AudioError(f"has {channels} channels of {8 * width} bits; {_ADVICE}")
    return rate, _pieces(pipe, channels, frames * width * channels or _STREAMED_SIZE)


def _pieces(pipe: io.BufferedReader, channels: int, size: int) -> Iterator[NDArray[np.int16]]:
    left, rest = size if size < _STREAMED_SIZE else np.inf, b""
    while left and (given := pipe.read1(int(min(left, 2048)))):
        left, rest = left - len(given), rest + given
        whole = len(rest) - len(rest) % (2 * channels)
        yield np.frombuffer(rest[:whole], "<i2").reshape(-1, channels)
        rest = rest[whole:]
