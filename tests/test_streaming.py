import io
import json
import subprocess

import jiwer
import numpy as np
import pytest
import soundfile
import soxr
import torch
import torch.nn.functional as F
from helpers import QUICK, assert_in_order, command, small_encoder, speak, toy_words
from hypothesis import given, settings
from hypothesis import strategies as st

import ssl_asr
from ssl_asr.checkpoints.locate import load_model
from ssl_asr.core.frames import Packing
from ssl_asr.inference.cutting import Cutting
from ssl_asr.nn.attention import chunked_attention
from ssl_asr.nn.chunks import Chunks, Past
from ssl_asr.nn.kernels import Kernels

CPU = torch.device("cpu")
WAVEFORM = {"kind": "waveform", "channels": [8] * 7}
CONFORMER = {"kind": "conformer", "kernel": 7}
VARIANTS = [
    {},
    {"front_end": WAVEFORM, "position": {"kind": "convolution", "kernel": 16, "groups": 2}},
    {"front_end": WAVEFORM | {"norm": "layer"}, "attention": {"kind": "gated", "buckets": 8, "farthest": 9}},
    {"front_end": {"kind": "kaldi"}, "block": CONFORMER | {"causal": True}, "attention": {"kind": "clipped"}},
    {"block": CONFORMER, "attention": {"kind": "rotary"}, "position": {"kind": "none"}},
    {"block": CONFORMER, "attention": {"kind": "sinusoid"}, "position": {"kind": "stack", "kernel": 3, "groups": 2}},
    {"block": {"kind": "light", "kernel": 11}},
]
sizes = given(st.lists(st.integers(1, 25), min_size=1, max_size=3), st.integers(1, 7), st.integers(0, 9))


def visible(length, size, left):
    """[queries, keys]"""
    places = torch.arange(length)
    firsts = (places // size * size)[:, None]
    return (firsts - left <= places) & (places < firsts + size)


@sizes
def test_chunked_attention_is_attention_under_a_mask(lengths, size, left):
    qkv = torch.randn(sum(lengths), 3, 2, 4)
    expected = [
        F.scaled_dot_product_attention(*one.permute(1, 2, 0, 3), visible(len(one), size, left)).transpose(0, 1)
        for one in qkv.split(lengths)
    ]
    found = chunked_attention(qkv, None, Chunks(Packing(lengths, CPU), size, left, None), 0.0)
    torch.testing.assert_close(found, torch.cat(expected).flatten(1))


@sizes
def test_a_convolution_sees_zeros_after_its_chunk(lengths, size, kernel):
    values, weight, packing = torch.randn(sum(lengths), 4), torch.randn(4, 2, kernel + 1), Packing(lengths, CPU)
    expected = [
        F.conv1d((one * seen[:, None]).T, weight, padding=(kernel + 1) // 2, groups=2)[:, place]
        for one in values.split(lengths)
        for place, seen in enumerate(visible(len(one), size, 99))
    ]
    found = Kernels().convolve(values, packing, Chunks(packing, size, 0, None), weight)
    torch.testing.assert_close(found, torch.stack(expected))


def streaming_encoder(variant, chunk=6, left=9):
    encoder = small_encoder(**variant, streaming={"chunk": chunk, "left": left}).eval().requires_grad_(False)
    for parameter in encoder.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
    return encoder


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_an_encoder_gives_the_same_in_chunks_as_at_once(variant):
    encoder, past, samples = streaming_encoder(variant), Past(), torch.from_numpy(speak("abc de_ace"))
    geometry, outputs = encoder.geometry, []
    while geometry.frames(len(rest := samples[past.frames * geometry.stride :])):
        outputs.append(encoder.encode([rest[: geometry.samples(6 * (1 + len(outputs) % 2))]], past).output.values)
    at_once = encoder.encode([samples[:5000] * 3, samples]).output.split()[1]
    torch.testing.assert_close(torch.cat(outputs), at_once, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_nothing_looks_beyond_the_stated_look_ahead(variant):
    encoder, samples = streaming_encoder(variant), torch.from_numpy(speak("abc de_ace"))
    before = encoder.encode([samples]).output.values

    def changed_from(first):
        other = torch.cat([samples[:first], torch.randn(len(samples) - first)])
        return not torch.allclose(encoder.encode([other]).output.values[:18], before[:18], atol=1e-5)

    assert not changed_from(encoder.geometry.samples(18))
    assert changed_from(encoder.geometry.samples(18) - 100)


@pytest.mark.parametrize("variant", VARIANTS[4:6], ids=str)
def test_one_chunk_is_the_full_context_encoder(variant):
    encoder, samples = streaming_encoder(variant, chunk=100), torch.from_numpy(speak("abc de")[:12_240])
    found = encoder.encode([samples]).output.values
    encoder.config = encoder.config.changed(streaming=None)
    torch.testing.assert_close(found, encoder.encode([samples]).output.values, atol=2e-4, rtol=1e-4)


@pytest.fixture(scope="module", params=["ctc", "transducer"])
def streaming(request, trained, corpus, tmp_path_factory):
    """Fine-tuned from a full-context model."""
    out, changes = tmp_path_factory.mktemp("streaming"), {"lookahead_ms": 240, "optimizer.lr": 5e-3}
    ssl_asr.finetune(
        corpus, out, from_=trained, head=request.param, streaming=True, steps=100, overrides=QUICK | changes
    )
    return out


def through(session, samples, sizes):
    words, place = [], 0
    while place < len(samples):
        for size in sizes:
            words += session.feed(samples[place : (place := place + size)]).final
    return words + session.finish().final


def timed(words):
    return [(word.word, word.start, word.end) for word in words]


SAID = " ".join(toy_words(9)) + "_" * 12 + " ".join(toy_words(5, seed=1))


@settings(max_examples=8)
@given(st.lists(st.integers(0, 9000), max_size=4), st.integers(0, 700))
def test_a_stream_is_offline_decoding_however_it_is_cut(streaming, sizes, trimmed):
    recogniser, samples = ssl_asr.load(streaming, precision="fp32"), speak(SAID)[: -1 - trimmed]
    with torch.no_grad():
        model = load_model(streaming / "model")
        (offline,) = model.recognise(model.encoder.encode([torch.from_numpy(samples)]).output, recogniser.search)
    words = through(recogniser.stream(), samples, [*sizes, 333])
    assert timed(words) == timed(model.words(offline.hypotheses[0]))
    assert jiwer.cer(SAID.replace("_" * 12, " "), " ".join(word.word for word in words)) < 0.15


def test_a_long_recording_is_transcribed_as_it_would_be_streamed(streaming):
    recogniser, samples = ssl_asr.load(streaming, precision="fp32"), speak((SAID + " ") * 9)
    recogniser.cutting = Cutting()  # as after training on sentences
    assert timed(recogniser.transcribe(samples).words) == timed(through(recogniser.stream(), samples, [4000]))


@pytest.mark.parametrize("options", [{}, {"beam": 4, "hotwords": ["ace"]}], ids=["greedy", "beam"])
def test_words_are_soon_final_and_nothing_piles_up(streaming, options):
    session, said = ssl_asr.load(streaming, **options).stream(), toy_words(90)
    final, partial, held = [], set(), []
    for piece in np.array_split(samples := speak(" ".join(said) + "_" * 15), 400):
        update = session.feed(piece)
        final += update.final
        partial |= {word.word for word in update.partial}
        assert all(session.seconds - word.end < (9 if options else 1.2) for word in update.final + update.partial)
        kept = [*session._past._kept, *session._search._open, session._recent, session._waiting]
        held.append(sum(np.prod(one.shape) for one in kept))
    assert session.finish().final == []
    assert jiwer.wer(" ".join(said), " ".join(word.word for word in final)) < 0.2
    assert_in_order(final, len(samples) / 16000)
    assert len(partial) > 20
    assert max(held[300:]) < 1.05 * max(held[:250])
    with pytest.raises(ssl_asr.UserError, match="finished"):
        session.feed(piece)


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_the_look_ahead_counts_the_resampler(streaming, rate):
    recogniser, samples = ssl_asr.load(streaming), soxr.resample(speak(SAID), 16000, rate)
    session, waits = recogniser.stream(rate), []
    for piece in np.array_split(samples, len(samples) * 500 // rate):
        session.feed(piece)
        waits.append(session.seconds - session._past.frames / 50)
    assert session.lookahead - 0.05 < max(waits) <= session.lookahead + 0.001
    assert recogniser.stream().lookahead <= 0.24
    assert timed(through(recogniser.stream(rate), samples, [77])) == timed(
        through(recogniser.stream(rate), samples, [9999])
    )


def test_a_stream_finds_no_words_in_lasting_silence(streaming):
    recogniser = ssl_asr.load(streaming)
    recogniser.model.ctc.output.bias[1:] += 9
    hiss = np.random.default_rng(0).normal(0, 0.01, 160_000)
    assert recogniser.model.recognise(recogniser.encode_samples([hiss.astype(np.float32)]), recogniser.search)[0][0][
        0
    ].labels
    assert through(recogniser.stream(), hiss, [800]) == []


def test_the_command_reads_files_and_pipes(streaming, tmp_path, cli, monkeypatch):
    pcm = (speak("abc de bad") * 32767).astype("<i2")
    soundfile.write(tmp_path / "said.wav", np.stack([pcm, pcm], 1), 16000)
    done = cli("stream", streaming, tmp_path / "said.wav")
    assert done.out == cli("transcribe", streaming, tmp_path / "said.wav").out == "abc de bad\n"
    assert "look-ahead" in done.err
    for piped, expected in [(pcm.tobytes(), done.out), ((tmp_path / "said.wav").read_bytes(), done.out), (b"", "\n")]:
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(piped))))
        assert cli("stream", streaming, "-").out == expected
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(b"OggS" + bytes(99)))))
    assert "16-bit PCM" in cli("stream", streaming, "-").err


def test_words_come_before_the_pipe_is_closed(streaming):
    call = command("stream", streaming, "-", "--format", "jsonl")
    with subprocess.Popen(call, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write((speak("abc de bad") * 32767).astype("<i2").tobytes())
        process.stdin.flush()
        final = next(update["final"] for update in map(json.loads, process.stdout) if update["final"])
        process.communicate(timeout=60)
    assert (final[0]["word"], process.returncode) == ("abc", 0)


def test_it_stays_a_streaming_model_unless_told(streaming, corpus, tmp_path):
    def after(name, **options):
        ssl_asr.finetune(corpus, tmp_path / name, from_=streaming, steps=1, overrides=QUICK, **options)
        return load_model(tmp_path / name / "model").config.encoder.streaming

    assert after("again") == load_model(streaming / "model").config.encoder.streaming is not None
    assert after("whole", streaming=False) is None


def test_what_cannot_stream_is_refused(trained, corpus, tmp_path, cli):
    assert "--streaming" in cli("stream", trained, "-").err
    for option, words in [
        ("--head=gru", "ctc or transducer"),
        ("--tuning=frozen", "neck"),
        ("lookahead_ms=9", "at least"),
    ]:
        done = cli(
            "finetune", "--from", trained, "--train", corpus, "--out", tmp_path, "--streaming", "--steps=1", option
        )
        assert (done.code, words in done.err) == (2, True)
