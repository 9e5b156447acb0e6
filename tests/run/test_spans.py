"""A party that scored only some instances takes only their room, and reads the same as a full row of NaN."""

import h5py
import numpy as np
import pytest

from fedvis.errors import FedvisError
from fedvis.progress import listening
from fedvis.run import Recorder, read_run, save_compact, save_run
from fedvis.run.storage import layer_datasets
from fedvis.run.storage.disk import without_fsync
from fedvis.run.views import at_site, with_only

SITES, EACH = 40, 500


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk():
    with without_fsync():
        yield


def test_personal_models_take_the_room_of_their_own_sites(path):
    rng = np.random.default_rng(0)
    scores, labels = rng.random((SITES, EACH), "f4"), rng.integers(2, size=(SITES, EACH))
    with Recorder(path) as recorder:
        for site in range(SITES):
            recorder.add_site(f"s{site}", labels=labels[site])
        for site in range(SITES):
            recorder.log(
                1, f"own {site}", role="personal", site=f"s{site}", on=f"s{site}", scores=scores[site]
            )
        assert sum(file.stat().st_size for file in path.parent.glob("*/*.data")) == scores.nbytes
    save_run(read_run(path), copy := path.with_name("copy.h5"))
    save_compact(read_run(path), compact := path.with_name("compact.h5"))
    for file in (path, copy, compact):
        with h5py.File(file) as hdf5:
            assert np.array_equal(hdf5["epochs/1/scores"], scores.ravel())
    for run in (read_run(path), with_only(at_site(read_run(path), "s3"), "own 3")):
        assert (span := run.span(1, "own 3")) == slice(1500, 2000)
        assert np.array_equal(run.scores(1, "own 3", span), scores[3])
    with pytest.raises(FedvisError, match="consecutive"):
        run.scores(1, "own 3", slice(0, 10, 2))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("seed", range(6))
def test_any_window_reads_as_the_whole_rows_would(path, monkeypatch, seed, classes):
    monkeypatch.setattr(layer_datasets, "_WORTH_SPANS", 0 if seed else 10**6)
    rng, size = np.random.default_rng(seed), 40
    logits = np.full((4, 50, classes), np.nan)
    values = np.full((4, 50), np.nan, "f4")

    def log(recorder, party, low):
        rows = np.arange(low, low + rng.integers(6))
        rows = rng.permutation(rows)[1:] if rng.random() < 0.5 else rows
        logits[party, rows], values[party, rows] = 40 * rng.normal(size=(len(rows), classes)), rows
        recorder.log(1, str(party), logits=logits[party, rows], values={"v": values[party, rows]}, rows=rows)

    def check_values(*_):
        np.testing.assert_array_equal(read_run(path).epoch_values(1, "v").values, values)

    def check():
        with Recorder(plain := path.with_name("plain.h5"), labels=labels[:size], overwrite=True) as recorder:
            recorder.log_epoch(1, list("0123"), logits=logits[:, :size])
        run, expected = read_run(path), read_run(plain)
        np.testing.assert_array_equal(run.epoch_scores(1).values, expected.epoch_scores(1).values)
        for party, own in zip("0123", values[:, :size], strict=True):
            window, scores = slice(*sorted(rng.integers(size + 1, size=2))), expected.scores(1, party)
            np.testing.assert_array_equal(run.scores(1, party, window), scores[window])
            np.testing.assert_array_equal(run.values(1, party, "v", window), own[window])
            np.testing.assert_array_equal(run.log_odds(1, party, scores), expected.log_odds(1, party, scores))
            assert np.nansum(own[run.span(1, party, "v")]) == np.nansum(own)

    labels = np.arange(50) % classes
    with Recorder(path, labels=labels[:size], columns={"site": ["a"] * size}) as recorder:
        recorder.log(1, "silent", metrics={"failed": 1})
        for party in range(4):
            log(recorder, party, 8 * party)
        check()
    check()
    recorder, size = Recorder(path, resume=True), 50
    recorder.add_site("b", labels=labels[40:])
    check()
    log(recorder, 3, 42)
    log(recorder, 0, 6)
    with listening(check_values):
        recorder.close()
    check()
    with h5py.File(path) as file:
        assert ("spans" in file["epochs/1/scores"].attrs) == bool(seed)


@pytest.mark.parametrize(
    "spans", [[[0, 1]], [[0, 1], [1, 4]], [[0, 1], [0, 1]], [[2, 1], [-1, 3]], [[0.5, 1], [1, 3]]]
)
def test_spans_that_do_not_fit_are_refused(plain, spans):
    with h5py.File(path := plain({"epochs/1/scores": [0.25, 0.5, 1]}, version=2), "r+") as file:
        file["epochs/1/scores"].attrs["spans"] = [[0, 1], [1, 3]]
    np.testing.assert_array_equal(read_run(path).scores(1, "south"), [np.nan, 0.5, 1])
    with h5py.File(path, "r+") as file:
        file["epochs/1/scores"].attrs["spans"] = spans
    with pytest.raises(FedvisError, match="spans"):
        read_run(path)
