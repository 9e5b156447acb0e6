"""Every feature on every kind of run: small, of the usual size, and ten times that.

`FEDVIS_BENCHMARK_KINDS` names the kinds to time, with commas between. By default they all are.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import expit

from fedvis.run import Recorder
from scripts.benchmarks._features import HEADING, tables
from tests.sites import POLICIES, release_anew, site_run
from tests.task_runs import task_run

EPOCHS = 10


def pooled(folder: Path, size: int, kind: str, **options: bool) -> list[Path]:
    return [task_run(folder / "run.h5", kind, size, EPOCHS, **options).path]


def own_test_sets(folder: Path, sites: int) -> list[Path]:
    """Each site scores the global model and its personal one on its own 2,000 instances."""
    rng = np.random.default_rng(0)
    with Recorder(folder / "run.h5") as recorder:
        labels = {f"site {index}": rng.integers(0, 2, 2_000) for index in range(sites)}
        for site, own in labels.items():
            recorder.add_site(site, labels=own, columns={"age": rng.integers(20, 90, len(own))})
        for epoch in range(1, EPOCHS + 1):
            for site, own in labels.items():
                shared, personal = expit(epoch / 5 * (2 * own - 1) + rng.normal(size=(2, len(own))))
                recorder.log(epoch, "federated", role="global", on=site, scores=shared)
                recorder.log(epoch, f"{site} personal", role="personal", site=site, on=site, scores=personal)
    return [folder / "run.h5"]


def private_summaries(folder: Path, sites: int) -> list[Path]:
    def summary(index: int) -> Path:
        run = site_run(folder / "site.h5", site := f"site {index}", 2_000, index, epochs=EPOCHS)
        return release_anew(run, site, POLICIES["binary"], folder / f"{site}.counts")

    return list(map(summary, range(sites)))


def logged_metrics(folder: Path, sites: int) -> list[Path]:
    """A table with each site's accuracy and loss in each of 200 rounds."""
    rng = np.random.default_rng(0)
    lines = ["round,site,accuracy,loss,examples"]
    for epoch, site in np.ndindex(200, sites):
        error = 0.1 + 0.4 * np.exp(-epoch / 40) + 0.02 * rng.random()
        lines.append(f"{epoch + 1},site {site},{1 - error:.4f},{2 * error:.4f},500")
    (folder / "log.csv").write_text("\n".join(lines))
    return [folder / "log.csv"]


def sweep(folder: Path, runs: int) -> list[Path]:
    """Five seeds of each method, each a run of 10,000 instances and four parties."""
    rng = np.random.default_rng(0)
    labels, parties = rng.integers(0, 2, 10_000), ["north", "south", "west", "federated"]
    (folder / "sweep").mkdir()
    for method, seed in np.ndindex(runs // 5, 5):
        notes = {"settings": {"method": f"method {method}", "seed": seed}}
        with Recorder(folder / "sweep" / f"{method}-{seed}.h5", labels=labels, notes=notes) as recorder:
            for epoch in range(1, EPOCHS + 1):
                margin = (epoch / 8 + method / 100) * (2 * labels - 1) + rng.normal(size=(4, len(labels)))
                recorder.log_epoch(epoch, parties, expit(margin), roles=["local"] * 3 + ["global"])
    return [folder / "sweep"]


_INSTANCES, _SITES = (2_000, 100_000, 1_000_000), (4, 20, 200)
KINDS = {
    "regression": (partial(pooled, kind="regression"), _INSTANCES),
    "multi-label": (partial(pooled, kind="multilabel"), _INSTANCES),
    "weighted groups": (partial(pooled, kind="values", groups=True, weights=True), _INSTANCES),
    "own test sets": (own_test_sets, _SITES),
    "private summaries": (private_summaries, _SITES),
    "logged metrics": (logged_metrics, _SITES),
    "sweep": (sweep, (10, 30, 300)),
}
COLUMNS = [HEADING, "small", "usual", "ten times that"]


def rows() -> Iterator[list[str]]:
    names = os.environ.get("FEDVIS_BENCHMARK_KINDS", ",".join(KINDS)).split(",")
    shapes = {
        name: [lambda folder, make=make, size=size: make(folder, size) for size in sizes]
        for name, (make, sizes) in KINDS.items()
        if name in names
    }
    return tables(partial(pooled, size=500, kind="binary"), shapes)
