"""How far each hot pass is from the speed of memory, on ten million instances: no cache holds those."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fedvis.features.clusters.compute import clustering, points
from fedvis.features.clusters.kmeans import nearest_centres
from fedvis.features.parallel_coordinates import density
from fedvis.kernels import characters, outcomes
from fedvis.kernels.counting import mean_and_deviation
from fedvis.kernels.paging import sorted_page
from fedvis.kernels.threads import parallel_chunks
from fedvis.view.selection import Grouping
from scripts.benchmarks._inputs import MILLION, large_run
from scripts.benchmarks._measuring import Row, Work, in_turns


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        run, grouping = large_run(Path(folder, "run.h5"), 10 * MILLION, True, epochs=1), Grouping(0, 4)
        space, fit, text, n = points(run, grouping), clustering(run, grouping).fit, run.text, run.size
        scores, everyone = space.scores, np.ones(n, bool)
        levels, flat = list(density.quantised(scores, 0, 1)), scores.reshape(-1).view(np.uint32)

        def speed(work: Work, size: int) -> float:
            work()
            return size / in_turns(work, repeats=5)[0] / 1e6

        best = speed(lambda: parallel_chunks(lambda a, b: flat[a:b].max(), len(flat), 1 << 22), flat.nbytes)
        yield Row("reading memory, on all cores", f"{best:.1f} GB/s")
        # Each pass, with the bytes that it must read and write.
        passes: dict[str, tuple[Work, int]] = {
            "read and check an epoch": (lambda: run.epoch_scores(0), 40 * n),
            "outcomes as bits": (lambda: outcomes.decide(scores, 0.5, True), 20 * n),
            "assign to 4 centres": (lambda: nearest_centres(space, fit.centres), 30 * n),
            "scores to levels": (lambda: density.quantised(scores, 0, 1), 25 * n),
            "count lines": (lambda: density.line_counts(levels, fit.members, 4, 720), 16 * n),
            "count characters": (
                lambda: characters.character_counts(text.data, text.offsets, everyone, fit.members, 4, 253),
                text.data.nbytes + 11 * n,
            ),
            "search the text": (
                lambda: characters.contains(text.data, text.offsets, "an"),
                text.data.nbytes + 9 * n,
            ),
            "clusters' means and deviations": (
                lambda: mean_and_deviation(scores, fit.members, 4),
                30 * n,
            ),
            "a sorted page": (lambda: sorted_page(scores[0], None, 0, 20, True), 4 * n),
        }
        for work, (call, size) in passes.items():
            reached = speed(call, size)
            yield Row(
                work, f"{size / reached / 1e6:.0f} ms, {reached:.1f} GB/s: {reached / best:.0%} of that"
            )
