"""The words of a whole recording, which several utterances or channels may add to."""

from dataclasses import dataclass, field, replace

from ssl_asr.decoding.hypotheses import Word
from ssl_asr.inference.transcript import Transcript


@dataclass
class Recording:
    name: str
    seconds: float = 0.0
    words: dict[int | None, list[Word]] = field(default_factory=dict)  # by channel, in order of time
    audio: str | None = None

    def add(self, transcript: Transcript, offset: float) -> None:
        self.seconds = max(self.seconds, offset + transcript.seconds)
        words = self.words.setdefault(transcript.channel, [])
        words += (replace(word, start=offset + word.start, end=offset + word.end) for word in transcript.words)
        if len(words) > len(transcript.words) > 0 and words[-len(transcript.words) - 1].start > offset:
            words.sort(key=lambda word: word.start)
