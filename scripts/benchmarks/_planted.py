"""Made-up federations in which all models are equally good, but for one planted effect."""

from pathlib import Path

import numpy as np
from scipy.special import softmax

from fedvis.run import Recorder, Run, read_run

SITES = ("north", "east", "south", "west")
EFFECTS = (
    "decline",
    "rising-loss",
    "forgotten-class",
    "site-loses",
    "site-gains",
    "averaging-loss",
    "worst-slice",
    "worst-class",
    "worst-site",
    "label-errors",
)
_EPOCHS = 8
_AWAY = (5, 6)  # the epochs that south sits out


def planted_run(path: Path, seed: int, effect: str | None = None, classes: int = 2, size: int = 4_000) -> Run:
    """Each model sees the true class through noise, half of it shared by all, and gives calibrated scores.

    There are about 100 slices that mean nothing, and south sits out two epochs. `effect` is a finding's kind.
    """
    random = np.random.default_rng(seed)
    truth, site, family = (random.integers(0, count, size) for count in (classes, len(SITES), 30))
    shared, strength = random.standard_normal((size, classes)), 2.0 + 0.6 * np.log(classes / 2)

    def scores(epoch: int, party: str) -> np.ndarray:
        is_global = party == "federated"
        changes = {
            "decline": -0.25 * is_global * max(epoch - _EPOCHS + 3, 0) / 2,
            "forgotten-class": (truth == 1) * (0.9 * (party == "south") - 1.2 * is_global * (epoch in _AWAY)),
            "site-loses": 1.0 * (party == "north alone") * (site == 0),
            "site-gains": -0.6 * (party == "north alone"),
            "averaging-loss": (family == 7) * (1.0 * (party == "east") - 1.5 * (party != "east")),
            "worst-slice": -1.3 * (family == 7),
            "worst-class": -0.6 * (truth == 1),
            "worst-site": -0.5 * (site == 3),
            "label-errors": 1.0,
        }
        level = strength + np.reshape(changes.get(effect or "", 0.0), (-1, 1))
        noise = (shared + random.standard_normal((size, classes))) / np.sqrt(2)
        seen = level * np.eye(classes)[truth] + noise
        too_sure = effect == "rising-loss" and is_global and epoch == _EPOCHS
        shares = softmax(strength * seen * (2 if too_sure else 1), axis=1)
        return shares[:, 1] if classes == 2 else shares

    wrongly = (effect == "label-errors") & (random.random(size) < 0.03)
    columns = {"site": np.array(SITES)[site].tolist(), "family": [f"f{index}" for index in family]}
    with Recorder(
        path,
        labels=(truth + wrongly) % classes,
        columns={**columns, "age": random.integers(18, 90, size)},
        features=random.standard_normal((size, 6)),
        overwrite=True,
    ) as recorder:
        for epoch in range(1, _EPOCHS + 1):
            present = [name for name in SITES if name != "south" or epoch not in _AWAY]
            parties = [*present, *(f"{name} alone" for name in SITES), "federated"]
            recorder.log_epoch(
                epoch,
                parties,
                [scores(epoch, party) for party in parties],
                roles=["local"] * len(present) + ["standalone"] * len(SITES) + ["global"],
                sites=[*present, *SITES, None],
            )
    return read_run(path)
