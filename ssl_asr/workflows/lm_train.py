"""`lm train`: a language model in a model's alphabet."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Self

from pydantic import Field, NonNegativeInt, model_validator

from ssl_asr.checkpoints.alphabets import read_alphabet
from ssl_asr.checkpoints.locate import locate
from ssl_asr.checkpoints.ngram_folder import save_ngram
from ssl_asr.config.recipes import Overrides
from ssl_asr.config.settings import Settings
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike, Paths, each_path, require_unused
from ssl_asr.core.machine import memory_bytes
from ssl_asr.core.summary import LanguageSummary
from ssl_asr.language.kneser_ney import estimate
from ssl_asr.language.ngram import MOST_NGRAMS, MOST_ORDERS, Units, perplexity, train_ngram
from ssl_asr.language.overlap import fingerprints_of
from ssl_asr.text.alphabet import Alphabet
from ssl_asr.workflows.lm_text import Texts, gather_texts

_MOST_UNKNOWN = 0.75  # up to this share, words with the spelling of unknown ones do as well as characters
_BYTES_FOR_EACH_ORDER = 60  # and symbol of the text, at most, while training
_SMALL_ENOUGH_FOR_TWO = 16_000_000  # symbols times the order; two at once then take under 2 GB


class _NgramSettings(Settings):
    units: Units | None = None
    order: int | None = Field(None, ge=1, le=MOST_ORDERS)
    prune: tuple[NonNegativeInt, ...] = Field((0,), min_length=1)

    @model_validator(mode="after")
    def _pruning_does_not_fall(self) -> Self:
        if any(higher < lower for lower, higher in pairwise(self.prune)):
            raise ValueError("prune: an order's count cannot be below that of the order before")
        return self


def train(
    text: Paths,
    model: PathLike,
    out: PathLike,
    *,
    kind: str = "ngram",
    dev: PathLike | None = None,
    exclude: Paths = (),
    language: str | None = None,
    units: str | None = None,
    order: int | None = None,
    prune: Sequence[int] | None = None,
    recipe: PathLike | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    precision: str | None = None,
    overrides: Overrides = (),
    started: float | None = None,
) -> LanguageSummary:
    """Trains on text files, manifests or folders of them, normalised as `model`'s transcripts were.

    `units`, `order` and `prune` are for an n-gram. The arguments after them are for a network, and as in `pretrain`.
    """
    started, kind = time.monotonic() if started is None else started, kind.lower()
    for_ngram = {"units": units, "order": order, "prune": prune or None}
    for_network = {"steps": steps, "minutes": minutes, "seed": seed, "precision": precision}
    if kind not in ("ngram", "transformer", "rnn"):
        raise UserError(f"kind: expected ngram, transformer or rnn, not {kind!r}")
    others = for_network | {"recipe": recipe, "overrides": overrides or None} if kind == "ngram" else for_ngram
    if misplaced := next((name for name, value in others.items() if value is not None), None):
        raise UserError(f"{misplaced}: this is for --kind {'transformer or rnn' if kind == 'ngram' else 'ngram'}")

    def texts() -> Texts:
        own = read_alphabet(folder := locate(model, language), language)
        alphabet = Alphabet(vocabulary=own.vocabulary, normaliser=own.normaliser.for_language(language))
        return gather_texts(each_path(text), alphabet, folder, dev, each_path(exclude))

    if kind != "ngram":
        from ssl_asr.workflows.lm_network import train_network  # slow to import

        return train_network(texts, out, recipe, for_network | {"network.kind": kind}, overrides, started)
    settings = _NgramSettings.from_options(for_ngram)
    require_unused(folder := Path(out).expanduser())
    return _train_ngram(texts(), settings, folder, started)


def _train_ngram(texts: Texts, settings: _NgramSettings, folder: Path, started: float) -> LanguageSummary:
    units, spaced = _units_for(texts, settings.units), texts.whole.spaced
    # A script with thousands of characters says in four what an alphabet says in nine.
    order = settings.order or (4 if units == "words" or len(texts.alphabet.units) > 500 else 9)
    whole, train, held_out = texts.whole, texts.train, texts.held_out
    if units == "characters":
        whole, train, held_out = (one.characters(spaced) for one in (whole, train, held_out))
    if (size := order * len(whole.ids)) > min(MOST_NGRAMS, memory_bytes() // _BYTES_FOR_EACH_ORDER):
        raise UserError(
            f"a {order}-gram of {whole.size:,} {units} is too large: it may need "
            f"{size * _BYTES_FOR_EACH_ORDER / 1e9:.0f} GB of memory. Lower --order, or give less text"
        )
    # One model is measured, and another saved: the held-out part is too precious to leave out.
    with ThreadPoolExecutor(2 if size < _SMALL_ENOUGH_FOR_TWO else 1) as threads:
        asked = held_out.in_symbols(train.symbols)
        measured = threads.submit(lambda: perplexity(estimate(train, order, settings.prune), asked))
        ngram = threads.submit(train_ngram, whole, units, spaced, order, settings.prune)
        save_ngram(ngram.result(), texts.alphabet, folder, fingerprints_of(texts.whole))
    seconds = round(time.monotonic() - started, 1)
    return LanguageSummary(
        model=str(folder),
        kind="ngram",
        units=units,
        ngrams=ngram.result().sizes,
        perplexity=measured.result(),
        seconds=seconds,
        **texts.facts(),
    )


def _units_for(texts: Texts, wanted: Units | None) -> Units:
    if texts.alphabet.vocabulary.kind == "tokens":
        if wanted == "characters":
            raise UserError("units: this model writes given tokens, which count as words")
        return "words"
    if wanted == "words" and not texts.whole.spaced:
        raise UserError("units: this script has no spaces to find words by; use characters")
    return wanted or ("words" if texts.whole.spaced and texts.unknown_share <= _MOST_UNKNOWN else "characters")
