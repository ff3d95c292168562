"""Searches under language models and hotwords, beside brute force on small cases."""

import math
import re
from copy import deepcopy
from itertools import pairwise, product

import pytest
import torch
from helpers import LETTERS, sentences_of, text_of
from hypothesis import given, settings
from hypothesis import strategies as st
from test_searches import (
    DECODERS,
    EXHAUSTIVE,
    SEEDS,
    assert_are_the_best,
    ctc_probabilities,
    decoder_log_probs,
    transducer_log_probability,
)
from torch.testing import assert_close

from ssl_asr.core.frames import Frames
from ssl_asr.decoding.ctc import aligned
from ssl_asr.decoding.fusion import Fusion
from ssl_asr.decoding.hypotheses import Candidate
from ssl_asr.decoding.lattice import best_prefixes
from ssl_asr.decoding.weights import Weights
from ssl_asr.heads.ctc import CtcConfig
from ssl_asr.heads.segmental import SegmentalConfig
from ssl_asr.heads.transducer import TransducerConfig
from ssl_asr.language.networks import RnnConfig, TransformerConfig
from ssl_asr.language.neural import OwnNetwork
from ssl_asr.language.ngram import train_ngram
from ssl_asr.nn.device import default_device
from ssl_asr.text.alphabet import Alphabet
from ssl_asr.text.vocabulary import Vocabulary

CHARACTERS = Alphabet(vocabulary=Vocabulary.of_characters("ab"))
SUBWORDS = Alphabet(vocabulary=Vocabulary(kind="bpe", tokens=("", " a", "b", "ab")))
TEXT = text_of(["a ab", "ab b a", "b", "abb a", "a ab ab"])
WEIGHTS = Weights(weight=0.7, word_bonus=0.3, letter_bonus=-0.2, unknown_bonus=-0.5)
NETWORKS = {"transformer": TransformerConfig(width=32, context=3), "rnn": RnnConfig(width=8)}
KINDS = ["words", "characters", *NETWORKS]


def fusion_of(kind, alphabet=CHARACTERS, hotwords=("ba",)):
    if kind in NETWORKS:
        model = OwnNetwork(NETWORKS[kind].build(4), alphabet, alphabet, kind)
    else:
        model = train_ngram(TEXT.characters(True) if kind == "characters" else TEXT, kind, True, 3, (0,))
    return Fusion.of(alphabet, model, WEIGHTS, hotwords, 0.2)


def random_head(config, seed, frames):
    torch.manual_seed(seed)
    head = config.build(4, CHARACTERS.vocabulary).eval().requires_grad_(False)
    for parameter in head.parameters():
        parameter.normal_(std=0.5)
    return head, Frames.join([torch.randn(frames, 4), torch.randn(frames + 2, 4)], 320)


def first_of(frames):
    return Frames.join(frames.split()[:1], 320)


def searched(head, frames, search, fusion):
    """On a GPU if there is one, since the networks are there."""
    moved = Frames.join([one.to(default_device()) for one in frames.split()], 320)
    return deepcopy(head).to(default_device()).decode(moved, search, fusion)[0]


def with_language(scores, fusion):
    return {
        labels: score + own for (labels, score), own in zip(scores.items(), fusion.scores(list(scores)), strict=True)
    }


@pytest.mark.parametrize("alphabet", [CHARACTERS, SUBWORDS], ids=["characters", "subwords"])
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=10)
@given(seed=SEEDS, length=st.integers(2, 5))
def test_a_wide_ctc_search_is_exhaustive(kind, alphabet, seed, length):
    (head, frames), fusion = random_head(CtcConfig(), seed, length), fusion_of(kind, alphabet)
    scores = {labels: math.log(p) for labels, p in ctc_probabilities(head.log_probs(first_of(frames)).values).items()}
    assert_are_the_best(searched(head, frames, EXHAUSTIVE, fusion), with_language(scores, fusion))


@pytest.mark.parametrize("two_pass", [False, True])
@pytest.mark.parametrize("kind", ["words", "transformer"])
@settings(max_examples=3)
@given(seed=SEEDS)
def test_a_wide_joint_search_is_exhaustive(kind, two_pass, seed):
    (head, frames), fusion, scores = random_head(DECODERS[seed % 2], seed, 3), fusion_of(kind), {}
    for labels, probability in ctc_probabilities(head.ctc.log_probs(alone := first_of(frames)).values).items():
        attention = decoder_log_probs(head, alone, labels)[range(len(labels) + 1), [*labels, 0]].sum().item()
        scores[labels] = 0.5 * math.log(probability) + 0.5 * attention
    found = searched(head, frames, EXHAUSTIVE.changed(two_pass=two_pass), fusion)
    assert_are_the_best(found, with_language(scores, fusion))


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=3)
@given(seed=SEEDS)
def test_a_wide_transducer_search_is_exhaustive(kind, seed):
    (head, frames), fusion = random_head(TransducerConfig(width=6, labels_per_frame=2), seed, 4), fusion_of(kind)
    every = (labels for size in range(5) for labels in product([1, 2, 3], repeat=size))
    scores = {labels: transducer_log_probability(head, first_of(frames), labels, most=2).item() for labels in every}
    assert_are_the_best(searched(head, frames, EXHAUSTIVE, fusion), with_language(scores, fusion))


@pytest.mark.parametrize("kind", ["words", "rnn"])
def test_a_wide_segmental_search_is_exhaustive(kind):
    (head, frames), fusion = random_head(SegmentalConfig(width=6), 0, 6), fusion_of(kind)
    scores = {tuple(one.labels): one.score for one in head.decode(frames, EXHAUSTIVE.changed(nbest=1000))[0]}
    assert_are_the_best(searched(head, frames, EXHAUSTIVE, fusion), with_language(scores, fusion))


@pytest.mark.parametrize("kind", NETWORKS)
@torch.no_grad()
def test_a_network_steps_as_it_reads_whole_sentences_past_its_window(kind):
    network, labels, moving = NETWORKS[kind].build(4), torch.randint(4, (3, 12)), torch.tensor([True, False, True])
    memory = network.empty_memory(3)
    for column, expected in zip(labels.T, network(labels).transpose(0, 1), strict=True):
        _, memory = network.step(3 - column, memory, torch.zeros_like(moving))
        logits, memory = network.step(column, memory, torch.ones_like(moving))
        assert_close(logits, expected, atol=1e-5, rtol=0)


@given(st.lists(st.text("ab ", min_size=1, max_size=6), min_size=1, max_size=4), st.text("ab ", max_size=20))
def test_hotwords_earn_their_letters_each_time_that_they_occur(phrases, text):
    phrases, spaced = {" ".join(one.split()) for one in phrases} - {""}, f" {' '.join(text.split())} "
    expected = sum(len(re.findall(f"(?= {one} )", spaced)) * len(one.replace(" ", "")) for one in phrases)
    labels = CHARACTERS.vocabulary.speller(CHARACTERS.normaliser)(text)
    assert Fusion.of(CHARACTERS, hotwords=sorted(phrases), hotword_bonus=2).scores([labels]) == [2 * expected]


def test_a_script_without_spaces_scores_alike_however_it_is_cut():
    alphabet = Alphabet(vocabulary=Vocabulary.of_characters("你好世界"))
    ngram = train_ngram(
        text_of(["你好 世界", "世界你好"] * 3, alphabet).characters(False), "characters", False, 3, (0,)
    )
    sentences = list(map(alphabet.vocabulary.speller(alphabet.normaliser), ["你好世界", "你 好世 界", "好你界世"]))
    plain, favoured = (Fusion.of(alphabet, ngram, Weights(), hot, 1).scores(sentences) for hot in ([], ["好世"]))
    assert plain[0] == pytest.approx(plain[1])
    assert plain[0] > plain[2] + 2
    assert (favoured - plain)[[0, 2]] == pytest.approx([2, 0])


def peaky_scores(seed, sentence):
    """Like a trained model's: each label lasts one or two frames, and a few have a rival."""
    labels, generator = LETTERS.vocabulary.speller(LETTERS.normaliser)(sentence), torch.manual_seed(seed)
    path = torch.tensor([one for n, label in enumerate(labels) for one in [label] * (1 + n % 2) + [0]])
    return (2 * torch.randn(len(path), 7, generator=generator) + 9 * torch.eye(7)[path]).log_softmax(1)


@settings(max_examples=15)
@given(SEEDS)
def test_a_narrow_search_over_a_long_utterance_has_true_scores_and_times(seed):
    ngram = train_ngram(text_of(sentences_of(300)), "words", True, 3, (0,))
    log_probs, fusion = peaky_scores(seed, " ".join(sentences_of(10, seed))), Fusion.of(LETTERS, ngram, WEIGHTS)
    found = best_prefixes(log_probs, 0, 16, 30, fusion.automaton)
    assert len({tuple(one.labels) for one in found}) == 30
    assert found[0] == best_prefixes(log_probs, 0, 16, 1, fusion.automaton)[0]
    assert all(one.score >= next_one.score for one, next_one in pairwise(found))
    for one in found:
        sizes, labels = ((len(log_probs),), (len(one.labels),)), torch.tensor(one.labels)
        exact = fusion.scores([one.labels])[0] - torch.nn.functional.ctc_loss(
            log_probs, labels, *sizes, reduction="sum"
        )
        assert exact - 2.5 < one.score < exact + 1  # pruning loses a few paths
        assert all(left.start < left.end <= right.start for left, right in pairwise(one.emissions))
    likeliest = aligned(log_probs, Candidate(found[0].labels, 0), 0).emissions
    same = [ours[:3] == theirs[:3] for ours, theirs in zip(found[0].emissions, likeliest, strict=True)]
    assert sum(same) > 0.95 * len(same)
