"""A view state as a JSON file."""

import json
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import Any

from cattrs import BaseValidationError, Converter, transform_error
from cattrs.v import format_exception

from fedvis.errors import FedvisError
from fedvis.files import atomic_write
from fedvis.kernels.characters import POSITIONS, SYMBOLS
from fedvis.run import Run
from fedvis.run.compare import members
from fedvis.run.strict import strict_converter
from fedvis.run.task import task_of
from fedvis.view.selection import Described, Selection
from fedvis.view.state import MOST_CLUSTERS, Member, ViewState

_MARK, _VERSION = "fedvis_view", 2
_KINDS = {kind.__name__: kind for kind in (*Selection.__subclasses__(), Described)}


def _converter() -> Converter:
    converter = strict_converter(omit_if_default=True)

    def read(fields: dict[str, Any], _: type) -> Selection:
        fields = dict(fields)
        if (kind := fields.pop("kind", None)) not in _KINDS:
            raise FedvisError(f"there is no kind of selection {kind!r}")
        return converter.structure(fields, _KINDS[kind])

    def write(selection: Selection) -> dict[str, Any]:
        return {"kind": type(selection).__name__, **converter.unstructure(selection)}

    converter.register_structure_hook_func(lambda kind: kind is Selection, read)
    converter.register_unstructure_hook_func(lambda kind: kind is Selection, write)
    return converter


def save_view(state: ViewState, path: Path) -> None:
    with atomic_write(path) as scratch:
        scratch.write_text(
            json.dumps({_MARK: _VERSION, **_converter().unstructure(state)}, indent=2), "utf-8"
        )


def load_view(path: Path, run: Run, member: Member | None = None) -> ViewState:
    """Read a view. One that was saved in one run of a sweep fits that sweep, and that run's own file.

    `member` is the run of the sweep that shows now. A view that may be a single run's is then taken as its.
    """
    try:
        fields = json.loads(path.read_bytes())
        if not isinstance(fields, dict) or (version := fields.pop(_MARK, None)) not in (1, _VERSION):
            raise ValueError(f'it lacks "{_MARK}": {_VERSION}')
        if version == 1 and fields.get("positive") is not None:  # There, a threshold always decided.
            fields["thresholded"] = True
        state = _converter().structure(fields, ViewState)
    except BaseValidationError as error:
        cause = transform_error(error, format_exception=_cause)[0]
        raise FedvisError(f"{path}: this is not a saved view: {cause}.") from None
    except (ValueError, RecursionError) as error:
        raise FedvisError(f"{path}: this is not a saved view: {error}.") from None
    if len(members(run)) < 2:
        state = replace(state, member=None)
    elif member and not state.member and not _is_of_sweep(state, run):
        state = replace(state, member=member)
    _check(state, run, path)
    return state if state.member_of(run).epochs else replace(state, epoch=0)


def _is_of_sweep(state: ViewState, sweep: Run) -> bool:
    """Say whether a view compares the runs, or names one of them as a party."""
    named = {*state.lineup.hidden, *(getattr(part, "party", None) for part in _parts(state))}
    return state.tab == "compare" or not named.isdisjoint(sweep.compared)


def _cause(error: BaseException, kind: type | None) -> str:
    return str(error) if isinstance(error, FedvisError) else format_exception(error, kind)


def _parts(value: Any) -> Iterator[Any]:
    """A state, and every dataclass within it, however deep."""
    if is_dataclass(value):
        yield value
        value = tuple(vars(value).values())
    if isinstance(value, tuple):
        for part in value:
            yield from _parts(part)


def _check(state: ViewState, run: Run, path: Path) -> None:
    """A field's name means the same in the state and in every selection, so one rule serves them all."""
    if state.member:  # The view of one run of a sweep holds the view of the whole as well.
        if state.member.name not in members(run):
            raise FedvisError(
                f'{path}: the view is of the run "{state.member.name}", which {run.name} lacks.'
            )
        _check(state.member.above, run, path)
        run, state = state.member_of(run), replace(state, member=None)
    rows, classes, lacks = range(run.size), range(len(run.classes)), f"that {run.name} lacks"
    rules: dict[str, tuple[Callable[[Any], bool], str]] = {
        "epoch": (lambda epoch: epoch in run.epochs or not run.epochs, f"an epoch {lacks}"),
        "instance": (lambda row: row is None or row in rows, f"an instance {lacks}"),
        "seeds": (lambda seeds: all(row in rows for row in seeds), f"an instance {lacks}"),
        "positive": (lambda c: c is None or (c in classes and not run.binary), f"a class {lacks}"),
        "classes": (lambda chosen: all(c == -1 or c in classes for c in chosen), f"a class {lacks}"),
        "site": (lambda site: site is None or site in run.site_names, f"a site {lacks}"),
        "said": (classes.__contains__, f"a class {lacks}"),
        "label": (lambda label: label in classes and run.label_matrix is not None, f"a label {lacks}"),
        "value": (lambda value: value is None or value in run.value_names, f"a value {lacks}"),
        "k": (lambda k: 1 <= k <= MOST_CLUSTERS, f"a k outside 1 to {MOST_CLUSTERS}"),
        "cluster": (lambda cluster: -1 <= cluster < MOST_CLUSTERS, "a cluster that cannot exist"),
        "position": (lambda position: 0 <= position < POSITIONS, "a position outside the heatmap"),
        "symbol": (SYMBOLS.__contains__, "a character outside the heatmap"),
        "theme": (("dark", "light").__contains__, "a theme other than dark or light"),
    }
    for name, value in (field for part in _parts(state) for field in vars(part).items()):
        if name in rules and not rules[name][0](value):
            raise FedvisError(f"{path}: the view has {rules[name][1]} ({name} {value}). Is it another run's?")
    for part in _parts(state):
        if hasattr(part, "threshold"):
            threshold = state.chosen_threshold if part is state else part.threshold
            try:
                task_of(run, threshold, getattr(part, "positive", None), getattr(part, "value", None))
            except FedvisError as error:
                raise FedvisError(f"{path}: the view does not fit {run.name}. {error}") from None
