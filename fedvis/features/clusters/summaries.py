"""What the instances of each cluster have in common, as distributions and in a line of words."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from fedvis.evaluation import masks as selecting
from fedvis.evaluation.cache import cached
from fedvis.evaluation.ids import id_column, id_of
from fedvis.evaluation.joint import JointRows
from fedvis.evaluation.masks import mask
from fedvis.evaluation.scales import bounded_scores, score_scale
from fedvis.evaluation.scores import decisions, party_scores, scored_parties, target_bits
from fedvis.evaluation.values import Binned, number, value_bins
from fedvis.features.clusters.compute import Clustering, clustering, focused_members, focused_sizes
from fedvis.kernels import characters
from fedvis.kernels.arrays import Bits, Counts, Floats, Mask
from fedvis.kernels.characters import ALPHABET
from fedvis.kernels.counting import histograms, mean_and_deviation, row_sums
from fedvis.kernels.outcomes import count, pack
from fedvis.progress import steps
from fedvis.run import Run
from fedvis.run.task import Binary, Multilabel, Quantity, Regression, Task
from fedvis.view.selection import Grouping, Selection
from fedvis.words import class_words

EXAMPLES = 15
_THUMBNAILS = 40
_SAMPLE = 4_000  # instances of a cluster whose labels describe it


class SummaryKind(StrEnum):
    IMAGES = "images"
    CHARACTERS = "characters"
    VALUES = "values"  # of the features and the columns


@dataclass(frozen=True, eq=False)
class Characters:
    """Each cluster's counts of characters by position."""

    sizes: Counts  # (clusters,)
    counts: Counts  # (clusters, positions, symbols)
    overall: Counts  # (positions, symbols), of the grouping's whole
    instances: int  # of that whole


@dataclass(frozen=True, eq=False)
class FeatureHistograms:
    """Each cluster's histograms of the run's features, and then of its columns."""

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
class ImageMeans:
    """Each cluster's mean image, and some of its images."""

    sizes: Counts
    sums: NDArray[np.float64]  # (clusters, height, width[, 3]), on a scale where 1 is white
    rows: tuple[NDArray[np.int64], ...]  # some of each cluster, evenly spread
    thumbnails: tuple[NDArray[np.float32], ...]


ClusterSummary = Characters | FeatureHistograms | ImageMeans


def looks(run: Run) -> list[SummaryKind]:
    """List the kinds of summary that the run has. Its models' input leads: other text is often a name."""
    has_values = run.size and (run.feature_names or set(run.column_names) - {"id"})
    has = {
        SummaryKind.IMAGES: run.has_images,
        SummaryKind.CHARACTERS: run.has_text,
        SummaryKind.VALUES: has_values,
    }
    if run.feature_names and not run.encoding:
        has[SummaryKind.CHARACTERS] = has.pop(SummaryKind.CHARACTERS)
    return [look for look in has if has[look]]


def portrait(
    run: Run, grouping: Grouping, focus: Selection | None, wanted: str = ""
) -> ClusterSummary | None:
    """Summarise each cluster's instances in focus, in the `wanted` way or else the run's first, if any."""
    if not (offered := looks(run)):
        return None
    return _summaries(run, grouping, focus, SummaryKind(wanted) if wanted in offered else offered[0])


@cached
def _summaries(
    run: Run, grouping: Grouping, focus: Selection | None, look: SummaryKind
) -> ClusterSummary | None:
    members, sizes = focused_members(run, grouping, focus), focused_sizes(run, grouping, focus)
    if look is SummaryKind.IMAGES:
        return _images(run, members, sizes)
    return (_characters if look is SummaryKind.CHARACTERS else _features)(run, members, sizes, grouping.whole)


@cached
def _all_characters(run: Run, whole: Selection | None) -> Counts:
    text, chosen = run.text, mask(run, whole)
    assert text is not None
    width = min(max(int(np.diff(text.offsets).max()), 1), characters.POSITIONS)
    counts = characters.character_counts(
        text.data, text.offsets, chosen, np.zeros(run.size, np.int16), 1, width
    )
    return counts[0, : max(np.count_nonzero(counts[0].any(axis=1)), 1)]


def _characters(run: Run, members: NDArray[np.int16], sizes: Counts, whole: Selection | None) -> Characters:
    """The largest group is not counted: it is what the others leave of the whole."""
    text, overall, k, size = run.text, _all_characters(run, whole), len(sizes), selecting.count(run, whole)
    assert text is not None
    largest = int(np.argmax([size - sizes.sum(), *sizes])) - 1
    chosen = (members != largest) & mask(run, whole)
    counts = characters.character_counts(text.data, text.offsets, chosen, members, k, len(overall))
    counts[largest] = overall - counts.sum(axis=0)
    return Characters(sizes, counts[:k], overall, size)


@cached
def _bins(run: Run) -> tuple[tuple[str, Binned], ...]:
    """Bin every feature, and every column that instances can have in common, which ids are not."""
    columns = [name for name in run.column_names if name != id_column(run)]
    columns = [name for name in columns if len(run.column(name).categories or ()) <= max(run.size / 2, 2)]
    keys = [(name, True) for name in run.feature_names] + [(name, False) for name in columns]
    return tuple((name, value_bins(run, name, feature)) for name, feature in steps(keys, "Binning values"))


def _features(
    run: Run, members: NDArray[np.int16], sizes: Counts, whole: Selection | None
) -> FeatureHistograms | None:
    if not _bins(run):
        return None
    names, bins = zip(*_bins(run), strict=True)
    k, widest = len(sizes), max(len(each.labels) for each in bins)
    if whole:  # The other sites are a group of their own, which is left out.
        members = np.where(mask(run, whole), members, np.int16(k))
    counts = histograms([each.codes for each in bins], members, k + 1)[..., :widest]
    return FeatureHistograms(
        sizes,
        names,
        tuple(each.labels for each in bins),
        tuple(each.selections for each in bins),
        tuple(each.ordered for each in bins),
        counts[:, :k].swapaxes(0, 1).copy(),
        counts.sum(axis=1) - counts[:, k],
        whole,
    )


@cached
def intensity_range(run: Run) -> tuple[float, float]:
    """The darkest value of the images, and their range."""
    assert run.images is not None
    darkest, brightest = (float(f.reduce(run.images, axis=None)) for f in (np.fmin, np.fmax))
    return darkest, (brightest - darkest) or 1.0


def scaled_images(run: Run, rows: NDArray[np.int64]) -> NDArray[np.float32]:
    """Some images, from 0 for black to 1 for white."""
    assert run.images is not None
    darkest, span = intensity_range(run)
    return np.nan_to_num((run.images[rows].astype(np.float32) - np.float32(darkest)) / np.float32(span))


def _images(run: Run, members: NDArray[np.int16], sizes: Counts) -> ImageMeans:
    images = run.images
    assert images is not None
    darkest, span = intensity_range(run)
    sums = row_sums(images.reshape(run.size, -1), members, len(sizes))
    sums = np.nan_to_num((sums - darkest * sizes[:, None]) / span).reshape(len(sizes), *images.shape[1:])
    rows = [np.flatnonzero(members == cluster) for cluster in range(len(sizes))]
    rows = [each[:: max(len(each) // _THUMBNAILS, 1)][:_THUMBNAILS].copy() for each in rows]
    return ImageMeans(sizes, sums, tuple(rows), tuple(scaled_images(run, each) for each in rows))


def name_of(run: Run, row: int) -> str:
    """An instance's text, or else its id or its number."""
    if isinstance(run, JointRows):
        return "a pattern, and no person"
    return (id_of(run, row) or f"instance {row}") if run.text is None else run.text[row]


def examples(run: Run, heading: str, selection: Selection | None) -> str:
    """Write a tooltip: `heading`, then the first few instances of a selection."""
    rows = np.flatnonzero(mask(run, selection))[:EXAMPLES]
    return "\n".join([heading, *(name_of(run, row) for row in rows.tolist())])


def seed_names(run: Run, grouping: Grouping) -> tuple[str, ...]:
    return tuple(name_of(run, row) for row in clustering(run, grouping).seeds.tolist())


_DIGITS = [ALPHABET.index(digit) for digit in "0123456789"]


@dataclass(frozen=True, eq=False)
class ScoreProfile:
    """The exact mean and standard deviation of each party's scores in each cluster."""

    parties: tuple[str, ...]
    means: NDArray[np.float64]  # (clusters, parties)
    deviations: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class ClusterDescriptions:
    grouping: Grouping
    sizes: NDArray[np.int64]
    rest: int
    words: tuple[str, ...]
    seeds: tuple[str, ...]


@cached
def profile(run: Run, grouping: Grouping) -> ScoreProfile:
    fit, key = clustering(run, grouping), (run, grouping.epoch, grouping.task(run))
    scores, scale = bounded_scores(*key), score_scale(*key)
    middle = (scale.low + scale.high) / 2
    return ScoreProfile(scores.parties, *mean_and_deviation(scores.values, fit.members, fit.k, middle))


@cached
def descriptions(run: Run, grouping: Grouping, task: Task) -> ClusterDescriptions:
    found, look = clustering(run, grouping), portrait(run, grouping, None)
    words = []
    for cluster in range(found.k):
        bits = pack(inside := found.members == cluster)
        lead = (
            _level(run, task, found, cluster)
            if isinstance(task, Quantity)
            else _truth(run, task, inside, bits)
        )
        parts = [lead, _majority_decisions(run, found, bits, task)]
        if isinstance(task, Regression):
            parts.append(_true_values(run, inside))
        if isinstance(look, Characters):
            parts.append(spelling(look, cluster))
        elif isinstance(look, FeatureHistograms):
            parts.append(_top_feature(look, cluster))
        words.append("; ".join(filter(None, parts)))
    repeated = [
        cluster
        for cluster, said in enumerate(words)
        if words.count(said) > 1 and not isinstance(task, Quantity)
    ]
    for cluster in repeated:
        words[cluster] = _mean_score(profile(run, grouping), found.parties, cluster) + words[cluster]
    rest = selecting.count(run, grouping.whole) - int(found.sizes.sum())
    return ClusterDescriptions(grouping, found.sizes, rest, tuple(words), seed_names(run, grouping))


def _mean_score(scores: ScoreProfile, parties: Sequence[str], cluster: int) -> str:
    """Give the mean score, which leads the description of a cluster that would read like another."""
    means = scores.means[cluster]
    means = means[np.isin(scores.parties, parties) & np.isfinite(means)]
    return f"mean score {means.mean():.2f}; " if len(means) else ""


def _level(run: Run, task: Quantity, clusters: Clustering, cluster: int) -> str:
    """Give the cluster's mean residual or value, over the parties that show."""
    values, scores = clusters.centres[cluster], party_scores(run, clusters.epoch, task)
    if bounded_scores(run, clusters.epoch, task) is not scores:  # The centre is of stand-ins for far values.
        values = scores.values[np.ix_(np.isin(scores.parties, clusters.parties), clusters.members == cluster)]
    with np.errstate(invalid="ignore"):
        mean = float(f"{np.nanmean(values, dtype=float):.3g}")
    return f"mean {task.score_name} {'+' * (isinstance(task, Regression) and mean > 0)}{number(mean)}"


@cached
def _standard_targets(run: Run) -> Floats:
    """A regression's true values in standard deviations from their mean; 0 where they are unknown."""
    assert run.targets is not None
    known = run.targets[run.known]
    return np.nan_to_num((run.targets - known.mean()) / (known.std() or 1)).astype(np.float32)


def _true_values(run: Run, inside: Mask) -> str:
    apart = _standard_targets(run) @ inside / np.count_nonzero(inside)
    return f"{'high' if apart > 0 else 'low'} true values" if abs(apart) >= 0.5 else ""


def _labels(run: Run, inside: Mask) -> str:
    """Name the label that the cluster has most in excess of the whole run, if by a tenth of its instances."""
    assert run.label_matrix is not None
    rows = np.flatnonzero(inside)
    own = (run.label_matrix[rows[:: len(rows) // _SAMPLE + 1]] == 1).mean(axis=0)
    label = int((excess := own - run.class_sizes / run.labelled).argmax())
    return f"{'mostly' if own[label] >= 0.7 else 'often'} {class_words(run.classes[label])}" * bool(
        excess[label] >= 0.1
    )


def _truth(run: Run, task: Task, inside: Mask, bits: Bits) -> str:
    if isinstance(task, Multilabel):
        return _labels(run, inside)
    if isinstance(task, Binary):  # Bits are quicker to count than labels.
        counts = count(np.stack(target_bits(run, task)[::-1]) & bits)
    else:
        counts = np.bincount(run.labels[inside] + 1, minlength=len(run.classes) + 1)[1:]
    names = [class_words(name) for name in task.truth_names]
    if not counts.any():
        return "unlabelled"
    first, second = np.argsort(-counts, kind="stable")[:2]
    if counts[first] >= 0.7 * counts.sum():
        return ("" if counts[first] == counts.sum() else "mostly ") + names[first]
    if counts[first] + counts[second] >= 0.5 * counts.sum():
        return ("" if len(names) == 2 else "often ") + f"{names[first]} and {names[second]}"
    return "many classes"


def _majority_decisions(run: Run, found: Clustering, bits: Bits, task: Task) -> str:
    """A party "flags" a cluster, or "gets most right", if that holds for half of what it scored there."""
    epoch = found.epoch
    if isinstance(task, Binary):
        verbs = "flags it", "flag it"
    else:
        bits, verbs = bits & target_bits(run, task)[0], ("gets most right", "get most right")
    if isinstance(task, Quantity):
        does, do = ("has", "have") if task.value else ("is", "are")
        verbs = f"{does} {task.condition()} on most", f"{do} {task.condition()} on most"
    decided = decisions(run, epoch, task)
    yeses = count(decided.yes & bits)
    noes = count(bits if decided.scored is None else decided.scored & bits) - yeses
    shown, tallies = set(found.parties), zip(scored_parties(run, epoch, task), yeses, noes, strict=True)
    return _who({party: bool(yes >= no) for party, yes, no in tallies if yes + no and party in shown}, *verbs)


def _who(says: dict[str, bool], does: str, do: str) -> str:
    yes, no = ([party for party, said in says.items() if said == side] for side in (True, False))
    if not yes:
        return f"nobody {does}" if no else ""
    if not no:
        return f"all {do}"
    if len(yes) <= min(len(no), 2):
        return f"only {' and '.join(yes)} {does if len(yes) == 1 else do}"
    return f"all but {' and '.join(no)} {do}" if len(no) <= 2 else f"{len(yes)} of {len(says)} {do}"


def spelling(look: Characters, cluster: int) -> str:
    """Say what sets the cluster's texts apart from the whole run's, if anything."""
    own, whole = look.counts[cluster].sum(axis=0), look.overall.sum(axis=0)
    if not own.any():
        return ""
    ratio = own.sum() / look.sizes[cluster] / (whole.sum() / look.instances)
    length = "long " if ratio > 1.15 else "short " if ratio < 0.85 else ""
    kinds = {"digits": _DIGITS, "hyphens": [ALPHABET.index("-")], "other characters": [len(ALPHABET)]}
    marked = [
        kind
        for kind, symbols in kinds.items()
        if own[symbols].sum() / own.sum() > 1.5 * whole[symbols].sum() / whole.sum()
        and own[symbols].sum() >= 0.5 * look.sizes[cluster]
    ]
    if marked:
        return f"{length}names with {' and '.join(marked)}"
    return f"{length}names" if length else ""


def _top_feature(look: FeatureHistograms, cluster: int) -> str:
    """The feature or column that differs most from the whole, if it moves a fifth of the cluster."""
    feature = look.most_different(look.counts[cluster])[0]
    excess = look.differences(look.counts[cluster])[feature]
    if look.distances(look.counts[cluster])[feature] < 0.2:
        return ""
    name, label = look.names[feature], look.labels[feature][int(excess.argmax())]
    if not look.ordered[feature] or len(look.labels[feature]) <= 2 or label == "missing":
        return f"{name} often {label}"
    return f"{'high' if excess @ np.arange(len(excess)) > 0 else 'low'} {name}"
