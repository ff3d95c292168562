"""The folder of a `run`: its split of the data, and the rungs that are done."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from ssl_asr.checkpoints.layout import require_known_format
from ssl_asr.config.settings import parse_json_file
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import remove, write_text
from ssl_asr.core.log import log, spoken_duration
from ssl_asr.core.summary import LADDER, Ladder, Rung
from ssl_asr.data.checks import accept
from ssl_asr.data.corpus import NO_TRANSCRIPTS, Utterance, require_human_labels, total_seconds
from ssl_asr.data.manifest import format_manifest
from ssl_asr.data.reading import measured, read_recordings
from ssl_asr.data.recognising import read_corpus
from ssl_asr.data.splits import Reserved, hold_out
from ssl_asr.data.table import Table
from ssl_asr.language.reading import text_files
from ssl_asr.training.budget import Clock
from ssl_asr.training.run_folder import RunFolder
from ssl_asr.workflows.sharding import on_first_process

_DEV_SHARE, _MOST_DEV_SHARE, _ENOUGH_DEV_SECONDS, _MOST_DEV_SECONDS = 0.05, 0.2, 240, 1800
_MOST_BAD_SHARE = 0.1


class Inputs(BaseModel):
    """What makes two commands the same run."""

    train: list[str]
    audio: list[str]
    text: list[str]
    dev: str | None
    test: str | None
    encoder: str | None
    pretrain: bool | None
    language: str | None
    seed: int
    overrides: list[str] | dict[str, Any]


class _Stored(Ladder):
    format_version: Literal[1] = 1
    inputs: Inputs
    budgets: dict[str, float] = Field(default_factory=dict)  # each training run's minutes, which it keeps on resuming


class LadderFolder:
    def __init__(self, path: Path, inputs: Inputs, minutes: float, started: float) -> None:
        self.path, self.inputs, self.clock = path.resolve(), inputs, Clock(started)
        self.train, self.dev, self.test, self.audio = (
            self.path / f"{name}.jsonl" for name in ("train", "dev", "test", "audio")
        )
        self._seconds, self._exit = 60 * minutes, ExitStack()

    def __enter__(self) -> Self:
        self.ladder = on_first_process(self._open)
        self.clock.add(self.ladder.seconds)
        return self

    def __exit__(self, *exception: object) -> None:
        self._exit.close()

    def _open(self) -> _Stored:
        stored = _Stored(inputs=self.inputs)
        if (path := self.path / LADDER).is_file():
            require_known_format(path)
            then, now = dict((stored := parse_json_file(_Stored, path)).inputs), dict(self.inputs)
            changed = "; ".join(f"{key} was {then[key]}, and is now {now[key]}" for key in now if then[key] != now[key])
            if changed and (self.path / "finetune").exists():
                raise UserError(
                    f"{self.path} holds another run: {changed}. Repeat its command, or choose another --out"
                )
            if changed:  # that command stopped at a mistake, before any training
                stored = _Stored(inputs=self.inputs)
                for split in (self.train, self.dev, self.test, self.audio):
                    remove(split)
        elif self.path.is_file() or (
            self.path.exists() and any(not one.name.startswith(".") for one in self.path.iterdir())
        ):
            raise UserError(f"{self.path} already exists and is not a `run`, so it is left alone; choose another --out")
        self._exit.enter_context(RunFolder(self.path).locked())
        return stored

    @property
    def seconds_left(self) -> float:
        """By the first process's clock."""
        return on_first_process(lambda: self._seconds - self.clock.seconds)

    def save(self) -> None:
        on_first_process(lambda: write_text(self.path / LADDER, self.ladder.model_dump_json(indent=2)))

    def budget(self, name: str, seconds: float) -> float:
        """In minutes: those that the rung was given before, if it has been started."""
        minutes = self.ladder.budgets.setdefault(name, round(max(seconds, 1.0) / 60, 2))
        self.save()
        return minutes

    def rung(self, name: str, climb: Callable[[], Rung]) -> Rung:
        """Climbs it, unless that is done. `climb` gives in `seconds` what an earlier command spent on it."""
        if not (rung := next((one for one in self.ladder.rungs if one.name == name), None)):
            log.info("\n== %s, with %s left", name, spoken_duration(max(0.0, self.seconds_left)))
            rung = climb()
            self.clock.add(rung.seconds)
            now = self._seconds - self.seconds_left
            rung.name, rung.seconds, self.ladder.seconds = name, now - self.ladder.seconds, now
            self.ladder.rungs.append(rung)
            self.save()
        return rung

    def split_data(self) -> None:
        """Once, and before anything slow. No rung then trains on dev or test audio."""
        if self.train.exists():
            return
        inputs = self.inputs
        if absent := next((file for file in text_files(inputs.text) if not file.exists()), None):
            raise UserError(f"{absent}: no such file or folder")
        test, dev = (_transcribed([data]) if data else [] for data in (inputs.test, inputs.dev))
        require_human_labels([*test, *dev])
        if len(dev) != len(list(Reserved(test).outside(dev, trim=False))):
            raise UserError(f"{inputs.dev} and {inputs.test} share audio, so that would be no test set")
        train = list(Reserved([*test, *dev]).outside(_transcribed(inputs.train), trim=False))
        if not dev:
            train, dev = _held_out(train)
        recordings, problems = read_recordings(inputs.audio) if inputs.audio else ([], [])
        if inputs.audio:
            accept("--audio", len(recordings), problems, _MOST_BAD_SHARE)
        audio = [
            one._replace(text=None, labelled_by=None, terms=None)
            for one in Reserved([*test, *dev]).outside(recordings, trim=True)
        ]
        write_text(self.path / LADDER, self.ladder.model_dump_json(indent=2))
        for path, utterances in {self.test: test, self.dev: dev, self.audio: audio, self.train: train}.items():
            if utterances:
                log.info("%s: %s in %d entries", path.stem, spoken_duration(total_seconds(utterances)), len(utterances))
                write_text(path, format_manifest(utterances))


def _transcribed(paths: Iterable[str]) -> list[Utterance]:
    found = []
    for data in paths:
        corpus = measured(read_corpus(data, transcribed=True))
        if not (own := [one for one in corpus.utterances if one.text is not None]) and not corpus.problems:
            raise UserError(f"{data}: {NO_TRANSCRIPTS}")
        accept(data, len(own), corpus.problems, _MOST_BAD_SHARE)
        found += own
    return found


def _held_out(utterances: list[Utterance]) -> tuple[list[Utterance], list[Utterance]]:
    """More than `finetune` would, since it also has to tune a language model and to judge the rungs."""
    if len(real := Table.of(one for one in utterances if not one.labelled_by)) < 2:
        raise UserError("--train has too few transcripts by people, outside dev and test, to hold some out")
    wanted = min(_MOST_DEV_SECONDS, max(_DEV_SHARE * real.seconds, _ENOUGH_DEV_SECONDS))
    dev = list(hold_out(real, min(_MOST_DEV_SHARE, wanted / real.seconds))[1])
    return list(Reserved(dev).outside(utterances, trim=False)), dev
