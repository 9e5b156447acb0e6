"""The Audit tab: suspects, the evidence against them, and the parties' contributions."""

from fedvis.evaluation.cache import ask
from fedvis.features.audit.charts import FEATURE, PARTY, evidence_lines, replay_result, verdict_cards
from fedvis.features.audit.compute import audit
from fedvis.features.audit.evidence import UpdateEvidence, audited, evidence
from fedvis.features.audit.features import CHARTED
from fedvis.features.contributions.panels import CONTRIBUTION_HISTORY, CONTRIBUTIONS
from fedvis.features.contributions.replay import replay
from fedvis.features.federation.panels import CLASS_DISTRIBUTION
from fedvis.features.panel import Context, Drawing, Lane, Panel, Split, across, down, dropdown, show
from fedvis.features.performance.panels import party_order, performance_panel
from fedvis.plot.crowds import chosen_parties
from fedvis.run import Kind, Run
from fedvis.view.state import ViewState

_FEATURES = ("", *map(str, CHARTED))


def _suspects(view: Context) -> Drawing:
    state = view.state
    return show(
        verdict_cards, ask(audit), party=PARTY.of(state), dropped=state.dropped, threshold=state.threshold
    )


SUSPECTS = Panel(
    "suspects", "Suspects", "Judged across the epochs. A lead, not a proof.", _suspects, lane=Lane.WIDE
)


def _replay(view: Context) -> Drawing:
    return show(replay_result, ask(replay, view.state.epoch, view.state.dropped, view.state.chosen_threshold))


DROPPED = Panel(
    "dropped",
    "Dropped",
    "Replays this epoch's average; earlier epochs' harm stays.",
    _replay,
    lane=Lane.WIDE,
)


def _recorded_evidence(run: Run) -> UpdateEvidence:
    return evidence(audited(run))


def _evidence(view: Context) -> Drawing:
    state = view.state
    return show(
        evidence_lines,
        ask(audit),
        ask(_recorded_evidence),
        party_order(view.run, state.with_parties(())),  # The audit judges hidden parties too.
        chosen=chosen_parties(state),
        party=PARTY.of(state),
        feature=FEATURE.of(state),
        epoch=state.epoch,
    )


EVIDENCE = Panel(
    "evidence",
    "Evidence",
    "Each party against the model that it started from.",
    _evidence,
    lambda run, state: [
        dropdown(FEATURE, state, _FEATURES, label=lambda feature: feature or "the most telling")
    ],
    Lane.WIDE,
)


def layout(run: Run, state: ViewState) -> Split:
    replays = down((1, CONTRIBUTIONS), (1, CONTRIBUTION_HISTORY)) if run.has_model else CONTRIBUTIONS
    below = (150, DROPPED) if state.dropped else (1, CLASS_DISTRIBUTION)
    alone = run.kind is Kind.REGRESSION and not state.dropped
    return across(
        (1, SUSPECTS if alone else down((1.7, SUSPECTS), below)),
        (1.05, down((1, EVIDENCE), (1, performance_panel(run, state)))),
        (1.15 if run.has_model else 0.5, replays),
    )
