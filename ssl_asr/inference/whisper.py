"""Whisper (Radford et al. 2022), run by transformers: a teacher, and a peer to compare with."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ssl_asr.core.errors import UserError
from ssl_asr.core.geometry import SAMPLE_RATE, FrameGeometry
from ssl_asr.decoding.hypotheses import Word
from ssl_asr.inference.cutting import Cutting, Piece
from ssl_asr.inference.transcriber import Part, Transcriber, is_invented
from ssl_asr.nn.device import HALF_TYPES, choose_precision
from ssl_asr.text.normaliser import Normaliser

_WINDOW_SECONDS = 30.0
_PIECES_IN_A_BATCH = {"cpu": 12, "cuda": 64}
_MOST_TOKENS_IN_A_SECOND, _MOST_TOKENS = 20, 440  # which ends a loop early
_NUMERAL = re.compile(r"[0-9%$£€]")


class Whisper(Transcriber):
    """It gives no word times: each word has those of its piece. With `spell_numbers`, it cannot write digits."""

    def __init__(self, folder: Path, precision: str, language: str | None, spell_numbers: bool) -> None:
        super().__init__(Cutting(_WINDOW_SECONDS, _WINDOW_SECONDS, may_overlap=False), FrameGeometry(400, 160), 0.1)
        if precision.startswith("int"):
            raise UserError(f"precision: transformers does not run Whisper in {precision}; use auto")
        self.normaliser, self._batch_seconds = Normaliser(), _PIECES_IN_A_BATCH[self.device.type] * _WINDOW_SECONDS
        dtype = HALF_TYPES.get(choose_precision(precision, self.device, width=0, training=False), torch.float32)
        self.processor, model = _load(folder, dtype)
        self.model, generation = model.to(self.device).eval(), model.generation_config
        self._prompt = _prompt(generation, language)
        if spell_numbers:
            tokens = self.processor.tokenizer.get_vocab().items()
            numerals = [
                number for token, number in tokens if number < generation.eos_token_id and _NUMERAL.search(token)
            ]
            generation.suppress_tokens = [*(generation.suppress_tokens or []), *numerals]

    def _cost(self, piece: Piece) -> float:
        return _WINDOW_SECONDS

    def _hear(self, batches: Iterable[list[Part]], seconds: float) -> Iterator[list[Part]]:
        for batch in batches:
            parts = self._with_words(batch)
            for part, words in zip(parts, self._words([part.piece for part in parts]) if parts else [], strict=True):
                part.transcript.words += [] if is_invented(words, part, sure=math.inf) else words
            yield batch

    @torch.inference_mode()
    def _words(self, pieces: Sequence[Piece]) -> list[list[Word]]:
        from transformers import LogitsProcessorList

        steps: list[tuple[Tensor, Tensor]] = []

        def note_the_best(tokens: Tensor, scores: Tensor) -> Tensor:
            steps.append(tuple(scores.float().softmax(-1).max(-1)))  # type: ignore[arg-type]
            return scores

        inputs = self.processor(
            [piece.samples for piece in pieces],
            sampling_rate=SAMPLE_RATE,
            return_tensors="pt",
            return_attention_mask=True,
        )
        self.model.generate(
            inputs.input_features.to(self.device, self.model.dtype),
            attention_mask=inputs.attention_mask.to(self.device),
            max_new_tokens=min(_MOST_TOKENS, 10 + round(_MOST_TOKENS_IN_A_SECOND * max(one.seconds for one in pieces))),
            logits_processor=LogitsProcessorList([note_the_best]),
            force_unique_generate_call=True,
            num_beams=1,
            **self._prompt,
        )
        probabilities, tokens = (torch.stack(column, 1).tolist() for column in zip(*steps, strict=True))
        return [self._spelled(*one) for one in zip(tokens, probabilities, pieces, strict=True)]

    def _spelled(self, tokens: list[int], probabilities: list[float], piece: Piece) -> list[Word]:
        tokenizer, end = self.processor.tokenizer, self.model.generation_config.eos_token_id
        groups: list[list[tuple[int, float]]] = []
        for token, probability in zip(tokens[: [*tokens, end].index(end)], probabilities, strict=False):
            if token < end:  # the others are tags and times
                if not groups or tokenizer.decode([token]).startswith(" "):
                    groups.append([])
                groups[-1].append((token, probability))
        words = []
        for group in groups:
            # Doubt about a comma is none about the word.
            sure = min((p for token, p in group if re.search(r"[\w\ufffd]", tokenizer.decode([token]))), default=1.0)
            texts = tokenizer.decode([token for token, _ in group]).split()
            words += [Word(text, piece.offset, piece.end, round(sure, 4)) for text in texts]
        return words


def _load(folder: Path, dtype: torch.dtype) -> tuple[Any, Any]:
    try:
        import transformers
    except ImportError:
        raise UserError("Whisper needs `pip install transformers`") from None
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        processor = transformers.WhisperProcessor.from_pretrained(folder)
        return processor, transformers.WhisperForConditionalGeneration.from_pretrained(folder, dtype=dtype)
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(f"{folder}: cannot be loaded as Whisper: {str(error).strip().splitlines()[0]}") from None


def _prompt(generation: Any, language: str | None) -> dict[str, str | None]:
    """Without a language, Whisper guesses that of each piece."""
    code = re.split("[-_]", language.lower())[0] if language else None
    multilingual = getattr(generation, "is_multilingual", False)
    known = [name.strip("<|>") for name in generation.lang_to_id] if multilingual else ["en"]
    if code and code not in known:
        raise UserError(f"language: this Whisper does not know {language!r}; give one of {', '.join(sorted(known))}")
    return {"language": code, "task": "transcribe"} if multilingual else {}
