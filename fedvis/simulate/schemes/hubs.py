"""What schemes with several groups or servers have in common."""

from collections.abc import Mapping, Sequence

import numpy as np

from fedvis.run import Role
from fedvis.simulate.entries import GLOBAL, Entry
from fedvis.simulate.federation import Federation, Member

Hubs = Mapping[str, Sequence[Member]]  # a global party's name, and the members that it serves


def describe_hubs(federation: Federation, hubs: Hubs, links: Sequence[tuple[str, str]] = ()) -> None:
    members = {name: [member.name for member in served] for name, served in hubs.items()}
    federation.notes["graph"] = {"hubs": members, "links": [list(link) for link in links]}


def by_site(federation: Federation, hubs: Hubs, scored: Sequence[Entry]) -> Entry:
    """One global party that scores each instance by the model that serves its site."""
    scores = np.zeros((len(federation.instances), len(federation.task.classes)))
    for entry in scored:
        assert entry.scores is not None and federation.instances.site is not None
        served = np.isin(federation.instances.site, [member.name for member in hubs[entry.name]])
        scores[served] = entry.scores[served]
    return Entry(GLOBAL, Role.GLOBAL, None, scores)
