"""Likely label errors, from the final model's scores or else from the errors that all parties share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fedvis.evaluation import masks as selecting
from fedvis.evaluation.cache import cached
from fedvis.evaluation.evaluation import TRUTH, Checkpoint
from fedvis.evaluation.masks import evaluate
from fedvis.evaluation.results import counted_parties
from fedvis.evaluation.scores import correctness, epoch_scores, hard_parties, party_row
from fedvis.features.findings.deployed import as_deployed
from fedvis.features.findings.final_model import FinalModel
from fedvis.features.findings.finding import (
    ALPHA,
    FEWEST,
    MIN_EFFECT,
    Disclosure,
    Evidence,
    Finding,
    FindingView,
    NullResult,
    Subgroup,
    estimate_words,
)
from fedvis.features.findings.label_noise import LabelNoise, label_noise
from fedvis.kernels.arrays import Floats, Mask
from fedvis.kernels.outcomes import unpack
from fedvis.kernels.statistics import Estimate, wilson
from fedvis.run import Role, Run
from fedvis.run.metrics import ACCURACY, by_class
from fedvis.run.task import Classification, task_of
from fedvis.view.selection import AllWrong, LikelyMislabelled, SurelyWrong
from fedvis.words import counted, percent

_KIND = "label-errors"
_LEAST_RATE = 0.007  # Hard instances alone pass for up to this much noise in MNIST.
_RELATED = 8  # earlier models, and as many local ones, that help to rank the labels of two classes
_MOSTLY = 0.8  # of the doubted instances


@dataclass(frozen=True)
class DoubtedLabels(Evidence):
    instances: int  # that are worth checking
    rate: float  # the estimated share of wrong labels
    p: float
    rows: list[int]  # the instances' numbers, the likeliest error first
    class_: str | None = None  # that most of them are labelled as


@dataclass(frozen=True)
class SharedErrors(Evidence):
    instances: int
    share: Estimate
    expected: float  # instances, by chance


@cached
def _noise(run: Run, epoch: int, party: str) -> LabelNoise | None:
    """Fit the label noise on the labelled instances that a party scored, unless they are too few."""
    party_row(run, epoch, party)
    scores = run.scores(epoch, party)
    rows = np.flatnonzero((run.labels >= 0) & ~np.isnan(scores.reshape(run.size, -1)[:, 0]))
    if len(rows) < FEWEST or not np.ptp(run.labels[rows]):
        return None
    kept = slice(None) if len(rows) == run.size else rows

    def other_scores() -> list[Floats]:
        others = (run.scores(*model)[kept] for model in _related(run, epoch, party) if run.binary)
        return [each for each in others if not np.isnan(each).any()]

    noise = label_noise(by_class(scores[kept]), run.labels[kept], MIN_EFFECT, other_scores)
    return replace(noise, rows=rows[noise.rows])


def _related(run: Run, epoch: int, party: str) -> list[Checkpoint]:
    """Pick some local models, and some of the party's earlier ones: most from the start, where they differ.

    Any other model may have been trained on these very labels, and would then vouch for the wrong ones.
    """
    earlier = run.epochs[: run.epochs.index(epoch)]
    places = np.unique(np.geomspace(1, len(earlier), _RELATED).round().astype(int)) if earlier else ()
    own = [Checkpoint(earlier[place - 1], party) for place in places]
    local = (name for name in counted_parties(run, epoch) if run.party(name).role is Role.LOCAL)
    return [
        *(model for model in own if party in counted_parties(run, model.epoch)),
        *[Checkpoint(epoch, name) for name in local if name != party][:_RELATED],
    ]


@evaluate.register
def _likely_mislabelled(selection: LikelyMislabelled, run: Run) -> Mask:
    chosen = np.zeros(run.size, bool)
    if noise := _noise(
        run if selection.party in run.parties else as_deployed(run), selection.epoch, selection.party
    ):
        chosen[noise.rows] = True
    return chosen


@evaluate.register
def _surely_wrong(selection: SurelyWrong, run: Run) -> Mask:
    lowest = np.fmin.reduce([by_class(scores) for scores in epoch_scores(run, selection.epoch).values])
    sure = lowest.max(axis=1) >= max(np.float32(selection.sure) - 1e-7, 0.5)
    return sure & (lowest.argmax(axis=1) != run.labels) & (run.labels >= 0)


@evaluate.register
def _all_wrong(selection: AllWrong, run: Run) -> Mask:
    epoch, task = selection.epoch, task_of(run, selection.threshold)
    wrong = [correctness(run, epoch, party, task)[1] for party in counted_parties(run, epoch)]
    return unpack(np.bitwise_and.reduce(wrong), run.size)


def label_errors(run: Run, final: FinalModel) -> Iterator[Finding | NullResult]:
    """Look for labels that contradict the model more than its own uncertainty explains."""
    from scipy.special import ndtr

    if not isinstance(final.task, Classification):
        return
    results, hard = final.results(run), hard_parties(run, final.epoch)
    if not results.has_instances or final.party in hard:
        if len(results.parties) > 1 and hard >= set(results.parties) and results.has_instances:
            yield from _shared_errors(run, final)
        yield NullResult("Likely label errors take each instance's probabilities to find.", False, kind=_KIND)
        return
    if not (noise := _noise(run, final.epoch, final.party)):
        yield NullResult(
            f"Likely label errors take {FEWEST} instances of two classes to find.", False, kind=_KIND
        )
        return
    # At worst, the instances of a group are copies of each other.
    copies = results.labelled / results.units
    p = float(ndtr(-np.sqrt(noise.statistic / copies)))
    if p < ALPHA and noise.rate >= _LEAST_RATE and len(noise.rows):
        yield _finding(run, final, noise, p)
        return
    most = min(max(noise.rate + 2 * noise.error * np.sqrt(copies), _LEAST_RATE), 1)
    text = (
        f"The labels contradict {final.words} no more than its uncertainty and some hard instances explain."
    )
    yield NullResult(
        f"{text} Up to about {percent(most)} of them could be wrong unseen.",
        kind=_KIND,
        tests=1,
        missable=most,
    )


def _finding(run: Run, final: FinalModel, noise: LabelNoise, p: float) -> Finding:
    count, classes = len(noise.rows), np.bincount(run.labels[noise.rows])
    name = run.classes[classes.argmax()] if classes.max() >= _MOSTLY * count else None
    detail = (
        f"They contradict {final.words} more than its own uncertainty explains. If the labels are at fault, "
        f"about {percent(noise.rate)} of {final.scored(run):,} are wrong, most of them among these."
    )
    causes = "label errors, or a blind spot"
    if name:  # Noise seldom keeps to one class.
        causes, detail = "a blind spot, or label errors", f"{detail} {classes.max():,} are labelled {name}."
    scope = LikelyMislabelled(final.party, final.epoch)
    return Finding(
        _KIND,
        f"Some labels are worth checking: {causes}.",
        f"{counted(count, 'instance stands', 'instances stand')} out. {detail}",
        FindingView(epoch=final.epoch, scope=scope),
        DoubtedLabels(count, noise.rate, p, noise.rows.tolist(), name),
        cost=noise.rate / 2 if name else noise.rate,  # The worst class or slice tells a blind spot's cost.
        test="a likelihood ratio test of a model of label noise",
        discloses=Disclosure(groups=(Subgroup(TRUTH, name),) if name else ()),
    )


def _shared_errors(run: Run, final: FinalModel) -> Iterator[Finding]:
    """Find the errors that all share, among parties that give classes and so no confidence."""
    from scipy.special import gammainc  # Poisson's upper tail

    scope, results = AllWrong(final.epoch, final.task.threshold), final.results(run)
    count, size = selecting.count(run, scope), final.labelled(run)
    expected, copies = size * float(np.nanprod(1 - results.measure(ACCURACY).value)), size / results.units
    if count > 1.5 * expected and gammainc(count / copies, expected / copies) < ALPHA / 2:
        share = wilson(count / copies, size / copies)
        yield Finding(
            _KIND,
            f"All {len(results.parties):,} parties get {counted(count, 'instance')} wrong: check the labels.",
            f"That is {estimate_words(ACCURACY, share)} of {size:,}. "
            f"Independent errors would give {expected:,.0f}.",
            FindingView(epoch=final.epoch, scope=scope),
            SharedErrors(count, share, expected),
            cost=(count - expected) / size,
            test="a Poisson test against what independent errors would give",
            discloses=Disclosure(),
        )
