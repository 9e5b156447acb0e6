"""The data model, the file format and `Recorder`. docs/format.md is the normative page.

The model     snapshot (Run), epochs, scores, log_odds, tensors, texts, columns, encoding, instances, limits
Reading       reading, over stored and stored_epochs (the file) and parts (an unfinished run)
Writing       recorder, over given, positive, scoring, answers and tally (checks), then starting, journal
              and saving
Other runs    derived, extended, compare and differences; counted and counts_file (counts alone)
The disk      hdf5 and heap (guarded reading), creating, disk, claim
"""

from fedvis.run.columns import Column
from fedvis.run.compare import side_by_side
from fedvis.run.derived import scored_by
from fedvis.run.encoding import TextEncoding
from fedvis.run.epochs import Party, Role
from fedvis.run.reading import is_run_file, read_run
from fedvis.run.recorder import Recorder
from fedvis.run.saving import save_run
from fedvis.run.scores import EpochScores
from fedvis.run.snapshot import Run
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
