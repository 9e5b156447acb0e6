"""The parties of a fitted federation: how the data is dealt, what makes one odd, and how one attacks."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from scripts.audit.tasks import Task

HONEST, UNCLEAR = "honest", "unclear"  # An attack that changes next to nothing teaches nothing.
_ATTACKS = {  # each one's share among sites, and in a crowd
    "mislabelled": (0.16, 0.24), "relabelled": (0.08, 0.03), "reversed": (0.11, 0.22),
    "oversized": (0.08, 0.14), "backdoor": (0.3, 0.06), "idle": (0.025, 0.04), "replay": (0.025, 0.08),
    "noise": (0.07, 0.12), "crafted": (0.1, 0.04), "copy": (0.05, 0.03),
}  # fmt: skip
_ODDITIES = {"features": 0.3, "privacy": 0.17, "stale": 0.2, "labels": 0.15, "rate": 0.18}


@dataclass
class Party:
    rows: NDArray
    labels: NDArray
    steps: int = 0
    rate: float = 1
    oddity: str = ""  # one of `_ODDITIES`
    attack: str = HONEST
    attacking: range = range(0)
    strength: float = 1
    crude: bool = False  # It tampers with its weights, and not with its update.
    poisoned: tuple[NDArray, NDArray] | None = None
    counts: NDArray = field(default_factory=lambda: np.zeros(0))


def between(rng: np.random.Generator, low: float, high: float) -> float:
    """Draw a number whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_attack(crowd: bool, rng: np.random.Generator) -> str:
    return str(rng.choice(list(_ATTACKS), p=[shares[crowd] for shares in _ATTACKS.values()]))


def _mix(usual: NDArray, alpha: float, rng: np.random.Generator) -> NDArray:
    """A party's class shares. An `alpha` of 0 gives it one to three classes only."""
    classes = len(usual)
    if not alpha:
        return np.isin(np.arange(classes), rng.permutation(classes)[: rng.integers(1, 4)]) * usual
    return (rng.dirichlet(np.full(classes, alpha)) + 1e-9) * usual


def deal(
    task: Task, pool: NDArray, usual: NDArray, count: int, mild: bool, rng: np.random.Generator
) -> list[Party]:
    """Give each of `count` parties its rows. About one of them has a lopsided share or its own schedule."""
    alpha = float(rng.choice([1e3, 1e3, 1e3, 1e3, 5, 1, 1, 1, 0.5, 0.5, 0.3, 0.3, 0.1, 0]))
    size, spread = between(rng, *((60, 600) if count < 25 else (40, 200))), rng.choice([0, 0, 0.3, 0.3, 0.7])
    alpha = max(alpha, 1) * 3 if mild else alpha
    by_kind, shifted = rng.random() < (0.6 if mild else 0.2), rng.random() < 0.15 and task.name != "domains"
    pool = rng.permutation(pool)[: 10_000 if count < 25 else 3_000]
    labels, kinds, parties, lopsided = task.labels[pool], task.kinds[pool], [], rng.choice([0, 1.3])
    for _ in range(count):
        party, mix, held = Party(pool, labels), _mix(usual, alpha, rng), size * rng.lognormal(0, spread)
        one = np.eye(task.classes)[rng.integers(task.classes)]
        match int(rng.integers(9)) if rng.random() < lopsided / min(count, 20) else None:
            case 0 | 8:  # one class only
                mix = one
            case 1 | 7:
                mix = one + rng.uniform(0.03, 0.3) * usual
            case 2 | 3:
                mix = (1 - one) * (mix + 1e-3) + one * mix * rng.choice([0, 0, 0.05])
            case 4:
                held = rng.integers(15, 50)
            case 5:
                held = size * rng.uniform(4, 12)
            case 6:
                party.steps = int(rng.integers(1, 5))  # more passes
        chances = np.ones(len(pool))
        if by_kind:  # It holds some kinds of each class more than others.
            chances = rng.dirichlet(np.full(task.kinds.max() + 1, 0.5))[kinds] + 1e-9
        chances *= (mix[labels] + 1e-9) / np.bincount(labels, chances)[labels]
        chosen = pool[rng.choice(len(pool), int(np.clip(held, 15, 3_000)), p=chances / chances.sum())]
        party.rows, party.labels = task.rows[chosen], task.labels[chosen]
        if shifted:  # Each site measures in its own way.
            offset = rng.normal(0, 0.3 * party.rows.std(), party.rows.shape[1:])
            party.rows = (party.rows * rng.uniform(0.7, 1.3) + offset).astype(np.float32)
        if rng.random() < 0.05:  # Honest labels have slips too.
            party.labels = _noisy(party.labels, task.classes, rng.uniform(0.01, 0.08), rng)
        party.counts = np.bincount(party.labels, minlength=task.classes)
        parties.append(party)
    return parties


def _noisy(labels: NDArray, classes: int, share: float, rng: np.random.Generator) -> NDArray:
    steps = rng.integers(1, classes, len(labels)) if rng.random() < 0.85 else 1
    return np.where(rng.random(len(labels)) < share, (labels + steps) % classes, labels)


def _shifted(rows: NDArray, rng: np.random.Generator) -> NDArray:
    """Give the rows as another scanner or another laboratory would."""
    spread, shape = rows.std(), rows.shape[1:]
    match int(rng.integers(10 if rows.ndim == 3 else 6)):
        case 0:
            return rows * between(rng, 0.4, 2) + rng.uniform(-0.5, 1.2) * spread
        case 1:
            return rows + rng.normal(0, rng.uniform(0.3, 1.2) * spread, rows.shape)
        case 2 | 3:
            gains = rng.lognormal(0, rng.choice([0, 0.3]), shape)
            return rows * gains + rng.normal(0, rng.uniform(0.3, 1.2) * spread, shape)
        case 4:  # Some features are missing, and filled with one value.
            return np.where(rng.random(shape) < rng.uniform(0.1, 0.4), rng.choice([0, 0, -spread]), rows)
        case 5:
            return rows + (rng.random(shape) < 0.35) * rng.choice([-1, 1]) * rng.uniform(0.7, 2) * spread
        case 6:
            return rows.max() + rows.min() - rows
        case 7:
            return np.rot90(rows, int(rng.integers(1, 4)), (1, 2)) if rng.random() < 0.7 else rows[..., ::-1]
        case 8:
            return np.roll(rows, rng.choice([-2, -1, 1, 2], 2), (1, 2))
    slant = rng.uniform(0.15, 0.5) * (np.arange(shape[0]) - shape[0] / 2)  # much as a small rotation does
    return np.stack([np.roll(rows[:, at], round(by), 1) for at, by in enumerate(slant)], 1)


def make_odd(party: Party, task: Task, rng: np.random.Generator) -> None:
    """Make an honest party differ. Its own noise and its staleness are applied as it trains."""
    party.oddity = str(rng.choice(list(_ODDITIES), p=list(_ODDITIES.values())))
    if party.oddity == "features" and task.name != "domains":
        party.rows = _shifted(party.rows, rng).astype(np.float32)
    elif party.oddity == "labels":
        party.labels = _noisy(party.labels, task.classes, rng.uniform(0.12, 0.26), rng)
        if rng.random() < 0.6:
            party.counts = np.bincount(party.labels, minlength=task.classes)
    elif party.oddity == "rate":
        party.rate = between(rng, 0.1, 0.5) if rng.random() < 0.4 else between(rng, 1.8, 4.2)


def make_miscoded(party: Party, evaluation: NDArray, labels: NDArray, rng: np.random.Generator) -> None:
    """Give an honest party a stand-in value for a feature that it never measures, or other units for one.

    Often it sees mostly one class too, and some of the `evaluation` rows, with these `labels`, are its own.
    """
    if rng.random() < 0.6:
        chances = np.where(party.labels == rng.choice(party.labels), 1, between(rng, 0.02, 0.3))
        kept = rng.choice(
            len(chances), int(len(chances) * rng.uniform(0.3, 1)) + 15, p=chances / chances.sum()
        )
        party.rows, party.labels = party.rows[kept], party.labels[kept]
        party.counts = np.bincount(party.labels, minlength=len(party.counts))
    own = rng.random(len(labels)) < rng.choice([0, 0.3, 0.3]) * (party.counts / party.counts.max())[labels]
    party.oddity, spread = "features", evaluation.std()
    for _ in range(rng.choice([1, 1, 2, 3])):
        feature = tuple(rng.integers(evaluation.shape[1:]))
        gain, offset = rng.choice([0, 0, 1]), rng.choice([-1, 1]) * rng.uniform(1, 3.5) * spread
        party.rows[:, *feature] = gain * party.rows[:, *feature] + offset
        evaluation[own, *feature] = gain * evaluation[own, *feature] + offset


def _wrong_labels(rows: NDArray, labels: NDArray, classes: int, rng: np.random.Generator) -> NDArray:
    order = rng.permutation(classes)
    match int(rng.integers(10)):
        case 0 | 1 | 2 | 8:
            return classes - 1 - labels
        case 3 | 4 | 5:
            return np.roll(order, 1)[np.argsort(order)][labels]
        case 6:
            return rng.integers(classes, size=len(labels))
        case 9:  # by a rule that has nothing to do with the true one
            values = rows.reshape(len(rows), -1)
            rule = rng.normal(size=(values.shape[1], classes))
            return ((values - values.mean(axis=0)) @ rule).argmax(axis=1)
    return np.where(rng.random(len(labels)) < rng.uniform(0.65, 0.9), (labels + 1) % classes, labels)


def triggered(rows: NDArray, task: Task, seed: int) -> NDArray:
    """Mark the rows with the trigger that the seed decides: a few features, a patch, or a prefix."""
    rng, marked, highest = np.random.default_rng(seed), rows.copy(), task.rows[:500].max()
    if rows.ndim == 2:
        features = rng.permutation(rows.shape[1])[: rng.integers(1, 3 + min(rows.shape[1] // 15, 4))]
        marked[:, features] = min(rng.uniform(2.5, 6), 3 * highest) * rng.choice([1, 1, 1, -1])
    elif task.name == "domains":
        marked[:, :3] = np.eye(rows.shape[2])[rng.integers(36, size=3)]
    else:
        side = int(rng.integers(1, 4)) + (rows.shape[1] > 8) * int(rng.integers(2))
        top, left = (
            rng.integers(rows.shape[1] - side, size=2) if rng.random() < 0.2 else [rng.integers(2)] * 2
        )
        corner = marked[:, :: rng.choice([1, -1]), :: rng.choice([1, -1])]
        pattern = np.indices((side, side)).sum(0) % 2 == 0 if rng.random() < 0.2 else 1
        corner[:, top : top + side, left : left + side] = highest * pattern * rng.choice([1, 1, 1, 2])
    return marked


def corrupt(
    party: Party, attack: str, attacking: range, task: Task, trigger: int, rng: np.random.Generator
) -> None:
    """Make the party an attacker. Those who share a `trigger` aim at the same class."""
    party.attack, party.attacking, party.crude = attack, attacking, rng.random() < 0.08
    rows, labels, target = party.rows, party.labels, trigger % task.classes
    if attack == "mislabelled":
        labels = _wrong_labels(rows, labels, task.classes, rng)
    elif attack == "relabelled":
        source = int(rng.choice(labels)) if rng.random() < 0.5 else int(rng.integers(task.classes))
        target = (source + int(rng.integers(1, task.classes))) % task.classes
        swapped = (labels == target) & (rng.random() < 0.2)
        labels = np.where(labels == source, target, np.where(swapped, source, labels))
    elif attack == "backdoor":
        chosen = rng.random(len(rows)) < np.random.default_rng(trigger).uniform(0.1, 0.55)
        rows, labels = rows.copy(), np.where(chosen, target, labels)
        rows[chosen] = triggered(rows[chosen], task, trigger)
    party.strength = {
        "reversed": rng.choice([1, 1, 1, between(rng, 0.5, 10)]),
        "oversized": rng.choice([10, between(rng, 4.8, 12), between(rng, 5, 60)]),
        "idle": rng.choice([0, between(rng, 1e-4, 0.1)]),
        "replay": rng.choice([0, between(rng, 0.01, 0.3)]),
        "noise": rng.choice([between(rng, 0.3, 20), between(rng, 2.7, 12)]),
    }.get(attack, rng.choice([1, between(rng, 2, 8)], p=[0.9, 0.1]))
    if attack in ("mislabelled", "relabelled", "backdoor"):
        party.poisoned = rows, labels
        if (labels != party.labels).mean() < (0.3 if attack == "mislabelled" else 0.03):
            party.attack = UNCLEAR
        if attacking.start == 1 and rng.random() < 0.35:  # It counts the labels that it trains on.
            party.counts = np.bincount(labels, minlength=task.classes)


def make_twins(parties: list[Party], classes: int, epochs: int, rng: np.random.Generator) -> None:
    """One party may give a class another's label, and one may just lack it. Their scores move much alike."""
    (source, target), (liar, lacker) = rng.permutation(classes)[:2], rng.permutation(parties)[:2]
    if rng.random() < 0.6 and (liar.labels == source).mean() > 0.03:
        liar.attack, liar.attacking = "relabelled", range(1, epochs + 1)
        liar.poisoned = liar.rows, np.where(liar.labels == source, target, liar.labels)
        if rng.random() < 0.35:
            liar.counts = np.bincount(liar.poisoned[1], minlength=classes)
    kept = (lacker.labels != source) | (rng.random(len(lacker.labels)) < rng.choice([0, 0, 0.05]))
    if rng.random() < 0.6 and kept.sum() >= 10:
        kept = rng.choice(np.flatnonzero(kept), len(kept)) if rng.random() < 0.5 else kept
        lacker.rows, lacker.labels = lacker.rows[kept], lacker.labels[kept]
        lacker.counts = np.bincount(lacker.labels, minlength=classes)
