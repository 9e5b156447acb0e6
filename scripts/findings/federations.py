"""Federations that are really trained, in plain numpy so that hundreds take minutes."""

import csv
import gzip
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
from scipy.special import softmax
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.feature_extraction.text import CountVectorizer

from fedvis.run import Recorder, Run, read_run

Weights = list[np.ndarray]
_BATCH = 32


@dataclass(frozen=True)
class Dataset:
    rows: np.ndarray  # scaled for the network
    labels: np.ndarray
    sites: np.ndarray | None = None  # where the data has its own
    columns: dict[str, np.ndarray] = field(default_factory=dict)


def _standardised(rows: np.ndarray) -> np.ndarray:
    return np.nan_to_num((rows - np.nanmean(rows, 0)) / (np.nanstd(rows, 0) + 1e-6)).astype("f4")


@cache
def dataset(name: str, folder: Path | None = None) -> Dataset:
    """`folder` holds heart.csv, domains.csv.gz, nsl-kdd/, images/mnist.npz and images/fashion_mnist.npz.

    The digits and the breast cancers come with scikit-learn. "NAME mod K" merges a set's classes into K, and
    "NAME class K" sets one against the rest.
    """
    if " mod " in name:
        name, classes = name.split(" mod ")
        return replace(data := dataset(name, folder), labels=data.labels % int(classes))
    if " class " in name:
        name, label = name.split(" class ")
        return replace(data := dataset(name, folder), labels=(data.labels == int(label)).astype(int))
    if name == "breast cancer":
        cancers = load_breast_cancer()
        return Dataset(_standardised(cancers.data), cancers.target)
    if name == "domains":
        with gzip.open(folder / "domains.csv.gz", "rt") as file:
            domains, kinds, _ = zip(*islice(csv.reader(file), 1, 20_001), strict=True)
        letters = CountVectorizer(analyzer="char").fit_transform(domains).toarray()
        return Dataset(_standardised(letters), np.equal(kinds, "dga").astype(int))
    if name == "digits":
        digits = load_digits()
        return Dataset((digits.data / 16).astype("f4"), digits.target)
    if name == "heart":
        with (folder / "heart.csv").open() as file:
            table = list(csv.DictReader(file))
        names = ("age", "sex", "cp", "trestbps", "restecg", "thalach", "exang", "oldpeak")
        rows = np.array([[float(row[each].strip("?") or "nan") for each in names] for row in table])
        columns = {"age": rows[:, 0], "sex": np.where(rows[:, 1], "male", "female")}
        labels, sites = (
            np.array([row["num"] != "0" for row in table]),
            np.array([row["site"] for row in table]),
        )
        return Dataset(_standardised(rows), labels.astype(int), sites, columns)
    if name == "nsl-kdd":
        with gzip.open(folder / "nsl-kdd/train_20percent.csv.gz", "rt") as file:
            table = np.array(list(csv.reader(file))[1:])
        rows = np.log1p(table[:, [0, *range(4, 41)]].astype(float))
        return Dataset(_standardised(rows), (table[:, 41] != "normal").astype(int))
    with np.load(folder / f"images/{name}.npz") as file:
        images, labels = file["x_train"][:20_000], file["y_train"][:20_000]
    return Dataset(
        (images.reshape(-1, 14, 2, 14, 2).mean((2, 4)) / 255).reshape(-1, 196).astype("f4"),
        labels.astype(int),
    )


def _logits(weights: Weights, rows: np.ndarray) -> np.ndarray:
    return np.maximum(rows @ weights[0] + weights[1], 0) @ weights[2] + weights[3]


def _trained(
    weights: Weights, rows: np.ndarray, labels: np.ndarray, rate: float, rng: np.random.Generator
) -> Weights:
    """One pass of SGD."""
    weights, order = [each.copy() for each in weights], rng.permutation(len(labels))
    for batch in np.array_split(order, -(-len(order) // _BATCH)):
        hidden = np.maximum(rows[batch] @ weights[0] + weights[1], 0)
        outer = softmax(hidden @ weights[2] + weights[3], axis=1)
        outer[np.arange(len(batch)), labels[batch]] -= 1
        inner = outer @ weights[2].T * (hidden > 0)
        slopes = rows[batch].T @ inner, inner.sum(0), hidden.T @ outer, outer.sum(0)
        for each, slope in zip(weights, slopes, strict=True):
            each -= np.float32(rate / _BATCH) * slope
    return weights


@dataclass(frozen=True)
class Federation:
    """FedAvg of a network with one hidden layer. Each site tests on its own part of the held-out rows."""

    data: str
    seed: int = 0
    parties: int = 5
    alpha: float = 100  # of the Dirichlet label skew
    epochs: int = 10
    rate: float = 0.2
    instances: int = 5_000  # at most; and 40% of the rows at most
    participation: float = 1
    holders: int = 0  # If not 0, only so many parties train on class 0.
    counts: bool = True  # The parties log their examples of each class.
    standalone: bool = False
    personal: bool = False  # each site's last local model
    mislabelled: float = 0  # the share of the evaluation labels that are changed
    pairs: bool = False  # They change to the next class, and not to any.
    known: str = ""  # a column that marks one site's rows, which are mirrored

    def _sites(self, data: Dataset, rng: np.random.Generator) -> np.ndarray:
        if data.sites is not None:
            return data.sites
        shares = rng.dirichlet(np.full(self.parties, self.alpha), data.labels.max() + 1) + 0.002
        if self.holders:
            shares[0] = np.arange(self.parties) < self.holders
        edges = (shares / shares.sum(1, keepdims=True)).cumsum(1)[data.labels]
        return np.char.add("site ", (rng.random((len(edges), 1)) > edges[:, :-1]).sum(1).astype(str))

    def record(self, path: Path, folder: Path | None = None) -> Run:
        """The run's note `mislabelled` lists the instances whose labels were changed."""
        data, rng = dataset(self.data, folder), np.random.default_rng(self.seed)
        sites, order, classes = (
            self._sites(data, rng),
            rng.permutation(len(data.labels)),
            data.labels.max() + 1,
        )
        test, train = np.split(order, [min(self.instances, int(0.4 * len(order)))])
        rows, columns = data.rows, {"site": sites, **data.columns}
        columns |= {
            "batch": rng.integers(0, 12, len(sites)).astype(str),
            "hour": rng.uniform(0, 24, len(sites)),
        }
        if self.known:  # The first site's scanner mirrors its rows.
            rows = np.where((sites == sites[0])[:, None], rows[:, ::-1], rows)
            columns[self.known] = np.where(sites == sites[0], "mirrored", "plain")
        held = {site: train[sites[train] == site] for site in np.unique(sites[train]).tolist()}
        changed = np.flatnonzero(rng.random(len(test)) < self.mislabelled)
        labels = data.labels[test]
        labels[changed] += 1 if self.pairs else rng.integers(1, classes, len(changed))
        sizes = rows.shape[1], 32, classes
        shared = [
            array.astype("f4")
            for before, after in pairwise(sizes)
            for array in (rng.normal(0, before**-0.5, (before, after)), np.zeros(after))
        ]
        alone = dict.fromkeys(held, shared)
        with Recorder(
            path,
            labels=labels % classes,
            columns={name: values[test] for name, values in columns.items()},
            notes={"mislabelled": changed.tolist()},
            overwrite=True,
        ) as recorder:

            def log(epoch: int, party: str, weights: Weights, **details: object) -> None:
                recorder.log(epoch, party, logits=_logits(weights, rows[test]), **details)

            def step(weights: Weights, site: str) -> Weights:
                return _trained(weights, rows[held[site]], data.labels[held[site]], self.rate, rng)

            for epoch in range(1, self.epochs + 1):
                drawn = sorted(rng.permutation(list(held))[: round(self.participation * len(held))].tolist())
                local = {site: step(shared, site) for site in drawn}
                for site, weights in local.items():
                    counts = np.bincount(data.labels[held[site]], minlength=classes)
                    metrics = {f"class_count/{index}": count for index, count in enumerate(counts.tolist())}
                    log(
                        epoch,
                        site,
                        weights,
                        examples=len(held[site]),
                        metrics=metrics if self.counts else None,
                    )
                examples = np.array([len(held[site]) for site in drawn], "f4")
                shared = [np.average(each, 0, examples) for each in zip(*local.values(), strict=True)]
                alone = {site: step(alone[site], site) for site in held if self.standalone}
                for site in held if epoch == self.epochs else ():
                    if self.standalone:
                        log(epoch, f"{site} alone", alone[site], role="standalone", site=site)
                    if self.personal:
                        log(epoch, f"{site} personal", step(shared, site), role="personal", site=site)
                log(epoch, "federated", shared, role="global")
        return read_run(path)
