"""Each result of the Python API as its chart and as columns."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import singledispatch
from html import escape
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedvis.analysis.attribution import Attribution
from fedvis.charts.attributions import attribution_map
from fedvis.charts.canvas import Canvas
from fedvis.charts.clusters import cluster_histogram
from fedvis.charts.colours import LIGHT, party_styles
from fedvis.charts.contributions import contribution_grid
from fedvis.charts.curves import roc
from fedvis.charts.importance import importance_bars
from fedvis.charts.landscapes import loss_surface
from fedvis.charts.overlap import overlap_matrix
from fedvis.charts.performance import performance_lines
from fedvis.charts.slices import WORST, slice_table
from fedvis.charts.weights import layer_sizes
from fedvis.queries.audit import Audit
from fedvis.queries.clusters import Clustering
from fedvis.queries.contributions import Contributions, Worth
from fedvis.queries.curves import Curves, shown_confusions
from fedvis.queries.descriptions import descriptions
from fedvis.queries.explanations import Explanation
from fedvis.queries.findings import Findings
from fedvis.queries.gate import Gate, Verdict
from fedvis.queries.landscapes import Landscape
from fedvis.queries.overlap import Overlap
from fedvis.queries.performance import Performance
from fedvis.queries.scores import chosen_class
from fedvis.queries.slices import Slices
from fedvis.queries.updates import Updates
from fedvis.report.figures import figure
from fedvis.run import Run
from fedvis.view.state import Lineup

Columns = dict[str, ArrayLike]
_SIZE = 640, 360


def bundle(result: Any, run: Run, options: Mapping[str, Any]) -> tuple[dict, dict]:
    """What Jupyter shows, by media type, with the size of the picture."""
    if isinstance(result, Findings | Gate | Audit):
        lines = _sentences(result)
        html = (
            f"<p>{escape(lines[0])}</p><ol>{''.join(f'<li>{escape(line)}</li>' for line in lines[1:])}</ol>"
        )
        return {"text/html": f'<div class="tex2jax_ignore">{html}</div>', "text/plain": "\n".join(lines)}, {}
    canvas = Canvas(*_SIZE, LIGHT, party_styles(run, LIGHT) if isinstance(run, Run) else {})
    _draw(canvas, result, run, options)
    picture = b64encode(figure(canvas.scene(), LIGHT.name, "png")).decode()
    return {"image/png": picture, "text/plain": f"<{type(result).__name__}>"}, {
        "image/png": {"width": _SIZE[0]}
    }


def _sentences(result: Findings | Gate | Audit) -> list[str]:
    if isinstance(result, Audit):
        return [
            f"{result.verdict} {result.blind}",
            *(each.text for each in result.suspects),
            *result.ledger_words,
        ]
    if isinstance(result, Gate):
        return ["Passed." if result.passed else "Failed.", *(verdict.text for verdict in result.verdicts)]
    return [result.summary, *(finding.text for finding in result.findings)]


def _draw(canvas: Canvas, result: Any, run: Run, options: Mapping[str, Any]) -> None:
    match result:
        case Performance():
            performance_lines(canvas, result, None, result.parties, epoch=result.epochs[-1])
        case Overlap():
            overlap_matrix(canvas, result, None, tuple(result.parties), scope=None)
        case Clustering():
            cluster_histogram(canvas, descriptions(run, result.grouping, 0.5), None, clause=None)
        case Curves():
            positive, selection = chosen_class(run, options.get("positive")), options.get("selection")
            roc(
                canvas,
                result,
                shown_confusions(run, result.epoch, Lineup(), 0.5, positive, selection),
                log=True,
            )
        case Slices():
            rows = {party: row for row, party in enumerate(result.parties)}
            slice_table(canvas, result, rows, metric="accuracy", order=WORST, clause=None, picks_class=False)
        case Explanation():
            attribution_map(canvas, result, by_epoch=len({epoch for epoch, _ in result.members}) > 1)
        case Updates():
            layer_sizes(canvas, result, hidden=(), layer="")
        case Contributions():
            contribution_grid(canvas, result, worth=Worth.ACCURACY, dropped=(), threshold=0.5)
        case Landscape():
            loss_surface(canvas, result, epoch=result.plane.models[-1].epoch)
        case Attribution():
            importance_bars(canvas, result.values)


def _grid(**axes: Sequence) -> Columns:
    """A row for each combination, with the last axis changing fastest."""
    places = np.indices([len(names) for names in axes.values()]).reshape(len(axes), -1)
    return {name: np.array(names)[place] for (name, names), place in zip(axes.items(), places, strict=True)}


@singledispatch
def columns(result: Any) -> Columns:
    raise NotImplementedError(type(result))


@columns.register
def _performance(result: Performance) -> Columns:
    numbers = {"value": result.values, "low": result.low, "high": result.high, "instances": result.instances}
    return _grid(epoch=result.epochs, party=result.parties) | {k: v.ravel() for k, v in numbers.items()}


@columns.register
def _overlap(result: Overlap) -> Columns:
    cells = _grid(party=result.parties, other=result.parties, outcome=[str(each) for each in result.outcomes])
    return cells | {"count": result.counts.ravel(), "share": result.shares.ravel()}


@columns.register
def _clustering(result: Clustering) -> Columns:
    centres, names = result.centres.T, [*(f"centre {party}" for party in result.parties), "truth"]
    names = names if len(names) == len(centres) else [f"centre {index}" for index in range(len(centres))]
    about = {"cluster": np.arange(result.k), "size": result.sizes, "seed": result.seeds}
    return about | dict(zip(names, centres, strict=True))


@columns.register
def _curves(result: Curves) -> Columns:
    tprs = {
        f"tpr at fpr {fpr:g}": [
            point.tpr if (point := each.at_fpr[fpr]) else np.nan for each in result.curves
        ]
        for fpr in sorted(result.curves[0].at_fpr)
    }
    return {
        "party": list(result.parties),
        "auc": [float(each.auc.value) for each in result.curves],
        "average_precision": [each.average_precision for each in result.curves],
        **tprs,
    }


@columns.register
def _slices(result: Slices) -> Columns:
    tp, fp, tn, fn = result.counts.reshape(-1, 4).T
    counts = {"tp": tp, "fp": fp, "tn": tn, "fn": fn} if result.sided else {"right": tp, "wrong": fn}
    return _grid(slice=result.labels, party=result.parties) | counts


@columns.register
def _attribution(result: Attribution) -> Columns:
    axes = dict(zip(("instance", "feature", "score"), map(range, result.values.shape), strict=False))
    return _grid(**axes) | {"value": result.values.ravel()}


@columns.register
def _explanation(result: Explanation) -> Columns:
    epochs, parties = (np.repeat(each, len(result.names)) for each in zip(*result.members, strict=True))
    parts = np.tile(result.names, len(result.members))
    return {"epoch": epochs, "party": parties, "part": parts, "value": result.attributions.ravel()}


@columns.register
def _updates(result: Updates) -> Columns:
    return _grid(party=result.parties, layer=result.layers) | {"norm": np.sqrt(result.squares).ravel()}


@columns.register
def _contributions(result: Contributions) -> Columns:
    worths = {str(worth): result.of(worth).ravel() for worth in Worth}
    return _grid(party=result.parties, on=("all classes", *result.classes)) | worths


@columns.register
def _landscape(result: Landscape) -> Columns:
    across, up = (np.linspace(low, high, len(result.losses)).tolist() for low, high in result.plane.bounds)
    return _grid(y=up, x=across) | {"loss": result.losses.ravel()}


@columns.register
def _audit(result: Audit) -> Columns:
    return {name: [getattr(each, name) for each in result.suspects] for name in ("party", "reason", "text")}


@columns.register
def _findings(result: Findings) -> Columns:
    return {name: [getattr(finding, name) for finding in result.findings] for name in ("kind", "text")}


@columns.register
def _gate(result: Gate) -> Columns:
    return {field.name: [getattr(each, field.name) for each in result.verdicts] for field in fields(Verdict)}
