"""CTC's likeliest path through given words, where the text may lack some speech, and the speech some text.

Before each word there is a state that is off the text. In it the path takes in any frames, and passes over any words.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from ssl_asr.core.jit import compiled
from ssl_asr.language.table import Floats, Ints

OFF_THE_TEXT = -2  # and -1 is the blank

# In nats. Leaving costs more than a misheard word, and staying off less than forcing other words on the speech.
_TO_LEAVE, _TO_PASS_A_LABEL = 16.0, 1.2
_STAYED, _PASSED = 0, 3  # or else how many states the path has moved on


def force(costs: Floats, words: Sequence[Sequence[int]], may_leave: bool) -> Ints | None:
    """For each frame, the number of its label among all the words'. None if they do not fit.

    `costs` are [frames, labels + 2]: then that of the blank, and that of a frame that could be anything.
    """
    labels = np.fromiter(chain.from_iterable(words), np.int64)
    states = np.full(2 * len(labels) + 1, costs.shape[1] - 2)
    states[1::2] = labels
    entries = 2 * np.cumsum([0, *map(len, words)])  # the blank before each word, and the last
    moves, off_moves = (np.empty((len(costs), len(part)), np.int8) for part in (states, entries))
    path = np.empty(len(costs), np.int64)
    return (
        path if _best_path(costs, states, entries, _TO_LEAVE if may_leave else np.inf, moves, off_moves, path) else None
    )


@compiled
def _best_path(
    costs: Floats, states: Ints, entries: Ints, to_leave: float, moves: Ints, off_moves: Ints, path: Ints
) -> bool:
    on, off = np.full(len(states), np.inf), np.empty(len(entries))
    on[0] = 0.0
    for word in range(len(entries)):
        off[word] = to_leave + _TO_PASS_A_LABEL * entries[word] / 2
    for frame in range(len(costs)):
        word = len(entries) - 1
        for state in range(len(states) - 1, -1, -1):  # backwards, so that it reads the last frame's
            best, move = on[state], _STAYED
            if state and on[state - 1] < best:
                best, move = on[state - 1], 1
            if state > 1 and states[state] != states[state - 2] and on[state - 2] < best:
                best, move = on[state - 2], 2
            word -= state < entries[word]
            if state <= entries[word] + 1 and off[word] < best:
                best, move = off[word], _PASSED
            on[state], moves[frame, state] = best + costs[frame, states[state]], move
        for word in range(len(entries)):
            best, move = off[word] + costs[frame, -1], _STAYED
            for back in range(min(2, entries[word] + 1)):
                if on[entries[word] - back] + to_leave < best:
                    best, move = on[entries[word] - back] + to_leave, 1 + back
            if word and off[word - 1] + _TO_PASS_A_LABEL * (entries[word] - entries[word - 1]) / 2 < best:
                best, move = off[word - 1] + _TO_PASS_A_LABEL * (entries[word] - entries[word - 1]) / 2, _PASSED
            off[word], off_moves[frame, word] = best, move

    state, word = len(states) - 1 - (len(states) > 1 and on[-2] < on[-1]), len(entries) - 1
    is_off, frame = off[-1] < on[state], len(costs) - 1
    if min(off[-1], on[state]) == np.inf:
        return False
    while frame >= 0:
        if not is_off:
            path[frame], move = state // 2 if state % 2 else -1, moves[frame, state]
            is_off, frame = move == _PASSED, frame - 1
            if is_off:
                word = int(np.searchsorted(entries, state - state % 2))
            else:
                state -= move
        elif off_moves[frame, word] == _PASSED:
            word -= 1
        elif off_moves[frame, word] == _STAYED:
            path[frame], frame = OFF_THE_TEXT, frame - 1
        else:
            is_off, state = False, entries[word] + 1 - off_moves[frame, word]
    return True
