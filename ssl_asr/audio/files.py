"""Measuring and reading audio files."""

import re
from pathlib import Path

import soundfile

from ssl_asr.audio.samples import AudioError, Samples, check_rate, to_mono_16k
from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.core.shards import member_of, open_audio

SUFFIXES = {
    ".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".m4a", ".m4b", ".mp4", ".aac", ".webm", ".mka", ".mkv",
    ".mov", ".avi", ".wma", ".amr", ".3gp", ".aif", ".aiff", ".aifc", ".au", ".caf", ".sph", ".w64", ".rf64", ".ac3",
}  # fmt: skip
LENGTH_TOLERANCE = 0.25  # seconds by which a codec's padding may change a length

_CUT_DATA_CHUNK = re.compile(r"^\s*(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
_STREAMED_SIZE = 0x7FFF0000  # a program that writes to a pipe states about this size, or more


def _open(path: Path) -> soundfile.SoundFile | None:
    """None where the file is for FFmpeg."""
    if not (member := member_of(path)) and not path.is_file():
        raise AudioError("does not exist" if not path.exists() else "is not a file")
    if not member and not path.stat().st_size:
        raise AudioError("is empty")
    # libsndfile only guesses the length of an MP3 that has no header, and stops reading there.
    if path.suffix.lower() == ".mp3":
        return None
    try:
        return soundfile.SoundFile(open_audio(path) if member else bytes(path))
    except OSError as error:
        raise AudioError(f"cannot be read ({error.strerror or error})") from None
    except (soundfile.LibsndfileError, TypeError):  # TypeError: headerless .raw
        return None


def measure(path: Path) -> float:
    """The length in seconds, after the checks that need no decoding of the whole file."""
    if (file := _open(path)) is None:
        from ssl_asr.audio import containers

        return containers.measure(path)
    with file:
        check_rate(file.samplerate)
        if _is_truncated(file):
            raise AudioError("is truncated")
        seconds: float = file.frames / file.samplerate
        may_hold_nan = file.subtype in ("FLOAT", "DOUBLE")
    if may_hold_nan:
        verify(path, 0.0, seconds)
    return seconds


def _is_truncated(file: soundfile.SoundFile) -> bool:
    if cut := _CUT_DATA_CHUNK.search(file.extra_info):
        return int(cut[2]) + 1024 < int(cut[1]) < _STREAMED_SIZE
    if file.format == "OGG":
        # Live recorders leave the last page unmarked, but whole.
        return "lacks an end-of-stream bit" in file.extra_info and "Junk after the last page" in file.extra_info
    if file.format == "FLAC" and file.frames:
        try:
            file.seek(file.frames - 1)
        except soundfile.LibsndfileError:
            return True
    return False


def verify(path: Path, start: float, duration: float) -> None:
    """Decodes a span of any length, to find damage inside it."""
    window = 300
    for offset in range(0, int(duration) + 1, window):
        if duration > offset:
            read(path, start + offset, min(window, duration - offset))


def count_channels(path: Path) -> int:
    if (file := _open(path)) is None:
        from ssl_asr.audio import containers

        return containers.count_channels(path)
    with file:
        return int(file.channels)


def read(path: Path, start: float, duration: float, channel: int | None = None) -> Samples:
    """A span as 16 kHz mono, decoding little else."""
    if (file := _open(path)) is None:
        from ssl_asr.audio import containers

        samples, rate = containers.decode(path, start, duration)
    else:
        with file:
            rate = file.samplerate
            try:
                if first := round(start * rate):
                    file.seek(first) if file.seekable() else file.read(first, "float32")
                samples = file.read(round(duration * rate), "float32", always_2d=True)
            except soundfile.LibsndfileError as error:
                raise AudioError(f"is damaged ({error.error_string})") from None
    mono = to_mono_16k(samples, rate, channel)
    if len(mono) / SAMPLE_RATE < duration - LENGTH_TOLERANCE:
        raise AudioError(f"is damaged: its audio stops at {start + len(mono) / SAMPLE_RATE:.1f} s")
    return mono
