"""`inspect`: a look at data before training on it."""

from ssl_asr.core.files import PathLike
from ssl_asr.data.corpus import common_language
from ssl_asr.data.inspection import Inspection, inspect_corpus
from ssl_asr.data.reading import read_corpus
from ssl_asr.text.normaliser import Normaliser


def inspect(data: PathLike, *, language: str | None = None, alphabet: str = "", quick: bool = False) -> Inspection:
    """Decodes all the audio, unless `quick`: then it makes only the checks that precede training."""
    corpus = read_corpus(data)
    language = language or common_language(one.language for one in corpus.utterances)
    return inspect_corpus(corpus, Normaliser(language=language, alphabet=alphabet), decode=not quick)
