"""`segment`: long recordings as a manifest of utterances."""

import filecmp
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from ssl_asr.audio.pauses import CuttingConfig
from ssl_asr.config.settings import explain
from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.files import PathLike, atomically
from ssl_asr.core.log import list_problems, log, progress_bar, spoken_duration
from ssl_asr.core.summary import Segmentation
from ssl_asr.data.corpus import Utterance, total_seconds
from ssl_asr.data.manifest import format_manifest
from ssl_asr.data.reading import measured, read_corpus
from ssl_asr.data.speech import Searched, find_speech

_DEFAULT = CuttingConfig()


def segment(
    *audio: PathLike,
    out: PathLike,
    max_seconds: float = _DEFAULT.max_seconds,
    min_pause: float = _DEFAULT.min_pause,
    threshold: float = _DEFAULT.threshold,
) -> Segmentation:
    """Writes `segments.jsonl` in the folder `out`: the spans of these files, folders and manifests that hold speech.

    No audio is copied. The same call again goes on where this one stopped.
    """
    try:
        config = CuttingConfig(max_seconds=max_seconds, min_pause=min_pause, threshold=threshold)
    except ValidationError as error:
        raise UserError(explain(error)) from None
    recordings, problems = _recordings(audio)
    manifest = Path(out).expanduser() / "segments.jsonl"
    result = Segmentation(manifest=str(manifest), recordings=len(recordings), audio_seconds=total_seconds(recordings))
    with atomically(manifest) as partial:
        with partial.open("w", encoding="utf-8", errors="backslashreplace") as file, progress_bar("listening") as show:
            done = 0.0
            for searched in find_speech(recordings, config, manifest.parent):
                file.write(format_manifest(segments := _segments(searched)))
                result.segments += len(segments)
                result.kept_seconds += total_seconds(segments)
                result.without_speech += [searched.recording.id] * (not segments and not searched.problem)
                problems += filter(None, [searched.problem])
                show((done := done + searched.recording.duration) / result.audio_seconds, "")
        # Someone may have typed transcripts into it.
        if manifest.exists() and manifest.stat().st_size and not filecmp.cmp(manifest, partial, shallow=False):
            raise UserError(f"{manifest} holds other lines, and is never overwritten; move it away and run this again")
    result.problems = list(map(str, problems))
    if problems:
        log.warning("what cannot be read is left out:\n%s", list_problems(problems))
    if not result.segments:
        heard = spoken_duration(result.audio_seconds)
        log.warning(
            "no speech was found in %s of audio, so there are no segments. Is it silence, noise or music?", heard
        )
    return result


def _recordings(audio: Iterable[PathLike]) -> tuple[list[Utterance], list[Problem]]:
    """Each once, with an id of its own."""
    corpora = [measured(read_corpus(data)) for data in audio]
    problems = [problem for corpus in corpora for problem in corpus.problems]
    found = {(os.path.realpath(u.audio), u.offset, u.duration): u for corpus in corpora for u in corpus.utterances}
    if not found:
        raise UserError(f"no audio can be read:\n{list_problems(problems)}" if problems else "no audio was given")
    uses = Counter(one.id for one in found.values())
    return [
        one._replace(id=f"{one.id}-{n}") if uses[one.id] > 1 else one for n, one in enumerate(found.values(), 1)
    ], problems


def _segments(searched: Searched) -> list[Utterance]:
    one = searched.recording
    return [
        one._replace(id=f"{one.id}-{number:04d}", text=None, start=round(start, 3), duration=round(duration, 3))
        for number, (start, duration) in enumerate(searched.spans, 1)
    ]
