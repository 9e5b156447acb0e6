from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedvis.cli.outputs import Force, clear_output
from fedvis.cli.sources import takes_run
from fedvis.cli.terminal import AsJson, print_json, printable

if TYPE_CHECKING:
    from fedvis.run import Run


@takes_run
def command(
    run: Run,
    output: Annotated[Path, typer.Option("-o", "--output", help="Where to write them, as SITE.counts.")],
    site: Annotated[
        str | None, typer.Option(help="Only this site's instances; with no column site, whose they all are.")
    ] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Export a site's score histograms, with no instance in them.

    Give several sites' files to open, summary, findings, report or check, in place of RUN.
    """
    from fedvis.queries.metrics.site_counts import site_counts
    from fedvis.run.counts_file import SUFFIX, write_counts

    clear_output(output, run, force, (SUFFIX,))
    counts = site_counts(run, site)
    write_counts(counts, output)
    if as_json:
        print_json({"file": str(output), "site": counts.site, "instances": counts.labelled})
        return
    print(
        printable(
            f'Wrote {output}: counts of {counts.labelled:,} labelled instances of "{counts.site}".\n'
            "It holds no instance. It does show how many the site has of each class, how every model does on "
            "them, and the rough score of an instance that is alone in its bin."
        )
    )
