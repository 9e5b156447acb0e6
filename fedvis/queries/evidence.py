"""What each local party did in each epoch, measured on its weights and on its scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from fedvis.analysis.conduct import Floats, Move, Odds, cosine, log_odds, move
from fedvis.progress import steps
from fedvis.queries.cache import remembered
from fedvis.queries.scores import passing_scores
from fedvis.queries.updates import locals_of, update_epochs, updates
from fedvis.run import Role, Run

MOST_INSTANCES = 5_000
_LEAST_OF_A_CLASS = 20


class Sign(StrEnum):
    """The first five need weights. Each value names an axis."""

    SIZE = "update size, × peers'"
    AGREEMENT = "cosine to the peers' update"
    STEADINESS = "cosine to its last update"
    ECHO = "cosine to the last global step"
    NORM = "update size"
    REACH = "score change, × peers'"
    TEACHING = "separation of the classes gained"
    KEPT = "separation of the classes kept"
    RESPONSE = "response to the global model's move"
    SCORE_ECHO = "cosine to the last global score change"
    WORST_LOSS = "largest fall in a class's score"
    SKEW = "skew toward a wrong class"
    LESSON = "gain of its best-taught class"
    TILT = "share of the change common to all instances"
    SCORE = "mean score of the true class"
    EXAMPLES = "examples"


@dataclass(frozen=True, eq=False)
class Evidence:
    epochs: tuple[int, ...]
    parties: tuple[str, ...]  # the local ones
    signs: dict[Sign, Floats]  # (epochs, parties), NaN where it could not be measured
    moves: dict[tuple[int, int], Move]  # by row and column of `signs`
    class_counts: Floats  # (parties, classes) as logged, else NaN
    instances: int  # how many the scores were compared on
    blanks: dict[
        str, int
    ]  # the epoch in which a party's scores, and with them the global model's, became NaN

    @property
    def counted(self) -> bool:
        """Whether sizes allow for the parties' examples."""
        return bool(np.isfinite(self.signs[Sign.EXAMPLES]).any())

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.signs.values()) + len(self.moves) * (
            1_200 + 64 * self.class_counts.shape[1]
        )


@remembered
def evidence(run: Run) -> Evidence:
    parties = tuple(name for name in run.parties if run.party(name).role is Role.LOCAL)
    columns = {name: column for column, name in enumerate(parties)}
    signs = {sign: np.full((len(run.epochs), len(parties)), np.nan) for sign in Sign}
    rows, moves = {epoch: row for row, epoch in enumerate(run.epochs)}, {}
    instances = _balanced_sample(run)
    for epoch, party, values, found in (*_from_weights(run), *_from_scores(run, instances)):
        if party in columns:
            for sign, value in values.items():
                signs[sign][rows[epoch], columns[party]] = value
            if found:
                moves[rows[epoch], columns[party]] = found
    examples, counts = _holdings(run, columns)
    signs[Sign.SIZE] = _against_peers(signs[Sign.NORM], examples)
    signs[Sign.REACH] = _against_peers(signs[Sign.REACH], examples)
    signs[Sign.EXAMPLES] = examples
    return Evidence(tuple(run.epochs), parties, signs, moves, counts, len(instances), _blanks(run, signs))


def _blanks(run: Run, signs: dict[Sign, Floats]) -> dict[str, int]:
    """NaN may only mean "not scored". It tells if the global model, sound until then, has it ever after."""
    measured = np.flatnonzero(np.isfinite(signs[Sign.KEPT]).any(axis=1))
    if not len(measured) or run.main_global(epoch := run.epochs[measured[-1]]) is None:
        return {}

    def blank(epoch: int) -> list[str]:
        scores = passing_scores(run, epoch)
        return [name for name, own in zip(scores.parties, scores.values, strict=True) if np.isnan(own).all()]

    names = blank(epoch)
    return dict.fromkeys(names, epoch) if run.main_global(epoch) in names else {}


def _holdings(run: Run, columns: dict[str, int]) -> tuple[Floats, Floats]:
    """The parties' examples by epoch, and their latest class counts."""
    examples = np.full((len(run.epochs), len(columns)), np.nan)
    counts = np.full((len(columns), len(run.classes)), np.nan)
    for row, epoch in zip(examples, run.epochs, strict=True):
        for party in (each for each in locals_of(run, epoch) if each.name in columns):
            row[columns[party.name]] = party.examples or np.nan
            if (
                0
                < sum(held := [party.metrics.get(f"class_count/{name}", 0) for name in run.classes])
                < np.inf
            ):
                counts[columns[party.name]] = held
    return examples, counts


def peers_median(values: Floats) -> Floats:
    """For each of (epochs, parties) values, the median of the others in its epoch, if there are two."""
    medians = np.full(values.shape, np.nan)
    for row, out in zip(values, medians, strict=True):
        order = np.argsort(row)[: np.count_nonzero(~np.isnan(row))]
        if (others := len(order) - 1) >= 2:
            middles = np.array([(others - 1) // 2, others // 2])
            out[order] = row[order][middles + (middles >= np.arange(len(order))[:, None])].mean(axis=1)
    return medians


def _against_peers(sizes: Floats, examples: Floats) -> Floats:
    """More examples mean more steps. Sizes grow with the root of their number, and at worst in proportion."""
    with np.errstate(all="ignore"):
        more = np.nan_to_num(examples / peers_median(examples), nan=1)
        allowed = sizes / np.maximum(np.sqrt(more), more / 2)
        return allowed / np.where((peers := peers_median(allowed)) > 0, peers, np.nan)


Measured = Iterator[tuple[int, str, dict[Sign, float], Move | None]]


def _from_weights(run: Run) -> Measured:
    last: dict[str | None, NDArray] = {}
    for epoch in steps(update_epochs(run), "Reading the updates"):
        found = updates(run, epoch)
        local = {party.name: party for party in locals_of(run, epoch)}
        norms, cosines = found.norms, found.cosines
        voting = np.array([name in local for name in found.parties], bool) & (norms > 0) & (norms < np.inf)
        within = np.where(np.outer(voting, voting), cosines, 0)
        for row, name in enumerate(found.parties):
            if name in local and np.isfinite(found.starts[row]).all():
                rest = within.sum() - 2 * within[row].sum() + within[row, row]
                values = {
                    Sign.NORM: np.nan_to_num(norms[row], nan=np.inf, posinf=np.inf),
                    Sign.AGREEMENT: (within[row].sum() - 1) / rest**0.5
                    if voting[row] and rest > 1e-9
                    else np.nan,
                    Sign.STEADINESS: cosine(found.sketch[row], last.get(name)),
                    Sign.ECHO: cosine(found.sketch[row], last.get(local[name].parent)),
                }
                yield epoch, name, values, None
        last.update(zip(found.parties, found.sketch, strict=True))


def _balanced_sample(run: Run) -> NDArray[np.int64]:
    """Every labelled instance, or equally many of each class where there are more; in order of class."""
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(run.labels >= 0))
    by_class = shuffled[np.argsort(run.labels[shuffled], kind="stable")]
    if len(by_class) <= MOST_INSTANCES:
        return by_class
    ranks = np.arange(len(by_class)) - np.searchsorted(run.labels[by_class], run.labels[by_class])
    return by_class[ranks < max(MOST_INSTANCES // len(run.classes), _LEAST_OF_A_CLASS)]


def _from_scores(run: Run, instances: NDArray[np.int64]) -> Measured:
    """Where no global model was scored, the mean of the local ones stands in for it."""
    labels = run.labels[instances]
    starts: dict[str | None, Odds] = {}
    last: dict[str | None, tuple[Odds, Odds]] = {}  # each party's change, and its start
    for epoch in steps(run.epochs if len(instances) else [], "Reading the scores"):
        scored = [party for party in run.roster(epoch) if party.scored and party.role is not Role.STANDALONE]
        scores = passing_scores(run, epoch)
        hard = any(party.hard for party in scored if party.role is Role.LOCAL)
        odds: dict[str | None, Odds] = {
            party.name: log_odds(scores.values[scores.parties.index(party.name)][instances], hard)
            for party in scored
        }
        changes = {}
        for party in scored:
            if (start := starts.get(party.parent, starts.get(None))) is None:
                continue
            change = odds[party.name] - start
            changes[party.name] = change, start
            if party.role is Role.LOCAL and (found := move(start, odds[party.name], labels)):
                values = {
                    Sign.REACH: found.size,
                    Sign.TEACHING: found.teaching,
                    Sign.KEPT: found.kept,
                    Sign.SKEW: found.skew,
                    Sign.LESSON: found.lesson,
                    Sign.TILT: found.tilt,
                    Sign.SCORE: float(np.nanmean(found.after)),
                    Sign.WORST_LOSS: np.nanmax(found.before - found.after),
                    Sign.SCORE_ECHO: cosine(change, last[party.parent][0])
                    if party.parent in last
                    else np.nan,
                }
                if earlier := last.get(party.name):
                    values[Sign.RESPONSE] = cosine(change - earlier[0], start - earlier[1])
                yield epoch, party.name, values, found
        last.update(changes)
        starts = odds
        if len(odds) > 2 and all(party.role is Role.LOCAL for party in scored):
            starts[None] = np.mean(list(odds.values()), axis=0)
