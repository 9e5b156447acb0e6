from __future__ import annotations

from typing import TYPE_CHECKING

from fedvis.cli.sources import takes_run
from fedvis.cli.terminal import AsJson, Epoch, print_json, print_table, printable
from fedvis.cli.views import Positive, Threshold, chosen_view

if TYPE_CHECKING:
    from fedvis.queries.performance import Performance
    from fedvis.run import Run


@takes_run
def command(
    run: Run,
    epoch: Epoch = None,
    threshold: Threshold = None,
    positive: Positive = None,
    as_json: AsJson = False,
) -> None:
    """Say what a run holds, and how each party does."""
    from fedvis.queries.performance import performance
    from fedvis.queries.scores import two_sided
    from fedvis.view.state import PartyOrder

    state = chosen_view(run, epoch=epoch, threshold=threshold, positive=positive)
    names = ("accuracy", "fpr", "fnr") if two_sided(run, state.positive) else ("accuracy",)
    results = [performance(run, name, threshold=state.threshold, positive=state.positive) for name in names]
    if as_json:
        _print_json(run, results)
    else:
        _print_contents(run)
        if run.epochs:
            _print_parties(run, state.epoch, results, state.lineup.order is PartyOrder.ACCURACY)


def _print_json(run: Run, results: list[Performance]) -> None:
    from fedvis.queries.federation import reconstruction
    from fedvis.queries.performance import logged_metrics, simulated
    from fedvis.queries.scores import evaluated

    def by_epoch(result: Performance) -> dict[int, dict[str, float]]:
        rows = zip(run.epochs, result.values.tolist(), strict=True)
        return {epoch: dict(zip(run.parties, row, strict=True)) for epoch, row in rows}

    rosters = {epoch: run.roster(epoch) for epoch in run.epochs}
    print_json(
        {
            "instances": evaluated(run),
            "classes": run.classes,
            "epochs": run.epochs,
            "parties": run.parties,
            "roles": {name: run.party(name).role for name in run.parties},
            "finished": run.finished,
            "threshold": results[0].threshold,
            "metrics": {result.metric: by_epoch(result) for result in results},
            "reconstruction": reconstruction(run) or None,
            "simulated": [name for name in logged_metrics(run) if simulated(run, name)],
            "logged": {
                epoch: logged
                for epoch, roster in rosters.items()
                if (logged := {p.name: p.metrics for p in roster if p.metrics})
            },
        }
    )


def _print_contents(run: Run) -> None:
    import numpy as np

    from fedvis.queries.federation import reconstruction
    from fedvis.queries.scores import evaluated
    from fedvis.view.words import counted

    sizes = (
        counted(evaluated(run), "instance"),
        counted(len(run.parties), "party", "parties"),
        counted(len(run.epochs), "epoch"),
    )
    span = f" ({run.epochs[0]} to {run.epochs[-1]})" if len(run.epochs) > 1 else ""
    lines = [f"{run.name}: {', '.join(sizes)}{span}"]
    if remark := reconstruction(run):
        lines.append(remark)
    if not run.finished:
        lines.append("Unfinished: it is still being recorded, or its training was stopped.")
    if run.size:
        unknown, *counts = np.bincount(run.labels + 1, minlength=len(run.classes) + 1).tolist()
        classes = [f"{name} {count:,}" for name, count in zip(run.classes, counts, strict=True)]
        classes[12:] = [f"and {len(classes) - 12:,} more"] if len(classes) > 12 else []
        lines.append("Classes: " + ", ".join(classes) + (f"; unknown {unknown:,}" if unknown else ""))
    holds = {
        "text": run.has_text,
        counted(len(run.feature_names), "feature"): run.has_features,
        "images": run.has_images,
        f"columns ({', '.join(run.column_names)})": run.column_names,
        "weights": any(run.party(name).has_weights for name in run.parties),
        "an ONNX model": run.has_model,
    }
    if any(holds.values()):
        lines.append("Holds: " + ", ".join(name for name, held in holds.items() if held))
    print(printable("\n".join(lines)))


def _print_parties(run: Run, epoch: int, results: list[Performance], by_accuracy: bool) -> None:
    import numpy as np

    from fedvis.queries.performance import simulated
    from fedvis.queries.scores import evaluated
    from fedvis.view.words import percent

    # Of runs side by side, one that ended sooner shows where it ended.
    ends = {name: each.epochs[-1] for name, each in run.compared.items() if each.epochs}
    ends = {name: end for name, end in ends.items() if end < epoch and end in run.epochs}
    rows, roster = (
        [],
        {party.name: party for party in run.roster(epoch)}
        | {n: run.party(n) for n in ends if n in run.parties},
    )
    logged = (
        []
        if evaluated(run)
        else list(dict.fromkeys(name for party in roster.values() for name in party.metrics))[:8]
    )
    accuracy, columns = results[0], list(range(len(run.parties)))
    if by_accuracy:
        columns.sort(key=lambda column: -np.nan_to_num(accuracy.values[-1, column], nan=-1))
    partial = bool(accuracy.partial.any())
    for column in columns:
        name = run.parties[column]
        row = run.epochs.index(ends.get(name, epoch))
        # An epoch in which it scored clearly fewer instances is no match for the others.
        fullest = accuracy.scored[:, column] >= 0.99 * accuracy.scored[:, column].max()
        history, best = np.where(fullest, accuracy.values[:, column], np.nan), "n/a"
        if not np.isnan(history).all():
            best = f"{percent(np.nanmax(history), 2)} at {run.epochs[np.nanargmax(history)]}"
        cells = (
            [*(percent(result.values[row, column], 2) for result in results), best] if evaluated(run) else []
        )
        cells = [f"{accuracy.scored[row, column]:,} of {accuracy.labelled:,}"] * partial + cells
        known = roster[name].metrics if name in roster else {}
        rows.append(
            [
                f"{name} (ended at {ends[name]})" if name in ends else name,
                run.party(name).role,
                *cells,
                *(f"{known[m]:,.4g}" if m in known else "n/a" for m in logged),
            ]
        )
    print(f"\nEpoch {epoch}")
    logged = [name + " (simulated)" * simulated(run, name) for name in logged]
    names = [result.metric.replace("fpr", "FPR").replace("fnr", "FNR") for result in results]
    names = ["scored"] * partial + names
    print_table(
        ["party", "role", *([*names, "best accuracy"] if evaluated(run) else logged)], rows, left=(0, 1)
    )
    if partial:
        print("Each figure is of the instances that the party scored, so the rows may not be comparable.")
