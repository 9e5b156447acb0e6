"""Every feature on a small and a large federation that was really trained, with weights and an ONNX model."""

from collections.abc import Iterator
from functools import partial

from scripts.benchmarks._features import HEADING, tables, with_loose_files
from tests.federations import federate

_federate = partial(federate, attack="flip", keep=("scores", "weights", "model", "examples", "counts"))
SHAPES = {
    "small": partial(_federate, instances=3_000, widths=(12, 16), classes=3, parties=4, epochs=6),
    "large": partial(_federate, instances=120_000, widths=(60, 192), classes=7, parties=9, epochs=12),
}
COLUMNS = [HEADING, *SHAPES]


def rows() -> Iterator[list[str]]:
    return tables(with_loose_files(_federate), {"": [*map(with_loose_files, SHAPES.values())]})
