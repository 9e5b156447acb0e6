"""Whose model a value is of, and of which site and epoch, by its record's keys and the names above it."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any
from unicodedata import normalize

from fedvis.errors import FedvisError
from fedvis.importers.logs import vocabulary as v
from fedvis.importers.logs.rows import LoggedCurve, LoggedModel, MetricLog
from fedvis.importers.logs.vocabulary import TIME_KEYS, Key
from fedvis.run import Role
from fedvis.run.epochs import role_named

_FILLER = r"metrics?|history|logs?|results?|stats|data|summary|per|by|local|(part|shard|chunk)[_-]?\d+"
_PHASE = r"train|training|fit|val|valid|validation|test|eval|evaluation|mean|std|min|max"
_PHASE += r"|(centralized_|federated_)?evaluate"
_PARTY_PREFIX = re.compile(r"(?i)((?:client|site|node|party)[_-]?(?:\d+|(?<=[_-])[a-z])|global)[_/ ](.+)")
Settings = tuple[tuple[str, Any], ...]
Names = tuple[str, ...]


def add_value(
    log: MetricLog,
    cells: Mapping[Key, Any],
    metric: str,
    value: Any,
    settings: Settings = (),
    names: Names = (),
) -> None:
    """Add the row that a record's key `cells`, its `settings` and the `names` on the way to it describe."""
    time = next((cells[key] for key in TIME_KEYS if key in cells), None)
    if (epoch := v.epoch_in(time)) is None and time is not None:
        raise FedvisError(f'{log.origin}: the round "{time}" is not a whole number. Correct or empty it.')
    model, on = _subject(tuple((key, cells[key]) for key in cells if key not in TIME_KEYS), settings)
    if on and v.says(on, v.ALL_SITES):
        log.mapping.append(f'"{on}" is no site: what was measured on it is among the logged metrics')
        on = None
    if not model.name and (prefixed := _PARTY_PREFIX.fullmatch(metric)):
        metric, model = prefixed[2], model.named(prefixed[1]) if prefixed[1] != "global" else model
    if model.role is Role.LOCAL and v.says(metric, v.OF_GLOBAL_IN_DOUBT):
        log.mapping.append(
            f"\"{metric}\" is read as of each client's own model. If it is the global model's on the "
            'client\'s data, begin its name with "global_model"'
        )
    if (phase := _text(cells.get(Key.PHASE, "")).lower()) and not v.says(metric, v.EXAMPLES):
        metric = f"{metric}_{phase}"
    elif phase and not v.says(phase, v.TRAINING):
        log.left_out[f"{metric} of {phase}"] = "only the examples of training are kept"
        return
    named_epoch, model, suffix = _location(names, model, epoch is None)
    log.add(named_epoch if epoch is None else epoch, model, on, metric + suffix, value)


def _text(cell: Any) -> str:
    return normalize("NFC", str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)).strip()


@lru_cache(maxsize=4_096)
def _subject(keys: tuple[tuple[Key, Any], ...], settings: Settings) -> tuple[LoggedModel, str | None]:
    """Work out whose model a value is of, and on whose data it was measured."""
    cells = {key: _text(cell) for key, cell in keys}
    client, on, whose = cells.get(Key.CLIENT), cells.get(Key.TEST_SET), cells.get(Key.MODEL, "")
    if Key.SITE in cells and not on and cells.keys() & {Key.CLIENT, Key.MODEL, Key.METHOD}:
        on = cells[Key.SITE]
    elif not client and v.says(cells.get(Key.RUN, ""), v.CLIENT):
        client = cells.pop(Key.RUN)
    else:
        client = client or cells.get(Key.SITE)
    model = LoggedModel()
    for key in (Key.METHOD, Key.RUN, Key.SEED, Key.FOLD):
        model = model.within(key.name.lower(), cells[key]) if key in cells else model
    for setting, cell in settings:
        model = model.within(setting, _text(cell))
    if alone := re.fullmatch(r"local_?(\d*)", v.snake_case(cells.get(Key.METHOD, ""))):
        is_flamby = alone[1] and re.fullmatch(r"client_test_\d+|Pooled Test", on or "")
        site = f"client_test_{alone[1]}" if is_flamby else alone[1] or None
        model = model._replace(role=Role.STANDALONE, site=site)
        if not (site or client or v.says(on or "", v.ALL_SITES)):  # Each site's own model, on its own data.
            client = on
    kind = whose or cells.get(Key.ROLE, "")
    if v.says(kind, v.PERSONAL) or (whose and v.says(whose, v.OWN_STANDALONE)):
        role, site = Role.PERSONAL if v.says(kind, v.PERSONAL) else Role.STANDALONE, client or on
        if site and not v.says(site, v.ALL_SITES):  # Each client has such a model, tested on its own data.
            site = re.sub(rf"(?i)[ _/-]+{role}$", "", site)
            return model._replace(name=f"{site} {role}", role=role, site=site), on or site
    if client and v.says(whose, v.GLOBAL):
        client, on = whose, on or client
    elif whose and not (client and whose.lower() == "local"):
        is_trial = client or Key.METHOD in cells or (v.says(whose, v.RUN) and not v.names_party(whose))
        model = model.within("model", whose) if is_trial else model.named(whose)
    model = model.named(client) if client else model
    if Key.ROLE in cells:
        role = role_named(cells[Key.ROLE], "A row")
        model = model._replace(role=role, site=None if role is Role.GLOBAL else model.site)
    return model, on


def add_paths(logs: list[MetricLog]) -> None:
    """Tell the logs apart by what differs between their paths, unless their own rows do that."""
    models = [{curve.model for curve in log.curves} for log in logs]
    are_apart = sum(map(len, models)) == len(set().union(*models))
    root = os.path.commonpath([log.origin.parent for log in logs])
    paths = [(*log.origin.parent.relative_to(root).parts, _stem(log.origin)) for log in logs]
    common = set.intersection(*map(set, paths))
    for log, path, own in zip(logs, paths, models, strict=True):
        names = tuple(name for name in path if name not in common and not are_apart)
        last = path[-1:] if names else (log.origin.parent.name, *path[-1:])
        clients = [name for name in last if name not in names and v.CLIENT.fullmatch(v.snake_case(name))]
        if not any(
            model.name for model in own
        ):  # A client's own log keeps its name, also if it is the only one.
            names += tuple(clients[-1:])
        if names:
            log.mapping.append("the names of files and folders tell the parties apart")
        curves, log.curves = log.curves, {}
        for (model, on, metric), points in curves.items():
            # SummaryWriter.add_scalars puts the tag in front of each folder's name.
            bare = tuple(name.removeprefix(f"{metric.replace('/', '_')}_") for name in names)
            epoch, model, suffix = _location(bare, model, points[0][0] is None)
            if model.role is Role.LOCAL and v.says(metric, v.OF_GLOBAL):
                model, on = LoggedModel("global", trial=model.trial), on or model.site
            dated = points if epoch is None else [(epoch, value) for _, value in points]
            log.curves.setdefault(LoggedCurve(model, on, metric + suffix), []).extend(dated)


def _stem(path: Path) -> str:
    return path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem


@lru_cache(maxsize=4_096)
def _location(names: Names, model: LoggedModel, timeless: bool) -> tuple[int | None, LoggedModel, str]:
    """Read an epoch, the model's party and run, and a suffix for the metric from folders, a file or keys."""
    numbered = [name for name in names if timeless and v.epoch_in(name) is not None]
    numbered = [name for name in numbered if not name.isdecimal()] or numbered
    if numbered[1:]:
        raise unclear_numbers(names)
    suffix, owners = "", []
    for name in [name for name in names if name not in numbered]:
        name = re.sub(rf"^(({_FILLER})([_ -]|$))+|([_ -]({_FILLER}))+$", "", name, flags=re.IGNORECASE)
        if phase := re.search(rf"(^|[_ -])({_PHASE})$", name, re.IGNORECASE):
            name, suffix = name[: phase.start()], f"{suffix}_{phase[2]}"
        if name and not v.key_named(name) and not v.METRIC.fullmatch(v.snake_case(name)):
            owners.append(name)
    parties = [name for name in owners if v.says(name, v.CLIENT)]
    parties = parties or [name for name in owners[-1:] if not v.says(name, v.RUN) or name == "federated"]
    if parties and not model.name and "method" not in dict(model.trial):
        owners.remove(parties[-1])
        model = model.named(parties[-1])
    model = model.within("source", "/".join(owners)) if owners else model
    return v.epoch_in(numbered[0]) if numbered else None, model, suffix


def unclear_numbers(names: Names) -> FedvisError:
    return FedvisError(
        f"In {'/'.join(names)}, a number may be a round or a client.\nSay which, as in round_3 and client_0."
    )
