"""The trials. Each takes a scratch file, the folder of data and the seeds, and yields the rows of a table."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedvis.features.findings.compute import findings
from fedvis.features.findings.finding import Finding
from fedvis.run import Recorder, Run, read_run
from fedvis.run.metrics import by_class
from scripts.findings.federations import Federation

Rows = Iterator[tuple[str, ...]]
_EVEN = 1e6  # a Dirichlet concentration at which all sites are alike
_SETS = "mnist", "fashion_mnist", "nsl-kdd"
_MORE_SETS = "digits", "fashion_mnist mod 2", "fashion_mnist mod 3", "domains", "breast cancer"
_UNSEEN = "fashion_mnist class 6", "mnist class 3", "mnist mod 4"  # These tasks guided no choice.


def by_kind(run: Run) -> dict[str, Finding]:
    result = findings(run)
    return {finding.kind: finding for finding in reversed((*result.findings, *result.further))}


def calibrated(run: Run, path: Path, seed: int) -> Run:
    """The last global model, with labels that are drawn from its own scores."""
    scores = run.scores(run.epochs[-1], "federated")
    draws = np.random.default_rng(seed).random((run.size, 1))
    labels = (draws > by_class(scores).cumsum(axis=1)[:, :-1]).sum(axis=1)
    sites = np.array(run.site_names)[run.column("site").values]
    with Recorder(
        path, labels=labels, classes=run.classes, columns={"site": sites}, overwrite=True
    ) as recorder:
        recorder.log(1, "federated", role="global", scores=scores)
    return read_run(path)


def false_alarms(path: Path, folder: Path, seeds: range) -> Rows:
    """Count only the kinds that cannot be true of a federation. Its worst class, for one, is real."""
    always = "worst-slice", "label-errors"
    clean = {
        "even sites, 60% take part": (
            Federation("", alpha=_EVEN, participation=0.6, standalone=True),
            (*always, "averaging-loss", "worst-site", "site-loses", "forgotten-class"),
        ),
        "label skew 0.3": (Federation("", alpha=0.3), (*always, "averaging-loss")),
    }
    yield "federation", "runs", "with a false finding", "by kind"
    for name, (federation, impossible) in clean.items():
        runs = (
            replace(federation, data=data, seed=seed).record(path, folder) for data in _SETS for seed in seeds
        )
        yield _tally(name, [_impossible(by_kind(run), impossible) for run in runs])
    hospitals = (Federation("heart", seed, epochs=20).record(path, folder) for seed in seeds)
    yield _tally(
        "four hospitals", [_impossible(by_kind(run), (*always, "averaging-loss")) for run in hospitals]
    )
    redrawn = (
        calibrated(Federation(data, seed, alpha=0.5).record(path, folder), path.with_stem("redrawn"), seed)
        for data in (*_SETS, "heart")
        for seed in seeds
    )
    yield _tally(
        "labels drawn from the scores",
        [set(by_kind(run)) & {"calibration", "label-errors"} for run in redrawn],
    )


def _impossible(kinds: dict[str, Finding], impossible: tuple[str, ...]) -> set[str]:
    """A slice is false if it rests on a column that was drawn at random."""
    conditions = kinds["worst-slice"].evidence.conditions if "worst-slice" in kinds else ()
    is_real = not {by for by, _ in conditions} & {"batch", "hour"}
    return (set(kinds) & set(impossible)) - ({"worst-slice"} if is_real else set())


def _tally(name: str, false: list[set[str]]) -> tuple[str, ...]:
    kinds = Counter(kind for each in false for kind in each)
    return name, str(len(false)), str(sum(map(bool, false))), ", ".join(f"{k} {n}" for k, n in kinds.items())


def real_effects(path: Path, folder: Path, seeds: range) -> Rows:
    effects: dict[str, tuple[Federation, str, Callable[[Finding], bool]]] = {
        "two of ten parties hold a class, and three take part": (
            Federation("mnist", parties=10, alpha=1, holders=2, participation=0.3, epochs=20),
            "forgotten-class",
            lambda finding: "0" in (finding.evidence.class_, *finding.evidence.also),
        ),
        "one site's scanner mirrors its images": (
            Federation("mnist", alpha=1, known="scanner"),
            "averaging-loss",
            lambda finding: finding.evidence.slice == "mirrored",
        ),
        "nearly all of one hospital's patients are ill": (
            Federation("heart", epochs=20),
            "calibration",
            lambda finding: "switzerland" in (finding.evidence.site, *finding.evidence.other_sites),
        ),
    }
    yield "effect", "finding", "runs", "found"
    for name, (federation, kind, is_right) in effects.items():
        results = (findings(replace(federation, seed=seed).record(path, folder)) for seed in seeds)
        hits = sum(
            any(f.kind == kind and is_right(f) for f in (*each.findings, *each.further)) for each in results
        )
        yield name, kind, str(len(seeds)), str(hits)


def label_errors(path: Path, folder: Path, seeds: range) -> Rows:
    """cleanlab gets the global model's scores, and its default settings."""
    from cleanlab.filter import find_label_issues

    yield (
        "data",
        "wrong labels",
        "fedvis: recall, precision",
        "cleanlab: recall, precision",
        "runs as good in both",
    )
    settings = [
        (alpha, share, pairs)
        for alpha in (100, 0.3)
        for share, pairs in ((0.01, 0), (0.03, 0), (0.03, 1), (0.1, 0))
    ]
    for data in (*_SETS, *_MORE_SETS, *_UNSEEN):
        rows = []
        for seed, (alpha, share, pairs) in zip(seeds, settings * len(seeds), strict=False):
            run = Federation(data, seed, alpha=alpha, epochs=20, mislabelled=share, pairs=pairs).record(
                path, folder
            )
            wrong, finding = run.notes["mislabelled"], by_kind(run).get("label-errors")
            theirs = find_label_issues(
                run.labels.astype(int), by_class(run.scores(20, "federated")), n_jobs=1
            )
            flagged = finding.evidence.rows if finding else [], np.flatnonzero(theirs)
            rows.append([(np.isin(each, wrong).sum(), len(wrong), len(each)) for each in flagged])
        counts = np.array(rows)  # (runs, tools, 3)
        shares, total = counts[..., :1] / np.maximum(counts[..., 1:], 1), counts.sum(axis=0)
        tools = (f"{hits / wrong:.1%}, {hits / max(flagged, 1):.1%}" for hits, wrong, flagged in total)
        yield (
            data,
            f"{total[0, 1]:,}",
            *tools,
            f"{(shares[:, 0] >= shares[:, 1]).all(axis=1).sum()} of {len(rows)}",
        )


TRIALS = {"false-alarms": false_alarms, "real-effects": real_effects, "label-errors": label_errors}
