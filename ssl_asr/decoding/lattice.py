"""The best hypotheses of CTC's beam search, with their times."""

import heapq
import math
from collections import defaultdict
from itertools import count

import numpy as np
from torch import Tensor

from ssl_asr.core.jit import compiled
from ssl_asr.decoding.ctc_beam import Lattice, Records, search_frames
from ssl_asr.decoding.hypotheses import Emission, Hypothesis
from ssl_asr.language.automaton import Automaton
from ssl_asr.language.table import Floats, Ints

_LEAST_LIKELY = -80.0  # so that float32 rules nothing out


def best_prefixes(log_probs: Tensor, blank: int, beam: int, nbest: int, automaton: Automaton) -> list[Hypothesis]:
    """Over [frames, labels]. The best come first."""
    probabilities = np.exp(np.fmax(log_probs.numpy(force=True), _LEAST_LIKELY, order="C"))
    lattice = search_frames(probabilities, blank, beam, automaton)
    found = [(score, lattice.traces[path]) for score, path in _best_paths(lattice, nbest)]
    return [Hypothesis(_emissions(traces, probabilities, blank), score) for score, traces in found]


@compiled
def _walk_back(traces: Records, trace: int, path: Ints) -> int:
    length = 0
    while trace > 0:
        path[length], trace, length = trace, traces[trace].before, length + 1
    return length


def _best_paths(lattice: Lattice, nbest: int) -> list[tuple[float, Ints]]:
    """A path goes through the traces. It may start with any prefix that lost to its own of that time."""
    traces, detours = lattice.traces, defaultdict(list)
    if nbest > 1:
        losers = np.flatnonzero(traces["ratio"])
        for trace, frame, winner, ratio in zip(
            losers.tolist(), *(traces[name][losers].tolist() for name in ("lost_at", "lost_to", "ratio")), strict=True
        ):
            detours[winner].append((trace, frame, math.log(ratio)))
    numbers, room = count(), np.empty(len(traces), np.int64)
    queue = sorted((-score, next(numbers), trace, room[:0]) for score, trace in lattice.ends)
    found: dict[bytes, tuple[float, Ints]] = {}
    while queue and len(found) < nbest:
        cost, _, trace, rest = heapq.heappop(queue)
        length = _walk_back(traces, trace, room)
        path = np.concatenate([room[:length][::-1], rest])
        if found.setdefault(traces["label"][path].tobytes(), (-cost, path))[1] is path and detours:
            starts = [*traces["start"][path].tolist(), math.inf]
            for place, key in enumerate(traces["hash"][path[:length]].tolist(), 1):
                for loser, frame, log_ratio in detours.get(key, ()):
                    if starts[place - 1] <= frame < starts[place]:
                        heapq.heappush(queue, (cost - log_ratio, next(numbers), loser, path[place:]))
    return list(found.values())


@compiled
def _measure(traces: Records, probabilities: Floats, blank: int, ends: Ints, peaks: Floats) -> None:
    """A label lasts until the next, or until the blank is likelier."""
    for n in range(len(traces)):
        label, start = traces[n].label, traces[n].start
        limit = traces[n + 1].start if n + 1 < len(traces) else len(probabilities)
        end, peak = start + 1, probabilities[start, label]
        while end < limit and probabilities[end, label] > probabilities[end, blank]:
            end, peak = end + 1, max(peak, probabilities[end, label])
        ends[n], peaks[n] = end, peak


def _emissions(traces: Records, probabilities: Floats, blank: int) -> list[Emission]:
    ends, peaks = np.empty(len(traces), np.int64), np.empty(len(traces))
    _measure(traces, probabilities, blank, ends, peaks)
    return list(map(Emission, traces["label"].tolist(), traces["start"].tolist(), ends.tolist(), peaks.tolist()))
