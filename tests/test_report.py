import shutil

import pytest
from helpers import QUICK, SMALL, read_jsonl, write_manifest
from playwright.sync_api import sync_playwright

import ssl_asr

MARKUP = '<img src=x onerror="document.title=1"></table><script>document.title=2</script>'


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def opened(browser, path):
    page, fetched, errors = browser.new_page(), [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(path.as_uri())
    assert ([url for url in fetched if not url.startswith("data:")], errors) == ([path.as_uri()], [])
    return page


def test_runs_side_by_side_with_text_that_stays_text(browser, trained, corpus, unseen, tmp_path, cli):
    settings = SMALL | {"keep_punctuation": True, "keep_case": True}
    ssl_asr.finetune(corpus, tmp_path / "<b>young", head="hybrid", steps=40, overrides=settings)
    rows = read_jsonl(unseen)
    rows[0] |= {"text": f"{MARKUP} =SUM(A1) **b**", "id": MARKUP, "speaker": "<i>ana"}
    data = write_manifest(tmp_path / "data.jsonl", rows)
    assert cli("report", tmp_path / "<b>young", trained, "--data", data, "--out", tmp_path / "both.html").code == 0
    page = opened(browser, tmp_path / "both.html")
    text = page.inner_text("body")
    assert not [
        words
        for words in ("<b>young", MARKUP, "=SUM(A1)", "**b**", "<i>ana", "(p = ", "test data")
        if words not in text
    ]
    assert page.locator("script, b, i, img[src=x]").count() == 0
    assert f"{ssl_asr.evaluate(tmp_path / '<b>young', data).wer:.1f}" in text
    assert page.locator("svg").first.locator("polyline").count() == 2
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 5)")
    assert "decoder attends" in text
    page.wait_for_function("() => document.querySelector('audio').duration > 0.3")
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_every_run_leaves_a_report(trained, corpus, tmp_path):
    assert "Errors of" in (trained / "report.html").read_text()
    ssl_asr.pretrain(corpus, tmp_path / "encoder", objective="contrastive", steps=3, overrides=SMALL)
    assert "perplexity of the codes" in (tmp_path / "encoder/report.html").read_text()
    with pytest.raises(ssl_asr.TrainingError):
        ssl_asr.finetune(corpus, tmp_path / "failed", from_=trained, steps=30, overrides=QUICK | {"optimizer.lr": 1e30})
    assert "not finished" in (tmp_path / "failed/report.html").read_text()


def test_only_a_report_is_replaced(trained, tmp_path, cli):
    (tmp_path / "mine.html").write_text("precious")
    assert cli("report", trained, "--out", tmp_path / "mine.html").code == 2
    assert [cli("report", trained, "--out", tmp_path / "new.html").code for _ in range(2)] == [0, 0]
    assert "not the folder of a run" in cli("report", tmp_path).err
