"""Which files an output may take the place of."""

from pathlib import Path

from fedvis.errors import FedvisError
from fedvis.files import check_place, spare_inputs
from fedvis.run import Run, is_run_file


def spare_run(run: Run | None, path: Path) -> None:
    """Refuse what nothing may replace: a folder, any run, and the files that this one is read from."""
    check_place(path)
    if is_run_file(path):
        raise FedvisError(f"{path} is a run. Choose another name.")
    spare_inputs(path, run.sources if run else ())
