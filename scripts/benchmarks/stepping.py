"""One epoch's work on a million instances, beside faiss, datashader, scikit-learn and numpy."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import fedvis
from fedvis.evaluation.cache import CACHE
from fedvis.features.clusters.panels import CLUSTERS, PORTRAIT
from fedvis.features.instance_table.panels import TABLE
from fedvis.features.overlap.panels import OVERLAP
from fedvis.features.panel import Panel
from fedvis.features.parallel_coordinates.panels import DETAILS, LINES
from fedvis.run import Recorder, Run
from fedvis.view.selection import ScoreRange
from fedvis.view.state import ViewState
from scripts.benchmarks import _peers as peers
from scripts.benchmarks._inputs import MILLION, large_run
from scripts.benchmarks._measuring import Row, milliseconds, once

K = 4
OVERVIEW = OVERLAP, CLUSTERS, LINES, PORTRAIT


def uncached(run: Run, work: Callable[[int], object]) -> float:
    """The first epoch warms up what belongs to the whole run. Each of the others is then met once."""
    CACHE.forget()
    work(run.epochs[0])
    return milliseconds(work, run.epochs[1:])


def step(run: Run, panels: tuple[Panel, ...] = OVERVIEW) -> float:
    return uncached(
        run, lambda epoch: [panel.scene(run, ViewState(epoch, k=K), 540, 300) for panel in panels]
    )


def steps(run: Run, kind: str) -> Iterator[Row]:
    cells = peers.character_cells(run)
    peers.lines(np.zeros((9, 6), np.float32), np.arange(9) % K)  # datashader compiles
    turns = [(step(run), once(peers.step, run, epoch, K, cells)) for epoch in run.epochs[1:4]]
    ours, theirs = np.median(turns, axis=0).tolist()
    yield Row(f"the first of three rounds of steps, {kind}", f"{turns[0][0]:.0f} ms")
    measured = f"{ours:.0f} ms; the chain {theirs:,.0f} ms: {theirs / ours:.0f} times faster"
    yield Row(f"an uncached step, {kind}", measured, "100 times faster", theirs >= 100 * ours)

    points = [peers.vectors(run, peers.read(run, epoch)) for epoch in run.epochs[1:]]
    alone = milliseconds(lambda each: peers.faiss_clusters(each, K), points)
    work, measured = (
        "the same beside faiss's k-means alone",
        f"faiss {alone:.0f} ms: {ours / alone:.2f} times",
    )
    yield Row(f"{work}, {kind}", measured, "at most as long", ours <= alone)

    ours, full = step(run), step(run, (*OVERVIEW, DETAILS, TABLE))
    measured = f"{full:.0f} ms: {full / ours:.2f} steps"
    yield Row(f"with all details and a table page, {kind}", measured, "at most 2 steps", full <= 2 * ours)

    took = milliseconds(partial(brush, run), np.linspace(0.02, 0.9, 15).tolist())
    measured = f"{took:.1f} ms: {took / ours:.2f} steps"
    yield Row(f"a brush, to counts and picture, {kind}", measured, "at most a third", took <= ours / 3)


def brush(run: Run, low: float) -> None:
    epoch = run.epochs[-1]
    brushed = ViewState(epoch, k=K).with_clause("lines", ScoreRange(run.parties[1], low, 1, epoch))
    for panel in (CLUSTERS, LINES):
        panel.scene(run, brushed, 540, 300)


def clusters(run: Run, k: int, kind: str) -> Row:
    inertias = {}

    def points(epoch: int) -> np.ndarray:
        return peers.vectors(run, peers.read(run, epoch))

    def scikit_learn(epoch: int) -> None:
        inertias[epoch] = peers.scikit_inertia(points(epoch), k)

    def inertia(epoch: int) -> float:
        fit = fedvis.cluster(run, epoch, k)
        return ((points(epoch) - fit.centres[fit.members]) ** 2).sum(dtype=float)

    ours = uncached(run, lambda epoch: fedvis.cluster(run, epoch, k))
    faiss = milliseconds(lambda epoch: peers.faiss_clusters(points(epoch), k), run.epochs[1:])
    scikit = milliseconds(scikit_learn, run.epochs[1:4])
    worst = max(inertia(epoch) / theirs for epoch, theirs in inertias.items())
    measured = f"{ours:.0f} ms: {scikit / ours:.0f} times scikit-learn, "
    measured += f"{faiss / ours:.1f} times faiss; inertia {worst:.3f}"
    met = scikit >= 10 * ours and faiss >= 2 * ours and worst <= 1.02
    return Row(f"`cluster`, k = {k}, {kind}", measured, "10 times, 2 times; 1.02", met)


def rare_group(folder: Path) -> Row:
    random, found = np.random.default_rng(7), 0
    labels, rare = random.random(MILLION) < 0.2, random.choice(MILLION, MILLION // 1_000, replace=False)
    labels[rare] = False
    with Recorder(folder / "rare.h5", labels=labels) as recorder:
        for party in range(5):
            scores = np.abs(labels - np.abs(random.normal(0, 0.03, MILLION)))
            scores[rare] = 1 - scores[rare]
            recorder.log(1, str(party), scores=scores)
    run = fedvis.open_run(folder / "rare.h5")
    for k in range(3, 13):
        members = fedvis.cluster(run, 1, k).members
        found += set(np.flatnonzero(np.isin(members, members[rare]))) == set(rare)
    measured = f"has its own cluster at {found} of the 10 k from 3 to 12"
    return Row("a distant group of 0.1%", measured, "at all", found == 10)


def overlaps(run: Run) -> Iterator[Row]:
    work = f"`overlap`, {len(run.parties)} parties"
    ours = uncached(run, lambda epoch: fedvis.overlap(run, epoch))
    theirs = milliseconds(lambda epoch: peers.overlap(run, peers.read(run, epoch)), run.epochs[1:])
    yield Row(f"{work}, both with the read", f"{ours:.1f} ms: {theirs / ours:.1f} times faster")
    scores, thresholds = peers.read(run, run.epochs[-1]), np.linspace(0.3, 0.49, 7).tolist()
    ours = milliseconds(lambda threshold: fedvis.overlap(run, threshold=threshold), thresholds)
    theirs = milliseconds(lambda _: peers.overlap(run, scores), range(5))
    measured = f"{ours:.1f} ms: {theirs / ours:.1f} times faster"
    yield Row(f"{work}, scores in memory", measured, "10 times faster", theirs >= 10 * ours)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for kind in ("real", "synthetic"):
            run = large_run(folder / f"{kind}.h5", MILLION, kind == "real")
            yield from steps(run, kind)
            yield from (clusters(run, k, kind) for k in (3, 6, 12))
        yield rare_group(folder)
        yield from overlaps(run)
        yield from overlaps(large_run(folder / "fifty.h5", MILLION, True, parties=50, epochs=4))
