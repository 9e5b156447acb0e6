from pathlib import Path
from typing import Annotated

import typer

from fedvis.cli.sources import print_mapping, takes_source
from fedvis.cli.terminal import AsJson, print_json
from fedvis.errors import FedvisError
from fedvis.importers.sources import Source


@takes_source
def command(
    source: Source | None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The run to write.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the run if it exists.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make one run file from your own results, or from an unfinished run."""
    if source is None:
        raise FedvisError("Name the file or folder to import: fedvis import SOURCE -o RUN")
    run = source.save(output, overwrite=force)
    print_mapping(run.notes.get("mapping", []))
    if as_json:
        counts = {"instances": run.size, "epochs": run.epochs, "parties": run.parties}
        print_json({"run": str(output), **counts, "mapping": run.notes.get("mapping", [])})
    else:
        print(f"Wrote {output}. See it with: fedvis open {output}")
