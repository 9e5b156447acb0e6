"""What the run lacks. A grave gap changes how everything else must be read."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fedvis.queries.counts import counted_parties
from fedvis.queries.federation import has_failed
from fedvis.queries.findings.final import Final, final_counts
from fedvis.queries.findings.finding import Finding, Place
from fedvis.run import Role, Run
from fedvis.run.counted import CountedRun
from fedvis.view.words import counted, listed, percent


def sizes(run: Run) -> tuple[int, int]:
    """The instances that a run holds or has counted, and the labelled ones among them."""
    if isinstance(run, CountedRun):
        return run.instances, sum(site.labelled for site in run.sites.values())
    return run.size, int(np.count_nonzero(run.labels >= 0))


def _class_sizes(run: Run) -> NDArray[np.int64]:
    if isinstance(run, CountedRun):
        return np.sum([site.class_sizes for site in run.sites.values()], axis=0)
    return np.bincount(run.labels + 1, minlength=len(run.classes) + 1)[1:]


def _finding(sentences: Iterator[str], place: Place) -> Iterator[Finding]:
    for first in sentences:
        yield Finding("gap", first, " ".join(sentences), place)


def grave_gaps(run: Run, final: Final | None) -> Iterator[Finding]:
    return _finding(_grave(run, final), Place(epoch=final.epoch) if final else Place("federation"))


def lesser_gaps(run: Run, final: Final | None) -> Iterator[Finding]:
    return _finding(_lesser(run, final), Place("federation" if _failures(run) else "overview"))


def _grave(run: Run, final: Final | None) -> Iterator[str]:
    if final is None or not (labelled := sizes(run)[1]):
        lack = "No instance has a label" if final else "No party has scores"
        yield f"{lack}, so nothing here says how good the models are."
        yield "Give the Recorder labels=, and log scores= for each party."
        return
    if missing := [run.classes[index] for index in np.flatnonzero(_class_sizes(run) == 0)]:
        undefined = "false-negative" if missing == run.classes[1:] else "false-positive"
        so = f"the {undefined} rate is undefined" if run.binary else "no figure here speaks for that"
        yield f"No instance is of class {listed(missing)}, so {so}."
    if not final.is_global and (main := run.main_global(final.epoch)) in counted_parties(run, final.epoch):
        yield f"Every score of {main} is NaN."
    if final.epoch != run.epochs[-1]:
        yield f"The last good epoch of {final.party} is {final.epoch}, so this is about that one."
        yield f"From then to epoch {run.epochs[-1]} its scores are NaN or missing."
    if left := labelled - int(final_counts(run, final).sum()):
        yield f"{final.party} gave no score for {_part(left, labelled)} labelled instances."
    sites = run.sites if isinstance(run, CountedRun) and final.is_global else {}
    if late := [name for name, site in sites.items() if site.final != (final.epoch, final.party)]:
        yield f"The counts of {listed(late)} end with another model, so comparisons leave them out."


def _lesser(run: Run, final: Final | None) -> Iterator[str]:
    instances, labelled = sizes(run)
    if final and labelled and not final.is_global and len(run.parties) > 1:
        yield f"No global model has scores, so this is about {final.party}, which is right most often."
    if 0 < labelled < instances:
        yield f"{_part(instances - labelled, instances)} instances have no label, and are left out."
    if not run.finished:
        yield "The run is unfinished: it is still being recorded, or its training was stopped."
    if bare := [
        epoch for epoch in run.epochs if final and epoch < final.epoch and not counted_parties(run, epoch)
    ]:
        yield f"There are no scores in epoch {listed(bare)}."
    if failed := _failures(run):
        yield f"A party failed {counted(len(failed), 'time')}: {listed([*dict.fromkeys(failed)])}."


def _part(some: int, whole: int) -> str:
    return f"{some:,} ({percent(some / whole)}) of {whole:,}"


def _failures(run: Run) -> list[str]:
    return [
        p.name for epoch in run.epochs for p in run.roster(epoch) if p.role is Role.LOCAL and has_failed(p)
    ]
