"""Which labels, ids or coordinates belong to which array, where a source has several."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

from fedvis.errors import FedvisError
from fedvis.importers import words as w
from fedvis.importers.arrays import Array, same

_SAYS_NOTHING = w.AROUND_SCORE | w.LABEL | w.ID | w.INDEX | w.INSTANCE | w.TEXT | w.FEATURES | w.CONTAINER


@lru_cache(maxsize=65_536)
def _marks_of(name: str) -> frozenset[str]:
    """Words, with each number tied to the word before it: round 2 is not client 2."""
    said = re.sub(r"(\D) (\d)", r"\1\2", " ".join(word for word in w.words(name) if _tells(word)))
    return frozenset(said.split())


def _tells(word: str) -> bool:
    return word not in _SAYS_NOTHING or word in w.EPOCH


def _marks(array: Array) -> frozenset[str]:
    stated = [f"epoch={array.epoch}"] * (array.epoch is not None) + [f"party={array.party}"] * bool(
        array.party
    )
    return frozenset(stated).union(*map(_marks_of, array.path))


class Companions:
    """Finds the nearest companion whose path does not speak of another epoch or party.

    So `round_2/atlas/preds` goes with `round_2/atlas/ids`, `atlas_ids`, `ids/atlas` or `ids`, never
    with `round_1/atlas/ids` or `cedar_ids`.
    """

    def __init__(self, companions: Sequence[Array], scores: Sequence[Array], option: str) -> None:
        self._option = option
        counts = Counter(mark for score in scores for mark in _marks(score))
        self._marks = {c: frozenset(m for m in _marks(c) if m in counts or "=" in m) for c in companions}
        self._by_mark: dict[str, list[Array]] = defaultdict(list)
        for companion, marks in self._marks.items():
            self._by_mark[min(marks, key=counts.__getitem__, default="")].append(companion)

    def of(self, array: Array, length: int | None = None) -> Array | None:
        marks = _marks(array)
        fitting = [c for mark in ("", *marks) for c in self._by_mark.get(mark, ()) if self._marks[c] <= marks]
        if not fitting and len(self._marks) == 1 and self._option == "--label-column":
            fitting = list(self._marks)
        fitting = [companion for companion in fitting if length in (None, companion.shape[0])]

        def nearness(companion: Array) -> tuple[int, int, int]:
            pairs = zip(companion.path[:-1], array.path, strict=False)
            shared = next((i for i, (a, b) in enumerate(pairs) if a != b), len(companion.path) - 1)
            return len(self._marks[companion]), shared, shared - len(companion.path)

        fitting.sort(key=lambda companion: (nearness(companion), str(companion)), reverse=True)
        for rival in fitting[1:]:
            if nearness(rival) == nearness(fitting[0]) and not same(rival.load(), fitting[0].load()):
                raise FedvisError(
                    f"Either {rival} or {fitting[0]} could belong to {array}. Name one with {self._option}."
                )
        return fitting[0] if fitting else None
