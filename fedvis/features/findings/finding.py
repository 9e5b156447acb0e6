"""What a finding is, and what it takes to be one."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any, NamedTuple

from fedvis.features.federation.compute import group_words
from fedvis.kernels.statistics import Estimate
from fedvis.run import Run
from fedvis.run.metrics import Metric
from fedvis.view.selection import Selection

ALPHA = 0.005  # for each question, after correcting for everything that it searched
NEAR_MISS = 0.1  # a corrected p below this is no all-clear
MIN_EFFECT = 0.005  # of a share: a smaller difference matters to nobody, however certain
MIN_RATIO = 0.01  # the same for a metric without bounds, as a share of its value
FEWEST = 20  # instances in a slice that is spoken of
GRAVE = math.inf  # the cost of a finding that changes how all others must be read
PAIRED_TEST = "a paired test, corrected for every comparison that was tried"
ONE_SEED = (
    "One run against another cannot tell method from seed: fedvis compare tests methods over their seeds."
)


@dataclass(frozen=True)
class FindingView:
    """The view that shows a finding."""

    tab: str = "overview"
    epoch: int | None = None
    scope: Selection | None = None
    by: str = ""  # what the slices tab slices by
    focus: Selection | None = None  # the slice that stands out there
    party: str = ""
    metric: str = ""  # its key; empty for the one that the findings go by


@dataclass(frozen=True, eq=False)
class Evidence:
    """The numbers behind a finding. Each kind of finding has a subclass, beside the code that finds it."""

    def to_dict(self) -> dict[str, Any]:
        """Give the fields as JSON has them. An optional one is left out unless it is set."""
        values = ((item, getattr(self, item.name)) for item in fields(self))
        return {
            item.name.rstrip("_"): estimate_fields(value) if isinstance(value, Estimate) else value
            for item, value in values
            if value is not None or item.default is not None
        }


class Subgroup(NamedTuple):
    """The instances with one value of a column, a feature or the class."""

    by: str  # one of `slice_keys`
    label: str


@dataclass(frozen=True)
class Disclosure:
    """Whose figures a finding gives, beyond those of the final model on all instances."""

    parties: tuple[str, ...] = ()
    groups: tuple[Subgroup, ...] = ()
    selections: tuple[Selection, ...] = ()  # sets of instances that are no single `Subgroup`
    by_class: bool = False  # the figures tell the classes apart, as a sensitivity does


@dataclass(frozen=True)
class Redaction:
    """A finding's words without the values of any column, for a reader who may not see them."""

    opening: str  # the headline, up to where it names the slice
    conditions: tuple[tuple[str, str], ...]  # of the slice: one of `slice_keys`, and the words for it
    detail: str  # without the name of any slice
    others: tuple[str, ...] = ()  # the keys of the slices that only the finding's detail names

    @property
    def by(self) -> tuple[str, ...]:
        """Every key whose values the finding names."""
        return tuple(dict.fromkeys((*(by for by, _ in self.conditions), *self.others)))


@dataclass(frozen=True, eq=False)
class Finding:
    """A statement about a run, with its evidence and the view that shows it.

    Its `cost` is what the metric on all instances loses by it: a class that is a tenth of the instances and
    30 points worse than the others costs 0.03. Good news costs nothing.
    """

    kind: str
    headline: str  # one short sentence, without any figure that `discloses` covers
    detail: str = ""  # the counts and the interval behind it
    view: FindingView = FindingView()
    evidence: Evidence = field(default_factory=Evidence)
    _: KW_ONLY
    cost: float = 0
    test: str = ""  # the statistical test that it passed; empty if it only describes
    discloses: Disclosure | None = None  # A report leaves out a finding that does not declare this.
    redaction: Redaction | None = None  # if it names a slice

    @property
    def text(self) -> str:
        return f"{self.headline} {self.detail}".strip()

    def redacted(self, withheld: Mapping[str, str]) -> "Finding":
        """Take out the values of some `slice_keys`. `withheld` maps each to the name of its column."""
        if not self.redaction or withheld.keys().isdisjoint(self.redaction.by):
            return self
        parts = (
            f"one value of {withheld[by]}" if by in withheld else words
            for by, words in self.redaction.conditions
        )
        return replace(
            self, headline=f"{self.redaction.opening} {' and '.join(parts)}.", detail=self.redaction.detail
        )


@dataclass(frozen=True)
class NullResult:
    """Why a question gave no finding: nothing stood out, or the run cannot answer it."""

    text: str  # what was tested, and how large an effect it could have missed. It singles out no instances.
    answered: bool = True
    _: KW_ONLY
    kind: str = ""  # of the finding that was looked for
    tests: int = 0
    missable: float = math.nan  # the size of an effect that could have gone unseen, in the metric's units
    closest: str = ""  # a near miss. It may name a slice and give its figures, so no report shows it.

    @property
    def full_text(self) -> str:
        return f"{self.text} {self.closest}".strip()


def is_material(metric: Metric, gap: float, reference: float) -> bool:
    """Say whether a difference is large enough to matter, however certain it is."""
    bounded = math.isfinite(metric.bounds[1] - metric.bounds[0])
    return abs(gap) >= (MIN_EFFECT if bounded else MIN_RATIO * abs(reference))


def shared_decimals(metric: Metric, estimate: Estimate) -> int | None:
    """Give the decimals that a value and its interval's ends share, unless it is a percentage or extreme."""
    typical = sorted(abs(float(each)) for each in estimate.arrays[:3])[1]
    is_plain = not metric.percent and 1e-4 <= typical < 999 and not math.isnan(estimate.low)
    return 2 - math.floor(math.log10(typical)) if is_plain else None


def estimate_words(metric: Metric, estimate: Estimate) -> str:
    decimals = shared_decimals(metric, estimate)
    value, low, high = (
        metric.format(float(each), 1) if decimals is None else f"{each:z,.{decimals}f}"
        for each in estimate.arrays[:3]
    )
    return value if math.isnan(estimate.low) else f"{value} (95% interval {low} to {high})"


def gap_number(metric: Metric, gap: Any, sign: str = "") -> str:
    """Write a difference as a bare number, in points if the metric is a percentage."""
    return (
        f"{100 * gap:{sign}z.1f}"
        if metric.percent
        else f"{gap:{sign}z,.3g}"
        if abs(gap) < 999
        else f"{gap:{sign},.0f}"
    )


def gap_numbers(metric: Metric, gap: Estimate, sign: str = "") -> list[str]:
    """Write a difference and the ends of its interval as bare numbers."""
    decimals = shared_decimals(metric, gap)
    return [
        gap_number(metric, each, sign) if decimals is None else f"{each:{sign}z,.{decimals}f}"
        for each in gap.arrays[:3]
    ]


def gap_words(metric: Metric, gap: Any) -> str:
    return gap_number(metric, gap) + " points" * metric.percent


def difference_words(metric: Metric, gap: Estimate, side: str) -> str:
    """Word a positive difference with its interval, as in "2.5 points better (95% interval 1.8 to 3.2)"."""
    value, low, high = gap_numbers(metric, gap)
    return f"{value}{' points' * metric.percent} {side} (95% interval {low} to {high})"


def site_words(run: Run) -> str:
    """Give what must follow a count of instances, if they are one site's alone or stand for groups."""
    return group_words(run) + " at this site" * (len(run.site_names) == 1)


def p_words(p: float) -> str:
    return "p < 0.0001" if p < 0.0001 else f"p = {p:.2g}"


def near_miss_words(p: float) -> str:
    return f" That is no all-clear: the closest has {p_words(p)} after correction."


def estimate_fields(estimate: Estimate) -> dict[str, float]:
    return {
        "value": float(estimate.value),
        "low": float(estimate.low),
        "high": float(estimate.high),
        "n": int(estimate.n),
    }
