"""Record what was loaded as a run, with the plan and the report in its notes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from fedvis.errors import FedvisError
from fedvis.importers.arrays import class_spellings
from fedvis.importers.loading.classes import ClassEncoder
from fedvis.importers.loading.join import InstanceIndex
from fedvis.importers.loading.metrics import PartyLog
from fedvis.importers.loading.numbers import LoadedNumbers
from fedvis.importers.loading.scores import ScoreArray, ScoreScale
from fedvis.importers.loading.sites import SiteLayout
from fedvis.importers.names import vocabulary as v
from fedvis.importers.names.selectors import join_names, split_names
from fedvis.importers.names.slots import Slot
from fedvis.importers.options import EVERY_PARTY, NONE, Options
from fedvis.importers.report import ImportReport
from fedvis.importers.values import Values, as_text, equal
from fedvis.kernels.threads import prefetched
from fedvis.progress import steps
from fedvis.run import Column, Recorder, Role
from fedvis.words import counted, listed

_LONGEST_PADDED_ID = 100  # characters


@dataclass(frozen=True)
class LoadedScores:
    scores: list[ScoreArray]
    instances: InstanceIndex
    classes: ClassEncoder
    labels: Values  # (instances,), NaN where unknown

    def values(self, score: ScoreArray) -> Values:
        return self.classes.scores(score, self.instances, self.labels)

    def truth(self) -> dict[str, Any]:
        """Give the arguments of `Recorder` that state the task and the truth."""
        return {"labels": np.nan_to_num(self.labels, nan=-1).astype(np.int16), "classes": self.classes.names}

    def outputs(self, score: ScoreArray) -> dict[str, Any]:
        """Give the arguments of `Recorder.log_epoch` for one party."""
        return {
            "logits" if score.scale is ScoreScale.LOGITS else "scores": self.values(score),
            "hard": score.is_hard,
        }

    def describe(self, report: ImportReport) -> None:
        _report_scores(self, report)

    def predictions(self, score: ScoreArray) -> Values:
        """Give the class that the scores make likeliest for each instance, NaN where there are none."""
        values = self.values(score)
        if values.ndim > 1:
            return np.where(np.isnan(values[:, 0]), np.nan, values.argmax(axis=1))
        return np.where(np.isnan(values), np.nan, values >= (0 if score.scale is ScoreScale.LOGITS else 0.5))


Loaded = LoadedScores | LoadedNumbers
Measured = Mapping[str, list[ScoreArray]]  # by the name of the value


def party_roles(
    slots: Iterable[Slot], stated: Mapping[str, Role], plan: Options, report: ImportReport
) -> dict[str, Role]:
    """Give each party its role, and report the epochs and parties."""
    epochs, parties = (list(dict.fromkeys(keys)) for keys in zip(*slots, strict=True))
    roles = {
        p: Role.STANDALONE if stated.get(p) is Role.STANDALONE or v.is_standalone(p) else Role.LOCAL
        for p in parties
    }
    roles |= {p: Role.PERSONAL for p in parties if stated.get(p) is Role.PERSONAL or v.personal_site(p)}
    wanted = "global" if plan.global_party == EVERY_PARTY else plan.global_party
    global_parties = [] if wanted == NONE else [wanted] if wanted and wanted in roles else split_names(wanted)
    for name in global_parties:
        if name not in roles:
            raise FedvisError(f'--global-party: there is no party "{name}". There are: {listed(roles, 20)}.')
    shown = (
        listed(sorted(epochs), 8)
        if len(epochs) <= 8
        else f"{min(epochs)} to {max(epochs)}, {len(epochs):,} in all"
    )
    is_unnamed = epochs == [1] and not report.notes["epoch"]
    report.notes["epoch"].insert(0, "none is named, so all is epoch 1" if is_unnamed else shown)
    report.notes["party"].insert(0, listed(roles))
    report.note("global model", listed(global_parties) or NONE)
    return roles | dict.fromkeys(global_parties, Role.GLOBAL)


def party_sites(roles: Mapping[str, Role]) -> dict[str, str]:
    """Give each personal model the site in its name, and so too a standalone model of such a site."""
    sites = {p: site for p, role in roles.items() if role is Role.PERSONAL and (site := v.personal_site(p))}
    by_words = {frozenset({*v.tokens(site), "standalone"}): site for site in sites.values()}
    return sites | {p: site for p in roles if (site := by_words.get(frozenset(v.tokens(p))))}


def import_notes(plan: Options, report: ImportReport) -> dict[str, Any]:
    return {"mapping": report.lines(), "import_plan": plan.stated(), "left_out": report.left_out}


def check_size(scores: list[ScoreArray], instances: InstanceIndex) -> None:
    """A run has room for every party's score of every instance, however few of them the source holds."""
    needed = sum(instances.size * math.prod(score.array.shape[1:]) for score in scores)
    given = sum(math.prod(score.array.shape) for score in scores)
    if needed > max(2**31, 50 * given):
        raise FedvisError(
            f"Its {given:,} scores would take {needed * 4e-9:,.0f} GB as a run of {instances.size:,} "
            "instances.\nIf the ids are not those of instances, name the right ones with --id-column."
        )


def silent_recorder(target: Path, **arguments: Any) -> Recorder:
    """Make a recorder that does not forecast the run's size, since an import has no epochs still to come."""
    recorder = Recorder(target, **arguments)
    recorder._session.forecast.silence()
    return recorder


def write_run(
    target: Path,
    loaded: Loaded | None,
    measured: Measured,
    logs: dict[Slot, PartyLog],
    attributes: dict[str, Any],
    roles: dict[str, Role],
    layout: SiteLayout,
    notes: dict[str, Any],
) -> None:
    scores = {score.slot: score for score in loaded.scores} if loaded else {}
    values: dict[Slot, dict[str, ScoreArray]] = defaultdict(dict)
    for name, placed in measured.items():
        for each in placed:
            values[each.slot][name] = each
    parties_of = defaultdict(list)
    # The last global model of an epoch is its main one, which must not be one without scores.
    with_global = {epoch for epoch, party in layout.sources if roles[party] is Role.GLOBAL}
    early = {
        (e, p) for e, p in logs.keys() - layout.sources.keys() if e in with_global and roles[p] is Role.GLOBAL
    }
    for epoch, party in sorted(layout.sources | logs, key=lambda slot: (slot[0], slot not in early)):
        parties_of[epoch].append(party)
    if loaded:
        columns = _columns(loaded.instances, attributes["columns"], layout.column)
        attributes = attributes | loaded.truth() | {"columns": columns}
        if not (loaded.scores or attributes["columns"]):  # Nothing else says how many instances there are.
            attributes["ids"] = np.arange(loaded.instances.size)

    def read(slot: Slot) -> dict[str, Any]:
        if not loaded:
            return {}
        own = {name: value_array(loaded.instances, each) for name, each in values.get(slot, {}).items()}
        return (loaded.outputs(scores[slot]) if slot in scores else {}) | ({"values": own} if own else {})

    def results(slot: Slot) -> dict[str, Any]:
        return layout.outputs(slot[1], list(map(read, layout.sources.get(slot, ()))))

    sites = party_sites(roles) | layout.owners([p for p in roles if roles[p] is not Role.GLOBAL])
    slots = [(epoch, party) for epoch, parties in parties_of.items() for party in parties]
    ready = prefetched(results, slots, threads=2)  # More would hold more scores, and wait for the recorder.
    with silent_recorder(target, notes=notes, **attributes) as recorder, closing(ready):
        for epoch, parties in steps(parties_of.items(), "Writing the run"):
            logged = [logs.get((epoch, party), PartyLog()) for party in parties]
            outputs = list(islice(ready, len(parties)))
            lists: dict[str, Any] = {key: [each.get(key) for each in outputs] for key in set(chain(*outputs))}
            recorder.log_epoch(
                epoch,
                parties,
                **lists,
                roles=[roles[party] for party in parties],
                sites=[sites.get(party) for party in parties],
                weights=[{name: a.load() for name, a in log.weights.items()} or None for log in logged],
                examples=[log.examples for log in logged],
                metrics=[log.metrics or None for log in logged],
            )


def value_array(instances: InstanceIndex, placed: ScoreArray) -> Values:
    if placed.array.ndim > 1 or instances.rows_of(placed.array) is None:
        raise FedvisError(f"{placed.array} is not one value for each instance. Check --value-columns.")
    return instances.spread(placed.array, placed.array.load().astype(np.float64))


def _report_scores(loaded: LoadedScores, report: ImportReport) -> None:
    instances, names = loaded.instances, loaded.classes.names
    report.notes["instances"].insert(0, f"{instances.size:,}, {instances.method}")
    if max(len(score.array) for score in loaded.scores) > instances.size:
        report.note("instances", "a row that repeats another counts once")
    report.note("label", listed(array.name for array in instances.labels) or NONE)
    report.note("label", f"classes {listed(names)}")
    for array in instances.labels[:1]:
        if len(class_spellings([array])) < len(array.distinct):
            report.note("label", "spellings that differ only in letter case are one class")
    if unknown := np.count_nonzero(np.isnan(loaded.labels)):
        report.note("label", f"{unknown:,} unknown")
    for scale in dict.fromkeys(score.scale for score in loaded.scores):
        what = "predicted classes" if scale is ScoreScale.CLASSES else scale
        report.note(
            "score", f"{what} in {listed((s.array.name for s in loaded.scores if s.scale is scale), 3)}"
        )
    if len(names) == 2:
        report.note("positive class", names[1])
    _report_disagreement(loaded, report)


def _report_disagreement(loaded: LoadedScores, report: ImportReport) -> None:
    """Tell where a source's own predicted classes are not those that its scores give."""
    differing: dict[str, Values] = defaultdict(lambda: np.zeros(loaded.instances.size, bool))
    names = []  # by which --score-columns finds the predicted classes
    for score in loaded.scores:
        if (hard := score.predicted) and loaded.instances.rows_of(hard) is not None:
            names.append(next((p for p in hard.path[::-1] if p not in score.array.path), hard.name))
            try:
                theirs = loaded.predictions(ScoreArray(hard, *score.slot, ScoreScale.CLASSES))
            except FedvisError:  # What is left out need not be sound.
                continue
            differing[score.party] |= np.abs(loaded.predictions(score) - theirs) > 0
    if counts := [
        f"{counted(int(rows.sum()), 'instance')} of {p}" for p, rows in differing.items() if rows.any()
    ]:
        rule = (
            "the first class with the highest score"
            if len(loaded.classes.names) > 2
            else "positive from 0.5 up"
        )
        report.note(
            "predictions",
            f"{listed(names, 3)} and the scores disagree on {listed(counts, 12)}, as fedvis predicts {rule}. "
            f"To use your predictions instead, add {Options(score_columns=join_names(dict.fromkeys(names)))}",
        )


def _columns(instances: InstanceIndex, read: dict[str, Column], sites: Column | None) -> dict[str, Column]:
    """Add the ids, unless they only count the rows, and the sites."""
    columns = {}
    ids = instances.ids
    if ids is not None and not equal(ids, np.arange(len(ids))) and "\0" not in as_text(ids[0]):
        columns["id"] = id_categories(ids) if ids.dtype == object else Column(ids)
    if sites and "site" in read and not equal(read["site"].as_categorical().values, sites.values):
        columns["original site"] = read["site"]
    return columns | read | ({"site": sites} if sites else {})


def id_categories(ids: Values) -> Column:
    """Give what `Column.categorical` gives. Distinct ids in ASCII sort as bytes, and need no hashing."""
    texts = ids.tolist()
    if all(map(str.isascii, texts)) and (width := max(map(len, texts))) <= _LONGEST_PADDED_ID:
        padded = ids.astype(f"S{width}")
        order = np.argsort(padded)
        padded = padded[order]
        if padded[0] and (padded[1:] != padded[:-1]).all():
            codes = np.empty(len(ids), np.int32)
            codes[order] = np.arange(len(ids))
            return Column(codes, tuple(map(bytes.decode, padded.tolist())))
    return Column.categorical([texts])
