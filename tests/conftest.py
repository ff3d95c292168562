import logging
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import hypothesis
import numpy as np
import pytest
import soundfile
import torch
from accelerate.state import AcceleratorState
from helpers import SMALL, read_jsonl, speak, write_corpus, write_manifest
from hub import Hub

import ssl_asr
from ssl_asr.checkpoints.locate import locate
from ssl_asr.cli import main
from ssl_asr.inference.recogniser import Recogniser

hypothesis.settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")
if sys.platform == "linux":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    logging.getLogger("ssl_asr").setLevel(logging.INFO)


@pytest.fixture
def no_gpu(monkeypatch):
    """Hides any GPU, also from the processes that a test starts. Accelerate would remember its first device."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    AcceleratorState._reset_state(reset_partial_state=True)
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture(scope="session")
def speech():
    folder = Path(__file__).parents[2] / "shared" / "speech"
    if not folder.is_dir():
        pytest.skip("needs the recordings in ../shared/speech")
    return folder


@pytest.fixture(scope="session")
def base_960h():
    try:
        return locate("facebook/wav2vec2-base-960h")
    except ssl_asr.UserError as error:
        pytest.skip(f"needs the hub: {error}")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"), 60)


@pytest.fixture(scope="session")
def unseen(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("unseen"), 15, seed=1)


@pytest.fixture(scope="session")
def trained(corpus, tmp_path_factory):
    """A run that has learned the toy language."""
    out = tmp_path_factory.mktemp("trained")
    settings = {"optimizer.lr": 1e-2, "validation.every_steps": 25, "trackers": ["tensorboard"]}
    ssl_asr.finetune(corpus, out, steps=250, overrides=SMALL | settings)
    return out


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command line in this process."""

    def call(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["ssl-asr", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return call


@pytest.fixture
def no_report(monkeypatch):
    """For tests that count what training computes."""
    monkeypatch.setattr("ssl_asr.workflows.run_session.report", lambda *_, **__: None)


@pytest.fixture
def hub(tmp_path_factory):
    """For processes that are given its `environment`."""
    with Hub(tmp_path_factory.mktemp("hub")) as server:
        yield server
        server.shutdown()


@pytest.fixture
def heard(monkeypatch):
    """Lists the ids that reach the model. It stops, as Ctrl-C would, at any id in `heard.stop`."""

    class Ids(list):
        stop = ()

    ids, original = Ids(), Recogniser.transcribe_each

    def watched(self, sources, *arguments):
        for transcript in original(self, sources, *arguments):
            if transcript.id in ids.stop:
                raise KeyboardInterrupt
            ids.append(transcript.id)
            yield transcript

    monkeypatch.setattr(Recogniser, "transcribe_each", watched)
    return ids


@pytest.fixture
def bad_manifest(corpus, tmp_path):
    """The corpus with every kind of bad entry after it, and words from each one's message by line."""
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.wav").write_text("This is no audio. " * 50)
    soundfile.write(tmp_path / "nan.wav", np.full(8000, np.nan), 16000, "FLOAT")
    soundfile.write(tmp_path / "click.wav", np.ones(100), 16000)
    for name in ("cut.flac", "fine.wav", "fine too.wav"):
        soundfile.write(tmp_path / name, speak("abc de"), 16000)
    os.truncate(tmp_path / "cut.flac", 4000)
    bad = {
        "absent.wav does not exist": {"audio": "absent.wav", "text": "ab"},
        "empty.wav is empty": {"audio": "empty.wav", "text": "ab"},
        "text.wav is not audio": {"audio": "text.wav", "text": "ab"},
        "nan.wav holds NaN": {"audio": "nan.wav", "text": "ab"},
        "click.wav is too short": {"audio": "click.wav", "text": "ab"},
        "cut.flac is truncated": {"audio": "cut.flac", "text": "ab"},
        "empty transcript": {"audio": "fine.wav", "text": " ... "},
        "too long for its audio": {"audio": "fine too.wav", "text": "a" * 25},
        "not valid JSON": '{"audio": "fine.wav", "text": "ab',
    }
    manifest = write_manifest(tmp_path / "bad.jsonl", read_jsonl(corpus) + list(bad.values()))
    return manifest, dict(enumerate(bad, 61))
