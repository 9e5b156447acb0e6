"""A view state as a JSON file."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from cattrs import BaseValidationError, Converter, transform_error
from cattrs.preconf.json import make_converter

from fedvis.errors import FedvisError
from fedvis.files import replacing
from fedvis.run import Run
from fedvis.view.selection import Selection
from fedvis.view.state import MOST_CLUSTERS, ViewState

_MARK = "fedvis_view"


def _converter() -> Converter:
    converter = make_converter(forbid_extra_keys=True, omit_if_default=True)
    kinds = {kind.__name__: kind for kind in Selection.__subclasses__()}

    def read(fields: dict[str, Any], _: type) -> Selection:
        fields = dict(fields)
        return converter.structure(fields, kinds[fields.pop("kind")])

    def write(selection: Selection) -> dict[str, Any]:
        return {"kind": type(selection).__name__, **converter.unstructure(selection)}

    converter.register_structure_hook_func(lambda kind: kind is Selection, read)
    converter.register_unstructure_hook_func(lambda kind: kind is Selection, write)
    return converter


def save_view(state: ViewState, path: Path) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps({_MARK: 1, **_converter().unstructure(state)}, indent=2), "utf-8")


def load_view(path: Path, run: Run) -> ViewState:
    try:
        fields = json.loads(path.read_bytes())
        if not isinstance(fields, dict) or fields.pop(_MARK, None) != 1:
            raise ValueError(f'it lacks "{_MARK}": 1')
        state = _converter().structure(fields, ViewState)
    except BaseValidationError as error:
        raise FedvisError(f"{path}: this is not a saved view: {transform_error(error)[0]}.") from None
    except (ValueError, RecursionError) as error:
        raise FedvisError(f"{path}: this is not a saved view: {error}.") from None
    _check(state, run, path)
    return state if run.epochs else replace(state, epoch=0)


def _check(state: ViewState, run: Run, path: Path) -> None:
    rows = [*state.seeds, *([] if state.instance is None else [state.instance])]
    faults = {
        f"epoch {state.epoch}, which {run.name} lacks": bool(run.epochs) and state.epoch not in run.epochs,
        f"an instance that {run.name} lacks": not all(0 <= row < run.size for row in rows),
        f"a class that {run.name} lacks": state.positive
        not in (None, *range(0 if run.binary else len(run.classes))),
        "a theme other than dark or light": state.theme not in ("dark", "light"),
        "a threshold outside 0 to 1": not 0 <= state.threshold <= 1,
        f"a k outside 1 to {MOST_CLUSTERS}": not 1 <= state.k <= MOST_CLUSTERS,
    }
    try:
        for selection in filter(None, (state.selected(), *state.pins)):
            selection.words(run)
    except IndexError:
        faults[f"a selection of a class that {run.name} lacks"] = True
    for fault, found in faults.items():
        if found:
            raise FedvisError(f"{path}: the view has {fault}. Open it with the run that it was saved from.")
