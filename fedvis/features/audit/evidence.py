"""The audit's features of a whole run as tables, and one party's part of them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from fedvis.evaluation.cache import cached
from fedvis.evaluation.sparse import SparseTable
from fedvis.features.audit.features import AuditFeature
from fedvis.features.audit.score_features import balanced_sample, score_features
from fedvis.features.audit.score_shifts import ClassShifts, ScoreShift, Values
from fedvis.features.audit.weight_features import weight_features
from fedvis.features.federation.compute import CLASS_COUNT, local_party_names
from fedvis.features.weights.compute import local_parties
from fedvis.run import Run
from fedvis.run.views import as_recorded, at_epoch

_MAX_CLASSES = 16  # kept of one update: those whose loss changes most, half of them each way
_INDEX = {feature: place for place, feature in enumerate(AuditFeature)}


@dataclass(frozen=True, eq=False)
class ClassTable:
    """The per-class features, in a row for each update and class. The first three are indices."""

    updates: NDArray[np.int32]
    classes: NDArray[np.int32]
    rivals: NDArray[np.int32]
    values: ClassShifts


@dataclass(frozen=True, eq=False)
class UpdateEvidence:
    """The features of every update, which is one local party's training in one epoch."""

    updates: SparseTable  # a cell for each, with the local parties as its columns
    classes: tuple[str, ...]
    values: Values  # (features, updates), NaN where it could not be measured
    peers: Values  # shaped like `values`: the median of the other parties
    nearest: NDArray[np.intp]  # (updates,), the position of the most similar update of its epoch, or -1
    by_class: ClassTable
    class_counts: Values  # (parties, classes) as logged, else NaN
    instances: int  # how many the scores were compared on

    @property
    def epochs(self) -> tuple[int, ...]:
        return self.updates.epochs

    @property
    def parties(self) -> tuple[str, ...]:
        return self.updates.parties

    def __getitem__(self, feature: AuditFeature) -> Values:
        return self.values[_INDEX[feature]]

    def of_peers(self, feature: AuditFeature) -> Values:
        return self.peers[_INDEX[feature]]

    @cached_property
    def compared(self) -> NDArray[np.bool_]:
        """Which updates can be set against two others or more."""
        return ~np.isnan(np.fmin(self.of_peers(AuditFeature.NORM), self.of_peers(AuditFeature.MARGIN_RATIO)))

    @cached_property
    def compared_by_party(self) -> list[NDArray[np.intp]]:
        """For each party, the positions of its `compared` updates, in order of epoch."""
        cells = np.flatnonzero(self.compared)
        columns = self.updates.columns[cells]
        ends = np.bincount(columns, minlength=len(self.parties)).cumsum()
        return np.split(cells[np.argsort(columns, kind="stable")], ends[:-1])

    @cached_property
    def spreads(self) -> dict[AuditFeature, float]:
        """For each feature, how far the median update lies from its peers."""
        return dict(zip(AuditFeature, map(_median, np.abs(self.values - self.peers)), strict=True))

    @cached_property
    def shares(self) -> Values:
        """Each class's share of a party's examples, (parties, classes), by the party's own counts."""
        return self.class_counts / self.class_counts.sum(axis=1, keepdims=True)

    @cached_property
    def pooled_shares(self) -> Values:
        """Each class's share of all the parties' examples."""
        pooled = np.nansum(self.class_counts, axis=0)
        return pooled / max(pooled.sum(), 1)


def audited(run: Run) -> Run:
    """Give the run that holds the evidence: the server's own, if sites' summaries were joined to it."""
    return at_epoch(run.server, run.until) if run.server else as_recorded(run)


@cached
def evidence(run: Run) -> UpdateEvidence:
    updates, counts = _logged_counts(run)
    cells = {
        (run.epochs[row], updates.parties[column]): cell
        for cell, (row, column) in enumerate(
            zip(updates.rows.tolist(), updates.columns.tolist(), strict=True)
        )
    }
    values = np.full((len(AuditFeature), len(cells) + 1), np.nan, np.float32)
    features = dict(zip(AuditFeature, values, strict=True))
    instances, tables, nearest = balanced_sample(run), [], np.full(len(cells) + 1, -1)
    with np.errstate(all="ignore"):
        # The weights come last, since their word on the nearest peer is the better one.
        for epoch, parties, own, shift, similar in chain(
            score_features(run, instances), weight_features(run)
        ):
            # A party whose latest role is not local has no cell. It gets a spare one, which is dropped.
            places = np.array([cells.get((epoch, party), -1) for party in parties])
            if similar:
                nearest[places] = [cells.get((epoch, party), -1) for party in similar]
            if shift and cells:
                own |= _class_weighted_features(shift, counts[updates.columns[places]])
                tables.append(_class_rows(shift, places))
            for feature, value in own.items():
                features[feature][places] = value
        values = values[:, :-1]
        features = dict(zip(AuditFeature, values, strict=True))
        features[AuditFeature.EXAMPLES][:] = updates.values
        _fill_peer_ratios(features, updates.rows)
    table = np.concatenate(tables or [np.zeros((3 + len(ClassShifts._fields), 0))], axis=1, dtype=np.float32)
    by_class = ClassTable(*table[:3].astype(np.int32), ClassShifts(*table[3:]))  # type: ignore[call-arg]
    peers = _peers_in_epoch(values, updates.rows)
    return UpdateEvidence(
        updates, tuple(run.classes), values, peers, nearest[:-1], by_class, counts, len(instances)
    )


def _logged_counts(run: Run) -> tuple[SparseTable, Values]:
    """Give each update's number of examples, and the latest class counts, (parties, classes)."""
    columns = {name: column for column, name in enumerate(local_party_names(run))}
    counts, examples = np.full((len(columns), len(run.classes)), np.nan), []
    keys = [CLASS_COUNT + name for name in run.classes]
    for epoch in run.epochs:
        parties = [party for party in local_parties(run, epoch) if party.name in columns]
        examples.append(([party.name for party in parties], [party.examples or np.nan for party in parties]))
        for party in parties:
            logged = [party.metrics.get(key, 0) for key in keys]
            if min(logged, default=0) >= 0 and 0 < sum(logged) < np.inf:
                counts[columns[party.name]] = logged
    return SparseTable.gather(run.epochs, list(columns), examples), counts


def _class_weighted_features(shift: ScoreShift, counts: Values) -> dict[AuditFeature, Values]:
    """Weigh the per-class features of some updates by their parties' (updates, classes) counts.

    Training makes a model predict each class about as often as its labels have it, however little it learns.
    """
    shares = counts[:, shift.classes] / counts[:, shift.classes].sum(axis=1, keepdims=True)
    before, after = ((table @ shares[..., None])[..., 0] - shares for table in shift.confusions)
    return {
        AuditFeature.MIX_ERROR: np.abs(after).sum(axis=1) / 2,
        AuditFeature.MIX_CORRECTION: 1 - np.abs(after).sum(axis=1) / np.abs(before).sum(axis=1),
        AuditFeature.OWN_LOSS_DROP: (shares * shift.by_class.relative_loss_drop).sum(axis=1),
        AuditFeature.OWN_SLOPE_BEFORE: (shares * shift.by_class.slope_before).sum(axis=1),
        AuditFeature.OWN_SLOPE_AFTER: (shares * shift.by_class.slope_after).sum(axis=1),
    }


def _class_rows(shift: ScoreShift, updates: NDArray[np.intp]) -> Values:
    """Give the columns of a `ClassTable` for some updates, as (columns, rows)."""
    columns = updates[:, None], shift.classes, shift.rivals, *shift.by_class
    table = np.empty((len(columns), *shift.rivals.shape), np.float32)
    for row, values in zip(table, columns, strict=True):
        row[...] = values
    if len(shift.classes) > _MAX_CLASSES:
        order = np.argsort(shift.by_class.loss_drop, axis=1)
        kept = np.sort(np.hstack([order[:, : _MAX_CLASSES // 2], order[:, -_MAX_CLASSES // 2 :]]))
        table = np.take_along_axis(table, kept[None], 2)
    return table[:, updates >= 0].reshape(len(columns), -1)


def _fill_peer_ratios(features: dict[AuditFeature, Values], epochs: NDArray[np.intp]) -> None:
    """Fill in the ratios to the peers. Norms grow with the root of the examples, or at worst linearly."""

    def ratio(values: Values) -> Values:
        peers = _peers_in_epoch(values, epochs)
        return values / np.where(peers > 0, peers, np.nan)

    examples = features[AuditFeature.EXAMPLES]
    features[AuditFeature.EXAMPLES_SHARE][:] = examples / np.bincount(epochs, np.nan_to_num(examples))[epochs]
    features[AuditFeature.EXAMPLES_RATIO][:] = ratio(examples)
    more = np.nan_to_num(features[AuditFeature.EXAMPLES_RATIO], nan=1)
    allowance = np.maximum(np.sqrt(more), more / 2)
    for size, bare, allowed in (
        (AuditFeature.NORM, AuditFeature.NORM_RATIO, AuditFeature.ADJUSTED_NORM_RATIO),
        (AuditFeature.SHIFT, AuditFeature.SHIFT_RATIO, AuditFeature.ADJUSTED_SHIFT_RATIO),
    ):
        features[bare][:] = ratio(features[size])
        features[allowed][:] = ratio(features[size] / allowance)
    features[AuditFeature.PROJECTION][:] = (
        features[AuditFeature.PEER_COSINE] * features[AuditFeature.NORM_RATIO]
    )
    features[AuditFeature.CENTRE_DISTANCE][:] = ratio(features[AuditFeature.CENTRE_DISTANCE])


def _peers_in_epoch(values: Values, epochs: NDArray[np.intp]) -> Values:
    """Apply `peers_median` within each epoch of (..., updates) values. Epochs of one size go together."""
    medians, sizes = np.empty_like(values), np.bincount(epochs)[epochs]
    for size in np.unique(sizes):
        cells = np.flatnonzero(sizes == size).reshape(-1, size)
        medians[..., cells] = peers_median(values[..., cells])
    return medians


def peers_median(values: Values) -> Values:
    """Give each of the (..., parties) values the median of the other parties', if there are two."""
    order = np.argsort(values, axis=-1)
    ranks, ordered = np.argsort(order, axis=-1), np.take_along_axis(values, order, -1)
    others = np.count_nonzero(~np.isnan(values), axis=-1, keepdims=True) - 1
    low, high = (
        np.take_along_axis(ordered, (middle + (middle >= ranks)).clip(0, values.shape[-1] - 1), -1)
        for middle in ((others - 1) // 2, others // 2)
    )
    return np.where((others >= 2) & ~np.isnan(values), low / 2 + high / 2, np.nan)


@dataclass(frozen=True)
class Accusation:
    reason: str
    words: str  # what follows the party's name
    feature: AuditFeature  # the feature that shows it best
    epochs: tuple[int, ...]


def _median(values: Values) -> float:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) else np.nan


@dataclass(frozen=True, eq=False)
class PartyEvidence:
    """One party's features in some epochs. Indexing gives a median; NaN fails every comparison."""

    evidence: UpdateEvidence
    column: int
    updates: NDArray[np.intp]  # positions in the evidence

    @property
    def party(self) -> str:
        return self.evidence.parties[self.column]

    @property
    def epochs(self) -> tuple[int, ...]:
        return tuple(self.evidence.epochs[row] for row in self.evidence.updates.rows[self.updates])

    def series(self, feature: AuditFeature) -> Values:
        return self.evidence[feature][self.updates]

    def peers_series(self, feature: AuditFeature) -> Values:
        return self.evidence.of_peers(feature)[self.updates]

    def __getitem__(self, feature: AuditFeature) -> float:
        return _median(self.series(feature))

    def peers(self, feature: AuditFeature) -> float:
        return _median(self.peers_series(feature))

    def _class_rows(self) -> NDArray[np.bool_]:
        return np.isin(self.evidence.by_class.updates, self.updates)

    def by_class(self) -> ClassShifts:
        """Average the per-class features over the epochs. A class that was never measured has NaN."""
        table, rows, count = self.evidence.by_class, self._class_rows(), len(self.evidence.classes)
        sizes = np.bincount(table.classes[rows], minlength=count)
        sizes = np.where(sizes > 0, sizes, np.nan)
        return ClassShifts(
            *(np.bincount(table.classes[rows], column[rows], count) / sizes for column in table.values)
        )

    def rival(self, index: int) -> int:
        """The class that most often gains most on this one's instances."""
        table = self.evidence.by_class
        return int(np.bincount(table.rivals[self._class_rows() & (table.classes == index)]).argmax())
