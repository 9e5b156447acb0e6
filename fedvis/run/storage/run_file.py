"""`RunFile`: all of one run file that is quick to read."""

from collections.abc import Callable
from functools import partial

from fedvis.errors import FedvisError
from fedvis.run.columns import name_of
from fedvis.run.limits import check_limit
from fedvis.run.storage.disk import FileRef
from fedvis.run.storage.epoch_groups import read_epochs
from fedvis.run.storage.hdf5 import Group, LazyArray, opened
from fedvis.run.storage.hdf5_writer import FORMAT
from fedvis.run.storage.stored_instances import StoredInstances


class RunFile:
    def __init__(self, source: FileRef) -> None:
        self.source = source
        with opened(source) as root:
            _check_format(root)
            self.identity = root.word("id") or "-".join(map(str, (source.signature or ())[1:]))
            self.edition = root.word("edition")
            self.finished = root.word("finished") not in ("0", "False")
            self.interruption = root.word("interruption") or None
            self.compact = root.word("compact") not in ("", "0", "False")
            self.notes = root.json("notes")
            self.higher_is_better = root.json("higher_is_better")
            if not all(isinstance(value, bool) for value in self.higher_is_better.values()):
                raise FedvisError(f"{source.label}: /higher_is_better must map names to true or false.")
            self.instances = StoredInstances(root)
            self.epochs, *self.abandoned = read_epochs(root, self.instances.size)
            self.summaries = _summaries(root.group("summaries"))


def _summaries(group: Group | None) -> dict[str, Callable[[], bytes]]:
    """Return, by site, the function that reads its summary."""
    readers: dict[str, Callable[[], bytes]] = {}
    for link in sorted(group.members) if group else ():
        array = group and group.dataset(link, "whole numbers", 1)
        assert array
        check_limit(array.place, array.nbytes, "bytes in a site's summary")
        readers[array.word("name") or name_of(link)] = partial(_read_bytes, array.later())
    return readers


def _read_bytes(array: LazyArray) -> bytes:
    return array.read().tobytes()


def _check_format(root: Group) -> None:
    label, version = root.source.label, root.word("fedvis_format")
    if not version:
        raise FedvisError(
            f'{label} is an HDF5 file but not a run: it has no attribute "fedvis_format".\n'
            "For results in a layout of your own, use fedvis import."
        )
    if version.isdecimal() and int(version) > FORMAT:
        raise FedvisError(
            f"{label} is in format {version}, which is newer than this fedvis reads (format {FORMAT}).\n"
            "Upgrade fedvis."
        )
    if version not in map(str, range(1, FORMAT + 1)):
        raise FedvisError(
            f'{label}: the attribute "fedvis_format" is "{version}", but it must be 1 or {FORMAT}.'
        )
