"""`lm train` for a neural language model: a run like any other."""

import hashlib
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ssl_asr.checkpoints.layout import WEIGHTS
from ssl_asr.checkpoints.ngram_folder import write_passages
from ssl_asr.checkpoints.weights import read_weights
from ssl_asr.config.recipes import Overrides
from ssl_asr.core.files import PathLike
from ssl_asr.core.summary import LanguageSummary, Summary
from ssl_asr.language.networks import NetworkConfig, TransformerConfig
from ssl_asr.language.overlap import fingerprints_of
from ssl_asr.language.table import RESERVED, Ints
from ssl_asr.language.text import Text
from ssl_asr.models.language import LABELS_PER_SECOND, LanguageModelling, NetworkDescription
from ssl_asr.nn.device import fastest_float
from ssl_asr.text.alphabet import Alphabet
from ssl_asr.text.vocabulary import SPACE
from ssl_asr.training.config import LoopConfig
from ssl_asr.training.text_feed import TextFeed
from ssl_asr.workflows.lm_text import Texts
from ssl_asr.workflows.request import build_request
from ssl_asr.workflows.run_session import RunSession

_LABELS_FOR_EACH_WEIGHT = 2  # with fewer, a network needs dropout


class LanguageRunConfig(LoopConfig):
    network: NetworkConfig = TransformerConfig()


def train_network(
    gather: Callable[[], Texts],
    out: PathLike,
    recipe: PathLike | None,
    options: Mapping[str, Any],
    overrides: Overrides,
    started: float,
) -> LanguageSummary:
    request = build_request("lm", recipe, options, overrides)
    with RunSession("lm train", LanguageRunConfig, request, out, started) as session:
        texts = gather()
        train, dev = (_labels(one, texts.alphabet) for one in (texts.train, texts.held_out))
        digest = hashlib.blake2b(
            ascii(texts.alphabet.spellings).encode() + train.tobytes() + dev.tobytes(), digest_size=16
        )
        summary = session.finished(digest.hexdigest()) or _run(session, texts, train, dev)
    return LanguageSummary(
        model=summary.model,
        kind=session.config.network.kind,
        units=texts.alphabet.vocabulary.kind,
        steps=summary.steps,
        perplexity=math.exp(summary.dev["loss"]),
        seconds=summary.seconds,
        **texts.facts(),
    )


def _run(session: RunSession[LanguageRunConfig], texts: Texts, train: Ints, dev: Ints) -> Summary:
    network = session.config.network
    if not session.resumed and len(train) < _LABELS_FOR_EACH_WEIGHT * 12 * network.layers * network.width**2:
        network = session.choose({"network.dropout": 0.2}).network
    wanted = session.config.precision
    session.settle_precision(
        wanted if wanted in ("fp32", "bf16", "fp16") else fastest_float(session.device), network.width
    )
    task = LanguageModelling(NetworkDescription(language_model=network, alphabet=texts.alphabet))
    if session.resumed:
        task.model.load_state_dict(read_weights(session.last_checkpoint / WEIGHTS))
    feed = TextFeed(train, dev, texts.alphabet.vocabulary.blank, 2 * network.context, session.config.seed)
    outcome = session.run_loop(task.to(session.device), feed, network.layers, network.width, notes=dict)
    add_passages = partial(write_passages, fingerprints_of(texts.train))
    dev_seconds = len(dev) / LABELS_PER_SECOND
    return session.finish(task, outcome, add_passages, layers=network.layers, dev_seconds=dev_seconds, left_out=[])


def _labels(text: Text, alphabet: Alphabet) -> Ints:
    """With a blank after each sentence."""
    vocabulary, words = alphabet.vocabulary, text.symbols[len(RESERVED) :]
    spell = vocabulary.speller(alphabet.normaliser)
    space = spell(SPACE) if vocabulary.kind == "characters" and SPACE in vocabulary.tokens else []
    labels = text.respelled([[*space, *spell(word)] for word in words], vocabulary.blank)
    return labels[np.roll(labels, 1) != vocabulary.blank] if space else labels  # no sentence starts with a space
