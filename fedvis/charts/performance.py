"""The performance overview."""

import numpy as np

from fedvis.charts.canvas import Canvas
from fedvis.charts.epochs import epoch_axes, party_lines, point_targets
from fedvis.charts.guides import Span, party_legend
from fedvis.charts.lettering import counted, percent
from fedvis.queries.performance import Performance
from fedvis.view.state import Action, reveal

NAMES = {"accuracy": "accuracy", "fpr": "false-positive rate", "fnr": "false-negative rate"}
_UNDEFINED = {"fpr": "no negative instance", "fnr": "no positive instance"}


def performance_lines(
    canvas: Canvas, whole: Performance, part: Performance | None, *, epoch: int, hidden: tuple[str, ...]
) -> None:
    """With a selection, `part` is drawn and the `whole` stays faintly behind it."""
    shown, name = part or whole, NAMES[whole.metric]
    columns = [
        c for c, party in enumerate(whole.parties) if party not in hidden and whole.instances[:, c].any()
    ]
    parties, values = [whole.parties[c] for c in columns], shown.values[:, columns]
    if np.isnan(values).all():
        lacks = _UNDEFINED.get(whole.metric, "no labelled instance with a score")
        canvas.message(f"The {name} is n/a: the {'selection' if part else 'run'} has {lacks}.")
        return
    behind = whole.values[:, columns] if part and len(parties) <= 12 else values[:0]
    rect = party_legend(canvas, canvas.rect, parties, _hide)
    up = Span.around(
        f"{name} of the selection" if part else name, np.vstack([values, behind]), 0, 1, percent=True
    )
    plot = epoch_axes(canvas, rect, whole.epochs, up, epoch)
    if len(behind):
        party_lines(canvas, plot, whole.epochs, parties, behind, faint=True)
    party_lines(canvas, plot, whole.epochs, parties, values)

    def tip(row: int, column: int) -> str:
        basis = counted(int(shown.instances[row, columns[column]]), "instance")
        overall = f"\n{percent(whole.values[row, columns[column]], 2)} on the whole run" if part else ""
        return (
            f"{parties[column]}, epoch {whole.epochs[row]}\n{name} {percent(values[row, column], 2)} of {basis}"
            f"{overall}\nDouble-click to cluster its errors."
        )

    def errors(row: int, column: int) -> Action:
        return reveal(whole.errors(whole.epochs[row], parties[column]), epoch=whole.epochs[row])

    point_targets(canvas, plot, whole.epochs, values, tip, errors)


def _hide(party: str) -> Action:
    return lambda state: state.with_parties((*state.lineup.hidden, party))
