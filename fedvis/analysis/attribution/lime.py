"""LIME (Ribeiro et al. 2016): a weighted ridge regression of the score on which parts were kept."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.attribution.parts import Game, Predict, answers_in_calls, random_masks
from fedvis.analysis.threads import on_one_thread

LEVELS = 1024
_MASK_WIDTH = 0.25
_TABLE_WIDTH = 0.75  # times the root of the feature count


@dataclass(frozen=True)
class Surrogate:
    coefficients: NDArray[np.float64]  # (parts, outputs)
    intercept: NDArray[np.float64]  # (outputs,)
    fit: NDArray[np.float64]  # (outputs,), the weighted R²; NaN where the score never moved


@on_one_thread()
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
    """Values of each feature, spread evenly over its distribution, so that a sample only picks among them.

    A number follows a truncated normal in each quartile of the background; a category, its frequencies.
    """

    quartiles: NDArray  # (3, features, 1)
    categorical: NDArray[np.bool_]  # (features, 1)
    values: NDArray  # (features, levels)
    bins: NDArray  # (features, levels)

    @classmethod
    def of(cls, background: NDArray, categorical: Collection[int]) -> "Draws":
        from scipy.special import ndtr, ndtri

        ordered = np.sort(background.T, axis=1).astype(np.float64)  # Missing values come last.
        features = np.arange(len(ordered))[:, None]
        last = (~np.isnan(ordered)).sum(axis=1, keepdims=True).clip(1) - 1
        places = np.arange(5)[:, None, None] / 4 * last
        below, above = ordered[features, places.astype(int)], ordered[features, np.ceil(places).astype(int)]
        limits = below + (above - below) * (places % 1)  # (5, features, 1), from the least to the greatest

        # Each feature has five bins, the last for missing values; they are numbered through.
        homes = 5 * features + _quartile(ordered, limits[1:4])
        counts = np.bincount(homes.ravel(), minlength=5 * len(ordered))
        means = np.bincount(homes.ravel(), ordered.ravel(), len(counts)) / counts.clip(1)
        squares = np.bincount(homes.ravel(), ((ordered - means[homes]) ** 2).ravel(), len(counts))
        deviations = np.sqrt(squares / counts.clip(1))
        ends = limits[:, :, 0].T.ravel()
        low, high = (ndtr((end - means) / (deviations + 1e-150)) for end in (ends, np.roll(ends, -1)))

        spots = (np.arange(LEVELS) + 0.5) * len(background) / LEVELS
        drawn = homes[:, spots.astype(int)]
        within = (spots + features * len(background) - (counts.cumsum() - counts)[drawn]) / counts[drawn]
        normal = ndtri((low[drawn] + within * (high - low)[drawn]).clip(1e-15, 1 - 1e-15))
        named = np.isin(features, list(categorical))
        values = np.where(named, ordered[:, spots.astype(int)], means[drawn] + deviations[drawn] * normal)
        return cls(limits[1:4], named, values.astype(background.dtype), drawn % 5)

    def alike(self, instance: NDArray) -> NDArray[np.bool_]:
        """Which values share the instance's quartile or category."""
        column = instance[:, None]
        by_value = self.categorical & ~np.isnan(column)
        return np.where(by_value, self.values == column, self.bins == _quartile(column, self.quartiles))


def _quartile(values: NDArray, quartiles: NDArray) -> NDArray:
    return np.where(np.isnan(values), 4, (values > quartiles).sum(axis=0, dtype=np.uint8))


def lime_on_table(
    predict: Predict, instance: NDArray, draws: Draws, samples: int, rng: np.random.Generator
) -> Surrogate:
    """Draw rows like the background's. A feature counts as kept where it fell in the instance's bin."""
    picks = rng.integers(0, LEVELS, (samples, len(instance)))
    picks += LEVELS * np.arange(len(instance))
    rows, kept = draws.values.take(picks), draws.alike(instance).take(picks)
    rows[0], kept[0] = instance, True
    distances = np.sqrt(len(instance) - kept.sum(axis=1))
    return surrogate(kept, answers_in_calls(predict, rows), distances, _TABLE_WIDTH * np.sqrt(len(instance)))
