"""`segment`: long recordings as a manifest of utterances."""

from pathlib import Path

from pydantic import ValidationError

from ssl_asr.audio.pauses import CuttingConfig
from ssl_asr.config.settings import explain
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike, only_once
from ssl_asr.core.log import list_problems, log, progress_bar, spoken_duration
from ssl_asr.core.summary import Segmentation
from ssl_asr.data.corpus import Utterance, total_seconds
from ssl_asr.data.manifest import format_manifest
from ssl_asr.data.reading import read_recordings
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
    recordings, problems = read_recordings(audio)
    manifest = Path(out).expanduser() / "segments.jsonl"
    result = Segmentation(manifest=str(manifest), recordings=len(recordings), audio_seconds=total_seconds(recordings))
    with (
        only_once(manifest) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace") as file,
        progress_bar("listening") as show,
    ):
        done = 0.0
        for searched in find_speech(recordings, config, manifest.parent):
            file.write(format_manifest(segments := _segments(searched)))
            result.segments += len(segments)
            result.kept_seconds += total_seconds(segments)
            result.without_speech += [searched.recording.id] * (not segments and not searched.problem)
            problems += filter(None, [searched.problem])
            show((done := done + searched.recording.duration) / result.audio_seconds, "")
    result.problems = list(map(str, problems))
    if problems:
        log.warning("what cannot be read is left out:\n%s", list_problems(problems))
    if not result.segments:
        heard = spoken_duration(result.audio_seconds)
        log.warning(
            "no speech was found in %s of audio, so there are no segments. Is it silence, noise or music?", heard
        )
    return result


def _segments(searched: Searched) -> list[Utterance]:
    return [searched.recording.span(number, *span) for number, span in enumerate(searched.spans, 1)]
