"""Finding a language model's weights on transcribed audio.

Each round searches, adds what it found to a pool, and takes the weights under which the pool's expected errors are
fewest (Smith and Eisner 2006). That is smooth, so a few hundred words are enough, and it needs few searches.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ssl_asr.core.frames import Frames
from ssl_asr.core.log import log
from ssl_asr.decoding.fusion import Fusion
from ssl_asr.decoding.hypotheses import Hypothesis
from ssl_asr.decoding.weights import MOST_BONUS, MOST_WEIGHT, Weights
from ssl_asr.inference.guidance import Guidance
from ssl_asr.inference.recogniser import Recogniser
from ssl_asr.language.table import Floats
from ssl_asr.metrics.alignment import character_distance, word_distance
from ssl_asr.text.alphabet import Alphabet
from ssl_asr.text.scripts import spaced_out

_ROUNDS, _SETTLED, _LIGHTEST = 7, 0.03, 0.06
_CHARACTER_ERROR = 0.2  # of a word's; it tells a near miss from a wild one
_SHARPNESS = 1.5
#: How far each of these may stray from its default for the price of one error: the weight's logarithm, the three
#: bonuses, and the share that is replaced.
_LEEWAY = 1.0, 3.0, 1.0, 3.0, 1.0

Labels = tuple[int, ...]


@dataclass(frozen=True)
class Heard:
    """Held-out audio that has been through the encoder. A long utterance has several pieces."""

    batches: list[Frames]
    utterances: list[int]  # of each piece
    references: list[str]  # of each utterance, normalised
    alphabet: Alphabet

    def search(self, recogniser: Recogniser, several: bool = False) -> list[list[Hypothesis]]:
        return [one.hypotheses for frames in self.batches for one in recogniser.search_frames(frames, several)]

    def parts(self, pieces: Sequence[Sequence[int]]) -> list[dict[int, str]]:
        """For each utterance, the text of each of its pieces."""
        parts: list[dict[int, str]] = [{} for _ in self.references]
        for piece, (utterance, labels) in enumerate(zip(self.utterances, pieces, strict=True)):
            parts[utterance][piece] = self.alphabet.text(labels)
        return parts

    def texts(self, pieces: Sequence[Sequence[int]]) -> list[str]:
        return [_joined(parts) for parts in self.parts(pieces)]


class Trial(NamedTuple):
    errors: float
    weights: Weights
    texts: list[str]


def _joined(parts: dict[int, str]) -> str:
    return " ".join(filter(None, parts.values()))


def _errors(said: str, heard: str) -> float:
    return word_distance(spaced_out(said), spaced_out(heard)) + _CHARACTER_ERROR * character_distance(said, heard)


def _trial(heard: Heard, weights: Weights, best: Sequence[Sequence[int]]) -> Trial:
    return Trial(sum(map(_errors, heard.references, texts := heard.texts(best))), weights, texts)


def _prices(weights: Weights) -> Floats:
    """For the columns of a pool: the score so far, the features, and what a first language model added."""
    return np.array([1, *weights.prices, -weights.replaces])


def tune_search(recogniser: Recogniser, heard: Heard, fusion: Fusion) -> tuple[Trial, Trial]:
    """Without the language model, and at its best."""
    pools: list[dict[Labels, Floats]] = [{} for _ in heard.utterances]

    def search(weights: Weights) -> list[Labels]:
        recogniser.guide(Guidance(fusion.reweighed(weights)))
        found = heard.search(recogniser, several=True)
        for pool, hypotheses in zip(pools, found, strict=True):
            if new := {labels: one.score for one in hypotheses if (labels := tuple(one.labels)) not in pool}:
                features = fusion.features(list(new))
                own = np.array(list(new.values())) - features @ weights.prices
                pool.update(zip(new, np.column_stack([own, features, np.zeros_like(own)]), strict=True))
        return [tuple(hypotheses[0].labels) for hypotheses in found]

    recogniser.guide(Guidance())
    return _best_trial(heard, [one[0].labels for one in heard.search(recogniser)], fusion.weights, pools, search)


def tune_rescoring(recogniser: Recogniser, heard: Heard, first: Fusion | None, fusion: Fusion) -> tuple[Trial, Trial]:
    """Without rescoring, and at its best."""
    recogniser.guide(Guidance(first))
    plain, pools = [one[0].labels for one in heard.search(recogniser)], []
    recogniser.guide(Guidance(first, replace(fusion, neural=None).reweighed(Weights(weight=0))))  # for its n-best
    for hypotheses in heard.search(recogniser):
        sentences = [tuple(one.labels) for one in hypotheses]
        added = first.features(sentences) @ first.weights.prices if first else np.zeros(len(sentences))
        rows = np.column_stack([[one.score for one in hypotheses], fusion.features(sentences), added])
        pools.append(dict(zip(sentences, rows, strict=True)))

    def rescore(weights: Weights) -> list[Labels]:
        return [list(pool)[(np.stack(list(pool.values())) @ _prices(weights)).argmax()] for pool in pools]

    return _best_trial(heard, plain, fusion.weights, pools, rescore)


def _best_trial(
    heard: Heard,
    plain: Sequence[Sequence[int]],
    defaults: Weights,
    pools: Sequence[dict[Labels, Floats]],
    decode: Callable[[Weights], list[Labels]],
) -> tuple[Trial, Trial]:
    without, weights = _trial(heard, defaults.changed(weight=0), plain), defaults
    trials: list[Trial] = []

    def attempt(weights: Weights) -> list[Labels]:
        trials.append(_trial(heard, weights, best := decode(weights)))
        log.info("at a weight of %.2f: %.1f errors, from %.1f", weights.weight, trials[-1].errors, without.errors)
        return best

    for _ in range(_ROUNDS):
        parts = heard.parts(attempt(weights))
        errors = [
            [_errors(heard.references[n], _joined(parts[n] | {piece: heard.alphabet.text(one)})) for one in pool]
            for piece, (n, pool) in enumerate(zip(heard.utterances, pools, strict=True))
        ]
        weights = _least_risk(pools, errors, defaults, weights)
        if np.allclose(_prices(weights), _prices(trials[-1].weights), _SETTLED, _SETTLED):
            break
    # A good model may gain only from a light touch.
    while 0 < without.errors <= min(one.errors for one in trials) and weights.weight > _LIGHTEST:
        attempt(weights := weights.changed(weight=round(weights.weight * 0.7, 3)))
    # The last is the smooth optimum. Another is taken only if it is better by more than chance.
    fewest = min(trials, key=lambda one: one.errors)
    chosen = trials[-1] if trials[-1].errors <= fewest.errors + 0.5 * fewest.errors**0.5 else fewest
    return without, next((one for one in (chosen, fewest) if one.errors < without.errors), without)


def _least_risk(
    pools: Sequence[dict[Labels, Floats]], errors: Sequence[Sequence[float]], defaults: Weights, last: Weights
) -> Weights:
    def coordinates(weights: Weights) -> Tensor:
        return torch.tensor([np.log(weights.weight), *list(dict(weights).values())[1:]], dtype=torch.float64)

    stacked = (torch.from_numpy(np.stack(list(pool.values()))).nan_to_num(0, 0, -1e6) for pool in pools)
    columns = pad_sequence([rows - rows[0] for rows in stacked], batch_first=True)
    costs = pad_sequence([torch.tensor(one, dtype=torch.float64) for one in errors], batch_first=True, padding_value=-1)
    centre, point, leeway = coordinates(defaults), coordinates(last), torch.tensor(_LEEWAY)
    # A pool says little about weights far from those that filled it.
    limit = torch.tensor([np.log(MOST_WEIGHT / 2), *[MOST_BONUS] * 3, 1])
    low, high = (point - leeway / 1.5).maximum(-2 * limit), (point + leeway / 1.5).minimum(limit)
    low[-1] = low[-1].clamp(min=0)
    for rate in np.geomspace(0.1, 0.002, 60).tolist():
        with torch.enable_grad():
            weight = point.requires_grad_()[:1].exp()
            prices = torch.cat([torch.ones_like(weight), weight, weight * point[1:-1], -point[-1:]])
            # Divided so, a larger weight does not win merely by making the choice sharper.
            chances = (_SHARPNESS * columns @ prices / (1 + weight)).masked_fill(costs < 0, -torch.inf).softmax(1)
            risk = (chances * costs).sum() + ((point - centre) / leeway).square().sum()
            (slope,) = torch.autograd.grad(risk, point)
        point = (point.detach() - rate * leeway * slope.sign()).clamp(low, high)
    values = [point[0].exp().item(), *point[1:].tolist()]
    return Weights(**{name: round(value, 2) for name, value in zip(Weights.model_fields, values, strict=True)})
