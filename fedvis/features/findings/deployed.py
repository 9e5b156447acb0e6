"""What a personalised federation deploys: at each site its personal model, and elsewhere the global one."""

from bisect import bisect_right
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from fedvis.evaluation.cache import cached
from fedvis.evaluation.evaluation import Checkpoint
from fedvis.evaluation.results import counted_parties
from fedvis.features.personalisation.compute import is_personalised
from fedvis.run import Party, Role, Run
from fedvis.run.task import task_of
from fedvis.run.views import Extra, as_recorded, viewed

DEPLOYED = "deployed"
_ELSEWHERE = None  # stands for a site without a personal model


def deployed_name(run: Run) -> str:
    """Give `DEPLOYED`, unless a recorded party has that name."""
    name, taken = DEPLOYED, as_recorded(run).parties
    while name in taken:
        name += " (joined)"
    return name


@cached
def _histories(run: Run) -> dict[str | None, list[Checkpoint]]:
    """List each site's personal models that have results, and the global ones, in the order of the epochs."""
    histories: dict[str | None, list[Checkpoint]] = defaultdict(list)
    sites, task = set(run.site_names), task_of(run)
    for epoch in run.epochs if is_personalised(run) else ():
        counted, main = set(counted_parties(run, epoch, task)), run.main_global(epoch)
        for party in (party for party in run.roster(epoch) if party.name in counted):
            if party.name == main or (party.role is Role.PERSONAL and party.site in sites):
                histories[_ELSEWHERE if party.name == main else party.site].append(
                    Checkpoint(epoch, party.name)
                )
    return dict(histories)


def _latest(history: list[Checkpoint], epoch: int) -> Checkpoint | None:
    count = bisect_right(history, epoch, key=lambda model: model.epoch)
    return history[count - 1] if count else None


def personal_model(run: Run, epoch: int, site: str | None) -> Checkpoint | None:
    """Give a site's personal model as it was last evaluated by this epoch."""
    return _latest(_histories(run).get(site, []), epoch) if site else None


def _first_personal(run: Run) -> Checkpoint | None:
    return min((history[0] for site, history in _histories(run).items() if site), default=None)


def as_deployed(run: Run) -> Run:
    """Add a party that gives each instance the output of the model that its site deploys.

    It is the run itself where there are no personal models, or no instances to join their outputs on.
    """
    if run.compared or not (run.size and _first_personal(run)):
        return run
    return viewed(
        run, extra=Extra(deployed_name(run), _is_present, scores=_scores, values=_joined, like=_like)
    )


def _is_present(run: Run, epoch: int) -> bool:
    """Say whether the joined party is in an epoch: only if one of the models that it joins is."""
    first = _first_personal(run)
    roles = {party.role for party in run.roster(epoch) if party.scored or party.values}
    return bool(first and first.epoch <= epoch and roles & {Role.PERSONAL, Role.GLOBAL})


def _like(run: Run, epoch: int) -> Party:
    first = _first_personal(run)
    assert first
    return run._member(*first)


def _scores(run: Run, epoch: int) -> NDArray[np.float32]:
    return _joined(run, epoch, "")


def _joined(run: Run, epoch: int, value: str) -> NDArray[np.float32]:
    """Join the scores, or with `value` those values. An instance whose model gave none is NaN."""

    def outputs(model: Checkpoint | None, rows: slice | None = None) -> NDArray[np.float32] | None:
        if model is None or not run._member(*model).has(value):
            return None
        return run.values(*model, value, rows) if value else run.scores(*model, rows)

    template = outputs(_first_personal(run))
    assert template is not None
    shared = outputs(_latest(_histories(run).get(_ELSEWHERE, []), epoch))
    joined = np.full_like(template, np.nan) if shared is None else shared.copy()
    for site, rows in zip(run.site_names, _rows_by_site(run), strict=True):
        if len(rows) and (model := personal_model(run, epoch, site)):
            own = outputs(model, slice(rows[0], rows[-1] + 1))
            joined[rows] = np.nan if own is None else own[rows - rows[0]]
    return joined


@cached
def _rows_by_site(run: Run) -> list[NDArray[np.intp]]:
    codes = run.column("site").values
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.searchsorted(codes[order], np.arange(len(run.site_names))))[1:]
