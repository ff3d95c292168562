"""WER and CER over a corpus, with bootstrap intervals."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from ssl_asr.core.errors import UserError
from ssl_asr.metrics.alignment import character_distance, word_distance, word_errors
from ssl_asr.text.normaliser import Normaliser
from ssl_asr.text.scripts import spaced_out

_RESAMPLES = 2000
_ENOUGH_GROUPS = 10  # with fewer, a bootstrap interval is far too narrow


class Reference(NamedTuple):
    text: str
    speaker: str | None = None
    recording: str | None = None
    language: str | None = None


class CommonError(BaseModel):
    reference: str
    hypothesis: str
    count: int


class Score(BaseModel):
    """Rates are in percent, and intervals hold 95%."""

    wer: float
    cer: float
    wer_interval: tuple[float, float]
    cer_interval: tuple[float, float]
    resampled: str  # speakers, recordings, utterances or errors
    substitutions: int
    deletions: int
    insertions: int
    words: int
    utterances: int
    commonest_errors: list[CommonError]
    per: float | None = None  # for given tokens, such as phones: `wer`, under its usual name
    mer: float | None = None  # where the references hold a script without spaces
    languages: dict[str, "Score"] = {}  # where they name several


class LengthScore(BaseModel):
    seconds: float  # of an input, on average
    inputs: int
    wer: float
    substitutions: int
    deletions: int
    insertions: int
    words: int


class Evaluation(Score):
    split: Literal["train", "dev", "test"]  # `test` unless the model's own records know this audio
    audio_seconds: float
    seconds: float  # from the model being loaded to the last result
    problems: list[str]
    language_accuracy: float | None = None  # in percent, where the model named the languages
    by_length: list[LengthScore] = []  # the utterances alone, and then joined


class Difference(BaseModel):
    """The second system's rates minus the first's, in points, from a paired bootstrap."""

    wer: float
    wer_interval: tuple[float, float]
    p_value: float  # of the difference in WER
    significant: bool
    cer: float
    cer_interval: tuple[float, float]


class Comparison(Score):
    """The score of a first system and, where there is one, of a second."""

    second: Score | None = None
    difference: Difference | None = None


class _Bootstrap:
    """One speaker's errors are alike, so whole speakers are redrawn where there are enough; else recordings."""

    def __init__(self, references: Sequence[Reference]) -> None:
        self.unit = "utterances" if len(references) >= _ENOUGH_GROUPS else "errors"
        self.groups = np.arange(len(references))
        candidates = {"speakers": [r.speaker for r in references], "recordings": [r.recording for r in references]}
        for unit, names in candidates.items():
            if None not in names and len(set(names)) >= _ENOUGH_GROUPS:
                self.unit, self.groups = unit, np.unique(np.array(names), return_inverse=True)[1]
                break

    def rates(self, errors: Sequence[int], sizes: Sequence[int]) -> NDArray[np.float64]:
        group_errors, group_sizes = np.bincount(self.groups, errors), np.bincount(self.groups, sizes)
        generator = np.random.default_rng(0)
        draws = (generator.integers(len(group_sizes), size=len(group_sizes)) for _ in range(_RESAMPLES))
        return np.array([100 * group_errors[draw].sum() / max(1, group_sizes[draw].sum()) for draw in draws])

    def interval(self, errors: Sequence[int], sizes: Sequence[int]) -> tuple[float, float]:
        """A few utterances cannot be redrawn, so their errors are then taken as independent (Jeffreys' prior)."""
        if self.unit == "errors":
            counts = np.random.default_rng(0).gamma(sum(errors) + 0.5, size=_RESAMPLES)
            low, high = _interval(100 * counts / sum(sizes))
            return low if sum(errors) else 0.0, high
        return _interval(self.rates(errors, sizes))


def _interval(rates: NDArray[np.float64]) -> tuple[float, float]:
    low, high = np.percentile(rates, [2.5, 97.5])
    return float(low), float(high)


def _normalised(texts: Iterable[str], references: Sequence[Reference], normaliser: Normaliser) -> list[str]:
    normalising = cache(normaliser.for_language)
    return [normalising(reference.language)(text) for text, reference in zip(texts, references, strict=True)]


def score(references: Sequence[Reference], hypotheses: Sequence[str], normaliser: Normaliser) -> Score:
    sides = (_normalised(texts, references, normaliser) for texts in ([one.text for one in references], hypotheses))
    pairs = list(zip(*sides, strict=True))
    result = _score(references, pairs)
    result.per = result.wer if normaliser.verbatim else None
    rows: dict[str | None, list[int]] = defaultdict(list)
    for row, reference in enumerate(references):
        rows[reference.language].append(row)
    languages = [name for name, own in rows.items() if name and any(pairs[row][0] for row in own)]
    for name in sorted(languages) if len(languages) > 1 else ():
        result.languages[name] = _score([references[row] for row in rows[name]], [pairs[row] for row in rows[name]])
    return result


def _mixed_error_rate(pairs: Sequence[tuple[str, str]]) -> float | None:
    spaced = [spaced_out(said) for said, _ in pairs]
    if spaced == [said for said, _ in pairs]:
        return None
    errors = sum(map(word_distance, spaced, (spaced_out(heard) for _, heard in pairs)))
    return 100 * errors / sum(len(said.split()) for said in spaced)


def _score(references: Sequence[Reference], pairs: Sequence[tuple[str, str]]) -> Score:
    words, characters = [len(said.split()) for said, _ in pairs], [len(said) for said, _ in pairs]
    if not sum(words):
        raise UserError("the references hold no words, so there is no error rate")
    by_utterance = [list(word_errors(*pair)) for pair in pairs]
    errors = Counter(error for some in by_utterance for error in some)
    character_errors = [character_distance(*pair) for pair in pairs]
    bootstrap = _Bootstrap(references)
    return Score(
        wer=100 * errors.total() / sum(words),
        cer=100 * sum(character_errors) / sum(characters),
        wer_interval=bootstrap.interval([len(some) for some in by_utterance], words),
        cer_interval=bootstrap.interval(character_errors, characters),
        resampled=bootstrap.unit,
        substitutions=sum(count for error, count in errors.items() if all(error)),
        deletions=sum(count for error, count in errors.items() if not error.hypothesis),
        insertions=sum(count for error, count in errors.items() if not error.reference),
        words=sum(words),
        utterances=len(pairs),
        commonest_errors=[CommonError(**error._asdict(), count=count) for error, count in errors.most_common(10)],
        mer=_mixed_error_rate(pairs),
    )


def compare(
    references: Sequence[Reference], first: Sequence[str], second: Sequence[str], normaliser: Normaliser
) -> Difference:
    sides = [one.text for one in references], first, second
    (said, first, second), bootstrap = (
        (_normalised(side, references, normaliser) for side in sides),
        _Bootstrap(references),
    )

    def change(distance: Callable[[str, str], int], sizes: list[int]) -> tuple[float, NDArray[np.float64]]:
        errors = [distance(text, two) - distance(text, one) for text, one, two in zip(said, first, second, strict=True)]
        return 100 * sum(errors) / sum(sizes), bootstrap.rates(errors, sizes)

    wer, rates = change(word_distance, [len(text.split()) for text in said])
    cer, character_rates = change(character_distance, list(map(len, said)))
    against = min((rates <= 0).sum(), (rates >= 0).sum())
    # However they fall, n groups can never show more than a sign test on n pairs would.
    floor = 2.0 ** -int(bootstrap.groups.max())
    p_value = min(1.0, max(floor, 2 * (int(against) + 1) / (_RESAMPLES + 1)))
    return Difference(
        wer=wer,
        wer_interval=_interval(rates),
        p_value=p_value,
        significant=p_value < 0.05,
        cer=cer,
        cer_interval=_interval(character_rates),
    )
