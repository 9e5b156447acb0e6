"""Synthetic house prices, in thousands, in four towns."""

import numpy as np

from fedvis.simulate.tasks.dataset import Dataset, DataSplit, Preprocessing, TaskData

FEATURES = ("area", "rooms", "age", "km to centre", "garden")
# Houses to train on, their median area, and a premium that no feature shows.
TOWNS = {"city": (1_200, 80, 0), "suburb": (800, 130, 0), "village": (25, 150, 0), "coast": (300, 110, 45)}
TEST_HOUSES = 400  # in each town


def _houses(town: str, size: int, rng: np.random.Generator) -> Dataset:
    """The prices of houses over 80 years old vary three times as much as the others."""
    _, median_area, premium = TOWNS[town]
    area = rng.lognormal(np.log(median_area), 0.28, size).round()
    rooms = rng.normal(area / 28, 0.7).round().clip(1)
    age, distance = rng.integers(0, 100, size), rng.gamma(3, 2.5, size).round(1)
    garden = rng.gamma(1.5, area).round()
    usual = area * (1.6 + 1.8 * np.exp(-distance / 8)) + 6 * rooms - 0.6 * age + 2.5 * np.sqrt(garden)
    prices = 60 + usual + premium + rng.normal(0, np.where(age > 80, 45, 15))
    features = np.column_stack([area, rooms, age, distance, garden]).astype(np.float32)
    strata = np.zeros(size, np.int64)
    return Dataset(features, strata, site=np.full(size, town), targets=prices.round().astype(np.float32))


def house_prices() -> TaskData:
    rng = np.random.default_rng(0)
    parties = {town: _houses(town, size, rng) for town, (size, *_) in TOWNS.items()}
    evaluation = Dataset.concatenate([_houses(town, TEST_HOUSES, rng) for town in TOWNS])
    pooled = Dataset.concatenate(list(parties.values()))
    return TaskData(
        (),
        DataSplit(parties, evaluation, pooled[:0], pooled[:0]),
        tabular=Preprocessing.fit(pooled.inputs),
        feature_names=FEATURES,
        target_scale=(float(pooled.truth.mean()), float(pooled.truth.std())),
    )
