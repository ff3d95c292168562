"""Times ssl-asr beside transformers on one GPU, for BASE and LARGE, and prints a Markdown table.

Both sides load the same random weights, so it needs no network. Ours runs through the commands' own functions, on
utterances as long as they come; `peer.py` says what transformers gets. Run this on an otherwise idle machine.
"""

import argparse
import gc
import json
import math
import string
import tempfile
from itertools import product
from pathlib import Path
from typing import NamedTuple

import peer
import torch
import transformers
from compare import header, row

import ssl_asr
from ssl_asr.data.corpus import total_seconds
from ssl_asr.data.reading import measured
from ssl_asr.data.recognising import read_corpus
from ssl_asr.nn.device import default_device
from ssl_asr.training.memory import peak_memory_bytes

SIZES = {
    "base": {},
    "large": {
        "hidden_size": 1024,
        "num_hidden_layers": 24,
        "num_attention_heads": 16,
        "intermediate_size": 4096,
        "feat_extract_norm": "layer",
        "conv_bias": True,
        "do_stable_layer_norm": True,
        "codevector_dim": 768,
        "proj_codevector_dim": 768,
    },
}
TOKENS = ["<pad>", "<s>", "</s>", "<unk>", "|", "'", *string.ascii_uppercase]


class Work(NamedTuple):
    """Both sides have the same batches and updates. `steps` are timed."""

    batch_seconds: int
    batches_in_update: int
    steps: int
    peer_steps: int


# The commands' own sizes on a GPU, but for LARGE's pretraining, which transformers needs more memory for.
TRAINING = {
    ("pretrain", "base"): Work(400, 4, 16, 4),
    ("pretrain", "large"): Work(200, 8, 8, 2),
    ("finetune", "base"): Work(160, 1, 200, 40),
    ("finetune", "large"): Work(160, 1, 120, 20),
}
UNTIMED_STEPS = 4
BLANK_SHARE = 0.7
RECOGNITION_BATCH_SECONDS = 400
LONGEST_CROP_SECONDS = 15.6


@torch.no_grad()
def favour_blank(model):
    """So that it writes about as many letters as speech has. Turning them into words takes time on both sides."""
    logits = model.eval()(torch.randn(1, 160_000)).logits[0]
    model.lm_head.bias[0] += (logits[:, 1:].amax(1) - logits[:, 0]).quantile(BLANK_SHARE)


def random_model(config, job, folder):
    kind = transformers.Wav2Vec2ForPreTraining if job == "pretrain" else transformers.Wav2Vec2ForCTC
    with default_device():
        model = kind(config)
        if job == "evaluate":
            favour_blank(model)
    model.save_pretrained(folder)
    (vocabulary := folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(TOKENS)}))
    transformers.Wav2Vec2CTCTokenizer(vocabulary).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return folder


def usual_seconds(manifest):
    """How long the utterance is that a second of audio lies in, on average. Attention's cost follows that."""
    utterances = measured(read_corpus(manifest)).utterances
    return sum(one.duration**2 for one in utterances) / total_seconds(utterances)


def operations(config, job, seconds):
    """In the encoder's products, for a second of audio in an utterance of that length. Cached features count none."""
    rows, inputs, front_end, width = 16000, 1, 0, config.hidden_size
    for outputs, kernel, stride in zip(config.conv_dim, config.conv_kernel, config.conv_stride, strict=True):
        rows /= stride
        front_end, inputs = front_end + rows * kernel * inputs * outputs, outputs
    position = config.num_conv_pos_embeddings * width / config.num_conv_pos_embedding_groups
    block = 4 * width + 2 * config.intermediate_size + 2 * rows * seconds
    rest = rows * width * (inputs + position + config.num_hidden_layers * block)
    return 2 * {"pretrain": 3 * (front_end + rest), "finetune": 3 * rest, "evaluate": front_end + rest}[job]


def repeated(manifest, hours, folder):
    """Links to its files, as many times over as it takes."""
    utterances, lines = measured(read_corpus(manifest)).utterances, []
    for number, one in enumerate(utterances * math.ceil(3600 * hours / total_seconds(utterances))):
        (link := folder / f"{number}{one.path.suffix}").symlink_to(one.path.resolve())
        lines.append(json.dumps({"audio": link.name, "text": one.text}) + "\n")
    (folder / "test.jsonl").write_text("".join(lines))
    return folder / "test.jsonl"


def start_afresh():
    torch.compiler.reset()
    torch.backends.cudnn.benchmark = False
    gc.collect()
    if peer.ON_GPU:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def peers_results(job, **options):
    start_afresh()
    return list(job(argparse.Namespace(**options)))


def time_training(job, size, model, options):
    work, out = TRAINING[job, size], model / "run"
    settings = {
        "batch.seconds": work.batch_seconds,
        "batch.update_seconds": work.batches_in_update * work.batch_seconds,
    }
    settings |= {"compile": True, "validation.every_steps": 10**6}  # any run of ten minutes compiles
    settings |= {"crop_seconds": LONGEST_CROP_SECONDS} if job == "pretrain" else {}
    summary = getattr(ssl_asr, job)(
        options.train, out, from_=model, recipe="benchmark", steps=UNTIMED_STEPS + work.steps, overrides=settings
    )
    first, *_, last = map(json.loads, (out / "metrics.jsonl").read_text().splitlines()[UNTIMED_STEPS - 1 :])
    speed = (last["audio_seconds"] - first["audio_seconds"]) / (last["seconds"] - first["seconds"])
    sizes = work._asdict() | {"steps": work.peer_steps, "crop_seconds": round(usual_seconds(options.train))}
    theirs = peers_results(getattr(peer, job), data=options.train, model=model, **sizes)
    return {"speed": speed, "memory": summary.peak_memory_bytes}, theirs


def time_recognition(job, size, model, options):
    manifest = repeated(options.test, options.hours, model)
    ssl_asr.evaluate(model, options.test)  # loads CUDA's kernels
    start_afresh()
    result = ssl_asr.evaluate(model, manifest)
    ours = {"speed": result.audio_seconds / result.seconds, "memory": peak_memory_bytes(peer.DEVICE)}
    return ours, peers_results(peer.in_batches, data=manifest, model=model, batch_seconds=RECOGNITION_BATCH_SECONDS)


def main():
    jobs = {"pretrain": time_training, "finetune": time_training, "evaluate": time_recognition}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", required=True, help="an English manifest of about an hour")
    parser.add_argument("--test", required=True, help="an English manifest of whole files, to transcribe")
    parser.add_argument("--hours", type=float, default=8, help="to transcribe, by repeating those files")
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--peak", type=float, default=989, help="the card's bf16 TFLOP/s; by default an H100 SXM's")
    options = parser.parse_args()
    speeds = "ssl-asr", "transformers", "compiled", "ratio to the better"
    header("job", *speeds, "share of the peak", "peak memory, GB")
    for job, size in product(options.jobs, options.sizes):
        config = transformers.Wav2Vec2Config(**SIZES[size], feat_proj_dropout=0.1)
        with tempfile.TemporaryDirectory() as folder:
            model = random_model(config, job, Path(folder))
            start_afresh()
            ours, theirs = jobs[job](job, size, model, options)
        best = max(theirs, key=lambda result: result["speed"])
        needed = operations(config, job, usual_seconds(options.test if job == "evaluate" else options.train))
        row(
            f"`{job}`, {size.upper()}",
            *(f"{result['speed']:,.0f}" for result in (ours, *theirs)),
            f"{ours['speed'] / best['speed']:.2f}x",
            f"{ours['speed'] * needed / options.peak / 1e12:.0%}",
            " / ".join(f"{result['memory'] / 1e9:.1f}" for result in (ours, best)),
        )


if __name__ == "__main__":
    main()
