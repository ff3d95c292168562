"""Scripts that are written without spaces."""

import re

# Thai and Lao, Tibetan, Burmese, Khmer, kana, and Han.
_UNSPACED = re.compile(
    "[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    "\U00020000-\U000323af]"
)


def spaced_out(text: str) -> str:
    """Each character of a script without spaces becomes a word, as the mixed error rate counts them."""
    return " ".join(_UNSPACED.sub(r" \g<0> ", text).split())


def is_spaced(text: str) -> bool:
    """Whether most of it is in scripts that part their words."""
    return 2 * len(_UNSPACED.sub("", text)) >= len(text)
