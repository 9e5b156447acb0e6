"""Fit the audit's detector to simulated federations, calibrate it, and write it into the package.

    python -m scripts.audit.fit DATA [--start WEIGHTS] [--federations N] [--jobs N]

DATA holds images/ (mnist.npz, fashion_mnist.npz, cifar10_subset.npz), nsl-kdd/ and domains.csv.gz.
Run it after any change to the audit's features, with a copy of the present weights as the start. It takes
about an hour of one core.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from fedvis.features.audit.detector import WEIGHTS_FILE, AttackType, detector_input
from fedvis.features.audit.evidence import evidence
from scripts.audit.fitting import UNKNOWN, Example, calibrate, fit_ensemble
from scripts.audit.logged import LoggedRun
from scripts.audit.training_data import Federation, draw_federation

SEEDS, NETWORKS, PASSES = range(750, 12_000), 6, 12  # The seeds below those are for trying choices out.
HONEST_SEEDS = [*range(100_000, 102_500), *range(109_000, 109_500)]
_LABELS = {str(attack_type): index for index, attack_type in enumerate(AttackType)}


def measured(federation: Federation, seed: int) -> Example | None:
    """Give the federation's features. None if it broke down before any party could be compared."""
    attack_types = {(model.epoch, model.party): model.attack_type for model in federation.models}
    table = evidence(LoggedRun(federation, seed))
    compared = table.updates.where(table.compared)
    cells = zip(compared.rows, compared.columns, strict=True)
    truth = [_LABELS.get(attack_types[table.epochs[row], table.parties[at]], UNKNOWN) for row, at in cells]
    return Example(detector_input(table), np.array(truth), bool(federation.oddities)) if truth else None


def example(data: Path, honest: bool, seed: int) -> Example | None:
    with np.errstate(all="ignore"), threadpool_limits(1):
        return measured(draw_federation(seed, data, honest), seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--start", type=Path, help="an earlier weights file to go on from")
    parser.add_argument("--federations", type=int, default=len(SEEDS))
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        training, honest = (
            list(filter(None, pool.map(partial(example, options.data, clean), seeds, chunksize=50)))
            for clean, seeds in ((False, SEEDS[: options.federations]), (True, HONEST_SEEDS))
        )
    fit_ensemble(training, NETWORKS, PASSES, WEIGHTS_FILE, options.start)
    print(f"The threshold is {calibrate(honest, WEIGHTS_FILE):.2f}.")


if __name__ == "__main__":
    main()
