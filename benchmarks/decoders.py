"""pyctcdecode and flashlight on stored emissions, for `language.py`. It runs in an environment with numpy < 2.

Each has its weights tuned on dev, one at a time until none changes, at its usual beam of 100.
"""

import json
import logging
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
from rapidfuzz.distance import Levenshtein

WEIGHTS = [0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1, 1.5, 2, 3]


def pyctcdecode(job):
    from pyctcdecode import build_ctcdecoder

    labels = [token or ("" if n == job["blank"] else chr(0xE000 + n)) for n, token in enumerate(job["tokens"])]
    decoder = build_ctcdecoder(labels, job["arpa"], job["words"])

    def prepare(beam, alpha, beta, unknown):
        decoder.reset_params(alpha=float(alpha), beta=float(beta), unk_score_offset=float(unknown))
        return lambda emissions: decoder.decode(emissions, beam_width=beam)

    return prepare, [WEIGHTS, [-1, 0, 1.5, 3, 5, 8], [0, -1, -2.5, -5, -10]], [0.5, 1.5, -10]


def flashlight(job):
    from flashlight.lib.text import decoder as theirs
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    labels, words = {token: n for n, token in enumerate(job["tokens"])}, [*job["words"], "<unk>"]
    model, trie = KenLM(job["arpa"], Dictionary(words)), theirs.Trie(len(job["tokens"]), labels[" "])
    for number, word in enumerate(job["words"]):
        trie.insert([labels[letter] for letter in f"{word} "], number, model.score(model.start(False), number)[1])
    trie.smear(theirs.SmearingMode.MAX)

    def prepare(beam, weight, word_score, unknown):
        scores = weight, word_score, unknown, 0.0, False, theirs.CriterionType.CTC
        options = theirs.LexiconDecoderOptions(beam, len(job["tokens"]), 25.0, *scores)  # fairseq's threshold
        decoder = theirs.LexiconDecoder(options, trie, model, labels[" "], job["blank"], len(words) - 1, [], False)

        def decode(emissions):
            # Its words end with a space, which a model may not write last.
            padded = np.vstack(
                [emissions, np.where(np.isin(range(emissions.shape[1]), [job["blank"], labels[" "]]), 0, -99)],
                dtype="f4",
            )
            found = decoder.decode(padded.ctypes.data, *padded.shape)
            return " ".join(words[n] for n in found[0].words if n >= 0) if found else ""

        return decode

    return prepare, [[2.3 * one for one in WEIGHTS], [-4, -2, 0, 2, 4, 8], [-np.inf, -10, 0]], [1.15, 0, -np.inf]


def measure(decode, emissions, references):
    """WER, and seconds."""
    started = time.perf_counter()
    heard = list(map(decode, emissions))
    seconds, said = time.perf_counter() - started, [one.split() for one in references]
    return 100 * sum(map(Levenshtein.distance, said, map(str.split, heard))) / sum(map(len, said)), seconds


def tuned(on_dev, axes, best):
    before = None
    while before != best:
        before = best
        for n, axis in enumerate(axes):
            best = min([best, *([*best[:n], value, *best[n + 1 :]] for value in axis)], key=lambda one: on_dev(*one))
    return best


def run(peer, job, dev, test):
    prepare, axes, start = peer(job)
    best = tuned(cache(lambda *weights: measure(prepare(100, *weights), *dev)[0]), axes, start)
    print(peer.__name__, best, file=sys.stderr)
    return [[peer.__name__, beam, *measure(prepare(beam, *best), *test)] for beam in job["beams"]]


def main():
    logging.disable(logging.WARNING)
    job = json.loads((folder := Path(sys.argv[1])).joinpath("job.json").read_text())
    dev, test = ((list(np.load(folder / f"{name}.npz").values()), job[name]) for name in ("dev", "test"))
    print(json.dumps([row for peer in (pyctcdecode, flashlight) for row in run(peer, job, dev, test)]))


if __name__ == "__main__":
    main()
