"""Times the n-gram search beside pyctcdecode and flashlight, and `lm train` beside KenLM."""

import argparse
import json
import string
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from compare import header, row
from decoders import measure

import ssl_asr
from ssl_asr.checkpoints.alphabets import read_alphabet
from ssl_asr.checkpoints.locate import locate
from ssl_asr.checkpoints.ngram_folder import load_ngram
from ssl_asr.decoding.lattice import best_prefixes
from ssl_asr.inference.sources import sources_of
from ssl_asr.language.reading import read_text_files

_TIMER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print([time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9])
"""


@torch.inference_mode()
def emissions_of(recogniser, data):
    """With the references. No utterance may be so long that it is cut into pieces."""
    sources = sources_of([data])
    batches = (recogniser.label_scores(frames) for _, frames in recogniser.encode_each(sources))
    emissions = [one.numpy(force=True) for batch in batches for one in batch.split()]
    assert len(emissions) == len(sources)
    return emissions, [recogniser.normaliser(source.utterance.text) for source in sources]


def search(options, folder):
    """All three get the same emissions and ARPA file, and one thread."""
    arpa = ssl_asr.lm.convert(options.lm, folder / "lm.arpa")
    ssl_asr.lm.tune(options.model, arpa, dev=options.dev)
    recogniser = ssl_asr.load(options.model, lm=arpa)
    alphabet, blank = recogniser.model.config.alphabet, recogniser.vocabulary.blank
    sets = {"dev": emissions_of(recogniser, options.dev), "test": emissions_of(recogniser, options.test)}
    job = {"arpa": str(arpa), "words": load_ngram(options.lm).symbols[3:], "beams": options.beams, "blank": blank}
    job |= {"tokens": alphabet.spellings} | {name: references for name, (_, references) in sets.items()}
    (folder / "job.json").write_text(json.dumps(job))
    for name, (emissions, _) in sets.items():
        np.savez(folder / name, *emissions)
    printed = subprocess.check_output([options.peer_python, Path(__file__).with_name("decoders.py"), folder])
    results = json.loads(printed.splitlines()[-1])
    for beam in options.beams:

        def decode(emissions, beam=beam):
            (best,) = best_prefixes(torch.from_numpy(emissions), blank, beam, 1, recogniser.guidance.first.automaton)
            return alphabet.text(best.labels)

        measure(decode, *sets["dev"])  # as theirs has run
        results.append(["ssl-asr", beam, *measure(decode, *sets["test"])])
    audio_seconds = sum(source.seconds for source in sources_of([options.test]))
    header("decoder", "beam", "WER", "speed")
    for name, beam, wer, seconds in results:
        row(name, str(beam), f"{wer:.2f}", f"{audio_seconds / seconds:,.0f}")


def timed(*command):
    """Seconds, and GB at the peak. A child of this process would be charged with its memory."""
    return json.loads(subprocess.check_output([sys.executable, "-c", _TIMER, *command], stderr=subprocess.DEVNULL))


def train(options, folder):
    """Each further copy of an English text has its letters rotated, so that all its words and n-grams are new.

    KenLM gets the sentences that we made of it, and so neither cuts, normalises nor holds any out.
    """
    original, letters = "\n\n".join(path.read_text() for path in options.text), string.ascii_lowercase
    header("words", "`lm train`", "its memory", "`lmplz` and `build_binary`", "their memory")
    for copies in options.copies:
        rotations = (letters[n:] + letters[:n] for n in range(copies))
        tables = (str.maketrans(letters + letters.upper(), one + one.upper()) for one in rotations)
        raw, clean, arpa, out = (folder / f"{copies}.{suffix}" for suffix in ("txt", "clean", "arpa", "lm"))
        raw.write_text("\n\n".join(map(original.translate, tables)))
        text = read_text_files([raw], read_alphabet(model := locate(options.model))).text
        clean.write_text(" ".join(np.array(text.symbols, object)[text.ids]).replace("</s>", "\n").strip() + "\n")
        seconds, memory = timed(sys.executable, "-m", "ssl_asr", "lm", "train", raw, "--model", model, "--out", out)
        theirs = np.array(
            [
                timed(options.kenlm / "lmplz", "-o", "4", "-S", "2G", "-T", folder, "--text", clean, "--arpa", arpa),
                timed(options.kenlm / "build_binary", arpa, folder / "binary"),
            ]
        )
        row(
            f"{text.size:,}",
            f"{seconds:.1f} s",
            f"{memory:.1f} GB",
            "{:.1f} + {:.1f} s".format(*theirs[:, 0]),
            f"{theirs[:, 1].max():.1f} GB",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = parser.add_subparsers(required=True)
    (one := jobs.add_parser("search")).set_defaults(job=search)
    one.add_argument("model", help="with a CTC head over characters")
    for name in "lm", "dev", "test":
        one.add_argument(name, type=Path)
    one.add_argument("--peer-python", required=True, help="with pyctcdecode, kenlm, flashlight-text and rapidfuzz")
    one.add_argument("--beams", type=int, nargs="+", default=[32, 100])
    (one := jobs.add_parser("train")).set_defaults(job=train)
    one.add_argument("model")
    one.add_argument("text", type=Path, nargs="+")
    one.add_argument("--kenlm", type=Path, required=True, help="the folder of its programs")
    one.add_argument("--copies", type=int, nargs="+", default=[1, 10])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        options.job(options, Path(folder))


if __name__ == "__main__":
    main()
