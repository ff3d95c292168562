"""What both sides of a comparison share. Run as a script, it times ssl-asr's Python API, one call for each file."""

import json
import sys
import time

from ssl_asr.data.reading import measured
from ssl_asr.data.recognising import read_corpus

MODEL = "facebook/wav2vec2-base-960h"
WARM_UP_STEPS = 2


def time_recognition(transcribe, manifest):
    """`transcribe` reads an utterance's file and gives its text."""
    utterances = measured(read_corpus(manifest)).utterances
    transcribe(utterances[0])
    started = time.perf_counter()
    texts = [transcribe(one) for one in utterances]
    return {"seconds": time.perf_counter() - started, "texts": texts}


if __name__ == "__main__":
    import ssl_asr

    model = ssl_asr.load(MODEL)
    print(json.dumps(time_recognition(lambda one: model.transcribe(one.audio).text, sys.argv[1])))
