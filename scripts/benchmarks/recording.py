"""Writing and reading runs, beside numpy and plain h5py doing the least that the same work takes."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from fedvis.run import Recorder, Run, Texts, read_run
from fedvis.run.storage.wal import parts_folder
from scripts.benchmarks._inputs import MILLION
from scripts.benchmarks._measuring import Row, Work, in_turns, python

Results = dict[str, Any]  # arguments of `Recorder.log`
_ROUND = ("size", "MB"), ("a call", "ms"), ("reading it", "ms")


def race(work: str, ours: Work, peer: str, theirs: Work, most: float, repeats: int) -> Row:
    mine, other = in_turns(ours, theirs, repeats=repeats)
    figures = f"{mine:,.1f} ms; {peer} {other:,.1f} ms; {mine / other:.2f} times"
    return Row(work, figures, f"at most {most} times", mine <= most * other)


def logging(folder: Path, random: np.random.Generator) -> Iterator[Row]:
    epochs = count()

    def save(array: np.ndarray) -> None:
        with (folder / f"{next(epochs)}.npy").open("wb") as file:
            np.save(file, array)
            file.flush()
            os.fsync(file.fileno())

    def compared(work: str, array: np.ndarray, repeats: int, **arguments: object) -> Row:
        def log() -> None:
            recorder.log(next(epochs), "north", **arguments)

        return race(work, log, "numpy.save and fsync", partial(save, array), 2, repeats)

    with Recorder(folder / "logged.h5", labels=random.integers(2, size=MILLION)) as recorder:
        for dtype in (np.float32, np.float64):
            scores = random.random(MILLION, dtype)
            yield compared(f"log 1M {scores.dtype} scores", scores, 61, scores=scores)
        weights = random.random((110, 100_000), np.float32)
        yield compared("log 11M weights", weights, 5, weights=list(weights))


def compacting(folder: Path, random: np.random.Generator) -> Iterator[Row]:
    """Log a round of ten parties and their average, exactly and compactly, and read it back."""
    start = random.standard_normal((20, 550, 1000), np.float32)
    logits = 3 * random.standard_normal((50_000, 1000), np.float32)
    scores = np.exp(logits, out=logits) / logits.sum(axis=1, keepdims=True)

    def weights() -> Results:
        return {"weights": list(start + 0.01 * random.standard_normal(start.shape, np.float32))}

    def read_weights(run: Run) -> object:
        return [[tensor.size for tensor in run.weights(1, party).values()] for party in run.parties]

    cases = {
        "11M weights": (weights, read_weights),
        "50,000 by 1,000 scores": (lambda: {"scores": scores}, lambda run: run.epoch_scores(1)),
    }
    for work, (results, read) in cases.items():
        exact, compact = (_round(folder / "run.h5", results, read, compact) for compact in (False, True))
        figures = "; ".join(
            f"{name} {ours:,.0f} {unit}, {ours / theirs:.2g} times the exact"
            for (name, unit), ours, theirs in zip(_ROUND, compact, exact, strict=True)
        )
        yield Row(f"a compact round of {work}", figures, "a tenth of the size", compact[0] <= exact[0] / 10)


def _round(
    path: Path, results: Callable[[], Results], read: Callable[[Run], object], compact: bool
) -> list[float]:
    def size() -> int:
        return sum(file.stat().st_size for file in parts_folder(path).iterdir())

    recorder = Recorder(path, labels=np.arange(50_000) % 1000, compact=compact, overwrite=True)
    recorder.log(0, "federated", role="global", **results())
    before, logging = size(), 0.0
    for party in (*"abcdefghij", "federated"):
        arguments, began = results(), time.perf_counter()
        recorder.log(1, party, role="global" if party == "federated" else "local", **arguments)
        logging += time.perf_counter() - began
    began = time.perf_counter()
    read(read_run(path))
    recorder.detach()
    return [(size() - before) / 1e6, 1000 * logging / 11, 1000 * (time.perf_counter() - began)]


def reading(folder: Path, random: np.random.Generator) -> Iterator[Row]:
    path = folder / "large.h5"
    lengths = np.where(random.random(MILLION) < 1e-4, 253, random.integers(8, 30, MILLION))
    text = Texts(random.integers(97, 123, lengths.sum(), np.uint8), np.concatenate([[0], lengths.cumsum()]))
    with Recorder(path, labels=random.integers(2, size=MILLION), text=text) as recorder:
        recorder.log_epoch(1, list("abcde"), random.random((5, MILLION), np.float32))

    def plain(name: str) -> object:
        with h5py.File(path) as file:
            return file[name][:]

    def texts() -> Texts:
        return read_run(path).text

    scores, plain_scores = partial(read_run(path).epoch_scores, 1), partial(plain, "epochs/1/scores")
    yield race("read and check an epoch, 1M by 5", scores, "h5py, unchecked", plain_scores, 1.5, 21)
    yield race("open a run and read 1M texts", texts, "h5py", partial(plain, "instances/text"), 0.25, 3)
    with h5py.File(path, "r+") as file:
        del file["packed"]
    yield race("the same without the packed form", texts, "h5py", partial(plain, "instances/text"), 1, 3)


def opening(folder: Path, random: np.random.Generator) -> Iterator[Row]:
    path = folder / "wide.h5"
    with Recorder(path, labels=random.integers(2, size=20)) as recorder:
        parties = [f"party {number}" for number in range(200)]
        for epoch in range(500):
            recorder.log_epoch(epoch, parties, random.random((200, 20), np.float32))

    def plain() -> object:
        with h5py.File(path) as file:
            epochs = file["epochs"].values()
            return [(e["parties"].asstr()[:], e["roles"].asstr()[:], e["scores"].shape) for e in epochs]

    yield race("open 500 epochs of 200 parties", lambda: read_run(path), "h5py, unchecked", plain, 1.5, 3)


def rows() -> Iterator[Row]:
    for part in (logging, compacting, reading, opening):
        with tempfile.TemporaryDirectory() as folder:
            yield from part(Path(folder), np.random.default_rng(0))
    line = "from fedvis import Recorder"
    yield race(line, python("-c", line), "numpy and h5py", python("-c", "import numpy, h5py"), 2, 5)
