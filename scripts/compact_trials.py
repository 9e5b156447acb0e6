"""Compare simulated federations with their compact copies: python scripts/compact_trials.py MNIST.npz

Each line gives the weights' share of their exact size, the largest errors of an update's norm and of a cosine
between local parties, and whether the audit and the linked views say the same.
"""

import sys
import tempfile
from pathlib import Path
from typing import get_args

import numpy as np

import fedvis
from fedvis.run import Run, read_run, save_compact
from fedvis.run.epochs import Blob
from fedvis.simulate import Settings, simulate
from fedvis.simulate.settings import COLLUDING, AttackName


def weight_bytes(run: Run) -> int:
    blob = Blob.COMPACT_WEIGHTS if run.compact else Blob.WEIGHTS
    return sum(run._epoch(n).blob_size(blob, party.name) for n in run.epochs for party in run.roster(n))


def suspects(run: Run) -> set[tuple[str, str]]:
    return {(suspect.party, suspect.reason) for suspect in fedvis.audit(run).suspects}


def differing(run: Run) -> set[str]:
    return {party.party for party in fedvis.audit(run).unusual}


def views(run: Run) -> str:
    results = fedvis.performance(run), fedvis.overlap(run), fedvis.cluster(run)
    return repr([{name: list(column) for name, column in result.columns().items()} for result in results])


def compare(name: str, exact: Run, compact: Run) -> None:
    pairs = [(fedvis.updates(exact, epoch), fedvis.updates(compact, epoch)) for epoch in exact.epochs[1:]]
    with np.errstate(invalid="ignore"):
        norm = np.nanmax([np.abs(b.norms / a.norms - 1) for a, b in pairs])
    cosine = np.nanmax([np.abs(b.cosines - a.cosines)[:-1, :-1] for a, b in pairs])
    changes = [
        f"{question.__name__} DIFFER"
        + (f" in {question(exact) ^ question(compact)}" if question is not views else "")
        for question in (suspects, differing, views)
        if question(exact) != question(compact)
    ]
    figures = f"size {weight_bytes(compact) / weight_bytes(exact):.1%}, norm {norm:.1%}, cosine {cosine:.3f}"
    print(f"{name:<26}{figures}, {len(suspects(exact))} suspect: {'; '.join(changes) or 'same'}", flush=True)


def main(data: Path, folder: Path) -> None:
    attacks = [(attack, partition) for partition in ("iid", "dirichlet") for attack in get_args(AttackName)]
    for seed, (attack, partition) in enumerate(attacks, 100):
        settings = Settings(
            "mnist", data=data, network="small", width=128, partition=partition, epochs=12, rows=300,
            instances=1_000, attack=attack, attackers=2 if attack in COLLUDING else None, seed=seed,
        )  # fmt: skip
        exact = simulate(settings, folder / f"{seed}.h5")
        save_compact(exact, copy := folder / f"{seed}-compact.h5")
        compare(f"{attack}, {partition}", exact, read_run(copy))
        exact.path.unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
