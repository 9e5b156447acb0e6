"""AdapComFL, reconstructed: each party sends a count sketch of its update, sized to its forecast."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fedvis.run import Role
from fedvis.simulate.aggregation import average
from fedvis.simulate.clock import UPLINK
from fedvis.simulate.federation import GLOBAL, Entry, Federation, Member, synchronised
from fedvis.simulate.model import Model, Update

FEWEST_ROWS, MOST_ROWS = 3, 10
_USUAL_ROWS = 6  # The deadline is the time that these take on the median link.
_COMPRESSION = 20  # parameters to a column

Sketch = NDArray[np.float32]  # (rows, columns)


class Tables:
    """The hashes and signs that all parties share in one epoch."""

    def __init__(self, parameters: int, rows: int, rng: np.random.Generator) -> None:
        self.columns = max(1, parameters // _COMPRESSION)
        self.hashes = rng.integers(self.columns, size=(rows, parameters))
        self.signs = rng.choice(np.array([-1, 1], np.int8), (rows, parameters))

    def sketch(self, update: Update, rows: int) -> Sketch:
        pairs = zip(self.hashes[:rows], self.signs, strict=False)
        return np.array(
            [np.bincount(hashes, signs * update, self.columns) for hashes, signs in pairs], np.float32
        )

    def decode(self, sketch: Sketch) -> Update:
        cells = np.take_along_axis(sketch, self.hashes[: len(sketch)], axis=1)
        return np.median(cells * self.signs[: len(sketch)], axis=0).astype(np.float64)


def merged(sketches: Sequence[Sketch], examples: Sequence[int]) -> Sketch:
    """Each row averaged over the parties that sent it."""
    rows = []
    for row in range(max(map(len, sketches))):
        senders = [party for party, sketch in enumerate(sketches) if row < len(sketch)]
        rows.append(
            np.average([sketches[p][row] for p in senders], axis=0, weights=np.take(examples, senders))
        )
    return np.array(rows, np.float32)


def adapcomfl(federation: Federation) -> Iterator[list[Entry]]:
    settings, model = federation.settings, federation.start

    def upload(member: Member, start: Model, tables: Tables, epoch: int) -> tuple[Entry, Sketch]:
        entry, forecast = federation.contribute(member, start, epoch), member.device.forecast(epoch)
        rows = settings.sketch_rows or int(np.clip(_USUAL_ROWS * forecast / UPLINK, FEWEST_ROWS, MOST_ROWS))
        sketch = tables.sketch((entry.model or start) - start, rows)
        cost = member.device.cost(
            epoch, settings.passes * len(member.rows), sketch.nbytes, federation.model_bytes, settings.drawn
        )
        return entry.noting(
            **cost, forecast=forecast, bandwidth=member.device.bandwidth(epoch), sketch_rows=rows
        ), sketch

    for epoch in federation.epochs:
        tables = Tables(
            len(model.parameters), settings.sketch_rows or MOST_ROWS, federation.stream("sketch", epoch)
        )
        uploads = federation.each(
            partial(upload, start=model, tables=tables, epoch=epoch), federation.participants(epoch)
        )
        sent, examples = [entry for entry, _ in uploads], [entry.examples or 0 for entry, _ in uploads]
        step = tables.decode(merged([sketch for _, sketch in uploads], examples))
        exact = average([entry.model for entry in sent if entry.model], examples)
        error = float(np.linalg.norm(step - (exact - model)) / (np.linalg.norm(exact - model) or 1))
        model = model.moved(step, exact.buffers)
        yield synchronised(sent, Entry(GLOBAL, Role.GLOBAL, model).noting(decoding_error=error))
