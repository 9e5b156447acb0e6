"""The accountability measures by party, by epoch, or against LIME's sample count."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from fedvis.analysis.accountability import INSTANCES, Accountability, Timed, accountability, timed
from fedvis.analysis.attribution import Attribution, Method
from fedvis.progress import steps
from fedvis.queries.cache import remembered
from fedvis.queries.explaining.explanations import attribution
from fedvis.queries.explaining.models import Parties, explained_class, for_each_model, members
from fedvis.queries.explaining.subjects import kind_of, typical
from fedvis.run import Run
from fedvis.view.explaining import Case, Explainer

LIME_SAMPLES = (250, 500, 1_000, 2_000, 4_000, 8_000, 16_000)


class Across(StrEnum):
    PARTIES = "parties"
    EPOCHS = "epochs"
    SAMPLES = "samples"


@dataclass(frozen=True)
class Measured:
    epoch: int
    party: str
    lime_samples: int
    measures: Accountability


@dataclass(frozen=True)
class Accounts:
    across: Across
    samples: int  # of the two SHAP methods
    instances: int
    rows: tuple[Measured, ...]
    left_out: tuple[str, ...]


def accounts(
    run: Run,
    across: Across,
    epoch: int,
    parties: Parties = None,
    explainer: Explainer = Explainer(),  # noqa: B008
    positive: int | None = None,
) -> Accounts:
    """Explain the same 20 instances by all three methods. Runs set side by side are parties here."""
    kind_of(run)
    counts = LIME_SAMPLES if across == Across.SAMPLES else (explainer.samples,)

    def work(epoch: int, party: str) -> list[Measured]:
        def measure(lime_samples: int) -> Accountability:
            ways = {method: replace(explainer, method=method) for method in Method}
            ways[Method.LIME] = replace(ways[Method.LIME], samples=lime_samples)
            return accountability(
                {way: timed_explanations(run, epoch, party, ways[way], positive) for way in Method}
            )

        return [Measured(epoch, party, count, measure(count)) for count in counts]

    wanted = members(run, run.epochs if across == Across.EPOCHS else [epoch], parties)
    done, left_out = for_each_model(run, wanted, work, "Measuring accountability")
    rows = tuple(row for each in done.values() for row in each)
    return Accounts(across, explainer.samples, len(typical(run, INSTANCES)), rows, left_out)


@remembered
def timed_explanations(run: Run, epoch: int, party: str, explainer: Explainer, positive: int | None) -> Timed:
    """Explanations that are computed afresh, after a warm-up, so that their time is the real one."""
    cases = [(Case(one), explained_class(run, one, positive)) for one in typical(run, INSTANCES).tolist()]
    attribution(run, epoch, party, *cases[0], replace(explainer, samples=64))

    def work() -> Attribution:
        each = [attribution(run, epoch, party, *case, explainer) for case in steps(cases, explainer.method)]
        names = vars(each[0])
        return Attribution(**{name: np.concatenate([getattr(one, name) for one in each]) for name in names})

    return timed(work)
