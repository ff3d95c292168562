"""The ways to use an encoder: whole, frozen under a neck, through LoRA, or through adapters."""

import json

import pytest
import torch
import transformers
from helpers import (
    LARGE,
    QUICK,
    SMALL,
    batch_of,
    first_cer,
    read_jsonl,
    save_with_processor,
    small_encoder,
    speak,
    transformers_model,
)
from safetensors.torch import save_file
from torch.testing import assert_close

import ssl_asr
from ssl_asr import UserError
from ssl_asr.checkpoints import native
from ssl_asr.checkpoints.locate import load_model
from ssl_asr.encoders.encoder import Encoder
from ssl_asr.heads.neck import NeckConfig, all_layers

NECKS = ["transformer", "conformer", "lstm"]


def checkpoint(run, step):
    return native.load(run / f"checkpoints/step-{step:08d}")


def moved(before, after):
    before, after = before.state_dict(), after.state_dict()
    return {name for name in before if not torch.equal(before[name], after[name])}


def logits(model):
    return model.head.logits(model.encoder.encode([torch.from_numpy(speak("abc"))]).output)


def their_logits(theirs, folder):
    return theirs(
        **transformers.AutoFeatureExtractor.from_pretrained(folder)(
            speak("abc"), sampling_rate=16000, return_tensors="pt"
        )
    ).logits[0]


@pytest.mark.parametrize("kind", NECKS)
def test_a_neck_learns_over_a_frozen_encoder_that_hears_each_clip_once(
    kind, trained, corpus, unseen, tmp_path, monkeypatch, no_report
):
    heard, encode = [], Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda self, waves, *past: heard.extend(waves) or encode(self, waves, *past))
    settings = {"neck": {"kind": kind, "width": 32, "layers": 1}, "decoder_lr": 1e-2, "augment.non_speech_prob": 0}
    summary = ssl_asr.finetune(corpus, tmp_path, from_=trained, tuning="frozen", steps=70, overrides=QUICK | settings)
    assert len(heard) == 60
    assert ssl_asr.evaluate(summary, unseen).cer < 10
    assert first_cer(tmp_path) < 20
    model = checkpoint(tmp_path, 70)
    assert not moved(load_model(trained / "model").encoder, model.encoder)
    assert {"layer_scores", "projection.weight"} <= moved(checkpoint(tmp_path, 0).neck, model.neck)
    with pytest.raises(UserError, match="no place for a neck"):
        ssl_asr.export(summary, tmp_path / "out")


@pytest.mark.parametrize("kind", NECKS)
def test_a_neck_ignores_the_rest_of_the_batch(kind):
    encoder, texts = small_encoder().eval(), ["ab", "cab bad", "e"]
    neck = NeckConfig(kind=kind, width=16).build(encoder.config).eval()
    torch.nn.init.normal_(neck.output.weight)
    together, *alone = (
        neck(all_layers(encoder.encode(batch_of(some).waveforms))).values for some in [texts, *zip(texts)]
    )
    assert_close(together, torch.cat(alone), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("tuning", "parts"), [("lora", {"up", "down"}), ("adapters", {"adapter"})])
def test_only_the_added_weights_learn_and_transformers_gets_their_effect(tuning, parts, corpus, tmp_path):
    source, run = (
        save_with_processor(transformers_model("Wav2Vec2ForCTC", **LARGE), tmp_path / "source"),
        tmp_path / "run",
    )
    for steps in (2, 4):  # the second resumes
        ssl_asr.finetune(
            corpus,
            run,
            from_=source,
            tuning=tuning,
            steps=steps,
            overrides=QUICK | {"optimizer.lr": 1e-2, "checkpoint.keep": 3},
        )
    start, end = checkpoint(run, 0), checkpoint(run, 4)
    assert_close(logits(start), logits(load_model(source)))
    assert {
        name.split(".")[-1] if tuning == "lora" else name.split(".")[2] for name in moved(start.encoder, end.encoder)
    } == parts
    exported = ssl_asr.export(run / "checkpoints/step-00000004", tmp_path / "out")
    theirs = their_logits(transformers.AutoModelForCTC.from_pretrained(exported), exported)
    assert_close(theirs, logits(end), atol=1e-4, rtol=0)
    end.encoder.load_state_dict(start.encoder.state_dict())
    assert (theirs - logits(end)).abs().max() > 0.01


def test_what_cannot_work_is_refused(corpus, tmp_path):
    with pytest.raises(UserError, match="would keep random weights"):
        ssl_asr.finetune(corpus, tmp_path / "run", tuning="lora", steps=1, overrides=SMALL)
    source = save_with_processor(transformers_model("Wav2Vec2ConformerModel"), tmp_path / "conformer")
    with pytest.raises(UserError, match="adapters are for Transformer blocks"):
        ssl_asr.finetune(corpus, tmp_path / "run", from_=source, tuning="adapters", steps=1, overrides=QUICK)
    source = save_with_processor(transformers_model("Wav2Vec2ForCTC"), tmp_path / "post-norm")
    run = ssl_asr.finetune(corpus, tmp_path / "run", from_=source, tuning="adapters", steps=1, overrides=QUICK)
    with pytest.raises(UserError, match=r"cannot be exported.*adapter_width"):
        ssl_asr.export(run, tmp_path / "out")


def test_a_language_picks_the_adapters_and_alphabet_of_an_mms_checkpoint(tmp_path):
    folder = save_with_processor(transformers_model("Wav2Vec2ForCTC", **LARGE, adapter_attn_dim=6), tmp_path)
    other = transformers_model("Wav2Vec2ForCTC", **LARGE, adapter_attn_dim=6, vocab_size=5)
    save_file({name: tensor.data for name, tensor in other._get_adapters().items()}, folder / "adapter.tur.safetensors")
    alphabets = {
        "eng": json.loads((folder / "vocab.json").read_text()),
        "tur": {"<pad>": 0, "|": 1, "ç": 2, "ş": 3, "ı": 4},
    }
    (folder / "vocab.json").write_text(json.dumps(alphabets))
    (folder / "tokenizer_config.json").write_text(json.dumps({"target_lang": "eng"}))
    theirs = transformers.Wav2Vec2ForCTC.from_pretrained(folder)
    theirs.load_adapter("tur")
    ours = ssl_asr.load(folder, language="tur", precision="fp32")
    assert_close(logits(ours.model), their_logits(theirs.eval(), folder), atol=1e-4, rtol=0)
    assert ours.vocabulary.tokens == ("", " ", *"çşı")
    with pytest.raises(UserError, match="no adapters for 'tr'"):
        ssl_asr.load(folder, language="tr")
    with pytest.raises(UserError, match=r"adapter.eng.safetensors: no such file"):
        ssl_asr.finetune(tmp_path / "unread.jsonl", tmp_path / "run", from_=folder, language="eng", steps=1)


def test_lower_layers_learn_more_slowly(corpus, tmp_path):
    source = save_with_processor(transformers_model("Wav2Vec2ForCTC"), tmp_path / "source")
    settings = {"layer_decay": 0.5, "optimizer": {"lr": 1e-3, "weight_decay": 0}}
    ssl_asr.finetune(corpus, tmp_path / "run", from_=source, steps=1, overrides=QUICK | settings)
    start, end = (checkpoint(tmp_path / "run", step).encoder for step in (0, 1))
    # Adam's first step moves each weight by the rate.
    steps = [
        (b.weight - a.weight).abs().median().item()
        for a, b in zip(
            *([one.projection, *(block.expand for block in one.blocks)] for one in (start, end)), strict=True
        )
    ]
    rate = read_jsonl(tmp_path / "run/metrics.jsonl")[0]["lr"]
    assert steps == pytest.approx([rate / 8, rate / 4, rate / 2, rate], rel=0.02)
