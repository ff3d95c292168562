"""One peer at its best on one job. `compare.py` starts it, in a process of its own so that its memory counts alone.

transformers trains in the floating-point type that is fastest here, with fused AdamW, on 10 s crops that are already
in memory and need no padding. For recognition, both peers read each file and take it alone, which needs no padding.
"""

import argparse
import json
import os
import time
from itertools import cycle, islice

import torch
import transformers
from transformers.models.wav2vec2 import modeling_wav2vec2
from work import MODEL, WARM_UP_STEPS, time_recognition

from ssl_asr.audio import files
from ssl_asr.data.reading import measured, read_corpus
from ssl_asr.nn.device import HALF_TYPES, autocast, default_device, fastest_float
from ssl_asr.training.memory import peak_memory_bytes

CROP_SECONDS, LABELS_IN_A_CROP = 10, 140
DEVICE = default_device()
PRECISION = fastest_float(DEVICE)


def waveform(utterance, seconds):
    samples = torch.from_numpy(files.read(utterance.path, utterance.offset, seconds))
    return (samples - samples.mean()) / samples.std()


def train(model, targets, options):
    """`targets` gives the model's other arguments for a batch of so many crops."""
    utterances, crops = measured(read_corpus(options.data)).utterances, options.batch_seconds // CROP_SECONDS
    long_enough = cycle([utterance for utterance in utterances if utterance.duration >= CROP_SECONDS])
    batches = [
        torch.stack([waveform(utterance, CROP_SECONDS) for utterance in islice(long_enough, crops)])
        for _ in range(WARM_UP_STEPS + options.steps)
    ]
    parameters = [parameter for parameter in model.to(DEVICE).train().parameters() if parameter.requires_grad]
    optimizer, ends = torch.optim.AdamW(parameters, 1e-5, fused=True), []
    forward = torch.compile(model) if options.compile else model
    for batch in batches:
        with autocast(PRECISION, DEVICE):
            loss = forward(batch.to(DEVICE), **{name: value.to(DEVICE) for name, value in targets(crops).items()}).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0).item()
        optimizer.step()
        optimizer.zero_grad()
        ends.append(time.perf_counter())
    speed = options.steps * crops * CROP_SECONDS / (ends[-1] - ends[WARM_UP_STEPS - 1])
    return {"speed": speed, "memory": peak_memory_bytes(DEVICE), "precision": PRECISION}


def pretrain(options):
    def targets(crops):
        mask = modeling_wav2vec2._compute_mask_indices((crops, 50 * CROP_SECONDS - 1), 0.65, 10)
        negatives = modeling_wav2vec2._sample_negative_indices(mask.shape, 100, mask)
        return {"mask_time_indices": torch.tensor(mask), "sampled_negative_indices": torch.tensor(negatives)}

    config = transformers.Wav2Vec2Config(layerdrop=0.0, activation_dropout=0.0, feat_proj_dropout=0.1)
    return train(transformers.Wav2Vec2ForPreTraining(config), targets, options)


def finetune(options):
    model = transformers.Wav2Vec2ForCTC.from_pretrained(MODEL, layerdrop=0.0)
    torch.nn.init.zeros_(model.wav2vec2.masked_spec_embed)  # the checkpoint has none
    model.freeze_feature_encoder()
    return train(model, lambda crops: {"labels": torch.randint(4, 32, (crops, LABELS_IN_A_CROP))}, options)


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

    return time_recognition(transcribe, options.data)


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


if __name__ == "__main__":
    jobs = {"pretrain": pretrain, "finetune": finetune, "transformers": with_transformers, "openvino": with_openvino}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("data")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--batch-seconds", type=int)
    parser.add_argument("--compile", action="store_true")
    given = parser.parse_args()
    print(json.dumps(jobs[given.job](given)))
