import os

import av
import numpy as np
import pytest
import soundfile
from helpers import read_jsonl

import ssl_asr
from ssl_asr.audio import files
from ssl_asr.audio.samples import AudioError, by_channel, change_speed, to_mono_16k

SECONDS = 6
SOUNDFILE = {"wav": None, "flac": None, "ogg": "VORBIS", "aiff": None}
FFMPEG = {"mp3": "libmp3lame", "m4a": "aac", "webm": "libopus", "opus": "libopus"}


def sweep(rate):
    time = np.arange(SECONDS * rate) / rate
    return (0.4 * np.sin(2 * np.pi * (100 * time + 15 * time**2))).astype(np.float32)


def write(path, rate=48000, **options):
    """In stereo, with the sweep in one channel only."""
    stereo, suffix = np.stack([2 * sweep(rate), 0 * sweep(rate)]), path.suffix[1:]
    if suffix in SOUNDFILE:
        soundfile.write(path, stereo.T, rate, SOUNDFILE[suffix])
        return path
    with av.open(path, "w", options=options) as media:
        stream = media.add_stream(FFMPEG[suffix], rate=rate)
        frame = av.AudioFrame.from_ndarray(stereo, format="fltp", layout="stereo")
        frame.rate, frame.pts = rate, 0
        media.mux(stream.encode(frame) + stream.encode(None))
    return path


@pytest.mark.parametrize("suffix", SOUNDFILE | FFMPEG)
@pytest.mark.parametrize("start", [0, 0.3, 3.5])
def test_a_span_of_any_codec_is_the_right_16_khz_mono(suffix, start, tmp_path):
    path = write(tmp_path / f"a.{suffix}")
    assert files.measure(path) == pytest.approx(SECONDS, abs=0.05)
    samples, expected = files.read(path, start, 2.0), sweep(16000)[round(start * 16000) :][:32000]
    assert samples.shape == expected.shape
    # WebM's times are whole milliseconds, so allow one of shift.
    error = min(np.std(np.roll(samples, shift)[800:-800] - expected[800:-800]) for shift in range(-16, 17))
    assert error < 0.03


@pytest.mark.parametrize("suffix", SOUNDFILE | FFMPEG)
def test_a_truncated_file_is_found_before_it_is_decoded(suffix, tmp_path):
    path = write(tmp_path / f"a.{suffix}")
    os.truncate(path, path.stat().st_size * 3 // 4)
    with pytest.raises(AudioError, match=r"truncated|damaged"):
        files.measure(path)


@pytest.mark.parametrize(("suffix", "options"), [("mp3", {"write_xing": "0"}), ("webm", {"live": "1"})])
def test_a_file_that_states_no_length_is_read_whole(suffix, options, tmp_path):
    path = write(tmp_path / f"a.{suffix}", **options)
    assert len(files.read(path, 0, files.measure(path))) / 16000 == pytest.approx(SECONDS, abs=0.06)


def test_a_wav_written_to_a_pipe_is_not_truncated(tmp_path):
    content = bytearray(write(tmp_path / "a.wav").read_bytes())
    content[4:8] = content[40:44] = b"\xff" * 4
    (tmp_path / "a.wav").write_bytes(content)
    assert files.measure(tmp_path / "a.wav") == SECONDS


def test_a_playlist_is_not_followed(tmp_path):
    write(tmp_path / "other.mp3")
    (tmp_path / "list.mp3").write_text("ffconcat version 1.0\nfile other.mp3\n")
    with pytest.raises(AudioError, match="not audio"):
        files.measure(tmp_path / "list.mp3")


def test_arrays_as_people_hold_them():
    expected = to_mono_16k(by_channel(sweep(44100)), 44100)
    pcm = (sweep(44100) * 32768).astype(np.int16)
    for array in (pcm, np.stack([pcm, pcm]), np.stack([pcm, pcm], axis=1), sweep(44100).astype(float)[None]):
        np.testing.assert_allclose(to_mono_16k(by_channel(array), 44100), expected, atol=1e-4)
    np.testing.assert_allclose(expected[99:-99], sweep(16000)[99:-99], atol=1e-3)


def test_speed_changes_length_and_pitch():
    faster = change_speed(np.sin(2 * np.pi * 1000 * np.arange(17600) / 16000).astype(np.float32), 1.1)
    assert len(faster) == 16000
    assert np.abs(np.fft.rfft(faster)).argmax() == 1100


def test_real_recordings_in_nine_formats(speech, base_960h):
    manifest = speech / "formats/audio.jsonl"
    result = ssl_asr.evaluate(base_960h, manifest)
    assert not result.problems
    assert result.wer < 8
    assert result.audio_seconds == pytest.approx(sum(row["duration"] for row in read_jsonl(manifest)), abs=0.3)
