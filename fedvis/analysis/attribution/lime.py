"""LIME (Ribeiro et al. 2016): a weighted ridge regression of the score on which parts were kept."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from fedvis.analysis.attribution.parts import Game, Predict, answers_in_calls, random_masks

_MASK_WIDTH = 0.25
_TABLE_WIDTH = 0.75  # times the root of the feature count


@dataclass(frozen=True)
class Surrogate:
    coefficients: NDArray[np.float64]  # (parts, outputs)
    intercept: NDArray[np.float64]  # (outputs,)
    fit: NDArray[np.float64]  # (outputs,), the weighted R²; NaN where the score never moved


def surrogate(kept: NDArray[np.bool_], scores: NDArray, distances: NDArray, width: float) -> Surrogate:
    """Ridge regression with a penalty of 1 and a free intercept, under a Gaussian kernel."""
    weights = np.exp(-0.5 * (distances / width) ** 2)
    design = kept.astype(np.float64)
    centre, level = weights @ design / weights.sum(), weights @ scores / weights.sum()
    root = np.sqrt(weights)[:, None]
    design -= centre
    design *= root
    target = (scores - level) * root
    coefficients = np.linalg.solve(design.T @ design + np.eye(kept.shape[1]), design.T @ target)
    spread = np.where(np.ptp(scores, axis=0) > 0, (target**2).sum(axis=0), np.nan)
    fit = 1 - ((target - design @ coefficients) ** 2).sum(axis=0) / spread
    return Surrogate(coefficients, level - centre @ coefficients, fit)


def lime_by_hiding(game: Game, text: bool, samples: int, rng: np.random.Generator) -> Surrogate:
    """Hide any number of a text's characters, or each patch of an image with chance one half."""
    players = len(game.players)
    if text:
        kept = random_masks(rng, rng.integers(0, players, samples), players)
    else:
        kept = rng.random((samples, players)) < 0.5
    kept[0] = True
    return surrogate(kept, game.against_all(kept), 1 - np.sqrt(kept.mean(axis=1)), _MASK_WIDTH)


@dataclass(frozen=True)
class Draws:
    """Values of one feature, spread evenly over its distribution, so that a sample only shuffles them.

    A number's distribution is a truncated normal in each quartile of the background. Missing values
    form the last bin.
    """

    edges: NDArray  # the quartiles, or the categories
    categorical: bool
    bins: NDArray[np.intp]  # (samples,)
    values: NDArray  # (samples,)

    @classmethod
    def of(cls, column: NDArray, categorical: bool, samples: int) -> "Draws":
        ordered = np.sort(column).astype(np.float64)
        known = ordered[~np.isnan(ordered)]
        categorical = categorical or not len(known)
        quartiles = np.arange(1, 4) / 4 * (len(known) - 1)
        edges = np.unique(known if categorical else np.interp(quartiles, np.arange(len(known)), known))
        starts = np.concatenate([[0], np.searchsorted(known, edges, "right"), [len(known), len(ordered)]])
        limits = np.concatenate([known[:1], edges, known[-1:]])
        spots = (np.arange(samples) + 0.5) * (len(ordered) / samples)
        cuts = np.searchsorted(spots, starts)
        values = np.full(samples, np.nan, column.dtype)
        for index in np.flatnonzero(np.diff(cuts[:-1])):
            members, drawn = known[starts[index] : starts[index + 1]], slice(cuts[index], cuts[index + 1])
            if members[0] == members[-1]:
                values[drawn] = members[0]
                continue
            mean = members.sum() / len(members)
            deviation = np.sqrt((members - mean) @ (members - mean) / len(members))
            low, high = ndtr((limits[index : index + 2] - mean) / deviation)
            places = (spots[drawn] - starts[index]) * ((high - low) / len(members))
            values[drawn] = mean + deviation * ndtri((low + places).clip(1e-15, 1 - 1e-15))
        return cls(edges, categorical, np.repeat(np.arange(len(cuts) - 1), np.diff(cuts)), values)

    def home(self, value: float) -> int:
        """The bin of `value`; -1 for a category that the background lacks."""
        if np.isnan(value):
            return len(self.edges) + 1
        return -1 if self.categorical and value not in self.edges else int(np.searchsorted(self.edges, value))


def table_draws(background: NDArray, categorical: Collection[int], samples: int) -> list[Draws]:
    return [Draws.of(column, index in categorical, samples) for index, column in enumerate(background.T)]


def lime_on_table(
    predict: Predict, instance: NDArray, features: list[Draws], rng: np.random.Generator
) -> Surrogate:
    """Draw rows like the background's. A feature counts as kept where it fell in the instance's bin."""
    kept = np.empty((len(features), len(features[0].values)), bool)
    columns = np.empty(kept.shape, instance.dtype)
    for index, feature in enumerate(features):
        order = rng.permutation(kept.shape[1])
        columns[index] = feature.values[order]
        kept[index] = (feature.bins == feature.home(instance[index]))[order]
    kept[:, 0], columns[:, 0] = True, instance
    scores = answers_in_calls(predict, np.ascontiguousarray(columns.T))
    distances = np.sqrt(len(features) - kept.sum(axis=0))
    return surrogate(kept.T, scores, distances, _TABLE_WIDTH * np.sqrt(len(features)))
