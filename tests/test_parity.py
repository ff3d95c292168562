"""transformers is the oracle."""

import numpy as np
import pytest
import soundfile
import torch
import transformers
from helpers import ARCHITECTURES, LARGE, save_with_processor, transformers_model
from torch.testing import assert_close

import ssl_asr
from ssl_asr.checkpoints.locate import load_model
from ssl_asr.checkpoints.transformers_names import to_transformers
from ssl_asr.core.frames import Packing
from ssl_asr.core.task import Batch, Example
from ssl_asr.nn.random import span_mask
from ssl_asr.objectives import contrastive, quantiser


def preprocess(folder, waveform):
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    # w2v-BERT's would pad an odd number of spectra, and mask the frame that this makes.
    inputs = extractor(np.asarray(waveform), sampling_rate=16000, return_tensors="pt", pad_to_multiple_of=None)
    return inputs[extractor.model_input_names[0]]


@pytest.mark.parametrize(("variant", "normalise"), [*((name, True) for name in ARCHITECTURES), ("base", False)])
@torch.no_grad()
def test_hidden_states_of_a_batch_equal_theirs_one_at_a_time(variant, normalise, tmp_path):
    kind, changes = ARCHITECTURES[variant]
    theirs = transformers_model(f"{kind}Model", **changes)
    encoder = load_model(save_with_processor(theirs, tmp_path, normalise)).encoder
    shortest = 1_200 if kind == "Wav2Vec2Bert" else 400  # a variance over two spectra would be all rounding
    waveforms = [0.1 * torch.randn(length) + 0.02 for length in (90_001, shortest, 3_333, 9_600)]
    ours = encoder.encode(waveforms)
    for index, waveform in enumerate(waveforms):
        expected = theirs(preprocess(tmp_path, waveform), output_hidden_states=True)
        assert_close(ours.output.split()[index], expected.last_hidden_state[0], atol=1e-4, rtol=0)
        for state, their_state in zip(ours.hidden_states[:-1], expected.hidden_states[:-1], strict=True):
            assert_close(ours.output.with_values(state).split()[index], their_state[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("changes", [{}, LARGE], ids=["base", "large"])
def test_contrastive_losses_and_gradients(changes, training, tmp_path, monkeypatch):
    theirs = transformers_model("Wav2Vec2ForPreTraining", **changes).train(training)
    ours = load_model(save_with_processor(theirs, tmp_path)).train(training)
    ours.objective.config = ours.objective.config.changed(feature_penalty=0, feature_gradient=1)
    waveforms, frames = torch.randn(3, 48_000), 149
    mask = torch.from_numpy(span_mask([frames] * 3, 0.65, 10)).view(3, frames)
    negatives = contrastive.sample_negatives(Packing(mask.sum(1).tolist(), mask.device), 100)
    noise = quantiser.gumbel_noise(torch.empty(3, frames, 2, 4))

    def their_gumbel_softmax(logits, tau, hard):
        soft = ((logits + noise.view_as(logits)) / tau).softmax(-1)
        return torch.eye(4)[soft.argmax(-1)] + (soft - soft.detach())

    monkeypatch.setattr(ours.objective, "draw_mask", lambda _: mask.flatten().numpy())
    monkeypatch.setattr(contrastive, "sample_negatives", lambda *_: negatives)
    monkeypatch.setattr(quantiser, "gumbel_noise", lambda _: noise[mask])
    monkeypatch.setattr(torch.nn.functional, "gumbel_softmax", their_gumbel_softmax)
    # They number a negative among all the batch's frames; we, among its utterance's masked ones.
    rows, firsts = mask.flatten().nonzero()[:, 0], (mask.sum(1).cumsum(0) - mask.sum(1)).repeat_interleave(mask.sum(1))
    their_negatives = torch.zeros(3, frames, 100, dtype=torch.long)
    their_negatives[mask] = rows[negatives + firsts[:, None]]

    expected = theirs(preprocess(tmp_path, waveforms), mask_time_indices=mask, sampled_negative_indices=their_negatives)
    loss, _ = ours.objective(ours.encoder, Batch([Example(waveform, "", 0) for waveform in waveforms]), 0.0)
    (expected.loss / mask.sum()).backward()
    (loss.total / loss.count).backward()

    assert loss.count == mask.sum()
    for name, value in {"contrastive": expected.contrastive_loss, "diversity": expected.diversity_loss}.items():
        assert_close(loss.statistics[name].total / loss.count, value / loss.count, atol=1e-5, rtol=0)
    gradients = {name: p.grad for name, p in ours.named_parameters() if p.grad is not None}
    gradients = to_transformers(gradients, ours.config.encoder, "wav2vec2.")
    their_gradients = {name: p.grad for name, p in theirs.named_parameters() if p.grad is not None}
    assert_close(gradients, their_gradients, atol=1e-5, rtol=1e-4)


def logits(model, waveforms):
    frames = model.encoder.encode(waveforms).output
    return model.head.logits(frames).split(frames.packing.lengths)


@pytest.fixture
def recording(speech):
    return torch.from_numpy(soundfile.read(speech / "formats/long/1089-134686.flac", 200_000, dtype="float32")[0])


@torch.no_grad()
def test_logits_of_base_960h(base_960h, recording):
    """In fp32, transformers differs from itself by 1e-3 on another number of threads. fp64 has no such noise."""
    ours, theirs = load_model(base_960h), transformers.Wav2Vec2ForCTC.from_pretrained(base_960h).eval()
    waveform = recording[:64_000]
    expected = theirs(preprocess(base_960h, waveform)).logits[0]
    assert_close(logits(ours, [waveform])[0], expected, atol=1e-4 * expected.abs().max().item(), rtol=0)
    normalised = transformers.Wav2Vec2FeatureExtractor.zero_mean_unit_var_norm([waveform.double().numpy()], None)
    expected = theirs.double()(torch.from_numpy(normalised[0])[None]).logits[0]
    assert_close(logits(ours.double(), [waveform.double()])[0], expected, atol=1e-8, rtol=0)


@torch.no_grad()
def test_logits_of_base_960h_are_the_same_alone_and_in_a_batch(base_960h, recording):
    model = load_model(base_960h)
    waveforms = [recording[16_000:][:length] for length in (400, 3_000, 41_500, 12_000, 82_500)]
    assert_close(logits(model, waveforms), [logits(model, [one])[0] for one in waveforms], atol=1e-4, rtol=0)


def test_wer_of_base_960h(base_960h, speech):
    assert ssl_asr.evaluate(base_960h, speech / "english/test.jsonl").wer == pytest.approx(3.76, abs=0.2)
