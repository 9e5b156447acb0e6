"""The data model, the file format and `Recorder`. docs/format.md is the normative page.

`snapshot` has `Run`, and the modules beside it what a run holds. `derived`, `extended`, `compare` and
`counted` make runs that have no file of their own.
"""

from fedvis.run.columns import Column
from fedvis.run.compare import side_by_side
from fedvis.run.derived import scored_by
from fedvis.run.encoding import TextEncoding
from fedvis.run.epochs import Party, Role
from fedvis.run.recording.recorder import Recorder
from fedvis.run.scores import EpochScores
from fedvis.run.snapshot import Run
from fedvis.run.storage.reading import is_run_file, read_run
from fedvis.run.storage.saving import save_run
from fedvis.run.texts import Texts

__all__ = [
    "Column",
    "EpochScores",
    "Party",
    "Recorder",
    "Role",
    "Run",
    "TextEncoding",
    "Texts",
    "is_run_file",
    "read_run",
    "save_run",
    "scored_by",
    "side_by_side",
]
