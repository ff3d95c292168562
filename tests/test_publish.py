import json
import re
import shutil
import subprocess
import sys

import pytest
import soundfile
import torch
from helpers import QUICK, SMALL, command, read_jsonl, run, save_with_processor, speak, transformers_model
from hub import TOKEN
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

import ssl_asr
from ssl_asr.checkpoints.locate import load_model, locate


def cached_as(hub_id, licence, folder):
    """A checkpoint where the hub's client would have put it."""
    snapshot = folder / f"models--{hub_id.replace('/', '--')}" / "snapshots" / "0"
    save_with_processor(transformers_model("Wav2Vec2ForCTC"), snapshot)
    (snapshot / "README.md").write_text(f"---\nlanguage: no\nlicense: {licence}\n---\n")
    return snapshot


@pytest.fixture(scope="module")
def wav2vec2(corpus, tmp_path_factory):
    """With a bundled language model."""
    folder = tmp_path_factory.mktemp("wav2vec2")
    summary = ssl_asr.finetune(
        corpus, folder / "run", from_=cached_as("them/base", "mit", folder), steps=3, language="no", overrides=QUICK
    )
    ssl_asr.lm.bundle(summary, ssl_asr.lm.train(corpus, summary, folder / "lm"))
    return folder / "run"


def run_snippets(hub, repo, folder):
    """Returns what the card's code prints."""
    soundfile.write(folder / "speech.wav", speak("abc de"), 16000)
    code = "\n".join(re.findall(r"```python\n(.*?)```", hub.files[repo]["README.md"].decode(), re.DOTALL))
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, env=hub.environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_a_model_goes_up_in_one_commit_and_loads_by_its_id(wav2vec2, corpus, unseen, hub, tmp_path):
    hub.faults = {"create": [429], "commit": [429], "store": ["break"]}
    call = "publish", wav2vec2, "me/asr", "--license", "mit", "--test", unseen
    run(*call, "--with-lm", "--out", tmp_path / "with", environment=hub.environment)
    assert (hub.commits["me/asr"], hub.private["me/asr"], any(hub.faults.values())) == (1, True, False)
    assert "lm/model.safetensors" in hub.files["me/asr"]
    run(*call, "--public", environment=hub.environment)
    assert (hub.commits["me/asr"], hub.private["me/asr"]) == (2, False)
    assert not any(re.search(r"^lm/|seen|html|jsonl|wav$", name) for name in hub.files["me/asr"])

    published = b"".join([*hub.files["me/asr"].values(), *(f.read_bytes() for f in (tmp_path / "with").rglob("*.*"))])
    secrets = [
        TOKEN,
        str(tmp_path.parent),
        "pytest",
        *(row["text"] for row in read_jsonl(corpus) if len(row["text"]) > 8),
    ]
    assert not [secret for secret in secrets if secret.encode() in published]

    ours, theirs = run_snippets(hub, "me/asr", tmp_path)
    theirs = re.sub(r"<\d>", "", theirs)  # a random head also writes the special tokens
    assert ours == theirs == ssl_asr.load(wav2vec2, lm="none").transcribe(speak("abc de")).text
    card = ModelCard(hub.files["me/asr"]["README.md"].decode()).data
    assert (card.language, card.license, card.base_model) == (["no"], "mit", "them/base")
    results = {(one.dataset_split, one.metric_type): one for one in card.eval_results}
    expected = ssl_asr.evaluate(wav2vec2, unseen, lm="none")
    assert (results["test", "cer"].metric_value, len(results)) == (round(expected.cer, 2), 4)
    assert results["test", "cer"].metric_args["interval_95"] == pytest.approx(expected.cer_interval, abs=0.006)


def test_a_refused_or_broken_upload_publishes_nothing(trained, hub):
    def failure(*options, **environment):
        call = command("publish", trained, "me/asr", "--licence", "mit", *options)
        done = subprocess.run(call, env=hub.environment | environment, capture_output=True, text=True)
        assert (done.returncode, "Traceback" in done.stderr, hub.commits["me/asr"]) == (2, False, 0)
        return done.stderr

    assert "refused the token" in failure(HF_TOKEN="hf_wrong")
    hub.faults = {"commit": ["break"]}
    assert "same command tries again" in failure()
    hub.private["me/asr"] = False
    assert "is public" in failure()


@pytest.mark.parametrize("kind", ["our own architecture", "an encoder"])
def test_every_repository_loads_whole(kind, trained, corpus, hub, tmp_path):
    source = trained
    if kind == "an encoder":
        base = cached_as("them/base", "mit", tmp_path)
        source = ssl_asr.pretrain(corpus, tmp_path / "run", from_=base, objective="bestrq", steps=2, overrides=QUICK)
    ssl_asr.publish(source, "me/asr", dry_run=True, out=tmp_path / "out")
    before, after = load_model(locate(source)), load_model(tmp_path / "out")
    assert (before.config, (tmp_path / "out/config.json").exists()) == (after.config, kind == "an encoder")
    torch.testing.assert_close(dict(before.state_dict()), dict(after.state_dict()), rtol=0, atol=0)
    hub.add("me/asr", tmp_path / "out")
    assert run_snippets(hub, "me/asr", tmp_path) == ["torch.Size([39, 32])" if kind == "an encoder" else "abc de"]


def test_terms_carry_through_every_stage(trained, corpus, unseen, tmp_path, cli):
    mms = cached_as("facebook/mms-300m", "mit", tmp_path)
    encoder = ssl_asr.pretrain(corpus, tmp_path / "encoder", from_=mms, objective="bestrq", steps=1, overrides=QUICK)
    teacher = ssl_asr.finetune(corpus, tmp_path / "teacher", from_=encoder, steps=1, overrides=QUICK)
    shutil.copytree(trained / "model", good := tmp_path / "good")
    shutil.copy(f"{teacher.model}/lineage.json", good)
    labels = ssl_asr.pseudolabel(good, audio=unseen, out=tmp_path / "labels/out.jsonl")
    for steps in (1, 2):  # it resumes
        student = ssl_asr.finetune([corpus, labels], tmp_path / "student", steps=steps, overrides=SMALL)
    exported = ssl_asr.export(teacher, tmp_path / "exported")
    for model in (student.model, exported):
        done = cli("publish", model, "me/asr", "--licence", "apache-2.0", "--dry-run", "--out", tmp_path / "out")
        assert (done.code, "facebook/mms-300m: cc-by-nc-4.0" in done.err) == (2, True)
    ssl_asr.publish(student, "me/asr", licence="CC-BY-NC-4.0", dry_run=True, out=tmp_path / "out")
    assert "not for commercial use" in (tmp_path / "out/README.md").read_text()
    (stage,) = json.loads((tmp_path / "out/lineage.json").read_text())["stages"]
    assert (stage["steps"], stage["model_labelled_seconds"]) == (2, pytest.approx(labels.kept_seconds, abs=0.1))


def test_no_licence_is_assumed_and_no_score_misnamed(trained, corpus, tmp_path, cli):
    assert "choose one" in cli("publish", trained, "me/asr").err
    assert (
        "cannot call it a test set"
        in cli("publish", trained, "me/asr", "--dry-run", "--out", tmp_path, "--test", corpus).err
    )
    assert cli("publish", trained, "me/asr", "--dry-run", "--out", tmp_path).code == 0
    assert ModelCard.load(tmp_path / "README.md").data.license is None


def test_text_stays_text_in_the_card(trained, tmp_path):
    typed = "<script>x</script> **bold** [a](http://b) | =SUM(A1) {{ 7*7 }} `c`\n---\nlicense: mit\n# title &lt;"
    ssl_asr.publish(
        trained, "me/a_b_", dry_run=True, out=tmp_path, origin=typed, consent=typed, language="x\nlicense: mit"
    )
    card = ModelCard.load(tmp_path / "README.md")
    assert card.data.license is None
    lines = [token.children for token in MarkdownIt().enable("table").parse(card.text) if token.type == "inline"]
    (origin,) = next(line for line in lines if line[0].content.startswith("Origin"))
    assert origin.content == f"Origin of the data: {' '.join(typed.split())}"
