"""A recorder that is interrupted between any two of its lines: by a signal handler, a rival or a backup."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import pytest

from fedvis.errors import FedvisError
from fedvis.progress import listening
from fedvis.run import Recorder, read_run
from fedvis.run.recording import compaction, constraints, log_writer, session
from fedvis.run.recording import recorder as recorder_module
from fedvis.run.storage import lock, saving
from fedvis.run.storage.wal import parts_folder

SIZE = 20_000
LABELS = np.arange(SIZE) % 2
VALUES = {"old": 0.125, "first": 0.25, "second": 0.5, "third": 0.75}
WATCHED = {m.__file__ for m in (compaction, constraints, lock, log_writer, recorder_module, saving, session)}
STRIDE = int(os.environ.get("FEDVIS_INTERRUPT_STRIDE", "7"))  # With 1, every line is tried.
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals, fork or flock")


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def no_locks(monkeypatch):
    """As on Lustre without flock, with each recorder in a process of its own."""

    class Forgetful(dict):
        def __setitem__(self, *_):
            pass

    def unsupported(descriptor):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(lock, "_lock_file", unsupported)
    monkeypatch.setattr(lock, "_locks", Forgetful())


def log(recorder, party, epoch=1):
    value = VALUES[party]
    recorder.log(epoch, party, scores=np.full(SIZE, value), weights=[np.full(SIZE, value)] * 2)
    return party


def parties(path):
    """Those in the run, after checking that each has its own values."""
    run = read_run(path)
    for epoch in run.epochs:
        for party in run.roster(epoch):
            arrays = run.scores(epoch, party.name), *run.weights(epoch, party.name).values()
            assert all((array == VALUES[party.name]).all() for array in arrays)
    return set(run.parties)


@contextmanager
def interrupted(step, action):
    """Call `action` before that line of the recorder's own code. The list stays empty if it never came."""
    lines, came = itertools.count(), []

    def trace(frame, event, _):
        if event == "line" and next(lines) == step:
            came.append(step)
            action()
        return trace if frame.f_code.co_filename in WATCHED else None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield came
    finally:
        sys.settrace(before)


def each_line(tmp_path, trial, stride=STRIDE):
    for step in itertools.count(0, stride):
        (folder := tmp_path / str(step)).mkdir()
        with ThreadPoolExecutor(1) as thread:  # An exception from a trace function can stay "being handled".
            came = thread.submit(trial, folder / "run.h5", step).result()
        if not came:
            assert step > 50
            return
        shutil.rmtree(folder)


@pytest.mark.parametrize("then", ["returns", "exits", "closes", "closes and exits"])
def test_a_signal_handler_may_log_at_any_moment_of_another_call(tmp_path, then):
    def trial(path, step):
        def handler():
            done.add(log(recorder, "second"))
            if "closes" in then:
                recorder.close()
            if "exits" in then:
                sys.exit(143)

        done = set()
        with suppress(SystemExit), Recorder(path, labels=LABELS) as recorder:
            done.add(log(recorder, "old"))
            with suppress(*[FedvisError] * (then == "closes")), interrupted(step, handler) as came:
                done.add(log(recorder, "first"))
            if then == "returns":
                done.add(log(recorder, "third"))
        assert done <= parties(path) <= done | {"first"}
        return came

    each_line(tmp_path, trial, max(STRIDE // 2, 1))


@pytest.mark.parametrize("call", ["log", "close"])
def test_a_signal_handler_during_closing_loses_nothing(tmp_path, call):
    def trial(path, step):
        recorder = Recorder(path, labels=LABELS)
        done = {log(recorder, "old")}
        handler = recorder.close if call == "close" else lambda: done.add(log(recorder, "second"))
        with suppress(*[FedvisError] * (call == "log")), interrupted(step, handler) as came:
            recorder.close()
        assert parties(path) == done
        recorder.close()
        assert (parties(path), read_run(path).finished) == (done, True)
        return came

    each_line(tmp_path, trial)


@posix
def test_a_real_signal_in_the_middle_of_a_write(path, monkeypatch):
    with Recorder(path, labels=LABELS) as recorder:
        signals = iter([signal.SIGUSR1])
        before = signal.signal(signal.SIGUSR1, lambda *_: log(recorder, "second"))
        monkeypatch.setattr(os, "fsync", lambda _: [signal.raise_signal(each) for each in signals])
        log(recorder, "first")
        signal.signal(signal.SIGUSR1, before)
    assert parties(path) == {"first", "second"}


@posix
@pytest.mark.parametrize("closes", [False, True])
def test_a_job_that_a_signal_handler_ends_is_unfinished_whatever_its_exit_code(path, closes):
    def handler(*_):
        if closes:
            recorder.close()
        sys.exit(0)

    before = signal.signal(signal.SIGUSR1, handler)
    with pytest.raises(SystemExit), Recorder(path, labels=LABELS) as recorder:
        signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, before)
    assert read_run(path).interruption == "its job was stopped by a signal"


@pytest.mark.parametrize("earlier", ["nothing", "a finished run", "an unfinished run"])
@pytest.mark.parametrize("rival_closes", [False, True])
def test_without_locks_two_jobs_lose_no_call_that_returned(tmp_path, no_locks, earlier, rival_closes):
    def trial(path, step):
        def job(party, closes):
            with suppress(FedvisError):
                recorder = Recorder(path, labels=LABELS, resume=True)
                done.add(log(recorder, party))
                if closes:
                    recorder.close()

        done = set()
        if earlier != "nothing":
            job("old", closes=earlier == "a finished run")
        with interrupted(step, lambda: job("second", rival_closes)) as came:
            job("first", closes=True)
        assert done <= parties(path)
        job("third", closes=True)
        assert "third" in done and done <= parties(path) and list(path.parent.iterdir()) == [path]
        return came

    each_line(tmp_path, trial, STRIDE if STRIDE == 1 else 2 * STRIDE + 3)


def test_without_locks_the_older_job_is_told(path, no_locks):
    older = Recorder(path, labels=LABELS)
    log(older, "old")
    with Recorder(path, resume=True) as newer:
        for call in (lambda: log(older, "first"), lambda: older.note("a", 1), older.close):
            with pytest.raises(FedvisError, match="taken over by another process"):
                call()
        log(newer, "second")
    assert parties(path) == {"old", "second"}


def resume_elsewhere(path):
    code = "import sys, fedvis; fedvis.Recorder(sys.argv[1], resume=True)"
    return subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True).stderr


@posix
def test_the_lock_outlasts_a_copy_of_the_folder_and_a_forked_worker_does_not_keep_it(path, tmp_path_factory):
    recorder = Recorder(path, labels=LABELS)
    shutil.copytree(path.parent, tmp_path_factory.mktemp("backup"), dirs_exist_ok=True)
    reading, writing = os.pipe()
    if not (worker := os.fork()):
        os.read(reading, 1)
        os._exit(0)
    try:
        assert "is being recorded by another process" in resume_elsewhere(path)
        recorder._session.lock.release()  # as when the job is killed
        assert resume_elsewhere(path) == ""
    finally:
        os.write(writing, b"x")
        os.waitpid(worker, 0)


@pytest.mark.parametrize("order", list(itertools.permutations(["h5", "data", "index"])))
@pytest.mark.parametrize("resumed", [False, True])
def test_a_backup_of_a_live_run_has_every_call_from_before_it_began(path, tmp_path_factory, order, resumed):
    recorder, copy = Recorder(path, labels=LABELS), tmp_path_factory.mktemp("backup") / path.name
    log(recorder, "old", 0)
    recorder = Recorder(path, resume=True) if resumed else recorder
    parts_folder(copy).mkdir()
    for epoch, kind in enumerate(order, 1):
        log(recorder, "first", epoch)
        for file in path.parent.rglob(f"*.{kind}"):
            shutil.copy(file, copy.parent / file.relative_to(path.parent))
    epochs = list(range(min(order.index("data"), order.index("index")) + 2))
    assert (parties(copy), read_run(copy).epochs) == ({"old", "first"}, epochs)
    with Recorder(copy, resume=True) as recorder:
        log(recorder, "second", 9)
    assert (parties(copy), read_run(copy).epochs) == ({"old", "first", "second"}, [*epochs, 9])


@pytest.mark.parametrize("data_first", [False, True])
def test_a_backup_taken_during_closing_is_right_or_refused(path, tmp_path_factory, data_first):
    recorder, copy = Recorder(path, labels=LABELS), tmp_path_factory.mktemp("backup") / path.name
    for epoch in range(6):
        log(recorder, "first", epoch)

    def back_up(label, done, total):
        if done == 1:
            shutil.copytree(path.parent, copy.parent, dirs_exist_ok=True)
        if done == total - 1:
            shutil.copy(
                next(parts_folder(path).glob("*.merged" if data_first else "*.data")), parts_folder(copy)
            )

    with listening(back_up):
        recorder.close()
    if data_first:
        assert (parties(copy), len(read_run(copy).epochs)) == ({"first"}, 6)
    else:
        with pytest.raises(FedvisError, match="cut short"):
            read_run(copy)


@pytest.mark.parametrize("then", ["adds the same", "adds another", "closes"])
def test_a_signal_handler_may_add_a_site_at_any_moment_of_another(tmp_path, then):
    def add(recorder, site):
        recorder.add_site(site, targets=[VALUES[site]] * 2)
        recorder.log(1, f"party {len(done)} at {site}", on=site, predictions=[VALUES[site]] * 2)
        done.append(site)

    def trial(path, step):
        def handler():
            add(recorder, "first" if then == "adds the same" else "second")
            if then == "closes":
                recorder.close()

        done.clear()
        with Recorder(path) as recorder:
            with suppress(*[FedvisError] * (then == "closes")), interrupted(step, handler) as came:
                recorder.add_site("first", targets=[VALUES["first"]] * 2)
            if then != "closes":
                add(recorder, "first")
        run = read_run(path)
        assert set(done) <= set(run.site_names) and run.size == 2 * len(run.site_names)
        for party, site in zip(run.parties, done, strict=True):
            own = run.targets == VALUES[site]
            np.testing.assert_array_equal(run.scores(1, party), np.where(own, VALUES[site], np.nan))
        return came

    done = []
    each_line(tmp_path, trial)


def test_a_crash_at_any_moment_of_closing_a_run_that_gained_a_site_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "BLOCK", 64)  # The log is then truncated after every array.

    def trial(path, step):
        shutil.copy(tmp_path / "finished.h5", path)
        recorder = Recorder(path, resume=True)
        recorder.add_site("south", targets=[3])
        recorder.log(2, "federated", on="south", predictions=[7], values={"gap": [8]})
        with suppress(SystemExit), interrupted(step, sys.exit) as came:
            recorder.close()
        recorder.detach()
        for _ in ("as it was left", "resumed and closed"):
            run = read_run(path)
            arrays = run.targets, run.scores(1, "federated"), run.values(2, "federated", "gap")
            np.testing.assert_array_equal(arrays, [[1, 2, 3], [5, 6, np.nan], [np.nan, np.nan, 8]])
            Recorder(path, resume=True).close()
        return came

    with Recorder(tmp_path / "finished.h5", targets=[1, 2]) as earlier:
        earlier.log(1, "federated", predictions=[5, 6])
    each_line(tmp_path, trial, STRIDE**2)
