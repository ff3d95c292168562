"""Times the joint beam search of a `hybrid` model beside ESPnet's, on the same encoder output.

ESPnet gets a decoder of the same size with random weights, and takes as many steps as our best hypothesis has labels.
That favours it: it never searches on after an end, and its CTC scores have only the decoder's subsampled frames.
"""

import argparse
import time

import torch
from compare import header, row
from espnet.nets.batch_beam_search import BatchBeamSearch
from espnet.nets.scorers.ctc import CTCPrefixScorer
from espnet2.asr.ctc import CTC
from espnet2.asr.decoder.transformer_decoder import TransformerDecoder

import ssl_asr
from ssl_asr.audio import files
from ssl_asr.data.corpus import total_seconds
from ssl_asr.data.reading import measured
from ssl_asr.data.recognising import read_corpus


def espnet_search(head, labels, search):
    sizes = {"attention_heads": head.heads, "linear_units": head.feed_forward, "num_blocks": head.layers}
    decoder, end = TransformerDecoder(labels, head.width, **sizes), labels - 1
    decoder.output_layer.bias[[0, end]] = -1e4  # neither a blank nor an early end
    scorers = {"decoder": decoder, "ctc": CTCPrefixScorer(CTC(labels, head.width), end)}
    weights = {"decoder": 1 - search.ctc_weight, "ctc": search.ctc_weight}
    return BatchBeamSearch(scorers, weights, search.beam, labels, end, end, pre_beam_score_key="full").eval()


def timed(function, *arguments):
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="trained with --head hybrid")
    parser.add_argument("data")
    parser.add_argument("--utterances", type=int, default=20)
    parser.add_argument("--beams", type=int, nargs="+", default=[5, 20])
    options = parser.parse_args()
    model = ssl_asr.load(options.model, precision="fp32").model
    utterances = measured(read_corpus(options.data)).utterances[: options.utterances]
    waveforms = (torch.tensor(files.read(one.path, one.offset, one.duration)) for one in utterances)
    encoded = [model.read(model.encoder.encode([waveform])) for waveform in waveforms]
    header("beam", "joint", "two-pass", "ESPnet", "ratio of joint")
    for beam in options.beams:
        search, seconds = model.config.search.changed(beam=beam), torch.zeros(3)
        theirs = espnet_search(model.config.head, len(model.config.vocabulary.tokens), search)
        for number, frames in enumerate([encoded[0], *encoded]):  # the first warms up
            (found,), joint = timed(model.recognise, frames, search)
            two_pass = timed(model.recognise, frames, search.changed(two_pass=True))[1]
            steps = max(1, len(found.hypotheses[0].labels))
            espnet = timed(theirs, model.head.remember(frames).values[0], -steps)[1]
            seconds += torch.tensor([joint, two_pass, espnet]) * bool(number)
        speeds = total_seconds(utterances) / seconds
        row(str(beam), *(f"{speed:.1f}" for speed in speeds), f"{speeds[0] / speeds[2]:.1f}x")


if __name__ == "__main__":
    main()
