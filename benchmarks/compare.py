"""Times ssl-asr beside transformers and OpenVINO on a CPU, for BASE, and prints Markdown tables.

Ours runs through the real command, decoding its audio as it goes. Run this on an otherwise idle machine.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
from work import MODEL, WARM_UP_STEPS

from ssl_asr.audio import files
from ssl_asr.data.corpus import total_seconds
from ssl_asr.data.reading import measured
from ssl_asr.data.recognising import read_corpus
from ssl_asr.metrics.scores import Reference, score
from ssl_asr.text.normaliser import Normaliser

HERE = Path(__file__).parent
CLIP_SECONDS, SECONDS_OF_CLIPS = (1, 10, 30), 120
PLAIN_SCRIPT = f"""
import sys, soundfile, torch, transformers
processor = transformers.AutoProcessor.from_pretrained("{MODEL}")
model = transformers.AutoModelForCTC.from_pretrained("{MODEL}")
with torch.no_grad():
    logits = model(**processor(soundfile.read(sys.argv[1])[0], sampling_rate=16000, return_tensors="pt")).logits
print(processor.decode(logits[0].argmax(-1)))
"""


def python(*arguments, cold=False):
    """The output, and the seconds of the whole process. A cold one finds no compiled kernels."""
    with tempfile.TemporaryDirectory() as empty:
        environment, started = os.environ | ({"NUMBA_CACHE_DIR": empty} if cold else {}), time.perf_counter()
        done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout, time.perf_counter() - started


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def train(job, options, steps, cold=False, recipe="benchmark"):
    inputs = ["--audio", options.train] if job == "pretrain" else ["--train", options.train, "--from", MODEL]
    batch = [f"batch.{key}={options.batch_seconds}" for key in ("seconds", "update_seconds")]
    with tempfile.TemporaryDirectory() as out:
        call = job, *inputs, "--recipe", recipe, "--steps", steps, "--out", out, "validation.every_steps=1000000"
        seconds = python("-m", "ssl_asr", *call, *batch, cold=cold)[1]
        lines = [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()]
        return lines, json.loads(Path(out, "summary.json").read_text()), seconds


def compare_training(options, folder):
    header("training", "ssl-asr", "transformers", "ratio", "peak memory, GB", "share", "our whole command")
    epochs = math.ceil(
        options.epochs * total_seconds(measured(read_corpus(options.train)).utterances) / options.batch_seconds / 0.85
    )
    runs = [("pretrain", "benchmark", 2 * options.steps), ("pretrain", "fast", 4 * options.steps)]
    for job, recipe, steps in runs + [("finetune", "benchmark", epochs)] * bool(epochs):
        lines, summary, whole = train(job, options, WARM_UP_STEPS + steps, recipe=recipe)
        audio, seconds = (lines[-1][key] - lines[WARM_UP_STEPS - 1][key] for key in ("audio_seconds", "seconds"))
        peer = HERE / "peer.py", job, options.train, "--steps", options.steps, "--batch-seconds", options.batch_seconds
        they = json.loads(python(*peer)[0])
        speed, memory = audio / seconds, summary["peak_memory_bytes"]
        speeds = f"{speed:.2f}", f"{they['speed']:.2f}", f"{speed / they['speed']:.2f}x"
        memories = f"{memory / 1e9:.1f} / {they['memory'] / 1e9:.1f}", f"{memory / they['memory']:.0%}"
        row(f"{job}, `{recipe}`", *speeds, *memories, f"{whole:.0f} s for {len(lines)} steps")


def write_clips(options, folder, seconds):
    """The test set's audio, cut to one length. Returns a manifest, whose text is a placeholder."""
    utterances = measured(read_corpus(options.test)).utterances
    audio = np.concatenate([files.read(one.path, one.offset, one.duration) for one in utterances])
    lines = []
    for number, clip in enumerate(audio[: SECONDS_OF_CLIPS * 16000].reshape(-1, seconds * 16000)):
        soundfile.write(path := folder / f"{seconds}-{number}.flac", clip, 16000)
        lines.append(json.dumps({"audio": path.name, "text": "clip"}) + "\n")
    (manifest := folder / f"{seconds}.jsonl").write_text("".join(lines))
    return manifest


def compare_recognition(options, folder):
    manifests = {f"clips of {seconds} s": write_clips(options, folder, seconds) for seconds in CLIP_SECONDS}
    manifests["test set"] = options.test
    names = "command", "Python", "OpenVINO", "transformers"
    header("recognition", *names, "command / best peer", "Python / best peer", "our whole command")
    wers = {}
    for title, manifest in manifests.items():
        utterances = measured(read_corpus(manifest)).utterances
        output, whole = python("-m", "ssl_asr", "evaluate", MODEL, manifest, "--json")
        results = [json.loads(output)]
        for script in [["work.py"], ["peer.py", "openvino"], ["peer.py", "transformers"]]:
            results.append(result := json.loads(python(HERE / script[0], *script[1:], manifest)[0]))
            result["wer"] = score([Reference(one.text) for one in utterances], result["texts"], Normaliser()).wer
        speeds = [total_seconds(utterances) / result["seconds"] for result in results]
        ratios = [f"{speed / max(speeds[2:]):.2f}x" for speed in speeds[:2]]
        row(title, *(f"{speed:.1f}" for speed in speeds), *ratios, f"{whole:.0f} s")
        wers = [f"{result['wer']:.2f}" for result in results]
    row("WER on the test set", *wers, "", "", "")


def compare_starts(options, folder):
    clips = write_clips(options, folder, 10)
    clip = folder / "10-0.flac"
    header("whole process, seconds", "cold", "warm", "transformers")
    jobs = {
        "`--help`": lambda cold: python("-m", "ssl_asr", "--help", cold=cold)[1],
        "one file of 10 s": lambda cold: python("-m", "ssl_asr", "transcribe", MODEL, clip, cold=cold)[1],
        "four minutes of audio": lambda cold: python("-m", "ssl_asr", "transcribe", MODEL, clips, clips, cold=cold)[1],
        "one step of pretraining": lambda cold: train("pretrain", options, 1, cold)[2],
    }
    for title, job in jobs.items():
        peer = f"{python('-c', PLAIN_SCRIPT, clip)[1]:.1f}" if title.startswith("one file") else ""
        warm = min(job(False), job(False))  # the first may still have to compile
        row(title, f"{job(True):.1f}", f"{warm:.1f}", peer)


def main():
    tables = {"training": compare_training, "recognition": compare_recognition, "starts": compare_starts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", required=True, help="an English manifest of ten minutes, with utterances over 10 s")
    parser.add_argument("--test", required=True, help="an English manifest to transcribe, of two minutes or more")
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument(
        "--steps", type=int, default=6, help="the peer's timed updates; ours pretrains for twice as many"
    )
    parser.add_argument("--epochs", type=float, default=3, help="of our fine-tuning; 0 leaves it out")
    parser.add_argument("--batch-seconds", type=int, default=40, help="a multiple of 10")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        python("-m", "ssl_asr", "transcribe", MODEL, *[write_clips(options, Path(folder), 30)] * 2)  # compiles, once
        for name in options.tables:
            tables[name](options, Path(folder))


if __name__ == "__main__":
    main()
