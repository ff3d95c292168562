"""What every head and every objective must do. A new member of either union is tested here unasked."""

from functools import partial
from typing import get_args

import pytest
import torch
from helpers import batch_of, small_encoder
from torch.testing import assert_close

from ssl_asr.checkpoints import native
from ssl_asr.decoding.search import Search
from ssl_asr.heads import HeadConfig
from ssl_asr.heads.gru import GruConfig
from ssl_asr.heads.hybrid import HybridConfig
from ssl_asr.models.features import Features
from ssl_asr.models.finetuning import AugmentConfig, Finetuning
from ssl_asr.models.model import Model, ModelConfig
from ssl_asr.models.pretraining import Pretraining
from ssl_asr.objectives import ObjectiveConfig
from ssl_asr.text.vocabulary import Vocabulary

TEXTS = ["abc de", "ed", "cab bad ace"]


def members(tagged_union):
    union = get_args(tagged_union)[0]
    return list(get_args(union) or [union])


HEADS, OBJECTIVES = members(HeadConfig), members(ObjectiveConfig)


WITHOUT_CTC = [
    pytest.param(partial(kind, ctc_weight=0), id=f"{kind().kind} alone") for kind in (HybridConfig, GruConfig)
]


def narrow(kind):
    return kind(width=64, dropout=0) if hasattr(kind(), "width") else kind()


def task_for(kind):
    encoder = small_encoder()
    if kind in OBJECTIVES:
        return Pretraining(Model(ModelConfig(encoder=encoder.config, objective=kind()), encoder))
    config = ModelConfig(encoder=encoder.config, head=narrow(kind), vocabulary=Vocabulary.of_characters("abcde"))
    return Finetuning(Model(config, encoder), Features(encoder), AugmentConfig())


def mean_loss(task, texts):
    torch.manual_seed(0)
    loss = task(batch_of(texts), 0.5)
    return loss.total / loss.count


@pytest.mark.parametrize("kind", HEADS + WITHOUT_CTC + OBJECTIVES)
def test_it_overfits_a_batch(kind):
    task = task_for(kind)
    optimizer, first = torch.optim.Adam(task.parameters(), 5e-3), mean_loss(task, TEXTS).item()
    for _ in range(150):
        optimizer.zero_grad()
        mean_loss(task, TEXTS).backward()
        optimizer.step()
    # Within one steady tone, a contrastive loss has targets that nothing tells apart.
    assert mean_loss(task, TEXTS) < first / (2 if kind().kind == "contrastive" else 4)
    if kind not in OBJECTIVES:
        assert task.eval().validate(batch_of(TEXTS))["cer"].total == 0


@pytest.mark.parametrize("kind", HEADS)
def test_a_heads_loss_is_the_sum_over_its_utterances(kind):
    task = task_for(kind).eval()
    together, alone = task(batch_of(TEXTS), 0.5), [task(batch_of([text]), 0.5) for text in TEXTS]
    assert_close(together.total, sum(loss.total for loss in alone))
    assert together.count == sum(loss.count for loss in alone)


@pytest.mark.parametrize("search", [Search(), Search(beam=4, nbest=3)], ids=["greedy", "beam"])
@pytest.mark.parametrize("kind", HEADS)
@torch.no_grad()
def test_a_batch_decodes_as_its_utterances_do_alone(kind, search):
    model = task_for(kind).eval().model
    for parameter in model.head.parameters():  # some start at zero
        parameter.add_(0.3 * torch.randn_like(parameter))

    def decoded(texts):
        frames = model.encoder.encode(batch_of(texts).waveforms).output
        return [one.hypotheses for one in model.recognise(frames, search)], frames.packing.lengths

    for text, best, frames in zip(TEXTS, *decoded(TEXTS), strict=True):
        (alone,), _ = decoded([text])
        assert len({tuple(one.labels) for one in best}) == search.nbest
        assert [[e[:3] for e in one.emissions] for one in best] == [[e[:3] for e in one.emissions] for one in alone]
        assert [one.score for one in best] == pytest.approx(
            sorted((one.score for one in alone), reverse=True), abs=1e-3
        )
        assert all(0 <= e.start < e.end <= frames and 0 <= e.probability <= 1 for e in best[0].emissions)
        assert best[0].emissions == sorted(best[0].emissions, key=lambda e: e.start) != []


@pytest.mark.parametrize("kind", HEADS + WITHOUT_CTC)
def test_a_diverged_encoder_gives_a_bad_score_and_no_endless_search(kind):
    task = task_for(kind).eval()
    task.model.encoder.projection.bias.data[0] = torch.inf
    assert task.validate(batch_of(TEXTS))["wer"].total >= 500


@pytest.mark.parametrize("kind", HEADS)
def test_a_head_learns_from_a_clip_with_no_words(kind):
    task, batch = task_for(kind), batch_of(["ab", "_"])
    batch.examples[1] = batch.examples[1]._replace(text="")
    loss = task.eval()(batch, 0.5)
    loss.total.backward()
    assert loss.total > task(batch_of(["ab"]), 0.5).total + 0.1
    assert all(parameter.grad.isfinite().all() for parameter in task.model.head.parameters())


@pytest.mark.parametrize("kind", HEADS + OBJECTIVES)
def test_it_survives_saving_and_loading(kind, tmp_path):
    task = task_for(kind)
    native.save(task.model, tmp_path / "model")
    loaded = native.load(tmp_path / "model")
    assert loaded.config == task.model.config
    assert_close(loaded.state_dict(), task.model.state_dict(), atol=0, rtol=0)
