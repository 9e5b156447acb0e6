"""What the gate answers: a verdict for each rule and slice."""

import math
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any

import numpy as np

from fedvis.features.findings.deployed import DEPLOYED
from fedvis.features.findings.finding import Disclosure
from fedvis.features.result import Columns, Result, attribute_columns
from fedvis.kernels.statistics import Estimate
from fedvis.run import Role
from fedvis.run.metrics import Metric


class Failure(StrEnum):
    """Why a rule fails."""

    VALUE = "value"  # The value breaks it.
    INTERVAL = "interval"  # The value keeps to it, and the interval does not.
    NOISE = "noise"  # The summaries' noise or bins leave it in doubt, on whichever side the value lies.
    UNDEFINED = "undefined"  # There is no value to compare.
    INCOMPLETE = "incomplete"  # Instances, sites or parties could not be judged, or the run is unfinished.


@dataclass(frozen=True)
class Subject:
    """What a verdict's figures are of, so that a report can format them or withhold them."""

    metric: Metric
    discloses: Disclosure
    each: str | None = None  # the column that the verdict's slice is one value of
    has_rival: bool = False  # Another model sets the bound.
    is_marginal: bool = False  # The value keeps to a fixed bound, and its interval does not.


@dataclass(frozen=True)
class Verdict:
    """Whether a rule holds, on one slice if it has "on each"."""

    rule: str
    passed: bool
    value: float = math.nan
    bound: float = math.nan
    low: float = math.nan  # the value's 95% interval
    high: float = math.nan
    instances: int | None = None
    party: str | None = None
    slice: str | None = None  # under "on each", which one
    remark: str = ""
    role: str | None = None  # the party's
    basis: str = ""  # the instances, in words
    failure: Failure | None = None
    threshold: float | None = None  # at which it was judged, if that was one for all its instances
    in_sample: bool = False  # The threshold was chosen on instances that it is judged on.
    subject: Subject | None = field(default=None, repr=False, compare=False)

    def __bool__(self) -> bool:
        return self.passed

    @property
    def estimate(self) -> Estimate:
        return Estimate(*map(np.asarray, (self.value, self.low, self.high, self.instances or 0)))

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PUBLIC}

    @property
    def text(self) -> str:
        is_joined = self.role == Role.PERSONAL and str(self.party).startswith(DEPLOYED)
        model = "each site's own model, as deployed," if is_joined else f"the {self.role} model {self.party}"
        words = f"{model} has {_digits(self.value, self.bound)}" * bool(self.party)
        if self.party and not math.isnan(self.low):
            words += f" (95% interval {_digits(self.low, self.bound)} to {_digits(self.high, self.bound)})"
        words += f" on {self.basis}" if self.basis else ""
        rule = " ".join(self.rule.split()) + (f" [{self.slice}]" if self.slice else "")
        return (
            f"{'pass' if self.passed else 'FAIL'}  {rule}:  {'; '.join(filter(None, (words, self.remark)))}"
        )


_PUBLIC = tuple(item.name for item in fields(Verdict) if item.repr)


def _digits(value: float, bound: float) -> str:
    """Write a value with enough digits to tell it from its bound."""
    apart = (digits for digits in range(4, 13) if f"{value:.{digits}g}" != f"{bound:.{digits}g}")
    return "n/a" if math.isnan(value) else f"{value:.{next(apart, 4)}g}"


@dataclass(frozen=True)
class Gate(Result):
    """The verdict on each rule. It is true only if all of them passed."""

    epoch: int
    verdicts: tuple[Verdict, ...]

    @property
    def passed(self) -> bool:
        return all(self.verdicts)

    def __bool__(self) -> bool:
        return self.passed

    def columns(self) -> Columns:
        return attribute_columns(self.verdicts, _PUBLIC)

    def sentences(self) -> list[str]:
        return ["Passed." if self.passed else "Failed.", *(verdict.text for verdict in self.verdicts)]
