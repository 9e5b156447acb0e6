"""The groups of epochs, under /epochs and /abandoned: reading them, and laying them out."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.run.columns import name_of
from fedvis.run.compact.scores import read_compact_scores
from fedvis.run.epochs import SCORES, Blob, Epoch, Party, Role, Span, StaleRead, main_global_of, role_named
from fedvis.run.limits import check_limit
from fedvis.run.log_odds import log_odds_from_probabilities
from fedvis.run.storage.hdf5 import Array, Group, LazyArray
from fedvis.run.storage.hdf5_writer import fixed_strings, link_name, preallocate
from fedvis.run.storage.layer_datasets import LayerDataset, lay_out_layer, narrow_last

_PER_PARTY = "parties", "roles", "sites", "parents", "hard", "examples"


def epoch_path(number: int, attempt: int | None = None) -> str:
    """Where fedvis writes an epoch of the run, or one of an abandoned attempt."""
    return f"epochs/{number}" if attempt is None else f"abandoned/{attempt}/{number}"


def numbered_groups(group: Group | None) -> dict[int, bytes]:
    """Map the numbers that a group's members spell to their names, in ascending order."""
    if not group:
        return {}
    check_limit(group.place, group.id.get_num_objs(), "epochs")
    names: dict[int, bytes] = {}
    for name in sorted(group.members):
        if not re.fullmatch(rb"[+-]?\d{1,18}", name):
            raise FedvisError(f"{group.place}/{name_of(name)}: an epoch's name must be a whole number.")
        if (other := names.setdefault(int(name), name)) != name:
            raise FedvisError(f"{group.place} holds epoch {int(name)} twice, as {other!r} and {name!r}.")
    return dict(sorted(names.items()))


def _members(parent: Group | None) -> Iterator[tuple[int, Group]]:
    for number, name in numbered_groups(parent).items():
        if group := parent and parent.group(name):
            yield number, group


def read_epochs(root: Group, size: int) -> list[dict[int, "StoredEpoch"]]:
    """Read the epochs of the run, followed by those of each abandoned attempt."""
    attempts: list[dict[int, StoredEpoch]] = []
    total = 0
    for parent in (root.group("epochs"), *(group for _, group in _members(root.group("abandoned")))):
        attempts.append({})
        for number, group in _members(parent):
            attempts[-1][number] = epoch = StoredEpoch(group, size)
            total += len(epoch.names)
            check_limit(root.source.label, total, "parties over all epochs")
    return attempts


def epoch_at(root: Group, path: str, size: int) -> "StoredEpoch":
    """Open the epoch that fedvis wrote at an `epoch_path`."""
    group: Group | None = root
    for name in path.split("/"):
        group = group and group.group(name)
    if not group:
        raise StaleRead
    return StoredEpoch(group, size)


class BlobDataset(NamedTuple):
    """The bytes of one kind of blob, and where each party's begin and end."""

    array: LazyArray
    offsets: Sequence[int]


class StoredEpoch(Epoch):
    """One epoch's group. All but the scores, the weights and the metrics is read at once."""

    def __init__(self, group: Group, size: int) -> None:
        self.names, self.size, self._place = _party_names(group), size, group.place
        self.revision = group.word("revision")
        count = len(self.names)
        roles = _per_party(group, "roles", "text", count, "local")
        known = {role: role_named(role, f"{group.place}/roles") for role in set(roles)}
        self._roles = [known[role] for role in roles]
        self.main_global = main_global_of(zip(self.names, self._roles, strict=True))
        self._sites = _per_party(group, "sites", "names", count, "")
        self._parents = _per_party(group, "parents", "names", count, "")
        self._hard = _per_party(group, "hard", "whole numbers", count, False)
        self._examples = _per_party(group, "examples", "whole numbers", count, -1)
        self.scores = _scores(group, self.names, size)
        self._scored = (
            _per_party(group, "scored", "whole numbers", count, True) if self.scores else [0] * count
        )
        self.classes = max(2, math.prod(self.scores.axes)) if self.scores else None
        self.blobs = {blob: table for blob in Blob if (table := _blobs(group, blob, count))}
        if Blob.COMPACT_SCORES in self.blobs:
            self.classes = _compact_classes(group)
            self._scored = [self.blob_size(Blob.COMPACT_SCORES, name) for name in self.names]
        self._values = _values(group.group("values"), self.names, size)
        self.value_names = list(self._values)
        self.log_odds = _log_odds(group, self.names, self.scores)
        self.is_sparse = Blob.COMPACT_SCORES in self.blobs or any(t.spans for t in self.layers().values())
        self._metric_names, self._metrics = _metrics(group, count)
        self._on_sites = _SiteMetrics(sites) if (sites := group.group("site_metrics")) else None

    @cached_property
    def positions(self) -> Mapping[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    def layers(self) -> dict[str, LayerDataset]:
        return ({SCORES: self.scores} if self.scores else {}) | self._values

    def parties(self) -> list[Party]:
        metrics = self._metrics.read().astype(float).tolist() if self._metrics else [()] * len(self.names)
        on_sites = self._on_sites.read() if self._on_sites else {}
        weights = [table.offsets for blob, table in self.blobs.items() if blob is not Blob.COMPACT_SCORES]
        return [
            Party(
                name,
                self._roles[i],
                self._sites[i] or None,
                self._parents[i] or None,
                hard=bool(self._hard[i]),
                scored=bool(self._scored[i]),
                has_weights=any(offsets[i + 1] > offsets[i] for offsets in weights),
                examples=int(self._examples[i]) if self._examples[i] >= 0 else None,
                metrics={k: v for k, v in zip(self._metric_names, metrics[i], strict=True) if v == v},
                site_metrics=on_sites.get(name, {}),
                values=tuple(value for value, table in self._values.items() if name in table.rows),
            )
            for i, name in enumerate(self.names)
        ]

    def read_layer(self, layer: str, names: Sequence[str], first: int, out: NDArray[np.float32]) -> None:
        if layer == SCORES and Blob.COMPACT_SCORES in self.blobs:
            read_compact_scores(self, names, out, first, self._place)
        elif table := self.layers().get(layer):
            table.read(names, first, out)
        else:
            raise StaleRead

    def span(self, layer: str, name: str) -> Span | None:
        table = self.layers().get(layer)
        return table.span(name) if table and name in table.rows else None

    def has_log_odds(self, name: str) -> bool:
        is_double = bool(self.scores and self.scores.array.dtype.itemsize > 4)
        return is_double or bool(self.log_odds and name in self.log_odds.rows)

    def read_log_odds(self, name: str, out: NDArray[np.float32]) -> None:
        if not self.scores or name not in self.positions:
            raise StaleRead
        if self.log_odds and name in self.log_odds.rows:
            self.log_odds.read([name], 0, out[None])
            return
        part = self.scores.span(name).within(0, len(out))
        part.blank_around(out, 0)
        exact, own = self.scores.read_exactly(name)[: part.size], part.cut(out, 0)
        narrow_last(exact, own)
        own[...] = log_odds_from_probabilities(exact, own)

    def blob_size(self, blob: Blob, name: str) -> int:
        if blob not in self.blobs or name not in self.positions:
            return 0
        offsets, position = self.blobs[blob].offsets, self.positions[name]
        return offsets[position + 1] - offsets[position]

    def read_blob(self, blob: Blob, name: str, start: int, stop: int) -> NDArray[np.uint8]:
        if not (size := self.blob_size(blob, name)) or stop > size:
            raise StaleRead
        array, offsets = self.blobs[blob]
        base = offsets[self.positions[name]]
        return array.read(base + start, base + stop)


class _SiteMetrics:
    """An epoch's table of metrics on the sites' data. It has a row for each pair of a party and a site."""

    def __init__(self, group: Group) -> None:
        parties = group.dataset("parties", "names", 1)
        self._parties = parties.strings() if parties else []
        self._sites = _per_party(group, "sites", "names", len(self._parties), "")
        self._names, self._values = _metrics(group, len(self._parties))

    def read(self) -> dict[str, dict[str, dict[str, float]]]:
        """Return the values by party, then metric, then site."""
        metrics: dict[str, dict[str, dict[str, float]]] = {}
        rows = self._values.read().astype(float).tolist() if self._values else []
        for party, site, row in zip(self._parties, self._sites, rows, strict=False):
            for name, value in zip(self._names, row, strict=True):
                if not math.isnan(value):
                    metrics.setdefault(party, {}).setdefault(name, {})[site] = value
        return metrics

    @staticmethod
    def write(epoch: h5py.Group, parties: Sequence[Party]) -> None:
        rows: dict[tuple[str, str], dict[str, float]] = {}
        for party in parties:
            for name, values in party.site_metrics.items():
                for site, value in values.items():
                    rows.setdefault((party.name, site), {})[name] = value
        if rows:
            group = epoch.create_group("site_metrics")
            group["parties"], group["sites"] = map(fixed_strings, zip(*rows, strict=True))
            _write_metrics(group, list(rows.values()))


def _party_names(group: Group) -> list[str]:
    array = group.dataset("parties", "names", 1)
    if not array:
        raise FedvisError(f'{group.place} has no dataset "parties" that names its models.')
    check_limit(array.place, array.shape[0], "parties in one epoch")
    names = array.strings()
    if len(set(names)) < len(names):
        raise FedvisError(f'{array.place} names "{max(names, key=names.count)}" more than once.')
    return names


def _per_party(group: Group, name: str, kind: str, count: int, default: Any) -> list[Any]:
    """Read an optional dataset with one value for each party."""
    array = group.dataset(name, kind, 1)
    if not array:
        return [default] * count
    if array.shape != (count,):
        raise FedvisError(f"{array.place} has {array.shape[0]:,} values, but the epoch has {count} parties.")
    return array.strings() if isinstance(default, str) else array.read().tolist()


def _layer_array(group: Group, name: str | bytes, *dimensions: int) -> Array | None:
    """Open a layer. With spans, one axis stands for both the parties and the instances."""
    array = group.dataset(name, "numbers")
    if array:
        array.check_axes(tuple(n - (array.attribute("spans") is not None) for n in dimensions))
    return array


def _scores(group: Group, names: Sequence[str], size: int) -> LayerDataset | None:
    array, count = _layer_array(group, "scores", 2, 3), len(names)
    if not array:
        return None
    if not (table := LayerDataset.open(array, names, size)) or 0 in table.axes:
        raise FedvisError(
            f"{array.place} has the shape {array.shape}, "
            f"but the epoch has {count:,} parties and the run has {size:,} labels.\n"
            "The axes are party, instance and, optionally, class."
        )
    check_limit(array.place, math.prod(table.axes), "classes")
    return table


def _values(group: Group | None, names: Sequence[str], size: int) -> dict[str, LayerDataset]:
    if not group:
        return {}
    check_limit(group.place, group.id.get_num_objs(), "columns")
    tables, order = {}, {}
    for link in sorted(group.members):
        array = _layer_array(group, link, 2)
        assert array
        flags = array.attribute("logged") or ["1"] * len(names)
        owners = list(compress(names, (flag not in ("0", "False") for flag in flags)))
        if len(flags) != len(names) or not (table := LayerDataset.open(array, owners, size)):
            raise FedvisError(
                f"{array.place} has the shape {array.shape}, "
                f"but {len(owners):,} parties have it and the run has {size:,} instances."
            )
        name = array.word("name") or name_of(link)
        tables[name] = table
        order[name] = int(array.word("position") or len(group.members))
    return {name: tables[name] for name in sorted(order, key=order.__getitem__)}


def _log_odds(group: Group, names: Sequence[str], scores: LayerDataset | None) -> LayerDataset | None:
    array = _layer_array(group, "log_odds", 2, 3)
    if not array:
        return None
    owners = list(compress(names, _per_party(group, "has_log_odds", "whole numbers", len(names), True)))
    table = scores and LayerDataset.open(array, owners, scores.size)
    if not (scores and table and table.axes == scores.axes):
        raise FedvisError(f'{array.place} must have a row like those of "scores" for each of "has_log_odds".')
    return table


def _blobs(group: Group, blob: Blob, count: int) -> BlobDataset | None:
    array = group.dataset(blob, "whole numbers", 1)
    if not array:
        return None
    bounds = group.dataset(blob.offsets, "whole numbers", 1)
    offsets = bounds.read().tolist() if bounds and bounds.shape == (count + 1,) else []
    edges = [0, *offsets, array.shape[0]]
    if array.dtype != np.uint8 or not offsets or edges != sorted(edges):
        raise FedvisError(f'{array.place} must be bytes that "{blob.offsets}" divides among the parties.')
    return BlobDataset(array.later(), offsets)


def _compact_classes(group: Group) -> int:
    classes = group.word("classes")
    if not re.fullmatch("[0-9]{1,9}", classes) or int(classes) < 3:
        raise FedvisError(f'{group.place} has compact scores, and needs their number of "classes".')
    check_limit(group.place, int(classes), "classes")
    return int(classes)


def _metrics(group: Group, count: int) -> tuple[list[str], LazyArray | None]:
    array = group.dataset("metrics", "numbers", 2)
    if not array:
        return [], None
    names = group.dataset("metric_names", "text", 1)
    if not names or array.shape != (count, *names.shape):
        raise FedvisError(
            f'{array.place} must have a row for each party and a column for each of "metric_names".'
        )
    check_limit(array.place, names.shape[0], "columns")
    return names.strings(), array.later()


def lay_out_epoch(
    group: h5py.Group,
    revision: str,
    parties: Sequence[Party],
    epoch: Epoch,
    shape: tuple[int, ...],
    has_log_odds: Sequence[bool],
) -> None:
    """Write an epoch's group, with holes for its large arrays. `shape` is that of one party's scores."""

    def spans(layer: str, owners: Iterable[Party]) -> list[Span | None]:
        whole = Span(0, shape[0])
        return [(epoch.span(layer, p.name) or whole).within(*whole) if p.has(layer) else None for p in owners]

    write_parties(group, revision, parties)
    for blob in Blob:
        is_scores = blob is Blob.COMPACT_SCORES
        sizes = [
            epoch.blob_size(blob, p.name) if (p.scored if is_scores else p.has_weights) else 0
            for p in parties
        ]
        if any(sizes):
            group[blob.offsets] = np.cumsum([0, *sizes])
            preallocate(group, blob, (sum(sizes),), np.uint8)
    if Blob.COMPACT_SCORES in group:
        group.attrs["classes"] = shape[-1]
    elif any(party.scored for party in parties):
        lay_out_layer(group, "scores", spans(SCORES, parties), shape)
        if not all(party.scored for party in parties):
            group["scored"] = [party.scored for party in parties]
    for position, name in enumerate(dict.fromkeys(name for party in parties for name in party.values)):
        logged, path = [name in party.values for party in parties], f"values/{link_name(name)}"
        lay_out_layer(
            group.require_group("values"), link_name(name), spans(name, compress(parties, logged)), shape[:1]
        )
        group[path].attrs.update(name=fixed_strings(name), position=position, logged=logged)
    if any(has_log_odds):
        group["has_log_odds"] = has_log_odds
        lay_out_layer(group, "log_odds", spans(SCORES, compress(parties, has_log_odds)), shape)


def write_parties(group: h5py.Group, revision: str, parties: Sequence[Party]) -> None:
    """Write all of an epoch but its large arrays, in place of what the group has of that."""
    for name in (*_PER_PARTY, "metric_names", "metrics", "site_metrics"):
        group.pop(name, None)
    group.attrs["revision"] = fixed_strings(revision)
    group["parties"] = fixed_strings([party.name for party in parties])
    group["roles"] = fixed_strings([party.role.value for party in parties])
    if any(party.site for party in parties):
        group["sites"] = fixed_strings([p.site or (p.name if p.role is Role.LOCAL else "") for p in parties])
    if any(party.parent for party in parties):
        group["parents"] = fixed_strings([party.parent or "" for party in parties])
    if any(party.hard for party in parties):
        group["hard"] = [party.hard for party in parties]
    if any(party.examples is not None for party in parties):
        group["examples"] = [-1 if party.examples is None else party.examples for party in parties]
    _write_metrics(group, [party.metrics for party in parties])
    _SiteMetrics.write(group, parties)


def _write_metrics(group: h5py.Group, rows: Sequence[Mapping[str, float]]) -> None:
    if names := list({name: None for row in rows for name in row}):
        group["metric_names"] = fixed_strings(names)
        group["metrics"] = [[row.get(name, np.nan) for name in names] for row in rows]
