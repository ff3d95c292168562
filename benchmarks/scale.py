"""Measures what limits a large run, and prints Markdown tables: decoding, long manifests, memory by hours."""

import argparse
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import soundfile
import soxr
from compare import header, row

from ssl_asr.audio import files
from ssl_asr.core.geometry import FrameGeometry
from ssl_asr.data import loading
from ssl_asr.data.corpus import Utterance
from ssl_asr.data.reading import measured
from ssl_asr.data.recognising import read_corpus
from ssl_asr.data.sampling import Sampler
from ssl_asr.data.table import Table

# BASE pretraining, at 44 GFLOP for a second of audio, if an H100 sustains 35% of its 989 TFLOP/s in bf16.
H100_SPEED = 0.35 * 989e3 / 44
CODECS = {
    "WAV, 16 kHz": ("wav", 16000, {}),
    "FLAC, 16 kHz": ("flac", 16000, {}),
    "MP3, 44.1 kHz": ("mp3", 44100, {}),
    "Opus, 48 kHz": ("opus", 48000, {"format": "OGG", "subtype": "OPUS"}),
}


def loader_speed(path, seconds):
    """Seconds of audio per second from one worker, in crops of 15 s, with nothing cached."""
    loading._CACHED_SECONDS = 0
    table = Table.of([Utterance("", str(path), duration=seconds)])
    loader, clips = loading.Loader(table, FrameGeometry(400, 320)), Sampler(table, 0, 320, 15).clips()
    started = time.perf_counter()
    heard = sum(loader.batch([clip]).seconds for clip in islice(clips, 100))
    return heard / (time.perf_counter() - started)


def decoding(utterances, folder):
    minute = np.concatenate([files.read(one.path, one.offset, one.duration) for one in utterances[:30]])[:960_000]
    header("one worker", "files of 15 s", "crops of a one-hour file", "workers for an H100")
    for name, (suffix, rate, options) in CODECS.items():
        speeds, samples = [], soxr.resample(minute, 16000, rate).reshape(4, -1)
        for seconds in (15, 3600):
            with soundfile.SoundFile(path := folder / f"{seconds}.{suffix}", "w", rate, 1, **options) as file:
                for number in range(seconds // 15):
                    file.write(samples[number % 4])
            speeds.append(loader_speed(path, seconds))
        row(name, *(f"{speed:,.0f}" for speed in speeds), " / ".join(str(math.ceil(H100_SPEED / s)) for s in speeds))


def memory_of(*arguments):
    """Runs the command, and yields its present and peak memory in bytes as it goes.

    `getrusage` would not do: a child's peak there starts at its parent's.
    """
    call = [sys.executable, "-m", "ssl_asr", *map(str, arguments)]
    with subprocess.Popen(call, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            time.sleep(0.1)
            status = dict(line.split(":") for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
            if "VmRSS" in status:
                yield [1024 * int(status[key].split()[0]) for key in ("VmRSS", "VmHWM")]
    if process.returncode:
        sys.exit(f"failed: {call}")


def watch(job, manifest, out, steps):
    """Seconds until the first step is done, and the process's memory from then on."""
    option = "--audio" if job == "pretrain" else "--train"
    started, first, sizes = time.perf_counter(), None, []
    for size in memory_of(job, option, manifest, "--recipe", "tiny", "--steps", steps, "--out", out):
        if (out / "metrics.jsonl").exists() and (out / "metrics.jsonl").stat().st_size:
            first = first or time.perf_counter() - started
            sizes.append(size)
    return first, np.array(sizes)


def manifests(utterances, folder):
    """Each line has a path of its own, through links to one folder, and a text of its own, from shuffled words."""
    header("manifest", "job", "first step done after", "peak memory", "memory at 25% / 90% of the run")
    generator, words = random.Random(0), [word for one in utterances for word in one.text.split()]
    (folder / "audio").mkdir()
    for number, one in enumerate(utterances):
        (folder / f"audio/{number}{one.path.suffix}").symlink_to(one.path.resolve())
    for count in (100_000, 1_000_000):
        with (manifest := folder / f"{count}.jsonl").open("w") as file:
            for line in range(count):
                copy, number = divmod(line, len(utterances))
                if not number and not (folder / f"copy-{copy}").exists():
                    os.symlink("audio", folder / f"copy-{copy}")
                one = utterances[number]
                text = " ".join(generator.choices(words, k=len(one.text.split())))
                entry = {"id": f"utterance-{line}", "audio": f"copy-{copy}/{number}{one.path.suffix}", "text": text}
                print(json.dumps(entry | {"speaker": f"{copy}-{one.speaker}", "duration": one.duration}), file=file)
        for job in ("pretrain", "finetune"):
            first, sizes = watch(job, manifest, folder / f"{job}-{count}", steps=100)
            early, late = (sizes[int(share * len(sizes)), 0] / 1e9 for share in (0.25, 0.9))
            row(
                f"{count:,} lines", job, f"{first:.0f} s", f"{sizes.max() / 1e9:.2f} GB", f"{early:.2f} / {late:.2f} GB"
            )


def peak_memory(*arguments):
    return f"{max(peak for _, peak in memory_of(*arguments)) / 1e9:.2f} GB"


def hours(utterances, folder):
    """`segment` on one recording, and a step of HuBERT after labelling. Below eight hours, audio would be cached."""
    header("job", "audio", "peak memory")
    heard = (files.read(one.path, one.offset, one.duration) for one in utterances[:200])
    minutes = np.concatenate(list(heard))[: 30 * 60 * 16000]
    for count in (1, 10):
        with soundfile.SoundFile(path := folder / f"{count}.wav", "w", 16000, 1) as file:
            for _ in range(count):
                file.write(minutes)
        row("`segment`", f"{count / 2:g} h", peak_memory("segment", path, "--out", folder / f"segments-{count}"))
    for count in (9, 90):
        (links := folder / f"links-{count}").mkdir()
        for number in range(2 * count):
            os.link(folder / "1.wav", links / f"{number}.wav")
        settings = f"planned_seconds={3600 * count}", "raw_from_seconds=1e9", "objective.layers=[0]", "--steps", 1
        row("labelling", f"{count} h", peak_memory("pretrain", "--audio", links, "--out", f"{links}-run", *settings))


def main():
    tables = {"decoding": decoding, "manifests": manifests, "hours": hours}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a manifest of transcribed utterances, an hour or more")
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    options = parser.parse_args()
    for name in options.tables:
        with tempfile.TemporaryDirectory() as folder:
            tables[name](measured(read_corpus(options.data)).utterances, Path(folder))


if __name__ == "__main__":
    main()
