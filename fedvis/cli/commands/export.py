from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedvis.cli.outputs import Force, clear_output
from fedvis.cli.sources import takes_run
from fedvis.cli.terminal import AsJson, Epoch, print_json, printable
from fedvis.cli.views import K, Positive, Site, Value, View, chosen_view

if TYPE_CHECKING:
    from fedvis.run import Run


@takes_run
def command(
    run: Run,
    output: Annotated[Path, typer.Option("-o", "--output", help="The file to write: .csv or .parquet.")],
    epoch: Epoch = None,
    k: K = None,
    positive: Positive = None,
    value: Value = None,
    site: Site = None,
    view: View = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Write the instances with their scores and clusters. --site and --view select some."""
    from fedvis.features.shown import shown_run
    from fedvis.report.export import SUFFIXES, export_instances
    from fedvis.words import counted

    clear_output(output, run, force, SUFFIXES)
    state = chosen_view(run, view, epoch, k, positive=positive, site=site, value=value)
    written = export_instances(shown_run(run, state), state, output)
    if as_json:
        print_json({"file": str(output), "epoch": state.epoch, "instances": written})
    else:
        print(printable(f"Wrote {counted(written, 'instance')} of epoch {state.epoch} to {output}"))
