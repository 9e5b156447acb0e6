"""Schemes whose parties train alone and never get a model back, and the baselines that do likewise.

The global model of an epoch is what the scheme would give if the parties stopped there.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fedvis.run import Role
from fedvis.simulate.federation import GLOBAL, Entry, Federation, Member
from fedvis.simulate.model import Model
from fedvis.simulate.privacy import RecordPrivacy
from fedvis.simulate.tasks.task import Rows

PATIENCE = 3  # epochs without a better validation loss
_VALIDATION = 0.1


def after_convergence(federation: Federation) -> Iterator[list[Entry]]:
    searches = [_Search.of(member, federation) for member in federation.members]
    for epoch in federation.epochs:
        best = federation.each(partial(_Search.step, federation=federation, epoch=epoch), searches)
        model, best = federation.aggregate(federation.start, best)
        yield [*best, Entry(GLOBAL, Role.GLOBAL, model)]
        if all(search.stalled >= PATIENCE for search in searches):
            return


def ensemble(federation: Federation) -> Iterator[list[Entry]]:
    vote = federation.settings.vote
    for entries in map(federation.scored, _teachers(federation)):
        scores = combined([entry.scores for entry in entries if entry.scores is not None], vote)
        yield [*entries, Entry(GLOBAL, Role.GLOBAL, None, scores, hard=vote)]


def teacher_student(federation: Federation) -> Iterator[list[Entry]]:
    """The student goes on from epoch to epoch, each time on what the teachers now say."""
    settings, trainer = federation.settings, federation.trainer
    student, public = federation.start, federation.task.split.public.inputs
    for epoch, teachers in enumerate(_teachers(federation), 1):
        opinions = federation.each(
            partial(trainer.scores, inputs=public), [t.model for t in teachers if t.model]
        )
        lessons = Rows(public, combined(opinions, settings.vote))
        student, loss = trainer.train(student, lessons, federation.stream("student", epoch), settings.passes)
        yield [*teachers, Entry(GLOBAL, Role.GLOBAL, student, examples=len(public)).noting(loss=loss)]


def combined(scores: Sequence[NDArray[np.float32]], vote: bool) -> NDArray[np.float32]:
    """The mean of the scores, or the majority's class as a one-hot row, with ties going by the mean."""
    mean = np.mean(scores, axis=0)
    if not vote:
        return mean
    one_hot = np.eye(mean.shape[1], dtype=np.float32)
    votes = sum(one_hot[score.argmax(axis=1)] for score in scores)
    return one_hot[(votes + mean / 2).argmax(axis=1)]


def baselines(federation: Federation) -> Iterator[list[Entry]]:
    """The standalone models that were asked for: the same start and passes, and no privacy."""
    settings, members = federation.settings, federation.members
    plans: list[tuple[str, str | None, int, Rows]] = []
    if settings.pooled:
        plans += [("pooled", None, len(members), Rows.joined([member.rows for member in members]))]
    if settings.standalone:
        plans += [(f"{member.name} alone", member.name, member.number, member.rows) for member in members]
    models = dict.fromkeys((plan[0] for plan in plans), federation.start)

    def advance(plan: tuple[str, str | None, int, Rows], epoch: int) -> Entry:
        name, site, number, rows = plan
        rng = federation.stream("member", number, epoch)
        models[name], loss = federation.trainer.train(models[name], rows, rng, settings.passes)
        entry = Entry(name, Role.STANDALONE, models[name], site=site, examples=len(rows))
        return _own_parent(entry.noting(loss=loss), epoch)

    one_hot = np.eye(len(federation.task.classes), dtype=np.float32)
    references = [
        Entry(name, Role.STANDALONE, None, one_hot[classes], hard=True)
        for name, classes in federation.task.references.items()
    ]
    for epoch in federation.epochs:
        yield [*federation.each(partial(advance, epoch=epoch), plans), *references]


def _teachers(federation: Federation) -> Iterator[list[Entry]]:
    models = dict.fromkeys(federation.members, federation.start)

    def advance(member: Member, epoch: int) -> Entry:
        entry = federation.contribute(member, models[member], epoch)
        models[member] = entry.model or models[member]
        return _own_parent(entry, epoch)

    for epoch in federation.epochs:
        yield federation.each(partial(advance, epoch=epoch), federation.members)


def _own_parent(entry: Entry, epoch: int) -> Entry:
    return replace(entry, role=Role.STANDALONE, parent=entry.name if epoch > 1 else GLOBAL)


@dataclass
class _Search:
    """One member's training until its validation loss stalls."""

    member: Member
    rows: Rows
    validation: Rows
    model: Model
    best: Entry | None = None
    best_loss: float = math.inf
    stalled: int = 0

    @classmethod
    def of(cls, member: Member, federation: Federation) -> "_Search":
        order = federation.stream("validation", member.number).permutation(len(member.rows))
        validation, rows = np.split(order, [math.ceil(_VALIDATION * len(order))])
        if isinstance(member.privacy, RecordPrivacy):
            member.privacy = RecordPrivacy(federation.settings, len(rows))
        return cls(member, member.rows[rows], member.rows[validation], federation.start)

    def step(self, federation: Federation, epoch: int) -> Entry:
        """Train on, unless converged, and give the best model so far."""
        if self.stalled < PATIENCE:
            entry = federation.contribute(self.member, self.model, epoch, self.rows)
            self.model = entry.model or self.model
            loss = federation.trainer.loss(self.model, self.validation)
            self.stalled += 1
            if self.best is None or loss < self.best_loss:
                self.best, self.best_loss, self.stalled = entry.noting(validation_loss=loss), loss, 0
        assert self.best
        spent = {"epsilon": self.member.privacy.epsilon} if self.member.privacy else {}
        return _own_parent(self.best.noting(**spent), epoch)
