"""What a model can write, from a folder of ours or of transformers, without loading the model."""

import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from ssl_asr.checkpoints.layout import CONFIG, DESCRIPTION, require_known_format
from ssl_asr.config.recipes import flatten
from ssl_asr.config.settings import explain, parse_json_file
from ssl_asr.core.errors import UserError
from ssl_asr.text.alphabet import Alphabet
from ssl_asr.text.vocabulary import SPACE, Vocabulary

_SPECIAL_TOKEN = re.compile(r"<.+>|\[.+\]")
_VOCABULARY = "vocab.json"


class _Ours(BaseModel):
    vocabulary: Vocabulary | None = None


class _Theirs(BaseModel):
    pad_token_id: NonNegativeInt | None = 0
    vocab_size: int = Field(32, gt=0, le=1_000_000)


def no_head(folder: Path) -> UserError:
    return UserError(f"{folder}: this is an encoder with no head, so it cannot transcribe; `finetune --from` it first")


def has_head(folder: Path) -> bool:
    """For one of our own folders."""
    return parse_json_file(_Ours, folder / DESCRIPTION).vocabulary is not None


def read_alphabet(folder: Path, language: str | None = None) -> Alphabet:
    """`language` picks among the alphabets of an MMS checkpoint."""
    if (path := folder / DESCRIPTION).is_file():
        require_known_format(path)
        if not has_head(folder):
            raise no_head(folder)
        return parse_json_file(Alphabet, path)
    if not (folder / _VOCABULARY).exists():
        raise no_head(folder)
    require_adapters(folder, language)
    return Alphabet(vocabulary=read_vocabulary(folder, language if language in adapter_languages(folder) else None))


def adapter_file(language: str) -> str:
    return f"adapter.{language}.safetensors"


def adapter_languages(folder: Path) -> list[str]:
    """Those of an MMS checkpoint, whose `vocab.json` has an alphabet for each."""
    alphabets = parse_json_file(dict[str, Any], path) if (path := folder / _VOCABULARY).exists() else {}
    return [language for language, alphabet in alphabets.items() if isinstance(alphabet, dict)]


def require_adapters(folder: Path, language: str | None) -> None:
    if language and len(known := adapter_languages(folder)) > 1 and language not in known:
        raise UserError(f"language: {folder} has no adapters for {language!r}; its codes are like {known[0]!r}")


def read_vocabulary(folder: Path, adapted_to: str | None, size: int | None = None) -> Vocabulary:
    """Of a transformers checkpoint whose head has `size` labels; by default as its files say."""
    path, config = folder / "tokenizer_config.json", parse_json_file(_Theirs, folder / CONFIG)
    settings, blank = flatten(parse_json_file(dict[str, Any], path)) if path.exists() else {}, config.pad_token_id or 0
    if language := adapted_to or settings.get("target_lang"):  # the latter's adapters are among the main weights
        labels = parse_json_file(dict[str, dict[str, int]], folder / _VOCABULARY).get(str(language))
        if labels is None:
            raise UserError(f"{path}: target_lang is {language!r}, which {_VOCABULARY} does not have")
    else:
        labels = parse_json_file(dict[str, int], folder / _VOCABULARY)
    delimiter = settings.get("word_delimiter_token", settings.get("word_delimiter_token.content", "|"))
    spelled = {
        label: SPACE if token == delimiter else token.lower() if settings.get("do_lower_case") else token
        for token, label in labels.items()
        if label != blank and not _SPECIAL_TOKEN.fullmatch(token)
    }
    size = size or (len(labels) if adapted_to else config.vocab_size)
    try:
        return Vocabulary(tokens=tuple(spelled.get(label, "") for label in range(size)), blank=blank)
    except ValidationError as error:
        raise UserError(f"{folder / CONFIG}: {explain(error)}") from None
