"""The part of a page's address after "#": its view, and its source if that is not the server's own."""

import json
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, cast

from fedvis.errors import FedvisError
from fedvis.importers.options import Options, Plan
from fedvis.importers.sources import RunSource
from fedvis.run import Run
from fedvis.view import saved
from fedvis.view.state import Member, ViewState

_MAX_BYTES = 1 << 20  # once unpacked
_view_converter = cache(saved._converter)


def _view_fields(state: ViewState) -> dict[str, Any]:
    return {saved._MARK: saved._VERSION, **_view_converter().unstructure(state)}


@dataclass(frozen=True)
class ViewDocument:
    """This is the text of a saved view that is not on this machine's disk."""

    name: str
    text: str

    @classmethod
    def of(cls, state: ViewState, name: str) -> "ViewDocument":
        return cls(name, json.dumps(_view_fields(state)))

    def __str__(self) -> str:
        return self.name

    def read_bytes(self) -> bytes:
        return self.text.encode()

    def state(self, run: Run, member: Member | None = None) -> ViewState:
        """Check it as a file is checked."""
        return saved.load_view(cast(Path, self), run, member)


def encode_address(state: ViewState, source: RunSource | None) -> str:
    fields = {"view": _view_fields(state)}
    if source:
        fields["source"] = {"paths": list(map(str, source.paths)), "options": source.options.stated()}
        fields["source"]["planned"] = isinstance(source.options, Plan)
    return urlsafe_b64encode(zlib.compress(json.dumps(fields).encode(), 9)).decode().rstrip("=")


def decode_address(address: str) -> tuple[ViewDocument, RunSource | None]:
    try:
        fields = json.loads(zlib.decompressobj().decompress(urlsafe_b64decode(address + "=="), _MAX_BYTES))
        view, source = ViewDocument("The link", json.dumps(fields["view"])), fields.get("source")
        if source is None:
            return view, None
        paths, options = source["paths"], dict(source["options"])
        if not paths or not all(type(text) is str for text in [*paths, *options.values()]):
            raise ValueError
        return view, RunSource(
            tuple(map(Path, paths)), (Plan if source.get("planned") else Options)(**options)
        )
    except (ValueError, TypeError, KeyError, RecursionError, zlib.error):
        raise FedvisError("The link's view cannot be read. Was the link cut short?") from None
