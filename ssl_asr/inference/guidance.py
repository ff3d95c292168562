"""The language models and hotwords that a user asks for, ready for the search."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, TypedDict

import numpy as np
from pydantic import Field

from ssl_asr.checkpoints.language_models import Stored, locate_language_model
from ssl_asr.checkpoints.layout import BUNDLED
from ssl_asr.checkpoints.ngram_folder import read_passages
from ssl_asr.config.settings import Settings
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike, read_lines
from ssl_asr.core.log import log
from ssl_asr.decoding.fusion import Fusion, LanguageModel
from ssl_asr.decoding.search import SearchOptions
from ssl_asr.decoding.weights import MOST_BONUS, MOST_WEIGHT, Weights
from ssl_asr.language.neural import Causal
from ssl_asr.language.ngram import Ngram
from ssl_asr.language.overlap import holds_any
from ssl_asr.language.reading import Reader
from ssl_asr.models.model import Model
from ssl_asr.text.alphabet import Alphabet

_MOST_HOTWORDS, _LONGEST_HOTWORD = 100_000, 200


class GuidanceOptions(TypedDict, total=False):
    lm: PathLike | None  # by default the model's own, if it has one; or "none"
    rescore: PathLike | None
    lm_weight: float | None
    hotwords: Iterable[str] | None
    hotword_file: PathLike | None
    hotword_bonus: float | None


class DecodingOptions(SearchOptions, GuidanceOptions, total=False):
    pass


class _Numbers(Settings):
    lm_weight: Annotated[float, Field(ge=0, le=MOST_WEIGHT)] | None = None
    hotword_bonus: float = Field(1.0, ge=0, le=MOST_BONUS)


@dataclass(frozen=True)
class Guidance:
    first: Fusion | None = None  # joins the search
    second: Fusion | None = None  # rescores what that found
    sources: Sequence[Stored] = ()
    tuned_on: Sequence[str] = field(default=(), repr=False)  # fingerprints of audio
    hotwords: Sequence[str] = field(default=(), repr=False)

    def has_read(self, transcripts: Iterable[str], alphabet: Alphabet) -> list[bool]:
        """For each, whether a language model's text held a sentence of it."""
        known = [read_passages(one.path) for one in self.sources]
        if not len(passages := np.sort(np.concatenate([np.empty(0, np.uint64), *known]))):
            return [False for _ in transcripts]
        return [holds_any(Reader(alphabet).read([one]).text, passages) for one in transcripts]


def choose_sources(folder: Path, lm: PathLike | None, rescore: PathLike | None) -> tuple[Stored | None, Stored | None]:
    """For the search and for rescoring, given the model's folder."""
    if lm is None and (folder / BUNDLED).is_dir():
        lm = folder / BUNDLED
    first, second = (None if one is None or one == "none" else locate_language_model(one) for one in (lm, rescore))
    if not (first and first.kind == "causal"):
        return first, second
    if second:
        raise UserError(f"{first.name} has tokens of its own, and so can only rescore; give it to --rescore")
    return None, first


def default_weights(model: LanguageModel, alphabet: Alphabet, rescoring: bool) -> Weights:
    """Low enough to do a good model no harm. The bonuses make up for what an average word costs."""
    if alphabet.vocabulary.kind == "tokens":
        return Weights(weight=0.15, word_bonus=2)
    if isinstance(model, Causal):
        return Weights(weight=0.2, word_bonus=4, letter_bonus=0.5)
    of_words = isinstance(model, Ngram) and model.lexicon is not None
    return Weights(weight=0.2 if of_words else 0.12, word_bonus=2, letter_bonus=1.5, replaces=0.5 * rescoring)


def guide(model: Model, folder: Path, options: GuidanceOptions) -> Guidance:
    numbers = _Numbers.from_options(options)
    alphabet = model.config.alphabet
    tuned_on: list[str] = []
    first, second = choose_sources(folder, options.get("lm"), options.get("rescore"))
    hotwords = _hotwords(options.get("hotwords") or (), options.get("hotword_file"), alphabet)
    if numbers.lm_weight is not None and not (first or second):
        raise UserError("lm_weight: there is no language model; give one with --lm")

    def weighed(source: Stored | None, after: Stored | None = None) -> tuple[LanguageModel | None, Weights]:
        if source is None:
            return None, Weights(weight=0)
        loaded, weight = source.load(alphabet), numbers.lm_weight if source is (first or second) else None
        tuned = source.tuning().by_use.get(source.use(model, after))
        weights = tuned.weights if tuned else default_weights(loaded, alphabet, rescoring=after is not None)
        tuned_on.extend(tuned.dev if tuned else ())
        if weight is not None:
            weights = weights.changed(weight=weight)
        elif not tuned:
            log.info("%s has cautious default weights; `lm tune` finds better ones for this model", source.name)
        elif not weights.weight:
            log.info("%s is not used, since it did not help in `lm tune`", source.name)
        return loaded if weights.weight else None, weights

    searching, weights = weighed(first)
    # A hotword also has to make up for what the language model takes from a word that it does not know.
    bonus = numbers.hotword_bonus * (1 + weights.weight / 2)
    rescoring, second_weights = weighed(second, first)
    return Guidance(
        Fusion.of(alphabet, searching, weights, hotwords, bonus) if searching or hotwords else None,
        Fusion.of(alphabet, rescoring, second_weights) if rescoring else None,
        [one for one in (first, second) if one],
        tuned_on,
        hotwords,
    )


def _hotwords(given: Iterable[str], file: PathLike | None, alphabet: Alphabet) -> list[str]:
    phrases = [("hotwords", one) for one in ([given] if isinstance(given, str) else given)]
    if file is not None:
        phrases += [(f"{file}:{number}", line) for number, line in read_lines(Path(file).expanduser())]
    found: list[str] = []
    for place, phrase in phrases:
        if any(separator in phrase.strip() for separator in ",;\t") and alphabet.lacks(","):
            raise UserError(f"{place}: {phrase[:60]!r} looks like a list; give each phrase alone, without punctuation")
        text = alphabet.normaliser(phrase)
        if lacking := set().union(*map(alphabet.lacks, text.split())):
            raise UserError(f"{place}: the model cannot write {phrase[:60]!r}, as it lacks {' '.join(sorted(lacking))}")
        if len(text) > _LONGEST_HOTWORD or len(found) == _MOST_HOTWORDS:
            raise UserError(f"{place}: the limit is {_MOST_HOTWORDS:,} hotwords of {_LONGEST_HOTWORD} letters each")
        found += filter(None, [text])
    return found
