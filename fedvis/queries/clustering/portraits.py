"""What the instances of each cluster look like: their characters, values or images."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis import characters, groups
from fedvis.analysis.arrays import Counts
from fedvis.progress import steps
from fedvis.queries import selecting
from fedvis.queries.cache import remembered
from fedvis.queries.clustering.clusters import clustering, focused_members, focused_sizes
from fedvis.queries.ids import id_column, id_of
from fedvis.queries.values import Binned, value_bins
from fedvis.run import Run
from fedvis.view.selection import Grouping, Selection

EXAMPLES = 15
_THUMBNAILS = 40


class Look(StrEnum):
    IMAGES = "images"
    CHARACTERS = "characters"
    VALUES = "values"  # of the features and the columns


@dataclass(frozen=True, eq=False)
class Characters:
    sizes: Counts  # (clusters,)
    counts: Counts  # (clusters, positions, symbols)
    overall: Counts  # (positions, symbols), of the grouping's whole
    instances: int  # of that whole


@dataclass(frozen=True, eq=False)
class Features:
    """The run's features, and then its columns."""

    sizes: Counts
    names: tuple[str, ...]
    labels: tuple[tuple[str, ...], ...]  # of each feature's bins
    selections: tuple[tuple[Selection, ...], ...]
    ordered: tuple[bool, ...]
    counts: Counts  # (clusters, features, bins)
    overall: Counts  # (features, bins), of `whole`
    whole: Selection | None

    def differences(self, counts: Counts) -> NDArray[np.float64]:
        """(features, bins): by how much a group's share of each bin exceeds the whole's."""
        return counts / max(counts[0].sum(), 1) - self.overall / self.overall[0].sum()

    def distances(self, counts: Counts) -> NDArray[np.float64]:
        """(features,): the total variation from the whole, less that of as many instances drawn by chance.

        Without that, a column of many values would always seem the most telling.
        """
        drawn, size = max(counts[0].sum(), 1), self.overall[0].sum()
        shares = self.overall / size
        chance = np.sqrt(2 / np.pi * shares * (1 - shares) * (1 / drawn - 1 / size))
        return (np.abs(self.differences(counts)) - np.minimum(chance, 2 * shares)).sum(axis=1) / 2

    def most_different(self, counts: Counts) -> list[int]:
        return np.argsort(-self.distances(counts), kind="stable").tolist()


@dataclass(frozen=True, eq=False)
class Images:
    sizes: Counts
    sums: NDArray[np.float64]  # (clusters, height, width[, 3]), on a scale where 1 is white
    rows: tuple[NDArray[np.int64], ...]  # some of each cluster, evenly spread
    thumbnails: tuple[NDArray[np.float32], ...]


Portrait = Characters | Features | Images


def looks(run: Run) -> list[Look]:
    """What the run has to show. What its models read comes first: text beside features is often a name."""
    has_values = run.size and (run.feature_names or set(run.column_names) - {"id"})
    has = {Look.IMAGES: run.has_images, Look.CHARACTERS: run.has_text, Look.VALUES: has_values}
    if run.feature_names and not run.encoding:
        has[Look.CHARACTERS] = has.pop(Look.CHARACTERS)
    return [look for look in has if has[look]]


def portrait(run: Run, grouping: Grouping, focus: Selection | None, wanted: str = "") -> Portrait | None:
    """Of the instances in focus, by the `wanted` look or else the run's first; None if it has none."""
    if not (offered := looks(run)):
        return None
    return _portrait(run, grouping, focus, Look(wanted) if wanted in offered else offered[0])


@remembered
def _portrait(run: Run, grouping: Grouping, focus: Selection | None, look: Look) -> Portrait | None:
    members, sizes = focused_members(run, grouping, focus), focused_sizes(run, grouping, focus)
    if look is Look.IMAGES:
        return _images(run, members, sizes)
    return (_characters if look is Look.CHARACTERS else _features)(run, members, sizes, grouping.whole)


@remembered
def _all_characters(run: Run, whole: Selection | None) -> Counts:
    text, rows = run.text, np.flatnonzero(selecting.mask(run, whole))
    assert text is not None
    width = min(max(int(np.diff(text.offsets).max()), 1), characters.POSITIONS)
    counts = characters.character_counts(
        text.data, text.offsets, rows, np.zeros(run.size, np.int16), 1, width
    )
    return counts[0, : max(np.count_nonzero(counts[0].any(axis=1)), 1)]


def _characters(run: Run, members: NDArray[np.int16], sizes: Counts, whole: Selection | None) -> Characters:
    """The largest group is not counted: it is what the others leave of the whole."""
    text, overall, k, size = run.text, _all_characters(run, whole), len(sizes), selecting.count(run, whole)
    assert text is not None
    largest = int(np.argmax([size - sizes.sum(), *sizes])) - 1
    rows = np.flatnonzero((members != largest) & selecting.mask(run, whole))
    counts = characters.character_counts(text.data, text.offsets, rows, members, k, len(overall))
    counts[largest] = overall - counts.sum(axis=0)
    return Characters(sizes, counts[:k], overall, size)


@remembered
def _bins(run: Run) -> tuple[tuple[str, Binned], ...]:
    """Of every feature, and of every column that instances can have in common: ids and names are none."""
    columns = [name for name in run.column_names if name != id_column(run)]
    columns = [name for name in columns if len(run.column(name).categories or ()) <= max(run.size / 2, 2)]
    keys = [(name, True) for name in run.feature_names] + [(name, False) for name in columns]
    return tuple((name, value_bins(run, name, feature)) for name, feature in steps(keys, "Binning values"))


def _features(
    run: Run, members: NDArray[np.int16], sizes: Counts, whole: Selection | None
) -> Features | None:
    if not _bins(run):
        return None
    names, bins = zip(*_bins(run), strict=True)
    k, widest = len(sizes), max(len(each.labels) for each in bins)
    if whole:  # The other sites are a group of their own, which is left out.
        members = np.where(selecting.mask(run, whole), members, np.int16(k))
    counts = groups.histograms([each.codes for each in bins], members, k + 1)[..., :widest]
    return Features(
        sizes,
        names,
        tuple(each.labels for each in bins),
        tuple(each.selections for each in bins),
        tuple(each.ordered for each in bins),
        counts[:, :k].swapaxes(0, 1).copy(),
        counts.sum(axis=1) - counts[:, k],
        whole,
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
