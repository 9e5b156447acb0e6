"""An instance as its model takes it, and as a person reads it: features, characters or patches."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError, MissingData
from fedvis.evaluation.cache import cached
from fedvis.evaluation.sampling import spread
from fedvis.evaluation.values import number
from fedvis.features.explain.attribution import InputKind
from fedvis.features.explain.flat_images import flattened_pixels
from fedvis.features.explain.perturbation import blank_image, patch_grid
from fedvis.inference.runs import model_of, model_rows
from fedvis.run import Run
from fedvis.view.explaining import Case
from fedvis.words import listed

BACKGROUND = 50  # rows that stand for "unknown" in Shapley values
REFERENCE = 2_000  # rows that stand for the data's distribution
_IMAGE_PROBES = 300  # rows that tell flattened images from a table


@dataclass(frozen=True, eq=False)
class InterpretableInput:
    """One instance as the model's input, and as the interpretable parts that get attributions."""

    row: NDArray  # what the model takes
    names: tuple[str, ...]  # (parts,), of features or patches, or the characters themselves
    values: tuple[str, ...] = ()  # (parts,), the features' values
    places: NDArray[np.intp] | None = None  # (parts,), each character's place in `row`; -1 if it has none
    patches: NDArray[np.intp] | None = None  # shaped like `row`
    blank: NDArray | None = None  # shaped like `row`: what hidden characters and patches become
    picture: NDArray[np.float32] | None = None  # (H, W) or (H, W, 3), from 0 to 1


@dataclass(frozen=True, eq=False)
class TabularFeatures:
    """The columns that a model of tables takes. A person reads a value as value * scale + shift."""

    names: tuple[str, ...]
    categories: tuple[tuple[str, ...] | None, ...]
    scale: NDArray[np.float64]
    shift: NDArray[np.float64]

    @property
    def categorical(self) -> list[int]:
        return [index for index, names in enumerate(self.categories) if names]

    def formatted(self, index: int, value: float) -> str:
        value = value * self.scale[index] + self.shift[index]
        if np.isnan(value):
            return "missing"
        names = self.categories[index]
        return names[round(value)] if names else number(float(f"{value:.6g}"))


@cached
def background_instances(run: Run, most: int) -> NDArray[np.intp]:
    """Sample instances for a background. Those with missing values stay out, unless few others exist."""
    instances = spread(run, most)
    complete = ~np.isnan(model_rows(run, instances).reshape(len(instances), -1)).any(axis=1)
    return instances[complete] if complete.mean() >= 0.2 else instances


@cached
def background_rows(run: Run, most: int) -> NDArray:
    """The model's input for a spread of instances: the background of explanations, flat for a table."""
    rows = model_rows(run, background_instances(run, most))
    return rows.reshape(len(rows), -1) if input_kind(run) is InputKind.TABLE else rows


@cached
def input_kind(run: Run) -> InputKind:
    model_of(run)
    row = model_rows(run, spread(run, 1))[0]
    if run.has_text and (run.encoding or (row.ndim == 1 and row.dtype.kind in "iu")):
        return InputKind.TEXT
    return InputKind.TABLE if _pixels(run, row) is None else InputKind.IMAGE


@cached
def tabular_features(run: Run) -> TabularFeatures:
    """Name a model's inputs after the run's features if it takes those, perhaps rescaled; else by number."""
    rows = background_rows(run, REFERENCE).astype(np.float64)
    count = rows.shape[1]
    scale, shift = np.ones(count), np.zeros(count)
    if run.features is not None and run.features.shape[1] == count:
        shown = run.features[background_instances(run, REFERENCE)].astype(np.float64)
        if not np.array_equal(rows, shown, equal_nan=True):
            deviation = rows.std(axis=0)
            scale = np.divide(shown.std(axis=0), deviation, out=np.ones(count), where=deviation > 0)
            shift = shown.mean(axis=0) - scale * rows.mean(axis=0)
        if np.allclose(rows * scale + shift, shown, 1e-3, 1e-3 * scale, equal_nan=True):
            categories = tuple(run.categories.get(name) for name in run.feature_names)
            return TabularFeatures(tuple(run.feature_names), categories, scale, shift)
    names = tuple(f"input {index + 1}" for index in range(count))
    return TabularFeatures(names, (None,) * count, np.ones(count), np.zeros(count))


@cached
def interpretable_input(run: Run, case: Case) -> InterpretableInput:
    kind = input_kind(run)
    if not 0 <= case.instance < run.size:
        raise FedvisError(f"{run.name} has no instance {case.instance}. They go from 0 to {run.size - 1}.")
    row = model_rows(run, np.array([case.instance]))[0]
    if kind is InputKind.TEXT:
        return _text(run, row, case)
    if kind is InputKind.IMAGE:
        if case.edit:
            raise FedvisError("An image cannot be edited; only a text or features can.")
        return _image(run, row)
    features = tabular_features(run)
    row = row.ravel().astype(np.result_type(row, np.float32))
    for index, value in _edits(features, case.edit):
        row[index] = (value - features.shift[index]) / features.scale[index]
    values = tuple(features.formatted(index, value) for index, value in enumerate(row))
    return InterpretableInput(row, features.names, values)


def _text(run: Run, row: NDArray, case: Case) -> InterpretableInput:
    assert run.text is not None
    text = case.edit or run.text[case.instance]
    if encoding := run.encoding:
        text = text.lower() if encoding.lowercase else text
        span, places = encoding.span(text), np.full(len(text), -1)
        first = encoding.length - len(span) if encoding.pad_side == "left" else 0
        places[span] = first + np.arange(len(span))
        row = encoding([text])[0]
        return InterpretableInput(row, tuple(text), places=places, blank=np.full_like(row, encoding.pad))
    if case.edit:
        raise MissingData(
            "The run cannot encode a new text. Record it with encoding=fedvis.TextEncoding(...)."
        )
    codes, counts = np.unique(background_rows(run, REFERENCE), return_counts=True)
    blank = np.full_like(row, codes[counts.argmax()])
    places = np.flatnonzero(row != blank)
    names = tuple(text) if len(places) == len(text) else tuple(f"#{code}" for code in row[places])
    return InterpretableInput(row, names, places=places, blank=blank)


def _pixels(run: Run, row: NDArray) -> NDArray[np.intp] | None:
    """Where each pixel is in `row`, as (H, W) or (H, W, 3); None if it is no image."""
    cells = np.arange(row.size).reshape(row.shape).squeeze()
    if cells.ndim == 1 and run.images is not None and run.images[0].size == row.size:
        return cells.reshape(run.images.shape[1:])
    if cells.ndim == 1:
        return _flattened_pixels(run)
    if cells.ndim == 3 and cells.shape[2] != 3:
        cells = cells.transpose(1, 2, 0)
    return cells if cells.ndim > 1 and cells.shape[2:] in ((), (3,)) else None


@cached
def _flattened_pixels(run: Run) -> NDArray[np.intp] | None:
    rows = model_rows(run, spread(run, _IMAGE_PROBES))
    return None if run.categories else flattened_pixels(rows.reshape(len(rows), -1), run.feature_names)


def _image(run: Run, row: NDArray) -> InterpretableInput:
    pixels = _pixels(run, row)
    assert pixels is not None
    image, grid = row.ravel()[pixels], patch_grid(*pixels.shape[:2])
    patches, blank = np.empty(row.shape, np.intp), np.empty(row.shape, row.dtype)
    patches.flat[pixels] = np.broadcast_to(grid.T, pixels.shape[::-1]).T
    blank.flat[pixels] = blank_image(image)
    across = grid[0, -1] + 1
    names = tuple(
        f"patch in row {patch // across + 1}, column {patch % across + 1}" for patch in range(grid.max() + 1)
    )
    picture = (image - image.min()).astype(np.float32)
    picture /= picture.max() or 1
    return InterpretableInput(row, names, patches=patches, blank=blank, picture=picture)


def _edits(features: TabularFeatures, edit: str) -> list[tuple[int, float]]:
    """Read "name=value, name=value". Names may hold commas; letter case counts only where it must."""
    pairs = re.findall(r"\s*([^=]+?)\s*=\s*([^,=]*?)\s*(?:,|$)", edit)
    words_left = re.search(r",[^=]*\w[^=]*$", edit) if pairs else edit.strip()
    if words_left or len(pairs) != edit.count("="):
        raise FedvisError(f"Write the changes as name=value, with commas between: {features.names[0]}=1.5")
    edits = []
    for name, text in pairs:
        index = _position(features.names, name, f'There is no feature "{name}".')
        if categories := features.categories[index]:
            edits.append((index, float(_position(categories, text, f'{name} has no category "{text}".'))))
        elif re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text) and abs(float(text)) < 1e38:
            edits.append((index, float(text)))
        else:
            raise FedvisError(f'{name} takes a number, not "{text}".')
    return edits


def _position(names: tuple[str, ...], name: str, complaint: str) -> int:
    if name in names:
        return names.index(name)
    if len(alike := [at for at, other in enumerate(names) if other.casefold() == name.casefold()]) == 1:
        return alike[0]
    near = [other for other in names if name.casefold() in other.casefold()] or names
    raise FedvisError(f"{complaint} There are: {listed(near)}.")
