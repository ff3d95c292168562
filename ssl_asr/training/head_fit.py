"""Fitting a new CTC head to frozen features.

A random head sends noise into the encoder, and a short run then prints only blanks. A fitted one starts with
a usable alignment. Fitted to several layers, it also shows which of them suits the language best.
"""

import random
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ssl_asr.core.frames import Frames
from ssl_asr.core.task import Batch
from ssl_asr.heads.ctc import CtcConfig, CtcHead
from ssl_asr.heads.neck import all_layers, scores_favouring, weighted_sum
from ssl_asr.models.features import Features
from ssl_asr.nn.device import Precision, autocast
from ssl_asr.text.vocabulary import Speller, Vocabulary

_STEPS = 100
_FRAMES_IN_A_STEP = 1200
_LEARNING_RATE = 5e-3  # this and the decay are for 768 features; fewer need larger weights
_WEIGHT_DECAY = 3.0  # a few minutes hold fewer labels than the head has weights
_HELD_OUT_EVERY = 5
# A deeper encoder gets through less audio in the same time, so its loss is multiplied by this power of its depth.
_PRICE_OF_DEPTH = 0.3


class Pair(NamedTuple):
    frames: Tensor
    labels: list[int]


class FittedHead(NamedTuple):
    depth: int
    weights: dict[str, Tensor]


def fit_head(
    features: Features,
    batches: Iterable[Batch],
    depths: Sequence[int],
    vocabulary: Vocabulary,
    spell: Speller,
    precision: Precision,
    under_neck: bool,
) -> FittedHead:
    """At the best of `depths`."""
    pairs, best = frozen_features(features, batches, depths, spell, precision, under_neck), depths[-1]
    if len(depths) > 1 and len(pairs[best]) >= _HELD_OUT_EVERY:
        best = min(depths, key=lambda depth: _held_out_loss(pairs[depth], vocabulary) * depth**_PRICE_OF_DEPTH)
    return FittedHead(best, fit_linear_head(pairs[best], vocabulary, _STEPS).cpu().state_dict())


def useful_depths(layers: int) -> list[int]:
    """What suits a new language lies above the lowest third; the top has specialised in the old task."""
    return sorted({max(1, round(layers * n / 6)) for n in (3, 4, 5, 6)})


def frozen_features(
    features: Features,
    batches: Iterable[Batch],
    depths: Sequence[int],
    spell: Speller,
    precision: Precision,
    under_neck: bool = False,
) -> dict[int, list[Pair]]:
    encoder = features.encoder.eval()
    device = encoder.mask_embedding.device
    pairs: dict[int, list[Pair]] = {depth: [] for depth in depths}
    for batch in batches:
        targets = list(map(spell, batch.texts))
        with torch.no_grad(), autocast(precision, device):
            encoded = encoder(features(batch.to(device)))
            for depth in depths:
                if under_neck:
                    values = weighted_sum(all_layers(encoded), scores_favouring(depth, encoder.config.layers))
                else:
                    values = encoder.read_out(encoded.hidden_states[depth]).float()
                pairs[depth] += map(Pair, encoded.output.with_values(values).split(), targets)
    return pairs


def _mean_loss(head: CtcHead, pairs: Sequence[Pair]) -> Tensor:
    loss = head(Frames.join([pair.frames for pair in pairs], stride=0), [pair.labels for pair in pairs])
    mean: Tensor = loss.total / loss.count
    return mean


def _held_out_loss(pairs: list[Pair], vocabulary: Vocabulary) -> float:
    head = fit_linear_head(
        [pair for index, pair in enumerate(pairs) if index % _HELD_OUT_EVERY], vocabulary, _STEPS // 2
    )
    with torch.no_grad():
        return _mean_loss(head, pairs[::_HELD_OUT_EVERY]).item()


def fit_linear_head(pairs: list[Pair], vocabulary: Vocabulary, steps: int) -> CtcHead:
    rows = torch.cat([pair.frames for pair in pairs])
    spread, mean = torch.std_mean(rows, dim=0, correction=0)
    spread = spread.clamp(min=0.1 * spread.median() + 1e-6)  # a nearly constant feature must not become a huge weight
    pairs = [pair._replace(frames=(pair.frames - mean) / spread) for pair in pairs]
    head = CtcConfig().build(len(mean), vocabulary).to(rows.device)
    weight, bias = head.output.weight, head.output.bias

    # Starting from the labels' frequencies, with the blank on all other frames, keeps the fit out of the
    # optimum in which some letter plays the blank.
    counts = torch.tensor([label for pair in pairs for label in pair.labels]).bincount(minlength=len(bias)) + 0.5
    counts[vocabulary.blank] = max(1.0, len(rows) - counts.sum().item())
    with torch.no_grad():
        weight.zero_()
        bias.copy_((counts / counts.sum()).log())

    scale = 768 / len(mean)
    groups = [{"params": [weight], "weight_decay": _WEIGHT_DECAY / scale}, {"params": [bias], "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(groups, _LEARNING_RATE * scale, betas=(0.9, 0.98))
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)
    generator, size = random.Random(0), min(len(pairs), 1 + _FRAMES_IN_A_STEP * len(pairs) // len(rows))
    for _ in range(steps):
        _mean_loss(head, generator.sample(pairs, size)).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()

    with torch.no_grad():  # folds the standardisation into the head
        weight.div_(spread)
        bias.sub_(weight @ mean)
    return head
