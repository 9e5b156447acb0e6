"""The instances and the model of a run file: their description, and loaders for their large arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.run.columns import Column, name_of
from fedvis.run.encoding import TextEncoding
from fedvis.run.instances import (
    PER_INSTANCE,
    EvaluationSet,
    as_label_matrix,
    as_sample_weight,
    as_targets,
    check_codes,
)
from fedvis.run.kinds import Kind, kind_named
from fedvis.run.limits import check_limit
from fedvis.run.positive import class_indices, distinct_classes
from fedvis.run.storage.disk import FileRef
from fedvis.run.storage.hdf5 import Array, Group, LazyArray, reopen_dataset
from fedvis.run.texts import Texts


class InstanceCatalog:
    """What is quick to read of a run's instances. `loaders` has the function that reads each large array."""

    def __init__(self) -> None:
        self.loaders: dict[str, Callable[[], Any]] = {}
        self.labels = np.empty(0, np.int16)
        self.kind: Kind | None = None
        self.classes: list[str] | None = None
        self.feature_names: list[str] = []
        self.categories: dict[str, tuple[str, ...]] = {}
        self.column_names: list[str] = []
        self.encoding: TextEncoding | None = None
        self.shapes: dict[str, tuple[int, ...]] = {}  # of one instance's features, image and model input
        self.parts: tuple[StoredInstances, ...] = ()  # the files that they lie in
        self.added: dict[str, tuple[int, StoredInstances]] = {}  # by site in the log: its first row and file

    @property
    def size(self) -> int:
        return len(self.labels)

    def load(self) -> EvaluationSet:
        arrays = {key: self.loaders[key]() for key in (*PER_INSTANCE, "model") if key in self.loaders}
        return EvaluationSet(
            self.labels if self.size else None,
            self.classes,
            self.kind,
            feature_names=self.feature_names,
            categories=self.categories,
            columns={name: self.loaders[f"column {name}"]() for name in self.column_names},
            encoding=self.encoding,
            **arrays,
        )


class StoredInstances(InstanceCatalog):
    """The instances and the model in one HDF5 file."""

    def __init__(self, root: Group) -> None:
        super().__init__()
        self.source, self.classes, self.parts = root.source, _classes(root), (self,)
        self.file_size = root.visit.file_size
        self._find_truth(root)
        if instances := root.group("instances"):
            packed = root.group("packed")
            self._find_text(instances, packed and packed.group("text"))
            self._find_features(instances)
            self._find_images(instances)
            self._find_columns(instances.group("columns"), packed and packed.group("columns"))
            if groups := self._per_instance(instances, "groups", "values", 1):
                self.loaders["groups"] = self._column_loader(groups, packed and packed.group("groups"))
            if weights := self._per_instance(instances, "sample_weight", "numbers", 1):
                self.loaders["sample_weight"] = _checking(as_sample_weight, weights)
        if model := root.group("model"):
            self._find_model(model)

    def _find_truth(self, root: Group) -> None:
        task, truth = root.word("task"), _truth(root)
        self.kind = kind_named(task, f'{root.source.label}: the attribute "task"') if task else None
        if not truth:
            return
        self.labels = np.full(truth.shape[0], -1, np.int16)
        if truth.name == "/targets":
            kind, self.loaders["targets"] = Kind.REGRESSION, _checking(as_targets, truth)
        elif len(truth.shape) == 1:
            self.labels = class_indices(truth.later().read(), truth.place)
            kind = (
                Kind.VALUES if self.kind is Kind.VALUES and (self.labels < 0).all() else Kind.CLASSIFICATION
            )
        elif self.kind is Kind.MULTILABEL:
            kind, self.loaders["label_matrix"] = self.kind, _checking(as_label_matrix, truth)
            check_limit(truth.place, truth.shape[1], "classes")
            self.classes = self.classes or distinct_classes([*map(str, range(truth.shape[1]))], truth.place)
            if len(self.classes) != truth.shape[1]:
                raise FedvisError(f"{truth.place} must have a column for each name in /classes.")
        else:
            raise FedvisError(
                f"{truth.place} has the shape {truth.shape}, but its axes must number 1.\n"
                'For several labels to an instance, set the attribute "task" to "multilabel".'
            )
        if self.kind not in (None, kind):
            raise FedvisError(
                f'{truth.place} is the truth of a {kind}, but the attribute "task" is "{task}".'
            )
        if kind is Kind.REGRESSION:
            self.kind = kind

    def _per_instance(self, group: Group, name: str | bytes, kind: str, *dimensions: int) -> Array | None:
        """Open an optional dataset with a row for each instance. These stay in memory, so share a budget."""
        if not (array := group.dataset(name, kind, *dimensions)):
            return None
        group.visit.spend(array.place, array.nbytes)
        if array.shape[0] != len(self.labels):
            raise FedvisError(
                f"{array.place} has {array.shape[0]:,} rows, but the run has {len(self.labels):,} labels."
            )
        return array

    def _find_text(self, instances: Group, packed: Group | None) -> None:
        if not (array := self._per_instance(instances, "text", "text", 1)):
            return
        self.loaders["text"] = partial(_read_text, self.source, array.name)
        if packed:
            data, offsets = (packed.dataset(name, "whole numbers", 1) for name in ("data", "offsets"))
            if not data or not offsets or data.dtype != np.uint8 or offsets.shape != (array.shape[0] + 1,):
                raise FedvisError(f"{packed.place} does not match {array.name}. Delete it from the file.")
            self.loaders["text"] = partial(_read_packed_text, data.later(), offsets.later())

    def _find_features(self, instances: Group) -> None:
        if not (array := self._per_instance(instances, "features", "numbers", 2)):
            return
        count = array.shape[1]
        check_limit(array.place, count, "features")
        self.feature_names = array.attribute("names") or [f"x{i}" for i in range(count)]
        if len(self.feature_names) != count:
            raise FedvisError(f"{array.place} has {count} features, but {len(self.feature_names)} names.")
        for name, categories in instances.json("categories").items():
            if name not in self.feature_names or not isinstance(categories, list):
                raise FedvisError(
                    f'{instances.place}/categories: "{name}" is no feature with a list of names.'
                )
            self.categories[name] = tuple(map(name_of, categories))
        self.loaders["features"] = partial(self._read_features, array.later())
        self.shapes["features"] = (count,)

    def _read_features(self, array: LazyArray) -> NDArray[np.floating]:
        features = array.read().astype(np.result_type(array.dtype, np.float32), copy=False)
        check_codes(features, self.feature_names, self.categories, self.source.label)
        return features

    def _find_images(self, instances: Group) -> None:
        if not (array := self._per_instance(instances, "images", "numbers", 3, 4)):
            return
        if array.shape[3:] not in ((), (1,), (3,)) or 0 in array.shape[1:]:
            raise FedvisError(f"{array.place} has the shape {array.shape}, not (N, H, W) or (N, H, W, 3).")
        images = array.later()
        shape = images.shape[:3] if images.shape[3:] == (1,) else images.shape
        self.loaders["images"] = lambda: images.read().reshape(shape)
        self.shapes["images"] = shape[1:]

    def _find_columns(self, columns: Group | None, packed: Group | None) -> None:
        if not columns:
            return
        check_limit(columns.place, columns.id.get_num_objs(), "columns")
        positions = {}
        for link in sorted(columns.members):
            array = self._per_instance(columns, link, "values", 1)
            assert array
            name = array.word("name") or name_of(link)
            positions[name] = int(array.word("position") or len(columns.members))
            coded = packed and packed.group(link)
            self.loaders[f"column {name}"] = self._column_loader(array, coded, categorical=name == "site")
        self.column_names = sorted(positions, key=positions.__getitem__)

    def _column_loader(
        self, array: Array, coded: Group | None, categorical: bool = False
    ) -> Callable[[], Column]:
        if coded:
            codes = self._per_instance(coded, "codes", "whole numbers", 1)
            names = coded.dataset("categories", "text", 1)
            if not codes or not names:
                raise FedvisError(f'{coded.place} must hold "codes" and "categories".')
            return partial(_read_packed_column, codes.later(), names.name)
        if array.is_text or array.dtype == bool or categorical:
            return partial(_read_categories, self.source, array.name)
        return partial(_read_numbers, array.later())

    def _find_model(self, model: Group) -> None:
        if graph := model.dataset("onnx", "whole numbers", 1):
            onnx = graph.later()
            self.loaders["model"] = lambda: onnx.read().tobytes()
        if inputs := self._per_instance(model, "inputs", "numbers", *range(1, 9)):
            self.loaders["model_inputs"], self.shapes["model_inputs"] = inputs.later().read, inputs.shape[1:]
        if fields := model.json("encoding"):
            try:
                self.encoding = TextEncoding(**fields)
            except (TypeError, FedvisError) as error:
                raise FedvisError(f"{model.place}/encoding is not a text encoding. {error}") from error


def instance_count(root: Group) -> int:
    return truth.shape[0] if (truth := _truth(root)) else 0


def _truth(root: Group) -> Array | None:
    labels, targets = root.dataset("labels", "numbers", 1, 2), root.dataset("targets", "numbers", 1)
    if labels and targets:
        raise FedvisError(f"{root.source.label} has both /labels and /targets. A run has one task.")
    if truth := labels or targets:
        check_limit(truth.place, truth.shape[0], "instances")
    return truth


def _checking(check: Callable[[NDArray[Any], str], NDArray[Any]], array: Array) -> Callable[[], NDArray[Any]]:
    lazy, place = array.later(), array.place
    return lambda: check(lazy.read(), place)


def _classes(root: Group) -> list[str] | None:
    array = root.dataset("classes", "names", 1)
    if not array:
        return None
    check_limit(array.place, array.shape[0], "classes")
    return distinct_classes(array.strings(), array.place)


def _read_text(source: FileRef, name: str) -> Texts:
    with reopen_dataset(source, name) as array:
        return array.texts()


def _read_packed_text(data: LazyArray, bounds: LazyArray) -> Texts:
    offsets = bounds.read().astype(np.int64, copy=False)
    if offsets[0] != 0 or offsets[-1] != data.shape[0] or (offsets[1:] < offsets[:-1]).any():
        raise FedvisError(f"{data.source.label}: {bounds.name} must rise from 0 to the length of the data.")
    return Texts(data.read(), offsets)


def _read_numbers(array: LazyArray) -> Column:
    values = array.read()
    return Column(values.astype(np.float32) if values.dtype == np.float16 else values)


def _read_categories(source: FileRef, name: str) -> Column:
    with reopen_dataset(source, name) as array:
        if array.dtype.kind == "O":
            return Column.categorical(texts.encoded(0, len(texts)) for texts in array.text_batches())
        return Column.categorical(batch.tolist() for batch in array.batches())


def _read_packed_column(array: LazyArray, names: str) -> Column:
    with reopen_dataset(array.source, names) as stored:
        categories = tuple(stored.strings())
    codes = array.read()
    if codes.size and (codes.min() < -1 or codes.max() >= len(categories)):
        raise FedvisError(f"{array.source.label}: {array.name} has codes beyond its categories.")
    return Column(codes.astype(np.int32), categories)
