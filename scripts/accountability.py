"""The accountability measures on NSL-KDD, with and without privacy, for scripts/reproduce/results.md.

Usage: python scripts/accountability.py PATH_TO_NSL_KDD
"""

import sys
import tempfile
from pathlib import Path

from fedvis import performance
from fedvis.cli.terminal import print_table, progress_bars
from fedvis.features.explain.accountability import Across, accountability_table, timed_explanations
from fedvis.features.explain.attribution import AttributionMethod
from fedvis.run import Run
from fedvis.simulate import Settings, simulate
from fedvis.view.explaining import Explainer

GLOBAL = "federated"
# The paper's timings name no sample counts. These are the defaults of `lime` and `shap` for 41 features.
PACKAGE_DEFAULTS = {
    AttributionMethod.LIME: 5_000,
    AttributionMethod.KERNEL_SHAP: 2_130,
    AttributionMethod.SAMPLING_SHAP: 41_000,
}
HEADER = ["epoch", "accuracy", "LIME samples", "LIME score", "L-K", "L-S", "K-S", "mean", "top 5 L", "K", "S"]


def show(run: Run, across: Across) -> None:
    accuracy = dict(zip(run.epochs, performance(run).values[:, run.parties.index(GLOBAL)], strict=True))
    lines = []
    for row in accountability_table(run, across, run.epochs[-1], (GLOBAL,)).rows:
        each = row.measures
        figures = [
            each.lime_score,
            *each.consistency.values(),
            each.mean_consistency,
            *each.compacity.values(),
        ]
        first = [str(row.epoch), f"{accuracy[row.epoch]:.1%}", f"{row.lime_samples:,}"]
        lines.append(
            [
                *first,
                *(f"{figure:.3f}" for figure in figures),
                f"{each.currentness[AttributionMethod.LIME]:.2f}",
            ]
        )
    print(f"\n{run.name}, across {across}")
    print_table([*HEADER, "LIME seconds"], lines)


def main(data: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, progress_bars():
        plain = simulate(Settings("nsl-kdd", data=data), Path(folder, "no privacy.h5"))
        for method, samples in PACKAGE_DEFAULTS.items():
            timed = timed_explanations(plain, plain.epochs[-1], GLOBAL, Explainer(method, samples), None)
            print(f"{method}, {samples:,} samples: {timed.seconds:.2f} s for 20 instances")
        show(plain, Across.SAMPLES)
        show(plain, Across.EPOCHS)
        private = simulate(Settings("nsl-kdd", data=data, privacy="record"), Path(folder, "epsilon 1.h5"))
        show(private, Across.EPOCHS)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
