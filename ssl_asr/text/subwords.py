"""SentencePiece models (Kudo and Richardson 2018), held as text so that they fit into a model's JSON."""

import base64
import io
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from typing import Any

from ssl_asr.core.errors import UserError

_WORD_START = "\u2581"


def fitting_size(characters: Counter[str]) -> int:
    """About 100 pieces for an hour of an alphabetic script, and 600 for 70 hours."""
    return len(characters) + min(4000, round(0.3 * characters.total() ** 0.5))


def train_subwords(texts: Iterable[str], characters: Iterable[str], kind: str, size: int) -> str:
    """Every character gets a piece. A text that holds fewer than `size` pieces gets as many as it holds."""
    import sentencepiece

    alphabet, model = set(characters) - {" "}, io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=chain(texts, sorted(alphabet)),
        model_writer=model,
        model_type=kind,
        vocab_size=max(size, len(alphabet) + 2),  # with the start of a word, and the unknown piece as our blank
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        max_sentence_length=2**20,
        bos_id=-1,
        eos_id=-1,
        num_threads=1,  # so that every process gets the same pieces
        minloglevel=2,
    )
    return base64.b64encode(model.getvalue()).decode()


@lru_cache(4)
def _processor(model: str) -> Any:
    import sentencepiece

    try:
        return sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(model))
    except (ValueError, RuntimeError):
        raise UserError("the model's `vocabulary.subwords` is damaged") from None


def pieces_of(model: str) -> list[str]:
    processor = _processor(model)
    return [processor.id_to_piece(number).replace(_WORD_START, " ") for number in range(1, len(processor))]


def split_subwords(text: str, model: str) -> list[str]:
    return [piece.replace(_WORD_START, " ") for piece in _processor(model).encode(text, out_type=str)]
