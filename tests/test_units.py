"""HuBERT's and BEST-RQ's targets."""

import tracemalloc
from itertools import islice

import numpy as np
import pytest
import soundfile
import torch
from helpers import QUICK, SMALL, batch_of, read_jsonl, save_with_processor, small_encoder, transformers_model
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch.testing import assert_close

import ssl_asr
from ssl_asr.checkpoints.locate import load_model
from ssl_asr.core.frames import Frames
from ssl_asr.core.geometry import FrameGeometry
from ssl_asr.core.task import UNLABELLED
from ssl_asr.data.corpus import Utterance
from ssl_asr.data.loading import Loader
from ssl_asr.data.reading import measured
from ssl_asr.data.recognising import read_corpus
from ssl_asr.data.sampling import Sampler
from ssl_asr.data.table import Table
from ssl_asr.data.units import UnitStore
from ssl_asr.encoders.spectra import SPECTRUM, spectra_around
from ssl_asr.nn import kmeans
from ssl_asr.objectives.bestrq import BestRqConfig

FRONT_ENDS = [
    {"kind": "waveform", "channels": [4] * 7},
    {"kind": "log_mel", "channels": 2, "kernel": 8, "stride": 4},
    {"kind": "log_mel", "channels": 2, "kernel": 5, "stride": 3},
    {"kind": "kaldi"},
]
TWO_ITERATIONS = SMALL | {"objective": {"layers": [0, 2], "clusters": [8, 12]}}


@pytest.fixture(scope="module")
def ramp(tmp_path_factory):
    """Each sample's value is its own number, so a crop tells where it came from."""
    soundfile.write(path := tmp_path_factory.mktemp("ramp") / "a.wav", np.arange(400_000.0), 16000, "FLOAT")
    return str(path)


@pytest.mark.parametrize("front_end", FRONT_ENDS, ids=str)
@settings(max_examples=25)
@given(
    lengths=st.lists(st.integers(1_600, 90_000), min_size=1, max_size=6),
    crop=st.floats(0.1, 6),
    cached=st.booleans(),
    seed=st.integers(0, 99),
)
def test_units_line_up_with_the_encoders_frames(front_end, ramp, tmp_path_factory, lengths, crop, cached, seed):
    encoder = small_encoder(front_end=front_end, layers=1)
    geometry = encoder.geometry
    table = Table.of(Utterance("", ramp, start=n, duration=length / 16000) for n, length in enumerate(lengths))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ssl_asr.data.units._PART_SECONDS", 3)
        patch.setattr("ssl_asr.data.loading._CACHED_SECONDS", 1e9 * cached)
        store, loader = UnitStore(tmp_path_factory.mktemp("units"), table, geometry), Loader(table, geometry)

    def frame_starts(waveform):
        return (waveform.unfold(0, geometry.window, geometry.stride)[:, 0].numpy() % 32_749).astype(np.int16)

    for part in store.parts:
        wholes = loader.batch(list(loader.whole_clips(store.rows(part)))).waveforms
        store.write(part, zip(store.rows(part), map(frame_starts, wholes), strict=True))
    loader.units = store
    batch = loader.batch(list(islice(Sampler(table, seed, geometry.stride, crop).clips(), 8)))
    for example, frames in zip(batch.examples, encoder.front_end(batch.waveforms).packing.lengths, strict=True):
        assert len(example.units) == frames
        assert example.units.tolist() == frame_starts(example.waveform).tolist()


@given(
    st.sampled_from([(400, 320), (720, 320), (1520, 640), (560, 320), (23, 12)]),
    st.integers(1, 11),
    st.lists(st.integers(1_600, 9_000), min_size=1, max_size=3),
)
def test_the_spectra_of_a_frame_lie_about_its_middle(shape, count, lengths):
    geometry = FrameGeometry(*shape)
    middles = [200 + 160 * torch.arange(SPECTRUM.frames(length))[:, None] for length in lengths]
    for around, own in zip(
        spectra_around(Frames.join(middles, 160), geometry, lengths, count).split(), middles, strict=True
    ):
        middle = geometry.window / 2 + geometry.stride * torch.arange(len(around))
        wanted = middle[:, None] + 160 * (torch.arange(count) - (count - 1) / 2)
        assert (around[..., 0] - wanted.clamp(own[0], own[-1])).abs().max() <= 80.5


def test_a_file_that_was_unreadable_or_shorter_stays_unlabelled(tmp_path):
    store = UnitStore(tmp_path, Table.of([Utterance("", "a", duration=0.1)] * 3), FrameGeometry(400, 320))
    store.write(0, [(0, np.arange(9)), (2, np.arange(2))])
    assert [store.read(row, 0, 5).tolist() for row in range(3)] == [[0, 1, 2, 3, -1], [-1] * 5, [0, 1, -1, -1, -1]]
    assert UNLABELLED == -1


def test_kmeans_finds_separate_clusters_of_any_size():
    centres, sizes = 10 * torch.randn(12, 6), 20 * torch.arange(1, 13)
    vectors = centres.repeat_interleave(sizes, 0) + 0.05 * torch.randn(sizes.sum(), 6)
    found = kmeans.fit_centroids(vectors, 12, torch.Generator().manual_seed(0))
    assert_close(found[kmeans.nearest(centres, found)], centres, atol=0.05, rtol=0)
    assert torch.equal(kmeans.nearest(vectors, found), torch.cdist(vectors, found).argmin(1))


def test_kmeans_takes_fewer_distinct_vectors_than_clusters():
    found = kmeans.fit_centroids(torch.eye(2).repeat(3, 1), 50, torch.Generator())
    assert found.unique(dim=0).tolist() == [[0, 1], [1, 0]]


def test_bestrq_picks_the_nearest_code_of_the_clean_audio():
    encoder = small_encoder()
    objective, batch = BestRqConfig(codes=64).build(encoder.config), batch_of(["abcde", "abcde"])
    packing = encoder.front_end(batch.waveforms).packing
    targets = objective.targets(batch, packing)
    noisy = type(batch)(batch.examples, [torch.randn_like(waveform) for waveform in batch.waveforms])
    assert torch.equal(objective.targets(noisy, packing), targets)
    assert torch.equal(*targets.chunk(2))
    assert len(targets.unique()) > 10
    assert not [name for name, _ in objective.named_parameters() if not name.startswith("output.")]


def losses(run):
    return [line["loss"] for line in read_jsonl(run / "metrics.jsonl")]


@pytest.mark.parametrize("stop_at_write", [1, 2, 3, 4])
def test_each_stage_resumes_exactly(stop_at_write, corpus, tmp_path, monkeypatch):
    ssl_asr.pretrain(corpus, tmp_path / "whole", steps=8, overrides=TWO_ITERATIONS)
    written, write = [], UnitStore.write

    def stopping(store, *part):
        written.append(store.folder)
        if len(written) == stop_at_write:
            raise KeyboardInterrupt
        write(store, *part)

    monkeypatch.setattr(UnitStore, "write", stopping)
    with pytest.raises(KeyboardInterrupt):
        ssl_asr.pretrain(corpus, tmp_path / "broken", steps=8, overrides=TWO_ITERATIONS)
    summary = ssl_asr.pretrain(corpus, tmp_path / "broken", steps=8, overrides=TWO_ITERATIONS)
    assert (len(written), summary.resumed_from_step) == (5, 4 * (stop_at_write > 2))
    assert losses(tmp_path / "broken") == losses(tmp_path / "whole")
    assert [line["step"] for line in read_jsonl(tmp_path / "broken/validation.jsonl")] == [0, 4, 8]
    assert_close(*(load_model(tmp_path / run / "model").state_dict() for run in ("broken", "whole")), atol=0, rtol=0)


@torch.no_grad()
def test_a_public_encoders_units_come_from_its_middle_layer(corpus, unseen, tmp_path):
    theirs = transformers_model("HubertModel", num_hidden_layers=4)
    source = save_with_processor(theirs, tmp_path / "source", normalise=False)
    with torch.enable_grad():
        ssl_asr.pretrain(corpus, tmp_path / "run", dev=unseen, from_=source, steps=2, overrides=QUICK)
    folder, table = tmp_path / "run/units/iteration-1", Table.of(measured(read_corpus(unseen)).utterances)
    waveform = torch.from_numpy(soundfile.read(table[3].audio, dtype="float32")[0])
    middle = theirs(waveform[None], output_hidden_states=True).hidden_states[2][0]
    expected = torch.cdist(
        (middle - middle.mean(0)) / middle.std(0), load_file(folder / "centroids.safetensors")["centroids"]
    )
    units = UnitStore(folder / "dev", table, FrameGeometry(400, 320)).read(3, 0, len(middle))
    assert units.tolist() == expected.argmin(1).tolist()


def test_storing_ten_times_the_units_takes_no_more_memory(tmp_path):
    peaks = []
    for hours in (1, 10):
        table = Table.of([Utterance("", "a", duration=30.0)] * 120 * hours)
        store = UnitStore(tmp_path / str(hours), table, FrameGeometry(400, 320))
        tracemalloc.start()
        for part in store.parts:
            store.write(part, ((row, np.ones(1499, np.int16)) for row in store.rows(part)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 500_000  # the units of ten hours are 3.6 MB


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        ({"layers": [0, 3]}, "there is no layer 3"),
        ({"layers": [1]}, "random weights give no units"),
        ({"layers": [0, 1], "clusters": [5, 5, 5]}, "as many as layers"),
    ],
)
def test_impossible_iterations_are_refused(objective, message, corpus, tmp_path):
    with pytest.raises(ssl_asr.UserError, match=message):
        ssl_asr.pretrain(corpus, tmp_path, steps=2, overrides=SMALL | {"objective": objective})
