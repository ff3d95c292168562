import numpy as np
import praatio.textgrid
import pympi
import pytest
import soundfile
from helpers import speak
from test_layouts import assert_whole, read

import ssl_asr
from ssl_asr.data.recognising import read_corpus

TURNS = [(1.0, 1.8, "abc de"), (3.0, 3.5, "bad")]


def record(path, turns=TURNS, seconds=6):
    samples = np.zeros(16000 * seconds, np.float32)
    for start, _, text in turns:
        samples[round(16000 * start) :][: len(speak(text))] = speak(text)
    if path:
        soundfile.write(path, samples, 16000)
    return samples


def write_grid(path, **tiers):
    grid = praatio.textgrid.Textgrid()
    for name, entries in tiers.items():
        grid.addTier(praatio.textgrid.IntervalTier(name, entries, 0, 6))
    grid.save(str(path), "short_textgrid", True)
    return path


def reworded(text):
    return [(start, end, text) for start, end, _ in TURNS]


def test_subtitles(tmp_path):
    record(tmp_path / "talk.wav")
    (tmp_path / "talk.en.vtt").write_text(
        "WEBVTT\n\nNOTE by us\n\n00:01.000 --> 00:01.800 line:0\n<v Ana><i>abc</i>\nde\n\n"
        "00:02.000 --> 00:02.500\n[music]\n\n"
        "00:00:03.000 --> 00:00:03.500\nbad\n"
    )
    assert [one.speaker for one in assert_whole(tmp_path / "talk.en.vtt", ["abc de", "bad"])] == ["Ana", None]
    (tmp_path / "talk.srt").write_text(
        "1\n00:00:01,000 --> 00:00:01,800\n{\\an8}<b>abc</b> de\n\n2\n00:00:03,000 --> 00:00:03,500\nbad\n"
    )
    assert_whole(tmp_path, ["abc de", "bad"])
    assert [one.start for one in read_corpus(tmp_path).utterances] == [
        None
    ]  # to transcribe or pretrain on, it is whole
    (tmp_path / "talk.srt").write_text("This is no subtitle.")
    with pytest.raises(ssl_asr.UserError, match=r"talk\.srt: is damaged"):
        read(tmp_path)


def test_a_textgrid_in_utf_16_with_other_tiers(tmp_path):
    record(tmp_path / "talk.wav")
    words = [(1.0, 1.4, "abc"), (1.5, 1.8, "de"), (3.0, 3.5, "bad")]
    grid = write_grid(tmp_path / "talk.TextGrid", Translation=reworded("süß"), Ana=TURNS, words=words, phones=words)
    grid.write_bytes(grid.read_text(encoding="utf-8").encode("utf-16"))
    assert_whole(tmp_path, ["abc de", "bad"])
    assert_whole(write_grid(grid, words=words, phones=words), ["abc de", "bad"])


@pytest.mark.parametrize(("tiers", "choices"), [(["Kwa", "English"], "'Kwa', 'English'"), (["gloss"], "'gloss'")])
def test_an_ambiguous_tier_is_asked_about(tiers, choices, tmp_path):
    record(tmp_path / "talk.wav")
    write_grid(tmp_path / "talk.TextGrid", **dict(zip(tiers, [TURNS, reworded("hello")], strict=False)))
    with pytest.raises(ssl_asr.UserError, match=f"the choices are {choices}"):
        read(tmp_path)
    assert_whole(f"{tmp_path}#tier={tiers[0].lower()}", ["abc de", "bad"])


@pytest.mark.parametrize("apart", [False, True], ids=["one channel", "a channel each"])
def test_events_and_overlaps(apart, tmp_path):
    ana, ben = [(0.1, 0.6, "abc"), (2.0, 2.8, "abc de")], [(1.0, 1.5, "bad"), (2.2, 2.7, "ace"), (4.0, 4.5, "cab")]
    both = np.stack([record(None, ana), record(None, ben)], axis=1)
    soundfile.write(tmp_path / "talk.wav", both if apart else both.sum(1), 16000)
    typed = [(1.0, 1.5, "[laughs] bad <cough>"), ben[1], (4.0, 4.5, "cab xxx"), (5.0, 5.5, "[laughs]")]
    write_grid(tmp_path / "talk.TextGrid", Ana=ana, Ben=typed)
    assert_whole(tmp_path, ["abc", "bad", *["abc de", "ace"] * apart])
    assert len(ssl_asr.inspect(tmp_path).problems) == (1 if apart else 3)


def field_notes(path, text_tier="tx", origin=500):
    """As ELAN writes a Toolbox-style text, with links to another machine."""
    eaf = pympi.Eaf()
    eaf.add_linked_file("file:///C:/Users/me/Field work/day%201.mp4", "../video/day 1.mp4", "video/mp4", origin + 70)
    eaf.add_linked_file("file:///C:/Users/me/Field work/day%201.wav", "../sound/day 1.wav", "audio/x-wav", origin)
    eaf.add_linguistic_type("associated", "Symbolic_Association", False)
    eaf.add_linguistic_type("parts", "Symbolic_Subdivision", False)
    for speaker, (start, end, text) in zip(["Ana", "Ben"], TURNS, strict=True):
        start, end = round(1000 * start) - origin, round(1000 * end) - origin
        eaf.add_tier(top := f"ref@{speaker}", part=f"Speaker {speaker}")
        eaf.add_annotation(top, start, end, "day1.001")
        for name, value in [("ft", "in other words"), (text_tier, text), ("English", "in other words")]:
            eaf.add_tier(f"{name}@{speaker}", "associated", top)
            eaf.add_ref_annotation(f"{name}@{speaker}", top, start + 1, value)
        eaf.add_tier(f"split@{speaker}", "parts", top)
        eaf.add_ref_annotation(f"split@{speaker}", top, start + 1, "a-")
    eaf.to_file(str(path))


def test_elan_with_dependent_tiers_an_origin_and_stale_links(tmp_path):
    record(tmp_path / "day 1.wav")
    field_notes(tmp_path / "notes.eaf")
    for data in (tmp_path, tmp_path / "notes.eaf"):
        assert [one.speaker for one in assert_whole(data, ["abc de", "bad"])] == ["Speaker Ana", "Speaker Ben"]
    field_notes(tmp_path / "notes.eaf", text_tier="Kwa")
    with pytest.raises(ssl_asr.UserError, match="'Kwa@Ana', 'English@Ana'"):
        read(tmp_path)
    assert_whole(f"{tmp_path}#tier=Kwa", ["abc de", "bad"])
    (tmp_path / "day 1.wav").unlink()
    with pytest.raises(ssl_asr.UserError, match=r"its recording day 1\.wav is not there"):
        read(tmp_path / "notes.eaf")


@pytest.mark.parametrize("suffix", ["eaf", "TextGrid", "srt", "vtt"])
def test_what_transcribe_writes_is_read_back(suffix, trained, tmp_path):
    record(tmp_path / "talk.wav")
    ssl_asr.transcribe(trained, tmp_path / "talk.wav", out=tmp_path / f"talk.{suffix}")
    for found, (start, end, text) in zip(read(tmp_path), TURNS, strict=True):
        assert (found.text, found.start) == (text, pytest.approx(start, abs=0.2))
        assert found.start + found.duration > end - 0.2


def test_align_writes_elan(trained, tmp_path):
    soundfile.write(tmp_path / "my talk.wav", speak("abc de"), 16000)
    (tmp_path / "my talk.txt").write_text("Abc <&> de")
    ssl_asr.align(trained, tmp_path / "my talk.wav", out=tmp_path / "out.eaf")
    eaf = pympi.Eaf(str(tmp_path / "out.eaf"))
    assert [value for *_, value in eaf.get_annotation_data_for_tier("transcript")] == ["Abc <&> de"]
    assert eaf.media_descriptors[0]["MEDIA_URL"] == (tmp_path / "my talk.wav").as_uri()
