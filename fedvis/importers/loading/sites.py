"""The site of each instance, and the parties that follow from it.

Sites that evaluate apart each hold a piece of the global model's results, and these are joined into one
party. A single column such as `local` holds a piece of each site's own model, and is divided among them.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.loading.join import InstanceIndex
from fedvis.importers.loading.metrics import PartyLog
from fedvis.importers.loading.scores import ScoreArray
from fedvis.importers.names import vocabulary as v
from fedvis.importers.names.selectors import split_names
from fedvis.importers.names.slots import Slot
from fedvis.importers.options import BY_PARTY, EVERY_PARTY, NONE, Options
from fedvis.importers.report import ImportReport
from fedvis.importers.values import Values
from fedvis.run import Column
from fedvis.words import listed

_MAX_DIVIDED_SCORES = 2**31  # Each site's model takes room for all instances.


@dataclass
class SiteLayout:
    sources: dict[Slot, list[Slot]]  # for each slot of the run, the slots that were read for it
    column: Column | None = None
    divided: dict[str, int] = field(default_factory=dict)  # the code of the site that a party is confined to

    def outputs(self, party: str, pieces: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Make one party's arguments of `Recorder.log_epoch` from those of its sources."""
        result: dict[str, Any] = {}
        for key in {key: None for piece in pieces for key in piece}:
            first, *others = each = [piece[key] for piece in pieces if key in piece]
            if isinstance(first, dict):
                result[key] = self.outputs(party, each)
            elif isinstance(first, np.ndarray):
                result[key] = self._confined(party, reduce(np.fmax, others, first))  # Gaps are NaN.
            else:
                result[key] = first
        return result

    def _confined(self, party: str, values: Values) -> Values:
        if self.column and party in self.divided:
            values = values.copy()
            values[self.column.values != self.divided[party]] = np.nan
        return values

    def logs(self, logs: Mapping[Slot, PartyLog]) -> dict[Slot, PartyLog]:
        """Move what was logged for a piece to the joined party, as `north/loss` for the piece of north."""
        moved = {piece: slot for slot, pieces in self.sources.items() for piece in pieces if piece != slot}
        result = {slot: log for slot, log in logs.items() if slot not in moved}
        for piece in filter(logs.get, moved):
            own, joined = logs[piece], result.get(moved[piece], PartyLog())
            site = v.model_and_site(piece[1])[1]
            metrics = joined.metrics | {f"{site}/{name}": value for name, value in own.metrics.items()}
            result[moved[piece]] = replace(joined, metrics=metrics, weights=joined.weights or own.weights)
        return result

    def owners(self, parties: Collection[str]) -> dict[str, str]:
        """Give each party the site that its name speaks of, however the column spells it."""
        return named_sites(parties, self.column) if self.column else {}


def named_sites(parties: Collection[str], column: Column) -> dict[str, str]:
    """Match `north_local` with the value `North`, and `client_3` with `3`."""
    names = column.categories or ()
    keys = {v.site_key(name): name for name in names}
    spellings = (keys if len(keys) == len(names) else {}) | {name: name for name in names}
    found = {}
    for party in parties:
        site = v.model_and_site(party)[1]
        found[party] = spellings.get(party) or spellings.get(site) or spellings.get(v.site_key(site))
    return {party: site for party, site in found.items() if site}


def sites_by_party(placed: Sequence[ScoreArray], instances: InstanceIndex, plan: Options) -> Column | None:
    """Give each instance the site in the name of the party that scored it, or None if sites share some."""
    shared, codes = split_names(plan.global_party), np.full(instances.size, -1, np.int32)
    names: dict[str, int] = {}
    for each in placed:
        site = v.model_and_site(each.party)[1]
        if not site or each.party in shared or v.is_global(site) or v.is_standalone(site):
            continue
        rows, code = instances.rows_of(each.array), names.setdefault(site, len(names))
        if not instances.has_own_sets and (
            len(each.array) >= instances.size or ((codes[rows] >= 0) & (codes[rows] != code)).any()
        ):
            return None
        codes[rows] = code
    ordered = Column.categorical([list(names)])
    return Column(np.append(ordered.values, np.int32(-1))[codes], ordered.categories) if names else None


def site_layout(
    placed: Sequence[ScoreArray],
    instances: InstanceIndex,
    attributes: Mapping[str, Any],
    logged: Collection[Slot],
    plan: Options,
    report: ImportReport,
) -> SiteLayout:
    """`placed` are all scores and values, and `logged` the slots that have metrics or weights."""
    column = _site_column(placed, instances, attributes, plan, report)
    layout = SiteLayout({each.slot: [each.slot] for each in placed}, column)
    if column and plan.site_column:
        _join_global(layout, column, placed, instances, plan, report)
        _divide_own(layout, column, placed, instances, {party for _, party in logged}, report)
    return layout


def _site_column(
    placed: Sequence[ScoreArray],
    instances: InstanceIndex,
    attributes: Mapping[str, Any],
    plan: Options,
    report: ImportReport,
) -> Column | None:
    name, columns = plan.site_column, attributes["columns"]
    if not name:  # A plan that is older than the option.
        is_by_party = instances.has_own_sets and "site" not in columns
        return sites_by_party(placed, instances, plan) if is_by_party else None
    if name == NONE:
        return None
    if name == BY_PARTY:
        if not (column := sites_by_party(placed, instances, plan)):
            raise FedvisError(f"--site-column {BY_PARTY}: the parties have no instances of their own.")
        report.note("site", f"{listed(column.categories or ())}, each with instances of its own")
        return column
    if isinstance(features := attributes.get("features"), dict):
        columns = features | columns
    found = columns.get(name) or next((c for n, c in columns.items() if n.lower() == name.lower()), None)
    if not found:
        known = f" There are: {listed(columns, 20)}." if columns else ""
        raise FedvisError(f'--site-column: no column "{name}" describes the instances.{known}')
    column = found.as_categorical()
    report.note("site", f'{listed(column.categories or ())}; from the column "{name}"')
    return column


def _join_global(
    layout: SiteLayout,
    column: Column,
    placed: Sequence[ScoreArray],
    instances: InstanceIndex,
    plan: Options,
    report: ImportReport,
) -> None:
    """Join `north/global` and `south/global`, if each scored only its own site and all in the same form."""
    owners = named_sites({each.party for each in placed}, column)
    codes = {name: code for code, name in enumerate(column.categories or ())}
    pieces: dict[str, list[ScoreArray]] = {}
    for each in placed:
        model = v.model_and_site(each.party)[0] or ("global" if plan.global_party == EVERY_PARTY else "")
        if each.party in owners and v.is_global(model) and each.party not in split_names(plan.global_party):
            pieces.setdefault(model, []).append(each)
    for model, group in pieces.items():
        slots, parties = dict.fromkeys(each.slot for each in group), [each.party for each in group]
        scores = {each.slot: each for each in reversed(group)}  # They come before the values.
        forms = {(each.scale, each.array.shape[1:]) for each in scores.values()}
        are_own = all(
            (column.values[instances.rows_of(each.array)] == codes[owners[each.party]]).all()
            for each in group
        )
        are_apart = len({(epoch, owners[party]) for epoch, party in slots}) == len(slots)
        is_free = not any((epoch, model) in layout.sources for epoch, _ in slots)
        if are_own and are_apart and is_free and len(forms) == 1:
            for slot in slots:
                layout.sources.setdefault((slot[0], model), []).extend(layout.sources.pop(slot))
            report.note("party", f"{model} joins {listed(parties, 3)}")


def _divide_own(
    layout: SiteLayout,
    column: Column,
    placed: Sequence[ScoreArray],
    instances: InstanceIndex,
    logged: Collection[str],
    report: ImportReport,
) -> None:
    """Divide `local`, `standalone` or `personal` among the sites, unless they have such models already."""
    sites, parties = column.categories or (), {each.party for each in placed}
    if len(sites) < 2 or column.values.min() < 0:
        return
    taken = {v.model_and_site(party)[0] or "local" for party in named_sites(parties, column)}
    for party in sorted(filter(v.is_own_model, parties - {*logged, *taken})):
        group = [each for each in placed if each.party == party]
        if len(sites) * sum(np.prod(each.array.shape) for each in group) > _MAX_DIVIDED_SCORES:
            continue
        is_local = v.has_only(party, {"local", "model"})
        names = [site if is_local else f"{site} {party}" for site in sites]
        if not parties.isdisjoint(names) or any(map(v.is_global, names)):
            continue
        for each in group:
            layout.sources.pop(each.slot, None)
            for code in np.unique(column.values[instances.rows_of(each.array)]).tolist():
                layout.sources[each.epoch, names[code]], layout.divided[names[code]] = [each.slot], code
        parties.update(names)
        report.note("party", f"{party} is each site's own model; if it is one model, add --site-column none")
