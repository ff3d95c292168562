"""Kaldi's data folders. A command in `wav.scp` is read, and never run."""

import re
import shlex
from pathlib import Path
from typing import Any

from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.files import read_lines
from ssl_asr.data.corpus import Corpus
from ssl_asr.data.layouts.finding import Finder
from ssl_asr.data.layouts.turns import without_events
from ssl_asr.data.manifest import corpus_of

# For each program, the options that leave the times and the sound as they are, with how many values each takes.
_HARMLESS = {
    "sox": dict.fromkeys(["-t", "-r", "-b", "-e", "-c", "--type", "--rate", "--bits", "rate", "channels", "remix"], 1)
    | dict.fromkeys(["-", "-q", "-R", "-D", "-G", "-V0", "-V1", "dither"], 0),
    "flac": dict.fromkeys(
        ["-c", "-d", "-s", "-cd", "-dc", "-cds", "-dcs", "-scd", "-sdc", "--decode", "--stdout", "--silent"], 0
    ),
    "ffmpeg": dict.fromkeys(["-f", "-ar", "-ac", "-ab", "-acodec", "-c:a", "-loglevel", "-v"], 1)
    | dict.fromkeys(["-i", "-", "pipe:", "pipe:1", "/dev/stdout", "-y", "-vn", "-nostdin", "-hide_banner"], 0),
    "sph2pipe": {"-f": 1, "-c": 1, "-p": 0},
}
_PICKS_A_CHANNEL = {"sox": "remix", "sph2pipe": "-c"}


def read_kaldi(folder: Path) -> Corpus:
    recordings, texts, speakers = (_keyed(folder / name) for name in ("wav.scp", "text", "utt2spk"))
    listing = folder / ("segments" if (folder / "segments").is_file() else "wav.scp")
    entries = _keyed(listing)

    def values(name: str) -> dict[str, Any]:
        recording, span = _segment(entries[name][1]) if listing.name == "segments" else (name, {})
        if recording not in recordings:
            raise ValueError(f"wav.scp has no recording {recording!r}")
        line, source = recordings[recording]
        text = without_events(texts[name][1]) if name in texts else None
        return {"id": name, "text": text, "speaker": speakers.get(name, (0, None))[1], **span, **_audio(source, line)}

    lost = [
        Problem(str(folder / "text"), line, f"{name!r} is not in {listing.name}")
        for name, (line, _) in texts.items()
        if name not in entries
    ]
    return corpus_of(((line, name) for name, (line, _) in entries.items()), values, listing, lost, Finder(folder))


def _keyed(path: Path) -> dict[str, tuple[int, str]]:
    """Each line's number and rest, by its first word."""
    found: dict[str, tuple[int, str]] = {}
    for number, line in read_lines(path) if path.is_file() else ():
        if "\0" in line:
            raise UserError(f"{path}:{number}: this is not UTF-8 text; save the file as UTF-8")
        name, *rest = line.split(maxsplit=1) or [""]
        if name and found.setdefault(name, (number, "".join(rest).strip()))[0] != number:
            raise UserError(f"{path}:{number}: {name!r} is also on line {found[name][0]}")
    return found


def _segment(rest: str) -> tuple[str, dict[str, Any]]:
    try:
        recording, *numbers = rest.split()
        start, end, *channel = map(float, numbers)
    except ValueError:
        raise ValueError("expected an utterance, a recording, a start and an end, in seconds") from None
    span = {"start": start, "duration": None if end == -1 else round(end - start, 6)}  # -1 is the recording's end
    return recording, span | ({"channel": channel[0] + 1} if channel else {})


def _audio(source: str, line: int) -> dict[str, Any]:
    if not source.endswith("|"):
        if re.search(r"\.ark:\d+", source):
            raise ValueError(f"line {line} of wav.scp points into an archive; unpack it with Kaldi's wav-copy")
        return {"audio": source}
    refusal = ValueError(
        f"line {line} of wav.scp is a command, and none is ever run. Only a plain {', '.join(_HARMLESS)} line "
        f"that names one file is understood; convert this audio first: {source[:80]}"
    )
    try:
        program, *words = shlex.split(source[:-1])
    except ValueError:
        raise refusal from None
    if re.search(r"[|;&<>`$]", source[:-1]) or not (known := _HARMLESS.get(program := Path(program).name)):
        raise refusal
    files, channel, rest = [], None, iter(words)
    for word in rest:
        if word not in known:
            files.append(word)
        elif known[word] and (value := next(rest, "")) and word == _PICKS_A_CHANNEL.get(program):
            channel = value
    if len(files) != 1 or files[0].startswith("-") or "://" in files[0] or not (channel or "1").isdigit():
        raise refusal
    return {"audio": files[0], "channel": channel}
