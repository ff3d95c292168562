import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pympi
import soundfile
from helpers import sentences_of, speak, toy_words

ROOT = Path(__file__).parents[1]


def record(path, seed, transcribed):
    """Five turns, and perhaps an ELAN file."""
    texts = [" ".join(toy_words(2, 5 * seed + turn)) for turn in range(5)]
    clips = [speak(f"{text}______", seed) for text in texts]
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, np.concatenate(clips), 16000)
    eaf, start = pympi.Eaf(), 0
    for text, clip in zip(texts, clips, strict=True):
        eaf.add_annotation("default", start, (start := start + len(clip) // 16) - 600, text)
    if transcribed:
        eaf.to_file(str(path.with_suffix(".eaf")))


def test_the_tutorial_works_from_start_to_end(trained, hub, tmp_path):
    for seed in range(18):
        record(tmp_path / ("recordings" if seed < 16 else "heldback") / f"day {seed}.flac", seed, not 8 <= seed < 16)
    (tmp_path / "books").mkdir()
    (tmp_path / "books/tales.txt").write_text("\n".join(sentences_of(200)))
    settings, *steps = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    script = "\n".join([settings, f"ENCODER={trained} MINUTES=0.4", *steps])
    environment = hub.environment | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(re.findall(r"(?m)^WER +([\d.]+)", done.stdout)[-1]) < 20
    assert len(list((tmp_path / "drafts").glob("*.eaf"))) == 16
    assert b"Stories recorded" in hub.files["your-name/your-model"]["README.md"]


def test_every_link_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {"", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)}

    broken = []
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("[a-z]*/README.md")]:
        for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert not broken
