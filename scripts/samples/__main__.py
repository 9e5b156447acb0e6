"""Train the samples again, or only those that are named."""

import argparse

from fedvis.sample import SAMPLES, sample_path
from scripts.samples.hospitals import hospitals
from scripts.samples.simulated import dga, poisoned, regression, sweep

TRAININGS = {train.__name__: train for train in (dga, poisoned, hospitals, regression, sweep)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(SAMPLES))
    paths = {name: sample_path(name) for name in parser.parse_args().names or SAMPLES}
    for name, path in paths.items():
        TRAININGS[name](path)
        print(f"Wrote {path}")


main()
