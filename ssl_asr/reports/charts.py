"""Line charts, heat maps and sound, in forms that go inside a page."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import soundfile
from numpy.typing import NDArray
from PIL import Image

from ssl_asr.audio.samples import Samples
from ssl_asr.core.geometry import SAMPLE_RATE

Points = Sequence[tuple[float, float]]

_MOST_POINTS = 160
_INK = np.array([[255, 255, 255], [160, 200, 225], [30, 100, 165], [10, 25, 70]])


@dataclass(frozen=True)
class Axis:
    ticks: list[float]

    @classmethod
    def around(cls, values: Sequence[float]) -> "Axis":
        low, high = min(values), max(values)
        span = (high - low) or abs(high) or 1.0
        unit = 10 ** math.floor(math.log10(span / 4))
        step = next(factor * unit for factor in (1, 2, 5, 10) if factor * unit >= span / 5)
        first = math.floor(low / step)
        return cls([n * step for n in range(first, max(first + 1, math.ceil(high / step)) + 1)])

    def share(self, value: float) -> float:
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


@dataclass(frozen=True)
class Chart:
    title: str
    lines: dict[int, Points]  # by the number of their run
    x: Axis
    y: Axis


def chart(title: str, lines: Mapping[int, Points]) -> Chart | None:
    """A long line is averaged down, which also smooths it."""
    finite = {number: _thinned([p for p in points if math.isfinite(p[1])]) for number, points in lines.items()}
    if not (points := [point for line in finite.values() for point in line]):
        return None
    xs, ys = zip(*points, strict=True)
    return Chart(title, {n: line for n, line in finite.items() if line}, Axis.around([0, *xs]), Axis.around(ys))


def _thinned(points: Points) -> Points:
    if len(points) <= _MOST_POINTS:
        return points
    return [tuple(part.mean(0).tolist()) for part in np.array_split(np.array(points), _MOST_POINTS)]


def heat_map(values: NDArray[np.floating]) -> str:
    """As a data URL. Darker is more."""
    low, high = np.quantile(values, 0.01), max(np.quantile(values, 0.999), values.max() / 4)
    depth = np.nan_to_num((values - low) / (high - low + 1e-12)).clip(0, 1) * (len(_INK) - 1)
    colours = np.stack([np.interp(depth, range(len(_INK)), channel) for channel in _INK.T], axis=-1)
    Image.fromarray(colours.astype(np.uint8)).quantize(48).save(file := io.BytesIO(), "PNG")
    return _data_url("image/png", file)


def sound(samples: Samples) -> str:
    soundfile.write(file := io.BytesIO(), samples.clip(-1, 1), SAMPLE_RATE, format="MP3")
    return _data_url("audio/mpeg", file)


def _data_url(kind: str, file: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
