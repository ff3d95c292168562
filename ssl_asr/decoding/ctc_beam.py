"""CTC's prefix beam search (Hannun et al. 2014) under an automaton, compiled.

Probabilities are kept as they are, with the automaton's scores multiplied in, and scaled at each frame. Of two
prefixes with the same future the worse is dropped, which makes room in the beam. It stays behind as a detour, from
which n-best lists are made.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ssl_asr.core.jit import compiled, helper, wide
from ssl_asr.language.automaton import Automaton, advance, finish, initial_state
from ssl_asr.language.table import Floats, Ints

Records = NDArray[Any]
NOWHERE = -1

_PREFIX = np.dtype(
    [
        *((name, "f8") for name in ("paused", "sounding")),  # its probability with a blank last, and with its label
        ("gain", "f8"),  # the automaton's factor for that label
        *((name, "i8") for name in ("hash", "parent_hash")),
        *((name, "i4") for name in ("label", "context", "node", "hot")),
        *((name, "i4") for name in ("paused_trace", "sounding_trace")),  # the likelier way into each
        ("entered", "?"),  # at this frame: `sounding_trace` is then its parent's
        ("orphan", "?"),
    ],
    align=True,
)
_TRACE = np.dtype(
    [
        ("hash", "i8"),  # of the prefix that ends with it
        *((name, "i4") for name in ("before", "label", "start")),
        *zip(("lost_at", "lost_to", "ratio"), ("i4", "i8", "f8"), strict=True),  # where that was dropped for a twin
    ]
)
_HASH_FACTOR = 6_364_136_223_846_793_005
_SLACK = 2.0  # a label whose sound leaves it this far short of the beam is not looked up


class Lattice(NamedTuple):
    traces: Records
    ends: list[tuple[float, int]]  # each surviving prefix's score and trace


class _Work(NamedTuple):
    slots: Ints  # an open-addressed table of rows
    heap: Floats  # the largest probabilities so far, the least of them first
    labels: Ints
    margin: float  # below this share of the best, a prefix is dropped
    most_gain: float


def search_frames(probabilities: Floats, blank: int, beam: int, automaton: Automaton) -> Lattice:
    """Over [frames, labels]."""
    frames, labels = probabilities.shape
    # A wide beam also looks further behind the best, and a heavier language model can close a wider gap.
    margin = math.exp(-max(10.0, 3 + 2 * math.log(beam)) * max(1.0, automaton.prices.log_prob))
    most_gain = math.exp(_SLACK + automaton.prices.hotword_letter)
    slots = np.empty(4 << beam.bit_length(), np.int32)
    work = _Work(slots, np.empty(beam), np.empty(labels, np.int64), margin, most_gain)
    prefixes, traces = np.empty(4 * beam, _PREFIX), np.empty(frames * beam + 1, _TRACE)
    prefixes[0] = 1.0, 0.0, 0.0, 1, 0, blank, *initial_state(automaton), 0, NOWHERE, False, True  # the empty one
    traces[0] = 1, NOWHERE, blank, 0, 0, 0, 0.0
    count, used, log_scale = _search(probabilities, blank, automaton, prefixes, traces, work)
    ends = zip(prefixes["paused"][:count].tolist(), prefixes["paused_trace"][:count].tolist(), strict=True)
    return Lattice(traces[:used], [(log_scale + score, trace) for score, trace in ends])


@helper
def _total(prefix: Any) -> float:
    return float(prefix.paused + prefix.sounding)


@helper
def _trace(prefix: Any) -> int:
    return int(prefix.paused_trace if prefix.paused >= prefix.sounding else prefix.sounding_trace)


@helper
def _state(prefix: Any) -> Any:
    return wide(prefix.context), wide(prefix.node), wide(prefix.hot)


@helper
def _mixed(key: int, value: int) -> int:
    key = (key + value + 1) * _HASH_FACTOR
    return key ^ (key >> 29)


@helper
def _clear(slots: Ints, count: int) -> int:
    """As many slots as `count` rows need. Returns their mask."""
    size = 4
    while size < 4 * count:
        size *= 2
    for slot in range(size):
        slots[slot] = NOWHERE
    return size - 1


@helper
def _slot(prefixes: Records, slots: Ints, mask: int, key: int) -> int:
    """That of the prefix with this hash, or else an empty one."""
    slot = key & mask
    while slots[slot] != NOWHERE and prefixes[slots[slot]].hash != key:
        slot = (slot + 1) & mask
    return slot


@helper
def _offer(heap: Floats, size: int, value: float) -> int:
    """Returns the new size. Once the heap is full, the value replaces the least."""
    place = size
    if size < len(heap):
        while place and heap[(place - 1) >> 1] > value:
            heap[place], place = heap[(place - 1) >> 1], (place - 1) >> 1
        heap[place] = value
        return size + 1
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and heap[child + 1] < heap[child]:
            child += 1
        if heap[child] >= value:
            break
        heap[place], place = heap[child], child
    heap[place] = value
    return size


@helper
def _entering(parent: Any, label: int) -> tuple[float, int]:
    """The probability from which the label can start, and its trace. A repeated label needs a blank before it."""
    if parent.label == label:
        return parent.paused, wide(parent.paused_trace)
    return _total(parent), wide(_trace(parent))


@helper
def _carry_on(old: Records, new: Records, count: int, heard: Floats, blank: int, slots: Ints, mask: int) -> float:
    """Takes the prefixes through a frame, with what their parents pass on to them. Returns the best probability."""
    best = 0.0
    for row in range(count):
        new[row] = old[row]
        before, prefix = old[row], new[row]
        prefix.paused, prefix.paused_trace = _total(before) * heard[blank], _trace(before)
        parent = slots[_slot(old, slots, mask, before.parent_hash)]
        prefix.orphan = parent == NOWHERE
        if not prefix.orphan:
            entering, trace = _entering(old[parent], wide(before.label))
            prefix.sounding += entering * before.gain
            if entering * before.gain > before.sounding:
                prefix.entered, prefix.sounding_trace = True, trace
        prefix.sounding *= heard[before.label]
        best = max(best, _total(prefix))
    return best


@helper
def _likely_labels(heard: Floats, blank: int, least: float, labels: Ints) -> int:
    """Sorts those above `least` into `labels`, the likeliest first, and returns how many they are."""
    count = 0
    for label in range(len(heard)):
        if heard[label] > least and label != blank:
            place, count = count, count + 1
            while place and heard[labels[place - 1]] < heard[label]:
                labels[place], place = labels[place - 1], place - 1
            labels[place] = label
    return count


@helper
def _compact(source: Records, count: int, floor: float, target: Records, most: int) -> int:
    """Keeps those above the floor, and of those on it as many as fit."""
    ties = most
    for row in range(count):
        ties -= _total(source[row]) > floor
    kept = 0
    for row in range(count):
        total = _total(source[row])
        if total > floor or (total == floor and ties > 0):
            target[kept], kept, ties = source[row], kept + 1, ties - (total == floor)
    return kept


@helper
def _step(automaton: Automaton, prefixes: Records, count: int, heard: Floats, blank: int, work: _Work) -> int:
    """One frame. The beam is the first rows of `prefixes`, and the others are room for its successors."""
    slots, heap, beam = work.slots, work.heap, len(work.heap)
    old, new = prefixes[:beam], prefixes[beam:]
    mask = _clear(slots, count)
    for row in range(count):
        slots[_slot(old, slots, mask, old[row].hash)] = row
    best = _carry_on(old, new, count, heard, blank, slots, mask)
    size, made, loudest = wide(0), count, 0.0
    for row in range(count):
        size = _offer(heap, size, _total(new[row]))
    for label in range(len(heard)):
        loudest = max(loudest, heard[label])
    floor = max(work.margin * best, heap[0] if size == beam else 0.0, 1e-300)

    for rank in range(_likely_labels(heard, blank, loudest * work.margin / work.most_gain, work.labels)):
        label = work.labels[rank]
        if heard[label] * work.most_gain < floor:
            break
        for row in range(count):
            entering, trace = _entering(old[row], label)
            if entering * heard[label] * work.most_gain < floor:
                continue
            key = _mixed(old[row].hash, label)
            if slots[_slot(old, slots, mask, key)] != NOWHERE:
                continue
            score, state = advance(automaton, _state(old[row]), label)
            gain = math.exp(min(max(score, -200.0), 200.0))
            total = entering * heard[label] * gain
            if total <= floor:
                continue
            if made == len(new):
                made = _compact(new, made, floor, new, beam)
            prefix, made = new[made], made + 1
            prefix.paused, prefix.sounding, prefix.gain = 0.0, total, gain
            prefix.hash, prefix.parent_hash, prefix.label = key, old[row].hash, label
            prefix.context, prefix.node, prefix.hot = state
            prefix.paused_trace, prefix.sounding_trace, prefix.entered, prefix.orphan = NOWHERE, trace, True, False
            size = _offer(heap, size, total)
            floor = max(floor, work.margin * total, heap[0] if size == beam else 0.0)
    return _compact(new, made, floor, old, beam)


@helper
def _drop_twins(prefixes: Records, count: int, frame: int, traces: Records, slots: Ints) -> None:
    """A prefix whose parent is in the beam may still gain from it, and so is spared."""
    mask = _clear(slots, count)
    for row in range(count):
        prefix = prefixes[row]
        slot = _mixed(_mixed(wide(prefix.context) << 32 | prefix.node, prefix.hot), prefix.label) & mask
        while slots[slot] != NOWHERE:
            twin = prefixes[slots[slot]]
            if twin.label == prefix.label and _state(twin) == _state(prefix):
                winner, loser = (twin, prefix) if _total(twin) >= _total(prefix) else (prefix, twin)
                row = slots[slot] if _total(twin) >= _total(prefix) else row
                if loser.orphan and loser.paused <= winner.paused and loser.sounding <= winner.sounding:
                    detour = traces[_trace(loser)]
                    detour.lost_at, detour.lost_to, detour.ratio = frame, winner.hash, _total(loser) / _total(winner)
                    loser.paused = loser.sounding = 0.0
                break
            slot = (slot + 1) & mask
        slots[slot] = row


@helper
def _record(prefix: Any, frame: int, traces: Records, used: int) -> None:
    trace = traces[used]
    trace.hash, trace.ratio = prefix.hash, 0.0
    trace.before, trace.label, trace.start = prefix.sounding_trace, prefix.label, frame
    prefix.sounding_trace, prefix.entered = used, False


@compiled
def _search(
    probabilities: Floats, blank: int, automaton: Automaton, prefixes: Records, traces: Records, work: _Work
) -> tuple[int, int, float]:
    """Leaves each prefix's final score and trace in `paused` and `paused_trace`."""
    count, used, log_scale = wide(1), wide(1), 0.0
    for frame in range(len(probabilities)):
        count, best = _step(automaton, prefixes, count, probabilities[frame], blank, work), 0.0
        for row in range(count):
            best = max(best, _total(prefixes[row]))
            if prefixes[row].entered:
                _record(prefixes[row], frame, traces, used)
                used += 1
        _drop_twins(prefixes, count, frame, traces, work.slots)
        alive, count = count, 0
        for row in range(alive):
            prefixes[count] = prefixes[row]
            prefixes[count].paused /= best
            prefixes[count].sounding /= best
            count += _total(prefixes[count]) > 0
        log_scale += math.log(best)
    for row in range(count):
        prefix = prefixes[row]
        prefix.paused, prefix.paused_trace = (
            math.log(_total(prefix)) + finish(automaton, _state(prefix)),
            _trace(prefix),
        )
    return count, used, log_scale
