"""Many parties as a distribution: a median in its band for each role, and a few parties by name.

Every chart with a line or a row for each party goes through this module, so they all name the same kinds of
party: the global models, those that the user chose, and those that stand out.
"""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedvis.evaluation.sparse import SparseTable, grouped_quantiles
from fedvis.plot.axes import Entry, Plot, Span, legend
from fedvis.plot.canvas import Canvas
from fedvis.plot.colours import Theme, faded
from fedvis.plot.party_charts import CROWD, epoch_axes, party_lines
from fedvis.plot.scene import Colour, Point, Rect, Step, Target
from fedvis.run import Role
from fedvis.view.state import FOLLOWED, Action, Setting, ViewState, change, toggle_party, toggled
from fedvis.words import natural

LegendClick = Callable[[str], tuple[Step | None, str]]  # from a party to what a click does, and that in words

NAMED = Setting("named parties", "[]")  # a JSON list, since a setting is one scalar
LEVELS = 0, 0.25, 0.5, 0.75, 1  # the quantiles that a distribution is drawn from
MOST_WINDOWS = 60  # along the axis of epochs. In a longer run, neighbouring epochs are pooled.
MOST_ROWS = 32  # of a list of parties. It scrolls, and each row is named, so it takes more than lines do.
_FEW = 3  # parties of one role, which are drawn by name in any crowd
_MOST_OUTLIERS, _MOST_WORST = 3, 5
_FENCE = 3  # interquartile ranges beyond a quartile: Tukey's "far out"
_NOUNS = {
    Role.LOCAL: "clients",
    Role.GLOBAL: "global models",
    Role.PERSONAL: "personal models",
    Role.STANDALONE: "standalone models",
}


def _named(state: ViewState) -> tuple[str, ...]:
    try:
        names = json.loads(NAMED.of(state))
    except (ValueError, RecursionError):  # A saved view may have been edited.
        return ()
    return tuple(name for name in names if isinstance(name, str)) if isinstance(names, list) else ()


def chosen_parties(state: ViewState) -> tuple[str, ...]:
    """Give the parties that the user wants named in a crowd: by a click, by following one, or by its site."""
    return tuple(dict.fromkeys(filter(None, (*_named(state), FOLLOWED.of(state), state.site))))


def toggle_named(party: str) -> Action:
    """Draw a party by name in every crowd, or put it back into the crowd."""

    def toggle(state: ViewState) -> ViewState:
        if party == FOLLOWED.of(state) and party not in _named(state):
            return FOLLOWED.put(state, "")
        return NAMED.put(state, json.dumps(toggled(_named(state), party)))

    return toggle


def _hide(party: str) -> tuple[Step | None, str]:
    return toggle_party(party), "Click to hide it."


def _release(party: str) -> tuple[Step | None, str]:
    return toggle_named(party), "Click to put it back into the crowd."


def role_colour(theme: Theme, role: Role) -> Colour:
    """Give the colour that stands for all parties of a role together."""
    colours = {Role.LOCAL: theme.accent, Role.PERSONAL: theme.clusters[2], Role.STANDALONE: theme.clusters[1]}
    return colours.get(role, theme.muted)


@dataclass(frozen=True, eq=False)
class RoleGroup:
    """The parties of one role that a crowd pools, named ones included."""

    label: str  # as in "50 clients"
    colour: Colour
    parties: Sequence[str]


def role_groups(
    canvas: Canvas, parties: Sequence[str], limit: int = CROWD, noun: str = ""
) -> list[RoleGroup]:
    """Group the parties by role if there are more than `limit`. A role with only a few has no group."""
    members: dict[Role, list[str]] = {}
    for name in parties if len(parties) > limit else ():
        members.setdefault(canvas.parties[name].role, []).append(name)
    return [
        RoleGroup(f"{len(names):,} {noun or _NOUNS[role]}", role_colour(canvas.theme, role), names)
        for role in _NOUNS
        if len(names := members.get(role, [])) > min(_FEW, limit)
    ]


def shortlist(
    canvas: Canvas, rect: Rect, parties: Sequence[str], badness: ArrayLike, chosen: Collection[str]
) -> tuple[list[int], Rect]:
    """Give the positions of the parties that get a row, in order, and the room that is left for the rows.

    A long list keeps those outside any crowd, the chosen and the worst, and a note says so.
    """
    pooled = {name for group in role_groups(canvas, parties, MOST_ROWS) for name in group.parties}
    if not pooled:
        return list(range(len(parties))), rect
    kept = {index for index, name in enumerate(parties) if name not in pooled or name in chosen}
    ranked = np.argsort(-np.asarray(badness), kind="stable").tolist()
    worst = [index for index in ranked if index not in kept][:_MOST_WORST]
    note = f"The worst {len(worst)} of {len(pooled):,} are named. Shift-click others under Filter."
    canvas.note(rect.left, rect.top + 7, note, room=rect.width)
    return sorted([*kept, *worst]), rect.inset(top=17)


@dataclass(frozen=True, eq=False)
class Distribution:
    """The quantiles of many parties' values, in windows along an axis."""

    starts: NDArray[np.intp]  # (windows + 1,): the first row of each window, and then the number of rows
    quantiles: NDArray[np.float64]  # (windows, LEVELS), NaN where a window has no value
    counts: NDArray[np.int64]  # (windows,)
    lowest: tuple[str, ...]  # the party that lies furthest below its peers, and then any far-out ones
    highest: tuple[str, ...]
    outliers: tuple[str, ...]  # far out on either side

    def window(self, row: int) -> int:
        return int(self.starts.searchsorted(row, "right")) - 1


def window_starts(length: int) -> NDArray[np.intp]:
    """Divide an axis into at most `MOST_WINDOWS` even windows, and give their bounds."""
    return np.linspace(0, length, min(length, MOST_WINDOWS) + 1).round().astype(np.intp)


def window_means(values: NDArray) -> NDArray[np.float64]:
    """Average (rows, ...) values over each window, without the NaN."""
    starts, known = window_starts(len(values))[:-1], ~np.isnan(values)
    counts = np.add.reduceat(known.astype(float), starts)
    return np.add.reduceat(np.where(known, values, 0), starts) / np.where(counts > 0, counts, np.nan)


# Each step through the epochs draws the same table again. Its scenes then share these, and hold no copy.
@lru_cache(24)
def _finite_cells(table: SparseTable, parties: frozenset[str]) -> SparseTable:
    return table.where(table.of_parties(parties) & np.isfinite(table.values))


@lru_cache(24)
def distribution(table: SparseTable, parties: frozenset[str]) -> Distribution:
    """Summarise some parties. Each is ranked by how far it lies from the median of the same epochs."""
    table, starts = _finite_cells(table, parties), window_starts(len(table.epochs))
    windows = starts.searchsorted(table.rows, "right") - 1
    quantiles = grouped_quantiles(table.values, windows, len(starts) - 1, LEVELS)
    medians = grouped_quantiles(table.values, table.rows, len(table.epochs), [0.5])[:, 0]
    # The unit is the width of the band, since parties differ more at some times than at others.
    widths = (quantiles[:, 3] - quantiles[:, 1])[windows]
    deviations = (table.values - medians[table.rows]) / np.maximum(widths, widths.mean() or 1)
    # The added one shrinks the mean of a party that was seldom sampled, so that luck does not single it out.
    offsets = (table.with_values(deviations).totals() / (table.sizes + 1))[table.sizes > 0]
    names, order = table.present, np.argsort(offsets, kind="stable").tolist()
    lower, upper = np.quantile(offsets, [0.25, 0.75])
    excess = np.maximum(lower - offsets, offsets - upper) - max(_FENCE * (upper - lower), 1)

    def extremes(ranked: list[int], sign: int) -> tuple[str, ...]:
        kept = [at for at in ranked[:_MOST_OUTLIERS] if excess[at] > 0 or at == ranked[0]]
        return tuple(names[at] for at in kept if sign * offsets[at] > 0)

    far = tuple(names[at] for at in np.argsort(-excess, kind="stable")[:_MOST_OUTLIERS] if excess[at] > 0)
    counts = np.bincount(windows, minlength=len(quantiles))
    return Distribution(starts, quantiles, counts, extremes(order, -1), extremes(order[::-1], 1), far)


@dataclass(frozen=True, eq=False)
class PartyLines:
    """A line for each party or, in a crowd, a band for each role and a line for those that matter."""

    table: SparseTable  # the finite values of the parties that show
    named: Mapping[str, str]  # those with a line, each with why it has one: such as "chosen" or "worst"
    bands: Sequence[tuple[RoleGroup, Distribution]]

    @classmethod
    def of(
        cls,
        canvas: Canvas,
        table: SparseTable,
        order: Sequence[str],
        chosen: Collection[str] = (),
        higher_is_better: bool | None = None,
        *,
        limit: int = CROWD,
        noun: str = "",
    ) -> "PartyLines":
        """Arrange the parties of `order` that have a value. More than `limit` of them are a crowd."""
        shown = _finite_cells(table, frozenset(order))
        present = set(shown.present)
        parties = [name for name in order if name in present]
        groups = role_groups(canvas, parties, limit, noun)
        bands = [(group, distribution(table, frozenset(group.parties))) for group in groups]
        reasons: dict[str, str] = {}
        for _, spread in bands:
            worst = {True: spread.lowest, False: spread.highest, None: ()}[higher_is_better]
            standing_out = worst[: 1 if bands[1:] else None] if worst else spread.outliers
            reasons |= {name: "worst" if name in worst[:1] else "outlier" for name in standing_out}
        pooled = {name for group in groups for name in group.parties}
        reasons |= dict.fromkeys(pooled.intersection(chosen), "chosen")
        named = {name: reasons.get(name, "") for name in parties if name not in pooled or name in reasons}
        return cls(shown, named, bands)

    @property
    def extent(self) -> NDArray[np.float64]:
        """The values that the axis must span."""
        return self.table.values

    def legend(self, canvas: Canvas, rect: Rect, on_click: LegendClick = _hide) -> Rect:
        """Draw the legend, and give the room that is left. Global models lead, unless names are sorted."""
        names, entries = list(self.named), []
        if self.bands or names != sorted(names, key=natural):
            names.sort(key=lambda name: canvas.parties[name].role is not Role.GLOBAL)
        for name in names:
            tip, reason = f"{name}\n{canvas.parties[name].role} model", self.named[name]
            click, does = _release(name) if reason == "chosen" and on_click is _hide else on_click(name)
            label = f"{name} ({reason})" if reason not in ("", "chosen") else name
            entries.append(Entry(label, party=name, click=click, tip=f"{tip}\n{does}".strip()))
        keys = []
        for group, _ in self.bands:
            label, colour, alone = group.label, group.colour, len(self.bands) == 1
            tip = f"{label}\nThe line is their median, and the band holds the middle half."
            keys.append(Entry(f"median of {label}" if alone else label, colour, tip=tip))
            keys += [Entry("middle half", faded(colour, 0.5)), Entry("all", faded(colour, 0.22))] * alone
        first = sum(canvas.parties[name].role is Role.GLOBAL for name in names)
        return legend(canvas, rect, [*entries[:first], *keys, *entries[first:]], 3 if keys else 2)

    def draw_bands(self, canvas: Canvas, plot: Plot, xs: ArrayLike, faint: bool = False) -> None:
        """Draw each role's median and band. The whole range shows only if there is one role."""
        for group, spread in self.bands:
            colour, known = group.colour, spread.counts > 0
            middles = window_means(np.asarray(xs, float))
            if len(middles) > 1:  # The first and the last window reach to the ends of the axis.
                middles[[0, -1]] = np.asarray(xs, float)[[0, -1]]
            across, ys = plot.x(middles[known]), plot.y(spread.quantiles[known])
            if len(across) == 1:  # One epoch alone has no width to fill.
                across, ys = across + np.array([-4, 4]), np.repeat(ys, 2, axis=0)
            if not faint:
                if len(self.bands) == 1:
                    canvas.band(across, ys[:, 0], ys[:, 4], faded(colour, 0.14))
                canvas.band(across, ys[:, 1], ys[:, 3], faded(colour, 0.28))
            canvas.line(across, ys[:, 2], faded(colour, 0.3 if faint else 1), 1 if faint else 2)

    def draw(self, canvas: Canvas, plot: Plot, xs: ArrayLike, faint: bool = False) -> None:
        """Draw the bands and the named lines. Any party's line shows while the pointer `lights` its name."""
        table, names = self.table, list(self.named)
        self.draw_bands(canvas, plot, xs, faint)
        party_lines(canvas, plot, xs, names, table.dense(names), faint)

        def light(overlay: Canvas, lit: object) -> None:
            if isinstance(lit, str) and lit in table.position and lit not in names:
                party_lines(overlay, plot, xs, [lit], table.dense([lit]))

        if self.bands and not faint:
            canvas.light(light)

    def describe(self, row: int, spelled: Callable[[float], str]) -> list[str]:
        """Word each band at one row, for a tooltip."""
        lines = []
        for group, spread in self.bands:
            if spread.counts[window := spread.window(row)]:
                least, lower, median, upper, most = map(spelled, spread.quantiles[window])
                first, last = (self.table.epochs[at] for at in spread.starts[window : window + 2] - (0, 1))
                when = f"epoch {first}" if first == last else f"epochs {first} to {last}"
                values = f"{spread.counts[window]:,} values in {when}"
                lines.append(f"Of the {group.label}, {values}: median {median},")
                lines.append(f"middle half {lower} to {upper}, all {least} to {most}")
        return lines

    def targets(
        self,
        canvas: Canvas,
        plot: Plot,
        xs: ArrayLike,
        tip: Callable[[int, str], str],
        double_click: Callable[[int, str], Step | None] = lambda row, party: None,
        spelled: Callable[[float], str] = "{:.4g}".format,
    ) -> None:
        """Make the nearest value a target. A click or a drag chooses its epoch. A shift-click names it."""
        table, places = self.table, np.asarray(xs, float)

        def row_at(x: float) -> int:
            return int(np.nan_to_num(np.abs(plot.x(places) - x), nan=np.inf).argmin())

        def drag(start: Point, now: Point) -> Action:
            return change(epoch=table.epochs[row_at(now[0])])

        def at(x: float, y: float) -> Target:
            row = row_at(x)
            cells, click = table.of_row(row), change(epoch=table.epochs[row])
            if not len(ys := plot.y(table.values[cells])):
                return Target(plot.rect, f"Epoch {table.epochs[row]}: n/a", click, drag=drag, outlined=False)
            nearest = int(np.abs(ys - y).argmin())
            party = table.parties[table.columns[cells][nearest]]
            lines, reason = [tip(row, party), *self.describe(row, spelled)], self.named.get(party)
            if reason != "":
                lines.append(f"Shift-click to {'let it go' if reason == 'chosen' else 'keep its line'}.")
            return Target(
                Rect.around(float(plot.x(places[row])), ys[nearest], 5),
                "\n".join(lines),
                click,
                shift_click=None if reason == "" else toggle_named(party),
                double_click=double_click(row, party),
                drag=drag,
                lights=party,
            )

        canvas.region(plot.rect.grown(4), at)

    def over_epochs(
        self,
        canvas: Canvas,
        rect: Rect,
        up: Span,
        epoch: int,
        tip: Callable[[int, str], str],
    ) -> Plot:
        """Draw the whole chart: its legend, its axes with the chosen epoch, the lines and their targets."""
        epochs = self.table.epochs
        plot = epoch_axes(canvas, self.legend(canvas, rect), epochs, up, epoch)
        self.draw(canvas, plot, epochs)
        self.targets(canvas, plot, epochs, tip)
        return plot


@dataclass(frozen=True, eq=False)
class PartyCurves:
    """Lines whose parties each have their own x values, such as ROC curves. A crowd is pooled vertically."""

    parties: Sequence[str]
    xs: NDArray[np.float64]  # (points, parties), rising
    ys: NDArray[np.float64]
    grid: NDArray[np.float64]  # the x values at which the curves are pooled
    lines: PartyLines

    @classmethod
    def of(
        cls,
        canvas: Canvas,
        parties: Sequence[str],
        xs: NDArray,
        ys: NDArray,
        across: Span,
        chosen: Collection[str] = (),
        higher_is_better: bool | None = None,
    ) -> "PartyCurves":
        grid = (np.geomspace if across.is_log else np.linspace)(across.low, across.high, MOST_WINDOWS)
        resampled = np.full((len(grid), len(parties)), np.nan)
        for column, known in enumerate(np.isfinite(xs + ys).T):
            if known.any():
                resampled[:, column] = np.interp(grid, xs[known, column], ys[known, column], np.nan, np.nan)
        table = SparseTable.from_dense(range(len(grid)), parties, resampled)
        lines = PartyLines.of(canvas, table, parties, chosen, higher_is_better)
        if not lines.bands:  # A party with no curve still has its marker.
            lines = replace(lines, named=dict.fromkeys(parties, ""))
        return cls(parties, xs, ys, grid, lines)

    def naming(self, party: str, reason: str) -> "PartyCurves":
        return replace(self, lines=replace(self.lines, named={party: reason, **self.lines.named}))

    def draw(self, canvas: Canvas, plot: Plot) -> None:
        """Draw the bands and the named curves. Any party's shows while the pointer `lights` its name."""

        def some(on: Canvas, names: Sequence[str]) -> None:
            columns = [self.lines.table.position[name] for name in names]
            party_lines(on, plot, self.xs[:, columns], names, self.ys[:, columns])

        self.lines.draw_bands(canvas, plot, self.grid)
        some(canvas, list(self.lines.named))
        pooled = set(self.parties) - set(self.lines.named)
        canvas.light(
            lambda overlay, lit: some(overlay, [lit]) if isinstance(lit, str) and lit in pooled else None
        )


def box_row(canvas: Canvas, plot: Plot, y: float, values: NDArray, colour: Colour) -> NDArray[np.float64]:
    """Draw values as a box plot along a row: their range, middle half and median. Give those quantiles."""
    known = values[np.isfinite(values)]
    quantiles = np.quantile(known, LEVELS) if len(known) else np.full(len(LEVELS), np.nan)
    if len(known):
        least, lower, median, upper, most = plot.x(quantiles).tolist()
        canvas.rule((least, y), (most, y), faded(colour, 0.6))
        canvas.box(Rect(lower, y - 5, max(upper, lower + 1), y + 5), faded(colour, 0.45), rounding=2)
        canvas.rule((median, y - 6), (median, y + 6), colour, 2)
    return quantiles


def quantile_words(quantiles: NDArray, spelled: Callable[[float], str]) -> str:
    """Word what `box_row` gives, for a tooltip."""
    least, lower, median, upper, most = map(spelled, quantiles)
    return f"median {median}\nmiddle half {lower} to {upper}\nall {least} to {most}"
