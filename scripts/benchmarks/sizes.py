"""Every feature that needs no model, on runs that are large in different ways."""

from collections.abc import Iterator
from functools import partial

from scripts.benchmarks._features import HEADING, tables, with_loose_files
from scripts.benchmarks._inputs import MILLION, large_run

_run = partial(large_run, real=True, epochs=10)
SHAPES = {
    "10k": partial(_run, size=10_000),
    "1M": partial(_run, size=MILLION),
    "1M synthetic": partial(_run, size=MILLION, real=False),
    "200 parties": partial(_run, size=50_000, parties=200),
    "100 classes": partial(_run, size=50_000, real=False, classes=100),
    "500 epochs": partial(_run, size=10_000, epochs=500),
}
COLUMNS = [HEADING, *SHAPES]


def rows() -> Iterator[list[str]]:
    warm_up = with_loose_files(partial(_run, size=1_000))
    return tables(warm_up, {"": [*map(with_loose_files, SHAPES.values())]})
