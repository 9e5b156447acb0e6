"""A site's own run, which stays at the site. Each call may come from a new process."""

import logging
from collections import deque
from collections.abc import Mapping
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from fedvis.run import Recorder, Run
from fedvis.run.storage.reading import read_to_resume
from fedvis.site.messages import to_bytes

DIGESTS = "instance digests"  # the note by which a later call tells whether its instances are the same
logger = logging.getLogger("fedvis.site")
# They keep the runs' files in memory, so that the next call of a process reads only the log.
_recent: deque[Run | None] = deque(maxlen=16)


def digests_of(instances: Mapping[str, Any]) -> dict[str, str]:
    """Hash each argument and each column apart, since a call may leave some out."""
    columns = instances.get("columns")
    parts = (
        {f"column {name}": column for name, column in columns.items()} if isinstance(columns, dict) else {}
    )
    parts |= {name: value for name, value in instances.items() if not (name == "columns" and parts)}
    return {name: sha256(to_bytes({name: _widened(value)})).hexdigest()[:16] for name, value in parts.items()}


def _widened(value: Any) -> Any:
    """Labels are the same whether they come as booleans, integers or floats."""
    small = isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "biuf"
    return value.astype(np.float64) if small else value


class HomeRun:
    """The run at `path`. If the site's instances change, it goes on in a numbered file beside that."""

    def __init__(self, path: Path, site: str) -> None:
        self._first, self._site = path, site
        self._number = next(n for n in count(1) if not self._numbered(n + 1).exists())
        self.digests: dict[str, str] = {}  # of the instances that the run holds
        self.is_young = True  # It held at most two epochs before the last call.

    @property
    def path(self) -> Path:
        return self._numbered(self._number)

    def _numbered(self, number: int) -> Path:
        return self._first if number == 1 else self._first.with_stem(f"{self._first.stem}-{number}")

    def log(self, instances: Mapping[str, Any], latest: int | None, epoch: int, **arguments: Any) -> None:
        """Add one model's results, in place of any that it has in this epoch.

        Epochs after `latest` belong to a job that has since gone back to a checkpoint, and are abandoned.
        """
        digests = digests_of(instances)
        earlier = read_to_resume(self.path.resolve(), str(self.path)) if self.path.exists() else None
        _recent.append(earlier)
        self.digests = earlier.notes.get(DIGESTS, digests) if earlier else digests
        if any(self.digests.get(name, digest) != digest for name, digest in digests.items()):
            earlier, self.digests, self._number = None, digests, self._number + 1
            logger.warning(
                "The instances differ from those of the last call, so their models cannot be compared, and "
                "a new run begins in %s. If they were only shuffled, pass ids=.",
                self.path,
            )
        if ignored := sorted(digests.keys() - self.digests.keys()):
            logger.warning("%s is left out, since the first call did not give it.", ", ".join(ignored))
        if earlier and DIGESTS in earlier.notes:
            recorder = Recorder(self.path, resume=True)
        else:
            self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            recorder = Recorder(
                self.path, **instances, resume=True, notes={DIGESTS: digests, "site": self._site}
            )
            logger.info("This site's run is %s", self.path)
        self.is_young = not earlier or len(earlier.epochs) <= 2
        last = max(earlier.epochs, default=epoch) if earlier else epoch
        try:
            recorder.resume_from(max(epoch, last if latest is None else latest))
            recorder.log(epoch, **arguments)
        finally:
            if recorder.was_finished and latest in (last, None):  # It only adds to a finished training.
                recorder.close()
            else:
                recorder.detach()

    def finish(self) -> None:
        """Make the run one file, and mark it as finished."""
        Recorder(self.path, resume=True).close()
