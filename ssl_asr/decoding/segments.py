"""The best ways to cut one utterance into labelled segments. A beam of one is Viterbi's algorithm."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ssl_asr.decoding.hypotheses import Emission, Hypothesis
from ssl_asr.language.automaton import Automaton, expand, initial_state
from ssl_asr.language.table import Floats, Ints


class _Entry(NamedTuple):
    hypothesis: Hypothesis
    key: int  # a hash of its labels
    onward: Floats  # its score with what the automaton adds for each next label
    ending: float
    following: Ints  # the automaton's state after each


def best_segmentations(scores: Tensor, blank: int, beam: int, automaton: Automaton | None = None) -> list[Hypothesis]:
    """`scores[start, duration - 1, label]`. Each label sequence comes once, with its best boundaries."""
    (frames, longest, labels), values = scores.shape, scores.double().numpy(force=True)
    probabilities = scores.softmax(2).numpy(force=True)

    def entries(found: dict[int, Hypothesis], states: list[Ints]) -> list[_Entry]:
        if automaton and found:
            gains, following = expand(automaton, np.array(states), blank)
        else:
            gains, following = np.zeros((len(found), labels)), np.zeros((len(found), labels, 3), np.int64)
        endings, gains[:, blank] = gains[:, blank].tolist(), 0
        each = zip(found.items(), gains, endings, following, strict=True)
        return [_Entry(one, key, one.score + own, ending, after) for (key, one), own, ending, after in each]

    # For each number of frames, the hypotheses that cover them.
    beams = [entries({0: Hypothesis([], 0.0)}, [np.array(initial_state(automaton))] if automaton else [])]
    for end in range(1, frames + 1):
        before = [(start, entry) for start in range(max(0, end - longest), end) for entry in beams[start]]
        starts = np.array([start for start, _ in before], np.int64)
        reach = np.reshape([entry.onward for _, entry in before], (-1, labels)) + values[starts, end - 1 - starts]
        found: dict[int, Hypothesis] = {}
        states = []
        # One label sequence comes from each start in two ways at most: by its last label, and by a pause.
        for place in _largest(reach.ravel(), 2 * longest * beam):
            (start, entry), label, total = before[place // labels], place % labels, reach.item(place)
            if total == -math.inf or len(found) == beam:
                break
            if (key := entry.key if label == blank else hash((entry.key, label))) not in found:
                segment = Emission(label, start, end, probabilities.item(start, end - 1 - start, label))
                found[key] = Hypothesis(entry.hypothesis.emissions + [segment] * (label != blank), total)
                states.append(entry.following[label])
        beams.append(entries(found, states))
    ended = (entry.hypothesis._replace(score=entry.hypothesis.score + entry.ending) for entry in beams[-1])
    return sorted(ended, key=lambda one: -one.score)


def _largest(values: Floats, count: int) -> list[int]:
    """Their places, the largest first."""
    places = np.argpartition(-values, count)[:count] if count < len(values) else np.arange(len(values))
    ranked: list[int] = places[np.argsort(-values[places], kind="stable")].tolist()
    return ranked
