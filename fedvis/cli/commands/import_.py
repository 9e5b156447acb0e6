from pathlib import Path
from typing import Annotated

import typer

from fedvis.cli.outputs import ForceRun
from fedvis.cli.sources import imports_source, print_mapping
from fedvis.cli.terminal import AsJson, print_json
from fedvis.importers.sources import Source


@imports_source
def command(
    source: Source,
    output: Annotated[Path, typer.Option("-o", "--output", help="The run to write.")],
    force: ForceRun = False,
    as_json: AsJson = False,
) -> None:
    """Make one run file from your own results, or from an unfinished run.

    SOURCE is a folder, or the files of one run. fedvis prints how it read them, and each option from
    --pattern on corrects one guess. Every command that takes a run also takes results and these options.
    """
    run = source.save(output, overwrite=force)
    print_mapping(run.mapping)
    if as_json:
        counts = {"instances": run.size, "epochs": run.epochs, "parties": run.parties}
        print_json({"run": str(output), **counts, "mapping": run.mapping})
    else:
        print(f"Wrote {output}. See it with: fedvis open {output}")
