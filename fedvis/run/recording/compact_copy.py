"""Making a compact copy of an exact run, by logging it again."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedvis.errors import FedvisError
from fedvis.files import atomic_write, same_file
from fedvis.progress import steps
from fedvis.run.differences import instances_of
from fedvis.run.epochs import SCORES, Party
from fedvis.run.kinds import Kind
from fedvis.run.recording.layers import Layer
from fedvis.run.recording.records import PartyRecord, as_record
from fedvis.run.recording.session import Session
from fedvis.run.snapshot import Run


def save_compact(run: Run, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write a run as `Recorder(compact=True)` would have, without its abandoned epochs."""
    label, target = os.fspath(path), Path(path).resolve()
    if run.compact:
        raise FedvisError(f"{run.name} is compact already.")
    if same_file(target, run.path):
        raise FedvisError(f"{label} is the run itself. A compact copy is lossy, so give it another name.")
    if target.exists() and not (overwrite and target.is_file()):
        raise FedvisError(f"{label} exists already. Choose another name, or pass --force to replace a run.")
    with atomic_write(target) as scratch:
        session = Session(scratch, label, None, instances_of(run), overwrite=True, compact=True)
        session.forecast.silence()
        try:
            _log_all(run, session)
            session.end(None, run.interruption)
        except BaseException:
            session.discard()
            raise


def _log_all(run: Run, session: Session) -> None:
    session.commit({"notes": dict(run.notes), "higher_is_better": dict(run.higher_is_better)})
    for site, content in run.received.items():
        session.add_summary(site, content)
    for epoch in steps(run.epochs, "Compacting the run"):
        parties = run._logged(epoch).values()
        for party in parties:
            session.log(epoch, [_record(run, epoch, party)], {})
        if on_sites := [record for party in parties for record in _site_records(run, epoch, party)]:
            session.log(epoch, on_sites, {})


def _record(run: Run, epoch: int, party: Party) -> PartyRecord:
    layers = {name: _known(Layer(run.values(epoch, party.name, name), None)) for name in party.values}
    if party.scored:
        scores = run.scores(epoch, party.name)
        classes = len(run.classes) if run.kind is Kind.CLASSIFICATION else None
        layers[SCORES] = _known(
            Layer(scores, None, run.log_odds(epoch, party.name, scores), classes, party.hard)
        )
    return as_record(
        run._place(epoch, party.name),
        party.name,
        layers,
        weights=run.weights(epoch, party.name),
        role=party.role,
        site=party.site,
        parent=party.parent,
        examples=party.examples,
        metrics=party.metrics,
    )


def _known(layer: Layer) -> Layer:
    """Leave out the instances that a party has not scored."""
    rows = np.flatnonzero(~np.isnan(layer.values.reshape(len(layer.values), -1)[:, 0]))
    if len(rows) == len(layer.values):
        return layer
    log_odds = None if layer.log_odds is None else layer.log_odds[rows]
    return replace(layer, values=layer.values[rows], rows=rows, log_odds=log_odds)


def _site_records(run: Run, epoch: int, party: Party) -> Iterator[PartyRecord]:
    for site in dict.fromkeys(site for values in party.site_metrics.values() for site in values):
        metrics = {name: values.get(site, np.nan) for name, values in party.site_metrics.items()}
        yield as_record(run._place(epoch, party.name), party.name, {}, metrics=metrics, on=site)
