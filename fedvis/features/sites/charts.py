"""Forest plots with a row for each site, and other features' charts with sites in place of parties."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from fedvis.features.confusion.compute import Confusions
from fedvis.features.curves.charts import calibration_lines, roc
from fedvis.features.curves.compute import Curves, Reliability
from fedvis.features.personalisation.compute import format_difference
from fedvis.features.sites.compute import MOST_SITES, SiteGain, SiteGains, SiteValues
from fedvis.features.sites.matrix import OWN_COLUMNS
from fedvis.features.slices.charts import SOURCE, slice_table
from fedvis.features.slices.compute import Slices
from fedvis.kernels.statistics import Estimate
from fedvis.plot.axes import Span, widest
from fedvis.plot.canvas import SMALL, Canvas
from fedvis.plot.colours import PartyStyle, faded
from fedvis.plot.crowds import role_colour
from fedvis.plot.party_charts import HEAD, party_rows, row_scale, style_sites, whisker
from fedvis.run import Role
from fedvis.run.metrics import Calibration
from fedvis.view.selection import ValueIn
from fedvis.view.state import focus_on
from fedvis.words import counted, listed

_LEAST_PLOT = 110  # pixels that a forest plot keeps, at the cost of its columns of numbers


def matrix_table(canvas: Canvas, result: Slices, lineup: Sequence[str], party: str, **options: Any) -> None:
    own = {name: role for name, role in OWN_COLUMNS.items() if name in result.parties and name not in lineup}
    styles = {name: PartyStyle(role_colour(canvas.theme, role), role) for name, role in own.items()}
    canvas.parties = {**styles, **canvas.parties}
    slice_table(canvas, result, [*lineup, *own], party, picks_class=False, **options)


def site_roc_curves(
    canvas: Canvas, result: tuple[Curves, Confusions], *, sites: tuple[str, ...], chosen: tuple[str, ...] = ()
) -> None:
    """Leave out a site whose AUC is unknown: it lacks a class, or its curve would be mostly noise."""
    curves, now = result
    known = np.array([curve.hard or not np.isnan(curve.auc.value) for curve in curves.curves])
    lack = f"No curve for {listed(compress(now.parties, ~known), 3)}: too few of one class"
    if not known.any():
        canvas.message(f"{lack}.")
        return
    style_sites(canvas, curves.parties, sites)
    drawn = replace(now, parties=tuple(compress(now.parties, known)), counts=now.counts[known])
    roc(canvas, curves, drawn, log=False, chosen=chosen, caution=lack * (not known.all()))
    _note_largest(canvas, len(sites))


def site_calibration_lines(
    canvas: Canvas, result: Reliability, *, sites: tuple[str, ...], chosen: tuple[str, ...] = ()
) -> None:
    style_sites(canvas, result.parties, sites)
    calibration_lines(canvas, result, result.parties, chosen=chosen)
    _note_largest(canvas, len(sites))


def _note_largest(canvas: Canvas, sites: int) -> None:
    if sites > MOST_SITES:
        words = f"the {MOST_SITES} largest of {sites:,} sites"
        canvas.note(
            canvas.rect.right - 14, canvas.rect.bottom - 42, words, at="right", room=canvas.rect.width / 2
        )


@dataclass(frozen=True)
class _Row:
    site: str
    estimate: Estimate
    cells: tuple[str, ...]  # numbers, of which the last are the most needed
    tip: str


def _forest(
    canvas: Canvas,
    rows: Sequence[_Row],
    headings: Sequence[str],
    summary: str,
    span_of: Callable[[np.ndarray], Span],
    neutral: float,
    clicks: bool,
) -> None:
    """Draw each row's interval against a line at `neutral`. One that is clear of the line is in bold."""
    top = canvas.paragraph(canvas.rect, summary, canvas.theme.muted, SMALL) + 4
    rects = party_rows(canvas, canvas.rect._replace(top=top + HEAD), [row.site for row in rows], 0.26)
    right = rects[0].right
    for column in reversed(range(len(headings))):
        width = widest([headings[column], *(row.cells[column] for row in rows)], size=SMALL + 2) + 12
        if right - width - rects[0].left < _LEAST_PLOT:
            break
        canvas.note(right - 2, rects[0].top - 2, headings[column], at="right bottom")
        for row, rect in zip(rows, rects, strict=True):
            is_clear = column == len(headings) - 1 and (
                row.estimate.low > neutral or row.estimate.high < neutral
            )
            canvas.text(
                right - 2, rect.middle[1], row.cells[column], size=SMALL, at="right", bold=bool(is_clear)
            )
        right -= width
    span = span_of(np.array([neutral, *(end for row in rows for end in row.estimate.arrays[:3])], float))
    plot = row_scale(canvas, rects[0]._replace(right=right - 14, bottom=rects[-1].bottom), span)
    x = float(plot.x(neutral))
    canvas.rule((x, plot.rect.top), (x, plot.rect.bottom), faded(canvas.theme.text, 0.6))
    for row, rect in zip(rows, rects, strict=True):
        value, low, high = (np.clip(end, span.low, span.high) for end in row.estimate.arrays[:3])
        whisker(canvas, plot, rect.middle[1], row.site, Estimate(value, low, high, row.estimate.n))
        click = focus_on(SOURCE, ValueIn("site", (row.site,))) if clicks else None
        tip = f"{row.tip}\nClick to focus on its instances." if clicks else row.tip
        canvas.target(rect._replace(left=0), tip=tip, click=click, lights=row.site)


def _with_interval(estimate: Estimate, spell: Callable[[float], str]) -> str:
    value, low, high = (spell(float(end)) for end in estimate.arrays[:3])
    return value if np.isnan(estimate.low) else f"{value} ({low} to {high})"


def gain_forest(canvas: Canvas, result: SiteGains, *, sites: tuple[str, ...], clicks: bool) -> None:
    """Draw each site's gain, signed so that the right is better if the metric has a direction."""
    metric, sign = result.metric, result.metric.sign or 1
    own = "alone" if result.rival is Role.STANDALONE else "local"

    def row(gain: SiteGain) -> _Row:
        difference, gap = gain.difference, gain.difference.gap
        signed = gap if sign > 0 else Estimate(-gap.value, -gap.high, -gap.low, gap.n)
        text = _with_interval(signed, lambda end: format_difference(metric, end))
        models = (gain.deployed, difference.first), (gain.alone, difference.second)
        lines = [f"{m.party}, epoch {m.epoch}: {_with_interval(value, metric.format)}" for m, value in models]
        test = "no test is possible" if np.isnan(difference.p) else f"p = {difference.p:.2g}, uncorrected"
        verdict = f"{word} {text}; {test}"
        if gain.one_class:
            signed, text = Estimate.bare(np.asarray(np.nan)), "one class only"
            verdict = (
                f"Its instances are all of one class, where a constant would win, so there is no {word}."
            )
        tip = "\n".join([f"{result.name} on the data of {gain.site}", *lines, verdict])
        values = (metric.format(float(side.value), 1) for side in (difference.second, difference.first))
        return _Row(gain.site, signed, (*values, text), tip)

    word = "gain" if metric.sign else "difference"
    rows = [row(gain) for gain in result.gains]
    style_sites(canvas, [gain.site for gain in result.gains], sites)
    _forest(
        canvas,
        rows,
        [own, "federated", f"{word}, points" if metric.percent else word],
        _gain_summary(result, rows),
        lambda ends: Span.around(f"{word} in {result.name}", ends, percent=metric.percent),
        0,
        clicks,
    )


def _gain_summary(result: SiteGains, rows: Sequence[_Row]) -> str:
    """Count the uncorrected intervals that exclude zero. Without intervals, say which value is ahead."""
    up, down = ("better", "worse") if result.metric.sign else ("higher", "lower")
    sites = counted(result.compared, "site")
    if result.compared > len(rows) or all(np.isnan(row.estimate.low) for row in rows):
        text = f"The federation's value is {up} at {result.ahead:,} of {sites}."
        text += f" These {len(rows)} gain least." * (result.compared > len(rows))
    else:
        above, below = sum(row.estimate.low > 0 for row in rows), sum(row.estimate.high < 0 for row in rows)
        unjudged = [row.site for row in rows if np.isnan(row.estimate.low)]
        sites = counted(judged := len(rows) - len(unjudged), "site")
        text = f"By each site's own interval, the federation is {up} at {above} of {sites}"
        text += f" and {down} at {below or 'none'}.{_by_chance(int(above + below), judged)}"
        text += f" It cannot be judged at {listed(unjudged, 3)}." * bool(unjudged)
    return (
        text if result.rival is Role.STANDALONE else f"{text} None trained alone, so local models stand in."
    )


def _by_chance(marked: int, sites: int) -> str:
    return " Chance alone marks 1 site in 20." * (marked > 0 and sites > 1)


def offset_forest(canvas: Canvas, result: SiteValues, *, sites: tuple[str, ...]) -> None:
    """Draw whether one model predicts too much or too little at each site: its O/E ratio, or its bias."""
    metric, party = result.metric, result.party
    is_ratio = isinstance(metric, Calibration)
    neutral, rows = float(is_ratio), []
    for index, site in enumerate(result.sites):
        if not np.isnan((estimate := result.estimate[index]).value):
            text = _with_interval(estimate, "{:.2f}".format if is_ratio else "{:+z.3g}".format)
            tip = f"{party} on {counted(int(estimate.n), 'instance')} of {site}\n{result.name} {text}"
            rows.append(_Row(site, estimate, (text,), tip))
    if not rows:
        canvas.message(f"The {result.name} of {party} is n/a at every site.")
        return
    rows.sort(key=lambda row: -max(row.estimate.low - neutral, neutral - row.estimate.high))
    off = sum(bool(row.estimate.low > neutral or row.estimate.high < neutral) for row in rows)
    summary = f"By each site's own interval, {party} is off at {off:,} of {counted(len(rows), 'site')}."
    summary += _by_chance(off, len(rows))
    rows = rows[:MOST_SITES]
    style_sites(canvas, [row.site for row in rows], sites)
    name = "observed / expected" if is_ratio else "predicted − true"
    _forest(canvas, rows, [""], summary, lambda ends: Span.around(name, ends), neutral, result.has_instances)
