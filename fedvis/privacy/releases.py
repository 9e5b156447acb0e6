"""From a site's run to the bytes that may leave the site."""

import hashlib
import os
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from unicodedata import normalize

from numpy.random import default_rng

from fedvis.errors import FedvisError
from fedvis.privacy import ledger as ledgers
from fedvis.privacy.counting import CountedUnits, site_instances
from fedvis.privacy.exact import exact_counts
from fedvis.privacy.mechanism import summary_tables
from fedvis.privacy.plan import ReleasePlanner
from fedvis.privacy.policy import Policy
from fedvis.privacy.statement import statement
from fedvis.run import Run
from fedvis.run.counts_file import dump_counts, parse_counts, write_counts
from fedvis.run.kinds import Kind
from fedvis.run.site_counts import ModelCounts, SiteCounts
from fedvis.words import listed


@dataclass(frozen=True, eq=False)
class Release:
    """A site's summary, ready to send.

    Attributes
    ----------
    content : bytes
        The file, as JSON.
    spent : float or None
        The site's epsilon over all of its summaries, this one included. None for exact counts.
    repeated : bool
        Whether it had been released before, and so cost nothing.
    ledger : Path or None
        Where the site keeps what it has released.
    """

    content: bytes
    spent: float | None = None
    repeated: bool = False
    ledger: Path | None = None

    @cached_property
    def summary(self) -> SiteCounts:
        return parse_counts(self.content, "The summary")

    @property
    def epsilon(self) -> float | None:
        return self.summary.epsilon

    def statement(self) -> str:
        """Say in plain words what leaves the site, and what is guaranteed."""
        return statement(self.summary, self.spent)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file. Its name must end in .counts for fedvis to open it."""
        write_counts(self.content, Path(path))

    def __repr__(self) -> str:
        return self.statement()


def release(
    run: Run,
    site: str | None = None,
    policy: Policy = Policy(),  # noqa: B008 (it is frozen)
    ledger: str | os.PathLike[str] | None = None,
    *,
    finished: bool | None = None,
    repeat: bool = True,
) -> Release:
    """Summarise a site's results, and charge that to its ledger, which by default lies in the run's folder.

    `finished` overrides what the run says of that. With `repeat`, the same question of the same data gets its
    earlier answer. Turn that off where the receiver chooses the models: whether it got an answer or a refusal
    would tell it whether two of them score every instance alike.
    """
    received = (run.server or run).received
    if site and site in received:  # A server hands out what that site sent.
        return Release(received[site], repeated=True)
    if run.summaries:
        way_out = f" With --site it writes out those of {listed(received, 20)}." if received else ""
        lack = f', and none of "{site}"' if site and site not in run.summaries else ""
        raise FedvisError(f"{run.path} holds counts already{lack}.{way_out}")
    site, own = site_instances(run, site)
    finished = run.finished if finished is None else finished
    if policy == Policy(exact=True) and _fits_format_1(run):
        return Release(dump_counts(exact_counts(run, site, own, finished)))
    planner, budget = ReleasePlanner(run, site, policy), None if policy.exact else policy.cost
    rng = default_rng(0 if policy.exact else None)  # The guarantee does not rest on its draws.
    sample = CountedUnits(run, own, planner.ranges, planner.most_weight, rng)

    def summarise() -> bytes:
        return dump_counts(_summary(run, site, sample, planner, budget, finished))

    if budget is None:
        return Release(summarise())
    source = (run.sources or [run.path])[0].resolve()
    path = source.with_name(ledgers.NAME) if ledger is None else Path(ledger).absolute()
    models = [vars(_described(run, *model)) for model, _ in planner.inputs]
    data = sample.digest(planner.inputs, planner.subgroups)
    options = budget, planner.subgroups, [*map(float, policy.thresholds)], planner.ranges, planner.most_weight
    question = _digest(site, run.classes, models, data, *options)
    name, instances = normalize("NFC", site), _digest(source.name, sample.digest())
    request = ledgers.ReleaseRequest(name, instances, question, budget, policy.limit)
    entry = ledgers.spend(path, request, summarise, repeat)
    content = entry.content
    if entry.repeated and (earlier := parse_counts(content, str(path))).finished != finished:
        content = dump_counts(replace(earlier, finished=finished))  # That is public, and costs nothing.
    return Release(content, float(entry.spent), entry.repeated, path)


def _fits_format_1(run: Run) -> bool:
    plain = run.groups is None and run.sample_weight is None
    scored = any(party.scored for epoch in reversed(run.epochs) for party in run.roster(epoch))
    return run.kind is Kind.CLASSIFICATION and plain and scored


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _described(run: Run, epoch: int, name: str) -> ModelCounts:
    party = run._member(epoch, name)
    return ModelCounts(epoch, name, party.role, party.site, party.hard)


def _summary(
    run: Run,
    site: str,
    sample: CountedUnits,
    planner: ReleasePlanner,
    budget: Fraction | None,
    finished: bool,
) -> SiteCounts:
    tables = summary_tables(sample, planner, budget)
    counted = {model for table in tables for model in table.models}
    epochs = sorted({epoch for epoch, _ in counted})
    logged = [(epoch, party.name) for epoch in epochs for party in run.roster(epoch)]
    return SiteCounts(
        site=site,
        kind=run.kind,
        classes=tuple(run.classes),
        ranges=planner.ranges,
        grouped=run.groups is not None,
        weighted=run.sample_weight is not None,
        epsilon=None if budget is None else float(budget),
        models=tuple(_described(run, *model) for model in logged if model in counted),
        tables=tuple(tables),
        finished=finished,
    )
