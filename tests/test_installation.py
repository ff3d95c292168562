import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import read_jsonl

import ssl_asr
from ssl_asr.data.synthetic import load_voice

ROOT = Path(__file__).parents[1]


def python(code, **options):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_wheel_runs_with_its_recipes_outside_the_checkout(corpus, tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site := tmp_path / "site")
    code = (
        "import ssl_asr; from ssl_asr.config.recipes import SHIPPED; print(SHIPPED);"
        f"print(ssl_asr.finetune({str(corpus)!r}, 'run', recipe='tiny', steps=1).layers)"
    )
    printed = python(code, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    assert printed.splitlines() == [str(site / "ssl_asr/recipes"), "6"]


def test_help_score_and_inspect_do_not_import_torch():
    code = (
        "import sys, ssl_asr.cli, ssl_asr.reports.text; ssl_asr.score, ssl_asr.inspect; print('torch' in sys.modules)"
    )
    assert python(code) == "False\n"


def test_every_command_has_a_function_and_a_place_in_the_manual(cli):
    listed = cli("--help").out.partition("Commands:")[2]
    commands = {line.split()[0] for line in listed.strip().splitlines()}
    assert commands == {name for name in ssl_asr.__all__ if name.islower()} - {"load"}
    assert all(f"## {name}\n" in (ROOT / "docs/commands.md").read_text() for name in commands)


def test_the_demo_runs_from_start_to_end(tmp_path, cli):
    try:
        load_voice()
    except ssl_asr.UserError as error:
        pytest.skip(str(error))
    done = cli("demo", "--out", tmp_path, "--minutes", 0.4)
    assert done.code == 0, done.err
    assert all(words in done.out for words in ("synthetic", "WER", "heard", "ssl-asr finetune --from"))
    train, test = ({row["text"] for row in read_jsonl(tmp_path / f"data/{name}.jsonl")} for name in ("train", "test"))
    assert test
    assert not train & test
