"""transformers at its best on one job. `compare.py` starts it, in a process of its own so that its memory counts alone.

It trains in the precision that is fastest here, with fused AdamW, on 10 s crops that are already in memory and
need no padding.
"""

import json
import sys
import time
from itertools import cycle, islice

import torch
import transformers
from transformers.models.wav2vec2 import modeling_wav2vec2

from ssl_asr.audio import files
from ssl_asr.data.reading import measured, read_corpus
from ssl_asr.metrics.scores import Reference, score
from ssl_asr.nn.device import DTYPES, autocast, choose_precision, default_device
from ssl_asr.text.normaliser import Normaliser
from ssl_asr.training.memory import peak_memory_bytes

MODEL = "facebook/wav2vec2-base-960h"
CROP_SECONDS, CROPS_IN_A_BATCH, LABELS_IN_A_CROP = 10, 4, 140
DEVICE = default_device()
PRECISION = choose_precision("auto", DEVICE)


def waveform(utterance, seconds):
    samples = torch.from_numpy(files.read(utterance.audio, utterance.offset, seconds))
    return (samples - samples.mean()) / samples.std()


def train(model, targets, utterances, warm_up, timed):
    """`targets` gives the model's other arguments for one batch."""
    long_enough = cycle([utterance for utterance in utterances if utterance.duration >= CROP_SECONDS])
    batches = [
        torch.stack([waveform(utterance, CROP_SECONDS) for utterance in islice(long_enough, CROPS_IN_A_BATCH)])
        for _ in range(warm_up + timed)
    ]
    parameters = [parameter for parameter in model.to(DEVICE).train().parameters() if parameter.requires_grad]
    optimizer, ends = torch.optim.AdamW(parameters, 1e-5, fused=True), []
    for batch in batches:
        with autocast(PRECISION, DEVICE):
            loss = model(batch.to(DEVICE), **{name: value.to(DEVICE) for name, value in targets().items()}).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0).item()
        optimizer.step()
        optimizer.zero_grad()
        ends.append(time.perf_counter())
    return {"speed": timed * CROPS_IN_A_BATCH * CROP_SECONDS / (ends[-1] - ends[warm_up - 1])}


def pretrain(*work):
    def targets():
        mask = modeling_wav2vec2._compute_mask_indices((CROPS_IN_A_BATCH, 50 * CROP_SECONDS - 1), 0.65, 10)
        negatives = modeling_wav2vec2._sample_negative_indices(mask.shape, 100, mask)
        return {"mask_time_indices": torch.tensor(mask), "sampled_negative_indices": torch.tensor(negatives)}

    config = transformers.Wav2Vec2Config(layerdrop=0.0, activation_dropout=0.0, feat_proj_dropout=0.1)
    return train(transformers.Wav2Vec2ForPreTraining(config), targets, *work)


def finetune(*work):
    model = transformers.Wav2Vec2ForCTC.from_pretrained(MODEL, layerdrop=0.0)
    torch.nn.init.zeros_(model.wav2vec2.masked_spec_embed)  # the checkpoint has none
    model.freeze_feature_encoder()
    return train(model, lambda: {"labels": torch.randint(4, 32, (CROPS_IN_A_BATCH, LABELS_IN_A_CROP))}, *work)


@torch.inference_mode()
def transcribe(utterances, *_):
    model = transformers.Wav2Vec2ForCTC.from_pretrained(MODEL, dtype=DTYPES[PRECISION]).to(DEVICE).eval()
    tokenizer, normalise, heard = transformers.AutoTokenizer.from_pretrained(MODEL), Normaliser(), []
    started = time.perf_counter()
    for utterance in utterances:
        logits = model(waveform(utterance, utterance.duration)[None].to(DEVICE, model.dtype)).logits
        heard.append(normalise(tokenizer.decode(logits[0].argmax(-1))))
    speed = sum(utterance.duration for utterance in utterances) / (time.perf_counter() - started)
    return {"speed": speed, "wer": score([Reference(normalise(one.text)) for one in utterances], heard).wer}


if __name__ == "__main__":
    job, data, *steps = sys.argv[1:]
    jobs = {"pretrain": pretrain, "finetune": finetune, "transcribe": transcribe}
    result = jobs[job](measured(read_corpus(data)).utterances, *map(int, steps))
    print(json.dumps(result | {"memory": peak_memory_bytes(DEVICE), "precision": PRECISION}))
