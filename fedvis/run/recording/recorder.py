"""`Recorder`: writing a run from inside a training job."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from numpy.typing import ArrayLike

from fedvis.errors import FedvisError
from fedvis.run.columns import Column, name_of
from fedvis.run.encoding import TextEncoding
from fedvis.run.instances import EvaluationSet
from fedvis.run.kinds import Kind
from fedvis.run.limits import check_limit
from fedvis.run.recording.evaluation_set import as_instances, as_site, check_resumable, difference_from
from fedvis.run.recording.layers import Layer, LayerValidator
from fedvis.run.recording.records import PartyRecord, as_directions, as_notes, as_record, whole_number
from fedvis.run.recording.session import Session, refuse_existing
from fedvis.run.recording.sites import Sites
from fedvis.run.recording.truth import LabelEncoder, as_truth
from fedvis.run.storage.hdf5_writer import edit_hdf5
from fedvis.run.storage.joined_instances import JoinedInstances
from fedvis.run.storage.reading import class_names, read_to_resume
from fedvis.run.storage.replay import read_site

Tensors = Mapping[str, ArrayLike] | Sequence[ArrayLike]


class Recorder:
    """Writes a run from inside a training job.

    Each call is on disk when it returns, so a crash loses nothing that was logged. `close`, or the end of a
    `with` block, makes the run one file. Arrays may be lists, numpy arrays, torch tensors or pandas objects.

    Parameters
    ----------
    path
        The run file. Until it is closed, the folder `<path>.parts` belongs to it.
    labels
        The true class of each of the N instances: indices, booleans or text. -1, NaN and None are unknown.
        With `task="multilabel"`, an (N, L) matrix or table of zeros and ones.
    classes
        The classes or labels in the order of the score columns. With two classes, the second is positive.
    targets
        The N true quantities of a regression. NaN is unknown.
    task
        "classification", "regression", "multilabel" or "values", where the other arguments do not tell.
    ids
        A name or number for each instance. With no `labels` or `targets`, the run holds `values` alone.
    groups
        The patient or user of each instance. Intervals and tests then take the group as their unit.
    sample_weight
        How much each instance counts in a mean, such as its number of tokens.
    higher_is_better
        The direction of each value or metric that fedvis does not know, such as `{"regret": False}`.
    text, features, images
        The instances: N short strings, an (N, F) matrix or table, or (N, H, W) or (N, H, W, 3) pixels.
    feature_names, categories
        The F names, and for each feature that holds codes already, what its codes stand for.
    columns
        A mapping or table of anything to slice by. The column `site` names each instance's owner.
    model, model_inputs
        The path or bytes of an ONNX graph that the logged weights fit, and its input if not the above.
    encoding
        What turns `text` into the model's input. Of a plain function, only the result is stored.
    resume, overwrite
        Go on with the run if it exists, or replace it. With neither, an existing file is refused.
    notes
        Anything that JSON can hold, such as `{"settings": {...}}`.
    compact
        Store weights, and scores of more than 20 classes, with a loss in about a tenth of the room. By
        default a new run is exact, and a resumed one stays as it is.

    Raises
    ------
    FedvisError
        If the arguments disagree with each other or with a resumed run, or the file cannot be written.

    Examples
    --------
    >>> with Recorder("run.h5", labels=[0, 1, 1]) as recorder:
    ...     recorder.log(1, "north", scores=[0.1, 0.4, 0.8], metrics={"loss": 0.42})
    ...     recorder.log(1, "federated", scores=[0.2, 0.7, 0.9], role="global")
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        labels: Any = None,
        classes: Iterable[Any] | None = None,
        text: Iterable[str | bytes] | None = None,
        features: ArrayLike | Mapping[str, ArrayLike] | None = None,
        feature_names: Iterable[str] | None = None,
        images: ArrayLike | None = None,
        columns: Mapping[str, ArrayLike | Column] | ArrayLike | None = None,
        model: str | os.PathLike[str] | bytes | None = None,
        model_inputs: ArrayLike | None = None,
        encoding: TextEncoding | Callable[[list[str]], ArrayLike] | None = None,
        resume: bool = False,
        overwrite: bool = False,
        notes: Mapping[str, Any] | None = None,
        categories: Mapping[str, Sequence[str]] | None = None,
        targets: ArrayLike | None = None,
        task: str | None = None,
        ids: Any = None,
        groups: Any = None,
        sample_weight: ArrayLike | None = None,
        higher_is_better: Mapping[str, bool] | None = None,
        compact: bool | None = None,
    ) -> None:
        self.path = Path(path).resolve()
        self._label = label = os.fspath(path)
        if resume and overwrite:
            raise FedvisError(f"{label}: pass resume=True or overwrite=True, not both.")
        refuse_existing(self.path, label, resume or overwrite)
        old = read_to_resume(self.path, label) if resume and self.path.exists() else None
        if old and compact is not None and bool(compact) != old.compact:
            raise FedvisError(
                f"{label} is {'a compact' if old.compact else 'an exact'} run, and goes on as one.\n"
                "Leave compact= out. For a compact copy of a run, use: fedvis compact RUN -o SMALL.h5"
            )
        if old and old.named and classes is None:
            classes = _as_label_values(old.classes)
        if old and task is None and targets is None and old.kind is Kind.MULTILABEL:
            task = old.kind
        truth, encoder = as_truth(label, labels, targets, classes, task)
        arguments = {
            "text": text,
            "features": features,
            "feature_names": feature_names,
            "categories": categories,
            "images": images,
            "columns": columns,
            "model": model,
            "model_inputs": model_inputs,
            "encoding": encoding,
            "ids": ids,
            "groups": groups,
            "sample_weight": sample_weight,
        }
        instances = as_instances(label, truth, arguments)
        notes, directions = as_notes(notes or {}, label), self._directions(higher_is_better)
        if old:
            check_resumable(old, instances, truth, label)

        self._session = session = Session(
            self.path, label, old, instances, overwrite=overwrite, compact=bool(compact)
        )
        self.was_finished = session.was_finished  # whether it resumes a run whose job came to its end
        self._sites = Sites(label, session.follower)
        self._validator = LayerValidator.of(session.follower.latest, encoder)
        self._validator.kind = self._validator.kind or truth.kind
        for key, value in notes.items():
            self.note(key, value)
        if directions:
            session.commit(directions)

    def _directions(self, higher_is_better: Mapping[str, bool] | None) -> dict[str, Any]:
        if higher_is_better is None:
            return {}
        return {"higher_is_better": as_directions(higher_is_better, self._label)}

    def add_site(
        self,
        site: str | int,
        *,
        labels: Any = None,
        targets: ArrayLike | None = None,
        ids: Any = None,
        classes: Iterable[Any] | None = None,
        task: str | None = None,
        columns: Mapping[str, ArrayLike | Column] | ArrayLike | None = None,
        groups: Any = None,
        sample_weight: ArrayLike | None = None,
        text: Iterable[str | bytes] | None = None,
        features: ArrayLike | Mapping[str, ArrayLike] | None = None,
        feature_names: Iterable[str] | None = None,
        categories: Mapping[str, Sequence[str]] | None = None,
        images: ArrayLike | None = None,
        model_inputs: ArrayLike | None = None,
    ) -> None:
        """Add a site's own test set to the run's instances, at any time. `log(..., on=site)` then takes it.

        Earlier epochs have not scored these instances. Adding the same ones again does nothing.

        Parameters
        ----------
        site
            The site's name, which becomes the instances' value in the column `site`.
        labels, targets, ids, classes, task, columns, groups, sample_weight
            As for `Recorder`. Classes and task are the run's by default. Sites may differ in their columns.
        text, features, feature_names, categories, images, model_inputs
            As for `Recorder`. All sites have them or none, and so it is with `sample_weight`.

        Raises
        ------
        FedvisError
            If the instances do not fit those of the run, or the site has others already.

        Examples
        --------
        >>> with Recorder("sites.h5") as recorder:
        ...     recorder.add_site("north", labels=[0, 1, 1])
        ...     recorder.log(1, "federated", role="global", on="north", scores=[0.2, 0.7, 0.9])
        """
        name = self._site_name(site)
        place = f'{self._label}: the site "{name}"'
        arguments = {
            "text": text,
            "features": features,
            "feature_names": feature_names,
            "categories": categories,
            "images": images,
            "columns": columns,
            "model_inputs": model_inputs,
            "ids": ids,
            "groups": groups,
            "sample_weight": sample_weight,
        }
        with self._session.committing():
            known = self._validator
            if targets is None and known.kind is not Kind.REGRESSION:
                classes = known.encoder.classes if classes is None else classes
                task = task or (None if known.kind is Kind.VALUES and labels is not None else known.kind)
            truth, encoder = as_truth(place, labels, targets, classes, task)
            instances = as_site(place, name, as_instances(place, truth, arguments))
            if name not in self._sites:
                self._attach_site(name, instances)
            elif difference := difference_from(self._sites.instances(name), instances, truth):
                raise FedvisError(
                    f"{place} has other instances already: {difference}.\n"
                    "Pass the same ones in the same order, or add these under another name."
                )
            self._take_new_instances(encoder)
            self._validator.kind = self._validator.kind or truth.kind

    def _attach_site(self, site: str, instances: EvaluationSet) -> None:
        state = self._session.follower.advance()
        with self._session.writer.attaching({"site": site}) as attachment:
            with edit_hdf5(attachment.path, "w") as file:
                instances.write(file)
            joined = JoinedInstances(state.instances, {site: read_site(attachment)}, self._label)
            class_names(replace(state, instances=joined))  # Its labels must fit the scores so far.

    def _take_new_instances(self, encoder: LabelEncoder) -> None:
        """Catch up with the sites in the log, of which a signal handler may have added another."""
        state, known = self._session.follower.advance(), self._validator
        if state.instances.size == known.size:
            return
        validator = LayerValidator.of(state, known.encoder if known.encoder.names else encoder)
        validator.kind = validator.kind or known.kind
        self._session.constraints.resize(validator.size)
        self._validator = validator

    @property
    def sites(self) -> tuple[str, ...]:
        """The sites that have instances in the run."""
        return self._sites.names

    def add_summary(self, site: str | int, content: bytes) -> None:
        """Keep what a site has sent in place of its instances. It replaces the site's earlier summary.

        Parameters
        ----------
        site, content
            The site's name, and the bytes of a file such as `fedvis counts` writes.

        Raises
        ------
        FedvisError
            If it has more than 200 MB, or the disk is full.
        """
        name = self._site_name(site)
        check_limit(f'{self._label}: the site "{name}"', len(content), "bytes in a site's summary")
        self._session.add_summary(name, content)

    def log(
        self,
        epoch: int,
        party: str | int,
        *,
        scores: ArrayLike | None = None,
        logits: ArrayLike | None = None,
        predictions: ArrayLike | None = None,
        rows: ArrayLike | slice | None = None,
        role: str = "local",
        site: str | int | None = None,
        parent: str | int | None = None,
        weights: Tensors | None = None,
        examples: int | None = None,
        metrics: Mapping[str, Any] | None = None,
        on: str | int | None = None,
        values: Mapping[str, ArrayLike] | None = None,
        higher_is_better: Mapping[str, bool] | None = None,
    ) -> None:
        """Record one party in one epoch. A second call for the same two adds to the first.

        A resumed job that logs an epoch again abandons what the earlier job logged from there on.

        Parameters
        ----------
        epoch, party
            The number of the round, and the name of the model.
        scores, logits, predictions
            At most one of: (N,) or (N, C) probabilities, their logits, or hard labels. NaN is not scored.
            A regression takes (N,) `predictions`, and a multi-label run (N, L) of any of the three.
        values
            By name, a number for each instance, such as `{"dice": ...}`. They may stand beside scores.
        rows
            Positions or a mask, if the party scored only some instances.
        role
            "local", "global", "standalone", or "personal" for what a site deploys in place of the global one.
        site, parent
            Whose data the model trained on, and the model of the epoch before that it started from.
        weights
            A mapping from name to array, such as a `state_dict()`, or a list of arrays.
        examples
            How many examples it trained on.
        metrics
            Numbers by name.
        on
            The site on whose data all of these results were measured. Arrays, and `rows`, are then over that
            site's instances: those of `add_site`, or those that the column `site` gives it.
        higher_is_better
            The direction of values or metrics, as for `Recorder`.

        Raises
        ------
        FedvisError
            If an argument is invalid, this recorder has these scores or weights already, or the disk is
            full. Nothing is recorded then.
        """
        epoch = self._epoch(epoch)
        with self._session.mutex:
            place = self._place(epoch, party)
            layers = self._layers(place, on, scores, logits, predictions, values, rows)
            record = as_record(
                place, party, layers, False, weights, role, site, parent, examples, metrics, on
            )
            self._commit(epoch, [record], self._directions(higher_is_better))

    def log_epoch(
        self,
        epoch: int,
        parties: Sequence[str],
        scores: Sequence[ArrayLike | None] | ArrayLike | None = None,
        *,
        logits: Sequence[ArrayLike | None] | ArrayLike | None = None,
        roles: Sequence[str] | None = None,
        hard: Sequence[bool] | None = None,
        sites: Sequence[str | None] | None = None,
        parents: Sequence[str | None] | None = None,
        weights: Sequence[Tensors | None] | None = None,
        examples: Sequence[int | None] | None = None,
        metrics: Sequence[Mapping[str, Any] | None] | None = None,
        on: Sequence[str | None] | None = None,
        predictions: Sequence[ArrayLike | None] | ArrayLike | None = None,
        values: Sequence[Mapping[str, ArrayLike] | None] | None = None,
    ) -> None:
        """Record several parties of one epoch atomically, with one write.

        Parameters
        ----------
        epoch, parties
            The number of the round, and the names. A name may recur for each site that it has results `on`.
        scores, logits, predictions, values, roles, sites, parents, weights, examples, metrics, on
            The arguments of `log`, each with one item for each party. None leaves one out for a party.
        hard
            For each party, whether its scores are only zeros and ones.

        Raises
        ------
        FedvisError
            If `log` would refuse any party, or the lengths differ. No party is recorded then.
        """
        epoch = self._epoch(epoch)
        lists: dict[str, Any] = {
            "scores": scores,
            "logits": logits,
            "predictions": predictions,
            "values": values,
            "role": roles,
            "hard": hard,
            "site": sites,
            "parent": parents,
            "weights": weights,
            "examples": examples,
            "metrics": metrics,
            "on": on,
        }
        lists = {key: items for key, items in lists.items() if items is not None}
        if any(len(items) != len(parties) for items in lists.values()):
            raise FedvisError(f"{self._label}: epoch {epoch} needs one item of each list for each party.")
        with self._session.mutex:
            records = []
            for position, party in enumerate(parties):
                place = self._place(epoch, party)
                options = {key: items[position] for key, items in lists.items()}
                outputs = [options.pop(key, None) for key in ("scores", "logits", "predictions", "values")]
                records.append(
                    as_record(place, party, self._layers(place, options.get("on"), *outputs, None), **options)
                )
            self._commit(epoch, records, {})

    @property
    def has_logged(self) -> bool:
        """Whether this recorder has logged anything, as against an earlier one of the same run."""
        return self._session.constraints.latest() is not None

    def note(self, key: str, value: Any) -> None:
        """Store a value with the run, such as its settings.

        Parameters
        ----------
        key, value
            The note's name, and anything that JSON can hold. It replaces an earlier note of that name.
        """
        self._session.commit({"notes": as_notes({key: value}, self._label)})

    def announce_size(self, epochs: int | None = None) -> None:
        """Say now, and only once, what the run will weigh if each epoch is like the last one logged.

        Otherwise the recorder says so when a second epoch begins. The message goes to the logger "fedvis":
        as a warning from 1 GB on or if the disk is too small, and else as information.

        Parameters
        ----------
        epochs
            How many epochs there will be from that one on. By default the figure is for 100.
        """
        with self._session.mutex:
            count = None if epochs is None else whole_number(epochs, f"{self._label}: epochs=", 1)
            self._session.forecast.announce(count)

    def resume_from(self, epoch: int) -> None:
        """Declare that the federation goes on from a checkpoint, and abandon its later epochs.

        Parameters
        ----------
        epoch
            The checkpoint. Epochs up to it stand whatever is logged, so their results can be corrected.

        Raises
        ------
        FedvisError
            If this recorder has logged a later epoch already.
        """
        self._session.resume_from(self._epoch(epoch))

    def close(self) -> None:
        """Merge the write-ahead log into the run file.

        Called by a signal handler, or while an exception propagates, it marks the run as unfinished.

        Raises
        ------
        FedvisError
            If the disk is full, in which case make room and call this again, or if the run was taken over.
        """
        self._session.close()

    def detach(self) -> None:
        """Stop recording and leave the run unfinished, for another process to resume. Nothing is copied."""
        self._session.detach()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._session.end(error)

    def _epoch(self, epoch: object) -> int:
        return whole_number(epoch, f"{self._label}: the epoch", 1 - 10**18)

    def _site_name(self, site: object) -> str:
        if not (name := name_of(site)) or "\0" in name:
            raise FedvisError(f"{self._label}: a site needs a name, and a name cannot hold a NUL character.")
        return name

    def _layers(self, place: str, on: object, *arguments: Any) -> dict[str, Layer]:
        site_rows = None if on is None else partial(self._sites.rows, name_of(on))
        return self._validator.read(place, *arguments, site_rows=site_rows)  # type: ignore[misc]

    def _place(self, epoch: int, party: object) -> str:
        return f'{self._label}: epoch {epoch}, party "{name_of(party)}"'

    def _commit(self, epoch: int, records: Sequence[PartyRecord], change: Mapping[str, Any]) -> None:
        self._session.log(epoch, records, change)
        classes = (record.fields["classes"] for record in records if "classes" in record.fields)
        self._validator.classes = next(classes, self._validator.classes)


def _as_label_values(names: list[str]) -> list[str] | list[int]:
    """Turn stored classes such as "-1" and "1" back into the numbers that labels and predictions use."""
    numbered = all(re.fullmatch("0|-?[1-9][0-9]{0,17}", name) for name in names)
    return [int(name) for name in names] if numbered else names
