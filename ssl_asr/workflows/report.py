"""`report`: runs as one HTML page."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ssl_asr.audio.samples import AudioError
from ssl_asr.checkpoints.alphabets import has_head
from ssl_asr.checkpoints.layout import language_model_kind
from ssl_asr.checkpoints.locate import locate, run_file
from ssl_asr.config.settings import parse_json_file
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike, require_unused, write_text
from ssl_asr.core.log import log
from ssl_asr.core.summary import LADDER, Ladder, Summary
from ssl_asr.data.reading import measured
from ssl_asr.data.splits import sample_seconds
from ssl_asr.data.table import Table
from ssl_asr.inference.insides import look_inside
from ssl_asr.inference.sources import Source, measured_source
from ssl_asr.metrics.scores import Reference, compare, score
from ssl_asr.reports.errors import Heard
from ssl_asr.reports.page import Analysis, Shown, page
from ssl_asr.text.normaliser import Normaliser
from ssl_asr.workflows.evaluate import read_transcribed, role_of
from ssl_asr.workflows.load import load_folder

REPORT = "report.html"

_MARK = b"ssl-asr report</title>"
_PICTURED_SECONDS = 6.0


def report(
    *runs: PathLike, out: PathLike | None = None, data: PathLike | None = None, max_seconds: float = 1800.0
) -> Path:
    """Writes the page, by default as `report.html` in the first run's folder, and returns its path.

    Every model is scored on the same sample of `data`, by default the first dev set among the runs.
    """
    if not runs or not max_seconds > 0:
        raise UserError("give one run or more, and a max_seconds above 0")
    given = [Path(run).expanduser() for run in runs]
    if stray := next((one for one in given if not any((one / name).is_file() for name in ("run.json", LADDER))), None):
        raise UserError(f"{stray}: not the folder of a run")
    path = Path(out).expanduser() if out else given[0] / REPORT
    if not _is_report(path):
        require_unused(path)
    ladders = {run: parse_json_file(Ladder, run / LADDER) for run in given if (run / LADDER).is_file()}
    folders = [
        part for run in given for part in (*(run / name for name in (ladders[run].runs if run in ladders else ())), run)
    ]
    shown = list(map(_shown, folders, _distinct_names(folders)))
    models = {n: locate(run) for n, run in enumerate(folders) if _transcribes(run / "model")}
    if models and (data := data or next(filter(None, (run_file(one, "dev.jsonl") for one in models.values())), None)):
        _analyse({n: (shown[n], model) for n, model in models.items()}, _sample(data, max_seconds))
    write_text(path, page(shown, [rung for ladder in ladders.values() for rung in ladder.rungs]))
    return path


def _is_report(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return _MARK in file.read(8192)
    return False


def _transcribes(model: Path) -> bool:
    return model.is_dir() and not language_model_kind(model) and has_head(model)


def _distinct_names(folders: Sequence[Path]) -> list[str]:
    """As few of the last parts of their paths as tell them apart."""
    parts = [folder.resolve().parts for folder in folders]
    depth = next(n for n in range(1, 1 + max(map(len, parts))) if len({own[-n:] for own in parts}) == len(set(parts)))
    return ["/".join(own[-depth:]) for own in parts]


def _shown(folder: Path, name: str) -> Shown:
    shown = Shown(name, parse_json_file(Summary, path) if (path := folder / "summary.json").is_file() else None)
    shown.read_records(folder)
    return shown


def _sample(data: PathLike, seconds: float) -> list[Source]:
    if not (readable := measured(read_transcribed(data)).utterances):
        log.warning("%s: none of its audio can be read, so the report has no scores", data)
    names = sample_seconds(Table.of(readable), seconds) if readable else ()
    return list(map(measured_source, names))


def _analyse(models: dict[int, tuple[Shown, Path]], sources: list[Source]) -> None:
    """All under the first one's normaliser, so that their differences are paired."""
    said = [source.utterance for source in sources if source.utterance]
    references = [Reference(one.text or "", one.speaker, one.audio, one.language) for one in said]
    first: tuple[Normaliser, list[str]] | None = None
    for shown, folder in models.values() if sources else ():
        recogniser = load_folder(folder, "auto", None)
        texts = [transcript.text for transcript in recogniser.transcribe_each(sources)]
        normaliser, baseline = first = first or (recogniser.normaliser, texts)
        heard = [
            Heard(source, *map(normaliser.for_language(reference.language), (reference.text, text)))
            for source, reference, text in zip(sources, references, texts, strict=True)
        ]
        pictured, insides = min(sources, key=lambda one: abs(one.seconds - _PICTURED_SECONDS)), None
        with suppress(AudioError):
            if pictured.seconds > 0.2:
                insides = look_inside(recogniser, pictured.read(0.0, min(pictured.seconds, 2 * _PICTURED_SECONDS)))
        role, difference = (
            role_of(recogniser, folder, sources)[0],
            compare(references, baseline, texts, normaliser) if baseline is not texts else None,
        )
        shown.analysis = Analysis(role, score(references, texts, normaliser), heard, insides, difference)
