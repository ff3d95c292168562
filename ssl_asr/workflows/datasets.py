"""The training and held-out utterances of a run."""

import hashlib
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from ssl_asr.checkpoints.layout import Seen
from ssl_asr.checkpoints.lineage import Terms, merged, terms_from_text
from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.geometry import SAMPLE_RATE, FrameGeometry
from ssl_asr.core.log import log, spoken_duration
from ssl_asr.data.checks import Splitter, accept, length_fault, transcript_fault
from ssl_asr.data.corpus import NO_TRANSCRIPTS, Corpus, Utterance, fingerprints, require_human_labels, total_seconds
from ssl_asr.data.mixing import Group, mixing_shares, with_taught_share
from ssl_asr.data.reading import measured
from ssl_asr.data.recognising import read_corpus
from ssl_asr.data.splits import Reserved, cut_evenly, hold_out
from ssl_asr.data.streaming import measured_blocks
from ssl_asr.data.table import Table
from ssl_asr.text.normaliser import Normaliser
from ssl_asr.text.vocabulary import count_characters, split_tokens
from ssl_asr.training.config import DataConfig

_MAX_HELD_OUT_SECONDS = 1800
_LONGEST_PROBED_SECONDS = 60
_SPAN_SECONDS = 40  # long recordings are held out, cached, labelled and cropped in spans of at most this


@dataclass(frozen=True)
class Split:
    train: Table
    dev: Table
    problems: list[Problem]
    characters: Counter[str]  # of the training transcripts
    digest: str  # of the content, wherever it lies
    shares: NDArray[np.float64]  # of training, for each group of the table
    languages: tuple[str, ...]  # that the training data names
    taught_seconds: float  # of training audio that is model-labelled
    terms: Terms  # of its teachers

    def seen(self) -> Seen:
        return Seen(train=fingerprints(self.train), dev=fingerprints(self.dev))


def train_paths(config: DataConfig) -> tuple[str, ...]:
    if not config.train:
        raise UserError("no data: give --audio to pretrain, or --train to finetune")
    return config.train


def untranscribed(
    config: DataConfig,
    geometry: FrameGeometry,
    min_frames: int,
    crop_seconds: float,
    only_speech: Callable[[Table], Table] = lambda table: table,
) -> Split:
    def usable(table: Table) -> Table:
        speech = only_speech(table)  # this and trimming may leave scraps
        return speech.take(speech.durations >= (geometry.samples(min_frames) - 0.5) / SAMPLE_RATE)

    def check(corpus: Corpus) -> Corpus:
        corpus.utterances = [
            one if one.text is None else one._replace(text=None, labelled_by=None, terms=None)
            for one in corpus.utterances
        ]
        return corpus.without(lambda one: length_fault(one.duration, geometry, min_frames))

    reader = _Reader(config, check, needs_text=False)
    train, dev = reader.train_and_dev(trim=True)
    train, dev = usable(train), dev and usable(dev)
    # Even a single short recording needs enough spans to hold one out.
    longest = min(max(_SPAN_SECONDS, crop_seconds), max(crop_seconds / 2, train.seconds / 10))
    split = reader.split(cut_evenly(train, longest), dev)
    return replace(split, dev=cut_evenly(split.dev, crop_seconds))


def transcribed(config: DataConfig, geometry: FrameGeometry, normaliser: Normaliser, max_seconds: float) -> Split:
    reader = _transcripts(config, geometry, normaliser, max_seconds)
    return reader.split(*reader.train_and_dev(trim=False))


def to_probe(data: str, config: DataConfig, geometry: FrameGeometry, normaliser: Normaliser) -> Table:
    """All of it that `--exclude` allows, since a probe chooses the model."""
    only = DataConfig(train=(data,), exclude=config.exclude, max_bad_share=config.max_bad_share)
    table = _transcripts(only, geometry, normaliser, _LONGEST_PROBED_SECONDS).train_and_dev(trim=False)[0]
    require_human_labels(table)
    return table


def _transcripts(config: DataConfig, geometry: FrameGeometry, normaliser: Normaliser, max_seconds: float) -> "_Reader":
    def fault(utterance: Utterance) -> str | None:
        if utterance.duration > max_seconds:
            return f"lasts {utterance.duration:.0f} s, more than max_seconds ({max_seconds:g}); cut it into utterances"
        return length_fault(utterance.duration, geometry) or transcript_fault(utterance, geometry, split)

    def check(corpus: Corpus) -> Corpus:
        corpus.utterances = [
            one.with_text(one.text and normalising(one.language)(one.text)) for one in corpus.utterances
        ]
        return corpus.without(fault)

    normalising = cache(lambda language: normaliser.for_language(language).remembering())
    split: Splitter = split_tokens if normaliser.verbatim else str
    return _Reader(config, check, needs_text=True)


class _Reader:
    """Passes over a run's data once, and keeps the totals. `check` prepares a block, and finds its problems."""

    def __init__(self, config: DataConfig, check: Callable[[Corpus], Corpus], needs_text: bool) -> None:
        self.config, self.check, self.needs_text = config, check, needs_text
        self.problems: list[Problem] = []
        self.characters: Counter[str] = Counter()
        self._digest = hashlib.sha256()
        self._given_seconds = 0.0
        self._terms: set[str] = set()
        self._groups: dict[Group, int] = {}
        self._name = ", ".join(train_paths(config))

    def train_and_dev(self, trim: bool) -> tuple[Table, Table | None]:
        config = self.config
        dev = Table.of(chain.from_iterable(map(self._noted, self._usable(config.dev)))) if config.dev else None
        require_human_labels(dev or ())
        excluded = (one for data in config.exclude for one in measured(read_corpus(data)).utterances)
        reserved = Reserved(chain(dev or (), excluded))
        self.characters.clear()
        self._given_seconds = 0.0
        groups = array("i")

        def kept() -> Iterator[Utterance]:
            for corpus, path in enumerate(config.train):
                for given in self._usable(path):
                    yield from (block := self._noted(list(reserved.outside(given, trim))))
                    self._terms |= {one.terms for one in block if one.terms}
                    kinds = [(one.language, bool(one.labelled_by)) for one in block]
                    numbers = {kind: self._number(Group(corpus, *kind)) for kind in dict.fromkeys(kinds)}
                    groups.extend(map(numbers.__getitem__, kinds))

        if not (train := Table.of(kept())):
            raise UserError(
                f"{self._name}: all of it is also in --dev or --exclude; without --dev, a share is held out"
            )
        if (shared := self._given_seconds - train.seconds) > 0.01 + 1e-9 * train.seconds:
            log.warning(
                "%s of %s is also in --dev or --exclude, and is not trained on", spoken_duration(shared), self._name
            )
        train.rows["group"] = groups
        return train, dev

    def _number(self, group: Group) -> int:
        return self._groups.setdefault(group, len(self._groups))

    def _usable(self, data: str) -> Iterator[list[Utterance]]:
        problems, good, readable, with_text = [], 0, 0, False
        for given in measured_blocks(data, self.config.max_bad_share, self.needs_text):
            readable += len(given.utterances)
            with_text = with_text or any(one.text is not None for one in given.utterances)
            block = self.check(given)
            problems += block.problems
            good += len(block.utterances)
            self._given_seconds += total_seconds(block.utterances)
            yield block.utterances
        if self.needs_text and readable and not with_text:
            raise UserError(f"{data}: {NO_TRANSCRIPTS}")
        accept(data, good, problems, self.config.max_bad_share)
        self.problems += problems

    def _noted(self, block: list[Utterance]) -> list[Utterance]:
        names, texts = "\n".join(one.audio.rpartition("/")[2] for one in block), [one.text or "" for one in block]
        self._digest.update(f"{len(block)}{names}{chr(10).join(texts)}".encode(errors="surrogatepass"))
        self._digest.update(np.round([(one.offset, one.duration) for one in block], 2).tobytes())
        self.characters += count_characters("".join(texts))
        return block

    def split(self, train: Table, dev: Table | None) -> Split:
        how = "as given"
        if dev is None:
            train, dev, how = self._hold_out(train)
            self.characters -= count_characters("".join(one.text or "" for one in dev))
        sizes = (f"{spoken_duration(part.seconds)} in {len(part):,} utterances" for part in (train, dev))
        log.info("train: %s; dev: %s, %s", *sizes, how)
        languages = tuple(sorted({group.language for group in self._groups if group.language}))
        taught = float(train.seconds_by_group(len(self._groups)) @ [group.taught for group in self._groups])
        digest, terms = self._digest.hexdigest(), merged(*map(terms_from_text, sorted(self._terms)))
        return Split(train, dev, self.problems, self.characters, digest, self._shares(train), languages, taught, terms)

    def _hold_out(self, table: Table) -> tuple[Table, Table, str]:
        """Only from people's transcripts."""
        is_taught = np.array([group.taught for group in self._groups])[table.rows["group"]]
        taught = table.take(is_taught)
        real = table.take(~is_taught) if taught else table  # which may be too large to copy lightly
        if taught and len(real) < 2:
            raise UserError(f"{self._name}: a dev set cannot be model-labelled; give people's transcripts as --dev")
        if len(real) < 2:
            raise UserError(f"{self._name}: one short utterance is too little to train on and to hold some out")
        train, dev, how = hold_out(real, min(self.config.held_out_share, _MAX_HELD_OUT_SECONDS / real.seconds))
        if not taught:
            return train, dev, f"held out by {how}"
        reserved = Reserved(dev)
        apart = np.fromiter((any(reserved.outside([one], trim=False)) for one in taught), bool)
        return Table.joined([train, taught.take(apart)]), dev, f"held out by {how}"

    def _shares(self, train: Table) -> NDArray[np.float64]:
        config, groups, seconds = self.config, list(self._groups), train.seconds_by_group(len(self._groups))
        shares = mixing_shares(groups, seconds, config.weights, config.temperature)
        if config.pseudo_share and not any(group.taught for group in groups):
            raise UserError(f"pseudo_share: no line of {self._name} is model-labelled; `pseudolabel` writes such lines")
        if config.pseudo_share or not config.weights:
            shares = with_taught_share(shares, groups, config.pseudo_share)
        for group, size, share in zip(groups, seconds, shares, strict=True) if len(groups) > 1 else ():
            notes = ", ".join(filter(None, [group.language, "model-labelled" * group.taught]))
            name = config.train[group.corpus] + (f" ({notes})" if notes else "")
            log.info("  %s: %s, for %.3g%% of training", name, spoken_duration(size), 100 * share)
        return shares
