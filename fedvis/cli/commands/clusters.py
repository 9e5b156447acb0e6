from __future__ import annotations

from typing import TYPE_CHECKING

from fedvis.cli.sources import takes_run
from fedvis.cli.terminal import AsJson, Epoch, print_json, print_table
from fedvis.cli.views import K, Positive, Site, Threshold, Value, View, chosen_view
from fedvis.words import counted, percent

if TYPE_CHECKING:
    from fedvis.run import Run


@takes_run
def command(
    run: Run,
    epoch: Epoch = None,
    k: K = None,
    threshold: Threshold = None,
    positive: Positive = None,
    value: Value = None,
    site: Site = None,
    view: View = None,
    as_json: AsJson = False,
) -> None:
    """Group the instances that the parties score alike."""
    from fedvis.evaluation.joint import rows_for
    from fedvis.features.clusters.compute import clustering
    from fedvis.features.clusters.summaries import descriptions
    from fedvis.features.shown import shown_run

    state = chosen_view(run, view, epoch, k, threshold, positive, site, value=value)
    run = shown_run(run, state)
    run, task = rows_for(run, state.epoch, state.task(run), state.selected())
    found, said = clustering(run, state.grouping), descriptions(run, state.grouping, task)
    if as_json:
        columns = zip(found.sizes, found.centres, found.seeds, said.words, strict=True)
        clusters = [
            {"size": size, "centre": centre, "seed": seed, "words": words}
            for size, centre, seed, words in columns
        ]
        print_json({"epoch": found.epoch, "parties": found.parties, "clusters": clusters, "rest": found.rest})
        return
    fewer = f", as there are only {counted(found.k, 'distinct point')}" if found.k < state.k else ""
    print(f"Epoch {found.epoch}: {counted(found.k, 'cluster')}{fewer}")
    rows = [
        [str(number), f"{size:,}", percent(size / run.size), said.words[number], said.seeds[number]]
        for number, size in enumerate(found.sizes.tolist())
    ]
    if found.rest:
        share = percent(found.rest / run.size)
        rows.append(["rest", f"{found.rest:,}", share, "outside the scope, or not scored", ""])
    print_table(["cluster", "instances", "share", "what it is", "seed"], rows, left=(0, 3, 4))
