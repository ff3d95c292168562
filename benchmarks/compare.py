"""Times ssl-asr beside transformers on the BASE model, and prints a Markdown table.

Ours runs through the real command, decoding its audio as it goes. Run this on an otherwise idle machine.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

MODEL = "facebook/wav2vec2-base-960h"
JOBS = ("pretrain", "finetune", "transcribe")
WARM_UP_STEPS = 2


def python(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def ours(job, data, timed_steps):
    if job == "transcribe":
        result = json.loads(python("-m", "ssl_asr", "evaluate", MODEL, data, "--json"))
        return {"speed": result["audio_seconds"] / result["seconds"], "wer": result["wer"]}
    inputs = ["--audio", data] if job == "pretrain" else ["--train", data, "--from", MODEL]
    with tempfile.TemporaryDirectory() as out:
        python(
            "-m", "ssl_asr", job, *inputs, "--recipe", "benchmark", "--steps", WARM_UP_STEPS + timed_steps, "--out", out
        )
        lines = [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()]
        summary = json.loads(Path(out, "summary.json").read_text())
    audio, seconds = (lines[-1][key] - lines[WARM_UP_STEPS - 1][key] for key in ("audio_seconds", "seconds"))
    return {"speed": audio / seconds, "memory": summary["peak_memory_bytes"]}


def theirs(job, data, timed_steps):
    return json.loads(python(Path(__file__).with_name("peer.py"), job, data, WARM_UP_STEPS, timed_steps))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", required=True, help="an English manifest with utterances of 10 s or more")
    parser.add_argument("--test", required=True, help="an English manifest to transcribe")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--steps", type=int, default=8, help="timed updates of up to 40 s of audio")
    options = parser.parse_args()
    print("| job | precision | ssl-asr | transformers | ratio | ssl-asr / transformers |\n" + "| --- " * 6 + "|")
    for job in options.jobs:
        data = options.test if job == "transcribe" else options.train
        we, they = ours(job, data, options.steps), theirs(job, data, options.steps)
        if job == "transcribe":
            also = f"WER {we['wer']:.2f} / {they['wer']:.2f}"
        else:
            also = f"peak memory {we['memory'] / 1e9:.1f} / {they['memory'] / 1e9:.1f} GB"
        speeds = f"{we['speed']:.2f} | {they['speed']:.2f} | {we['speed'] / they['speed']:.2f}x"
        print(f"| {job} | {they['precision']} | {speeds} | {also} |", flush=True)


if __name__ == "__main__":
    main()
