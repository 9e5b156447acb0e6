"""Parties whose updates are near copies of each other, which the audit names together."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from fedvis.features.audit.evidence import PartyEvidence, UpdateEvidence
from fedvis.features.audit.features import AuditFeature
from fedvis.features.audit.judgement import Suspect, Unusual
from fedvis.features.audit.observations import NEAR, harm
from fedvis.words import listed

_REASONS = "copy", "crafted", "anomalous", "backdoor"  # Idle parties are alike without copying.
_MAX_GROUPS = 3
_STEADY = 0.5  # the share of a suspect's epochs in which a party that is not one must be its nearest


def name_together(
    table: UpdateEvidence, judgements: Mapping[str, Suspect | Unusual]
) -> list[Suspect | Unusual]:
    """Add to each suspect those that it nearly copies. One of those that is not suspect itself differs."""
    suspects = {party: each for party, each in judgements.items() if isinstance(each, Suspect)}
    groups: dict[str, set[str]] = {}
    for party, other in _links(table, suspects):
        joined = groups.get(party, {party}) | groups.get(other, {other})
        groups.update(dict.fromkeys(joined, joined))
    named = dict(judgements)
    for party in sorted(groups, key=table.updates.position.__getitem__):
        group = tuple(sorted(groups[party]))
        if suspect := suspects.get(party):
            named[party] = replace(suspect, group=group)
        else:
            others = listed([other for other in group if other != party], 4)
            text = f"{party} sends updates that are near copies of those of {others}. It may be their source."
            named[party] = Unusual(party, text, harm(_record(table, party)), _distance(table), group)
    return list(named.values())


def group_sentences(suspects: Iterable[Suspect]) -> list[str]:
    """Name each group once. A suspect's own text names no other party, since a site may be shown it."""
    grouped = [suspect for suspect in suspects if suspect.group]
    copied = {suspect.group for suspect in grouped if suspect.reason == "copy"}
    return [
        f"The updates of {listed(group, 6)} are near copies."
        + (" One of them may be an honest source." if group in copied else "")
        for group in list(dict.fromkeys(suspect.group for suspect in grouped))[:_MAX_GROUPS]
    ]


def _record(table: UpdateEvidence, party: str) -> PartyEvidence:
    column = table.updates.position[party]
    return PartyEvidence(table, column, table.compared_by_party[column])


def _distance(table: UpdateEvidence) -> AuditFeature:
    weights = np.isfinite(table[AuditFeature.NEAREST_DISTANCE]).any()
    return AuditFeature.NEAREST_DISTANCE if weights else AuditFeature.SHIFT_NEAREST_DISTANCE


def _links(table: UpdateEvidence, suspects: Mapping[str, Suspect]) -> Iterator[tuple[str, str]]:
    """Pair each suspect with the parties whose updates lay nearest to its own, and very near."""
    distances = table[_distance(table)]
    for party in (party for party, suspect in suspects.items() if suspect.reason in _REASONS):
        record = _record(table, party)
        held = record.updates[np.isin(record.epochs, suspects[party].epochs)]
        nearest = table.nearest[held[distances[held] < NEAR]]
        for column, count in Counter(table.updates.columns[nearest[nearest >= 0]].tolist()).items():
            if (other := table.parties[column]) in suspects or count >= _STEADY * len(held):
                yield party, other
