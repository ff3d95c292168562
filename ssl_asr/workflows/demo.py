"""`demo`: the whole job in a few minutes, on synthetic speech."""

import json
import time
from pathlib import Path
from typing import NamedTuple

import soundfile

from ssl_asr.core.files import PathLike, atomically, require_unused
from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.core.log import log, progress_bar
from ssl_asr.data.recognising import read_corpus
from ssl_asr.data.synthetic import load_voice, sentences
from ssl_asr.metrics.scores import Evaluation
from ssl_asr.workflows.evaluate import evaluate
from ssl_asr.workflows.finetune import finetune
from ssl_asr.workflows.load import load_recogniser
from ssl_asr.workflows.pretrain import pretrain

# Shares of the time. The rest is for starting up and scoring.
_SPEAKING, _PRETRAINING, _FINETUNING = 0.25, 0.2, 0.45
_FEWEST_SENTENCES = 20
_SMALLER = {"encoder": {"width": 128, "layers": 4, "feed_forward": 384}}  # enough for one voice and a few dozen words


class Demo(NamedTuple):
    model: str
    examples: list[tuple[str, str]]  # what was said, and what was heard
    evaluation: Evaluation


def demo(out: PathLike = "runs/demo", *, minutes: float = 4.0) -> Demo:
    """Speaks a small corpus, pretrains on it, fine-tunes on part of it, and scores sentences that neither saw."""
    folder = Path(out).expanduser()
    data, test = folder / "data", folder / "data" / "test.jsonl"
    if not (data / "untranscribed.jsonl").exists():  # else this is the demo again, and it resumes
        require_unused(folder)
        log.info("1/4 speaking a corpus in a synthetic voice")
        _speak_corpus(data, 60 * minutes * _SPEAKING)
    log.info("2/4 pretraining on its audio")
    encoder = pretrain(
        data / "untranscribed.jsonl",
        folder / "pretrain",
        recipe="tiny",
        minutes=minutes * _PRETRAINING,
        overrides=_SMALLER,
    )
    log.info("3/4 fine-tuning on its transcripts")
    model = finetune(
        data / "train.jsonl", folder / "finetune", from_=encoder, recipe="tiny", minutes=minutes * _FINETUNING
    )
    log.info("4/4 transcribing unseen sentences")
    shown = read_corpus(test).utterances[:5]
    heard = load_recogniser(model, "auto", None).transcribe([one.audio for one in shown])
    return Demo(
        model.model, [(one.text or "", t.text) for one, t in zip(shown, heard, strict=True)], evaluate(model, test)
    )


def _speak_corpus(folder: Path, seconds: float) -> None:
    """As many sentences as the time allows: a tenth to test on, and transcripts for most of the rest."""
    speak, started, rows = load_voice(), time.monotonic(), []
    with atomically(folder) as partial, progress_bar("speaking") as show:
        partial.mkdir()
        for number, text in enumerate(sentences()):
            if (share := (time.monotonic() - started) / seconds) >= 1 and number >= _FEWEST_SENTENCES:
                break
            rows.append({"audio": f"{number:05d}.flac", "text": text})
            soundfile.write(partial / rows[-1]["audio"], speak(text), SAMPLE_RATE)
            show(min(1.0, share), f"{len(rows)} sentences")
        test, rest = rows[: len(rows) // 10], rows[len(rows) // 10 :]
        untranscribed = [{"audio": row["audio"]} for row in rest]
        for name, lines in {"test": test, "train": rest[: len(rest) * 4 // 5], "untranscribed": untranscribed}.items():
            (partial / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
