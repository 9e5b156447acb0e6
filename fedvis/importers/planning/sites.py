"""Infer what tells the site of each instance: a column, or the parties that scored it."""

from collections.abc import Mapping, Sequence

from fedvis.importers.loading.join import InstanceIndex
from fedvis.importers.loading.scores import ScoreArray
from fedvis.importers.loading.sites import named_sites, sites_by_party
from fedvis.importers.names import vocabulary as v
from fedvis.importers.options import BY_PARTY, NONE, Options
from fedvis.run import Column

_LEAST_MEAN_SIZE = 5  # of a site. A column with smaller groups is rather one of customers or devices.


def infer_site(
    placed: Sequence[ScoreArray], instances: InstanceIndex, columns: Mapping[str, Column], plan: Options
) -> Options:
    """Prefer the column `site`, then one that names the parties, their own instances, and a telling name."""
    if plan.site_column or "site" in columns:
        return Options(site_column="site")
    parties = {each.party for each in placed}
    categorical = {
        name: column.as_categorical()
        for name, column in columns.items()
        if column.categories or v.kind_of(name) in (v.DataKind.SITE, v.DataKind.PARTY)
    }
    counts = {name: len(column.categories or ()) for name, column in categorical.items()}
    few = [name for name in categorical if 1 < counts[name] <= instances.size / _LEAST_MEAN_SIZE]
    for name in few:
        matched = set(named_sites(parties, categorical[name]).values())
        is_chance = v.kind_of(name) is None and all(len(site) < 3 for site in matched)  # as grades A and B
        if 2 * len(matched) > counts[name] and not is_chance:
            return Options(site_column=name)
    own = sites_by_party(placed, instances, plan)
    names = (own and own.categories) or ()
    if own and (instances.has_own_sets or (len(names) > 1 and v.REPEAT.isdisjoint(v.words(*names)))):
        return Options(site_column=BY_PARTY)
    named = [name for name in few if v.names_places(name)]
    if not named and any(map(v.is_own_model, parties)):  # Beside `local`, a `client` is no customer.
        named = [name for name in few if v.words(name) & {"client", "cid", "node", "participant"}]
    return Options(site_column=named[0] if len(named) == 1 else NONE)
