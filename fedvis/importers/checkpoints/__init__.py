"""A folder of checkpoints with their graph and an evaluation set, or of one ONNX file for each party."""

from dataclasses import dataclass
from pathlib import Path

from fedvis.importers import words as w
from fedvis.importers.arrays import is_called
from fedvis.importers.checkpoints.weights import is_checkpoint
from fedvis.importers.options import Options

_DATA = (".npy", ".npz", ".csv", ".tsv", ".parquet", ".gz")
_EVALUATION = w.FEATURES | w.IMAGES | w.LABEL | w.TEXT | w.TESTING | w.TRAINING | {"y", "data", "encoding"}


@dataclass(frozen=True)
class Folder:
    root: Path
    graphs: list[Path]
    checkpoints: list[Path]
    data: list[Path]

    @classmethod
    def of(cls, path: Path, options: Options) -> "Folder":
        """A lone model or checkpoint takes the evaluation set that lies beside it."""
        root = path if path.is_dir() else path.parent
        files = [
            file
            for file in (root.rglob("*") if path.is_dir() else root.iterdir())
            if file.is_file() and _counts(file.relative_to(root), options)
        ]
        files.sort(key=lambda file: [w.natural(part) for part in file.parts])
        models = files if path.is_dir() else [path]
        data = [
            file for file in files if file.suffix.lower() in _DATA or file.name.lower() == "encoding.json"
        ]
        graphs = [file for file in models if file.suffix.lower() == ".onnx"]
        if options.onnx_model:
            given = Path(options.onnx_model)
            graphs = [given if given.exists() else root / given]
        checkpoints = [file for file in models if graphs and is_checkpoint(file)]
        return cls(root, graphs, checkpoints, [file for file in data if not (graphs and is_checkpoint(file))])


def _counts(file: Path, options: Options) -> bool:
    ignored = is_called(file.parts, options.ignore) or is_called(
        (*file.parts[:-1], file.stem), options.ignore
    )
    return not ignored and not any(part.startswith((".", "__")) for part in file.parts)


def is_checkpoints(path: Path, options: Options) -> bool:
    """Whether `path` holds models to score. Results that only have a model lying beside them do not."""
    if options.onnx_model or not path.is_dir():
        return bool(options.onnx_model) or path.suffix.lower() == ".onnx"
    if not any(path.rglob("*.[oO][nN][nN][xX]")):
        return False
    folder = Folder.of(path, options)
    names = [file.stem for file in folder.data]
    if not folder.graphs or any(w.kind_of(name) is w.Kind.SCORE for name in names):
        return False
    return (
        bool(folder.checkpoints) or len(names) <= 1 or all(_EVALUATION & set(w.words(name)) for name in names)
    )


def import_checkpoints(path: Path, target: Path, options: Options) -> None:
    from fedvis.importers.checkpoints.scoring import score_into

    score_into(Folder.of(path, options), target, options)
