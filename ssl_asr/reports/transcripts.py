"""Transcripts in the formats that other tools read."""

import json
import mimetypes
import re
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote

from ssl_asr.inference.transcript import Transcript
from ssl_asr.reports import subtitles
from ssl_asr.reports.recording import Recording
from ssl_asr.text.phrases import phrases

_LONGEST_PAUSE, _LONGEST_PHRASE, _MARGIN = 0.6, 12.0, 0.25  # in seconds
_NOT_XML = re.compile("[\x00-\x1f\ufffe\uffff]")


def text_line(transcript: Transcript, with_id: bool) -> str:
    return (f"{' '.join(transcript.id.split())}\t" if with_id else "") + f"{transcript.text}\n"


def json_line(transcript: Transcript) -> str:
    line = {"id": transcript.id, "text": transcript.text, "words": [asdict(word) for word in transcript.words]}
    optional = {
        "channel": transcript.channel,
        "language": transcript.language,
        "nbest": [asdict(one) for one in transcript.alternatives],
        "unmatched": transcript.unmatched,
        "error": transcript.error,
    }
    return json.dumps(line | {key: value for key, value in optional.items() if value}, ensure_ascii=False) + "\n"


def ctm(recording: Recording) -> str:
    """NIST's: the recording, channel, start, duration, word and confidence."""
    name = recording.name.lstrip(";")  # a line that starts so is a comment
    rows = (
        (name, str(channel or 1), f"{one.start:.3f}", f"{one.end - one.start:.3f}", one.word, f"{one.confidence:.3f}")
        for channel, words in recording.words.items()
        for one in words
    )
    return "".join(" ".join("_".join(cell.split()) for cell in row) + "\n" for row in rows)


def textgrid(recording: Recording) -> str:
    """Praat's, with a tier of words for each channel."""
    from praatio.textgrid import IntervalTier, Textgrid

    grid = Textgrid(0, recording.seconds)
    for channel, words in recording.words.items():
        # A tier's intervals can be neither empty nor overlap.
        starts = [round(word.start, 3) for word in words]
        for number in range(1, len(starts)):
            starts[number] = max(starts[number], round(starts[number - 1] + 0.001, 3))
        spans = zip(
            pairwise([*starts, max([recording.seconds, *(s + 0.001 for s in starts[-1:])])]), words, strict=True
        )
        entries = [
            (start, min(max(round(word.end, 3), start + 0.001), limit), word.word) for (start, limit), word in spans
        ]
        name = f"words {channel}" if channel else "words"
        grid.addTier(IntervalTier(name, entries, 0, recording.seconds), reportingMode="silence")
    return _saved(lambda path: grid.save(path, "long_textgrid", True, reportingMode="silence"))


def eaf(recording: Recording) -> str:
    """ELAN's, for correction: a tier of phrases for each channel, linked to the recording."""
    from pympi import Eaf

    document = Eaf(author="ssl-asr")
    document.remove_tier("default")
    if recording.audio:
        audio = Path(recording.audio).absolute()
        document.add_linked_file(audio.as_uri(), f"./{quote(audio.name)}", mimetypes.guess_type(audio)[0] or "unknown")
    for channel, words in recording.words.items():
        document.add_tier(tier := f"transcript@channel {channel}" if channel else "transcript")
        found = [words[phrase.start : phrase.stop] for phrase in phrases(words, _LONGEST_PAUSE, _LONGEST_PHRASE)]
        gaps = [(before[-1].end + after[0].start) / 2 for before, after in pairwise(found)]
        for some, (earliest, latest) in zip(found, pairwise([0.0, *gaps, recording.seconds]), strict=False):
            start, end = max(earliest, some[0].start - _MARGIN), min(latest, some[-1].end + _MARGIN)
            text = _NOT_XML.sub("", " ".join(word.word for word in some))
            document.add_annotation(tier, round(1000 * start), max(round(1000 * end), round(1000 * start) + 1), text)
    return _saved(document.to_file)


def _saved(save: Callable[[str], object]) -> str:
    """These libraries write only to a path."""
    with tempfile.TemporaryDirectory() as folder:
        save(str(path := Path(folder, "file")))
        return path.read_text(encoding="utf-8")


#: Those that hold one recording in a file, by suffix.
DOCUMENTS: dict[str, Callable[[Recording], str]] = {
    "srt": subtitles.srt,
    "vtt": subtitles.vtt,
    "TextGrid": textgrid,
    "eaf": eaf,
}
