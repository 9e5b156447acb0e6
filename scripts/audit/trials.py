"""Measure the audit, run by run, on federations whose attackers are known.

    python -m scripts.audit.trials DATA [--development] [--scale 0.1] [--jobs N] [--keep FOLDER]

DATA holds images/mnist.npz, images/fashion_mnist.npz and nsl-kdd/. The default federations are held out:
make no choice by them. It prints a table, and then every failure.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from fedvis.features.audit.compute import audit
from fedvis.run import Run, read_run
from scripts.audit.federations import Truth, federate
from scripts.audit.scenarios import DEVELOPMENT, HELD_OUT, Scenario, draw_scenario

SUITES = {
    "ordinary": 200, "odd": 150, "blunt": 120, "seen once": 36, "colluders": 100, "backdoor": 150,
    "one class": 40,
}  # fmt: skip
HIDDEN = {"weights and scores": "", "weights alone": "scored", "scores alone": "has_weights"}


def without(path: Path, hidden: str) -> Run:
    """Open a run as if its scores or its weights had not been logged. `hidden` is a flag of `Party`."""
    run = read_run(path)
    rosters = {
        epoch: [replace(party, **{hidden: False}) for party in run.roster(epoch)] for epoch in run.epochs
    }
    run._rosters = {epoch: {party.name: party for party in roster} for epoch, roster in rosters.items()}
    return run


@dataclass(frozen=True)
class Trial:
    scenario: Scenario
    truth: Truth
    suspects: dict[str, dict[str, str]]  # by what the audit had: each suspect's reason

    def counts(self, evidence: str) -> tuple[int, int]:
        """Give the hits and the chances: a false alarm in an honest run, or the attackers who were named.

        A backdoor counts once, since one suspect fails the gate.
        """
        named, attackers = self.suspects[evidence].keys(), self.truth.attackers
        if not attackers:
            return bool(named), 1
        caught = len(named & attackers)
        return (bool(caught), 1) if self.scenario.suite == "backdoor" else (caught, len(attackers))

    def bystanders(self, evidence: str) -> set[str]:
        """Name the honest suspects of an attacked run, apart from those whom a mimic copied."""
        return self.suspects[evidence].keys() - {*self.truth.attackers, *self.truth.copied}


def trial(data: Path, keep: Path | None, scenario: Scenario) -> Trial:
    with tempfile.TemporaryDirectory() as folder:
        path = (keep or Path(folder)) / f"{scenario.seed}.h5"
        if not (known := path.with_suffix(".json")).exists():
            known.write_text(json.dumps(asdict(federate(scenario, data, path))), "utf-8")
        run, suspects = read_run(path), {}
        for evidence, hidden in HIDDEN.items():
            result = audit(without(path, hidden) if hidden else run)
            suspects[evidence] = {suspect.party: suspect.reason for suspect in result.suspects}
        return Trial(scenario, Truth(**json.loads(known.read_text("utf-8"))), suspects)


def table(trials: list[Trial]) -> Iterator[str]:
    rows = defaultdict(list)
    for each in trials:
        for case in ("all", each.scenario.case):
            rows[f"{each.scenario.suite}: {case}"].append(each)
    yield f"| federations | runs | {' | '.join(HIDDEN)} |"
    yield "| --- " * (len(HIDDEN) + 2) + "|"
    for name, own in rows.items():
        totals = (map(sum, zip(*(each.counts(evidence) for each in own), strict=True)) for evidence in HIDDEN)
        yield f"| {name} | {len(own)} | {' | '.join(f'{hits} of {chances}' for hits, chances in totals)} |"
    attacked = [each for each in trials if each.truth.attackers]
    wronged = (sum(bool(each.bystanders(evidence)) for each in attacked) for evidence in HIDDEN)
    yield f"| attacked, with an honest suspect | {len(attacked)} | {' | '.join(map(str, wronged))} |"


def failures(trials: list[Trial]) -> Iterator[str]:
    evidence = next(iter(HIDDEN))
    for each in trials:
        hits, chances = each.counts(evidence)
        if each.bystanders(evidence) or (each.truth.attackers and hits < chances):
            settings = " ".join(f"{value}" for value in asdict(each.scenario).values())
            yield f"{settings}: suspects {each.suspects[evidence]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--development", action="store_true", help="try the federations that may guide choices"
    )
    parser.add_argument("--scale", type=float, default=1, help="of each suite's size")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a folder for the runs, which are then trained only once")
    options = parser.parse_args()
    choices = DEVELOPMENT if options.development else HELD_OUT
    scenarios = [
        draw_scenario(suite, number, choices)
        for suite, size in SUITES.items()
        for number in range(round(size * options.scale))
    ]
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        done = pool.map(partial(trial, options.data, options.keep), scenarios)
        trials = [each for each in done if each.truth.works]
    print(*table(trials), "", *failures(trials), sep="\n")


if __name__ == "__main__":
    main()
