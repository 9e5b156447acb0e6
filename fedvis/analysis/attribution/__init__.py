"""Why a model gave a score: how much each feature, character or patch of an instance adds to it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedvis.analysis.attribution.lime import Draws, lime_by_hiding, lime_on_table
from fedvis.analysis.attribution.parts import Game, Predict, answers_in_calls, plain
from fedvis.analysis.attribution.shapley import kernel_shap, sampling_shap
from fedvis.errors import Choice, FedvisError
from fedvis.progress import steps

MOST_PARTS = 4_096
MOST_CELLS = 200_000_000  # samples times parts


class Method(Choice):
    LIME = "lime"
    KERNEL_SHAP = "kernel-shap"
    SAMPLING_SHAP = "sampling-shap"


class Kind(Choice):
    TABLE = "table"
    TEXT = "text"
    IMAGE = "image"


@dataclass(frozen=True)
class Attribution:
    """Where the model gives several scores a row, each array has one more axis, last, for them."""

    values: NDArray[np.float64]  # (instances, parts)
    scores: NDArray[np.float64]  # (instances,)
    base: NDArray[np.float64]  # (instances,), the background's mean score, or LIME's intercept
    fit: NDArray[np.float64]  # (instances,), the R² of LIME's regression; NaN for the other methods


def attribute(
    predict: Predict,
    instances: ArrayLike,
    background: ArrayLike,
    method: str = "kernel-shap",
    samples: int = 2048,
    seed: int = 0,
    *,
    kind: str = "table",
    parts: ArrayLike | None = None,
    categorical: Collection[int] = (),
) -> Attribution:
    """Share out each instance's score among its parts.

    `predict` maps rows to (rows,) or (rows, outputs); all outputs see the same samples. A hidden part
    takes its value from the rows of `background`, all of which are used. Shapley values sum to the
    score less `base`; LIME's coefficients do not. An instance's result does not depend on the others.
    Data frames are matched by column name; `predict` gets arrays in the order of `instances`.

    `kind` chooses how LIME samples: "table" draws from the background's quartiles, and from its values
    for the `categorical` columns; "text" and "image" hide parts. `parts` numbers each cell of an
    instance by the part that it belongs to; by default each cell is a part.
    """
    method, kind = Method(method), Kind(kind)
    instances, background = _rows(instances, background, kind)
    cells = np.arange(instances[0].size).reshape(instances.shape[1:])
    numbers = cells if parts is None else np.asarray(parts)
    by_quartile = method is Method.LIME and kind is Kind.TABLE
    if numbers.shape != cells.shape or numbers.dtype.kind not in "iu" or numbers.min() < 0:
        raise FedvisError(
            f"parts must give a number from 0 to each cell of an instance: shape {cells.shape}."
        )
    if by_quartile and (parts is not None or cells.ndim != 1):
        raise FedvisError('LIME on a table takes rows of features. For parts, pass kind="text" or "image".')
    count = int(numbers.max()) + 1
    _check_size(count, samples, seed)

    single = plain(predict(instances[:1].copy())).ndim == 1
    scores = answers_in_calls(predict, instances)
    values = np.zeros((len(instances), count, scores.shape[1]))
    base, fit = scores.copy(), np.full_like(scores, np.nan)
    draws = Draws.of(background, categorical) if by_quartile else None
    if method is not Method.LIME:
        empty = answers_in_calls(predict, background)
        base[:] = empty.mean(axis=0)

    for index in steps(range(len(instances)), "Explaining instances"):
        instance = instances[index]
        rng = np.random.default_rng([seed, crc32(instance.astype(np.float64).tobytes())])
        if draws:
            line = lime_on_table(predict, instance, draws, samples, rng)
            values[index], base[index], fit[index] = line.coefficients, line.intercept, line.fit
            continue
        game = Game.of(predict, instance, background, numbers)
        if method is Method.LIME and len(game.players):
            line = lime_by_hiding(game, kind is Kind.TEXT, samples, rng)
            values[index, game.players], base[index], fit[index] = line.coefficients, line.intercept, line.fit
        elif len(game.players) <= 1:
            values[index, game.players] = scores[index] - base[index]
        else:
            estimate = kernel_shap if method is Method.KERNEL_SHAP else sampling_shap
            values[index, game.players] = estimate(game, empty, scores[index], samples, rng)
    return Attribution(*(array[..., 0] if single else array for array in (values, scores, base, fit)))


def _rows(instances: ArrayLike, background: ArrayLike, kind: str) -> tuple[NDArray, NDArray]:
    """Both as rows of one shape and type. A lone row counts as one."""
    first, second = np.atleast_2d(plain(instances)), np.atleast_2d(plain(background))
    wanted, had = _names(instances), _names(background)
    if wanted and had and wanted != had:
        if set(wanted) != set(had) or not len(wanted) == len(had) == len(set(had)):
            raise FedvisError(f"instances has the columns {wanted}, but background has {had}.")
        second = second[:, [had.index(name) for name in wanted]]
    for name, rows in (("instances", first), ("background", second)):
        if rows.dtype.kind not in "biuf" or not rows.size:
            raise FedvisError(f"{name} must hold numbers, in one row or more. Give categories as codes.")
        if np.isinf(rows).any():
            raise FedvisError(f"{name} holds infinity. Replace it with a number, or with NaN for missing.")
    if first.shape[1:] != second.shape[1:]:
        raise FedvisError(
            f"An instance has shape {first.shape[1:]}, but a background row has {second.shape[1:]}."
        )
    dtype = np.result_type(first, second)
    if kind == Kind.TABLE:
        dtype = np.promote_types(dtype, np.float32)
    return first.astype(dtype, copy=False), second.astype(dtype, copy=False)


def _names(rows: Any) -> list[Any]:
    """The columns of a data frame, or the labels of its lone row; none where they only count from 0."""
    names = getattr(rows, "columns", getattr(rows, "index", ()))
    names = [] if callable(names) else list(names)
    return [] if names == list(range(len(names))) else names


def _check_size(parts: int, samples: int, seed: int) -> None:
    if parts > MOST_PARTS:
        raise FedvisError(
            f"An instance has {parts:,} parts; the limit is {MOST_PARTS:,}. Group them with parts=."
        )
    if not isinstance(samples, int | np.integer) or not 2 <= samples <= MOST_CELLS // parts:
        raise FedvisError(f"samples must be a whole number from 2 to {MOST_CELLS // parts:,}, not {samples}.")
    if seed < 0:
        raise FedvisError(f"The seed must be 0 or more, not {seed}.")
