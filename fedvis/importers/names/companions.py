"""Which labels, ids or coordinates belong to which array, where a source has several."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array
from fedvis.importers.names import words as w
from fedvis.importers.values import same

_SAYS_NOTHING = w.AROUND_SCORE | w.LABEL | w.ID | w.INDEX | w.INSTANCE | w.TEXT | w.FEATURES | w.CONTAINER
_SAYS_NOTHING -= w.EPOCH


class Companions:
    """Finds the nearest companion whose path does not speak of another epoch or party.

    So `round_2/atlas/preds` goes with `round_2/atlas/ids`, `atlas_ids`, `ids/atlas` or `ids`, never
    with `round_1/atlas/ids` or `cedar_ids`. `option` is what settles a tie.
    """

    def __init__(self, companions: Sequence[Array], scores: Sequence[Array], option: str) -> None:
        self._option = option
        counts = Counter(mark for score in scores for mark in _marks(score))
        self._marks = {c: frozenset(m for m in _marks(c) if m in counts or "=" in m) for c in companions}
        self._by_rarest_mark: dict[str, list[Array]] = defaultdict(list)
        for companion, marks in self._marks.items():
            self._by_rarest_mark[min(marks, key=counts.__getitem__, default="")].append(companion)

    def of(self, array: Array, length: int | None = None) -> Array | None:
        marks = _marks(array)
        near = (companion for mark in ("", *marks) for companion in self._by_rarest_mark.get(mark, ()))
        fitting = [companion for companion in near if self._marks[companion] <= marks]
        if not fitting and len(self._marks) == 1 and self._option == "--label-column":
            fitting = list(self._marks)  # the only labels are everyone's
        fitting = [companion for companion in fitting if length in (None, companion.shape[0])]

        def nearness(companion: Array) -> tuple[int, int, int]:
            shared = len(os.path.commonprefix([companion.home, array.path]))  # noqa: RUF071
            return len(self._marks[companion]), shared, shared - len(companion.path)

        fitting.sort(key=lambda companion: (nearness(companion), str(companion)), reverse=True)
        for rival in fitting[1:]:
            if nearness(rival) == nearness(fitting[0]) and not same(rival.load(), fitting[0].load()):
                raise FedvisError(
                    f"Either {rival} or {fitting[0]} could belong to {array}. Name one with {self._option}."
                )
        return fitting[0] if fitting else None


def _marks(array: Array) -> set[str]:
    """What tells its epoch and party."""
    marks = {mark for name in array.path for mark in _marks_in(name)}
    if array.epoch is not None:
        marks.add(f"epoch={array.epoch}")
    if array.party:
        marks.add(f"party={array.party}")
    return marks


@lru_cache(maxsize=65_536)
def _marks_in(name: str) -> list[str]:
    """Words, with each number tied to the word before it: round 2 is not client 2."""
    telling = " ".join(word for word in w.words(name) if word not in _SAYS_NOTHING)
    return re.sub(r"(\D) (\d)", r"\1\2", telling).split()
