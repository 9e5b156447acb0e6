"""Whether a regression predicts too much or too little: on all instances, and at each site."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fedvis.evaluation.evaluation import Evaluation
from fedvis.features.findings.final_model import FinalModel
from fedvis.features.findings.finding import (
    ALPHA,
    FEWEST,
    Disclosure,
    Evidence,
    Finding,
    FindingView,
    NullResult,
    Redaction,
    Subgroup,
    estimate_words,
    p_words,
    site_words,
)
from fedvis.kernels.statistics import Estimate, holm
from fedvis.run import Run
from fedvis.run.quantity_metrics import BIAS, RMSE
from fedvis.run.task import Regression
from fedvis.view.selection import ValueIn
from fedvis.words import counted, listed

_KIND = "bias"
_TOLERATED = 0.25  # of the RMSE on the same instances


@dataclass(frozen=True)
class Bias(Evidence):
    site: str | None  # None for all instances
    bias: Estimate  # the mean of the prediction less the true value
    rmse: float
    p: float
    other_sites: list[str]  # that are biased too


@dataclass(frozen=True, eq=False)
class _Check:
    site: str | None
    bias: Estimate
    rmse: float
    units: int

    def p(self, spread: float) -> float:
        """Give the level at which its Student's interval would just reach 0.

        A small site often lacks the tail and looks too sure, so its errors have at least the `spread` of all.
        """
        from scipy.special import stdtr, stdtrit

        value, low, high = map(float, self.bias.arrays[:3])
        own = (value - low if value > 0 else high - value) / stdtrit(self.units - 1, 0.975)
        if not (error := max(own, spread / np.sqrt(self.bias.n))):
            return float(value == 0)
        return float(2 * stdtr(self.units - 1, -abs(value) / error))

    @property
    def squared_error(self) -> float:
        """The part of the sum of squared errors that the bias makes."""
        return float(self.bias.value**2 * self.bias.n)


def _checks(run: Run, final: FinalModel) -> Iterator[_Check]:
    parts: dict[str | None, Evaluation] = {None: final.results(run)}
    parts |= {
        site: final.results(run, ValueIn("site", (site,))) for site in run.site_names if run.site_names[1:]
    }
    for site, part in parts.items():
        model = final.checkpoint if final.is_deployed or not site else final.at_site(run, site)
        if model.epoch == final.epoch and part.units >= FEWEST:
            bias, rmse = (part.estimate(metric, model.party) for metric in (BIAS, RMSE))
            if bias.n >= FEWEST and np.isfinite(bias.low + bias.high + rmse.value):
                yield _Check(site, bias, float(rmse.value), part.units)


def systematic_bias(run: Run, final: FinalModel) -> Iterator[Finding | NullResult]:
    """Find a mean error that is a good part of the RMSE. A site must differ from a biased whole."""
    if not isinstance(final.task, Regression):
        return
    if not (checks := list(_checks(run, final))):
        yield NullResult(f"To judge the bias takes the predictions of {FEWEST} instances.", False, kind=_KIND)
        return
    spread = max(checks[0].rmse ** 2 - float(checks[0].bias.value) ** 2, 0) ** 0.5
    ps = dict(zip(checks, holm([check.p(spread) for check in checks]).tolist(), strict=True))
    clear = [c for c in checks if ps[c] < ALPHA and abs(c.bias.value) >= _TOLERATED * c.rmse]
    whole = [check for check in clear if check.site is None]
    sites = [c for c in clear if c.site and not any(c.bias.low <= w.bias.value <= c.bias.high for w in whole)]
    for first, *others in filter(None, (whole, sorted(sites, key=lambda check: -check.squared_error))):
        yield _finding(run, final, first, ps[first], others)
    if not clear:
        widest = max(float(max(check.bias.high, -check.bias.low)) for check in checks)
        tested = sum(check.site is not None for check in checks)
        where = f", in all or at any of {counted(tested, 'site')}" * bool(tested)
        text = f"The predictions are not clearly too high or too low by {_TOLERATED:.0%} of the RMSE{where}."
        text += f" A bias of up to {BIAS.format(widest, 1)} is not ruled out."
        yield NullResult(text, kind=_KIND, tests=len(checks), missable=widest)


def _finding(run: Run, final: FinalModel, check: _Check, p: float, others: list[_Check]) -> Finding:
    results, site, names = final.results(run), check.site, [other.site or "" for other in others]
    headline = f"On average, {final.words} predicts too {'much' if check.bias.value > 0 else 'little'}"
    detail = (
        f"On {'about ' * results.noisy}{check.bias.n:,} instances{site_words(run)}, its "
        f"{final.title(run, BIAS)} is {estimate_words(BIAS, check.bias)}, beside an RMSE of "
        f"{RMSE.format(check.rmse, 1)} (corrected {p_words(p)})."
    )
    rmse = float(results.estimate(RMSE, final.party).value)
    removable = sum(each.squared_error for each in (check, *others)) / final.labelled(run)
    return Finding(
        _KIND,
        f"{headline} at {site}." if site else f"{headline}.",
        detail + f" It is also biased at {listed(names, 4)}." * bool(names),
        FindingView("sites" if site else "overview", final.epoch, metric="" if site else BIAS.key),
        Bias(site, check.bias, check.rmse, p, names),
        # With the bias taken off, the RMSE would fall by this much. No other metric's loss is known.
        cost=rmse - max(rmse**2 - removable, 0) ** 0.5 if final.metric is RMSE else 0,
        test="a t test of the mean error, with Holm's correction for every site",
        discloses=Disclosure(groups=(Subgroup("site", site),) if site else ()),
        redaction=Redaction(f"{headline} at", (("site", site),), detail) if site else None,
    )
