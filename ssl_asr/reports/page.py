"""Runs as one HTML page that needs no other file, no network and no script."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from ssl_asr.audio.samples import AudioError
from ssl_asr.core.files import read_lines
from ssl_asr.core.log import spoken_duration
from ssl_asr.core.summary import Rung, Summary
from ssl_asr.inference.insides import Insides
from ssl_asr.metrics.scores import Difference, Score
from ssl_asr.reports import charts, errors

_LEARNING = {
    ("metrics", "loss"): "training loss",
    ("validation", "loss"): "dev loss",
    ("validation", "cer"): "dev CER, %",
    ("validation", "wer"): "dev WER, %",
    ("validation", "per"): "dev PER, %",
    ("validation", "probe_cer"): "the probe's CER, %",
    ("metrics", "lr"): "learning rate",
    ("metrics", "gradient_norm"): "gradient norm",
}
_HEALTH = {
    ("validation", "perplexity"): "perplexity of the codes",
    ("validation", "accuracy"): "accuracy on masked frames",
    ("validation", "rank"): "effective rank",
}
_LONGEST_SOUND_SECONDS = 30.0


@dataclass
class Analysis:
    role: str  # train, dev or test
    score: Score
    heard: list[errors.Heard]
    insides: Insides | None
    against_first: Difference | None = None


@dataclass
class Shown:
    """A run, as far as it has come."""

    name: str
    summary: Summary | None = None
    records: dict[str, list[dict[str, float | None]]] = field(default_factory=dict)
    analysis: Analysis | None = None

    def read_records(self, folder: Path) -> None:
        for name in ("metrics", "validation"):
            records = self.records[name] = []
            with suppress(ValueError):  # a run may be writing its last line
                for _, line in read_lines(path) if (path := folder / f"{name}.jsonl").is_file() else ():
                    records.append(json.loads(line))


def page(runs: Sequence[Shown], rungs: Sequence[Rung]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("ssl_asr.reports", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "duration": spoken_duration,
        "sound": _sound,
        "heat_map": lambda values: charts.heat_map(values.float().numpy(force=True)),
    }
    pretraining = [
        run if any("rank" in line for line in run.records.get("validation", [])) else Shown("") for run in runs
    ]
    learning, health = _charts(runs, _LEARNING), _charts(pretraining, _HEALTH)
    return templates.get_template("page.html").render(
        runs=runs, rungs=rungs, learning=learning, health=health, errors=errors
    )


def _charts(runs: Sequence[Shown], titles: dict[tuple[str, str], str]) -> list[charts.Chart]:
    def line(run: Shown, file: str, key: str) -> charts.Points:
        return [(one["step"] or 0, value) for one in run.records.get(file, []) if (value := one.get(key)) is not None]

    drawn = (
        charts.chart(title, {n: line(run, *where) for n, run in enumerate(runs)}) for where, title in titles.items()
    )
    return list(filter(None, drawn))


def _sound(heard: errors.Heard) -> str:
    with suppress(AudioError):
        return charts.sound(heard.source.read(0.0, min(heard.source.seconds, _LONGEST_SOUND_SECONDS)))
    return ""
