from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedvis.cli.sources import takes_run
from fedvis.cli.terminal import printable
from fedvis.errors import FedvisError

if TYPE_CHECKING:
    from fedvis.run import Run


@takes_run
def command(
    run: Run,
    output: Annotated[Path, typer.Option("-o", "--output", help="Where to write them, as SITE.counts.")],
    site: Annotated[
        str | None, typer.Option(help="Whose instances these are, if the run does not tell.")
    ] = None,
) -> None:
    """Export a site's score histograms, with no instance in them.

    Give several sites' files to open, summary, findings, report or check, in place of RUN.
    """
    from fedvis.queries.metrics.site_counts import site_counts
    from fedvis.run.counts_file import SUFFIX, write_counts

    if output.suffix.lower() != SUFFIX:
        raise FedvisError(f"{output}: the name of a file of counts must end in {SUFFIX}.")
    counts = site_counts(run, site)
    write_counts(counts, output)
    print(
        printable(
            f'Wrote {output}: counts of {counts.labelled:,} labelled instances of "{counts.site}".\n'
            "It holds no instance. It does show how many the site has of each class, how every model does on "
            "them, and the rough score of an instance that is alone in its bin."
        )
    )
