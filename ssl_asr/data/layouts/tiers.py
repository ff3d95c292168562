"""Which tiers of a TextGrid or an ELAN file hold what was said."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from ssl_asr.data.address import must_choose
from ssl_asr.data.layouts.turns import Turn
from ssl_asr.text.phrases import phrases

_SOMETHING_ELSE = re.compile(
    r"transla|traduc|traduz|traduk|übersetz|uebersetz|перевод|terjemah|gloss|глосс|morph|comment|gesture|"
    r"\b(f?t[enr]|ft|ft[a-z]|free|tl|trans?l|lit|gl|gls|g[enr]|gn|mb|ps|pos|msa|cf|notes?|nt|ref|segnum|id|phones?|"
    r"phonemes?|syllables?|tones?|noises?|events?|topics?)\b"
)
_WORDS = re.compile(r"\b(words?|wd|wrd)\b")
_TRANSCRIPT = re.compile(r"transcri|ortho|\b(tx|txt|text|utterances?|utt|sentences?|speech)\b")
_LONGEST_PAUSE, _LONGEST_PHRASE = 0.5, 15.0  # where words are joined


class Tier(NamedTuple):
    name: str
    turns: list[Turn]
    kind: str = ""  # ELAN's linguistic type
    parent: str | None = None
    subdivides: bool = False

    def is_named(self, pattern: re.Pattern[str]) -> bool:
        """What follows an @ is a speaker, who may be called anything."""
        names = f"{self.name.partition('@')[0]} {self.kind}"
        return bool(pattern.search(re.sub(r"[\W_\d]+", " ", names.lower())))


def transcribed_turns(tiers: Sequence[Tier], choices: Mapping[str, str], place: object) -> list[Turn]:
    filled = [tier for tier in tiers if tier.turns]
    chosen = _asked_for(tiers, choices["tier"], place) if "tier" in choices else _likely(filled, place)
    return [turn for tier in chosen for turn in (_joined(tier.turns) if tier.is_named(_WORDS) else tier.turns)]


def _asked_for(tiers: Sequence[Tier], wanted: str, place: object) -> list[Tier]:
    names = [wanted.lower(), *(name.strip() for name in wanted.lower().split(","))]
    found = [tier for tier in tiers if {tier.name.lower(), tier.name.lower().partition("@")[0]} & set(names)]
    if not found:
        raise must_choose(place, f"there is no tier {wanted!r}", "tier", (tier.name for tier in tiers))
    return found


def _likely(tiers: Sequence[Tier], place: object) -> list[Tier]:
    """Each speaker's. Where two tiers describe the same stretches, one must be named as the transcript."""
    left = [tier for tier in tiers if not tier.is_named(_SOMETHING_ELSE) or _is_speaker_only(tier)]
    left = [tier for tier in left if not (tier.is_named(_WORDS) or tier.subdivides)] or left
    if tiers and not left:
        raise must_choose(
            place, "every tier seems to be a translation, a gloss or notes", "tier", (t.name for t in tiers)
        )
    rivals = [pair for pair in combinations(left, 2) if _describe_the_same(*pair)]
    beaten = {
        b.name for pair in rivals for a, b in (pair, pair[::-1]) if a.is_named(_TRANSCRIPT) > b.is_named(_TRANSCRIPT)
    }
    if open_ := [tier.name for pair in rivals if beaten.isdisjoint(one.name for one in pair) for tier in pair]:
        raise must_choose(place, "several tiers could be the transcript", "tier", open_)
    return [tier for tier in left if tier.name not in beaten]


def _is_speaker_only(tier: Tier) -> bool:
    """Two capitals on a tier of their own are somebody's initials, whatever they abbreviate elsewhere."""
    return bool(re.fullmatch("[A-Z]{2}", tier.name)) and tier.name != "FT" and not (tier.parent or tier.kind)


def _describe_the_same(one: Tier, other: Tier) -> bool:
    """Two speakers seldom start and stop together."""
    if other.name == one.parent or one.name == other.parent:
        return True
    fewer, more = sorted((one.turns, other.turns), key=lambda turns: sum(turn.end - turn.start for turn in turns))
    starts, ends = sorted(turn.start for turn in more), sorted(turn.end for turn in more)

    def is_near(time: float, times: list[float]) -> bool:
        return bisect_left(times, time - 0.05) < bisect_left(times, time + 0.05)

    return 2 * sum(is_near(turn.start, starts) and is_near(turn.end, ends) for turn in fewer) > len(fewer)


def _joined(words: Sequence[Turn]) -> list[Turn]:
    groups = ([words[n] for n in phrase] for phrase in phrases(words, _LONGEST_PAUSE, _LONGEST_PHRASE))
    return [some[0]._replace(end=some[-1].end, word=" ".join(one.word for one in some)) for some in groups]
