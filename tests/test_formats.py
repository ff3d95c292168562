import html
from itertools import pairwise

import praatio.textgrid
import pytest
import srt
import webvtt
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from ssl_asr.decoding.hypotheses import Word
from ssl_asr.reports import subtitles, transcripts
from ssl_asr.reports.recording import Recording

TEXTS = st.text("abж", min_size=1, max_size=14) | st.sampled_from(["<b>", "-->", "{\\an8}", "R&D", '"so"', "语" * 50])


@st.composite
def recordings(draw):
    words, time = [], draw(st.sampled_from([0, 3599.5]))
    for text, pause, length in draw(st.lists(st.tuples(TEXTS, st.integers(0, 60), st.integers(1, 50)), max_size=60)):
        words.append(Word(text, start := time + pause / 50, time := start + length / 50, 0.5))
    return Recording("my talk", time + 1, {None: words})


def letters(texts):
    return "".join("".join(texts).split())


@given(recordings())
def test_subtitles_are_readable_and_whole(recording):
    cues = list(srt.parse(subtitles.srt(recording)))
    assert letters(cue.content.replace("\u2060", "") for cue in cues) == letters(w.word for w in recording.words[None])
    assert not any(markup in cue.content for cue in cues for markup in ("<b", "-->", "{\\"))
    assert all(len(lines := cue.content.split("\n")) <= 2 and max(map(cell_len, lines)) <= 42 for cue in cues)
    assert all(0 < (cue.end - cue.start).total_seconds() <= 7.002 for cue in cues)
    times = [time.total_seconds() for cue in cues for time in (cue.start, cue.end)]
    assert all(earlier <= later for earlier, later in pairwise([0, *times, recording.seconds + 0.001]))

    captions = webvtt.from_string(subtitles.vtt(recording)).captions
    assert [html.unescape(one.text) for one in captions] == [cue.content.replace("\u2060", "") for cue in cues]
    assert [one.start for one in captions] == [srt.timedelta_to_srt_timestamp(c.start).replace(",", ".") for c in cues]


def test_a_cue_ends_with_its_sentence():
    sentences = "The first of these sentences is quite a long one.", "And so is the second, which follows it"
    texts = " ".join(sentences).split()
    words = [Word(text, 0.3 * n, 0.3 * n + 0.25, 1.0) for n, text in enumerate(texts)]
    first, _ = srt.parse(subtitles.srt(Recording("", 9, {None: words})))
    assert first.content == "The first of these sentences\nis quite a long one."


@given(recording=recordings())
def test_textgrid_and_ctm_hold_each_word_with_its_times(recording, tmp_path_factory):
    expected = [(pytest.approx(w.start), pytest.approx(w.end), w.word) for w in recording.words[None]]
    (path := tmp_path_factory.getbasetemp() / "grid").write_text(transcripts.textgrid(recording), encoding="utf-8")
    assert list(map(tuple, praatio.textgrid.openTextgrid(str(path), False).getTier("words").entries)) == expected
    rows = [line.split() for line in transcripts.ctm(recording).splitlines()]
    assert [(float(start), float(start) + float(length), word) for _, _, start, length, word, _ in rows] == expected


def test_a_textgrid_makes_room_for_words_that_overlap(tmp_path):
    words = [Word("a", 0.0, 0.5, 1.0), Word("b", 0.4, 0.4, 1.0), Word("c", 0.4, 1.0, 1.0), Word("d", 1.0, 1.0, 1.0)]
    (tmp_path / "grid").write_text(transcripts.textgrid(Recording("", 1.0, {1: words, 2: []})))
    grid = praatio.textgrid.openTextgrid(str(tmp_path / "grid"), False)
    assert [[entry.label for entry in tier.entries] for tier in grid.tiers] == [["a", "b", "c", "d"], []]
