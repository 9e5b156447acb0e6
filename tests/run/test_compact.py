"""Compact recording: what it keeps, however a job logs, stops and resumes."""

import errno
import json
import logging
import shutil
import zlib
from unittest.mock import Mock

import h5py
import numpy as np
import pytest

from fedvis.errors import FedvisError
from fedvis.progress import listening
from fedvis.run import Recorder, approximate_tensors, read_run, save_compact, save_run, side_by_side
from fedvis.run.compact.quantiser import deflate, inflate, quantise
from fedvis.run.recording import log_writer
from fedvis.run.storage.disk import without_fsync
from fedvis.run.views import at_epoch, with_only
from fedvis.site.messages import GLOBAL
from fedvis.site.rounds import RoundRecorder
from tests.federations import softmax
from tests.run.test_concurrency import each_line, interrupted

CLASSES, SIZE = 30, 600
LABELS = np.append(np.arange(SIZE - 1) % CLASSES, -1)


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk():
    with without_fsync():
        yield


def moved(model, seed, size=0.01):
    rng = np.random.default_rng(seed)
    steps = {name: size * rng.normal(size=tensor.shape) for name, tensor in model.items()}
    return {name: (tensor + steps[name]).astype(tensor.dtype) for name, tensor in model.items()}


def first_model(shape=(60, 50)):
    return moved({"w": np.zeros(shape, "f4"), "b": np.zeros(50, "f4")}, 0, 1)


def train(recorder, start, epochs, parties="abc", seed=0):
    """Log rounds of averaging, and give the true models by epoch and party."""
    models = {}
    for epoch in epochs:
        sent = {party: moved(start, [seed, epoch, ord(party)]) for party in parties}
        start = {name: np.mean([model[name] for model in sent.values()], axis=0) for name in start}
        for party, model in (sent | {"all": start}).items():
            recorder.log(epoch, party, weights=model, role="global" if party == "all" else "local")
            models[epoch, party] = model
    return models


def begun(path, shape=(60, 50), **options):
    recorder = Recorder(path, compact=True, **options)
    recorder.log(0, "all", role="global", weights=(start := first_model(shape)))
    return recorder, start


def assert_near(run, models):
    """A party's update has a root mean square of 0.01."""
    for (epoch, party), model in models.items():
        stored = run.weights(epoch, party)
        assert np.std(stored["w"] - model["w"]) < (0.0008 if party == "all" else 0.0032), (epoch, party)
        assert np.array_equal(stored["b"], model["b"])


def scores_of(seed, size=SIZE):
    return softmax(3 * np.random.default_rng(seed).normal(size=(size, CLASSES))).astype("f4")


@pytest.mark.parametrize("draw", ["normal", "laplace", "standard_cauchy"])
@pytest.mark.parametrize("zeros", [0, 0.5, 0.999])
def test_quantised_values_cost_their_bits_and_come_back_as_coded(draw, zeros):
    rng = np.random.default_rng(0)
    values = (getattr(rng, draw)(size=50_000) * (rng.random(50_000) >= zeros)).astype("f4")
    multiples = quantise(values, 2.2)
    content = deflate(multiples)
    assert 8 * len(content) < 2.35 * len(values)
    assert np.array_equal(inflate(np.frombuffer(content, np.uint8), len(values)), multiples)
    assert np.corrcoef(values, multiples)[0, 1] > 0.95 and not multiples[values == 0].any()


def test_errors_do_not_pile_up_and_the_ends_and_key_frames_are_exact(path):
    recorder, start = begun(path)
    with recorder:
        models = train(recorder, start, range(1, 61), "ab")
        assert_near(live := read_run(path), models)
    assert_near(live, models)
    assert_near(run := read_run(path), models)
    exact = [epoch for epoch in run.epochs if not approximate_tensors(run.weights(epoch, "all"))]
    assert exact == [0, 25, 50, 60] and run.compact
    assert np.array_equal(run.weights(60, "all")["w"], models[60, "all"]["w"])


def test_a_short_step_after_a_long_one_keeps_its_length_and_the_error_fades(path):
    recorder, model = begun(path)
    for epoch, size in enumerate([0.2] + [0.01] * 14, 1):
        recorder.log(epoch, "all", role="global", weights=(model := moved(model, epoch, size)))
    run = read_run(path)
    steps = np.diff([run.weights(epoch, "all")["w"] for epoch in range(1, 16)], axis=0)
    np.testing.assert_allclose(steps.std(axis=(1, 2)), 0.01, rtol=0.05)
    assert_near(run, {(15, "all"): model})
    recorder.close()


def test_ten_parties_take_a_tenth(tmp_path):
    for compact in (False, True):
        with Recorder(tmp_path / f"{compact}.h5", compact=compact) as recorder:
            recorder.log(0, "all", role="global", weights=(start := first_model((1000, 50))))
            train(recorder, start, range(1, 16), "abcdefghij")
    assert (tmp_path / "True.h5").stat().st_size < (tmp_path / "False.h5").stat().st_size / 10


def test_idle_copied_and_replayed_updates_stay_what_they_are(path):
    recorder, start = begun(path)
    with recorder:
        models = train(recorder, start, (1, 2))
        before, start = models[1, "all"], models[2, "all"]
        own, replayed = moved(start, 1), {name: 2 * start[name] - before[name] for name in start}
        sent = {"other": moved(start, 2), "own": own, "idle": start, "copy": own, "replay": replayed}
        sent["near"] = moved(own, 3, 1e-4)
        recorder.log_epoch(3, list(sent), weights=list(sent.values()))
        recorder.log(3, "all", role="global", weights=own)
    run = read_run(path)
    update = {party: run.weights(3, party)["w"] - run.weights(2, "all")["w"] for party in sent}
    assert not update["idle"].any() and np.array_equal(update["copy"], update["own"])
    assert np.std(update["near"] - update["own"]) == pytest.approx(1e-4, rel=0.05)
    step = run.weights(2, "all")["w"] - run.weights(1, "all")["w"]
    np.testing.assert_allclose(update["replay"], step, atol=1e-6)


@pytest.mark.parametrize("odd", [np.nan, np.inf, 1e30])
def test_values_that_cannot_be_quantised_are_kept_and_spoil_no_other_party(path, odd):
    recorder, start = begun(path)
    broken = moved(start, 1)
    broken["w"][3, 4] = odd
    with recorder:
        recorder.log(1, "broken", weights=broken)
        models = train(recorder, start, [1])
        recorder.log(2, "all", role="global", weights=broken)
        recorder.log(3, "all", role="global", weights=start)
        models |= train(recorder, start, [4, 5])
    assert_near(run := read_run(path), models)
    for model in ((1, "broken"), (2, "all")):
        np.testing.assert_array_equal(run.weights(*model)["w"], broken["w"])


def test_tensors_keep_their_order_type_and_shape_whatever_changes(path):
    kinds = {"half": "f2", "double": "f8", "swapped": ">f4", "counts": "i8", "flags": "?", "complex": "c8"}
    start = moved({name: np.zeros((30, 20), kind) for name, kind in kinds.items()}, 0, 1)
    start |= {"scalar": np.array(3), "empty": np.zeros((0, 4), "f4"), "grows": np.ones((20, 20), "f4")}
    own = moved(start, 1, 0.1) | {"grows": np.ones((21, 20), "f4"), "new": np.ones((20, 20), "f4")}
    with Recorder(path, compact=True) as recorder:
        recorder.log(0, "all", role="global", weights=start)
        recorder.log(1, "a", weights=own)
        recorder.log(1, "none", weights={})
    stored = read_run(path).weights(1, "a")
    assert list(stored) == list(own) and approximate_tensors(stored) == {"half", "double", "swapped"}
    for name, tensor in own.items():
        assert (stored[name].dtype, stored[name].shape) == (tensor.dtype.newbyteorder("<"), tensor.shape)
        np.testing.assert_allclose(stored[name], tensor, atol=0.09 * (name in approximate_tensors(stored)))


def test_models_may_come_late_skip_epochs_and_descend_from_any_other(path):
    rng, start = np.random.default_rng(0), first_model()
    calls = [(epoch, party) for epoch in range(30) for party in ("a", "b", "alone", "own", "all")]
    calls = [call for call in calls if rng.random() < 0.8]
    calls.sort(key=lambda call: call[0] + 4 * rng.random())
    roles = {"alone": "standalone", "own": "personal", "all": "global"}
    models = {call: moved(start, seed, 0.004) for seed, call in enumerate(calls)}
    with Recorder(path, compact=True) as recorder:
        for epoch, party in calls:
            recorder.log(epoch, party, role=roles.get(party, "local"), parent={"b": "a"}.get(party))
            recorder.log(epoch, party, weights=models[epoch, party])
    assert_near(read_run(path), models)


def test_a_model_that_training_changes_in_place_is_remembered_as_it_was_logged(path):
    recorder, model = begun(path)
    with recorder:
        model["w"] += moved(model, 1)["w"] - model["w"]
        recorder.log(1, "all", role="global", weights=model)
        logged = model["w"].copy()
        model["w"] += 1
    assert np.array_equal(read_run(path).weights(1, "all")["w"], logged)


@pytest.mark.parametrize("end", ["close", "detach"])
@pytest.mark.parametrize("checkpoint", [0, 2, 4])
def test_a_resumed_job_keeps_every_model_readable_even_if_it_logs_another_start(path, end, checkpoint):
    recorder, start = begun(path)
    first = train(recorder, start, range(1, 5))
    getattr(recorder, end)()
    other = moved(first.get((checkpoint, "all"), start), 7)
    with Recorder(path, resume=True) as recorder:
        recorder.resume_from(checkpoint)
        recorder.log(checkpoint, "all", role="global", weights=other)
        second = train(recorder, other, range(checkpoint + 1, 7), seed=1)
    save_run(read_run(path), copy := path.with_name("copy.h5"))
    for run in (read_run(path), read_run(copy)):
        kept = {model: weights for model, weights in first.items() if model[0] <= checkpoint}
        assert_near(run, kept | {(checkpoint, "all"): other} | second)
        assert run.compact and len(run.abandoned) == (checkpoint < 4)
        for attempt in run.abandoned:
            assert_near(attempt, {model: first[model] for model in first.keys() - kept})


@pytest.mark.parametrize("compact", [False, True])
def test_a_run_goes_on_as_it_began(path, compact):
    Recorder(path, compact=compact).close()
    with pytest.raises(FedvisError, match="goes on as one"):
        Recorder(path, resume=True, compact=not compact)
    Recorder(path, resume=True).close()
    assert read_run(path).compact == compact


def test_a_framework_finds_its_checkpoint_among_approximate_models(path):
    recorder, start = begun(path)
    rounds = RoundRecorder(recorder)
    models = [moved(start, seed) | {"b": start["b"]} for seed in (1, 2, 3)]
    for epoch, model in enumerate(models, 1):
        recorder.log(epoch, GLOBAL, role="global", weights=model)
    assert [rounds.epoch_with(model) for model in models] == [1, 2, 3]
    assert rounds.epoch_with(dict(read_run(path).weights(2, GLOBAL))) is None
    recorder.close()


def test_no_model_is_made_of_one_that_the_disk_refused(path, monkeypatch):
    recorder, start = begun(path)
    with monkeypatch.context() as patch, pytest.raises(FedvisError, match="cannot be written"):
        patch.setattr(
            log_writer, "write_all", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device"))
        )
        recorder.log(1, "lost", weights=moved(start, [0, 1, ord("a")]))
    with recorder:
        models = train(recorder, start, (1, 2))
    assert_near(read_run(path), models)


@pytest.mark.parametrize("then", ["returns", "closes"])
def test_a_signal_handler_may_log_at_any_moment_of_another_call(tmp_path, then):
    def trial(path, step):
        def handler():
            recorder.log(1, "b", weights=models[1, "b"])
            if then == "closes":
                recorder.close()

        recorder, start = begun(path)
        models = {(1, party): moved(start, 1) for party in "ab"}
        with recorder, interrupted(step, handler) as came:
            try:
                recorder.log(1, "a", weights=models[1, "a"])
            except FedvisError:
                assert then == "closes"
        run = read_run(path)
        assert_near(run, {model: weights for model, weights in models.items() if model[1] in run.parties})
        return came

    each_line(tmp_path, trial, 23)


def test_old_and_new_snapshots_read_the_same_at_each_step_of_the_merge(path):
    recorder, start = begun(path, (2000, 50), labels=LABELS)
    models, steps = train(recorder, start, (1, 2, 3)), []
    for rows in (slice(0, 100), slice(100, SIZE)):
        recorder.log(1, "a", scores=scores_of(0)[rows], rows=rows)
    scores, snapshots = read_run(path).scores(1, "a"), [read_run(path) for _ in range(20)]

    def check(*step):
        steps.append(step)
        for run in (snapshots.pop(), read_run(path)):
            assert_near(run, models)
            assert np.array_equal(run.scores(1, "a"), scores)

    with listening(check):
        recorder.close()
    check()
    assert len(steps) > 10


def test_the_likeliest_classes_and_the_true_one_are_exact_and_the_rest_keeps_its_mass(path):
    scores = scores_of(0)
    scores[5], scores[6], scores[7] = np.nan, 1 / CLASSES, np.eye(CLASSES)[20]
    with Recorder(path, labels=LABELS, compact=True) as recorder:
        recorder.log(1, "a", scores=scores)
        recorder.log(1, "hard", predictions=LABELS[::-1].clip(0))
        recorder.log(1, "silent", metrics={"failed": 1})
    run = read_run(path)
    stored, rows = run.scores(1, "a"), np.arange(SIZE - 1)
    assert run.epoch_scores(1).parties == ("a", "hard") and np.isnan(stored[5]).all()
    assert np.array_equal(run.scores(1, "hard"), np.eye(CLASSES)[LABELS[::-1].clip(0)])
    assert np.array_equal(stored.argmax(axis=1), scores.argmax(axis=1))
    np.testing.assert_array_equal(stored[rows, LABELS[rows]], scores[rows, LABELS[rows]])
    np.testing.assert_array_equal(np.sort(stored)[:, -3:], np.sort(scores)[:, -3:])
    np.testing.assert_allclose(stored[~run.detailed].sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(stored[run.detailed], scores[run.detailed], rtol=0.033, atol=1.1e-7)
    assert np.bincount(LABELS[run.detailed]).tolist() == [6] * CLASSES
    for row in (0, 5, 300, 400, SIZE - 1):
        np.testing.assert_array_equal(run.instance_scores(1, row).values[0, 0], stored[row])


def test_scores_may_come_in_parts_and_sites_may_join(path):
    scores, order = scores_of(0), np.random.default_rng(0).permutation(400)
    with Recorder(whole := path.with_name("whole.h5"), labels=LABELS, compact=True) as recorder:
        recorder.log(1, "a", scores=scores)
    expected = read_run(whole).scores(1, "a")
    with Recorder(path, compact=True) as recorder:
        recorder.add_site("north", labels=LABELS[:400])
        recorder.log(1, "a", scores=scores[:400])
        recorder.log(2, "a", scores=scores[order[:150]], rows=order[:150])
        with pytest.raises(FedvisError, match="some of these rows already"):
            recorder.log(2, "a", scores=scores[order[149:]], rows=order[149:])
    with Recorder(path, resume=True) as recorder:
        recorder.add_site("south", labels=LABELS[400:])
        recorder.log(2, "a", scores=scores[order[150:]], rows=order[150:])
        recorder.log(2, "a", scores=scores[400:], on="south")
        np.testing.assert_array_equal(read_run(path).scores(2, "a"), expected)
    run = read_run(path)
    np.testing.assert_array_equal(run.scores(2, "a"), expected)
    np.testing.assert_array_equal(run.scores(1, "a"), np.where(np.c_[:SIZE] < 400, expected, np.nan))
    for epoch, row in ((2, order[0]), (2, order[399]), (2, 500), (1, 500)):
        np.testing.assert_array_equal(
            run.instance_scores(epoch, row).values[0, 0], run.scores(epoch, "a")[row]
        )


def test_views_read_compact_models_and_only_the_whole_run_is_copied(path):
    recorder, start = begun(path, labels=[0, 1])
    with recorder:
        models = train(recorder, start, (1, 2, 3))
    run = read_run(path)
    assert_near(at_epoch(with_only(run, "c"), 2), {(2, "c"): models[2, "c"]})
    both = side_by_side([run, read_run(shutil.copy(path, path.with_name("other.h5")))])
    assert both.compact and np.array_equal(both.weights(2, "other")["w"], run.weights(2, "all")["w"])
    with pytest.raises(FedvisError, match="copied whole"):
        save_run(with_only(run, "c"), path.with_name("part.h5"))


def test_abandoned_weights_are_not_copied_without_the_models_that_they_rest_on(path):
    recorder, start = begun(path)
    with recorder:
        models = train(recorder, start, (1, 2))
    with Recorder(path, resume=True) as recorder:
        recorder.resume_from(1)
    (abandoned,) = read_run(path).abandoned
    assert_near(abandoned, {(2, "c"): models[2, "c"]})
    with pytest.raises(FedvisError, match="copied whole"):
        save_run(abandoned, path.with_name("abandoned.h5"))


def test_a_compact_copy_keeps_all_else(path, command):
    recorder = Recorder(path, labels=[0, 1], notes={"seed": 3}, higher_is_better={"regret": False})
    recorder.log(0, "all", role="global", weights=(start := first_model()))
    models = train(recorder, start, (1, 2))
    recorder.log(1, "a", logits=[30, 40], values={"dice": [0.5, 1]}, examples=7, site="s", metrics={"m": 1})
    recorder.log(1, "all", on="s", metrics={"accuracy": 0.5})
    recorder.log(2, "b", predictions=[1, 1], parent="a")
    recorder.add_summary("s", b"counts")
    recorder.detach()
    small = path.with_name("small.h5")
    assert "its weights are approximate" in command("compact", path, "-o", small).out
    exact, run = read_run(path), read_run(small)
    assert_near(run, models)
    for name in ("notes", "higher_is_better", "interruption", "epochs"):
        assert getattr(run, name) == getattr(exact, name)
    assert [run.roster(epoch) for epoch in run.epochs] == [exact.roster(epoch) for epoch in run.epochs]
    assert run.values(1, "a", "dice").tolist() == [0.5, 1] and dict(run.received) == {"s": b"counts"}
    assert run.log_odds(1, "a", run.scores(1, "a")).tolist() == [30, 40]
    assert "exists already" in command("compact", path, "-o", small).err
    assert "the run itself" in command("compact", path, "-o", path, "--force").err
    with pytest.raises(FedvisError, match="compact already"):
        save_compact(run, path.with_name("smaller.h5"))
    assert {file.name for file in path.parent.iterdir()} == {"run.h5", "run.h5.parts", "small.h5"}


def test_damaged_frames_are_refused_or_read(path):
    recorder, start = begun(path, labels=LABELS)
    with recorder:
        train(recorder, start, (1, 2, 3))
        recorder.log(2, "a", scores=scores_of(0)[:50], rows=slice(50))
    rng, refused = np.random.default_rng(0), 0
    for trial in range(60):
        with h5py.File(damaged := shutil.copy(path, path.with_name(f"{trial}.h5")), "r+") as file:
            content = file["epochs/2/compact_scores" if trial % 2 else "epochs/2/compact_weights"]
            content[rng.integers(60 if trial % 4 < 2 else len(content))] ^= 1 << rng.integers(8)
        try:
            read_run(damaged).check()
        except FedvisError:
            refused += 1
    assert refused > 30


@pytest.mark.parametrize("forged", ["start", "cost", "shape", "peers"])
def test_a_forged_header_cannot_make_a_reader_loop_or_fill_its_memory(path, forged):
    recorder, start = begun(path)
    with recorder:
        recorder.log(1, "a", weights=moved(start, 1))
    with h5py.File(path, "r+") as file:
        content = file["epochs/1/compact_weights"][:].tobytes()
        body = 16 + int.from_bytes(content[:8], "little")
        header = json.loads(zlib.decompress(content[16:body]))
        header |= {"start": {"start": header["id"]}, "cost": {"cost": 10**6}}.get(forged, {})
        header["peers"] = [header["id"]] * 100 * (forged == "peers")
        header["tensors"]["w"][1] = [10**6, 10**6] if forged == "shape" else [60, 50]
        text = zlib.compress(json.dumps(header).encode())
        content = len(text).to_bytes(8, "little") + content[8:16] + text + content[body:]
        del file["epochs/1/compact_weights"]
        file["epochs/1/compact_weights"] = np.frombuffer(content, np.uint8)
        file["epochs/1/compact_weight_offsets"][1] = len(content)
    with pytest.raises(FedvisError, match="weights are damaged"):
        read_run(path).check()


def forecasts(caplog):
    return [(record.levelname, record.getMessage().split(": ", 1)[1]) for record in caplog.records]


def test_the_size_is_told_once_after_the_first_whole_epoch_and_a_small_run_is_no_warning(path, caplog):
    caplog.set_level(logging.INFO, "fedvis")
    with Recorder(path) as recorder:
        recorder.log(0, "all", role="global", weights=(start := first_model()))
        train(recorder, start, [1])
        assert not caplog.records
        train(recorder, start, [2, 3])
    sizes = "epoch 1 took 49 kB, so 100 epochs would take about 4.9 MB."
    assert forecasts(caplog) == [
        ("INFO", f"{sizes} Recorded with compact=True, which is lossy, it is about 485 kB.")
    ]


@pytest.mark.parametrize("free", [10**12, 10**8])
def test_a_framework_warns_of_a_large_run_with_its_own_number_of_rounds(path, caplog, monkeypatch, free):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: Mock(free=free))
    with Recorder(path) as recorder:
        rounds, model = RoundRecorder(recorder), {"w": np.ones((1000, 250), "f4")}
        rounds.last_round = 2000
        rounds.begin_round(1, lambda: model)
        rounds.record_aggregate(1, lambda: model, None)
    [(level, words)] = forecasts(caplog)
    assert level == "WARNING" and words.startswith(
        "epoch 1 took 1.0 MB, so 2,000 epochs will take about 2.0 GB."
    )
    assert ("Its disk has 100 MB free, enough for 99 more." in words) == (free == 10**8)
