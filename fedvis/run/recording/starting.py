"""Starting to record: on a new run, or on one that is there."""

import shutil
from pathlib import Path
from secrets import token_hex

from fedvis.errors import FedvisError
from fedvis.run.differences import first_difference, instances_of
from fedvis.run.instances import Instances
from fedvis.run.snapshot import Run
from fedvis.run.storage.claim import Claim
from fedvis.run.storage.creating import editing, mark
from fedvis.run.storage.disk import publish, sync_folder
from fedvis.run.storage.parts import Contents, Parts
from fedvis.run.storage.reading import read_contents
from fedvis.run.storage.saving import merge


def begin(claim: Claim, instances: Instances) -> Contents:
    if not claim.path.exists():
        claim.set_aside()
    with claim.scratch() as scratch:
        with editing(scratch, "w") as file:
            edition = mark(file, token_hex(8), finished=False)
            instances.write(file)
        return _publish(scratch, edition, claim)


def go_on(claim: Claim) -> Contents:
    contents = read_contents(claim.path, claim.label)
    if contents.parts and not contents.parts.merged.path.exists():
        claim.clear(keep=contents.file.edition)
        return contents
    if contents.parts:
        merge(contents, claim)
    claim.clear()
    with claim.scratch() as scratch:
        shutil.copy(claim.path, scratch)
        with editing(scratch, "r+") as file:
            edition = mark(file, contents.file.identity, finished=False)
        return _publish(scratch, edition, claim)


def _publish(scratch: Path, edition: str, claim: Claim) -> Contents:
    parts = Parts(claim.path, edition, claim.label)
    parts.index.path.touch()  # The parts exist before the file that names them.
    parts.data.path.touch()
    sync_folder(parts.folder)
    publish(scratch, claim.path)
    claim.clear(keep=edition)
    return read_contents(claim.path, claim.label)


def check_resumable(run: Run, given: Instances, label: str) -> None:
    """Refuse to go on with other instances. What is not given again stays as it is."""
    kept = instances_of(run)
    difference = first_difference(kept, given)
    for name in ("text", "features", "images", "model", "model_inputs", "encoding"):
        if getattr(given, name) is not None and getattr(kept, name) is None:
            difference = difference or f"the run was started without {name}="
    if strangers := given.columns.keys() - kept.columns.keys():
        difference = difference or f'the run has no column "{min(strangers)}"'
    if given.encoding and given.encoding != kept.encoding:
        difference = difference or "the text encodings differ"
    if difference:
        raise FedvisError(
            f"{label} cannot be resumed, because its instances are not the ones given: {difference}.\n"
            "Pass the same instances in the same order, or record to a new file."
        )
