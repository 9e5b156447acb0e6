"""The Explain tab: what-if scores, attributions and their accountability."""

from dataclasses import replace

from fedvis.evaluation.cache import Query, ask, cached
from fedvis.features.explain import charts
from fedvis.features.explain.accountability import Across, accountability_table
from fedvis.features.explain.attribution import AttributionMethod, InputKind
from fedvis.features.explain.compute import Explanation, explain, explain_mean
from fedvis.features.explain.inputs import input_kind
from fedvis.features.explain.models import PartyChoice, lead_party
from fedvis.features.explain.strata import strata
from fedvis.features.explain.what_if import default_instance, most_disputed, what_if
from fedvis.features.panel import (
    Button,
    Context,
    Control,
    Drawing,
    Dropdown,
    Lane,
    Number,
    Panel,
    Split,
    TextBox,
    across,
    ask_after,
    chosen,
    down,
    dropdown,
    into,
    say,
    show,
)
from fedvis.features.parties.panels import party_choice
from fedvis.inference.runs import lack_of_model
from fedvis.run import Run
from fedvis.view.explaining import MEASURED, UNCHOSEN, Case, Explainer, case_of, many_selected, with_edit
from fedvis.view.selection import Selection
from fedvis.view.state import FOLLOWED, Action, Setting, ViewState, change

METHOD = Setting("explainer", AttributionMethod.SAMPLING_SHAP.value)
SAMPLES = Setting("explainer samples", 2048)
_SAMPLES = (256, 512, 1024, 2048, 4096, 8192, 16384)
_METHODS = [method.value for method in charts.METHOD_LABELS]
_MEAN_DIVISOR = 8  # A mean takes fewer samples an instance, since their noise averages out.


def explainer(state: ViewState) -> Explainer:
    return Explainer(chosen(METHOD, state, _METHODS), chosen(SAMPLES, state, _SAMPLES))


def explained_party(run: Run, state: ViewState) -> str:
    """Give the followed party. By default it is one with weights, as for `fedvis explain`."""
    wanted = FOLLOWED.of(state)
    return wanted if wanted in run.parties else lead_party(run, state.epoch)


def explained_choice(run: Run, state: ViewState) -> Dropdown:
    return party_choice(explained_party(run, state), tuple(run.parties))


def lacks_model(run: Run) -> str | None:
    if lack := lack_of_model(run):
        return lack
    if not run.size:
        return "This run has no instances. Record some with Recorder(..., labels=y, features=X)."
    return None if run.epochs else "This run has no epochs yet."


def no_model(name: str, title: str, hint: str) -> Panel:
    return Panel(name, title, hint, lambda view: say(lacks_model(view.run) or ""))


@cached
def _default_instance(run: Run, among: Selection | None) -> int:
    return most_disputed(run, run.epochs[-1], None, among, None) if among else default_instance(run)


def _resolved(run: Run, case: Case, among: Selection | None) -> Case:
    return replace(case, instance=_default_instance(run, among)) if case.instance == UNCHOSEN else case


def chosen_case(state: ViewState, edited: bool = True) -> Query[Case]:
    """Give the case as a query, since finding the default instance is too slow for the frame thread."""
    case = case_of(state)
    return ask(_resolved, case if edited else Case(case.instance), many_selected(state))


def instance_number(run: Run, state: ViewState) -> Number:
    shown = _default_instance.peek(run, many_selected(state)) if state.instance is None else state.instance
    name = "go to" if shown is None else "instance"
    return Number(name, shown or 0, 0, run.size - 1, into("instance"), "As --instance takes it")


def _what_if(view: Context) -> Drawing:
    state = view.state
    query = ask_after(what_if, chosen_case(state), state.epoch, state.lineup, state.positive)
    return show(charts.score_bars, query)


def _go_to_disputed(
    run: Run, epoch: int, positive: int | None, selection: Selection | None, after: Case
) -> Action:
    return change(instance=most_disputed(run, epoch, positive, selection, after.instance))


def _what_if_controls(run: Run, state: ViewState) -> list[Control]:
    case = case_of(state)
    among = state.epoch, state.positive, many_selected(state)
    disputed = ask_after(_go_to_disputed, *among, chosen_case(state, edited=False))
    tip = "Go through the selection by the spread of the parties' scores."
    controls: list[Control] = [instance_number(run, state), Button("Next disputed", disputed, tip=tip)]
    if run.encoding or not (run.has_text or run.has_images or input_kind.peek(run) is InputKind.IMAGE):
        hint = "Type a text, such as a domain" if run.encoding else "Edit features: name=value, name=value"
        controls.append(TextBox(hint, case.edit, with_edit, 280))
    return controls


WHAT_IF = Panel(
    "what-if", "What if", "Scored live. A tick is the score before an edit.", _what_if, _what_if_controls
)


def _score_history(view: Context) -> Drawing:
    state = view.state
    query = ask_after(what_if, chosen_case(state), None, state.lineup, state.positive)
    return show(charts.score_lines, query, epoch=state.epoch)


SCORE_HISTORY = Panel(
    "what-if-epochs",
    "Its score by epoch",
    "A line for each party. Click to choose the epoch.",
    _score_history,
    lane=Lane.WIDE,
)


def _why(view: Context) -> Drawing:
    state = view.state
    query = ask_after(
        explain, chosen_case(state), state.epoch, state.lineup, explainer(state), state.positive
    )
    return show(charts.attribution_map, query)


def _explainer_controls(run: Run, state: ViewState) -> list[Control]:
    return [
        dropdown(METHOD, state, _METHODS, "For all panels here", charts.METHOD_LABELS.__getitem__),
        dropdown(SAMPLES, state, _SAMPLES, "More samples give less noise", "{:,} samples".format),
    ]


WHY = Panel(
    "why",
    "Why",
    "Blue raises the score, orange lowers it. Click to follow a party.",
    _why,
    _explainer_controls,
    Lane.SLOW,
)


def _why_history(view: Context) -> Drawing:
    state, party = view.state, explained_party(view.run, view.state)
    query = ask_after(explain, chosen_case(state), None, (party,), explainer(state), state.positive)
    return show(charts.attribution_map, query, by_epoch=True, epoch=state.epoch)


WHY_HISTORY = Panel(
    "why-epochs",
    "Why, by epoch",
    "How one party's reasons change. Click to choose the epoch.",
    _why_history,
    lambda run, state: [explained_choice(run, state)],
    Lane.SLOW,
)


def _mean_of_class(
    run: Run,
    case: Case,
    whole: Selection | None,
    epoch: int,
    parties: PartyChoice,
    explainer: Explainer,
    positive: int | None,
) -> Explanation:
    """Explain the instance's whole stratum on average, since over all instances Shapley values cancel."""
    stratum = int(strata(run).own[min(case.instance, run.size - 1)])
    if run.label_matrix is not None and stratum >= 0:
        stratum = positive = stratum if positive is None else positive
    selection = strata(run).selections[stratum].within(whole) if stratum >= 0 else whole
    return explain_mean(run, selection, epoch, parties, explainer, positive)


def _mean(view: Context) -> Drawing:
    state = view.state
    thrifty = replace(explainer(state), samples=explainer(state).samples // _MEAN_DIVISOR)
    how = state.epoch, state.lineup, thrifty, state.positive
    if (selection := many_selected(state)) != state.whole:
        return show(charts.attribution_map, ask(explain_mean, selection, *how))
    case = chosen_case(state, edited=False)
    return show(charts.attribution_map, ask_after(_mean_of_class, case, state.whole, *how))


MEAN = Panel(
    "why-mean",
    "Why, on average",
    "Over the selection, such as a cluster; with none, over instances of a like truth.",
    _mean,
    lane=Lane.SLOW,
)


def _across(state: ViewState) -> Across:
    return Across(chosen(MEASURED, state, list(charts.ACROSS_LABELS)))


def _accountability(view: Context) -> Drawing:
    run, state, across = view.run, view.state, _across(view.state)
    parties = state.lineup if across == Across.PARTIES else (explained_party(run, state),)
    epoch = run.epochs[-1] if across == Across.EPOCHS else state.epoch
    sampling = Explainer(samples=explainer(state).samples)
    query = ask(accountability_table, across, epoch, parties, sampling, state.positive)
    return show(charts.accountability_charts, query, epoch=state.epoch)


def _accountability_controls(run: Run, state: ViewState) -> list[Control]:
    party = [] if _across(state) == Across.PARTIES else [explained_choice(run, state)]
    ways = dropdown(MEASURED, state, list(charts.ACROSS_LABELS), label=charts.ACROSS_LABELS.__getitem__)
    return [*party, ways, Button("Close", MEASURED.to(""))]


_PROMPT = Panel(
    "measure",
    "Accountability",
    "How far the explanations can be relied on.",
    lambda _: show(charts.accountability_prompt),
)
ACCOUNTABILITY = replace(
    _PROMPT, name="accountability", draw=_accountability, controls=_accountability_controls, lane=Lane.SLOW
)


_NO_MODEL = no_model("no-explanations", "Explain", "Why each party scores an instance as it does.")


def layout(run: Run, state: ViewState) -> Panel | Split:
    if lacks_model(run):
        return _NO_MODEL
    top = across((3.3, WHAT_IF), (5.2, WHY), (4.1, WHY_HISTORY))
    rest = across((3.3, SCORE_HISTORY), (6.5, MEAN), (2.8, _PROMPT))
    return down((1.08, top), (1, ACCOUNTABILITY if MEASURED.of(state) else rest))
