"""A run is about one set of instances. Choose it, and leave out the arrays of the others."""

from collections.abc import Collection

from fedvis.errors import FedvisError
from fedvis.importers import words as w
from fedvis.importers.arrays import Account, Array, listed
from fedvis.importers.kinds import has_fractions, kind_by_name
from fedvis.importers.options import Options
from fedvis.importers.words import Kind, kind_of, set_named, words


def chosen_set(sets: Collection[str], where: str, options: Options) -> str:
    if options.split:
        return set_named(options.split)
    held_out = sorted(set(sets) - {"train"})
    if len(held_out) > 1:
        raise _several(held_out, where)
    return held_out[0] if held_out else "train"


def _several(sets: list[str], where: str) -> FedvisError:
    return FedvisError(
        f"{where} are of several sets: {listed(sets)}.\n"
        f"Choose one, such as --split {min(sets)}, or keep them together with --split all."
    )


def of_one_set(arrays: list[Array], options: Options, account: Account) -> list[Array]:
    """By the words in their paths."""

    def said(array: Array) -> set[str]:
        names = array.path[:-1] if array.column and kind_of(array.name) is None else array.path
        is_data = array.shape and kind_of(array.name) is not Kind.METRIC
        return {word for name in names for word in words(name)} if is_data else set()

    def is_score(array: Array) -> bool:
        kind = kind_by_name(array.path, options)
        return kind is Kind.SCORE or (kind is None and not options.score_columns and has_fractions(array))

    if len(by_table := account.decided.get("split", [])) > 1:
        raise _several(by_table, "The tables")
    if options.split == "all" or (options.pattern and not options.split):
        return arrays
    sets = {array: {w.SETS[word] for word in said(array) if word in w.SETS} for array in arrays}
    present = set().union(*sets.values())
    if options.split:
        unwanted = present - {chosen := set_named(options.split)}
        if chosen in present:
            account.say("split", chosen)
    else:
        if len(present - {"train"}) > 1:
            scored = {name for a, own in sets.items() if len(own) == 1 and is_score(a) for name in own}
            chosen_set(scored, "The scores", options)
        tested = any(said(array) & w.TESTING and "train" not in sets[array] for array in arrays)
        unwanted = {"train"} if tested else set()
    kept = []
    for array in arrays:
        named = array.is_called(options.score_columns) or array.is_called(options.label_column)
        if sets[array] and sets[array] <= unwanted and (options.split or not named):
            account.leave_out(array, f"of the {min(sets[array])} set")
        else:
            kept.append(array)
    return kept
