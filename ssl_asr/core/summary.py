"""The results of the commands that fill a folder."""

from typing import Any

from pydantic import BaseModel, computed_field

LADDER = "ladder.json"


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


class LanguageSummary(BaseModel):
    """What `lm train` reports."""

    model: str  # the language model's folder
    kind: str
    units: str
    ngrams: list[int] = []  # how many of each order
    steps: int = 0
    sentences: int
    words: int
    distinct_words: int
    unspellable_words: int  # they were left out, as were the reserved sentences
    reserved_sentences: int
    held_out_words: int
    unknown_share: float  # of those
    perplexity: float  # for each unit of the held-out text, without unknown ones
    seconds: float

    def __fspath__(self) -> str:
        """It can stand wherever an LM is expected."""
        return self.model


class TuningSummary(BaseModel):
    """What `lm tune` reports. The rates are dev scores, in percent."""

    weights: dict[str, dict[str, float]]  # for each language model
    stored: list[str]
    wer: float
    cer: float
    wer_without: float
    cer_without: float
    words: int
    seconds: float


class Segmentation(BaseModel):
    """What `segment` reports."""

    manifest: str
    recordings: int
    audio_seconds: float
    segments: int = 0
    kept_seconds: float = 0.0
    without_speech: list[str] = []  # the ids of those recordings
    problems: list[str] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def dropped_seconds(self) -> float:
        return max(0.0, self.audio_seconds - self.kept_seconds)

    def __fspath__(self) -> str:
        """It can stand wherever DATA is expected."""
        return self.manifest


class Labelling(BaseModel):
    """What `pseudolabel` reports."""

    manifest: str
    teachers: str
    audio_seconds: float
    held_out_seconds: float  # of dev and test sets, which were not labelled
    utterances: int
    kept_seconds: float
    dropped: dict[str, int]  # how many utterances, for each reason
    problems: list[str]

    def __fspath__(self) -> str:
        """It can stand wherever DATA is expected."""
        return self.manifest


class Streaming(BaseModel):
    """What `stream` reports. Times are in seconds."""

    text: str
    audio_seconds: float
    seconds: float  # of computing
    lookahead: float
    delay: float | None  # the median, from where the model ends a word until that is final; computing included
    delay_95: float | None


class Rung(BaseModel):
    name: str = ""
    seconds: float = 0.0
    wer: float | None = None  # on dev
    cer: float | None = None
    speed: float = 0.0  # of recognition, in seconds of audio per second
    kept: bool = False
    skipped: bool = False
    note: str = ""

    @property
    def outcome(self) -> str:
        return ": ".join(filter(None, ["skipped" if self.skipped else "kept" if self.kept else "dropped", self.note]))


class Ladder(BaseModel):
    """What `run` reports, and writes to `ladder.json`."""

    model: str = ""  # its folder, once the run has finished
    chosen: str = ""  # the rung that it comes from
    seconds: float = 0.0
    rungs: list[Rung] = []
    runs: list[str] = []  # the folders of its training runs
    test: dict[str, Any] | None = None

    def __fspath__(self) -> str:
        """It can stand wherever a MODEL is expected."""
        return self.model


class Publication(BaseModel):
    """What `publish` reports."""

    url: str | None  # none after a dry run
    folder: str | None
    public: bool
    files: list[str]
