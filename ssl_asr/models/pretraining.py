"""The task of pretraining: an encoder and an objective."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ssl_asr.core.errors import TrainingError
from ssl_asr.core.frames import Frames
from ssl_asr.core.log import log
from ssl_asr.core.task import Batch, Loss, ParameterGroup, Ratio
from ssl_asr.models.interference import Interference
from ssl_asr.models.model import Model, ModelTask
from ssl_asr.objectives.interface import Objective

_COLLAPSED_RANK = 3.0
_COLLAPSED_VARIATION = 1e-3
_VARIES_FROM_STEP = 100  # a deep encoder first learns how common each target is, and its output is then nearly constant


def effective_rank(values: Tensor) -> Tensor:
    """How many directions the rows really vary in: the exponential of their singular values' entropy."""
    centred = values.double() - values.double().mean(0)
    singular = torch.linalg.eigvalsh((centred.T @ centred).nan_to_num(0, 0, 0)).clamp(min=0).sqrt()
    rank: Tensor = torch.special.entr(singular / singular.sum().clamp(min=1e-30)).sum().exp()
    return rank


def variation(frames: Frames) -> Tensor:
    """The share of the frames' energy that changes within an utterance. Rank is blind to how small that is."""
    exact = frames.with_values(frames.values.float())
    return exact.centred().square().sum() / exact.values.square().sum().clamp(min=1e-30)


class Pretraining(ModelTask):
    def __init__(
        self,
        model: Model,
        new_parts: tuple[str, ...] = (),
        encoder_delay: float = 0.0,
        interference: Interference | None = None,
    ) -> None:
        """Until `encoder_delay` of the run has passed, only the `new_parts` of the model learn."""
        super().__init__(model)
        self.new_parts = new_parts
        self.encoder_delay = encoder_delay
        self.interference = interference

    @property
    def objective(self) -> Objective:
        assert self.model.objective is not None
        return self.model.objective

    def forward(self, batch: Batch, progress: float) -> Loss:
        if self.interference:
            batch = replace(batch, augmented=self.interference(batch.waveforms))
        loss: Loss = self.objective(self.model.encoder, batch, progress)[0]
        return loss

    def validate(self, batch: Batch) -> dict[str, Ratio]:
        loss, frames = self.objective(self.model.encoder, batch, 1.0)
        rows = len(frames.values)
        return {
            "loss": Ratio(loss.total, loss.count),
            "accuracy": loss.statistics["accuracy"],
            "perplexity": loss.statistics["perplexity"],
            "rank": Ratio(effective_rank(frames.values) * rows, rows),
            "variation": Ratio(variation(frames) * rows, rows),
        }

    def parameter_groups(self) -> Iterator[ParameterGroup]:
        named = dict(self.model.named_parameters())
        yield ParameterGroup(
            [p for name, p in named.items() if not name.startswith(self.new_parts)], 1, self.encoder_delay
        )
        # Random parts can take the rate of a run from scratch, five times that of a continued one.
        yield ParameterGroup([p for name, p in named.items() if name.startswith(self.new_parts)], rate_scale=5)

    def diagnose(self, history: Sequence[Mapping[str, float]]) -> None:
        latest = history[-1]
        if len(history) == 1:
            return
        if cause := self._collapse(latest):
            # Runs do recover from a dip, so it takes two in a row, or one at the end.
            if latest["progress"] >= 1 or (len(history) > 2 and self._collapse(history[-2])):
                raise TrainingError(f"stopped at step {latest['step']:.0f}, because {cause}.")
            log.warning("%s. The run stops if the next validation shows the same.", cause)
        elif (
            latest["progress"] >= 0.3
            and latest["step"] >= 200
            and latest["accuracy"] < 2 * self.objective.chance(latest)
        ):
            log.warning("held-out accuracy is still that of a guess; try another optimizer.lr or larger updates")

    def _collapse(self, figures: Mapping[str, float]) -> str | None:
        if cause := self.objective.collapse(figures):
            return cause
        constant = figures["variation"] < _COLLAPSED_VARIATION and figures["step"] >= _VARIES_FROM_STEP
        if constant or figures["rank"] < _COLLAPSED_RANK:
            return (
                f"the representations have collapsed: their effective rank is {figures['rank']:.1f}, and "
                f"{figures['variation']:.2%} of their energy varies. Lower optimizer.lr or lengthen optimizer.warmup"
            )
        return None
