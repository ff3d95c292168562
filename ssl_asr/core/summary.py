"""The result of a training run."""

from pydantic import BaseModel


class Summary(BaseModel):
    """What a finished run reports, and writes to `summary.json`."""

    model: str  # the model's folder
    steps: int
    seconds: float
    audio_seconds: float
    resumed_from_step: int  # 0 for an unbroken run
    layers: int
    trained_parameters: int
    masked_share: float
    peak_memory_bytes: int
    dev: dict[str, float]  # the saved model's figures on held-out audio
    dev_seconds: float
    model_steps: list[int]  # the checkpoints whose mean the saved model is
    left_out: list[str]

    def __fspath__(self) -> str:
        """A summary can stand wherever a MODEL is expected."""
        return self.model
