"""One epoch's work on a million instances, beside faiss, datashader, scikit-learn and numpy."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import fedvis
from fedvis.panels.clustering import CLUSTERS, DETAILS, LINES, OVERLAP, PORTRAIT, TABLE
from fedvis.panels.panel import Panel
from fedvis.queries.cache import CACHE
from fedvis.run import Recorder, Run
from fedvis.view.selection import ScoreRange
from fedvis.view.state import ViewState
from scripts.benchmarks import _peers as peers
from scripts.benchmarks._inputs import MILLION, Row, large_run, milliseconds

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
    turns = [
        (step(run), milliseconds(lambda e: peers.step(run, e, K, cells), [epoch]))
        for epoch in run.epochs[1:4]
    ]
    ours, theirs = np.median(turns, axis=0).tolist()
    yield f"the first of three rounds of steps, {kind}", f"{turns[0][0]:.0f} ms", "", True
    yield (
        f"an uncached step, {kind}",
        f"{ours:.0f} ms; the chain {theirs:,.0f} ms: {theirs / ours:.0f} times faster",
        "50 times faster",
        theirs >= 50 * ours,
    )
    points = [peers.vectors(run, peers.read(run, epoch)) for epoch in run.epochs[1:]]
    alone = milliseconds(lambda each: peers.faiss_clusters(each, K), points)
    yield (
        f"the same beside faiss's k-means alone, {kind}",
        f"faiss {alone:.0f} ms: {ours / alone:.2f} times",
        "at most 2.5 times",
        ours <= 2.5 * alone,
    )
    ours, full = step(run), step(run, (*OVERVIEW, DETAILS, TABLE))
    yield (
        f"with all details and a table page, {kind}",
        f"{full:.0f} ms: {full / ours:.2f} steps",
        "at most 2 steps",
        full <= 2 * ours,
    )
    state = ViewState(run.epochs[-1], k=K)

    def brush(low: float) -> None:
        brushed = state.with_clause("lines", ScoreRange(run.parties[1], low, 1, state.epoch))
        for panel in (CLUSTERS, LINES):
            panel.scene(run, brushed, 540, 300)

    took = milliseconds(brush, np.linspace(0.02, 0.9, 15).tolist())
    yield (
        f"a brush, to counts and picture, {kind}",
        f"{took:.0f} ms: {took / ours:.2f} steps",
        "at most 0.5 steps",
        took <= ours / 2,
    )


def clusters(run: Run, kind: str) -> Iterator[Row]:
    def points(epoch: int) -> np.ndarray:
        return peers.vectors(run, peers.read(run, epoch))

    for k in (3, 6, 12):
        ours, theirs = uncached(run, lambda epoch, k=k: fedvis.cluster(run, epoch, k)), {}
        faiss = milliseconds(lambda epoch, k=k: peers.faiss_clusters(points(epoch), k), run.epochs[1:])
        scikit = milliseconds(
            lambda e, k=k, into=theirs: into.update({e: peers.scikit_inertia(points(e), k)}), run.epochs[1:4]
        )
        fits = {epoch: fedvis.cluster(run, epoch, k) for epoch in theirs}
        worst = max(
            ((points(e) - fit.centres[fit.members]) ** 2).sum(dtype=float) / theirs[e]
            for e, fit in fits.items()
        )
        measured = f"{ours:.0f} ms: {scikit / ours:.0f} times scikit-learn, "
        measured += f"{faiss / ours:.1f} times faiss; inertia {worst:.3f}"
        met = scikit >= 10 * ours and faiss >= 2 * ours and worst <= 1.02
        yield f"`cluster`, k = {k}, {kind}", measured, "10 times, 2 times; 1.02", met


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
    return (
        "a distant group of 0.1%",
        f"has its own cluster at {found} of the 10 k from 3 to 12",
        "at all",
        found == 10,
    )


def overlaps(run: Run) -> Iterator[Row]:
    work = f"`overlap`, {len(run.parties)} parties"
    ours = uncached(run, lambda epoch: fedvis.overlap(run, epoch))
    theirs = milliseconds(lambda epoch: peers.overlap(run, peers.read(run, epoch)), run.epochs[1:])
    yield f"{work}, both with the read", f"{ours:.1f} ms: {theirs / ours:.1f} times faster", "", True
    scores, thresholds = peers.read(run, run.epochs[-1]), np.linspace(0.3, 0.49, 7).tolist()
    ours = milliseconds(lambda threshold: fedvis.overlap(run, threshold=threshold), thresholds)
    theirs = milliseconds(lambda _: peers.overlap(run, scores), range(5))
    yield (
        f"{work}, scores in memory",
        f"{ours:.1f} ms: {theirs / ours:.1f} times faster",
        "10 times faster",
        theirs >= 10 * ours,
    )


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for kind in ("real", "synthetic"):
            run = large_run(folder / f"{kind}.h5", MILLION, kind == "real")
            yield from steps(run, kind)
            yield from clusters(run, kind)
        yield rare_group(folder)
        yield from overlaps(run)
        yield from overlaps(large_run(folder / "fifty.h5", MILLION, True, parties=50, epochs=4))
