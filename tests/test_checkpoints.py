import json
import os
import shutil

import pytest
import torch
import transformers
from helpers import (
    ARCHITECTURES,
    LARGE,
    QUICK,
    read_jsonl,
    save_with_processor,
    small_encoder,
    speak,
    transformers_model,
)
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import ssl_asr
from ssl_asr import UserError
from ssl_asr.checkpoints import native
from ssl_asr.checkpoints.locate import load_model, locate
from ssl_asr.models.model import Model, ModelConfig


@pytest.fixture
def folder(tmp_path):
    return save_with_processor(transformers_model("Wav2Vec2ForCTC"), tmp_path / "theirs")


def edit_weights(folder, change):
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file(change(weights), folder / "model.safetensors", {"format": "pt"})


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        *((f"{kind}ForCTC", changes) for kind, changes in ARCHITECTURES.values()),
        *((f"{kind}Model", {}) for kind in dict(ARCHITECTURES.values())),
        ("Wav2Vec2ForPreTraining", LARGE),
        ("Wav2Vec2ConformerForPreTraining", {}),
    ],
)
def test_export_gives_back_what_was_loaded(kind, changes, tmp_path):
    original = transformers_model(kind, **changes)
    exported = ssl_asr.export(save_with_processor(original, tmp_path / "in", normalise=False), tmp_path / "out")
    again, report = getattr(transformers, kind).from_pretrained(exported, output_loading_info=True)
    assert not any(report.values())
    assert again.config.architectures == [kind]
    never_run = "pos_conv_embed" if "Conformer" in kind else "nothing"
    kept = ({n: w for n, w in model.state_dict().items() if never_run not in n} for model in (again, original))
    assert_close(*kept, atol=1e-7, rtol=0)
    waveform, outputs = 3 * torch.randn(4000).numpy(), []
    for model, files in [(again.eval(), exported), (original, tmp_path / "in")]:
        extractor = transformers.AutoFeatureExtractor.from_pretrained(files)
        outputs.append(model(extractor(waveform, sampling_rate=16000, return_tensors="pt")[model.main_input_name])[0])
    assert_close(*outputs)


@pytest.mark.parametrize(
    ("block", "lacking"),
    [({"kind": "conformer", "convolution_norm": "none"}, "convolution_norm=none"), ({"kind": "light"}, "kind=light")],
)
def test_an_encoder_that_transformers_lacks_is_refused(block, lacking, tmp_path):
    encoder = small_encoder(front_end={"kind": "kaldi"}, position={"kind": "none"}, block=block | {"causal": True})
    native.save(Model(ModelConfig(encoder=encoder.config), encoder), tmp_path / "ours")
    with pytest.raises(UserError, match=f"cannot be exported.*{lacking}"):
        ssl_asr.export(tmp_path / "ours", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("kind", ["Wav2Vec2Model", "WavLMModel", "Wav2Vec2ConformerModel", "Wav2Vec2BertModel"])
def test_a_finetuned_model_transcribes_the_same_in_a_pipeline(kind, corpus, tmp_path):
    source = save_with_processor(transformers_model(kind), tmp_path / "encoder")
    run = ssl_asr.finetune(corpus, tmp_path / "run", from_=source, steps=3, overrides=QUICK | {"keep_layers": 2})
    pipeline = transformers.pipeline("automatic-speech-recognition", str(ssl_asr.export(run, tmp_path / "out")))
    audio = speak("abc de")
    text = ssl_asr.load(run, precision="fp32").transcribe(audio).text
    assert text
    assert pipeline(audio)["text"].split() == text.split()
    assert pipeline.model.config.num_hidden_layers == 2


def test_mms_is_read_in_the_language_of_its_adapters(tmp_path):
    folder = save_with_processor(transformers_model("Wav2Vec2ForCTC", **ARCHITECTURES["MMS"][1]), tmp_path)
    (folder / "vocab.json").write_text(json.dumps({"eng": {"<pad>": 0, "a": 1}, "rus": {"<pad>": 0, "я": 1}}))
    (folder / "tokenizer_config.json").write_text('{"target_lang": "rus"}')
    assert load_model(folder).config.vocabulary.tokens[1] == "я"


def test_shards(folder, tmp_path):
    sharded = save_with_processor(
        transformers.AutoModelForCTC.from_pretrained(folder), tmp_path / "s", max_shard_size="20KB"
    )
    assert len(list(sharded.glob("*.safetensors"))) > 2
    assert_close(load_model(sharded).state_dict(), load_model(folder).state_dict())


def test_pytorch_bin_with_the_old_spelling_of_weight_norm(folder):
    expected = {name: tensor.clone() for name, tensor in load_model(folder).state_dict().items()}
    weights = {
        name.replace("parametrizations.weight.original0", "weight_g").replace(
            "parametrizations.weight.original1", "weight_v"
        ): tensor
        for name, tensor in load_file(folder / "model.safetensors").items()
    }
    assert any(name.endswith("weight_g") for name in weights)
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    assert_close(load_model(folder).state_dict(), expected)


def test_code_in_a_pickle_is_never_run(folder, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (folder / "model.safetensors").unlink()
    torch.save({"weight": MakesAFolder()}, folder / "pytorch_model.bin")
    with pytest.raises(UserError, match=r"pytorch_model\.bin"):
        load_model(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: {n: w for n, w in weights.items() if "layers.1.final" not in n}, "2 missing weights"),
        (lambda weights: {n: w for n, w in weights.items() if "0.attention.k_proj" not in n}, "missing weights"),
        (lambda weights: weights | {"classifier.weight": torch.zeros(2)}, r"unexpected weights \(classifier.weight"),
        (lambda weights: weights | {"lm_head.bias": torch.zeros(2)}, "wrong shape"),
    ],
)
def test_any_other_missing_or_unexpected_weight_is_an_error(folder, change, message):
    edit_weights(folder, change)
    with pytest.raises(UserError, match=message):
        load_model(folder)


@pytest.mark.parametrize("changes", [{"model_type": "whisper"}, {"hidden_act": "relu"}, {"add_adapter": True}])
def test_other_architectures_are_refused_by_key(folder, changes):
    edit_json(folder / "config.json", **changes)
    with pytest.raises(UserError, match=f"config.json: {next(iter(changes))}"):
        load_model(folder)


def test_a_truncated_file_is_named(folder):
    os.truncate(folder / "model.safetensors", 5000)
    with pytest.raises(UserError, match=r"model\.safetensors: cannot read"):
        load_model(folder)


def test_a_checkpoint_with_its_head_removed_is_an_encoder(folder):
    edit_weights(folder, lambda weights: {name: w for name, w in weights.items() if "lm_head" not in name})
    assert load_model(folder).head is None
    with pytest.raises(UserError, match="no head"):
        ssl_asr.load(folder).transcribe("speech.wav")


def test_a_model_folder_is_self_contained_and_private(trained, corpus, tmp_path):
    assert {path.suffix for path in (trained / "model").iterdir()} == {".json", ".safetensors"}
    content = b"".join(path.read_bytes() for path in (trained / "model").iterdir())
    secrets = [
        str(trained),
        str(corpus.parent),
        ".wav",
        *(row["text"] for row in read_jsonl(corpus) if " " in row["text"]),
    ]
    assert not [secret for secret in secrets if secret.encode() in content]
    moved = shutil.copytree(trained / "model", tmp_path / "moved")
    assert ssl_asr.load(moved).transcribe(speak("bad ace")).text == "bad ace"


def test_a_newer_format_is_refused(trained, tmp_path):
    folder = shutil.copytree(trained / "model", tmp_path / "model")
    edit_json(folder / "ssl_asr.json", format_version=2, something_new=1)
    with pytest.raises(UserError, match="newer ssl-asr"):
        load_model(folder)


def test_export_refuses_log_mel_and_never_overwrites(trained, folder, tmp_path):
    with pytest.raises(UserError, match=r"front_end\.kind=log_mel"):
        ssl_asr.export(trained, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    with pytest.raises(UserError, match="never overwritten"):
        ssl_asr.export(folder, folder)


def test_what_is_not_a_model(tmp_path):
    with pytest.raises(UserError, match="no such folder"):
        locate(tmp_path / "absent")
    with pytest.raises(UserError, match="not a model folder"):
        locate(tmp_path)
