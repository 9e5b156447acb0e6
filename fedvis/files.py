"""Writing an output so that an interruption leaves the old file whole."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex

from fedvis.errors import FedvisError


def spare_inputs(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that is one of these files, or an existing file within one of these folders."""
    places = (path, *path.absolute().parents, *path.resolve().parents) if path.exists() else ()
    if any(source.exists() and place.samefile(source) for source in inputs for place in places):
        raise FedvisError(f"{path} is one of the files that the run is read from. Choose another name.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which takes the place of `path` if the block succeeds."""
    if not path.parent.is_dir():
        raise FedvisError(f"{path}: the folder {path.parent} does not exist.")
    scratch = path.with_name(f".{path.stem}-{token_hex(4)}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
