"""The audit's features of the parties' weights, in one pass over a run. They serve any task."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedvis.features.audit.features import AuditFeature, UpdateFeatures
from fedvis.features.audit.likeness import all_identical, highest_cosine, likeness_of, peers_mean, regress
from fedvis.features.audit.score_shifts import Values, cosine, norm
from fedvis.features.weights.compute import Updates, local_parties, update_epochs, updates
from fedvis.kernels.threads import on_one_thread
from fedvis.progress import steps
from fedvis.run import Run

Features = dict[AuditFeature, Values]

_MAX_LAG = 5  # epochs by which a stale party's start is looked for
_STEPS = 4  # global steps that an update is regressed on
_USUAL = 0.4  # the quantile of the parties that stands for honest use of an input: attackers may be many
_FLOOR, _BLANK = 0.1, 0.01  # of an even share of the update, below which an input is quiet, and blank
_FAVOURED = 4  # times the usual share
_REGRESSION = (
    AuditFeature.UNEXPLAINED, AuditFeature.PEERS_COEFFICIENT, AuditFeature.SELF_COEFFICIENT,
    AuditFeature.STEP_COEFFICIENT, AuditFeature.OLDER_COEFFICIENT,
)  # fmt: skip


class _Step(NamedTuple):
    """A model's update, and where it began, as (1, sketch) arrays."""

    start: NDArray
    change: NDArray
    earlier: tuple[NDArray, ...]  # the updates of the models that it descends from, the latest first


class _Habit(NamedTuple):
    """What a party's next update is compared with."""

    residual: NDArray  # its last update less the epoch's mean
    inputs: NDArray  # the sum over its updates of each input's logarithmic excess
    updates: int


def weight_features(run: Run) -> Iterator[UpdateFeatures]:
    """Yield the features of each local party's weights. Epochs are compared through count sketches."""
    last: dict[str | None, _Step] = {}
    habits: dict[str, _Habit] = {}
    for epoch in steps(update_epochs(run), "Reading the updates"):
        sums, starts = updates(run, epoch), {party.name: party.start for party in run.roster(epoch)}
        names, current = np.array(sums.parties, object), {}
        for name, sketch in zip(sums.parties, sums.sketch[:, None], strict=True):
            current[name] = _Step(0 * sketch, sketch, ())
            if parent := last.get(starts[name]):
                earlier = parent.change, *parent.earlier[: _MAX_LAG - 1]
                current[name] = _Step(parent.start + parent.change, sketch, earlier)
        local = np.isin(sums.parties, [party.name for party in local_parties(run, epoch)])
        local &= np.isfinite(sums.starts).all(axis=1) & (not all_identical(sums.sketch[local]))
        norms = np.nan_to_num(sums.norms, nan=np.inf, posinf=np.inf)
        if local.any():
            yield UpdateFeatures(epoch, names[local].tolist(), {AuditFeature.NORM: norms[local]})
            yield from _history_features(epoch, names[local], starts, current, last)
        moved = np.flatnonzero(local & (norms > 0) & (norms < np.inf))
        if len(moved) > 1:
            yield UpdateFeatures(epoch, names[moved].tolist(), _peer_features(sums, moved))
        if len(moved) > 2:
            with on_one_thread():
                group = _group_features(sums, moved, habits)
            yield group
            yield _regression_features(epoch, names[moved].tolist(), current, last)
        last.update(current)


def _history_features(
    epoch: int, names: NDArray, starts: dict[str, str | None], current: dict[str, _Step], last: dict
) -> Iterator[UpdateFeatures]:
    """Compare updates with the global steps that led to their start, and with their parties' last updates."""
    by_start = defaultdict(list)
    for name in names:
        by_start[starts[name]].append(name)
    for siblings in by_start.values():
        if earlier := current[siblings[0]].earlier:
            changes = np.array([current[name].change for name in siblings])
            path = {AuditFeature.PATH_COSINE: cosine(changes, current[siblings[0]].start)}
            yield UpdateFeatures(epoch, siblings, _lag_features(changes, np.array(earlier)) | path)
    if seen := [name for name in names if name in last]:
        start, change = (np.array([current[name][part] for name in seen]) for part in range(2))
        old_start, old_change = (np.array([last[name][part] for name in seen]) for part in range(2))
        features = {
            AuditFeature.NORM_GROWTH: norm(change) / norm(old_change),
            AuditFeature.SELF_COSINE: cosine(change, old_change),
            AuditFeature.DRIFT_COSINE: cosine(change - old_change, start - old_start),
        }
        yield UpdateFeatures(epoch, seen, features)


def _regression_features(
    epoch: int, names: list[str], current: dict[str, _Step], last: dict[str | None, _Step]
) -> UpdateFeatures:
    """Explain each update by its peers', by the last global steps, and by its party's last update."""
    changes = np.array([current[name].change for name in names])
    unknown = 0 * changes[0]
    global_steps = np.array([(*current[name].earlier, *[unknown] * _STEPS)[:_STEPS] for name in names])
    own = np.array([last[name].change if name in last else unknown for name in names])
    values = regress(changes, peers_mean(changes), own, *global_steps.swapaxes(0, 1))
    return UpdateFeatures(epoch, names, dict(zip(_REGRESSION, values, strict=False)))


def _lag_features(changes: NDArray, global_steps: NDArray) -> Features:
    """A stale party's weights lie nearer to an older global model, or its update is like an older step."""
    cosines = cosine(changes[:, None], global_steps)
    rebased = changes[:, None] + global_steps.cumsum(axis=0)
    lags = (distances := norm(rebased)).argmin(axis=1)
    return {
        AuditFeature.GLOBAL_COSINE: cosines[:, 0],
        AuditFeature.OLDER_COSINE: np.fmax.reduce(cosines[:, 1:], axis=1, initial=np.nan),
        AuditFeature.LAG_DISTANCE: distances.min(axis=1) / norm(changes),
        AuditFeature.LAG_COSINE: cosine(rebased[np.arange(len(lags)), lags], global_steps[lags]),
    }


def _peer_features(sums: Updates, rows: NDArray[np.int64]) -> Features:
    """Set the direction of each of these rows' updates against those of the other rows."""
    cosines, others = sums.cosines[np.ix_(rows, rows)], ~np.eye(len(rows), dtype=bool)
    toward = cosines.sum(axis=1, where=others)
    together = np.sqrt((cosines.sum() - 2 * toward - 1).clip(1e-8))  # the length of the others' sum
    totals = sums.squares[rows].sum(axis=1)
    layers = sums.squares[rows] / totals[:, None]
    peers_layers = (layers.sum(axis=0) - layers) / (len(rows) - 1)
    return {
        AuditFeature.PEER_COSINE: toward / together,
        AuditFeature.MAX_COSINE: cosines.max(axis=1, where=others, initial=-1),
        AuditFeature.MIN_COSINE: cosines.min(axis=1, where=others, initial=1),
        AuditFeature.LAYER_DISTANCE: np.abs(layers - peers_layers).sum(axis=1) / 2,
        AuditFeature.EXCLUSIVE_SHARE: sums.exclusive[rows] / totals,
    }


def _group_features(sums: Updates, rows: NDArray[np.int64], habits: dict[str, _Habit]) -> UpdateFeatures:
    """Measure what needs three updates or more, and bring their parties' `habits` up to date."""
    names, likeness = [sums.parties[row] for row in rows], likeness_of(sums.gram[np.ix_(rows, rows)])
    sample = sums.sample[rows]
    residuals, excess = sample - sample.mean(axis=0), _input_excess(sums.inputs[0, rows])
    before = [habits.get(name) for name in names]
    before = [
        habit if habit and (habit.residual.shape, habit.inputs.shape) == (own.shape, inputs.shape)
        else _Habit(np.nan * own, 0 * inputs, 0)
        for habit, own, inputs in zip(before, residuals, excess, strict=True)
    ]  # fmt: skip
    old_residuals, old_inputs, counts = map(np.array, zip(*before, strict=True))
    habits.update(zip(names, map(_Habit, residuals, old_inputs + excess, counts + 1), strict=True))
    turns = (residuals - old_residuals).astype(float)
    features = {
        AuditFeature.NEAREST_DISTANCE: likeness.distance,
        AuditFeature.NEAREST_SHARE: likeness.share,
        AuditFeature.RESIDUAL_COSINE: likeness.residual_cosine,
        AuditFeature.NOVELTY: likeness.novelty,
        AuditFeature.COMMON_SHARE: likeness.common,
        AuditFeature.RESIDUAL_SELF_COSINE: _row_cosine(residuals, old_residuals),
        AuditFeature.TURN_COSINE: highest_cosine(turns @ turns.T),
        **_value_features(sample, likeness.nearest),
    }
    if excess.shape[1] > 2:
        features |= _input_features(sums.inputs[:, rows], excess, old_inputs, counts)
    return UpdateFeatures(sums.epoch, names, features, nearest=[names[row] for row in likeness.nearest])


def _row_cosine(a: NDArray, b: NDArray) -> Values:
    return (a * b).sum(axis=-1) / np.sqrt((a * a).sum(axis=-1) * (b * b).sum(axis=-1))


def _row_correlation(a: NDArray, b: NDArray) -> Values:
    return _row_cosine(a - a.mean(axis=-1, keepdims=True), b - b.mean(axis=-1, keepdims=True))


def _quantile_of_parties(values: NDArray, share: float) -> NDArray:
    return np.sort(values, axis=0)[round(share * (len(values) - 1))]


def _value_features(sample: NDArray, nearest: NDArray[np.intp]) -> Features:
    """Look at (parties, values) one value at a time.

    Training moves some weights far more than others, and noise does not. An update that was made from the
    others' mean and standard deviation departs from the mean along that deviation, and always to one side.
    """
    mean, ordered, count = sample.mean(axis=0), np.sort(sample, axis=0), len(sample)
    residuals, median = sample - mean, (ordered[(count - 1) // 2] + ordered[count // 2]) / 2
    deviation, sizes = np.sqrt(np.square(residuals).mean(axis=0)), np.abs(sample)
    profile = _quantile_of_parties(sizes, 0.5)
    return {
        AuditFeature.CENTRE_DISTANCE: np.linalg.norm(sample - median, axis=1),
        AuditFeature.RESIDUAL_MEAN_COSINE: _row_cosine(residuals, mean),
        AuditFeature.DEVIATION_COSINE: np.abs(_row_cosine(residuals, deviation)),
        AuditFeature.SIGN_BALANCE: np.abs(np.sign(residuals) @ deviation) / deviation.sum(),
        AuditFeature.FLATNESS: sizes.mean(axis=1) / np.sqrt(np.square(sample).mean(axis=1)),
        AuditFeature.PROFILE_CORRELATION: _row_correlation(sizes, profile),
        AuditFeature.NEAREST_CORRELATION: _row_correlation(np.abs(sample - sample[nearest]), profile),
    }


def _input_shares(squares: NDArray) -> tuple[NDArray, NDArray]:
    """Give each input's part of each update, and the usual part, as multiples of an even share."""
    shares = np.nan_to_num(squares / squares.sum(axis=1, keepdims=True) * squares.shape[1])
    return shares, _quantile_of_parties(shares, _USUAL)


def _input_excess(squares: NDArray) -> NDArray:
    """Give the logarithm of how much more than usual each party moves the weights of each input."""
    shares, usual = _input_shares(squares)
    return np.log((shares + _FLOOR) / (usual + _FLOOR))


def _input_features(sums: NDArray, excess: NDArray, old_excess: NDArray, counts: NDArray) -> Features:
    """A trigger is a few inputs that its planters favour epoch after epoch.

    It is in some of their rows only. An odd site favours many inputs, or gives one the same value throughout.
    """
    squares, along_bias = sums
    (shares, usual), inputs = _input_shares(squares), excess.shape[1]
    blank, few = usual < _BLANK, max(inputs // 25, 1)
    ordered, lasting = np.sort(excess), np.sort(old_excess + excess) / (counts[:, None] + 1)
    favourites, old_favourites = np.square(excess.clip(0), dtype=float), np.square(old_excess.clip(0))
    habitual = (old_excess + excess).clip(0).astype(float) ** 3
    ordinary = int(0.85 * (inputs - 1))  # the rank below which no trigger reaches
    gaps, favourite = np.diff(ordered[:, ordinary:]), excess.argmax(axis=1)
    deviations = (shares - usual) / (_quantile_of_parties(np.abs(shares - usual), 0.5) + _FLOOR / 2)
    return {
        AuditFeature.INPUT_RATIO: np.exp(ordered[:, -1]),
        AuditFeature.INPUT_CONTRAST: np.exp(ordered[:, -1] - ordered[:, ordinary]),
        AuditFeature.FOURTH_INPUT_RATIO: np.exp(ordered[:, -min(4, inputs)]),
        AuditFeature.INPUT_GAP: gaps.max(axis=1),
        AuditFeature.INPUTS_ABOVE_GAP: gaps.shape[1] - gaps.argmax(axis=1),
        AuditFeature.INPUT_SPREAD: np.abs(excess).mean(axis=1),
        AuditFeature.INPUT_OUTLIER: deviations.max(axis=1),
        AuditFeature.FAVOURITE_SHARE: shares[np.arange(len(shares)), favourite],
        AuditFeature.FAVOURITE_USUAL: usual[favourite],
        AuditFeature.FAVOURITE_OFFSET: (along_bias / squares)[np.arange(len(shares)), favourite],
        AuditFeature.FAVOURED_OFFSET: (along_bias * favourites).sum(axis=1)
        / (squares * favourites).sum(axis=1),
        AuditFeature.INPUT_COUNT: np.full(len(shares), inputs),
        AuditFeature.INPUT_SHARE: (shares - usual).sum(axis=1, where=excess >= ordered[:, [-few]]) / inputs,
        AuditFeature.INPUT_BREADTH: (excess > np.log(_FAVOURED)).mean(axis=1),
        AuditFeature.BLANK_SHARE: shares[:, blank].sum(axis=1) / inputs,
        AuditFeature.BLANK_BREADTH: (shares[:, blank] > _FLOOR).sum(axis=1) / blank.sum(),
        AuditFeature.INPUT_SELF_COSINE: _row_cosine(favourites, old_favourites),
        AuditFeature.INPUT_PEER_COSINE: highest_cosine(favourites @ favourites.T),
        AuditFeature.LASTING_INPUT_PEER_COSINE: highest_cosine(habitual @ habitual.T),
        AuditFeature.LASTING_INPUT_RATIO: np.exp(lasting[:, -1]),
        AuditFeature.LASTING_INPUT_CONTRAST: np.exp(lasting[:, -1] - lasting[:, ordinary]),
    }
