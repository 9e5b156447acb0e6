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
from fedvis.simulate.entries import GLOBAL, Contribution, Entry
from fedvis.simulate.federation import Federation, Member, privacy_spent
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
        opinions = federation.each(partial(trainer.soft_labels, inputs=public), [t.model for t in teachers])
        lessons = Rows(public, combined(opinions, settings.vote))
        student, loss = trainer.train(student, lessons, federation.stream("student", epoch), settings.passes)
        yield [*teachers, Entry(GLOBAL, Role.GLOBAL, student, examples=len(public)).noting(loss=loss)]


def combined(scores: Sequence[NDArray], vote: bool) -> NDArray:
    """The mean of the scores, or the majority's class as a one-hot row, with ties going by the mean."""
    mean = np.mean(scores, axis=0)
    if not vote:
        return mean
    one_hot = np.eye(mean.shape[1], dtype=np.float32)
    votes = sum(one_hot[score.argmax(axis=1)] for score in scores)
    return one_hot[(votes + mean / 2).argmax(axis=1)]


def baselines(federation: Federation) -> Iterator[list[Entry]]:
    """The standalone models that were asked for: the same start and passes, and no privacy."""
    settings, members, start = federation.settings, federation.members, federation.start
    trained = []
    if settings.pooled:
        trained.append(_Baseline("pooled", None, len(members), Rows.joined([m.rows for m in members]), start))
    if settings.standalone:
        trained += [_Baseline(f"{m.name} alone", m.name, m.number, m.rows, start) for m in members]
    one_hot = np.eye(len(federation.task.classes), dtype=np.float32)
    references = [
        Entry(name, Role.STANDALONE, None, one_hot[classes], hard=True)
        for name, classes in federation.task.references.items()
    ]
    for epoch in federation.epochs:
        step = partial(_Baseline.step, federation=federation, epoch=epoch)
        yield [*federation.each(step, trained), *references]


def _teachers(federation: Federation) -> Iterator[list[Contribution]]:
    models = dict.fromkeys(federation.members, federation.start)

    def advance(member: Member, epoch: int) -> Contribution:
        entry = federation.contribute(member, models[member], epoch)
        models[member] = entry.model
        return _alone(entry, epoch)

    for epoch in federation.epochs:
        yield federation.each(partial(advance, epoch=epoch), federation.members)


def _alone(entry: Contribution, epoch: int) -> Contribution:
    return replace(entry, role=Role.STANDALONE).continuing(epoch)


@dataclass
class _Baseline:
    name: str
    site: str | None
    number: int  # A member's twin has its number, and so draws the same batches.
    rows: Rows
    model: Model

    def step(self, federation: Federation, epoch: int) -> Entry:
        rng = federation.stream("member", self.number, epoch)
        self.model, loss = federation.trainer.train(self.model, self.rows, rng, federation.settings.passes)
        entry = Entry(self.name, Role.STANDALONE, self.model, site=self.site, examples=len(self.rows))
        return entry.noting(loss=loss).continuing(epoch)


@dataclass
class _Search:
    """One member's training until its validation loss stalls."""

    member: Member
    rows: Rows
    validation: Rows
    model: Model
    best: Contribution | None = None
    best_loss: float = math.inf
    stalled: int = 0

    @classmethod
    def of(cls, member: Member, federation: Federation) -> "_Search":
        order = federation.stream("validation", member.number).permutation(len(member.rows))
        validation, rows = np.split(order, [math.ceil(_VALIDATION * len(order))])
        if isinstance(member.privacy, RecordPrivacy):
            member.privacy = RecordPrivacy(federation.settings, len(rows))
        return cls(member, member.rows[rows], member.rows[validation], federation.start)

    def step(self, federation: Federation, epoch: int) -> Contribution:
        """Train on, unless converged, and give the best model so far."""
        if self.stalled < PATIENCE:
            entry = federation.contribute(self.member, self.model, epoch, self.rows)
            self.model = entry.model
            loss = federation.trainer.loss(self.model, self.validation)
            self.stalled += 1
            if self.best is None or loss < self.best_loss:
                self.best, self.best_loss, self.stalled = entry.noting(validation_loss=loss), loss, 0
        assert self.best
        return _alone(self.best.noting(**privacy_spent([self.member])), epoch)
