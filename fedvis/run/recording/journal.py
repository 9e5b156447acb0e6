"""Appending to the parts of a run."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

from numpy.typing import NDArray

from fedvis.run.recording.answers import Answer
from fedvis.run.storage.disk import sync, write_all
from fedvis.run.storage.parts import Contents, Piece


class Journal:
    """Appends calls to the parts of `contents`, first dropping what a crash left of an unfinished call."""

    def __init__(self, contents: Contents) -> None:
        assert contents.parts
        self.parts, self._data_size = contents.parts, contents.data_size
        os.truncate(self.parts.index.path, contents.index_size)
        os.truncate(self.parts.data.path, contents.data_size)

    def log(self, epoch: int, answers: Sequence[Answer]) -> list[Piece | None]:
        """Write the arrays and then the line that makes them count. Gives where each answer's scores lie."""
        arrays: list[NDArray[Any]] = []
        end = self._data_size

        def placed(buffers: Sequence[NDArray[Any]]) -> tuple[int, int]:
            nonlocal end
            arrays.extend(buffers)
            start, end = end, end + sum(buffer.nbytes for buffer in buffers)
            return start, end

        records = [dict(answer.record) for answer in answers]
        for answer, record in zip(answers, records, strict=True):
            if scored := answer.scored:
                given = [part for part in (scored.rows, scored.values, scored.log_odds) if part is not None]
                rows = None if scored.rows is None else len(scored.rows)
                record["scores"] = Piece(*placed(given), rows, scored.log_odds is not None)
            if answer.weights:
                record["weights"] = Piece(*placed(answer.weights))
        with self.parts.data.path.open("r+b", buffering=0) as data:
            data.seek(self._data_size)
            _append(data, arrays)
        self._data_size = end
        self._commit({"epoch": epoch, "parties": records})
        return [record.get("scores") for record in records]

    def note(self, notes: Mapping[str, Any]) -> None:
        self._commit({"notes": notes})

    def _commit(self, call: Mapping[str, Any]) -> None:
        with self.parts.index.path.open("r+b", buffering=0) as index:
            index.seek(0, 2)
            _append(index, [json.dumps(call, separators=(",", ":")).encode() + b"\n"])


def _append(file: IO[bytes], buffers: Iterable[Any]) -> None:
    start = file.tell()
    try:
        for buffer in buffers:
            write_all(file, buffer)
    except BaseException:
        file.truncate(start)
        raise
    if file.tell() > start:
        sync(file.fileno())
