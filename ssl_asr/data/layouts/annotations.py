"""Praat's TextGrids, ELAN's files and subtitles, with the recordings that they describe."""

import html
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from ssl_asr.audio.files import SUFFIXES
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import read_text
from ssl_asr.data.corpus import Corpus
from ssl_asr.data.layouts.tiers import Tier, transcribed_turns
from ssl_asr.data.layouts.turns import Turn, utterances_of

ANNOTATION_SUFFIXES = ".eaf", ".textgrid", ".srt", ".vtt"

_MOST_BYTES = 200_000_000


def read_annotation(path: Path, choices: Mapping[str, str], audio: Path | None = None) -> Corpus:
    """`audio` is a recording that lies beside it under its name."""
    if path.stat().st_size > _MOST_BYTES:
        raise UserError(f"{path}: is larger than {_MOST_BYTES // 10**6} MB")
    suffix = path.suffix.lower()
    if suffix == ".eaf":
        return _read_elan(path, choices, audio)
    with _parsing(path):
        if suffix == ".textgrid":
            turns = transcribed_turns(_praat_tiers(path), choices, path)
        else:
            turns = _without_rolling(_CUES[suffix](read_text(path)))
    return utterances_of(turns, str(audio or _recording_beside(path)), path)


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except UnicodeError:
        raise UserError(f"{path}: this is not UTF-8 text; save the file as UTF-8") from None
    except Exception as error:  # these parsers raise anything, a bare `Exception` too
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise UserError(f"{path}: is damaged, or no {path.suffix[1:]} file ({reason})") from None


def recordings_named(stem: str, folder: Path) -> list[Path]:
    """WAV first, since a video beside it is its source."""
    found = (file for file in folder.iterdir() if file.stem == stem and file.suffix.lower() in SUFFIXES)
    return sorted(found, key=lambda file: (file.suffix.lower() != ".wav", file.name))


def _recording_beside(path: Path, linked: str = "") -> Path:
    for stem in (path.stem, path.stem.rpartition(".")[0]):  # as in talk.en.srt
        if found := recordings_named(stem, path.parent):
            return found[0]
    raise UserError(
        f"{path}: its recording {linked}is not there; put it beside this file, as {path.stem}.wav or the like"
    )


def _praat_tiers(path: Path) -> list[Tier]:
    from praatio import textgrid

    grid = textgrid.openTextgrid(str(path), False, reportingMode="silence", duplicateNamesMode="rename")
    tiers = []
    for tier in grid.tiers:
        if isinstance(tier, textgrid.IntervalTier):
            speaker = re.sub(r"(?i)(^|\s*[-_]\s*)(words|text|transcript\w*|utterances?|sentences?)$", "", tier.name)
            tiers.append(Tier(tier.name, [Turn(*entry, speaker or None) for entry in tier.entries]))  # type: ignore[call-arg]
    return tiers


def _srt_cues(text: str) -> list[Turn]:
    import srt

    return [
        Turn(cue.start.total_seconds(), cue.end.total_seconds(), re.sub(r"</?[a-z]+[^<>]*>", "", cue.content))
        for cue in srt.parse(text)
    ]


def _vtt_cues(text: str) -> list[Turn]:
    import webvtt

    def seconds(clock: str) -> float:
        return sum(float(part) * 60**power for power, part in enumerate(reversed(clock.split(":"))))

    cues = webvtt.from_string(text.lstrip()).captions
    if len(cues) < (written := len(re.findall(r"(?m)^\s*[\d:.,]+\s*-->.*\n\s*\S(?!.*-->)", text))):
        raise ValueError(f"only {len(cues)} of its {written} cues are well formed")
    return [Turn(seconds(cue.start), seconds(cue.end), html.unescape(cue.text), cue.voice) for cue in cues]


_CUES: dict[str, Callable[[str], list[Turn]]] = {".srt": _srt_cues, ".vtt": _vtt_cues}


def _without_rolling(cues: list[Turn]) -> list[Turn]:
    """Live captions show each line again above the next."""
    lines = [[line.strip() for line in cue.word.splitlines() if line.strip()] for cue in cues]
    repeats = [bool(own) and own[:1] == before[-1:] for before, own in zip([[], *lines], lines, strict=False)]
    if 2 * sum(repeats) <= len(cues):
        return cues
    return [cue._replace(word=" ".join(own[skip:])) for cue, own, skip in zip(cues, lines, repeats, strict=True)]


def _read_elan(path: Path, choices: Mapping[str, str], beside: Path | None) -> Corpus:
    from pympi import Eaf

    with _parsing(path):
        eaf = Eaf(str(path), suppress_version_warning=True)
        audio, origin = _elan_media(path, eaf.media_descriptors, beside)
        tiers = [_elan_tier(eaf, name, origin) for name in eaf.tiers]
    return utterances_of(transcribed_turns(tiers, choices, path), str(audio), path)


def _elan_media(path: Path, media: list[dict[str, str]], beside: Path | None) -> tuple[Path, float]:
    """The recording, and the second of it at which ELAN's clock starts. Links go stale as files move."""
    links = sorted(media, key=lambda one: not one.get("MIME_TYPE", "").startswith("audio"))
    named = []
    for link in links:
        urls = (unquote(link.get(key) or "").replace("\\", "/") for key in ("RELATIVE_MEDIA_URL", "MEDIA_URL"))
        paths = [PurePosixPath(re.sub("^file:(//)?", "", url)) for url in urls if url]
        origin = int(link.get("TIME_ORIGIN") or 0) / 1000
        named += [(one, origin) for one in paths]
        nearby = (file for one in paths for file in recordings_named(one.stem, path.parent))
        for found in chain(
            (path.parent / paths[0],) if paths else (),
            (path.parent / one.name for one in paths),
            nearby,
            map(Path, paths[1:]),
        ):
            if found.suffix.lower() in SUFFIXES and found.is_file():
                return found, origin
    return beside or _recording_beside(path, f"{named[0][0].name} " if named else ""), named[0][1] if named else 0.0


def _elan_tier(eaf: Any, name: str, origin: float) -> Tier:
    """An annotation that has no times of its own takes its parent's. Those that so share times are joined."""
    aligned, referring, attributes, _ = eaf.tiers[name]

    def timed_ancestor(annotation: str) -> str:
        for _ in range(len(eaf.tiers)):
            if parent := eaf.tiers[eaf.annotations[annotation]][1].get(annotation):
                annotation = parent[0]
        return annotation

    texts = {annotation: [value[2]] for annotation, value in aligned.items()}
    for annotation, value in referring.items():
        texts.setdefault(timed_ancestor(annotation), []).append(value[1])
    turns, speaker = [], _participant(eaf, name)
    for annotation, parts in texts.items():
        start, end = (eaf.timeslots[slot] for slot in eaf.tiers[eaf.annotations[annotation]][0][annotation][:2])
        if (text := " ".join(parts).strip()) and start is not None and end is not None:
            turns.append(Turn(origin + start / 1000, origin + end / 1000, text, speaker))
    kind = attributes.get("LINGUISTIC_TYPE_REF", "")
    constraint = eaf.linguistic_types.get(kind, {}).get("CONSTRAINTS") or ""
    return Tier(name, sorted(turns), kind, attributes.get("PARENT_REF"), constraint.endswith("Subdivision"))


def _participant(eaf: Any, name: str) -> str:
    """That of the tier or of one above it; or else the name of the topmost."""
    for _ in eaf.tiers:
        attributes = eaf.tiers[name][2]
        if participant := attributes.get("PARTICIPANT"):
            return str(participant)
        name = attributes.get("PARENT_REF") or name
    return name.rpartition("@")[2]
