"""Writing an output so that an interruption leaves the old file whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex

from fedvis.errors import FedvisError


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
