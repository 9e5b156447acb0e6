"""`Recorder`: writing a run from inside a training job."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import RLock
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.run.answers import Scored, Scoring, logged_metrics, packed_weights, whole_number
from fedvis.run.columns import name_of
from fedvis.run.disk import writing
from fedvis.run.encoding import TextEncoding
from fedvis.run.epochs import Role, role_named
from fedvis.run.given import as_instances, as_labels
from fedvis.run.journal import Claim
from fedvis.run.limits import check_limit
from fedvis.run.parts import Piece, read_rows
from fedvis.run.reading import read_contents, read_run
from fedvis.run.saving import merge
from fedvis.run.starting import begin, check_resumable, go_on

SAFE = "All that was logged before is safe. Make room, then go on, or use resume=True."


@dataclass(slots=True)
class _Given:
    """What this recorder was given for one party in one epoch, so that nothing is replaced by mistake."""

    role: Role = Role.LOCAL
    scores: list[Piece] = field(default_factory=list)
    weights: bool = False


@dataclass(frozen=True)
class _Answer:
    place: str
    record: dict[str, Any]
    scored: Scored | None
    weights: list[NDArray[np.uint8]]


class Recorder:
    """Writes a run. Each call to `log` is on disk when it returns, and `close` makes the run one file.

    docs/recording.md describes every argument.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        labels: Any = None,
        classes: Any = None,
        text: Any = None,
        features: Any = None,
        feature_names: Any = None,
        images: Any = None,
        columns: Any = None,
        model: str | os.PathLike[str] | bytes | None = None,
        model_inputs: Any = None,
        encoding: TextEncoding | Callable[[list[str]], Any] | None = None,
        resume: bool = False,
        overwrite: bool = False,
        notes: Mapping[str, Any] | None = None,
        categories: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.path = Path(path).resolve()
        self._label = label = os.fspath(path)
        if resume and overwrite:
            raise FedvisError(f"{label}: pass resume=True or overwrite=True, not both.")
        if not self.path.parent.is_dir():
            raise FedvisError(f"{label}: the folder {Path(path).parent} does not exist.")
        self._refuse_existing(resume or overwrite)
        old = read_run(path) if resume and self.path.exists() else None
        if old and classes is None and old.classes != [str(i) for i in range(len(old.classes))]:
            classes = old.classes
        indices, spelling = as_labels(labels, classes, label)
        given = {"text": text, "images": images, "columns": columns, "encoding": encoding, "model": model}
        given |= {"features": features, "feature_names": feature_names, "categories": categories}
        given |= {"model_inputs": model_inputs}
        if old and old.size and indices is None:
            indices = old.labels
        instances = as_instances(label, indices, spelling, given)
        notes = _plain(notes or {}, label)
        if old:
            check_resumable(old, instances, label)

        with writing(label):
            self._claim = Claim(self.path, label)
            try:
                self._refuse_existing(resume or overwrite)
                self._journal = (
                    go_on(self.path, label, self._claim)
                    if old
                    else begin(self.path, label, self._claim, instances)
                )
            except BaseException:
                self._claim.leave()
                raise
        epochs = read_contents(self.path, label).epochs if old else {}
        known = len(spelling.names or ()) or next((e.classes for e in epochs.values() if e.classes), None)
        indices = np.empty(0, np.int16) if instances.labels is None else instances.labels
        self._scoring = Scoring(len(indices), spelling, max(2, int(indices.max(initial=0)) + 1), known)
        self._given = {number: {name: _Given() for name in epoch.names} for number, epoch in epochs.items()}
        self._count = sum(map(len, self._given.values()))
        self._covered: dict[tuple[int, str], NDArray[np.bool_]] = {}
        self._lock = RLock()
        self._closed = False
        for key, value in notes.items():
            self.note(key, value)

    def _refuse_existing(self, allowed: bool) -> None:
        if self.path.exists() and not (allowed and self.path.is_file()):
            raise FedvisError(
                f"{self._label} exists already.\n"
                "Choose another name, or pass resume=True to go on with it or overwrite=True to replace it."
            )

    def log(
        self,
        epoch: int,
        party: str | int,
        *,
        scores: Any = None,
        logits: Any = None,
        predictions: Any = None,
        rows: Any = None,
        role: str = "local",
        site: str | int | None = None,
        parent: str | int | None = None,
        weights: Any = None,
        examples: int | None = None,
        metrics: Mapping[str, Any] | None = None,
    ) -> None:
        """Record one party in one epoch. A second call for the same two adds to the first.

        Scores or weights that this recorder was given already are refused. Those from before a resume
        are replaced, since a job that starts again from a checkpoint repeats some of its work.
        """
        epoch = whole_number(epoch, f"{self._label}: the epoch", 1 - 10**18)
        with self._lock:
            place = self._place(epoch, party)
            scored = self._scoring.read(place, scores, logits, predictions, rows)
            record = _record(place, party, role, site, parent, examples, metrics)
            if scored:
                record["hard"] = predictions is not None
            packed = [] if weights is None else packed_weights(weights, place)
            self._write(epoch, [_Answer(place, record, scored, packed)])

    def log_epoch(
        self,
        epoch: int,
        parties: Sequence[str],
        scores: Any = None,
        *,
        roles: Sequence[str] | None = None,
        hard: Sequence[bool] | None = None,
        sites: Sequence[str | None] | None = None,
        parents: Sequence[str | None] | None = None,
        weights: Sequence[Any] | None = None,
        examples: Sequence[int | None] | None = None,
        metrics: Sequence[Mapping[str, Any] | None] | None = None,
    ) -> None:
        """Record several parties with one write: all or none. Each argument has one item for each party.

        An item of `scores` is probabilities, or None. `hard` marks those that are only zeros and ones.
        """
        epoch = whole_number(epoch, f"{self._label}: the epoch", 1 - 10**18)
        lists = [scores, roles, hard, sites, parents, weights, examples, metrics]
        lists = [[None] * len(parties) if items is None else items for items in lists]
        if any(len(items) != len(parties) for items in lists) or len(set(map(name_of, parties))) < len(
            parties
        ):
            raise FedvisError(f"{self._label}: epoch {epoch} needs one item for each party, once.")
        with self._lock:
            answers = []
            for party, values, role, is_hard, site, parent, tensors, count, numbers in zip(
                parties, *lists, strict=True
            ):
                place = self._place(epoch, party)
                scored = self._scoring.read(place, values, None, None, None)
                record = _record(place, party, role or Role.LOCAL, site, parent, count, numbers)
                if scored:
                    record["hard"] = bool(is_hard)
                answers.append(
                    _Answer(place, record, scored, [] if tensors is None else packed_weights(tensors, place))
                )
            self._write(epoch, answers)

    def note(self, key: str, value: Any) -> None:
        """Keep something that JSON can hold with the run, such as its settings."""
        with self._lock, writing(self._label, SAFE):
            self._check_open()
            self._journal.append({"notes": _plain({key: value}, self._label)})

    def close(self) -> None:
        """Merge the parts into the run file. If that fails, the run stays readable and this can be repeated."""
        with self._lock, writing(self._label, SAFE):
            if self._claim.held:
                self._closed = True
                contents = read_contents(self.path, self._label)
                if contents.parts:
                    merge(contents)
                self._claim.clear()
                self._claim.leave()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise FedvisError(f"{self._label} is closed. To go on with it, make a Recorder with resume=True.")
        if not self._claim.held:
            raise FedvisError(f"{self._label} was taken over by a newer Recorder. Log to that one.")

    def _place(self, epoch: int, party: object) -> str:
        return f'{self._label}: epoch {epoch}, party "{name_of(party)}"'

    def _write(self, epoch: int, answers: Sequence[_Answer]) -> None:
        self._check_open()
        given = self._given.get(epoch, {})
        newcomers = sum(answer.record["party"] not in given for answer in answers)
        check_limit(f"{self._label}: epoch {epoch}", len(given) + newcomers, "parties in one epoch")
        check_limit(self._label, self._count + newcomers, "parties over all epochs")
        check_limit(self._label, len(self._given) + (not given), "epochs")
        if len(classes := {answer.scored.classes for answer in answers if answer.scored}) > 1:
            raise FedvisError(
                f"{self._label}: the parties of epoch {epoch} disagree on the number of classes."
            )

        arrays: list[NDArray[Any]] = []
        end = self._journal.data_size
        for answer in answers:
            record, scored = answer.record, answer.scored
            if earlier := given.get(record["party"]):
                self._check_addition(epoch, earlier, answer)
            if scored:
                stored = [scored.values] if scored.rows is None else [scored.rows, scored.values]
                start, end = end, end + sum(array.nbytes for array in stored)
                record["scores"] = [start, end] if scored.rows is None else [start, end, len(scored.rows)]
                record["classes"] = scored.classes
                arrays += stored
            if answer.weights:
                start, end = end, end + sum(array.nbytes for array in answer.weights)
                record["weights"] = [start, end]
                arrays += answer.weights
        with writing(self._label, SAFE):
            self._journal.append({"epoch": epoch, "parties": [answer.record for answer in answers]}, arrays)

        self._count += newcomers
        self._scoring.classes = next(iter(classes), self._scoring.classes)
        for answer in answers:
            self._remember(epoch, answer)

    def _remember(self, epoch: int, answer: _Answer) -> None:
        record = answer.record
        given = self._given.setdefault(epoch, {}).setdefault(record["party"], _Given())
        given.role = record.get("role", given.role)
        given.weights |= bool(answer.weights)
        if answer.scored:
            given.scores.append(Piece(*record["scores"]))
            if (covered := self._covered.get((epoch, record["party"]))) is not None:
                covered[answer.scored.rows] = True

    def _check_addition(self, epoch: int, earlier: _Given, answer: _Answer) -> None:
        advice = "They are kept. Give each epoch its own number and each party its own name."
        if earlier.role is not Role.LOCAL and answer.record.get("role", earlier.role) is not earlier.role:
            raise FedvisError(f"{answer.place} was logged as {earlier.role} already.")
        if earlier.weights and answer.weights:
            raise FedvisError(f"{answer.place} has weights already.\n{advice}")
        if not (earlier.scores and answer.scored):
            return
        if answer.scored.rows is None or earlier.scores[0].rows is None:
            raise FedvisError(f"{answer.place} has scores already.\n{advice}")
        if (key := (epoch, answer.record["party"])) not in self._covered:
            self._covered = {other: mask for other, mask in self._covered.items() if other[0] == epoch}
            self._covered[key] = np.zeros(self._scoring.size, bool)
            for piece in earlier.scores:
                self._covered[key][read_rows(self._journal.parts, piece)] = True
        if self._covered[key][answer.scored.rows].any():
            raise FedvisError(f"{answer.place} has scores for some of these rows already.\n{advice}")


def _record(
    place: str, party: Any, role: Any, site: Any, parent: Any, examples: Any, metrics: Any
) -> dict[str, Any]:
    """A party's line in the index. What is left to its default is left out, so it undoes no earlier call."""
    names = {"party": name_of(party), "site": name_of(site), "parent": name_of(parent)}
    if not names["party"] or any("\0" in name for name in names.values()):
        raise FedvisError(f"{place}: a party needs a name, and a name cannot hold a NUL character.")
    record: dict[str, Any] = {key: name for key, name in names.items() if name}
    if (role := role_named(role, place)) is not Role.LOCAL:
        record["role"] = role
    if examples is not None:
        record["examples"] = whole_number(examples, f"{place}: examples=", 0)
    if metrics is not None:
        record["metrics"] = logged_metrics(metrics, place)
    return record


def _plain(notes: Mapping[str, Any], label: str) -> dict[str, Any]:
    try:
        return json.loads(
            json.dumps(dict(notes), default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
        )
    except (TypeError, ValueError) as error:
        raise FedvisError(f"{label}: a note must be something that JSON can hold: {error}.") from error
