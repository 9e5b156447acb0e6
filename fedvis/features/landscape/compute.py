"""The loss on a plane through models, and on the line between two."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import Choice, FedvisError, MissingData
from fedvis.evaluation.cache import cached
from fedvis.evaluation.evaluation import Checkpoint
from fedvis.evaluation.sampling import SAMPLE, sample
from fedvis.evaluation.scores import chosen_epoch
from fedvis.features.result import Columns, Result, product_columns
from fedvis.features.weights.compute import layer_shapes, previous_epoch, weights_of
from fedvis.inference.runs import model_of, party_network
from fedvis.kernels.tensors import (
    Tensors,
    barrier,
    combined,
    explained,
    gram_around,
    moved,
    principal_plane,
    random_direction,
)
from fedvis.progress import steps
from fedvis.run import Kind, Role, Run
from fedvis.words import percent

GRIDS = (7, 13, 25)  # Each holds the points of the one before.
LINE_POINTS = 21
_MAX_GRID = 201
_MAX_MODELS = 120
_MARGIN = 0.2  # around the models, as a share of their spread
_SHARPNESS_STEP, _SHARPNESS_PLANES = 0.05, 10

Loss = Callable[[Sequence[Sequence[float]]], Iterator[float]]  # at points of a plane


class Scope(Choice):
    GLOBAL = "global"  # the path of the global model, or of each run's
    LOCAL = "local"  # one epoch's local models, their start and their average
    FINAL = "final"  # through the last models of several runs
    RANDOM = "random"  # around one epoch's global model


@dataclass(frozen=True, eq=False)
class Plane:
    scope: Scope
    models: tuple[Checkpoint, ...]
    paths: tuple[tuple[int, ...], ...]  # each a party's models, from its start to its end
    places: NDArray[np.float64]  # (models, 2)
    losses: NDArray[np.float64]  # (models,), each model's own: it may lie off the plane
    explained: tuple[float, float] | None  # the models' variance along each axis
    bounds: NDArray[np.float64]  # (2, 2): the low and the high end of each axis
    instances: int
    remark: str


@dataclass(frozen=True, eq=False)
class Landscape(Result):
    """The loss at a grid of points on a plane through the models."""

    plane: Plane
    losses: NDArray[np.float64]  # (grid, grid), by the second axis and then the first, both rising

    @property
    def words(self) -> str:
        plane, grid = self.plane, len(self.losses)
        share = min(round(sum(round(axis, 3) for axis in plane.explained or ()), 3), 1)  # as the axes read
        variance = f"The plane holds {percent(share)} of the variance. " if plane.explained else ""
        return f"{variance}{grid} × {grid} points, {plane.instances:,} instances. {plane.remark}".strip()

    def columns(self) -> Columns:
        across, up = (np.linspace(low, high, len(self.losses)).tolist() for low, high in self.plane.bounds)
        return product_columns(y=up, x=across) | {"loss": self.losses.ravel()}


def paths_of(run: Run) -> list[list[Checkpoint]]:
    """The main global model's checkpoints; with runs side by side, each run's."""
    paths: dict[str, list[Checkpoint]] = {}
    for epoch in run.epochs:
        for party in run.roster(epoch):
            if party.has_weights and (party.name in run.compared or party.name == run.main_global(epoch)):
                paths.setdefault(party.name if run.compared else "", []).append(Checkpoint(epoch, party.name))
    return list(paths.values())


def _paths(run: Run, scope: Scope, epoch: int) -> list[list[Checkpoint]]:
    if scope in (Scope.GLOBAL, Scope.FINAL):
        paths = paths_of(run)
        most = max(_MAX_MODELS // max(len(paths), 1), 2)
        picks = [np.linspace(0, len(path) - 1, min(most, len(path))).round().astype(int) for path in paths]
        return [[path[index] for index in pick] for path, pick in zip(paths, picks, strict=True)]
    before = previous_epoch(run, epoch)
    starts: dict[str | None, list[Checkpoint]] = {}
    if before is not None:
        starts = {
            party.name: [Checkpoint(before, party.name)] for party in run.roster(before) if party.has_weights
        }
    return [
        [*starts.get(party.start, ()), Checkpoint(epoch, party.name)]
        for party in run.roster(epoch)
        if party.has_weights and party.role is not Role.STANDALONE
    ]


def _loss(run: Run, origin: Tensors, first: Tensors, second: Tensors, instances: int) -> Loss:
    from fedvis.inference.planes import PlaneLoss

    sampled = sample(run, instances)
    return PlaneLoss(model_of(run), (origin, first, second), sampled.rows, sampled.truth, sampled.shares)


@cached
def own_loss(run: Run, model: Checkpoint, instances: int) -> float:
    sampled = sample(run, instances)
    network = model_of(run).using(weights_of(run, *model))
    return float(sampled.shares @ network.losses(sampled.rows, sampled.truth))


@cached
def _finite(run: Run, model: Checkpoint) -> bool:
    return all(np.isfinite(tensor).all() for tensor in weights_of(run, *model).values())


def _not_finite(models: Sequence[Checkpoint]) -> str:
    if not models:
        return ""
    more = f" and {len(models) - 1:,} more" if len(models) > 1 else ""
    return f"The weights of {models[0].party} in epoch {models[0].epoch}{more} are not finite. "


def _refuse_broken(run: Run, model: Checkpoint) -> None:
    if not _finite(run, model):
        raise MissingData(f"{_not_finite([model])}Choose another model or epoch.")


def _checked(run: Run, model: Checkpoint) -> dict[str, NDArray]:
    """Give a model's weights, once the run's graph has reproduced its recorded scores with them."""
    model_of(run)
    _refuse_broken(run, model)
    weights = dict(weights_of(run, *model))
    party_network(run, *model)
    return weights


def _random(run: Run, model: Checkpoint, instances: int, seed: int) -> Loss:
    centre, rng = _checked(run, model), np.random.default_rng(seed)
    first, second = (random_direction(centre, layer_shapes(run, *model), rng) for _ in range(2))
    return _loss(run, centre, first, second, instances)


@cached
def sharpness(run: Run, model: Checkpoint, instances: int) -> float:
    """The mean rise of the loss a small step away, along filter-normalised directions and their opposites."""
    around: list[float] = []
    for seed in steps(range(_SHARPNESS_PLANES), "Measuring sharpness"):
        loss = _random(run, model, instances, seed)
        around += loss((_SHARPNESS_STEP * np.vstack([np.eye(2), -np.eye(2)])).tolist())
    return float(np.mean(around)) - own_loss(run, model, instances)


def _random_plane(run: Run, epoch: int, instances: int) -> tuple[Plane, Loss]:
    model = Checkpoint(epoch, run.main_global(epoch) or "")
    size, loss = len(sample(run, instances).labels), _random(run, model, instances, 0)
    own, bounds = np.array([own_loss(run, model, instances)]), np.array([[-1.0, 1], [-1, 1]])
    remark = f"Sharpness {sharpness(run, model, instances):.3g}."
    return Plane(Scope.RANDOM, (model,), ((0,),), np.zeros((1, 2)), own, None, bounds, size, remark), loss


def _finite_paths(run: Run, scope: Scope, epoch: int) -> tuple[list[list[Checkpoint]], list[Checkpoint]]:
    """The paths without the models whose weights are not finite, and those models."""
    paths = _paths(run, scope, epoch)
    broken = [model for model in dict.fromkeys(chain(*paths)) if not _finite(run, model)]
    if scope is Scope.LOCAL:  # Without its end, such a path would be only the start that all share.
        paths = [path for path in paths if path[-1] not in broken]
    paths = [sound for path in paths if (sound := [model for model in path if model not in broken])]
    if (count := len(set(chain(*paths)))) < 3:
        where = f"Epoch {epoch}" if scope is Scope.LOCAL else "The global model's path"
        if broken:
            raise MissingData(
                f"{_not_finite(broken)}{where} has {count} sound models, and a plane needs three."
            )
        raise MissingData(f"{where} has {count} models with weights, and a plane needs three. Log weights=.")
    return paths, broken


@cached
def _plane(run: Run, scope: Scope, epoch: int, instances: int) -> tuple[Plane, Loss]:
    """Fit the plane, and give the loss on it as a function of coordinates from -1 to 1 between its bounds."""
    if scope is Scope.RANDOM:
        return _random_plane(run, epoch, instances)
    size = len(sample(run, instances).labels)
    chosen, broken = _finite_paths(run, scope, epoch)
    models = tuple(dict.fromkeys(chain(*chosen)))
    paths = tuple(tuple(map(models.index, path)) for path in chosen)
    ends = [path[-1] for path in paths]
    fitted, through = list(range(len(models))), ends
    if scope is Scope.FINAL and len(ends) > 1:
        fitted = through = ends if len(ends) > 2 else [0, *ends]
    elif scope is Scope.LOCAL:
        through = [end for end in ends if models[end].party == run.main_global(epoch)] or ends
    centre, weights = _checked(run, models[ends[-1]]), [weights_of(run, *model) for model in models]
    gram = gram_around(centre, weights, layer_shapes(run, *models[ends[-1]]))
    axes = principal_plane(gram, fitted)
    if not axes[1].any():
        raise MissingData(
            "These models lie on one line, so they span no plane. Interpolate between them instead."
        )
    origin = np.eye(len(models))[through].mean(axis=0)
    places = (gram - origin @ gram) @ axes.T
    spread = np.ptp(places, axis=0)
    margin = np.maximum(spread * _MARGIN, (spread.max() - spread) / 2)  # Both axes are drawn on one scale.
    bounds = np.column_stack([places.min(axis=0) - margin, places.max(axis=0) + margin])
    mixes = [origin + bounds.mean(axis=1) @ axes, *(np.diff(bounds) / 2 * axes)]
    middle, first, second = combined(centre, weights, mixes)
    own = np.array([own_loss(run, model, instances) for model in steps(models, "Scoring the models")])
    shares = tuple(explained(gram, places).tolist())
    remark = f"{_not_finite(broken)}They are left out." if broken else _remark(run, scope, paths, gram)
    plane = Plane(scope, models, paths, places, own, shares, bounds, size, remark)
    return plane, _loss(run, moved(centre, middle), first, second, instances)


def _remark(run: Run, scope: Scope, paths: Sequence[Sequence[int]], gram: NDArray) -> str:
    if scope is Scope.LOCAL:
        return ""
    remarks, starts = [], [path[0] for path in paths]
    if np.ptp(gram[starts], axis=0).max() > 1e-6 * gram.max():
        remarks.append("The runs' first models differ.")
    if sum(map(len, paths_of(run))) > len(gram):
        remarks.append("Only some epochs are drawn.")
    return " ".join(remarks)


def landscape(
    run: Run,
    scope: Scope | str = Scope.GLOBAL,
    epoch: int | None = None,
    grid: int = GRIDS[-1],
    instances: int = SAMPLE,
) -> Landscape:
    """The mean cross-entropy, or squared error, of a sample of instances, at `grid` by `grid` points."""
    if not 3 <= grid <= _MAX_GRID:
        raise FedvisError(f"A grid has 3 to {_MAX_GRID} points along each side, not {grid:,}.")
    return surface(run, Scope(scope), plane_epoch(Scope(scope), chosen_epoch(run, epoch)), grid, instances)


def plane_epoch(scope: Scope, epoch: int) -> int:
    """Give the epoch under which a plane is cached: 0 for one that spans all epochs."""
    return epoch if scope in (Scope.LOCAL, Scope.RANDOM) else 0


@cached
def surface(run: Run, scope: Scope, epoch: int, grid: int, instances: int) -> Landscape:
    plane, loss = _plane(run, scope, epoch, instances)
    losses, known, ticks = np.empty((grid, grid)), np.zeros((grid, grid), bool), np.linspace(-1, 1, grid)
    if grid % 2 and (coarse := surface.peek(run, scope, epoch, grid // 2 + 1, instances)):
        losses[::2, ::2], known[::2, ::2] = coarse.losses, True
    rows, columns = np.nonzero(~known)
    losses[rows, columns] = _losses_at(loss, ticks[columns], ticks[rows], f"Scoring {grid} by {grid} points")
    if run.kind is Kind.REGRESSION:
        plane = replace(plane, remark=f"The loss is the mean squared error. {plane.remark}")
    return Landscape(plane, losses)


@dataclass(frozen=True, eq=False)
class Interpolation:
    start: Checkpoint
    end: Checkpoint
    losses: NDArray[np.float64]  # evenly from the start to the end

    @property
    def barrier(self) -> float:
        return barrier(self.losses)


@cached
def interpolation(run: Run, start: Checkpoint, end: Checkpoint, instances: int = SAMPLE) -> Interpolation:
    centre = _checked(run, start)
    _refuse_broken(run, end)
    way, still = combined(centre, [weights_of(run, *end)], [[1], [0]])
    loss = _loss(run, centre, way, still, instances)
    shares = np.linspace(0, 1, LINE_POINTS)
    return Interpolation(start, end, _losses_at(loss, shares, 0 * shares, "Interpolating"))


def _losses_at(loss: Loss, across: NDArray, up: NDArray, label: str) -> NDArray[np.float64]:
    points = np.column_stack([across, up]).tolist()
    losses = loss(points)
    return np.array([next(losses) for _ in steps(points, label)])


def interpolations(
    run: Run, start: Checkpoint, ends: tuple[Checkpoint, ...], instances: int = SAMPLE
) -> tuple[Interpolation, ...]:
    """Interpolate from `start` to each end. Ends that are not finite are left out, unless all are."""
    sound = [end for end in ends if _finite(run, end)] or ends
    return tuple(interpolation(run, start, end, instances) for end in sound)
