"""A run is about one set of instances. Choose it, and leave out the arrays of the others."""

from collections.abc import Collection

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array
from fedvis.importers.job import Job
from fedvis.importers.names import words as w
from fedvis.importers.names.kinds import kind_by_name
from fedvis.importers.names.patterns import is_called
from fedvis.importers.names.words import Kind, kind_of
from fedvis.words import listed


def check_one_set(sets: Collection[str], what: str) -> None:
    if len(sets) > 1:
        raise FedvisError(
            f"{what} are of several sets: {listed(sorted(sets))}.\n"
            f"Choose one, such as --split {min(sets)}, or keep them together with --split all."
        )


def sets_of(array: Array) -> set[str]:
    """Those that its path names."""
    return {w.SETS[word] for word in _words_about(array) & w.SETS.keys()}


def of_one_set(arrays: list[Array], job: Job) -> list[Array]:
    """The rows of tables are chosen already, and `job` says of which set they are."""
    check_one_set(job.decided["split"], "The tables")
    if job.split == "all" or (job.pattern and not job.split):
        return arrays
    sets = {array: sets_of(array) for array in arrays}
    present = set().union(*sets.values())
    if job.split:
        chosen = w.set_named(job.split)
        unwanted = present - {chosen}
        if chosen not in present and not job.decided["split"]:
            raise FedvisError(f"--split {job.split}: no path or column names such a set.")
        job.say("split", chosen)
    else:
        if len(present - {"train"}) > 1:
            scored = {min(own) for array, own in sets.items() if len(own) == 1 and _is_score(array, job)}
            check_one_set(scored - {"train"}, "The scores")
        tested = any(_words_about(array) & w.TESTING and "train" not in sets[array] for array in arrays)
        unwanted = {"train"} if tested else set()
    kept = []
    for array, own in sets.items():
        named = is_called(array.path, job.score_columns) or is_called(array.path, job.label_column)
        if own and own <= unwanted and (job.split or not named):
            job.leave_out(array, f"of the {min(own)} set")
        else:
            kept.append(array)
    return kept


def _words_about(array: Array) -> set[str]:
    """The words that may name its set. A logged `train_loss` and a feature `test_result` are of none."""
    if not array.shape or kind_of(array.name) is Kind.METRIC:
        return set()
    names = array.home if array.column and kind_of(array.name) is None else array.path
    return {word for name in names for word in w.words(name)}


def _is_score(array: Array, job: Job) -> bool:
    kind = kind_by_name(array.path, job)
    return kind is Kind.SCORE or (kind is None and not job.score_columns and array.has_fractions)
