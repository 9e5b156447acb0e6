"""What the instances of each cluster look like: their characters, features or images."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis import characters, groups
from fedvis.analysis.arrays import Counts
from fedvis.progress import steps
from fedvis.queries import selecting
from fedvis.queries.cache import remembered
from fedvis.queries.clustering.clusters import clustering, focused_members, focused_sizes
from fedvis.queries.ids import id_of
from fedvis.queries.values import Binned, binned
from fedvis.run import Run
from fedvis.view.selection import Grouping, Selection

EXAMPLES = 15
_FEATURE_BINS = 12
_THUMBNAILS = 40


@dataclass(frozen=True, eq=False)
class Characters:
    sizes: Counts  # (clusters,)
    counts: Counts  # (clusters, positions, symbols)
    overall: Counts  # (positions, symbols), of the whole run
    instances: int  # of the whole run


@dataclass(frozen=True, eq=False)
class Features:
    sizes: Counts
    names: tuple[str, ...]
    labels: tuple[tuple[str, ...], ...]  # of each feature's bins
    selections: tuple[tuple[Selection, ...], ...]
    ordered: tuple[bool, ...]
    counts: Counts  # (clusters, features, bins)
    overall: Counts  # (features, bins)

    def differences(self, counts: Counts) -> NDArray[np.float64]:
        """(features, bins): by how much a group's share of each bin exceeds the whole run's."""
        return counts / max(counts[0].sum(), 1) - self.overall / self.overall[0].sum()

    def most_different(self, counts: Counts) -> list[int]:
        """The features by total variation distance from the whole run, the largest first."""
        return np.argsort(-np.abs(self.differences(counts)).sum(axis=1), kind="stable").tolist()


@dataclass(frozen=True, eq=False)
class Images:
    sizes: Counts
    sums: NDArray[np.float64]  # (clusters, height, width[, 3]), on a scale where 1 is white
    rows: tuple[NDArray[np.int64], ...]  # some of each cluster, evenly spread
    thumbnails: tuple[NDArray[np.float32], ...]


Portrait = Characters | Features | Images


@remembered
def portrait(run: Run, grouping: Grouping, focus: Selection | None) -> Portrait | None:
    """Of the instances in focus; None if the run has no text, images or features."""
    members, sizes = focused_members(run, grouping, focus), focused_sizes(run, grouping, focus)
    if run.has_images:
        return _images(run, members, sizes)
    if run.has_text:
        return _characters(run, members, sizes)
    return _features(run, members, sizes) if run.has_features and run.feature_names else None


@remembered
def _all_characters(run: Run) -> Counts:
    text = run.text
    assert text is not None
    width = min(max(int(np.diff(text.offsets).max()), 1), characters.POSITIONS)
    everyone = np.zeros(run.size, np.int16)
    counts = characters.character_counts(text.data, text.offsets, np.arange(run.size), everyone, 1, width)[0]
    return counts[: max(np.count_nonzero(counts.any(axis=1)), 1)]


def _characters(run: Run, members: NDArray[np.int16], sizes: Counts) -> Characters:
    """The largest group is not counted: it is what the others leave of the whole."""
    text, overall, k = run.text, _all_characters(run), len(sizes)
    assert text is not None
    largest = int(np.argmax([run.size - sizes.sum(), *sizes])) - 1
    rows = np.flatnonzero(members != largest)
    counts = characters.character_counts(text.data, text.offsets, rows, members, k, len(overall))
    counts[largest] = overall - counts.sum(axis=0)
    return Characters(sizes, counts[:k], overall, run.size)


@remembered
def _feature_bins(run: Run) -> tuple[Binned, ...]:
    return tuple(
        binned(run, name, True, _FEATURE_BINS) for name in steps(run.feature_names, "Binning features")
    )


def _features(run: Run, members: NDArray[np.int16], sizes: Counts) -> Features:
    bins = _feature_bins(run)
    counts = groups.histograms([each.codes for each in bins], members, len(sizes))[..., : _FEATURE_BINS + 1]
    return Features(
        sizes,
        tuple(run.feature_names),
        tuple(each.labels for each in bins),
        tuple(each.selections for each in bins),
        tuple(each.ordered for each in bins),
        counts[:, :-1].swapaxes(0, 1).copy(),
        counts.sum(axis=1),
    )


@remembered
def brightness(run: Run) -> tuple[float, float]:
    """The darkest value of the images, and their range."""
    assert run.images is not None
    darkest, brightest = (float(f.reduce(run.images, axis=None)) for f in (np.fmin, np.fmax))
    return darkest, (brightest - darkest) or 1.0


def pictures(run: Run, rows: NDArray[np.int64]) -> NDArray[np.float32]:
    """Some images, from 0 for black to 1 for white."""
    assert run.images is not None
    darkest, span = brightness(run)
    return np.nan_to_num((run.images[rows].astype(np.float32) - np.float32(darkest)) / np.float32(span))


def _images(run: Run, members: NDArray[np.int16], sizes: Counts) -> Images:
    images = run.images
    assert images is not None
    darkest, span = brightness(run)
    flat = images.reshape(run.size, -1)
    sums = groups.row_sums(flat.astype(np.float32) if flat.dtype == np.float16 else flat, members, len(sizes))
    sums = np.nan_to_num((sums - darkest * sizes[:, None]) / span).reshape(len(sizes), *images.shape[1:])
    rows = [np.flatnonzero(members == cluster) for cluster in range(len(sizes))]
    rows = [each[:: max(len(each) // _THUMBNAILS, 1)][:_THUMBNAILS].copy() for each in rows]
    return Images(sizes, sums, tuple(rows), tuple(pictures(run, each) for each in rows))


def name_of(run: Run, row: int) -> str:
    """An instance's text, or else its id or its number."""
    return (id_of(run, row) or f"instance {row}") if run.text is None else run.text[row]


def examples(run: Run, heading: str, selection: Selection | None) -> str:
    """A tooltip: `heading`, then the first few instances of a selection."""
    rows = np.flatnonzero(selecting.mask(run, selection))[:EXAMPLES]
    return "\n".join([heading, *(name_of(run, row) for row in rows.tolist())])


def seed_names(run: Run, grouping: Grouping) -> tuple[str, ...]:
    return tuple(name_of(run, row) for row in clustering(run, grouping).seeds.tolist())
