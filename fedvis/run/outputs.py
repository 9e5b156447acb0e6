"""Which files an output may take the place of."""

from pathlib import Path

from fedvis.errors import FedvisError
from fedvis.files import refuse_to_overwrite_inputs, validate_output_path
from fedvis.run import Run, is_run_file


def spare_run(run: Run | None, path: Path) -> None:
    """Refuse what nothing may replace: a folder, any run, and the files that this one is read from."""
    validate_output_path(path)
    if is_run_file(path):
        raise FedvisError(f"{path} is a run. Choose another name.")
    refuse_to_overwrite_inputs(path, run.sources if run else ())
