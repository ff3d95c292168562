"""`pseudolabel`: transcripts for unlabelled audio, from one teacher or from several by vote."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ssl_asr.checkpoints.layout import is_whisper, load_seen
from ssl_asr.checkpoints.lineage import lineage_of, merged, terms_as_text
from ssl_asr.checkpoints.locate import locate, run_file
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike, Paths, each_path, only_once
from ssl_asr.core.log import list_problems, log, spoken_duration
from ssl_asr.core.store import Store
from ssl_asr.core.summary import Labelling
from ssl_asr.data.corpus import Utterance, common_language, is_among, total_seconds
from ssl_asr.data.manifest import MANIFEST_SUFFIXES, format_manifest
from ssl_asr.data.reading import measured, read_recordings
from ssl_asr.data.recognising import read_corpus
from ssl_asr.data.splits import Reserved
from ssl_asr.data.unlabelled import cut_for_teachers, held_out_nearby
from ssl_asr.inference.labels import Filters, Heard, Label, labels_from
from ssl_asr.inference.sources import measured_source
from ssl_asr.inference.transcriber import Transcriber
from ssl_asr.inference.whisper import Whisper
from ssl_asr.text.normaliser import Normaliser
from ssl_asr.workflows.load import load_folder
from ssl_asr.workflows.resuming import mark_of, transcribe_resuming
from ssl_asr.workflows.sharding import join_processes, on_first_process

#: Beside the manifest: what each teacher heard in each span.
_HEARD = ".teachers.sqlite"
_LONGEST_UTTERANCE_SECONDS = 60.0  # a recording has the fingerprint of its first span
_SHORTEST_SCRAP_SECONDS = 1.0  # of what held-out spans leave of a recording


def pseudolabel(
    *models: PathLike,
    audio: Paths,
    out: PathLike,
    exclude: Paths = (),
    lm: PathLike | None = None,
    language: str | None = None,
    cut: str = "pauses",
    seed: int = 0,
    min_confidence: float | None = None,
    min_agreement: float | None = None,
    precision: str = "auto",
) -> Labelling:
    """Writes the manifest `out`, whose lines are marked as model-labelled. Any transcripts in `audio` are ignored.

    `lm` goes with each teacher but Whisper. The same call again goes on where this one stopped, and another with
    its `out` in the same folder reuses what these teachers heard.
    """
    filters = Filters.from_options({"min_confidence": min_confidence, "min_agreement": min_agreement})
    if cut not in ("pauses", "random"):
        raise UserError(f"cut: expected pauses or random, not {cut!r}")
    if (path := Path(out).expanduser()).suffix.lower() not in MANIFEST_SUFFIXES or path.is_dir():
        raise UserError(f"{path}: expected the name of a manifest, such as labels.jsonl")
    if not (folders := [locate(model, language) for model in models]):
        raise UserError("no teacher was given")
    if lm is not None and all(map(is_whisper, folders)):
        raise UserError("lm: Whisper takes no language model")
    given, problems = read_recordings(each_path(audio))
    allowed = _without_held_out(given, [*each_path(exclude), *held_out_nearby(each_path(audio))], folders)
    join_processes()
    spans, damage = on_first_process(lambda: cut_for_teachers(allowed, cut == "random", abs(seed), path.parent))
    language = language or common_language(one.language for one in given)
    with Store(path.with_name(_HEARD)) as store:
        heard, failures = _ask(folders, models, spans, store, lm, language, precision)

    labels, teachers = labels_from(heard, filters), " + ".join(map(_name, models))
    kept = [(span, label) for span, label in zip(spans, labels, strict=True) if not label.dropped_for]
    terms = terms_as_text(merged(*(lineage_of(folder).terms for folder in folders)))
    on_first_process(lambda: _write(path, kept, teachers, terms))
    if faults := list(dict.fromkeys(map(str, [*problems, *damage, *failures]))):
        log.warning("what cannot be read is left out:\n%s", list_problems(faults))
    if not kept:
        log.warning("no label was kept, so %s is empty", path)
    return Labelling(
        manifest=str(path),
        teachers=teachers,
        audio_seconds=total_seconds(given),
        held_out_seconds=max(0.0, total_seconds(given) - total_seconds(allowed)),
        utterances=len(kept),
        kept_seconds=total_seconds(span for span, _ in kept),
        dropped=Counter(label.dropped_for for label in labels if label.dropped_for),
        problems=faults,
    )


def _without_held_out(given: list[Utterance], exclude: list[PathLike], folders: Sequence[Path]) -> list[Utterance]:
    """A teacher's dev set is known by its run folder, and by the fingerprints in its model."""
    runs = filter(None, (run_file(folder, name) for folder in folders for name in ("dev.jsonl", "test.jsonl")))
    reserved = Reserved(one for data in (*exclude, *runs) for one in measured(read_corpus(data)).utterances)
    dev, whole = {mark for folder in folders for mark in load_seen(folder).dev}, set(given)
    others = (one for one in given if one.duration > _LONGEST_UTTERANCE_SECONDS or not is_among(one, dev))
    outside = reserved.outside(others, trim=True)
    allowed = [one for one in outside if one in whole or one.duration >= _SHORTEST_SCRAP_SECONDS]
    names = ", ".join(map(str, [*exclude, "a teacher's dev set"]))
    if not allowed:
        raise UserError(f"all of this audio is held out ({names}), and such audio is never labelled")
    if (held := total_seconds(given) - total_seconds(allowed)) > 0.01:
        log.info("%s of the audio is held out (%s), and is not labelled", spoken_duration(held), names)
    return allowed


def _ask(
    folders: Sequence[Path],
    models: Sequence[PathLike],
    spans: Sequence[Utterance],
    store: Store,
    lm: PathLike | None,
    language: str | None,
    precision: str,
) -> tuple[list[list[Heard]], list[str]]:
    """One teacher at a time. Ours come first, since Whisper's text has to be normalised as theirs is."""
    sources = list(map(measured_source, spans))
    heard: dict[int, list[Heard]] = {}
    failures: list[str] = []
    normaliser: Normaliser | None = None
    teacher: Transcriber
    for number in sorted(range(len(folders)), key=lambda number: is_whisper(folders[number])):
        if is_whisper(folder := folders[number]):
            teacher = Whisper(folder, precision, language, spell_numbers=True)
        else:
            teacher = load_folder(folder, precision, language, lm=lm)
        normaliser = normaliser or teacher.normaliser.for_language(language)
        mark, heard[number] = mark_of(teacher, folder, {"precision": precision, "language": language}), []
        for transcript in transcribe_resuming(teacher, mark, sources, store, _name(models[number])):
            heard[number].append(Heard.of(transcript, normaliser))
            failures += filter(None, [transcript.error])
        del teacher
    return [heard[number] for number in range(len(folders))], failures


def _name(model: PathLike) -> str:
    return os.fspath(model).rstrip("/")


def _write(path: Path, kept: Sequence[tuple[Utterance, Label]], teachers: str, terms: str | None) -> None:
    lines = format_manifest(
        [span._replace(text=label.text, labelled_by=teachers, terms=terms) for span, label in kept],
        confidence=[label.confidence for _, label in kept],
        agreement=[label.agreement for _, label in kept],
    )
    with only_once(path) as partial:
        partial.write_text(lines, encoding="utf-8", errors="backslashreplace")
