"""MP3, M4A, WebM and the other formats that FFmpeg decodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np

from ssl_asr.audio.samples import AudioError, Samples, check_rate
from ssl_asr.core.shards import open_audio

# Plain media only: FFmpeg would otherwise follow a playlist to other files and to the network.
_FORMATS = "mp3,mov,matroska,ogg,aac,asf,amr,wav,avi,flac,caf,ac3,ape,wv,mpegts,nistsphere"
_SETTLING_SECONDS = 0.5  # a decoder needs some packets before its output is right


@contextmanager
def _open(path: Path) -> Iterator[tuple[av.container.InputContainer, av.AudioStream]]:
    try:
        with open_audio(path) as file, av.open(file, "r", container_options={"format_whitelist": _FORMATS}) as media:
            if not media.streams.audio or media.streams.audio[0].codec_context is None:
                raise AudioError("has no audio track")
            check_rate(media.streams.audio[0].codec_context.sample_rate)
            yield media, media.streams.audio[0]
    except (av.FFmpegError, OSError, UnicodeDecodeError) as error:
        raise AudioError(f"is not audio, or is damaged ({getattr(error, 'strerror', error)})") from None


def _first_second(stream: av.AudioStream) -> float:
    return float((stream.start_time or 0) * (stream.time_base or 0))


def measure(path: Path) -> float:
    """Counts the packets, without decoding them, since many headers have no length or only a guess."""
    with _open(path) as (media, stream):
        ends = (p.pts + (p.duration or 0) for p in media.demux(stream) if p.pts is not None)
        seconds = float(max(ends, default=0) * (stream.time_base or 0)) - _first_second(stream)
        # An MP3 has a true length only in the header that also gives its start.
        names = media.format.name.split(",")
        stated = "mov" in names or "matroska" in names or ("mp3" in names and stream.start_time)
        if stated and len(media.streams) == 1 and (promised := (media.duration or 0) / av.time_base) > seconds + 0.25:
            raise AudioError(f"is truncated: {seconds:.1f} s of {promised:.1f} s")
        return seconds


def count_channels(path: Path) -> int:
    with _open(path) as (_, stream):
        return stream.codec_context.channels


def decode(path: Path, start: float, duration: float) -> tuple[Samples, int]:
    """[time, channels], and the sample rate."""
    with _open(path) as (media, stream):
        origin, rate = _first_second(stream), stream.codec_context.sample_rate
        if start > _SETTLING_SECONDS:
            media.seek(round((origin + start - _SETTLING_SECONDS) * av.time_base))
        to_float = av.AudioResampler("fltp", rate=rate)
        pieces: list[Samples] = []
        skip, decoded = round(start * rate), 0
        for frame in media.decode(stream):
            if not pieces and start > _SETTLING_SECONDS:
                skip = max(0, round((origin + start - (frame.time or 0)) * rate))
            pieces += [np.asarray(part.to_ndarray(), np.float32) for part in to_float.resample(frame)]
            decoded += frame.samples
            if decoded >= skip + duration * rate:
                break
        if not pieces:
            raise AudioError("has no samples that can be decoded")
        return np.concatenate(pieces, axis=1).T[skip : skip + round(duration * rate)], rate
