"""Whether the final model's scores mean what they say: on all instances, and at each site."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fedvis.evaluation.evaluation import Evaluation
from fedvis.evaluation.scores import hard_parties
from fedvis.features.findings.final_model import FinalModel
from fedvis.features.findings.finding import (
    ALPHA,
    FEWEST,
    MIN_EFFECT,
    NEAR_MISS,
    Disclosure,
    Evidence,
    Finding,
    FindingView,
    NullResult,
    Redaction,
    Subgroup,
    estimate_words,
    near_miss_words,
    p_words,
    site_words,
)
from fedvis.kernels.calibration import ScoreBins
from fedvis.kernels.statistics import Estimate, holm
from fedvis.run import Run
from fedvis.run.metrics import OE_RATIO
from fedvis.run.task import Binary, Classification
from fedvis.words import class_words, counted, listed

_TOLERATED = 1.25  # times more or fewer events, or non-events, than expected
_KIND = "calibration"


@dataclass(frozen=True)
class Miscalibration(Evidence):
    site: str | None  # None for all instances
    event: str  # a class, or "error"
    observed: float
    expected: float
    oe_ratio: Estimate
    p: float
    other_sites: list[str]  # that are miscalibrated too


@dataclass(frozen=True, eq=False)
class _Check:
    """Observed against expected events, where an event is a positive instance or else an error."""

    site: str | None
    of_errors: bool
    bins: ScoreBins

    @property
    def totals(self) -> tuple[float, float]:
        """The observed and the expected events. Noise cannot take them outside the instances."""
        sums = np.clip([self.bins.observed.sum(), self.bins.expected.sum()], 0, self.bins.size)
        return float(sums[0]), float(sums[1])

    @property
    def gap(self) -> float:
        return float(abs(np.subtract(*self.totals)) / self.bins.size)

    @property
    def is_material(self) -> bool:
        sides = np.array([self.totals, self.bins.size - np.array(self.totals)])
        return self.gap >= MIN_EFFECT and bool((sides.max(axis=1) > _TOLERATED * sides.min(axis=1)).any())

    @property
    def ratio_words(self) -> str:
        return f"O/E ratio{' for errors' * self.of_errors} of {estimate_words(OE_RATIO, self.bins.oe_ratio)}"

    @property
    def regret(self) -> float:
        """The errors that it costs, over all thresholds: a score that is off by d costs d² / 2."""
        return self.gap**2 / 2 * int(self.bins.size)


def _bins(results: Evaluation, party: str) -> ScoreBins | None:
    if party not in results.parties or party in hard_parties(results.run, results.epoch):
        return None
    bins = results.score_bins()[results.parties.index(party)]
    return bins if bins.size >= FEWEST else None


def _checks(run: Run, final: FinalModel) -> Iterator[_Check]:
    results, two_sided = final.results(run), isinstance(final.task, Binary)
    if whole := _bins(results, final.party):
        yield from [_Check(None, False, whole)] * two_sided
        yield _Check(None, True, whole.errors(two_sided))
    if len(run.site_names) < 2:
        return
    for site, part in zip(results.partition("site").labels, results.split("site", OE_RATIO), strict=True):
        model = final.checkpoint if final.is_deployed else final.at_site(run, site)
        if site in run.site_names and model.epoch == final.epoch and (bins := _bins(part, model.party)):
            yield _Check(site, not two_sided, bins if two_sided else bins.errors(False))


def miscalibration(run: Run, final: FinalModel) -> Iterator[Finding | NullResult]:
    """Find too many or too few positives or errors for the scores. A site must differ from the whole."""
    if not isinstance(final.task, Classification):
        return
    checks = list(_checks(run, final)) if final.results(run).answers(OE_RATIO) else []
    if not checks:
        lack = f"To judge the calibration takes the probabilities of {FEWEST} instances."
        yield NullResult(lack, False, kind=_KIND)
        return
    ps = dict(zip(checks, holm([check.bins.p for check in checks]).tolist(), strict=True))
    clear = sorted((c for c in checks if ps[c] < ALPHA and c.is_material), key=lambda check: -check.regret)
    if not clear:
        yield _null_result(run, final, ps)
        return
    whole = [check for check in clear if check.site is None]
    alike = [check.bins.oe_ratio.value for check in whole if check.of_errors == checks[-1].of_errors]
    sites = [
        check
        for check in clear
        if check.site
        and not any(check.bins.oe_ratio.low <= each <= check.bins.oe_ratio.high for each in alike)
    ]
    for first, *others in filter(None, (whole[:1], sites)):
        yield _finding(run, final, first, ps[first], others)


def _null_result(run: Run, final: FinalModel, ps: dict[_Check, float]) -> NullResult:
    """`ps` are the corrected p-values. Where one is significant, only its effect is too small."""
    checks = list(ps)
    estimates = Estimate.stacked(check.bins.oe_ratio for check in checks)
    low, high = np.fmin.reduce(estimates.low), np.fmax.reduce(estimates.high)
    sites = sum(check.site is not None for check in checks)
    where = f", in all or at any of {counted(sites, 'site')}" * bool(sites)
    left = len(run.site_names) - sites if len(run.site_names) > 1 else 0
    events = "positives or errors" if isinstance(final.task, Binary) else "errors"
    claim = f"The scores do not clearly expect too many or too few {events}{where}."
    if min(ps.values()) < ALPHA:
        claim = f"The scores are off in the number of {events}{where}, but too little to be a finding."
    text = f"{claim} From {low:.2f} to {high:.2f} times the expected number is not ruled out."
    text += f" Not tested, for lack of instances: {counted(left, 'site')}." * bool(left)
    near, closest = [check for check in checks if ps[check] < NEAR_MISS and check.is_material], ""
    if check := min(near, key=ps.__getitem__, default=None):
        text += near_miss_words(ps[check])
        closest = f"It is an {check.ratio_words}{f' at {check.site}' * bool(check.site)}."
    missable = float(max(high - 1, 1 - low))
    return NullResult(text, kind=_KIND, tests=len(checks), missable=missable, closest=closest)


def _elsewhere(checks: list[_Check]) -> str:
    """Name the other sites by the way in which their scores are off."""
    ways = {
        way: [check.site for check in checks if (check.totals[0] > check.totals[1]) == more]
        for way, more in (("too few", True), ("too many", False))
    }
    events = "errors" if any(check.of_errors for check in checks) else "positives"
    parts = [f"{way} {events} at {listed(sites, 4)}" for way, sites in ways.items() if sites]
    return f" They expect {', and '.join(parts)}." * bool(parts)


def _finding(run: Run, final: FinalModel, check: _Check, p: float, others: list[_Check]) -> Finding:
    event = "error" if check.of_errors else final.task.score_name
    (observed, expected), size = check.totals, int(check.bins.size)
    if check.of_errors:
        fault = "are overconfident" if observed > expected else "are underconfident"
        count = f"the likeliest class is wrong on {observed:,.0f}"
    else:
        fault = f"{'under' if observed > expected else 'over'}estimate the chance of {class_words(event)}"
        count = f"{observed:,.0f} are labelled {event}"
    site, ratio = check.site, check.ratio_words
    if final.results(run).noisy:  # The counts would be mostly noise, and could exceed the instances.
        detail = f"About {size:,} instances{site_words(run)} give an {ratio}, corrected {p_words(p)}."
    else:
        detail = f"Of {'its ' * bool(site)}{size:,} instances{site_words(run)}, {count}, where the scores "
        detail += f"expect {expected:,.0f}{f': an {ratio}' * (expected >= 0.5)}, corrected {p_words(p)}."
        if not check.of_errors and max(check.totals) <= _TOLERATED * min(check.totals):
            detail += (
                f" Of the other class there are {size - observed:,.0f}, for {size - expected:,.0f} expected."
            )
    names = [other.site or "" for other in others]
    headline = f"The scores of {final.words} {fault}"
    return Finding(
        _KIND,
        f"{headline} at {site}." if site else f"{headline}.",
        detail + _elsewhere(others),
        FindingView("sites" if site else "threshold", final.epoch),
        Miscalibration(check.site, event, observed, expected, check.bins.oe_ratio, p, names),
        cost=sum(each.regret for each in (check, *others)) / final.labelled(run),
        test="a normal test of observed against expected events, with Holm's correction for every site",
        discloses=Disclosure(
            groups=(Subgroup("site", check.site),) if check.site else (),
            by_class=not check.of_errors,
        ),
        redaction=Redaction(f"{headline} at", (("site", site),), detail) if site else None,
    )
