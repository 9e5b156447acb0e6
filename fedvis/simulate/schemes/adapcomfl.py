"""AdapComFL, reconstructed: each party sends a count sketch of its update, sized to its forecast."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fedvis.run import Role
from fedvis.simulate.aggregation import average
from fedvis.simulate.clock import UPLINK
from fedvis.simulate.entries import GLOBAL, Contribution, Entry, synchronised
from fedvis.simulate.federation import Federation, Member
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
        cells = [np.bincount(self.hashes[row], self.signs[row] * update, self.columns) for row in range(rows)]
        return np.array(cells, np.float32)

    def decode(self, sketch: Sketch) -> Update:
        cells = np.take_along_axis(sketch, self.hashes[: len(sketch)], axis=1)
        return np.median(cells * self.signs[: len(sketch)], axis=0).astype(np.float64)


def merged(sketches: Sequence[Sketch], examples: Sequence[int]) -> Sketch:
    """Each row averaged over the parties that sent it."""
    rows = []
    for row in range(max(map(len, sketches))):
        senders = [party for party, sketch in enumerate(sketches) if row < len(sketch)]
        weights = [examples[party] for party in senders]
        rows.append(np.average([sketches[party][row] for party in senders], axis=0, weights=weights))
    return np.array(rows, np.float32)


def adapcomfl(federation: Federation) -> Iterator[list[Entry]]:
    settings, model = federation.settings, federation.start

    def upload(member: Member, start: Model, tables: Tables, epoch: int) -> tuple[Contribution, Sketch]:
        entry, device = federation.contribute(member, start, epoch), member.device
        forecast, trained = device.forecast(epoch), settings.passes * len(member.rows)
        rows = settings.sketch_rows or int(np.clip(_USUAL_ROWS * forecast / UPLINK, FEWEST_ROWS, MOST_ROWS))
        sketch = tables.sketch(entry.model - start, rows)
        cost = device.cost(epoch, trained, sketch.nbytes, federation.model_bytes, settings.drawn)
        entry = entry.noting(**cost, forecast=forecast, bandwidth=device.bandwidth(epoch), sketch_rows=rows)
        return entry, sketch

    for epoch in federation.epochs:
        rng, members = federation.stream("sketch", epoch), federation.participants(epoch)
        tables = Tables(len(model.parameters), settings.sketch_rows or MOST_ROWS, rng)
        uploads = federation.each(partial(upload, start=model, tables=tables, epoch=epoch), members)
        sent, sketches = zip(*uploads, strict=True)
        examples = [entry.examples for entry in sent]
        step = tables.decode(merged(sketches, examples))
        exact = average([entry.model for entry in sent], examples)
        error = float(np.linalg.norm(step - (exact - model)) / (np.linalg.norm(exact - model) or 1))
        model = model.moved(step, exact.buffers)
        yield synchronised(sent, Entry(GLOBAL, Role.GLOBAL, model).noting(decoding_error=error))
