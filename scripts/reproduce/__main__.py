"""Train the federations behind docs/reproductions.md, and print the tables of results.md.

    python scripts/reproduce DATA [--only TOPIC ...]

DATA holds domains.csv.gz, nsl-kdd/ and images/. Each finished run adds a line to --results, so a second
start goes on where the first stopped.
"""

import argparse
import json
import os
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path

from experiments import TOPICS, Experiment
from measuring import measure, warm_up
from tables import PRINTERS, Results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(TOPICS), default=list(TOPICS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at once, each on one core")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--epochs", type=int, help="cut every run short, to try the script")
    parser.add_argument("--results", type=Path, default=Path("reproductions.jsonl"))
    options = parser.parse_args()

    def key(experiment: Experiment, seed: int) -> str:
        return f"{experiment.name}, seed {seed}" + (f", {options.epochs} epochs" if options.epochs else "")

    options.results.touch()
    done = dict(map(json.loads, options.results.read_text(encoding="utf-8").splitlines()))
    experiments = [experiment for topic in options.only for experiment in TOPICS[topic]()]
    seeds = range(1, options.seeds + 1)
    changes = {"device": options.device, "threads": 1}
    if options.epochs:
        changes["epochs"] = options.epochs
    missing = {
        key(experiment, seed): experiment.settings(options.data, seed=seed, **changes)
        for experiment in experiments
        for seed in seeds
        if key(experiment, seed) not in done
    }
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(options.jobs, get_context("spawn"), warm_up) as pool:
        running = {pool.submit(measure, settings): name for name, settings in missing.items()}
        for finished in as_completed(running):
            done[running[finished]] = finished.result()
            with options.results.open("a", encoding="utf-8") as file:
                print(json.dumps([running[finished], finished.result()]), file=file)
    results = Results({e.name: [done[key(e, seed)] for seed in seeds] for e in experiments})
    for topic in options.only:
        PRINTERS[topic](results)


if __name__ == "__main__":
    main()
