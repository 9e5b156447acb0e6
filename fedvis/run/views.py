"""A view of a run: fewer epochs, one site, fewer parties, or models that are computed on demand.

One `View` holds all of these, so they compose in any order, and each can be taken off again.
"""

import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from fedvis.errors import FedvisError
from fedvis.run.columns import Column
from fedvis.run.epochs import SCORES, Blob, Epoch, Party, Role, Span
from fedvis.run.log_odds import of_logits
from fedvis.run.scores import EpochScores, narrow
from fedvis.run.snapshot import Run, T
from fedvis.run.tensors import pack
from fedvis.words import listed, spelled_as

# Each takes the run as it is stored, an epoch and a party. Logits are None where the model has none.
Scorer = Callable[[Run, int, str], NDArray[np.floating]]
Logits = Callable[[Run, int, str], NDArray[np.floating] | None]


@dataclass(frozen=True)
class Extra:
    """One more global model. Each function takes the whole run without that model, and an epoch."""

    name: str
    present: Callable[[Run, int], bool]
    scores: Callable[[Run, int], NDArray[np.float32]]
    weights: Callable[[Run, int], Mapping[str, NDArray]] | None = None
    logits: Callable[[Run, int], NDArray[np.floating] | None] = lambda run, epoch: None
    values: Callable[[Run, int, str], NDArray[np.float32]] | None = None  # also takes a value's name
    like: Callable[[Run, int], Party] | None = None  # Without weights, it gives what this party gave.

    def party(self, run: Run, epoch: int) -> Party:
        if not self.like:
            return Party(self.name, Role.GLOBAL, has_weights=True)
        like = self.like(run, epoch)
        return Party(self.name, Role.GLOBAL, hard=like.hard, scored=like.scored, values=like.values)


@dataclass(frozen=True)
class View:
    until: int | None = None  # the last epoch
    site: str | None = None  # only its instances count
    parties: frozenset[str] | None = None  # only these are there
    extra: Extra | None = None
    scorer: Scorer | None = None  # for each party that has weights and no scores
    logits: Logits | None = None  # asked only where the scorer's scores tie
    notes: str = "{}"  # as JSON, which can be hashed: they are laid over the run's own


_INHERITED = (
    "path", "sources", "interruption", "compact", "notes", "labels", "classes", "encoding", "summaries",
    "ranges", "server", "feature_names", "categories", "column_names", "split_columns", "kind",
    "higher_is_better",
)  # fmt: skip
# Results are cached for each `Run` object, so the same view of a run is the same object while it is in use.
_views: "WeakValueDictionary[tuple[Run, View], RunView]" = WeakValueDictionary()


def viewed(run: Run, **changes: Any) -> Run:
    """The run with these fields of its `View` changed."""
    base, view = (run.base, run.view) if isinstance(run, RunView) and not run.view.scorer else (run, View())
    if (view := replace(view, **changes)) == View():
        return base
    return _views.get((base, view)) or _views.setdefault((base, view), RunView(base, view, run))


def scored_by(run: Run, scorer: Scorer, logits: Logits | None = None) -> Run:
    """The run with scores from its weights. Other views take it as their base, since a scorer stays on."""
    return RunView(run, View(scorer=scorer, logits=logits), run)


def at_epoch(run: Run, epoch: int | None) -> Run:
    """The run without what came after the epoch."""
    return run if epoch is None or not run.epochs or epoch >= run.epochs[-1] else viewed(run, until=epoch)


def at_site(run: Run, site: str | None) -> Run:
    """The run in which only this site's instances count. Without a site, the run itself."""
    return run if site is None else viewed(run, site=chosen_site(run, site))


def at_all_sites(run: Run) -> Run:
    return viewed(run, site=None, parties=None)


def with_note(run: Run, key: str, value: object) -> Run:
    """The run with this note in place of its own of that name. The file stays as it is."""
    earlier = json.loads(run.view.notes) if isinstance(run, RunView) else {}
    return viewed(run, notes=json.dumps(earlier | {key: value}))


def as_recorded(run: Run) -> Run:
    """The run without its `Extra` model."""
    return viewed(run, extra=None)


def with_only(run: Run, party: str) -> Run:
    """The run with just this party, so that no other is measured."""
    recorded = as_recorded(run)  # An `Extra` model would stay beside it.
    return viewed(recorded if party in recorded.parties else run, parties=frozenset([party]))


def own_models(run: Run) -> Run:
    """A run `at_site`, without the other sites' models. With no global model, those of no site stay."""
    parties = [run.party(name) for name in run.parties]
    if any(party.role is Role.GLOBAL for party in parties):
        kept = (party for party in parties if party.role is Role.GLOBAL or party.site == run.site)
    else:
        others = set(at_all_sites(run).site_names) - {run.site}
        kept = (party for party in parties if party.site not in others)
    return viewed(run, parties=frozenset(party.name for party in kept))


def chosen_site(run: Run, site: str) -> str:
    """Check a site that a user gave."""
    if "site" in run.split_columns:
        raise FedvisError(
            f"The runs of {run.name} split the instances among their sites differently.\n"
            "Choose a site in one run at a time, or set them side by side under Slices, by site."
        )
    if not run.site_names:
        raise FedvisError(
            f"{run.name} has no column site with names, to tell which instances are whose.\n"
            "In results that you import, name it with --site-column."
        )
    if (site := spelled_as(site, run.site_names)) not in run.site_names:
        known = listed(run.site_names, 20)
        raise FedvisError(f'{run.name} has no instances of the site "{site}". Its sites are {known}.')
    return site


class BorrowedEpoch(Epoch):
    """`origins` holds, for each party, the run that it is from and its name there."""

    def __init__(self, number: int, origins: Mapping[str, tuple[Run, str]]) -> None:
        self.number, self.origins, self.names = number, origins, list(origins)

    @cached_property
    def value_names(self) -> list[str]:  # type: ignore[override]
        if not any(run.value_names for run, _ in self.origins.values()):
            return []
        return list(dict.fromkeys(name for party in self.parties() for name in party.values))

    def read_layer(self, layer: str, names: Sequence[str], first: int, out: NDArray[np.float32]) -> None:
        rows = Span(first, first + out.shape[1])
        for position, name in enumerate(names):
            run, party = self.origins[name]
            out[position] = run._layer(self.number, layer, (party,), rows).values[0]

    def span(self, layer: str, name: str) -> Span | None:
        run, party = self.origins[name]
        return run._epoch(self.number).span(layer, party)

    def has_log_odds(self, name: str) -> bool:
        run, party = self.origins[name]
        return run._epoch(self.number).has_log_odds(party)

    def read_log_odds(self, name: str, out: NDArray[np.float32]) -> None:
        run, party = self.origins[name]
        run._read(self.number, lambda epoch: epoch.read_log_odds(party, out))

    def blob_size(self, blob: Blob, name: str) -> int:
        run, party = self.origins[name]
        return run._epoch(self.number).blob_size(blob, party)

    def read_blob(self, blob: Blob, name: str, start: int, stop: int) -> NDArray[np.uint8]:
        run, party = self.origins[name]
        return run._read(self.number, lambda epoch: epoch.read_blob(blob, party, start, stop))

    def borrowed_weights(self, name: str) -> Mapping[str, NDArray] | None:
        if name not in self.origins:
            return None
        run, party = self.origins[name]
        return run.weights(self.number, party)


def _packed_weights(run: Run, extra: Extra | None, epoch: int) -> NDArray[np.uint8]:
    assert extra and extra.weights
    return np.concatenate(pack(extra.weights(run, epoch), extra.name))


class _ViewEpoch(BorrowedEpoch):
    """An epoch of `run` with the parties of a view."""

    def __init__(self, number: int, run: Run, view: View, packed: Callable[[int], NDArray]) -> None:
        names = [name for name in run._epoch(number).names if view.parties is None or name in view.parties]
        super().__init__(number, {name: (run, name) for name in names})
        self._run, self._view, self._packed = run, view, packed
        self.main_global = run.main_global(number) if run.main_global(number) in self.origins else None
        if view.extra and view.extra.present(run, number):  # The main global model stays the last one.
            names.insert(names.index(self.main_global) if self.main_global else 0, view.extra.name)
            self.names = names

    def parties(self) -> list[Party]:
        logged, extra = self._run._logged(self.number), self._view.extra
        if extra and extra.name in self.names:
            logged[extra.name] = extra.party(self._run, self.number)
        parties = (logged[name] for name in self.names)
        return [replace(party, scored=True) if self._computes(party) else party for party in parties]

    def _computes(self, party: Party) -> bool:
        has_scorer = self._view.scorer or party.name not in self.origins
        return bool(has_scorer and party.has_weights and not party.scored)

    def _is_recorded(self, name: str) -> bool:
        return name in self.origins and self._run._member(self.number, name).scored

    def _is_stored(self, layer: str, name: str) -> bool:
        return self._is_recorded(name) if layer == SCORES else name in self.origins

    def read_layer(self, layer: str, names: Sequence[str], first: int, out: NDArray[np.float32]) -> None:
        rows = Span(first, first + out.shape[1])
        if rows.size < self._run.size and all(self._is_stored(layer, name) for name in names):
            out[...] = self._run._layer(self.number, layer, tuple(names), rows).values
            return
        for row, name in zip(out, names, strict=True):  # One at a time, so that no epoch is held twice.
            if self._is_stored(layer, name):
                super().read_layer(layer, [name], first, row[None])
            elif layer == SCORES:
                narrow(rows.cut(self._computed_scores(name, row.shape[1:]), 0), row)
            else:
                assert self._view.extra and self._view.extra.values
                row[...] = rows.cut(self._view.extra.values(self._run, self.number, layer), 0)

    def _computed_scores(self, name: str, axes: tuple[int, ...]) -> NDArray:
        run, scores = self._run, self._model(name)[0]()
        if scores.shape != (run.size, *axes):
            raise FedvisError(
                f"{run._place(self.number, name)}: the model gives scores of shape {scores.shape}, "
                f"but the run has {run.size:,} instances and {len(run.classes) or 'no'} classes."
            )
        return scores

    def span(self, layer: str, name: str) -> Span | None:
        return super().span(layer, name) if self._is_stored(layer, name) else None

    def has_log_odds(self, name: str) -> bool:
        view = self._view
        return super().has_log_odds(name) if self._is_recorded(name) else bool(view.extra or view.logits)

    def read_log_odds(self, name: str, out: NDArray[np.float32]) -> None:
        if self._is_recorded(name):
            super().read_log_odds(name, out)
        elif (logits := self._model(name)[1]()) is not None:
            self.read_layer(SCORES, [name], 0, out[None])
            out[...] = of_logits(logits, out)
        else:
            out.fill(np.nan)

    def _model(self, name: str) -> tuple[Callable[[], NDArray], Callable[[], NDArray | None]]:
        """What computes the scores, and what computes the logits, of a party that has none recorded."""
        view, at = self._view, (self._run, self.number)
        if view.extra:
            return partial(view.extra.scores, *at), partial(view.extra.logits, *at)
        assert view.scorer
        return partial(view.scorer, *at, name), partial(view.logits or (lambda *_: None), *at, name)

    def blob_size(self, blob: Blob, name: str) -> int:
        if name in self.origins:
            return super().blob_size(blob, name)
        return len(self._packed(self.number)) if blob is Blob.WEIGHTS else 0

    def read_blob(self, blob: Blob, name: str, start: int, stop: int) -> NDArray[np.uint8]:
        if name in self.origins:
            return super().read_blob(blob, name, start, stop)
        return self._packed(self.number)[start:stop].copy()


class RunView(Run):
    """`base` as a `View` shows it. Other sites' instances stay in place, and lose truth, values and site."""

    _own: NDArray[np.bool_] | None = None  # the instances of its site

    def __init__(self, base: Run, view: View, parent: Run) -> None:
        """`parent` is the view that this one was made from, which lives as long, with its cached results."""
        self.base, self.view, self._parent = base, view, parent
        self.until, self.site, extra = view.until, view.site, view.extra
        self._source = source = base if view.site is None else base._of_site(view.site)
        epochs = {n: epoch for n, epoch in source._epochs.items() if view.until is None or n <= view.until}
        if extra or view.scorer or view.parties is not None:
            packed = lru_cache(2)(partial(_packed_weights, source, extra))
            epochs = {number: _ViewEpoch(number, source, view, packed) for number in epochs}
        until = "" if view.until is None else f" up to epoch {view.until}"
        super().__init__(source._label + until, epochs, source._loaded)
        vars(self).update({name: getattr(source, name) for name in _INHERITED})
        self.name = source.name + until
        self.notes = {**source.notes, **json.loads(view.notes)}
        self.compared = {name: at_epoch(run, view.until) for name, run in source.compared.items()}
        if extra:
            self.parties.sort(key=lambda name: name == extra.name)  # The others keep their colours.
        if view.site is not None and source is base:
            self._own = base.column("site").values == base.site_names.index(view.site)
            self._sites = Column(self._own.astype(np.int32) - 1, (view.site,))
            self.name, self.labels = f"{self.name} at {view.site}", np.where(self._own, base.labels, -1)

    @property
    def abandoned(self) -> list[Run]:
        return self.base.abandoned

    @property
    def evaluated(self) -> int:
        return self._source.evaluated if self._own is None else int(np.count_nonzero(self._own))

    @cached_property
    def known(self) -> NDArray[np.bool_]:
        return self._source.known if self._own is None else self._source.known & self._own

    @cached_property
    def detailed(self) -> NDArray[np.bool_]:
        return self._source.detailed

    @cached_property
    def targets(self) -> NDArray[np.float64] | None:
        targets = self._source.targets
        return targets if targets is None or self._own is None else np.where(self._own, targets, np.nan)

    @cached_property
    def label_matrix(self) -> NDArray[np.int8] | None:
        matrix = self._source.label_matrix
        return matrix if matrix is None or self._own is None else np.where(self._own[:, None], matrix, -1)

    def _layer(
        self, epoch: int, layer: str, parties: tuple[str, ...] | None = None, rows: Span | None = None
    ) -> EpochScores:
        whole = super()._layer(epoch, layer, parties, rows)
        if layer == SCORES or self._own is None:
            return whole
        own = self._own if rows is None else self._own[rows.start : rows.stop]
        np.copyto(whole.values, np.nan, where=~own)
        return replace(whole, complete=whole.complete and bool(own.all()))

    def column(self, name: str) -> Column:
        return self._sites if name == "site" and self._own is not None else super().column(name)

    def refreshed(self) -> Run:
        base = self.base.refreshed()
        return self if base is self.base else RunView(base, self.view, base)

    def stamp(self, epoch: int) -> Hashable:
        self._epoch(epoch)  # A later one must not be answered from the whole run's cache.
        view, stamp = self.view, self._source.stamp(epoch)
        changes = view.site, view.parties, view.extra and view.extra.name, view.scorer and "computed"
        return stamp if changes == (None,) * 4 else (changes, stamp)

    def _check_size(self, place: str, size: int) -> None:
        computed = self.view.extra or self.view.scorer  # Such scores may be far larger than the file.
        (super()._check_size if computed else self._source._check_size)(place, size)

    def _weights(self, epoch: int, party: str) -> Mapping[str, NDArray[Any]]:
        is_own = isinstance(self._epoch(epoch), _ViewEpoch)
        return (super()._weights if is_own else self._source._weights)(epoch, party)

    def _read(self, epoch: int, action: Callable[[Epoch], T]) -> T:
        own = self._epoch(epoch)
        return action(own) if isinstance(own, _ViewEpoch) else self._source._read(epoch, action)
