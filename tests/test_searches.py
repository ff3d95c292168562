"""The losses and searches of the heads, beside brute force on small cases."""

import math
from collections import defaultdict
from itertools import combinations_with_replacement, groupby, product

import pytest
import torch
import torchaudio
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from ssl_asr.core.frames import Frames
from ssl_asr.decoding.beam import beam_search
from ssl_asr.decoding.ctc_prefix import CtcPrefixScorer
from ssl_asr.decoding.search import Search
from ssl_asr.heads import transducer
from ssl_asr.heads.ctc import CtcConfig
from ssl_asr.heads.gru import GruConfig
from ssl_asr.heads.hybrid import HybridConfig
from ssl_asr.heads.segmental import SegmentalConfig
from ssl_asr.heads.transducer import TransducerConfig
from ssl_asr.text.vocabulary import Vocabulary

SEEDS, LABELS = st.integers(0, 10_000), st.lists(st.integers(1, 2), max_size=3)
EXHAUSTIVE = Search(beam=1000, nbest=5)
DECODERS = [HybridConfig(width=8, feed_forward=8), GruConfig(width=8), GruConfig(width=8, long_memory=True)]


def random_head(config, seed, lengths):
    torch.manual_seed(seed)
    head = config.build(4, Vocabulary(tokens=("", "a", "b"))).eval()
    for parameter in head.parameters():
        parameter.data.normal_(std=0.7)
    return head, Frames.join([torch.randn(length, 4) for length in lengths], 320)


def ctc_probabilities(log_probs, blank=0):
    totals = defaultdict(float)
    for path in product(range(log_probs.shape[1]), repeat=len(log_probs)):
        labels = tuple(label for label, _ in groupby(path) if label != blank)
        totals[labels] += math.exp(sum(row[label] for row, label in zip(log_probs.tolist(), path, strict=True)))
    return totals


def assert_are_the_best(found, scores):
    expected = sorted(scores.items(), key=lambda item: -item[1])[: EXHAUSTIVE.nbest]
    assert [one.score for one in found] == pytest.approx([score for _, score in expected], abs=1e-3)
    assert [scores[tuple(one.labels)] for one in found] == pytest.approx([one.score for one in found], abs=1e-3)


@given(SEEDS, st.integers(1, 5), st.integers(0, 2), st.lists(st.integers(1, 2), max_size=5))
def test_the_ctc_prefix_score_sums_over_all_paths(seed, frames, blank, steps):
    log_probs = torch.randn(1, 6, 3, generator=torch.manual_seed(seed)).log_softmax(2)
    exact, prefix, score = ctc_probabilities(log_probs[0, :frames], blank), (), 0.0
    scorer = CtcPrefixScorer(Frames.join([log_probs[0, :frames], log_probs[0]], 0), blank)
    for label in ((blank + step) % 3 for step in steps):
        scores = score + scorer.scores()[0, 0]
        expected = [
            sum(p for labels, p in exact.items() if labels[: len(prefix) + 1] == (*prefix, n)) for n in range(3)
        ]
        expected[blank] = exact.get(prefix, 0.0)
        assert scores.exp().tolist() == pytest.approx(expected, abs=1e-6)
        prefix, score = (*prefix, label), scores[label]
        scorer.advance(torch.zeros(2, 1).long(), torch.full((2, 1), label))


@given(SEEDS, st.lists(st.integers(1, 2), max_size=2))
def test_where_the_next_label_starts_sums_over_all_paths(seed, prefix):
    log_probs, expected = torch.randn(5, 3, generator=torch.manual_seed(seed)).log_softmax(1), torch.zeros(6)
    for path in product(range(3), repeat=5):
        starts = [time for time, label in enumerate(path) if label and (label,) != path[time - 1 : time]]
        if [path[time] for time in starts[: len(prefix)]] == prefix:
            expected[[*starts, 5][len(prefix)]] += log_probs[range(5), path].sum().exp()
    scorer = CtcPrefixScorer(Frames.join([log_probs], 0), 0)
    for label in prefix:
        scorer.advance(torch.zeros(1, 1).long(), torch.tensor([[label]]))
    assert_close(scorer.next_starts()[0, 0], expected / expected.sum(), atol=1e-5, rtol=0)


def test_the_ctc_prefix_score_stays_exact_over_a_minute():
    log_probs = (8 * torch.randn(1, 3000, 6)).log_softmax(2)
    (best,) = beam_search([(1, CtcPrefixScorer(Frames.join(log_probs, 0), 0))], torch.tensor([3000]), 0, Search())[0]
    labels = torch.tensor([best.labels])
    loss = torch.nn.functional.ctc_loss(log_probs[0].double(), labels[0], (3000,), labels.shape[1:], reduction="sum")
    assert best.score == pytest.approx(-loss.item(), rel=1e-5)


@given(SEEDS, st.integers(2, 5))
def test_both_ctc_searches_find_the_likeliest_label_sequences(seed, frames):
    log_probs = torch.randn(frames, 3, generator=torch.manual_seed(seed)).log_softmax(1)
    scores = {labels: math.log(p) for labels, p in ctc_probabilities(log_probs).items()}
    head, _ = random_head(CtcConfig(), seed, [1])
    assert_are_the_best(head.prefixes(Frames.join([log_probs], 0), 1000, 5, fusion=None)[0], scores)
    scorer = CtcPrefixScorer(Frames.join([log_probs], 0), 0)
    assert_are_the_best(beam_search([(1, scorer)], torch.tensor([frames]), 0, EXHAUSTIVE)[0], scores)


def decoder_log_probs(head, frames, labels):
    """[labels + 1, 3], all at once and with no cached state."""
    return head._forced(head.remember(frames), [[labels]])[0].logits[0, 0].log_softmax(1)


@pytest.mark.parametrize("two_pass", [False, True])
@pytest.mark.parametrize("config", DECODERS, ids=lambda config: config.kind)
@settings(max_examples=5)
@given(seed=SEEDS)
@torch.no_grad()
def test_a_wide_joint_search_is_exhaustive(config, two_pass, seed):
    (head, frames), scores = random_head(config, seed, [4]), {}
    frames = frames.with_values(frames.values / 3)  # the first pass skips very unlikely labels
    for labels, probability in ctc_probabilities(head.ctc.log_probs(frames).values).items():
        attention = decoder_log_probs(head, frames, labels)[range(len(labels) + 1), [*labels, 0]].sum().item()
        scores[labels] = 0.3 * math.log(probability) + 0.7 * attention - 0.2 * len(labels)
    assert_are_the_best(
        head.decode(frames, EXHAUSTIVE.changed(ctc_weight=0.3, length_bonus=-0.2, two_pass=two_pass))[0], scores
    )


@pytest.mark.parametrize("ctc_weight", [0, 0.3])
@pytest.mark.parametrize("config", DECODERS, ids=lambda config: config.kind)
@settings(max_examples=8)
@given(seed=SEEDS)
@torch.no_grad()
def test_a_beam_of_one_is_greedy(config, ctc_weight, seed):
    (head, frames), greedy = random_head(config.changed(ctc_weight=ctc_weight), seed, [9]), []
    while len(greedy) < 9 and (label := decoder_log_probs(head, frames, greedy)[-1].argmax().item()):
        greedy.append(label)
    assert head.decode(frames, Search(beam=1, ctc_weight=0))[0][0].labels == greedy


def transducer_lattice(head, frames, labels):
    histories = torch.tensor([0, 0, *labels]).unfold(0, 2, 1)
    return head.joint(head.heard(head.remember(frames))[0][:, None], head.predicted(histories))


def transducer_log_probability(head, frames, labels, most=math.inf):
    lattice, paths = transducer_lattice(head, frames, labels), []
    for times in combinations_with_replacement(range(len(lattice)), len(labels)):
        if all(times.count(time) <= most for time in times):
            emitted = sum(lattice[time, n, label] for n, (time, label) in enumerate(zip(times, labels, strict=True)))
            paths.append(emitted + sum(lattice[t, sum(time <= t for time in times), 0] for t in range(len(lattice))))
    return torch.stack(paths).logsumexp(0)


def assert_same_loss_and_gradients(head, ours, exact):
    assert_close(ours, exact, atol=1e-3, rtol=1e-4)
    assert_close(*(torch.autograd.grad(loss, list(head.parameters())) for loss in (ours, exact)), atol=2e-3, rtol=1e-3)


@settings(max_examples=20)
@given(SEEDS, st.lists(st.tuples(st.integers(1, 7), LABELS), min_size=1, max_size=3))
def test_the_transducer_loss_sums_over_all_alignments(seed, utterances):
    lengths, labels = zip((2, [1]), *utterances, strict=True)
    head, frames = random_head(TransducerConfig(width=6, ctc_weight=0), seed, lengths)
    alone = (Frames.join([one], 320) for one in frames.split())
    exact = -sum(transducer_log_probability(head, *pair) for pair in zip(alone, labels, strict=True))
    assert_same_loss_and_gradients(head, head(frames, labels).total, exact)


def test_recomputed_blocks_give_torchaudios_loss_and_keep_little(monkeypatch):
    monkeypatch.setattr(transducer, "_VALUES_KEPT", 0)
    monkeypatch.setattr(transducer, "_VALUES_IN_A_BLOCK", {"cpu": 20_000})
    (head, frames), labels, kept = random_head(TransducerConfig(width=64, ctc_weight=0), 0, [200]), [1, 2, 2] * 20, {}
    head.output.weight.data /= 30
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.setdefault(id(x), x), lambda x: x):
        ours = head(frames, [labels]).total
    assert sum({x.untyped_storage().data_ptr(): x.numel() for x in kept.values()}.values()) < 100 * 60 * 64 / 4
    numbers = (torch.tensor(part, dtype=torch.int32) for part in ([labels], [100], [60]))
    theirs = torchaudio.functional.rnnt_loss(transducer_lattice(head, frames, labels)[None], *numbers, blank=0)
    assert_same_loss_and_gradients(head, ours, theirs)


@settings(max_examples=10)
@given(SEEDS)
@torch.no_grad()
def test_the_transducers_search_is_exhaustive_when_wide_and_greedy_when_narrow(seed):
    head, frames = random_head(TransducerConfig(width=6, labels_per_frame=2), seed, [4])
    every = (labels for size in range(5) for labels in product([1, 2], repeat=size))
    scores = {labels: transducer_log_probability(head, frames, labels, most=2).item() for labels in every}
    assert_are_the_best(head.decode(frames, EXHAUSTIVE)[0], scores)
    greedy = []
    for time, _ in product(range(2), range(2)):
        greedy += filter(None, [transducer_lattice(head, frames, greedy)[time, -1].argmax().item()])
    assert head.decode(frames, Search())[0][0].labels == greedy


def segmentations(scores, start=0):
    """Each with its labelled segments and its score."""
    if start == len(scores):
        yield (), 0.0
    for extra, label in product(range(min(scores.shape[1], len(scores) - start)), range(3)):
        if scores[start, extra, label] > -math.inf:
            for rest, score in segmentations(scores, end := start + extra + 1):
                yield ((label, start, end),) * bool(label) + rest, scores[start, extra, label] + score


@pytest.mark.parametrize("way", ["joining", "adding", "skipping"])
@settings(max_examples=6)
@given(seed=SEEDS, length=st.integers(5, 9), labels=LABELS)
def test_the_segmental_loss_and_search_match_all_segmentations(way, seed, length, labels):
    config = SegmentalConfig(width=6, longest=3, shortest_pause=2, ctc_weight=0, subsample_by=way)
    head, frames = random_head(config, seed, [length])
    every, best = list(segmentations(head.scores(head.remember(frames))[0])), {}
    right = [score for segments, score in every if [label for label, _, _ in segments] == labels]
    exact = torch.stack([score for _, score in every]).logsumexp(0) - torch.stack(right).logsumexp(0)
    assert_same_loss_and_gradients(head, head(frames, [labels]).total, exact)
    for segments, score in sorted(every, key=lambda pair: pair[1].item()):
        best[tuple(label for label, _, _ in segments)] = score.item()
    assert_are_the_best(head.decode(frames, Search(nbest=5))[0], best)
    viterbi = [emission[:3] for emission in head.decode(frames, Search())[0][0].emissions]
    assert viterbi == [(label, 2 * start, min(2 * end, length)) for label, start, end in segments]


def test_more_labels_than_segments_leave_a_finite_gradient():
    head, frames = random_head(SegmentalConfig(width=6), 0, [4, 9])
    head(frames, [[1, 2, 1], [1]]).total.backward()
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())
