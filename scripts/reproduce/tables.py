"""The tables of docs/reproductions.md, as Markdown. A cell is the mean and standard deviation over seeds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product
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
        """The figure at `path`, in percent unless scaled otherwise."""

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
    table(
        f"model | {' | '.join(f'at {site}' for site in SITES)} | all sites",
        (
            [m, *(results.at(run, "by_site", m, s) for s in SITES), results.at(run, "accuracy", m)]
            for m in models
        ),
    )
    rows = [
        [name, results.final(name), *(results.at(name, "errors", "federated", kind) for kind in (0, 1))]
        for name in SHARING
    ]
    alone = [
        lambda f, kind=kind: np.mean([f["errors"][f"{s} alone"][kind] for s in SITES]) for kind in (0, 1)
    ]
    accuracy = results.number(run, lambda f: np.mean([f["accuracy"][f"{s} alone"] for s in SITES]), scale=100)
    rows.append(
        ["no sharing (mean of the four)", accuracy, *(results.number(run, a, scale=100) for a in alone)]
    )
    table("sharing | accuracy | FPR | FNR", rows)


def privacy(results: Results) -> None:
    def row(task: str, network: str, passes: int) -> list[object]:
        plain, private = (f"{task} {network} {passes} {unit}" for unit in ("none", "record"))
        seconds = [np.mean([figures["cpu"] for figures in results.runs[name]]) for name in (plain, private)]
        accuracies = [results.at(name, "curve", epoch) for name in (plain, private) for epoch in (1, -1)]
        return [
            task,
            network.upper(),
            passes,
            *accuracies,
            *(f"{s:.0f}" for s in seconds),
            f"{seconds[1] / seconds[0]:.1f}",
        ]

    table(
        "data | network | passes | epoch 1 | epoch 10 | private, epoch 1 | private, epoch 10 | seconds"
        " | private, seconds | times",
        [
            *(row("nsl-kdd", *pair) for pair in product(NETWORKS, PASSES)),
            *(row("mnist", n, 1) for n in NETWORKS),
        ],
    )
    runs = {
        "NSL-KDD, NN-1": "nsl-kdd nn-1 1 none",
        "the same, private records": "nsl-kdd nn-1 1 record",
        "the same, private parties": "nsl-kdd nn-1 1 party",
        "Fashion-MNIST, 100 IID rows a party, 20 passes": "overfitted none",
        "the same with private records": "overfitted record",
    }
    table(
        "run | accuracy | membership AUC of the local models",
        (
            [text, results.final(name), results.at(name, "membership", digits=3, scale=1)]
            for text, name in runs.items()
        ),
    )


def heterogeneity(results: Results) -> None:
    def cell(alpha: float | None, start: str) -> str:
        return (
            "" if start == "partial" and alpha not in PARTIAL else results.final(f"cifar10 {alpha} {start}")
        )

    table(
        "alpha | random start | pre-trained | random start, 2 parties an epoch",
        (
            [alpha or "IID", *(cell(alpha, s) for s in ("random", "pre-trained", "partial"))]
            for alpha in ALPHAS
        ),
    )


def systems(results: Results) -> None:
    def plain(name: str, *path: str | int, scale: float = 1) -> str:
        return results.at(name, *path, scale=scale)

    def time_to_match(name: str) -> str:
        """When the global party first reaches the accuracy that FedAvg ends with."""
        pairs = zip(results.runs[name], results.runs["cafaml's fedavg"], strict=True)
        reached = [np.array(f["clock"])[np.array(f["curve"]) >= base["curve"][-1]] for f, base in pairs]
        return f"{np.mean([times[0] for times in reached]):.0f}" if all(map(len, reached)) else "not always"

    runs = {"CAFAML": "cafaml", "CAFAML without the mask": "cafaml unmasked", "FedAvg": "cafaml's fedavg"}
    table(
        "scheme | shared models | after one local pass | simulated seconds | seconds to reach FedAvg's end",
        (
            [
                text,
                results.final(name),
                results.at(name, "local_at_home"),
                plain(name, "clock", -1),
                time_to_match(name),
            ]
            for text, name in runs.items()
        ),
    )
    runs = {f"KDPFedAvg, {kind}": f"kdpfedavg {kind}" for kind in TOPOLOGIES} | {
        "FedAvg": "kdpfedavg's fedavg"
    }
    rows = [
        [
            text,
            results.final(name),
            results.at(name, "local_at_home"),
            plain(name, "transfer"),
            plain(name, "bytes_up", scale=1e-6),
        ]
        for text, name in runs.items()
    ]
    rows.append(["standalone", "", results.at("kdpfedavg's fedavg", "standalone_at_home"), 0, 0])
    table("scheme | servers' models | parties' own models | simulated transfer seconds | MB sent up", rows)
    runs = {"AdapComFL": "adapcomfl", "fixed 10 rows": "adapcomfl fixed", "FedAvg": "adapcomfl's fedavg"}
    table(
        "scheme | accuracy | MB sent up | simulated upload seconds | efficiency, kB/s",
        (
            [
                text,
                results.final(name),
                plain(name, "bytes_up", scale=1e-6),
                plain(name, "slowest_upload"),
                results.number(name, lambda f: f["bytes_up"] / f["slowest_upload"], 0, 1e-3),
            ]
            for text, name in runs.items()
        ),
    )
    _route_leaks(results)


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
