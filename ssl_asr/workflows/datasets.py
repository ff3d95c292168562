"""The training and held-out utterances of a run."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace

from ssl_asr.core.errors import Problem, UserError
from ssl_asr.core.geometry import FrameGeometry
from ssl_asr.core.log import log, spoken_duration
from ssl_asr.data.checks import accept, length_fault, transcript_fault
from ssl_asr.data.corpus import Corpus, Utterance, total_seconds
from ssl_asr.data.reading import measured, read_corpus
from ssl_asr.data.splits import cut_evenly, outside, split_off
from ssl_asr.text.normaliser import Normaliser
from ssl_asr.training.config import DataConfig

_MAX_HELD_OUT_SECONDS = 1800
_SPAN_SECONDS = 60  # long recordings are held out, cached and cropped in spans of at most this


@dataclass(frozen=True)
class Split:
    train: list[Utterance]
    dev: list[Utterance]
    problems: list[Problem]

    def digest(self) -> str:
        digest = hashlib.sha256(str(len(self.train)).encode())
        for utterance in self.train + self.dev:
            digest.update(ascii((utterance.fingerprint, utterance.text)).encode())
        return digest.hexdigest()


def read_train(config: DataConfig) -> Corpus:
    if config.train is None:
        raise UserError("no data: give --audio to pretrain, or --train to finetune")
    return read_corpus(config.train)


def untranscribed(config: DataConfig, geometry: FrameGeometry, min_frames: int, crop_seconds: float) -> Split:
    def fault(utterance: Utterance) -> str | None:
        return length_fault(utterance.duration, geometry, min_frames)

    def check(corpus: Corpus) -> Corpus:
        corpus = measured(corpus).without(fault)
        return replace(corpus, utterances=[replace(one, text=None) for one in corpus.utterances])

    def keep_apart(train: list[Utterance], reserved: list[Utterance]) -> list[Utterance]:
        free = [one for one in outside(train, reserved, trim=True) if not fault(one)]
        # Even a single short recording needs enough spans to hold one out.
        longest = min(max(_SPAN_SECONDS, crop_seconds), max(crop_seconds / 2, total_seconds(free) / 10))
        return list(cut_evenly(free, longest))

    split = _split(read_train(config), config, check, keep_apart)
    return replace(split, dev=list(cut_evenly(split.dev, crop_seconds)))


def transcribed(
    train: Corpus, config: DataConfig, geometry: FrameGeometry, normaliser: Normaliser, max_seconds: float
) -> Split:
    def fault(utterance: Utterance) -> str | None:
        if utterance.duration > max_seconds:
            return f"lasts {utterance.duration:.0f} s, more than max_seconds ({max_seconds:g}); cut it into utterances"
        return length_fault(utterance.duration, geometry) or transcript_fault(utterance, geometry)

    def check(corpus: Corpus) -> Corpus:
        if all(one.text is None for one in corpus.utterances):
            raise UserError(
                f"{corpus.name}: no transcripts; fine-tuning needs a manifest whose lines have `audio` and `text`"
            )
        corpus.utterances = [replace(one, text=one.text and normaliser(one.text)) for one in corpus.utterances]
        return measured(corpus).without(fault)

    return _split(train, config, check, outside)


def _split(
    whole: Corpus,
    config: DataConfig,
    check: Callable[[Corpus], Corpus],
    keep_apart: Callable[[list[Utterance], list[Utterance]], list[Utterance]],
) -> Split:
    corpora = [check(whole)] if config.dev is None else [check(whole), check(read_corpus(config.dev))]
    given, *dev_sets = (accept(corpus, config.max_bad_share) for corpus in corpora)
    dev = dev_sets[0] if dev_sets else []
    train = keep_apart(given, dev + [one for data in config.exclude for one in measured(read_corpus(data)).utterances])
    if not train:
        raise UserError(f"{config.train}: all of it is also in --dev or --exclude; without --dev, a share is held out")
    if (shared := total_seconds(given) - total_seconds(train)) > 0.01:
        log.warning(
            "%s of %s is also in --dev or --exclude, and is not trained on", spoken_duration(shared), config.train
        )
    how = "as given"
    if not dev:
        if len(train) < 2:
            raise UserError(f"{config.train}: one short utterance is too little to train on and to hold some out")
        train, dev, by = split_off(train, min(_MAX_HELD_OUT_SECONDS, config.held_out_share * total_seconds(train)))
        how = f"held out by {by}"
    sizes = (f"{spoken_duration(total_seconds(part))} in {len(part):,} utterances" for part in (train, dev))
    log.info("train: %s; dev: %s, %s", *sizes, how)
    return Split(train, dev, [problem for corpus in corpora for problem in corpus.problems])
