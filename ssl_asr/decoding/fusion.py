"""What a search adds to the head's scores: a language model under its weights, and hotwords."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ssl_asr.decoding.hypotheses import Hypothesis
from ssl_asr.decoding.weights import Weights
from ssl_asr.language.automaton import Automaton, Prices, Sentences, build_automaton, score_sentences
from ssl_asr.language.neural import Neural
from ssl_asr.language.ngram import Ngram
from ssl_asr.language.table import Floats
from ssl_asr.text.alphabet import Alphabet

LanguageModel = Ngram | Neural
_NO_WEIGHT = Weights(weight=0)


@dataclass(frozen=True)
class Fusion:
    automaton: Automaton  # it also counts a neural model's bonuses
    neural: Neural | None
    weights: Weights

    @classmethod
    def of(
        cls,
        alphabet: Alphabet,
        model: LanguageModel | None = None,
        weights: Weights = _NO_WEIGHT,
        hotwords: Sequence[str] = (),
        hotword_bonus: float = 0.0,
    ) -> Self:
        automaton = build_automaton(alphabet, model if isinstance(model, Ngram) else None, hotwords)
        automaton = automaton._replace(prices=Prices(hotword_letter=float(hotword_bonus * bool(hotwords))))
        return cls(automaton, model if isinstance(model, Neural) else None, weights).reweighed(weights)

    def reweighed(self, weights: Weights) -> Self:
        prices = Prices(*weights.prices, self.automaton.prices.hotword_letter)  # type: ignore[call-arg]
        return replace(self, automaton=self.automaton._replace(prices=prices), weights=weights)

    def features(self, sentences: Sentences) -> Floats:
        """[sentences, 4]: what each of `Weights.prices` is paid for."""
        units = (self.automaton._replace(prices=Prices(*row)) for row in np.eye(len(self.weights.prices)).tolist())
        features = np.stack([score_sentences(one, sentences) for one in units], axis=1)
        if self.neural:
            features[:, 0] = self.neural.log_probs(sentences)
        return features

    def scores(self, sentences: Sentences) -> Floats:
        scores = score_sentences(self.automaton, sentences)
        return scores + self.weights.weight * self.neural.log_probs(sentences) if self.neural else scores

    def rescored(self, found: Sequence[Hypothesis], first: "Fusion | None" = None) -> list[Hypothesis]:
        """The best first. `first` is what their search has added."""
        sentences = [one.labels for one in found]
        gains = self.scores(sentences)
        if first and self.weights.replaces:
            gains -= self.weights.replaces * first.features(sentences) @ first.weights.prices
        changed = (one._replace(score=one.score + gain) for one, gain in zip(found, gains.tolist(), strict=True))
        return sorted(changed, key=lambda one: -one.score)
