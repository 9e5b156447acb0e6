"""One run from the sites' counts and, if there is one, the server's own run."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fedvis.errors import FedvisError
from fedvis.run.columns import Column
from fedvis.run.counts_file import dump_counts, parse_counts, read_counts
from fedvis.run.epochs import Party, Role
from fedvis.run.site_counts import SiteCounts, main_global
from fedvis.run.snapshot import LoadCache, Run
from fedvis.run.tables import TableAxis
from fedvis.run.views import BorrowedEpoch
from fedvis.words import counted, listed

if TYPE_CHECKING:
    from fedvis.run.recording.recorder import Recorder

Labelled = Mapping[str, SiteCounts]  # by what names each in an error: its path, or who sent it
# Counts one site's instances in a server's run, so that they pool with these other sites' counts.
SiteCounter = Callable[[Run, str, Sequence[SiteCounts]], SiteCounts]


def joined(server: Run | None, paths: Sequence[Path], count: SiteCounter) -> Run:
    """The server's run with the counts that it received, and with those of these files.

    A file takes the place of what its site sent. With no file, a run that has its own test set stays as it
    is, since that fills more views. Instances that only some of the sites sent are no such test set: they are
    counted, and pooled with the others' counts.
    """
    for position, path in enumerate(paths):
        if path in paths[:position]:
            raise FedvisError(f"{path} is given twice, and would count twice.")
    files = {str(path): read_counts(path) for path in paths}
    if server and not files:
        has_test_set = server.size and not _sites_with_instances(server, server.received)
        if has_test_set or not server.received:
            return server
    return PooledSummaries(server, files, count=count)


def _sites_with_instances(server: Run, summarised: Collection[str]) -> tuple[str, ...]:
    """The sites that sent instances in place of a summary. None did if the instances are the server's own."""
    sites, members = server.site_names, {server.party(name).site for name in server.parties}
    if not sites or (server.column("site").values < 0).any():
        return ()
    return sites if members.intersection(sites) and set(summarised).isdisjoint(sites) else ()


def accept_summary(recorder: "Recorder", site: str, content: bytes, known: dict[str, SiteCounts]) -> None:
    """Keep what a site sent in the server's run, under the server's name for that site.

    It is refused if it is damaged, or does not fit the `known` summaries, by site, to which it is added.
    """
    if (counts := parse_counts(content, _sender(site))).site != site:
        content = dump_counts(counts := counts.renamed(site))
    PooledSummaries(None, {_sender(name): each for name, each in (known | {site: counts}).items()})
    recorder.add_summary(site, content)
    known[site] = counts


def _sender(site: str) -> str:
    return f'The summary of "{site}"'


class _CountedEpoch(BorrowedEpoch):
    """The server's parties with their weights and metrics, and those that only the sites know."""

    def __init__(self, number: int, server: Run | None, summaries: Labelled) -> None:
        self._server = server if server and number in server._epochs else None
        logged = self._server._epoch(number).names if self._server else ()
        super().__init__(number, {name: (server, name) for name in logged if server})
        files = {label: counts.epochs.get(number, []) for label, counts in summaries.items()}
        self._counted: dict[str, Party] = {}
        for label, models in files.items():
            for model in models:
                party = Party(model.party, model.role, model.site, hard=model.hard)
                if self._counted.setdefault(party.name, party) != party:
                    raise FedvisError(
                        f'{label}: in epoch {number}, "{party.name}" has another role, site or kind of score '
                        "than in an earlier file.\nA name must stand for the same model at every site."
                    )
        mains = list(dict.fromkeys(filter(None, map(main_global, files.values()))))
        if len(mains) > 1:
            raise FedvisError(
                f'The global model of epoch {number} is "{mains[0]}" at one site, "{mains[1]}" at another.\n'
                "Every site must record it under the same name."
            )
        self.names = list(dict.fromkeys([*logged, *self._counted]))
        self.value_names = list(
            dict.fromkeys(s.name for counts in summaries.values() for s in counts.ranges if s.name)
        )
        self.main_global = mains[0] if mains else self._server.main_global(number) if self._server else None

    def parties(self) -> list[Party]:
        logged = self._server._logged(self.number) if self._server else {}
        hard = {name for name, party in self._counted.items() if party.hard}
        parties = (logged.get(name) or self._counted[name] for name in self.names)
        return [replace(party, scored=False, values=(), hard=party.name in hard) for party in parties]


class PooledSummaries(Run):
    """It has no instance. Its columns are the site, and the subgroups that every site counted alike."""

    def __init__(
        self, server: Run | None, files: Labelled, site: str | None = None, count: SiteCounter | None = None
    ) -> None:
        """With a `site`, it holds that site's counts alone."""
        self.server, self._files, self._count = server, files, count
        labelled = dict(_with_received(server, files))
        sent = list(labelled.values())
        self._counted_here = _sites_with_instances(server, [each.site for each in sent]) if server else ()
        if server and count:
            for name in self._counted_here:
                with suppress(FedvisError):  # A site that cannot be counted is named as one without results.
                    labelled[f'{server.path}: "{name}"'] = count(server, name, sent)
        _check_together(labelled)
        labelled = {label: counts for label, counts in labelled.items() if site in (None, counts.site)}
        self.summaries = {counts.site: counts for counts in labelled.values()}
        sites = list(self.summaries.values())
        paths = [*((server.sources or [server.path]) if server else ()), *map(Path, files)]
        self.path, self.sources = paths[0], tuple(paths)
        whose = sites[0].site if len(sites) == 1 else counted(len(sites), "site")
        self.name = server.name + (f" at {site}" if site else "") if server else f"counts of {whose}"
        numbers = {
            *(server.epochs if server else ()),
            *(epoch for counts in sites for epoch in counts.epochs),
        }
        epochs = {number: _CountedEpoch(number, server, labelled) for number in sorted(numbers)}
        columns = {"site": Column(np.empty(0, np.int32), tuple(self.summaries))}
        columns |= {name: _column(axis) for name, axis in common_subgroups(sites).items()}
        loaders: dict[str, Callable[[], object]] = {
            f"column {name}": partial(columns.get, name) for name in columns
        }
        if all(counts.weighted for counts in sites):
            loaders["sample_weight"] = partial(np.empty, 0)
        super().__init__(self.name, epochs, LoadCache(loaders))
        self.kind, self.classes, self.column_names = sites[0].kind, list(sites[0].classes), list(columns)
        self.ranges = {stated.name: stated for counts in reversed(sites) for stated in counts.ranges}
        directions = {name: stated.higher_is_better for name, stated in self.ranges.items()}
        self.higher_is_better = dict(server.higher_is_better if server else {})
        self.higher_is_better |= {name: up for name, up in directions.items() if name and up is not None}
        if server:
            self.notes, self.interruption, self.compact = server.notes, server.interruption, server.compact
        if unfinished := [counts.site for counts in sites if not counts.finished]:
            self.interruption = f"the job had not come to its end at {listed(unfinished)}"

    @property
    def abandoned(self) -> list[Run]:
        return self.server.abandoned if self.server else []

    def _of_site(self, site: str) -> Run:
        if self.server:  # A site that sent its instances has every view.
            return (
                self.server if site in self._counted_here else PooledSummaries(self.server, self._files, site)
            )
        return PooledSummaries(None, {label: c for label, c in self._files.items() if c.site == site})

    def refreshed(self) -> Run:
        server = self.server and self.server.refreshed()
        return self if server is self.server else PooledSummaries(server, self._files, count=self._count)

    def stamp(self, epoch: int) -> Hashable:
        return self._epoch(epoch)


def common_subgroups(sites: Sequence[SiteCounts]) -> dict[str, TableAxis]:
    """The subgroups that all sites divide alike. Each has the level `missing` if any site's has."""
    common = {}
    for name, first in sites[0].subgroups.items():
        axes = [counts.subgroups.get(name) for counts in sites]
        if all(axis and (set(axis.levels), axis.cuts) == (set(first.levels), first.cuts) for axis in axes):
            common[name] = replace(first, missing=any(axis.missing for axis in axes if axis))
    return common


def _column(axis: TableAxis) -> Column:
    return Column(np.empty(0, np.int32), axis.levels) if axis.levels else Column(np.empty(0))


def _with_received(server: Run | None, files: Labelled) -> Labelled:
    if not server:
        return files
    given = {counts.site for counts in files.values()}
    received = {
        f"{server.path}: {_sender(site)}": parse_counts(server.received[site], _sender(site)).renamed(site)
        for site in server.received
        if site not in given
    }
    return {label: _in_servers_names(counts, server) for label, counts in (received | dict(files)).items()}


def _in_servers_names(counts: SiteCounts, server: Run) -> SiteCounts:
    """A site's one global model of an epoch is the server's, whatever either calls it."""
    names = {}
    for epoch in counts.epochs.keys() & server._epochs.keys():
        ours = [model.party for model in counts.epochs[epoch] if model.role is Role.GLOBAL]
        theirs, taken = server.main_global(epoch), {model.party for model in counts.epochs[epoch]}
        if len(ours) == 1 and theirs and theirs not in taken and ours[0] not in server._epoch(epoch).names:
            names[epoch, ours[0]] = theirs
    return counts.renamed(counts.site, names) if names else counts


def _check_together(files: Labelled) -> None:
    first_label, first = next(iter(files.items()))
    owners: dict[str, str] = {}
    for label, counts in files.items():
        if (owner := owners.setdefault(counts.site, label)) != label:
            raise FedvisError(
                f'{owner} and {label} are both of the site "{counts.site}", which would count twice.\n'
                "If they are different sites, export them with fedvis counts --site NAME."
            )
        if counts.kind is not first.kind:
            raise FedvisError(f"{first_label} is of the task {first.kind}, but {label} of {counts.kind}.")
        if counts.classes != first.classes:
            raise FedvisError(
                f"{first_label} has the classes {listed(first.classes, 10)}, but {label} has "
                f"{listed(counts.classes, 10)}.\nEvery site must record the same classes=, in order."
            )
