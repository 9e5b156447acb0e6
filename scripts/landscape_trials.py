"""Test the loss-landscape poster's findings on heterogeneity and pre-training.

    python scripts/landscape_trials.py DATA [--network convnet] [--seeds 3] [--jobs N] [--pictures FOLDER]

DATA is Fashion-MNIST, as `fedvis simulate` takes it. Runs of one seed and start share their first weights.
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import fedvis
from fedvis.evaluation.evaluation import Checkpoint
from fedvis.evaluation.sampling import SAMPLE
from fedvis.features.landscape.compute import interpolation, own_loss
from fedvis.features.weights.compute import local_parties, updates
from fedvis.run import side_by_side
from fedvis.simulate import Settings, simulate

SKEWS = {"IID": None, "alpha 1": 1.0, "alpha 0.5": 0.5, "alpha 0.1": 0.1}
STARTS = {"random": 0, "pre-trained": 20}
EPOCHS = 15
NETWORKS = {"convnet": {"passes": 2}, "small": {"passes": 5, "device": "cpu"}}
COLUMNS = ("final loss", "distance from IID", "barrier to IID", "local models' loss")


def measure(data: Path, network: str, pictures: Path | None, task: tuple[str, int]) -> np.ndarray:
    """(skews, columns) for one start and seed."""
    start, seed = task
    usual = {"network": network, "rows": 300, "instances": SAMPLE, "rate": 0.05, "batch": 32}
    usual |= NETWORKS[network]
    usual |= {"data": data, "seed": seed, "epochs": EPOCHS, "pretraining": STARTS[start], "threads": 1}
    with tempfile.TemporaryDirectory() as folder:
        runs = [
            simulate(
                Settings("fashion-mnist", partition="dirichlet" if alpha else "iid", alpha=alpha, **usual),
                Path(folder) / f"{name}.h5",
            )
            for name, alpha in SKEWS.items()
        ]
        together, rows = side_by_side(runs), []
        for name, run in zip(SKEWS, runs, strict=True):
            line = interpolation(together, Checkpoint(EPOCHS, "IID"), Checkpoint(EPOCHS, name))
            ends = [run.weights(EPOCHS, "federated"), runs[0].weights(EPOCHS, "federated")]
            apart = sum(np.square(ends[0][key] - ends[1][key]).sum() for key in updates(run, EPOCHS).layers)
            local = [own_loss(run, Checkpoint(EPOCHS, p.name), SAMPLE) for p in local_parties(run, EPOCHS)]
            rows.append([line.losses[-1], apart**0.5, line.barrier, np.mean(local)])
        if pictures and not seed:
            fedvis.landscape(together).save(pictures / f"{start}.png")
    return np.array(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--network", choices=NETWORKS, default="small")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--pictures", type=Path, help="a folder for the first seed's landscapes")
    given = parser.parse_args()
    with ProcessPoolExecutor(given.jobs, get_context("spawn")) as pool:
        work = partial(measure, given.data, given.network, given.pictures)
        found = list(pool.map(work, product(STARTS, range(given.seeds))))
    print(f"| start | data | {' | '.join(COLUMNS)} |\n" + "| --- " * (len(COLUMNS) + 2) + "|")
    for start, seeds in zip(STARTS, np.split(np.array(found), len(STARTS)), strict=True):
        for name, means, spreads in zip(SKEWS, seeds.mean(axis=0), seeds.std(axis=0), strict=True):
            cells = [f"{mean:.3f} ± {spread:.3f}" for mean, spread in zip(means, spreads, strict=True)]
            print(f"| {start} | {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
