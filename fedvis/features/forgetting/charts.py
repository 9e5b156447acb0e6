"""Instances through the epochs: one instance's scores, the fates of all, and each epoch's flips."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedvis.features.forgetting.compute import ForgettingCounts, InstanceHistory
from fedvis.plot import text_metrics
from fedvis.plot.axes import Entry, Span, legend, zero_line
from fedvis.plot.canvas import NORMAL, Canvas
from fedvis.plot.colours import Theme, diverging, ink_on, shade
from fedvis.plot.crowds import PartyLines, role_groups, shortlist
from fedvis.plot.party_charts import HEAD, epoch_axes, party_rows, row_scale
from fedvis.plot.scene import Colour, Rect, Target
from fedvis.run.task import Binary, Classification, Quantity, Task
from fedvis.view.selection import Fate, Flipped, Selection
from fedvis.view.state import FOLLOWED, Action, ViewState, change, focus_on, reveal
from fedvis.words import counted, percent

SOURCE = "over time"

_MEANINGS = {
    Fate.ALWAYS_RIGHT: "Right in every epoch.",
    Fate.LEARNT: "Once wrong, and right in the end.",
    Fate.FLIPPING: "From right to wrong twice or more.",
    Fate.FORGOTTEN: "Once right, and wrong in the end.",
    Fate.NEVER_RIGHT: "Wrong in every epoch.",
}
_CLICKS = "Click to list them, double-click to cluster them."
_THINNEST = 4  # pixels that any count above zero gets, so that it can be seen and clicked


def _colours(theme: Theme) -> dict[Fate, Colour]:
    """Give each fate its colour. What never changes is grey."""
    ramp = diverging(theme)
    lost, gained = shade(0.14, ramp), shade(0.86, ramp)
    return dict(zip(Fate, (theme.border, gained, theme.others[3], lost, theme.muted), strict=True))


def instance_lines(
    canvas: Canvas,
    history: InstanceHistory,
    order: Sequence[str],
    *,
    epoch: int,
    task: Task,
    chosen: tuple[str, ...] = (),
) -> None:
    """Draw one instance's scores. With no threshold, a party says its likeliest class."""
    scores = history.scores
    lines = PartyLines.of(canvas, scores, order, chosen)
    notes = [f"truth {history.truth}"] * bool(history.truth) + [f"dashed: the {task.threshold_name}"] * bool(
        task.lines
    )
    name = canvas.text(0, 8, history.name, size=NORMAL, bold=True, room=canvas.rect.width * 0.6)
    canvas.note(name.right + 7, 8, "; ".join(notes), room=canvas.rect.right - name.right - 7)
    if not len(lines.extent):
        canvas.message("No party that shows has scored this instance.")
        return
    rect, span = canvas.rect.inset(top=20), Span(history.axis, 0, 1)
    if isinstance(task, Quantity):
        span = Span.around(history.axis, [*lines.extent, *task.lines])

    def says(row: int, party: str) -> str:
        score = np.float32(scores.value(row, party))
        if isinstance(task, Quantity):
            low, high = map(np.float32, task.passing)
            return task.condition(bool(low <= score <= high))
        if isinstance(task, Binary) and task.threshold is not None:
            return f"says {task.truth_names[int(score >= np.float32(task.threshold))]}"
        return (
            f"says {task.classes[history.predicted.value(row, party)]}"
            if isinstance(task, Classification)
            else ""
        )

    def tip(row: int, party: str) -> str:
        verdict = ": ".join(
            filter(None, (f"{history.axis} {scores.value(row, party):.4g}", says(row, party)))
        )
        return f"{party}, epoch {scores.epochs[row]}\n{verdict}"

    if len(scores.epochs) == 1:
        present = set(lines.table.present)
        parties = [party for party in order if party in present]
        values = scores.dense(parties)[0]
        kept, rect = shortlist(
            canvas, rect, parties, np.abs(values - np.median(np.nan_to_num(values))), chosen
        )
        rows = party_rows(canvas, rect.inset(top=HEAD), [parties[at] for at in kept])
        plot = row_scale(canvas, rows[0]._replace(bottom=rows[-1].bottom).inset(8, 0, 120), span)
        for at, row in zip(kept, rows, strict=True):
            canvas.party_dot(
                float(plot.x(np.clip(values[at], span.low, span.high))), row.middle[1], parties[at], 4
            )
            canvas.note(plot.rect.right + 14, row.middle[1], says(0, parties[at]), room=104)
            canvas.target(row._replace(left=0), tip=tip(0, parties[at]))
        rules = [[(float(plot.x(line)), y) for y in (plot.rect.top, plot.rect.bottom)] for line in task.lines]
    else:
        plot = lines.over_epochs(canvas, rect, span, epoch, tip)
        rules = [[(x, float(plot.y(line))) for x in (plot.rect.left, plot.rect.right)] for line in task.lines]
    for ends in rules:
        dashes = np.linspace(ends[0], ends[1], 2 * int(math.dist(*ends) // 10) + 2).tolist()
        for start, end in zip(dashes[::2], dashes[1::2], strict=True):
            canvas.rule(tuple(start), tuple(end), canvas.theme.muted)


def _target(
    rect: Rect, tip: str, result: ForgettingCounts, selection: Selection, party: str, follow: Action
) -> Target:
    """A click also lets go of the followed instance, so that the first of the new list shows."""

    def click(state: ViewState) -> ViewState:
        return replace(focus_on(SOURCE, selection)(follow(state).with_clause("table", None)), instance=None)

    cluster = reveal(selection.within(result.selection))
    return Target(rect, f"{tip}\n{_CLICKS}", click, double_click=cluster, lights=party)


def fate_bars(
    canvas: Canvas,
    result: ForgettingCounts,
    order: Sequence[str],
    *,
    clause: Selection | None,
    chosen: tuple[str, ...] = (),
) -> None:
    """Draw a stacked bar for each party. A crowd is headed by the sum of its bars."""
    position, judged = result.flips.position, result.counts.sum(axis=1).tolist()
    if not (parties := [party for party in order if judged[position[party]]]):
        canvas.message("No party that shows has scored a labelled, selected instance.")
        return
    colours = _colours(canvas.theme)
    entries = [Entry(fate, colours[fate], tip=f"{fate}\n{_MEANINGS[fate]}") for fate in Fate]
    if isinstance(result.task, Quantity):
        entries.append(Entry(f"right: {result.task.condition()}"))
    rect = legend(canvas, canvas.rect, entries)
    own = result.counts[[position[party] for party in parties]]
    lost = own[:, [list(Fate).index(fate) for fate in (Fate.FLIPPING, Fate.FORGOTTEN)]].sum(axis=1)
    kept, rect = shortlist(canvas, rect, parties, lost / own.sum(axis=1), chosen)
    groups, named = role_groups(canvas, parties), [parties[at] for at in kept]
    headings = [(group.label, group.colour) for group in groups]
    sums = [result.counts[[position[name] for name in group.parties]].sum(axis=0) for group in groups]
    rows = party_rows(canvas, rect, named, 0.3, headings)
    for party, counts, row in zip([*dict(headings), *named], [*sums, *own[kept]], rows, strict=True):
        x, total, row = row.left, int(counts.sum()), row.inset(top=2, bottom=2)
        spare = row.width - _THINNEST * np.count_nonzero(counts)
        for fate, count in zip(Fate, counts.tolist(), strict=True):
            if not count:
                continue
            width = _THINNEST + spare * count / total
            bar = row._replace(left=x, right=x + width - 1)
            x += width
            selection = result.with_fate(party, fate)
            canvas.box(bar, colours[fate], rounding=2)
            if text_metrics.width(f"{count:,}", 10) + 4 < bar.width:
                canvas.text(*bar.middle, f"{count:,}", ink_on(colours[fate]), size=10, at="centre")
            if selection == clause:
                canvas.box(bar.grown(1), edge=canvas.theme.text, rounding=2, width=2)
            tip = f"{party}: {fate}\n{count:,} of {total:,} ({percent(count / total)}). {_MEANINGS[fate]}"
            if party in position:
                canvas.targets.append(_target(bar, tip, result, selection, party, FOLLOWED.to(party)))
            else:
                canvas.target(bar, tip=tip)


def flip_bars(
    canvas: Canvas, result: ForgettingCounts, party: str, *, epoch: int, clause: Selection | None
) -> None:
    """Draw what was learnt standing on the zero line, and what was forgotten hanging from it."""
    flips, epochs = result.flips.dense([party], 0)[:, 0], result.epochs
    if not flips.any():
        canvas.message(f"{party} never changes from right to wrong, or back, on a selected instance.")
        return
    colours = [_colours(canvas.theme)[fate] for fate in (Fate.LEARNT, Fate.FORGOTTEN)]
    entries = [Entry(party, party=party), Entry("learnt", colours[0]), Entry("forgotten", colours[1])]
    rect = legend(canvas, canvas.rect, entries)
    span = Span.around("instances gained", [*flips[:, 0], *-flips[:, 1], 0], whole=True)
    plot = epoch_axes(canvas, rect, epochs, span, epoch)
    xs, zero = plot.x(epochs), float(plot.y(0))
    half = min(max(float(np.diff(xs).min()) * 0.38, 0.5), 18)

    def bar(row: int, forgot: int) -> Rect:
        if forgot:
            return Rect(xs[row] - half, zero, xs[row] + half, max(float(plot.y(-flips[row, 1])), zero + 2))
        return Rect(xs[row] - half, min(float(plot.y(flips[row, 0])), zero - 2), xs[row] + half, zero)

    tallest: dict[tuple[int, int], int] = {}  # Of the bars that share a few pixels, only one can be seen.
    for row, forgot in sorted(np.argwhere(flips).tolist(), key=lambda at: flips[at[0], at[1]]):
        tallest[int(xs[row] // 2), forgot] = row
    for (_, forgot), row in tallest.items():
        canvas.box(bar(row, forgot), colours[forgot])
    if (
        isinstance(clause, Flipped)
        and clause.epoch in epochs
        and clause == result.flipped(party, clause.learnt, clause.epoch)
    ):
        outline = bar(epochs.index(clause.epoch), not clause.learnt).grown(1)
        canvas.box(outline, edge=canvas.theme.text, width=2)
    zero_line(canvas, plot)

    def at(x: float, y: float) -> Target | None:
        row, forgot = int(np.abs(xs - x).argmin()), int(y > zero)
        if not flips[row, forgot]:
            return None
        tip = f"{party}, epoch {epochs[row]}\n{'forgot' if forgot else 'learnt'} "
        tip += counted(flips[row, forgot], "instance")
        selection = result.flipped(party, not forgot, epochs[row])
        return _target(bar(row, forgot), tip, result, selection, party, change(epoch=epochs[row]))

    canvas.region(plot.rect, at)
