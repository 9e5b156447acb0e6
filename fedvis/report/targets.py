"""Which files an output may take the place of."""

import mmap
import re
from pathlib import Path

from fedvis.errors import FedvisError
from fedvis.files import check_place, spare_inputs
from fedvis.run import Run, is_run_file

# What fedvis puts into each kind of file. Programs that edit the file drop it, or write their own name there.
_MARKS = {
    ".counts": rb'\A\{"fedvis_counts"',
    ".csv": rb'\A"instance",.*"truth",.*"cluster"',
    ".htm": rb"fedvis report</title>",
    ".html": rb"fedvis report</title>",
    ".parquet": rb"made with..fedvis",
    ".pdf": rb"/Creator \(fedvis\)",
    ".png": rb"tEXtSoftware\0fedvis",
    ".svg": rb"<dc:title>fedvis</dc:title>",
}


def spare_run(run: Run | None, path: Path) -> None:
    """Refuse what nothing may replace: a folder, any run, and the files that this one is read from."""
    check_place(path)
    if is_run_file(path):
        raise FedvisError(f"{path} is a run. Choose another name.")
    spare_inputs(path, run.sources if run else ())


def is_foreign(path: Path) -> bool:
    """Whether something is there that is not an earlier output of fedvis."""
    if not (path.exists() and path.stat().st_size):
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return not re.search(_MARKS[path.suffix.lower()], content)
