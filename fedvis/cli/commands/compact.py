from pathlib import Path
from typing import Annotated

import typer

from fedvis.cli.outputs import ForceRun
from fedvis.cli.terminal import AsJson, print_json, printable
from fedvis.words import byte_size


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="An exact run file, which stays as it is.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="The compact run to write.")],
    force: ForceRun = False,
    as_json: AsJson = False,
) -> None:
    """Copy a run with its weights, and its scores of more than 20 classes, in about a tenth of the room.

    The copy is lossy, like a run that was recorded with compact=True. It has no abandoned epochs.
    """
    from fedvis.features.federation.compute import compaction
    from fedvis.run import read_run, save_compact
    from fedvis.run.storage.wal import parts_folder

    save_compact(exact := read_run(run), output, overwrite=force)
    before = sum(path.stat().st_size for path in (run, *parts_folder(exact.path).glob("*")))
    after = output.stat().st_size
    if as_json:
        print_json({"run": str(output), "bytes": after, "exact_bytes": before})
    else:
        share = f"{byte_size(after)}, which is {after / before:.1%} of {byte_size(before)}"
        print(printable(f"Wrote {output}: {share}.\n{compaction(read_run(output))}"))
