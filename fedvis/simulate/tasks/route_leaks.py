"""Telling leaked routes from regular ones, by five ASes that each know only their own relationships."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.simulate.chance import FIXED, stream
from fedvis.simulate.settings import Settings
from fedvis.simulate.tasks.internet import INVENTED, Internet, invented, read_caida
from fedvis.simulate.tasks.task import Rows, Scaling, Sizes, Split, Task, deal, held_out

# Each party's (neighbours, customers). Sizes differ in 1 and 3; classes are lopsided in 1 and 2.
EXPERIMENTS = {
    1: ((84, 5), (65, 2), (9, 3), (44, 3), (21, 1)),
    2: ((60, 1), (60, 2), (60, 13), (60, 5), (60, 10)),
    3: ((45, 13), (90, 26), (100, 29), (50, 15), (20, 6)),
    4: ((50, 15),) * 5,
}
_BITS = 16
_HELD_OUT = 5  # one triple in five
_MOST_NEIGHBOURS = 500


def load(settings: Settings) -> Task:
    rng, wanted = stream(FIXED, "internet"), EXPERIMENTS[settings.experiment]
    if settings.data:
        internet = read_caida(settings.data)
        numbers = _closest(internet, wanted, settings.data)
    else:
        internet = invented(rng)
        numbers = [_join(internet, neighbours, customers, rng) for neighbours, customers in wanted]
    involved = sorted({*numbers, *(other for number in numbers for other in internet[number].neighbours)})
    short = involved
    if involved[-1] >= 2**_BITS:  # Today's AS numbers can take 32 bits. Where one does, all get new ones.
        short = rng.choice(2**_BITS, len(involved), replace=False).tolist()
    codes = dict(zip(involved, short, strict=True))
    owned = {f"AS{number}": _rows(internet, number, codes) for number in numbers}
    split = _split({name: held_out(rows, len(rows) // _HELD_OUT) for name, rows in owned.items()}, settings)
    assert split.evaluation.text is not None
    paths = (map(int, text.split()) for text in split.evaluation.text)
    return Task(
        ("regular", "leak"),
        split,
        scaling=Scaling.fitted(np.outer([-1, 1], np.ones(3 * _BITS))),  # Signs need none.
        feature_names=[f"{place} bit {bit}" for place in ("from", "via", "to") for bit in range(_BITS)],
        # What the parties could do if they gave up their secrets: look the relationships up.
        references={"repository": np.array([internet[via].leaks(a, c) for a, via, c in paths], np.int64)},
        notes={"deployment": internet.deployment()},
    )


def _rows(internet: Internet, number: int, codes: dict[int, int]) -> Rows:
    paths, leaks = internet.triples(number)
    bits: NDArray = np.vectorize(codes.get)(paths)[..., None] >> np.arange(_BITS) & 1
    text = np.array([" ".join(map(str, path)) for path in paths.tolist()], object)
    signs = (2 * bits - 1).reshape(len(paths), -1).astype(np.float32)
    return Rows(signs, leaks, text, site=np.full(len(paths), f"AS{number}", object))


def _split(owned: dict[str, tuple[Rows, Rows]], settings: Settings) -> Split:
    training, evaluation = (Rows.joined(parts) for parts in zip(*owned.values(), strict=True))
    if settings.partition != "sites":
        return deal(training, evaluation, Sizes(len(training), len(evaluation), 500, 500), settings)
    rng, parties, spares = stream(settings.seed, "split"), {}, []
    for name, (rows, _) in owned.items():
        # No triple is public, so a run that needs some takes a tenth of each party's for each purpose.
        rows = rows[rng.permutation(len(rows))]
        tenth = math.ceil(len(rows) / 10)
        first = tenth if settings.pretraining else 0
        second = first + tenth if settings.distils else first
        parties[name] = rows[second:][: settings.rows]
        spares.append((rows[:first], rows[first:second]))
    _, evaluation = held_out(evaluation, min(settings.instances or len(evaluation), len(evaluation)))
    return Split(parties, evaluation, *map(Rows.joined, zip(*spares, strict=True)))


def _join(internet: Internet, neighbours: int, customers: int, rng: np.random.Generator) -> int:
    """Add an AS with just so many neighbours, two of them providers, and give its number."""
    number = int(rng.choice(np.setdiff1d(np.arange(1, 2**_BITS), list(internet))))
    others = rng.choice(list(internet)[:INVENTED], neighbours, replace=False).tolist()
    for place, other in enumerate(others):
        if place < customers:
            internet.sell(number, other)
        elif place < customers + 2:
            internet.sell(other, number)
        else:
            internet.peer(number, other)
    return number


def _closest(internet: Internet, wanted: tuple[tuple[int, int], ...], path: Path) -> list[int]:
    """For each party, the real AS whose counts of customers and of other neighbours are nearest in ratio."""
    left = {}
    for number, system in sorted(internet.items()):
        customers, others = len(system.customers), len(system.neighbours) - len(system.customers)
        if customers and others > 1 and customers + others <= _MOST_NEIGHBOURS:
            left[number] = np.log1p([customers, others])
    if len(left) < len(wanted):
        raise FedvisError(
            f"{path} has {len(left)} ASes with a customer and two other neighbours; "
            f"route-leaks needs {len(wanted)}."
        )
    chosen = []
    for neighbours, customers in wanted:
        ideal = np.log1p([customers, neighbours - customers])
        distances = np.abs(np.array(list(left.values())) - ideal).sum(axis=1)
        chosen.append(list(left)[distances.argmin()])
        del left[chosen[-1]]
    return chosen
