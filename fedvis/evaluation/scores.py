"""An epoch's scores and decisions, in the forms that every other query starts from."""

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError, MissingData
from fedvis.evaluation.cache import CACHE, cached, cached_by_epoch
from fedvis.kernels import outcomes
from fedvis.kernels.arrays import Bits, Floats
from fedvis.kernels.outcomes import Decisions
from fedvis.kernels.threads import CHUNK, parallel_map
from fedvis.run import EpochScores, Kind, Run
from fedvis.run.compact.scores import top_classes
from fedvis.run.metrics import LOG_LOSS
from fedvis.run.task import (
    Classification,
    Labels,
    Multilabel,
    OneVsRest,
    Quantity,
    Regression,
    Task,
    Truth,
    task_of,
)
from fedvis.view.state import MOST_CLUSTERS

_LARGEST = np.finfo(np.float32).max
_LARGE_EPOCH = 8_000_000  # bytes. A smaller one is read whole sooner than party by party.
_MOST_KEPT = 250  # epochs. If more fit into the cache, each is so small that it is read again in no time.


def chosen_epoch(run: Run, epoch: int | None) -> int:
    """Check an epoch that a user gave. None is the last."""
    if not run.epochs:
        raise MissingData(f"{run.name} has no epochs yet.")
    if epoch is not None and epoch not in run.epochs:
        first, last = run.epochs[0], run.epochs[-1]
        held = f"Its only epoch is {first}" if first == last else f"Its epochs go from {first} to {last}"
        gaps = ", with gaps" if len(run.epochs) <= last - first else ""
        raise FedvisError(f"{run.name} has no epoch {epoch}. {held}{gaps}.")
    return run.epochs[-1] if epoch is None else int(epoch)


def chosen_k(run: Run, k: int) -> int:
    if k != int(k) or not 1 <= min(k, max(run.evaluated if run.summaries else run.size, 1)) <= MOST_CLUSTERS:
        raise FedvisError(f"k must be a whole number from 1 to {MOST_CLUSTERS}, and {k:,} is not.")
    return min(int(k), MOST_CLUSTERS)


@cached
def epoch_scores(run: Run, epoch: int) -> EpochScores:
    return run.epoch_scores(epoch)


def epoch_bytes(run: Run, epoch: int) -> int:
    return 4 * run.size * len(run.roster(epoch)) * (1 if run.binary else max(len(run.classes), 1))


@cached
def _quantities(run: Run, epoch: int, task: Task) -> EpochScores:
    return task.read(run, epoch)


def _reader(epoch: int, task: Task | None) -> tuple[cached[..., EpochScores], tuple]:
    """The query for a task's outputs, and its arguments. All tasks of classes and labels share theirs."""
    return (_quantities, (epoch, task.at(None))) if isinstance(task, Quantity) else (epoch_scores, (epoch,))


def passing_scores(run: Run, epoch: int, task: Task | None = None) -> EpochScores:
    """Read outputs in a pass over all epochs, which must not push everything else out of the cache."""
    query, key = _reader(epoch, task)
    if len(run.epochs) <= _MOST_KEPT and epoch_bytes(run, epoch) * len(run.epochs) < CACHE.limit / 3:
        return query(run, *key)
    return query.peek(run, *key) or (task.read(run, epoch) if task else run.epoch_scores(epoch))


def party_scores(run: Run, epoch: int, task: Task) -> EpochScores:
    """(parties, instances): the task's one score for each prediction."""
    query, key = _reader(epoch, task)
    return (
        query(run, *key)
        if run.binary or isinstance(task, Quantity)
        else _task_scores(run, epoch, task.at(None))
    )


@cached
def _task_scores(run: Run, epoch: int, task: Task) -> EpochScores:
    """Of many labels the views need only these. Large outputs are read by party, and their memory reused."""
    truth, parties = ground_truth(run, task), scored_parties(run, epoch, task)
    if not (isinstance(task, Multilabel) and truth.size > CHUNK and parties):
        return task.score(epoch_scores(run, epoch), truth)
    values = np.empty((len(parties), run.size), np.float32)

    def reduce(row: int) -> bool:
        own = task.score(own_outputs(run, epoch, parties[row], task), truth)
        values[row] = own.values[0]
        return own.complete

    return EpochScores(parties, values, all(parallel_map(reduce, range(len(parties)))))


@cached
def _labels(run: Run, task: Task) -> tuple[Labels, Truth]:
    return task.labels(run).view(), task.ground_truth(run).view()  # The cache makes its arrays read-only.


def task_labels(run: Run, task: Task) -> Labels:
    """(instances,): each one's class, or 0 in a task that has none; -1 where it does not count."""
    return _labels(run, task.at(None))[0]


def ground_truth(run: Run, task: Task) -> Truth:
    return _labels(run, task.at(None))[1]


@cached
def truth(run: Run, task: Task) -> NDArray[np.float32]:
    """(1, instances): each one's index into the task's `truth_names`, or its true value; NaN if neither."""
    labels = task_labels(run, task)
    if isinstance(task, Regression):
        return np.clip(task.ground_truth(run), -_LARGEST, _LARGEST).astype(np.float32)[None]
    return np.where((labels < 0) | (not task.truth_names), np.float32(np.nan), task.truth(labels))[None]


@cached
def _target_bits(run: Run, task: Task) -> tuple[Bits, Bits]:
    target = task.target(task_labels(run, task))
    return outcomes.pack(target == 1), outcomes.pack(target == 0)


def target_bits(run: Run, task: Task) -> tuple[Bits, Bits]:
    """The instances that a perfect model says yes to, and those that it says no to."""
    return _target_bits(run, task.at(None))


@cached_by_epoch
def predictions(run: Run, epoch: int) -> NDArray[np.int16]:
    """(parties, instances): with many classes, the likeliest; -1 where the party gave no score."""
    if run.binary or run.kind is not Kind.CLASSIFICATION:  # Only a view that was saved on another run asks.
        raise FedvisError(f"This selection is for many classes, and does not fit {run.name}. Remove it.")
    scores = passing_scores(run, epoch)
    return outcomes.predict(scores.values, scores.complete)


def confidence(run: Run, epoch: int, row: int) -> NDArray[np.float32]:
    """(instances,): with many classes, one party's score for its likeliest."""
    said = predictions(run, epoch)[row]
    scores = epoch_scores(run, epoch).values[row][np.arange(run.size), said]
    return np.where(said < 0, np.float32(np.nan), scores)


def scored_parties(run: Run, epoch: int, task: Task | None = None) -> tuple[str, ...]:
    """The rows of an epoch's scores, predictions and decisions. Each value has rows of its own."""
    return (task or task_of(run)).parties(run, epoch)


@cached_by_epoch
def _party_rows(run: Run, epoch: int, task: Task) -> dict[str, int]:
    return {party: row for row, party in enumerate(scored_parties(run, epoch, task))}


def party_row(run: Run, epoch: int, party: str, task: Task | None = None) -> int:
    task = task or task_of(run)
    if party not in (rows := _party_rows(run, epoch, task.at(None))):
        raise FedvisError(f'{run.name}: epoch {epoch} has no {task.value or "scores"} of "{party}".')
    return rows[party]


def hard_parties(run: Run, epoch: int) -> frozenset[str]:
    """The parties that gave classes, and no probabilities."""
    return frozenset(party.name for party in run.roster(epoch) if party.hard)


def lacks_low_scores(run: Run, task: Task) -> bool:
    """Whether the task is about a class whose low scores the run holds only approximately."""
    return isinstance(task, OneVsRest) and run.has_compact_scores


def require_low_scores(run: Run, task: Task, above: float = 0) -> None:
    """Stop a query that needs the exact value of every score of the task's class from `above` on."""
    top = top_classes(len(run.classes))
    if lacks_low_scores(run, task) and above <= 1 / (top + 1):
        raise MissingData(
            f"This run is compact: it keeps each instance's {top} likeliest classes and its true one. That "
            f"gives one class no curve, calibration or loss, and no threshold up to {1 / (top + 1):.3g}."
        )


def require_decisions(run: Run, task: Task) -> None:
    """Stop a query whose threshold lies among the scores that the run holds only approximately."""
    if task.threshold is not None:
        require_low_scores(run, task, task.threshold)


@cached_by_epoch
def decisions(run: Run, epoch: int, task: Task) -> Decisions:
    require_decisions(run, task)
    if isinstance(task, Classification) and _is_mostly_unscored(run, epoch):
        return _decisions_by_span(run, epoch, task)
    if isinstance(task, Classification) and task.threshold is None:
        return task.by_likeliest_class(predictions(run, epoch), run.labels)
    if isinstance(task, Multilabel) and task.lines and (scores := _task_scores.peek(run, epoch, task)):
        return outcomes.decide(scores.values, task.lines[0], scores.complete)
    return task.decide(passing_scores(run, epoch, task), ground_truth(run, task))


def _is_mostly_unscored(run: Run, epoch: int) -> bool:
    """Whether a large epoch's parties each scored few of the instances, as personal models do."""
    if epoch_bytes(run, epoch) < _LARGE_EPOCH:
        return False
    spans = [run.span(epoch, party.name) for party in run.roster(epoch) if party.scored]
    return 4 * sum(span.stop - span.start for span in spans) < len(spans) * run.size


def _decisions_by_span(run: Run, epoch: int, task: Classification) -> Decisions:
    """Read of each party only the 64-instance words in which it scored something."""
    parties = task.parties(run, epoch)
    yes, scored = np.zeros((2, len(parties), outcomes.words_for(run.size)), np.uint64)
    for row, party in enumerate(parties):
        span = run.span(epoch, party)
        words = slice(span.start // 64, outcomes.words_for(span.stop))
        rows = slice(64 * words.start, 64 * words.stop)
        outputs = EpochScores((party,), run.scores(epoch, party, rows)[None], complete=False)
        own = task.decide(outputs, ground_truth(run, task)[rows])
        assert own.scored is not None
        yes[row, words], scored[row, words] = own.yes, own.scored
    return Decisions(yes, scored)


def own_outputs(run: Run, epoch: int, party: str, task: Task) -> EpochScores:
    """One party's outputs. Unless its epoch is at hand, they are read without those of the others."""
    query, key = _reader(epoch, task)
    if (whole := query.peek(run, *key)) is None:
        return task.read(run, epoch, party)
    row = party_row(run, epoch, party, task)
    return EpochScores((party,), whole.values[row : row + 1], whole.complete)


@cached_by_epoch
def correctness(run: Run, epoch: int, party: str, task: Task) -> tuple[Bits, Bits]:
    """Where a party is right, and where wrong. Unless its epoch is at hand, only its own scores are read."""
    require_decisions(run, task)
    query, key = _reader(epoch, task)
    if query.peek(run, *key) or decisions.peek(run, epoch, task):
        whole, row = decisions(run, epoch, task), party_row(run, epoch, party, task)
        decided = Decisions(whole.yes[row, None], None if whole.scored is None else whole.scored[row, None])
    else:
        decided = task.decide(task.read(run, epoch, party), ground_truth(run, task))
    tp, fp, tn, fn = decided.outcomes(*target_bits(run, task))
    return (tp | tn)[0], (fp | fn)[0]


def instance_losses(run: Run, epoch: int, party: str, task: Task) -> Floats:
    """One party's log loss on each instance; NaN with no label or no score."""
    return LOG_LOSS.terms(task, own_outputs(run, epoch, party, task).values, ground_truth(run, task))[0]
