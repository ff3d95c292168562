"""Making log-mel spectra sound like another voice through another microphone."""

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from ssl_asr.config.settings import Settings
from ssl_asr.core.frames import Frames, Pool
from ssl_asr.encoders.spectra import mel_corners
from ssl_asr.nn.random import host_generator

_RIPPLES = 6  # cosines over the bands, which make up a smooth random curve
ANOTHER_VOICE = {"warp": 0.12, "colour": 0.3}  # the settings that the commands choose


class DistortionConfig(Settings):
    """Drawn anew for each utterance in training. Only the `log_mel` front end can do this."""

    warp: float = Field(0.0, ge=0, le=0.5)  # frequencies move by up to this share, as with another vocal tract
    colour: NonNegativeFloat = 0.0  # smooth changes to each band's level and range
    hidden_bands: NonNegativeInt = 0  # up to this many in a row are blanked

    def __bool__(self) -> bool:
        return bool(self.warp or self.colour or self.hidden_bands)


def distorted(spectra: Frames, config: DistortionConfig, pool: Pool) -> Frames:
    if not config:
        return spectra
    packing, bands, generator = pool.utterances(spectra.packing), spectra.values.shape[1], host_generator()
    maps = packing.send(np.stack([_random_map(config, bands, generator) for _ in packing.lengths]).astype(np.float32))
    return spectra.with_values(packing.unpad(maps[:, -1:].baddbmm(packing.pad(spectra.values), maps[:, :-1])))


def _random_map(config: DistortionConfig, bands: int, generator: np.random.Generator) -> NDArray[np.float64]:
    """[bands + 1, bands]: a matrix, and in the last row what is added."""
    numbers, hertz = np.arange(bands), mel_corners(bands)[1:-1]
    shift, tilt = generator.uniform(-config.warp, config.warp, 2)
    sources = np.interp(hertz * np.exp(shift + tilt * np.linspace(-0.5, 0.5, bands)), hertz, numbers)
    ripples = np.cos(np.pi / bands * np.outer(np.arange(_RIPPLES), numbers + 0.5)) * (2 / bands) ** 0.5
    gain, offset = config.colour * generator.normal(size=(2, _RIPPLES)) @ ripples
    mapping = np.vstack([(1 - abs(numbers[:, None] - sources)).clip(min=0) * (1 + gain).clip(min=0.2), offset])
    hidden = generator.integers(min(config.hidden_bands, bands) + 1)
    mapping[:, generator.integers(bands - hidden + 1) :][:, :hidden] = 0
    return mapping
