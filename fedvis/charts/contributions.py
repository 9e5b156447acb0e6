"""What each party adds to the average: by class in one epoch, and over the epochs."""

import numpy as np

from fedvis.charts import lettering
from fedvis.charts.audit import dropping
from fedvis.charts.canvas import SMALL, Canvas
from fedvis.charts.colours import diverging
from fedvis.charts.epochs import epoch_axes, party_lines, point_targets
from fedvis.charts.grids import heat_grid
from fedvis.charts.guides import Span, party_legend
from fedvis.charts.scene import Step
from fedvis.queries.contributions import Contributions, Worth
from fedvis.view.damage import Damaged
from fedvis.view.selection import TruthIs
from fedvis.view.state import reveal

_NAMES = {Worth.ACCURACY: "accuracy gained", Worth.LOSS: "loss saved"}


def _written(worth: Worth, value: float) -> str:
    return f"{value:+z.1%}" if worth is Worth.ACCURACY else f"{value:+z.3f}"


def contribution_grid(
    canvas: Canvas, found: Contributions, *, worth: Worth, dropped: tuple[str, ...], threshold: float
) -> None:
    values, averaging = found.of(worth), found.averaging
    said = f"{averaging.check} Scored on {found.instances[0]:,} instances."
    rect = canvas.rect.inset(bottom=len(lettering.wrapped(said, canvas.rect.width, SMALL)) * SMALL * 1.45 + 2)
    colour = canvas.theme.muted if averaging.exact else canvas.theme.warning
    canvas.paragraph(canvas.rect.inset(top=rect.bottom + 2), said, colour, SMALL)
    columns = ["all", *found.classes]
    reach = float(np.abs(values[np.isfinite(values)]).max(initial=0)) or 0.01

    def cell(row: int, column: int) -> tuple[str, Step | None]:
        party, value = found.parties[row], values[row, column]
        error = found.errors[row, list(Worth).index(worth), column]
        tip = f"{party}, {columns[column] if column else 'all classes'}\n{_NAMES[worth]} "
        tip += (
            "n/a"
            if np.isnan(value)
            else _written(worth, value) + f" ± {_written(worth, error)[1:]}" * bool(error)
        )
        tip += f" on {found.instances[column]:,} instances"
        if not averaging.exact:
            return tip, None
        if not column:
            return f"{tip}\nClick to {'put it back' if party in dropped else 'drop it'}.", dropping(party)
        harmed = Damaged(party, found.epoch, threshold, replayed=True) & TruthIs((column - 1,))
        return f"{tip}\nClick to cluster those that are right only without it.", reveal(harmed)

    heat_grid(
        canvas, rect, values, Span(_NAMES[worth], -reach, reach, percent=worth is Worth.ACCURACY),
        [name + " (dropped)" * (name in dropped) for name in found.parties], columns, cell,
        ramp=diverging(canvas.theme)[::-1], written=lambda value: _written(worth, value),
        row_colours=[canvas.parties[name].colour for name in found.parties],
    )  # fmt: skip


def contribution_lines(
    canvas: Canvas, history: tuple[Contributions, ...], *, worth: Worth, epoch: int
) -> None:
    epochs, parties = (
        [each.epoch for each in history],
        list(dict.fromkeys(p for each in history for p in each.parties)),
    )
    values = np.full((len(epochs), len(parties)), np.nan)
    for row, each in zip(values, history, strict=True):
        row[[parties.index(name) for name in each.parties]] = each.of(worth)[:, 0]
    rect = party_legend(canvas, canvas.rect, parties)
    if missed := sum(not each.averaging.exact for each in history):
        said = f"In {missed} of {len(history)} epochs the server did not simply average."
        canvas.text(0, rect.bottom - 7, said, canvas.theme.warning, size=SMALL, room=rect.width)
        rect = rect.inset(bottom=17)
    up = Span.around(_NAMES[worth], [0, *values.ravel()], percent=worth is Worth.ACCURACY)
    plot = epoch_axes(canvas, rect, epochs, up, epoch)
    canvas.rule((plot.rect.left, float(plot.y(0))), (plot.rect.right, float(plot.y(0))), canvas.theme.muted)
    party_lines(canvas, plot, epochs, parties, values)

    def tip(row: int, column: int) -> str:
        own, total = (_written(worth, each) for each in (values[row, column], np.nansum(values[:, column])))
        return (
            f"{parties[column]}, epoch {epochs[row]}\n{_NAMES[worth]} {own}\nsummed over the epochs {total}"
        )

    point_targets(canvas, plot, epochs, values, tip)
