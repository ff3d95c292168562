"""Made-up sentences in a synthetic voice, for the demo."""

import random
from collections.abc import Callable
from itertools import product

import numpy as np

from ssl_asr.audio.samples import Samples, to_mono_16k
from ssl_asr.core.errors import UserError
from ssl_asr.core.hub import download

_VOICES = "rhasspy/piper-voices"
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"  # trained on LJ Speech, which is in the public domain
_SLOTS = (
    ("bring", "take", "send", "show", "give"),
    ("me", "us", "them", "her"),
    ("two", "three", "four", "five", "six", "seven", "nine", "ten"),
    ("red", "green", "blue", "yellow", "black", "white", "small", "large"),
    ("books", "apples", "boxes", "letters", "candles", "chairs", "flowers", "maps"),
    ("today", "tomorrow", "tonight", "again", "please", "now"),
)


def sentences() -> list[str]:
    """All that the grammar allows, each once, in a fixed random order."""
    every = [" ".join(words) for words in product(*_SLOTS)]
    random.Random(0).shuffle(every)
    return every


def load_voice() -> Callable[[str], Samples]:
    """A Piper voice from the hub, as a function from text to speech."""
    try:
        from piper_tts import PiperVoice
    except ImportError:
        raise UserError("the demo needs a speech synthesiser: pip install piper-tts (the `demo` extra)") from None
    voice = PiperVoice.load(download(_VOICES, [f"{_VOICE}*"], "the hub did not give the demo's voice") / _VOICE)

    def speak(text: str) -> Samples:
        chunks = [chunk.audio_float_array for chunk in voice.synthesize(f"{text}.")]
        return to_mono_16k(0.9 * np.concatenate(chunks)[:, None], voice.config.sample_rate)

    return speak
