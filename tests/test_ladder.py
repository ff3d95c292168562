import json
from pathlib import Path

import pytest
from helpers import QUICK, as_arguments, read_jsonl, run, write_corpus, write_manifest

import ssl_asr
from ssl_asr.workflows import ladder


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """A third has transcripts, and a few are the test set."""
    rows = read_jsonl(manifest := write_corpus(tmp_path_factory.mktemp("recordings"), 120, seed=5))
    manifest.unlink()
    lists = tmp_path_factory.mktemp("lists")
    train, test = write_manifest(lists / "typed.jsonl", rows[:50]), write_manifest(lists / "mine.jsonl", rows[45:55])
    return {"audio": manifest.parent, "train": train, "test": test}


def test_a_stopped_ladder_goes_on_and_keeps_its_test_set_apart(recordings, trained, tmp_path, monkeypatch, cli):
    options = recordings | {"out": tmp_path, "from_": trained, "minutes": 0.5, "overrides": QUICK}
    with monkeypatch.context() as patch:
        patch.setattr(ladder, "pseudolabel", lambda *_, **__: (_ for _ in ()).throw(KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            ssl_asr.run(**options)
    first = (tmp_path / "finetune/summary.json").stat().st_mtime_ns
    assert "not finished" in cli("evaluate", tmp_path, recordings["test"]).err
    result = ssl_asr.run(**options)
    assert (tmp_path / "finetune/summary.json").stat().st_mtime_ns == first
    assert [rung.name for rung in result.rungs] == [
        "pretrain",
        "finetune",
        "language model",
        "pseudolabel",
        "student",
        "student + language model",
    ]
    scored = {rung.name: rung.wer + rung.cer for rung in result.rungs if rung.wer is not None}
    assert result.chosen == min(scored, key=scored.get)
    assert (result.test["wer"], result.test["split"]) == (ssl_asr.evaluate(tmp_path, recordings["test"]).wer, "test")

    parts = [
        {row["audio"] for row in read_jsonl(tmp_path / f"{name}.jsonl")}
        for name in ("train", "dev", "test", "labels/labels")
    ]
    assert len(set().union(*parts)) == sum(map(len, parts))
    assert "The ladder" in (tmp_path / "report.html").read_text()
    assert ssl_asr.run(**options).seconds == result.seconds
    with pytest.raises(ssl_asr.UserError, match="seed was 0"):
        ssl_asr.run(**options, seed=1)


def test_a_mistyped_setting_can_be_mended(recordings, trained, tmp_path):
    options = {"train": recordings["train"], "out": tmp_path, "from_": trained, "minutes": 0.05}
    with pytest.raises(ssl_asr.UserError, match="unknown key"):
        ssl_asr.run(**options, overrides=["optimiser.lr=1e-4"])
    assert ssl_asr.run(**options, overrides=["optimizer.lr=1e-4"]).runs == ["finetune"]


def test_a_rung_that_does_not_help_is_dropped(recordings, trained, tmp_path, monkeypatch):
    def mislabel(*models, out, **options):
        result = ssl_asr.pseudolabel(*models, out=out, **options)
        write_manifest(out, [row | {"text": "e"} for row in read_jsonl(out)])
        return result

    def from_scratch(data, out, **options):
        return ssl_asr.finetune(data, out, **options | {"from_": None} if out.name == "student" else options)

    monkeypatch.setattr(ladder, "pseudolabel", mislabel)
    monkeypatch.setattr(ladder, "finetune", from_scratch)
    result = ssl_asr.run(**recordings, out=tmp_path, from_=trained, minutes=0.1, overrides=QUICK)
    assert [rung.kept for rung in result.rungs if rung.name.startswith("student")] == [False, False]
    assert (
        Path(result.model, "model.safetensors").read_bytes()
        == (tmp_path / "finetune/model/model.safetensors").read_bytes()
    )


def test_two_processes_climb_together(recordings, trained, tmp_path, no_gpu):
    data = [f"--{name}={path}" for name, path in recordings.items()]
    done = run(
        "run",
        *data,
        "--from",
        trained,
        "--pretrain",
        "--minutes",
        0.6,
        "--out",
        tmp_path,
        "--json",
        *as_arguments(QUICK),
        processes=2,
    )
    result = json.loads(done.stdout)
    assert result["runs"] == ["finetune", "pretrain", "finetune-pretrained", "student"]
    assert json.loads((tmp_path / "model/lineage.json").read_text())["stages"][-1]["processes"] == 2


def test_it_never_starts_from_random_weights_unasked(recordings, tmp_path, hub):
    done = run(
        "run", "--train", recordings["train"], "--minutes", 1, "--out", tmp_path, environment=hub.environment, code=2
    )
    assert all(words in done.stderr for words in ("wav2vec2-xls-r-300m", "apache-2.0", "--from scratch"))
