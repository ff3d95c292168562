"""Voice activity: how likely each moment is to be speech, by Silero's model."""

from functools import cache
from importlib.metadata import distribution
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ssl_asr.audio.samples import Samples
from ssl_asr.core.geometry import SAMPLE_RATE

#: [frames, 2]: the probability of speech out of 255, and the level in dB above -128.
Activity = NDArray[np.uint8]

FRAME_SAMPLES = 512
FRAME_SECONDS = FRAME_SAMPLES / SAMPLE_RATE
_CONTEXT_SAMPLES = 64  # the model sees this much of the frame before
_FRAMES_IN_A_CALL = 512
_USUAL_PEAK, _MOST_GAIN = 0.25, 100.0
_VOICED_FRAMES, _GLANCE_FRAMES = 3, 48


@cache
def _model() -> Any:
    """Opened by its path: importing `silero_vad` would import torch, and limit it to one thread."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.inter_op_num_threads = options.intra_op_num_threads = 1
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def measure_activity(samples: Samples, frames: int) -> Activity:
    """The samples are cut or padded to that many frames."""
    signal = np.zeros(_CONTEXT_SAMPLES + frames * FRAME_SAMPLES, np.float32)
    signal[_CONTEXT_SAMPLES:][: len(samples)] = (samples - samples.mean())[: frames * FRAME_SAMPLES]
    windows = np.lib.stride_tricks.sliding_window_view(signal, _CONTEXT_SAMPLES + FRAME_SAMPLES)[::FRAME_SAMPLES]
    # The model misses quiet speech, so a quiet recording is turned up.
    peak = np.quantile(np.abs(windows).max(1), 0.95)
    gain = np.float32(np.clip(_USUAL_PEAK / (peak + 1e-9), 1, _MOST_GAIN))
    state = [np.zeros((1, 1, 128), np.float32)] * 2
    probabilities = []
    for first in range(0, frames, _FRAMES_IN_A_CALL):
        inputs = {"input": gain * windows[first : first + _FRAMES_IN_A_CALL], "h": state[0], "c": state[1]}
        found, *state = _model().run(["speech_probs", "hn", "cn"], inputs)
        probabilities.append(found.ravel())
    level = 10 * np.log10(windows.var(1) + 1e-12) + 128
    activity: Activity = np.stack([255 * np.concatenate(probabilities), level], 1).round().clip(0, 255).astype(np.uint8)
    return activity


def has_voice(samples: Samples) -> bool:
    """Anywhere. For speech, a glance at its middle usually settles that."""
    frames = len(samples) // FRAME_SAMPLES
    if frames > 2 * _GLANCE_FRAMES and has_voice(samples[len(samples) // 2 :][: _GLANCE_FRAMES * FRAME_SAMPLES]):
        return True
    if frames < _VOICED_FRAMES or not samples.any():
        return False
    return bool((measure_activity(samples, frames)[:, 0] > 127).sum() >= _VOICED_FRAMES)
