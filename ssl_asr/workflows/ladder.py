"""The rungs of `run`, and how its time is shared among them."""

import math
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ssl_asr.checkpoints.locate import load_model, locate
from ssl_asr.core.errors import TrainingError, UserError
from ssl_asr.core.files import atomically, remove, write_text
from ssl_asr.core.log import spoken_duration
from ssl_asr.core.machine import process_count
from ssl_asr.core.summary import Rung, Summary
from ssl_asr.data.corpus import Utterance, total_seconds
from ssl_asr.data.manifest import format_manifest
from ssl_asr.data.reading import read_recordings
from ssl_asr.data.splits import Reserved, cut_evenly, sample_seconds
from ssl_asr.data.table import Table
from ssl_asr.nn.device import default_device, fastest_float, release_memory
from ssl_asr.training.budget import forward_speed
from ssl_asr.workflows import lm_bundle, lm_train, lm_tune
from ssl_asr.workflows.evaluate import evaluate
from ssl_asr.workflows.finetune import finetune
from ssl_asr.workflows.ladder_folder import LadderFolder
from ssl_asr.workflows.pretrain import pretrain
from ssl_asr.workflows.pseudolabel import pseudolabel
from ssl_asr.workflows.report import report
from ssl_asr.workflows.sharding import on_first_process

# Shares of the time that is left.
_FOR_TEACHER, _FOR_PRETRAINING, _FOR_LABELLING = 0.22, 0.45, 0.2
_FOR_CLOSING_UNMEASURED = 0.3  # at most, where the first model is also the last, and nothing has been timed
_PRETRAINING_PAYS_FROM = 50 * 3600  # seconds of audio; a few hours change nothing in a public encoder
_FEWEST_UNLABELLED = 0.5  # times the transcribed audio
_SHORTEST_SECONDS, _SPAN_SECONDS = 0.3, 600
_REPORTED_SECONDS = 180.0
_STARTING_SECONDS = 2.0  # to load a model


class Candidate(NamedTuple):
    run: str  # the name of its folder
    lm: str | None
    rung: Rung

    @property
    def badness(self) -> float:
        """Letters tell weak models apart, and those of scripts without spaces."""
        return math.inf if self.rung.wer is None else self.rung.wer + (self.rung.cer or 0.0)


class Climb:
    def __init__(self, folder: LadderFolder) -> None:
        self.folder, self.inputs, self.path = folder, folder.inputs, folder.path
        self._held_out = [path for path in (folder.dev, folder.test) if path.exists()]
        splits = {path: read_recordings([path])[0] for path in (folder.train, *self._held_out)}
        self._seconds = {path: total_seconds(utterances) for path, utterances in splits.items()}
        self._unlabelled = self._find_unlabelled(splits[folder.train])

    def to_the_top(self) -> None:
        folder, encoder, teaches = self.folder, self.inputs.encoder, self._unlabelled is not None
        pretrains = self._decide_on_pretraining()
        seconds = folder.seconds_left * (1 - _FOR_PRETRAINING * pretrains)
        seconds = _FOR_TEACHER * seconds if teaches else (seconds - self._closing_seconds(None)) / (1 + pretrains)
        greedy = self._trained("finetune", "finetune", encoder, seconds, None)
        if pretrains and (again := self._after_pretraining(greedy)).rung.kept:
            greedy, encoder = again, str(self.path / "pretrain")
        best = self._with_lm("language model", greedy, greedy)
        if teaches and folder.rung("pseudolabel", partial(self._label, best)).kept:
            seconds = folder.seconds_left - self._closing_seconds(best)
            student = self._trained("student", "student", encoder, seconds, greedy, taught=True)
            best = self._with_lm("student + language model", student, best)
            student.rung.kept = best.run == student.run
        self._close(best)

    def _find_unlabelled(self, transcribed: list[Utterance]) -> Table | None:
        if not self.folder.audio.exists():
            return None
        spans = Reserved(transcribed).outside(read_recordings([self.folder.audio])[0], trim=True)
        rest = Table.of(one for one in spans if one.duration >= _SHORTEST_SECONDS)
        is_enough = rest.seconds >= _FEWEST_UNLABELLED * self._seconds[self.folder.train]
        return cut_evenly(rest, _SPAN_SECONDS) if is_enough else None

    def _decide_on_pretraining(self) -> bool:
        """The decision is stored as a budget."""
        folder, wanted, has_audio = self.folder, self.inputs.pretrain, self.folder.audio.exists()
        if "pretrain" not in folder.ladder.budgets:
            seconds = _FOR_PRETRAINING * folder.seconds_left
            if wanted is None and has_audio:
                wanted = not self.inputs.encoder or self._pretraining_speed() * seconds >= _PRETRAINING_PAYS_FROM
            folder.ladder.budgets["pretrain"] = seconds / 60 * bool(wanted)
        if not (minutes := folder.ladder.budgets["pretrain"]):
            why = "too little time for it to pay" if has_audio else "no --audio"
            folder.rung(
                "pretrain", lambda: Rung(note="as asked" if self.inputs.pretrain is False else why, skipped=True)
            )
        return bool(minutes)

    def _pretraining_speed(self) -> float:
        def measure() -> float:
            encoder, device = load_model(locate(self.inputs.encoder or "")).encoder, default_device()
            return forward_speed(encoder, fastest_float(device), device)

        return on_first_process(measure) * process_count() / 3

    def _resumed_seconds(self, train: Callable[[], Summary]) -> float:
        """Trains, and returns the time that an earlier command has spent on that."""
        started, summary = time.monotonic(), train()
        release_memory()
        return on_first_process(lambda: max(0.0, summary.seconds - (time.monotonic() - started)))

    def _shared_options(self) -> dict[str, Any]:
        return {"language": self.inputs.language, "seed": self.inputs.seed}

    def _after_pretraining(self, plain: Candidate) -> Candidate:
        """Pretraining is judged by a model that is fine-tuned for as long as `plain` was."""
        folder, out = self.folder, self.path / "pretrain"

        def climb() -> Rung:
            options, minutes = self._shared_options(), folder.ladder.budgets["pretrain"]
            train = partial(pretrain, folder.audio, out, from_=self.inputs.encoder, minutes=minutes, **options)
            try:
                seconds = self._resumed_seconds(train)
            except TrainingError as error:
                return Rung(note=str(error))
            folder.ladder.runs.append(out.name)
            return Rung(seconds=seconds, note="by the next rung")

        rung = folder.rung("pretrain", climb)
        if out.name not in folder.ladder.runs:
            return Candidate(out.name, None, rung)
        seconds = 60 * folder.ladder.budgets["finetune"]
        again = self._trained("finetune after pretrain", "finetune-pretrained", str(out), seconds, plain)
        rung.kept = again.rung.kept
        return again

    def _trained(
        self, name: str, run: str, encoder: str | None, seconds: float, rival: Candidate | None, taught: bool = False
    ) -> Candidate:
        def climb() -> Rung:
            data = [self.folder.train, *[self.path / "labels" / "labels.jsonl"] * taught]
            options, minutes = self._shared_options(), self.folder.budget(run, seconds)
            options |= {"from_": encoder, "dev": self.folder.dev, "overrides": self.inputs.overrides}
            try:
                earlier = self._resumed_seconds(partial(finetune, data, self.path / run, minutes=minutes, **options))
            except TrainingError as error:
                if rival is None:
                    raise
                return Rung(note=str(error))
            self.folder.ladder.runs.append(run)
            return self._judged(run, None, rival).model_copy(update={"seconds": earlier})

        return Candidate(run, None, self.folder.rung(name, climb))

    def _judged(self, run: str, lm: str | None, rival: Candidate | None) -> Rung:
        result = evaluate(self.path / run, self.folder.dev, lm=self.path / lm if lm else None)
        speed = on_first_process(lambda: result.audio_seconds / result.seconds)
        rung = Rung(wer=result.wer, cer=result.cer, speed=speed)
        rung.kept = rival is None or Candidate(run, lm, rung).badness < rival.badness
        if rival:
            wer, cer = result.wer - (rival.rung.wer or 0), result.cer - (rival.rung.cer or 0)
            rung.note = f"WER {wer:+.1f}, CER {cer:+.1f} against {rival.rung.name}"
        return rung

    def _with_lm(self, name: str, plain: Candidate, best: Candidate) -> Candidate:
        """The best of `best`, and of `plain` with and without a language model."""
        best, lm = min(best, plain, key=lambda one: one.badness), f"lm-{plain.run}"

        def make() -> None:
            remove(self.path / lm)  # of a command that was stopped
            model, text = self.path / plain.run, [*map(Path, self.inputs.text), self.folder.train]
            lm_train.train(text, model, self.path / lm, exclude=self._held_out, language=self.inputs.language)
            lm_tune.tune(model, self.path / lm, dev=self.folder.dev)

        def climb() -> Rung:
            try:
                on_first_process(make)
            except UserError as error:
                return Rung(note=str(error).replace(f"{self.path}/", ""), skipped=True)
            return self._judged(plain.run, lm, best)

        rung = self.folder.rung(name, climb) if plain.run in self.folder.ladder.runs else plain.rung
        return Candidate(plain.run, lm, rung) if rung.kept else best

    def _label(self, teacher: Candidate) -> Rung:
        """As much as the time allows."""
        assert self._unlabelled is not None
        chosen, labels = self.path / "labels" / "unlabelled.jsonl", self.path / "labels" / "labels.jsonl"
        seconds = _FOR_LABELLING * max(0.0, self.folder.seconds_left) * teacher.rung.speed
        sample = sample_seconds(self._unlabelled, max(seconds, 60.0))
        on_first_process(lambda: None if chosen.exists() else write_text(chosen, format_manifest(list(sample))))
        lm = self.path / teacher.lm if teacher.lm else None
        result = pseudolabel(self.path / teacher.run, audio=chosen, out=labels, lm=lm, language=self.inputs.language)
        kept, given = map(spoken_duration, (result.kept_seconds, self._unlabelled.seconds))
        return Rung(kept=result.utterances > 0, note=f"{kept} of {given} model-labelled")

    def _closing_seconds(self, best: Candidate | None) -> float:
        """For all that follows the last training: scoring, a language model, the test and the report."""
        if best is None:
            held_out = sum(self._seconds[path] for path in self._held_out)
            return min(_FOR_CLOSING_UNMEASURED * self.folder.seconds_left, 60 + held_out / 2)
        rungs, dev = {one.name: one for one in self.folder.ladder.rungs}, self._seconds[self.folder.dev]
        heard = dev + self._seconds.get(self.folder.test, 0.0) + 3 * min(dev, _REPORTED_SECONDS)
        return 1.25 * (rungs["language model"].seconds + heard / best.rung.speed + 6 * _STARTING_SECONDS)

    def _close(self, best: Candidate) -> None:
        folder, model = self.folder, self.path / "model"

        def put_together() -> None:
            remove(model)
            if best.lm:
                lm_bundle.bundle(self.path / best.run, self.path / best.lm, out=model)
            else:
                with atomically(model) as partial_model:
                    shutil.copytree(self.path / best.run / "model", partial_model)

        on_first_process(put_together)
        if folder.test.exists():
            result = evaluate(model, folder.test)
            folder.ladder.test = result.model_dump(include={"wer", "cer", "wer_interval", "cer_interval", "split"})
        folder.ladder.chosen = best.rung.name
        folder.save()
        on_first_process(partial(report, self.path, max_seconds=_REPORTED_SECONDS))
        folder.ladder.model, folder.ladder.seconds = str(model), on_first_process(lambda: folder.clock.seconds)
        folder.save()
