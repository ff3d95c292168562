"""Long recordings: memory and speed against length, beside transformers' chunking, and as a stream.

Each measurement has a process of its own. Run this on an otherwise idle machine.
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
from compare import header, python, row
from work import MODEL

import ssl_asr
from ssl_asr.inference.sources import joined, sources_of
from ssl_asr.metrics.scores import Reference, score
from ssl_asr.text.normaliser import Normaliser

PEER_CHUNK_SECONDS = 10, 30


def ours(model, audio):
    recogniser = ssl_asr.load(model)
    return lambda: " ".join(one.text for one in recogniser.transcribe([audio]))


def peer(model, audio, chunk_seconds):
    import transformers

    pipeline = transformers.pipeline("automatic-speech-recognition", model, chunk_length_s=int(chunk_seconds))
    return lambda: pipeline(soundfile.read(audio, dtype="float32")[0])["text"]


def measure(side, *arguments):
    transcribe = {"ours": ours, "peer": peer}[side](*arguments)
    started, text = time.perf_counter(), transcribe()
    seconds, memory = time.perf_counter() - started, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps({"text": text, "seconds": seconds, "memory": memory}))


def recording(sources, minutes, path):
    """The utterances end to end, again and again. Returns its text and its seconds."""
    count = np.searchsorted(np.cumsum([one.seconds for one in sources] * 1000), 60 * minutes) + 1
    used = (sources * 1000)[:count]
    with soundfile.SoundFile(path, "w", 16000, 1) as file:
        for block in (whole := joined(used, 0.0)).blocks():
            file.write(block)
    return " ".join(one.utterance.text for one in used), whole.seconds


def report(name, said, seconds, *arguments):
    result = json.loads(python(__file__, "--measure", *arguments)[0])
    wer = score([Reference(said)], [result["text"]], Normaliser()).wer
    row(name, f"{seconds / result['seconds']:.1f}", f"{result['memory'] / 1e9:.2f}", f"{wer:.2f}")


def lengths(options, sources, folder):
    header("input", "speed", "peak memory, GB", "WER")
    said, seconds = " ".join(one.utterance.text for one in sources), sum(one.seconds for one in sources)
    report(f"{len(sources)} clips", said, seconds, "ours", options.model, options.test)
    for minutes in options.minutes:
        text = recording(sources, minutes, path := folder / "long.flac")
        report(f"one file of {minutes} minutes", *text, "ours", options.model, path)


def peers(options, sources, folder):
    header(f"one file of {options.minutes[0]} minutes", "speed", "peak memory, GB", "WER")
    text = recording(sources, options.minutes[0], path := folder / "long.flac")
    report("ssl-asr", *text, "ours", options.model, path)
    for seconds in PEER_CHUNK_SECONDS:
        report(f"transformers, chunks of {seconds} s", *text, "peer", options.model, path, seconds)


def stream(options, sources, folder):
    header("minutes of the stream", "speed", "slowest piece")
    recording(sources, options.minutes[0], path := folder / "long.flac")
    session, taken = ssl_asr.load(options.model).stream(), []
    for piece in soundfile.blocks(path, 1600, dtype="int16"):
        started = time.perf_counter()
        session.feed(piece)
        taken.append(time.perf_counter() - started)
    for part in np.array_split(np.arange(len(taken)), 4):
        some = np.take(taken, part)
        row(f"{part[0] / 600:.1f} to {part[-1] / 600:.1f}", f"{0.1 / some.mean():.1f}", f"{1000 * some.max():.0f} ms")


def main():
    tables = {"lengths": lengths, "peers": peers, "stream": stream}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", help="a manifest of transcribed utterances")
    parser.add_argument(
        "--model", default=MODEL, help="`peers` needs one of transformers, and `stream` one that streams"
    )
    parser.add_argument("--minutes", type=int, nargs="+", default=[10, 180])
    parser.add_argument("--tables", nargs="+", choices=tables, default=["lengths", "peers"])
    options = parser.parse_args()
    for name in options.tables:
        with tempfile.TemporaryDirectory() as folder:
            tables[name](options, sources_of([options.test]), Path(folder))


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1:2] == ["--measure"] else main()
