"""AdapComFL, reconstructed: each client uploads a count sketch of its update, sized to its bandwidth.

It forecasts that bandwidth as the mean of the last three epochs'.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fedvis.simulate.aggregation import ModelState, Update, weighted_average
from fedvis.simulate.devices import UPLINK
from fedvis.simulate.federation import Client, ClientResult, Federation, PartyResult, synchronous_round

_MIN_DEPTH, _MAX_DEPTH = 3, 10
_DEPTH = 6  # The deadline is the time that so many rows take on the median link.
_COMPRESSION = 20  # parameters to a column

Sketch = NDArray[np.float32]  # (depth, width)


class CountSketch:
    """The hashes and signs of a count sketch, which all clients share in one epoch."""

    def __init__(self, parameters: int, depth: int, rng: np.random.Generator) -> None:
        self.width = max(1, parameters // _COMPRESSION)
        self.hashes = rng.integers(self.width, size=(depth, parameters))
        self.signs = rng.choice(np.array([-1, 1], np.int8), (depth, parameters))

    def sketch(self, update: Update, depth: int) -> Sketch:
        cells = [np.bincount(self.hashes[row], self.signs[row] * update, self.width) for row in range(depth)]
        return np.array(cells, np.float32)

    def decode(self, sketch: Sketch) -> Update:
        cells = np.take_along_axis(sketch, self.hashes[: len(sketch)], axis=1)
        return np.median(cells * self.signs[: len(sketch)], axis=0).astype(np.float64)


def merge_sketches(sketches: Sequence[Sketch], examples: Sequence[int]) -> Sketch:
    """Average each row of the sketches over the clients that sent it."""
    rows = []
    for row in range(max(map(len, sketches))):
        senders = [client for client, sketch in enumerate(sketches) if row < len(sketch)]
        weights = [examples[client] for client in senders]
        rows.append(np.average([sketches[client][row] for client in senders], axis=0, weights=weights))
    return np.array(rows, np.float32)


def adapcomfl(federation: Federation) -> Iterator[list[PartyResult]]:
    settings, model = federation.settings, federation.start

    def upload(
        client: Client, start: ModelState, codec: CountSketch, epoch: int
    ) -> tuple[ClientResult, Sketch]:
        result, device = federation.local_update(client, start, epoch), client.device
        forecast, rows = device.forecast(epoch), settings.passes * len(client.data)
        depth = settings.sketch_rows or int(np.clip(_DEPTH * forecast / UPLINK, _MIN_DEPTH, _MAX_DEPTH))
        sketch = codec.sketch(result.model - start, depth)
        cost = device.cost(epoch, rows, sketch.nbytes, federation.model_bytes, settings.clients_per_epoch)
        link = {"forecast": forecast, "bandwidth": device.bandwidth(epoch)}
        return result.with_metrics(**cost, **link, sketch_rows=depth), sketch

    for epoch in federation.epochs:
        rng, clients = federation.rng("sketch", epoch), federation.sample_clients(epoch)
        codec = CountSketch(len(model.parameters), settings.sketch_rows or _MAX_DEPTH, rng)
        uploads = federation.parallel_map(partial(upload, start=model, codec=codec, epoch=epoch), clients)
        results, sketches = zip(*uploads, strict=True)
        examples = [result.examples for result in results]
        step = codec.decode(merge_sketches(sketches, examples))
        exact = weighted_average([result.model for result in results], examples)
        error = float(np.linalg.norm(step - (exact - model)) / (np.linalg.norm(exact - model) or 1))
        model = model.apply_update(step, exact.buffers)
        yield synchronous_round(results, PartyResult.of_server(model).with_metrics(decoding_error=error))
