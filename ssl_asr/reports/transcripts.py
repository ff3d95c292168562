"""Transcripts in the formats that other tools read."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path

from ssl_asr.inference.transcript import Transcript
from ssl_asr.reports import subtitles
from ssl_asr.reports.recording import Recording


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
    with tempfile.TemporaryDirectory() as folder:  # praatio writes only to a path
        grid.save(str(path := Path(folder, "grid")), "long_textgrid", True, reportingMode="silence")
        return path.read_text(encoding="utf-8")


#: Those that hold one recording in a file, by suffix.
DOCUMENTS: dict[str, Callable[[Recording], str]] = {"srt": subtitles.srt, "vtt": subtitles.vtt, "TextGrid": textgrid}
