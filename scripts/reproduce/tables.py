"""The tables of results.md, as Markdown. A cell is the mean and standard deviation over seeds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product, starmap
from typing import Any

import numpy as np
from experiments import ALPHAS, NETWORKS, PARTIAL, PASSES, SHARING, TOPOLOGIES

Figures = dict[str, Any]
SITES = ("atlas", "borealis", "cedar", "delta")


@dataclass(frozen=True)
class Results:
    runs: dict[str, list[Figures]]  # by experiment, one for each seed

    def number(self, name: str, pick: Callable[[Figures], float], digits: int = 1, scale: float = 1) -> str:
        values = [scale * pick(figures) for figures in self.runs[name]]
        spread = np.std(values, ddof=1) if len(values) > 1 else np.nan
        return f"{np.mean(values):.{digits}f} ± {spread:.{digits}f}"

    def at(self, name: str, *path: str | int, digits: int = 1, scale: float = 100) -> str:
        """Format the figure at `path` over the seeds, in percent unless scaled otherwise."""

        def pick(figures: Any) -> float:
            for step in path:
                figures = figures[step]
            return figures

        return self.number(name, pick, digits, scale)

    def final(self, name: str) -> str:
        return self.at(name, "curve", -1)


def table(header: str, rows: Iterable[Sequence[object]]) -> None:
    names = header.split(" | ")
    for cells in (names, ["---"] * len(names), *rows):
        print("|", " | ".join(map(str, cells)), "|")
    print()


def dga(results: Results) -> None:
    run = "averaging each epoch"
    models = [*SITES, *(f"{site} alone" for site in SITES), "federated", "pooled"]
    rows = [
        [
            model,
            *(results.at(run, "by_site", model, site) for site in SITES),
            results.at(run, "accuracy", model),
        ]
        for model in models
    ]
    table(f"model | {' | '.join(f'at {site}' for site in SITES)} | all sites", rows)

    def alone(figures: Figures, column: int) -> float:
        each = [[figures["accuracy"][f"{site} alone"], *figures["errors"][f"{site} alone"]] for site in SITES]
        return np.mean(each, axis=0)[column]

    rows = [
        [name, results.final(name), *(results.at(name, "errors", "federated", label) for label in (0, 1))]
        for name in SHARING
    ]
    cells = (results.number(run, partial(alone, column=column), scale=100) for column in range(3))
    table("sharing | accuracy | FPR | FNR", [*rows, ["no sharing (mean of the four)", *cells]])


def privacy(results: Results) -> None:
    def row(task: str, network: str, passes: int) -> list[object]:
        plain, private = (f"{task} {network} {passes} {unit}" for unit in ("none", "record"))
        seconds = [np.mean([figures["cpu"] for figures in results.runs[name]]) for name in (plain, private)]
        accuracies = [results.at(name, "curve", epoch) for name in (plain, private) for epoch in (1, -1)]
        times = [f"{seconds[0]:.0f}", f"{seconds[1]:.0f}", f"{seconds[1] / seconds[0]:.1f}"]
        return [task, network.upper(), passes, *accuracies, *times]

    header = "data | network | passes | epoch 1 | epoch 10 | private, epoch 1 | private, epoch 10"
    rows = [row("nsl-kdd", network, passes) for network, passes in product(NETWORKS, PASSES)]
    rows += [row("mnist", network, 1) for network in NETWORKS]
    table(f"{header} | seconds | private, seconds | times", rows)
    runs = {
        "NSL-KDD, NN-1": "nsl-kdd nn-1 1 none",
        "the same, private records": "nsl-kdd nn-1 1 record",
        "the same, private parties": "nsl-kdd nn-1 1 party",
        "Fashion-MNIST, 100 IID rows a party, 20 passes": "overfitted none",
        "the same with private records": "overfitted record",
    }
    rows = [
        [text, results.final(name), results.at(name, "membership", digits=3, scale=1)]
        for text, name in runs.items()
    ]
    table("run | accuracy | membership AUC of the local models", rows)


def heterogeneity(results: Results) -> None:
    def row(alpha: float | None) -> list[object]:
        few = results.final(f"cifar10 {alpha} partial") if alpha in PARTIAL else ""
        return [
            alpha or "IID",
            *(results.final(f"cifar10 {alpha} {s}") for s in ("random", "pre-trained")),
            few,
        ]

    table("alpha | random start | pre-trained | random start, 2 parties an epoch", map(row, ALPHAS))


def systems(results: Results) -> None:
    for printer in (_cafaml, _kdpfedavg, _adapcomfl, _route_leaks):
        printer(results)


def _cafaml(results: Results) -> None:
    def time_to_match(name: str) -> str:
        """Format the simulated time at which the global party first reaches FedAvg's final accuracy."""
        pairs = zip(results.runs[name], results.runs["cafaml's fedavg"], strict=True)
        reached = [np.array(f["clock"])[np.array(f["curve"]) >= base["curve"][-1]] for f, base in pairs]
        return f"{np.mean([times[0] for times in reached]):.0f}" if all(map(len, reached)) else "not always"

    def row(text: str, name: str) -> list[object]:
        seconds = results.at(name, "clock", -1, scale=1)
        return [text, results.final(name), results.at(name, "local_at_home"), seconds, time_to_match(name)]

    runs = {"CAFAML": "cafaml", "CAFAML without the mask": "cafaml unmasked", "FedAvg": "cafaml's fedavg"}
    header = (
        "scheme | shared models | after one local pass | simulated seconds | seconds to reach FedAvg's end"
    )
    table(header, starmap(row, runs.items()))


def _kdpfedavg(results: Results) -> None:
    def row(text: str, name: str) -> list[object]:
        costs = results.at(name, "transfer", scale=1), results.at(name, "bytes_up", scale=1e-6)
        return [text, results.final(name), results.at(name, "local_at_home"), *costs]

    rows = [row(f"KDPFedAvg, {kind}", f"kdpfedavg {kind}") for kind in TOPOLOGIES]
    rows.append(row("FedAvg", "kdpfedavg's fedavg"))
    rows.append(["standalone", "", results.at("kdpfedavg's fedavg", "standalone_at_home"), 0, 0])
    table("scheme | servers' models | parties' own models | simulated transfer seconds | MB sent up", rows)


def _adapcomfl(results: Results) -> None:
    def row(text: str, name: str) -> list[object]:
        costs = results.at(name, "bytes_up", scale=1e-6), results.at(name, "slowest_upload", scale=1)
        efficiency = results.number(name, lambda f: f["bytes_up"] / f["slowest_upload"], digits=0, scale=1e-3)
        return [text, results.final(name), *costs, efficiency]

    runs = {"AdapComFL": "adapcomfl", "fixed 10 rows": "adapcomfl fixed", "FedAvg": "adapcomfl's fedavg"}
    header = "scheme | accuracy | MB sent up | simulated upload seconds | efficiency, kB/s"
    table(header, starmap(row, runs.items()))


def _route_leaks(results: Results) -> None:
    def best_alone(figures: Figures) -> float:
        return max(value for name, value in figures["accuracy"].items() if name.endswith("alone"))

    def row(group: int) -> list[object]:
        name = f"fl-rld {group}"
        others = (results.at(name, "accuracy", party) for party in ("pooled", "repository"))
        return [group, results.final(name), results.number(name, best_alone, scale=100), *others]

    table("experiment | FL-RLD | best single AS | central | repository", map(row, (1, 2, 3, 4)))
    curves = results.runs["fl-rld 4"][0]["deployment"]
    table(
        "ASes that joined | most peers first | most customers first | most providers first",
        ([f"{value:.1%}" for value in point] for point in list(zip(*curves.values(), strict=True))[1:7]),
    )


PRINTERS = {printer.__name__: printer for printer in (privacy, dga, heterogeneity, systems)}
