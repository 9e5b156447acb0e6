"""One file that is being read, and the module that reads it."""

import codecs
import gzip
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TextIO

from fedvis.errors import FedvisError
from fedvis.importers.arrays import ArrayPath, NamedArray
from fedvis.importers.names.selectors import FORMAT_OF_SUFFIX
from fedvis.importers.options import AmbiguousSource, reading
from fedvis.importers.report import ImportReport

if TYPE_CHECKING:
    import pyarrow as pa

# What the libraries raise on a damaged file.
DAMAGE: tuple[type[Exception], ...] = (ValueError, LookupError, TypeError, OverflowError, RuntimeError)
DAMAGE += (OSError, EOFError, SyntaxError, zipfile.BadZipFile, zlib.error)

_BLOCK = 2**20
_ENCODINGS = [
    reading("Excel saved it as CSV, in a Western European language", file_encoding="cp1252"),
    reading("Excel saved it as Unicode text, or PowerShell wrote it", file_encoding="utf-16"),
]


class NamedTable(NamedTuple):
    path: ArrayPath
    rows: "pa.Table"


@dataclass(frozen=True)
class DataFile:
    location: Path
    path: ArrayPath  # the start of its arrays' paths
    encoding: str | None = None
    report: ImportReport = field(default_factory=ImportReport)

    @property
    def suffix(self) -> str:
        """In lower case, without .gz."""
        return Path(self.location.name.lower().removesuffix(".gz")).suffix

    @property
    def is_gzipped(self) -> bool:
        return self.location.suffix.lower() == ".gz"

    @property
    def size(self) -> int:
        return self.location.stat().st_size

    @cached_property
    def foreign_encoding(self) -> str | None:
        """The stated encoding, unless this file is plainly UTF-8.

        A spreadsheet may have saved only some files of a folder. Read in its encoding, the others would
        spell each name in a second way.
        """
        if not self.encoding:
            return None
        with (gzip.open if self.is_gzipped else open)(self.location, "rb") as stream:
            while block := stream.read(_BLOCK):
                if b"\0" in block or b"\x1b" in block:  # UTF-16 and ISO 2022 would pass for ASCII.
                    return self.encoding
                if not block.isascii():
                    return None if _is_utf8(block + stream.readline(_BLOCK)) else self.encoding
        return None

    def text(self) -> TextIO:
        opener = gzip.open if self.is_gzipped else open
        return opener(self.location, "rt", encoding=self.foreign_encoding or "utf-8-sig", newline="")

    def read(self) -> Iterator[NamedArray | NamedTable]:
        """Import the format's module only now, since Arrow and HDF5 are slow to import."""
        module = import_module(f"{__package__}.{FORMAT_OF_SUFFIX.get(self.suffix, 'delimited')}")
        with self.errors_named():
            yield from module.read(self)

    @contextmanager
    def errors_named(self, *others: type[Exception]) -> Iterator[None]:
        """Turn a library's complaint into an error that names this file."""
        try:
            yield
        except FedvisError:
            raise
        except UnicodeError:
            problem = (
                f"{self.location} is not {self.encoding or 'UTF-8'} text. "
                "Save it as UTF-8, or name its encoding with --file-encoding."
            )
            raise (FedvisError(problem) if self.encoding else AmbiguousSource(problem, _ENCODINGS)) from None
        except DAMAGE + others as error:
            raise FedvisError(f"{self.location} cannot be read: {str(error)[:300]}") from None


def _is_utf8(start: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeError:
        return False
    return True
