"""The other way in: checkpoints with their graph and an evaluation set, or one ONNX file for each party."""

from dataclasses import dataclass
from pathlib import Path

from fedvis.importers.checkpoints.weights import is_checkpoint
from fedvis.importers.job import Job
from fedvis.importers.names import words as w
from fedvis.importers.names.patterns import is_called
from fedvis.importers.reading import walk
from fedvis.words import natural

ENCODING = "encoding.json"
_DATA = (".npy", ".npz", ".csv", ".tsv", ".parquet", ".gz")
_EVALUATION = w.FEATURES | w.IMAGES | w.LABEL | w.TEXT | w.TESTING | w.TRAINING | {"y", "data", "encoding"}


@dataclass(frozen=True)
class Folder:
    root: Path
    graphs: list[Path]
    checkpoints: list[Path]
    data: list[Path]

    @classmethod
    def of(cls, path: Path, job: Job) -> "Folder":
        """A lone model or checkpoint takes the evaluation set that lies beside it."""
        root = path if path.is_dir() else path.parent
        found = walk(root) if path.is_dir() else root.iterdir()
        files = [file for file in found if file.is_file() and not _is_ignored(file.relative_to(root), job)]
        files.sort(key=lambda file: list(map(natural, file.parts)))
        models = files if path.is_dir() else [path]
        graphs = [file for file in models if file.suffix.lower() == ".onnx"]
        if job.onnx_model:
            given = Path(job.onnx_model)
            graphs = [given if given.exists() else root / given]
        weights = set(filter(is_checkpoint, {*files, *models})) if graphs else set()
        data = [file for file in files if file.suffix.lower() in _DATA or file.name.lower() == ENCODING]
        return cls(root, graphs, [f for f in models if f in weights], [f for f in data if f not in weights])


def is_checkpoints(path: Path, job: Job) -> bool:
    """Whether `path` holds models to score. Results that only have a model lying beside them do not."""
    if job.onnx_model or not path.is_dir():
        return bool(job.onnx_model) or path.suffix.lower() == ".onnx"
    if not any(file.suffix.lower() == ".onnx" for file in walk(path)):
        return False
    folder = Folder.of(path, job)
    names = [file.stem for file in folder.data]
    if not folder.graphs or w.Kind.SCORE in map(w.kind_of, names):
        return False
    return bool(folder.checkpoints) or len(names) <= 1 or all(_EVALUATION & w.said(name) for name in names)


def import_checkpoints(path: Path, target: Path, job: Job) -> None:
    from fedvis.importers.checkpoints.scoring import score_into  # ONNX is slow to import.

    score_into(Folder.of(path, job), target, job)


def _is_ignored(file: Path, job: Job) -> bool:
    spellings = (file.parts, (*file.parts[:-1], file.stem))
    return file.name.startswith((".", "__")) or any(is_called(parts, job.ignore) for parts in spellings)
