"""Print how often findings are false or missed on really trained federations, and set them beside cleanlab.

    python -m scripts.findings DATA_FOLDER [--seeds N] [--first-seed S]

See `federations.dataset` for the folder. No seed from 4,000 on guided any choice in the findings.
"""

import argparse
import tempfile
from pathlib import Path

from scripts.findings.trials import TRIALS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=16)
    parser.add_argument("--first-seed", type=int, default=4_000)
    parser.add_argument("--only", choices=TRIALS, nargs="+", default=list(TRIALS))
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only:
            print(f"\n## {name}\n")
            for row in TRIALS[name](Path(scratch) / "run.h5", options.folder, seeds):
                print("|", " | ".join(row), "|", flush=True)


main()
