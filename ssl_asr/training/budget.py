"""How far a run can get, and how far it has come: by steps or by the clock."""

import time

import torch

from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.encoders.encoder import Encoder
from ssl_asr.nn.device import Precision, autocast


@torch.no_grad()
def forward_speed(encoder: Encoder, precision: Precision, device: torch.device) -> float:
    """Seconds of audio per second. Training takes about three times as long."""
    count, seconds = 1 if device.type == "cpu" else 16, 5
    waveforms = list(torch.randn(count, seconds * SAMPLE_RATE, device=device))
    encoder.to(device).eval()
    times = []
    for _ in range(3):
        started = time.perf_counter()
        with autocast(precision, device):
            encoder.encode(waveforms).output.values.sum().item()
        times.append(time.perf_counter() - started)
    return count * seconds / min(times)


class Clock:
    """Wall-clock seconds of a run, over all the commands that worked on it."""

    def __init__(self, started: float | None = None) -> None:
        """`started` is by `time.monotonic`."""
        self._origin = time.monotonic() if started is None else started

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._origin

    def add(self, seconds: float) -> None:
        self._origin -= seconds


class StepBudget:
    def __init__(self, steps: int) -> None:
        self.steps = steps

    def resume(self, step: int, progress: float, seconds: float) -> float:
        return min(1.0, step / self.steps)

    def stride(self, step: int, progress: float) -> float:
        return 1 / self.steps

    def wants_validation(self, steps_since: int) -> bool:
        return steps_since >= min(2000, max(50, self.steps // 10))


class TimeBudget:
    def __init__(self, minutes: float, clock: Clock) -> None:
        self.seconds = 60 * minutes
        self.clock = clock

    def resume(self, step: int, progress: float, seconds: float) -> float:
        """A larger budget takes the schedule back."""
        return min(progress, seconds / self.seconds)

    def advance(self, progress: float, step_seconds: float, reserve: float) -> float:
        """Spreads the rest of the schedule over the time that is left, less `reserve` for finishing."""
        left = self.seconds - reserve - self.clock.seconds
        return 1.0 if left < step_seconds else progress + (1 - progress) * step_seconds / (step_seconds + left)

    def stride(self, step: int, progress: float) -> float:
        """About how much progress the next step makes."""
        return min(progress / step, 1 - progress) if step else 0.01

    def wants_validation(self, seconds_since: float, cost: float) -> bool:
        return seconds_since >= max(min(self.seconds / 10, 1800), 25 * cost)
