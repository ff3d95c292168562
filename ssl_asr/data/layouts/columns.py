"""The usual names for a corpus's columns, and the usual ways to write its times."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ssl_asr.data.address import must_choose

_NAMES = {
    "audio": "audio audio_filepath audio_path audio_file audio_filename audio_file_path path file file_name filename "
    "filepath file_path wav wav_filename wav_path wav_file clip sound speech",
    "text": "text sentence transcript transcription wrd orthography",
    "id": "id utt_id utterance_id uttid segment_id",
    "speaker": "speaker speaker_id client_id spk spk_id spkid participant",
    "language": "language lang locale lang_code language_code",
    "start": "start offset begin start_time begin_time",
    "end": "end end_time stop",
    "duration": "duration",
    "channel": "channel",
    "labelled_by": "labelled_by",
    "terms": "terms",
}
_LESSER_TEXT = "normalized_text text_normalized normalised_text raw_text raw_transcription words utterance label txt"
_TIMES = "start", "end", "duration"
_UNITS = {"s": 1.0, "sec": 1.0, "secs": 1.0, "seconds": 1.0, "ms": 1e-3, "msec": 1e-3}
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:\.\d*)?)")


def _plain(name: str) -> tuple[str, float]:
    """In lower case with underscores, and without its unit, which is given in seconds."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return (
        ("_".join(words[:-1]), _UNITS[words[-1]]) if len(words) > 1 and words[-1] in _UNITS else ("_".join(words), 1.0)
    )


def names_audio(names: Sequence[str]) -> bool:
    return any(_plain(name)[0] in _NAMES["audio"].split() for name in names)


def count_known(names: Sequence[str]) -> int:
    known = " ".join([*_NAMES.values(), _LESSER_TEXT]).split()
    return sum(_plain(name)[0] in known for name in names)


class Columns:
    """Which of a table's columns is which of ours."""

    def __init__(self, names: Sequence[str], choices: Mapping[str, str], place: object, ours_win: bool = False) -> None:
        """With `ours_win`, a column `text` is taken though there are others like it."""
        plain = [_plain(name)[0] for name in names]

        def matching(known: str) -> list[str]:
            return [name for wanted in known.split() for name, own in zip(names, plain, strict=True) if own == wanted]

        self.picked: dict[str, str] = {}
        for ours, known in _NAMES.items():
            found = matching(known) or matching(_LESSER_TEXT * (ours == "text"))
            if ours in choices:
                found = [name for name in names if name.strip().lower() == choices[ours].strip().lower()]
                if not found:
                    raise must_choose(place, f"there is no column {choices[ours]!r}", ours, names)
            elif len(found) > 1 and ours in ("audio", "text"):
                own = matching(ours)
                if len(own) != 1 or not (ours_win or ours == "audio"):
                    raise must_choose(place, f"several columns could be the {ours}", ours, found)
            if found:
                self.picked[ours] = found[0]
        self.others = [name for name in names if name not in self.picked.values()]
        self._units = {ours: _plain(self.picked[ours])[1] for ours in _TIMES if ours in self.picked}

    def __call__(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """Under our names, with a span as `start` and `duration`. Raises `ValueError`."""
        given = ((ours, record.get(theirs)) for ours, theirs in self.picked.items())
        values = {ours: value for ours, value in given if value is not None and (ours == "text" or str(value).strip())}
        values |= {ours: _seconds(values[ours], ours) * unit for ours, unit in self._units.items() if ours in values}
        if (end := values.pop("end", None)) is not None:
            if "start" not in values:
                raise ValueError("has an end, but no start")
            if end <= values["start"]:
                raise ValueError(f"ends at {end:g} s, which is not after its start at {values['start']:g} s")
            values["duration"] = round(end - values["start"], 6)
        return values


def _seconds(value: object, name: str) -> float:
    text = str(value).strip().replace(",", ".")
    if clock := _CLOCK.fullmatch(text):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3])
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{name}: expected seconds, or a time like 1:02.5, not {value!r}") from None
