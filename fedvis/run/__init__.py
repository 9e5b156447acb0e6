"""The data model, the file format and `Recorder`. docs/format.md is the normative page.

`snapshot` has `Run`, `task` how its predictions are judged, and `metrics` by which measures. `views`,
`compare` and `summaries` make runs that have no file of their own.
"""

from fedvis.run.columns import Column
from fedvis.run.compact.models import approximate_tensors
from fedvis.run.compare import side_by_side
from fedvis.run.encoding import TextEncoding
from fedvis.run.epochs import Party, Role
from fedvis.run.kinds import Kind
from fedvis.run.recording.compact_copy import save_compact
from fedvis.run.recording.recorder import Recorder
from fedvis.run.scores import EpochScores
from fedvis.run.snapshot import Run
from fedvis.run.storage.reading import is_run_file, read_run
from fedvis.run.storage.saving import save_run
from fedvis.run.texts import Texts
from fedvis.run.views import scored_by

__all__ = [
    "Column",
    "EpochScores",
    "Kind",
    "Party",
    "Recorder",
    "Role",
    "Run",
    "TextEncoding",
    "Texts",
    "approximate_tensors",
    "is_run_file",
    "read_run",
    "save_compact",
    "save_run",
    "scored_by",
    "side_by_side",
]
