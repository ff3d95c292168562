"""One peer at its best on one job. On a CPU it gets a process of its own, so that its memory counts alone.

transformers trains in the floating-point type that is fastest here, with fused AdamW, on crops of one length that are
already in memory and need no padding. To recognise on a CPU, both peers read each file and take it alone, which needs
no padding. On a GPU, worker processes read batches of one length, and text is decoded while the next batch runs.

A job gives one result on a CPU, which the script prints. On a GPU a second follows, with `torch.compile`.
"""

import argparse
import json
import math
import os
import time
from collections import defaultdict
from itertools import cycle, islice

import torch
import torch.nn.functional as F
import transformers
from torch.utils.data import DataLoader
from transformers.models.wav2vec2 import modeling_wav2vec2
from work import MODEL, WARM_UP_STEPS, time_recognition

from ssl_asr.audio import files
from ssl_asr.core.frames import send
from ssl_asr.data.reading import measured
from ssl_asr.data.recognising import read_corpus
from ssl_asr.data.workers import default_workers
from ssl_asr.nn.device import HALF_TYPES, autocast, default_device, fastest_float
from ssl_asr.training.memory import peak_memory_bytes

LABELS_IN_A_SECOND = 14
DEVICE = default_device()
PRECISION = fastest_float(DEVICE)
ON_GPU = DEVICE.type == "cuda"


def waveform(utterance, seconds):
    samples = torch.from_numpy(files.read(utterance.path, utterance.offset, seconds))
    return (samples - samples.mean()) / samples.std()


def forget_peak_memory():
    """What cuDNN and the compiler try out while warming up is no part of it."""
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()


def compile_in_place(model, dynamic):
    """All of it. The layers share one graph, since unrolled they would take minutes to compile."""
    encoder = model.wav2vec2.encoder
    encoder.forward = torch.compiler.disable(encoder.forward)
    for module in (model, encoder.pos_conv_embed, *encoder.layers):
        module.compile(dynamic=dynamic)


def each_way(model, measure, dynamic):
    yield measure()
    if ON_GPU:
        compile_in_place(model, dynamic)
        yield measure()


def train(model, targets, options):
    """`targets` gives the model's other arguments for a batch of so many crops."""
    seconds, parts = options.crop_seconds, options.batches_in_update
    utterances, crops = measured(read_corpus(options.data)).utterances, round(options.batch_seconds / seconds)
    long_enough = cycle([utterance for utterance in utterances if utterance.duration >= seconds])
    samples = torch.stack([waveform(utterance, seconds) for utterance in islice(long_enough, crops)])
    batch = {name: send(value, DEVICE) for name, value in (targets(crops) | {"input_values": samples}).items()}
    parameters = [parameter for parameter in model.to(DEVICE).train().parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, 1e-5, fused=True)
    torch.backends.cudnn.benchmark = True

    def update(times):
        for _ in range(times):
            for _ in range(parts):
                with autocast(PRECISION, DEVICE):
                    loss = model(**batch).loss
                loss.backward()
            norm = torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step()
            optimizer.zero_grad()
        assert norm.isfinite()  # which also waits for a GPU

    def measure():
        update(WARM_UP_STEPS)
        forget_peak_memory()
        started = time.perf_counter()
        update(options.steps)
        speed = options.steps * parts * crops * seconds / (time.perf_counter() - started)
        return {"speed": speed, "memory": peak_memory_bytes(DEVICE)}

    return each_way(model, measure, dynamic=False)


def pretrain(options):
    def targets(crops):
        mask = modeling_wav2vec2._compute_mask_indices((crops, 50 * options.crop_seconds - 1), 0.65, 10)
        negatives = modeling_wav2vec2._sample_negative_indices(mask.shape, 100, mask)
        return {"mask_time_indices": torch.tensor(mask), "sampled_negative_indices": torch.tensor(negatives)}

    settings = {"layerdrop": 0.0, "activation_dropout": 0.0, "feat_proj_dropout": 0.1}
    if options.model:
        model = transformers.Wav2Vec2ForPreTraining.from_pretrained(options.model, **settings)
    else:
        model = transformers.Wav2Vec2ForPreTraining(transformers.Wav2Vec2Config(**settings))
    model.wav2vec2.feature_extractor._requires_grad = False  # or it would find the waveform's gradient too
    return train(model, targets, options)


def finetune(options):
    model = transformers.Wav2Vec2ForCTC.from_pretrained(options.model or MODEL, layerdrop=0.0)
    torch.nn.init.zeros_(model.wav2vec2.masked_spec_embed)  # the checkpoint may have none
    model.freeze_feature_encoder()
    labels = LABELS_IN_A_SECOND * options.crop_seconds
    return train(model, lambda crops: {"labels": torch.randint(4, 32, (crops, labels))}, options)


class Logits(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = transformers.Wav2Vec2ForCTC.from_pretrained(MODEL).eval()

    def forward(self, samples):
        return self.model(samples).logits


def recognise(logits, options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)

    def transcribe(utterance):
        return tokenizer.decode(logits(waveform(utterance, utterance.duration)[None])[0].argmax(-1))

    return [time_recognition(transcribe, options.data)]


@torch.no_grad()
def with_transformers(options):
    dtype = HALF_TYPES.get(PRECISION, torch.float32)
    model = Logits().to(DEVICE, dtype)
    return recognise(lambda samples: model(samples.to(DEVICE, dtype)), options)


@torch.no_grad()
def with_openvino(options):
    os.environ["CI"] = "true"  # turns its telemetry off
    import openvino

    graph = openvino.convert_model(Logits(), example_input=torch.randn(1, 16000), input=[1, -1])
    compiled = openvino.compile_model(graph, "CPU", {"INFERENCE_NUM_THREADS": torch.get_num_threads()})
    return recognise(lambda samples: torch.from_numpy(compiled(samples.numpy())[0]), options)


def batches_of_one_length(utterances, seconds):
    """Each is its utterances, and their length in samples once padded to the next half second."""
    by_length = defaultdict(list)
    for one in utterances:
        by_length[math.ceil(2 * one.duration) * 8000].append(one)
    for length, alike in sorted(by_length.items(), reverse=True):
        size = math.ceil(len(alike) / math.ceil(len(alike) * length / 16000 / seconds))
        yield from ((alike[first : first + size], length) for first in range(0, len(alike), size))


def padded(batch):
    utterances, length = batch
    waveforms = (waveform(one, one.duration) for one in utterances)
    return torch.stack([F.pad(samples, (0, length - len(samples))) for samples in waveforms])


def in_batches(options):
    """With no attention mask, which would cost it the fused kernel."""
    dtype, utterances = HALF_TYPES.get(PRECISION, torch.float32), measured(read_corpus(options.data)).utterances
    model = transformers.Wav2Vec2ForCTC.from_pretrained(options.model).to(DEVICE, dtype).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    batches = list(batches_of_one_length(utterances, options.batch_seconds))
    loader = DataLoader(batches, None, num_workers=default_workers(DEVICE), collate_fn=padded, pin_memory=ON_GPU)

    @torch.no_grad()
    def best_labels(samples):
        return model(samples.to(DEVICE, non_blocking=True).to(dtype)).logits.argmax(-1)

    def measure():
        for shape in dict.fromkeys((len(alike), length) for alike, length in batches):
            best_labels(torch.zeros(shape, device=DEVICE)).cpu()
        forget_peak_memory()
        started, texts, earlier = time.perf_counter(), [], []
        for samples in loader:
            running = best_labels(samples)
            texts += map(tokenizer.decode, earlier)
            earlier = running.tolist()
        texts += map(tokenizer.decode, earlier)
        speed = sum(one.duration for one in utterances) / (time.perf_counter() - started)
        return {"speed": speed, "memory": peak_memory_bytes(DEVICE)}

    return each_way(model, measure, dynamic=True)


def main():
    jobs = {"pretrain": pretrain, "finetune": finetune, "transformers": with_transformers, "openvino": with_openvino}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("data")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--batch-seconds", type=int)
    parser.set_defaults(model=None, batches_in_update=1, crop_seconds=10)
    options = parser.parse_args()
    print(json.dumps(next(iter(jobs[options.job](options)))))


if __name__ == "__main__":
    main()
