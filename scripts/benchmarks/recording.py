"""Writing and reading runs, beside numpy and plain h5py doing the least that the same work takes."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

import h5py
import numpy as np

from fedvis.run import Recorder, Texts, read_run

Row = tuple[str, str, str, bool]
MILLION = 1_000_000


def race(
    work: str, ours: Callable[[], object], peer: str, theirs: Callable[[], object], most: float, repeats: int
) -> Row:
    """Time the two in turns, and compare their medians."""
    seconds = np.empty((repeats, 2))
    for repeat, side in np.ndindex(seconds.shape):
        started = time.perf_counter()
        (ours, theirs)[side]()
        seconds[repeat, side] = time.perf_counter() - started
    mine, other = 1000 * np.median(seconds, axis=0)
    figures = f"{mine:,.1f} ms; {peer} {other:,.1f} ms; {mine / other:.2f} times"
    return work, figures, f"at most {most} times", bool(mine <= most * other)


def logging(folder: Path, random: np.random.Generator) -> Iterator[Row]:
    epochs = count()

    def save(array: np.ndarray) -> None:
        with (folder / f"{next(epochs)}.npy").open("wb") as file:
            np.save(file, array)
            file.flush()
            os.fsync(file.fileno())

    def compared(work: str, array: np.ndarray, repeats: int, **given: object) -> Row:
        return race(
            work,
            lambda: recorder.log(next(epochs), "north", **given),
            "numpy.save and fsync",
            lambda: save(array),
            2,
            repeats,
        )

    with Recorder(folder / "logged.h5", labels=random.integers(2, size=MILLION)) as recorder:
        for dtype in (np.float32, np.float64):
            scores = random.random(MILLION, dtype)
            yield compared(f"log 1M {scores.dtype} scores", scores, 61, scores=scores)
        weights = random.random((110, 100_000), np.float32)
        yield compared("log 11M weights", weights, 5, weights=list(weights))


def reading(folder: Path, random: np.random.Generator) -> Iterator[Row]:
    path = folder / "large.h5"
    lengths = np.where(random.random(MILLION) < 1e-4, 253, random.integers(8, 30, MILLION))
    text = Texts(random.integers(97, 123, lengths.sum(), np.uint8), np.concatenate([[0], lengths.cumsum()]))
    with Recorder(path, labels=random.integers(2, size=MILLION), text=text) as recorder:
        recorder.log_epoch(1, list("abcde"), random.random((5, MILLION), np.float32))

    def plain(name: str) -> object:
        with h5py.File(path) as file:
            return file[name][:]

    run = read_run(path)
    yield race(
        "read and check an epoch, 1M by 5",
        lambda: run.epoch_scores(1),
        "h5py, unchecked",
        lambda: plain("epochs/1/scores"),
        1.5,
        21,
    )
    yield race(
        "open a run and read 1M texts",
        lambda: read_run(path).text,
        "h5py",
        lambda: plain("instances/text"),
        0.25,
        3,
    )
    with h5py.File(path, "r+") as file:
        del file["packed"]
    yield race(
        "the same without the packed form",
        lambda: read_run(path).text,
        "h5py",
        lambda: plain("instances/text"),
        1,
        3,
    )


def opening(folder: Path, random: np.random.Generator) -> Iterator[Row]:
    path = folder / "wide.h5"
    with Recorder(path, labels=random.integers(2, size=20)) as recorder:
        for epoch in range(500):
            recorder.log_epoch(
                epoch, [f"party {i}" for i in range(200)], random.random((200, 20), np.float32)
            )

    def plain() -> object:
        with h5py.File(path) as file:
            epochs = file["epochs"].values()
            return [(e["parties"].asstr()[:], e["roles"].asstr()[:], e["scores"].shape) for e in epochs]

    yield race("open 500 epochs of 200 parties", lambda: read_run(path), "h5py, unchecked", plain, 1.5, 3)


def importing() -> Row:
    def python(code: str) -> Callable[[], object]:
        return lambda: subprocess.run([sys.executable, "-c", code], check=True)

    return race(
        "from fedvis import Recorder",
        python("from fedvis import Recorder"),
        "numpy and h5py",
        python("import numpy, h5py"),
        2,
        5,
    )


def rows() -> Iterator[Row]:
    for part in (logging, reading, opening):
        with tempfile.TemporaryDirectory() as folder:
            yield from part(Path(folder), np.random.default_rng(0))
    yield importing()


if __name__ == "__main__":
    for work, figures, target, met in rows():
        print(f"{work}: {figures} ({target}: {'met' if met else 'missed'})", flush=True)
