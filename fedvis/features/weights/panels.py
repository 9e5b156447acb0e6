"""The Weights tab: how the weights change, beside how the models perform."""

from functools import partial

from fedvis.evaluation.cache import ask
from fedvis.features.panel import (
    Button,
    Context,
    Control,
    Drawing,
    Lane,
    Panel,
    Split,
    across,
    chosen,
    down,
    dropdown,
    show,
)
from fedvis.features.performance.panels import party_order, performance_panel
from fedvis.features.weights import charts, compute
from fedvis.features.weights.tsne import output_maps, update_maps
from fedvis.plot.crowds import chosen_parties
from fedvis.run import Run
from fedvis.view.state import Setting, ViewState

MEASURE = Setting("update measure", str(compute.UpdateMeasure.SIZE))
FORM = Setting("layer form", "maps")
EMBEDDED = Setting("embedded", "outputs")
PERPLEXITY = Setting("perplexity", 100)

_MEASURES, _FORMS = tuple(map(str, compute.UpdateMeasure)), ("maps", "lines")
_EMBEDDED, _PERPLEXITIES = ("outputs", "updates"), (100, 30, 10)


def _history(view: Context) -> Drawing:
    state = view.state
    history = ask(
        compute.update_history,
        compute.UpdateMeasure(chosen(MEASURE, state, _MEASURES)),
        charts.LAYER.of(state),
    )
    return show(
        charts.update_lines,
        history,
        party_order(view.run, state),
        epoch=state.epoch,
        chosen=chosen_parties(state),
    )


def _layers(view: Context) -> Drawing:
    state = view.state
    query = ask(compute.updates, state.epoch)
    return show(charts.layer_sizes, query, party_order(view.run, state), layer=charts.LAYER.of(state))


def _similarity(view: Context) -> Drawing:
    return show(
        charts.similarity_matrix, ask(compute.updates, view.state.epoch), party_order(view.run, view.state)
    )


UPDATES = Panel(
    "updates",
    "Updates",
    "Weights less those the party started from, without buffers.",
    _history,
    lambda run, state: [dropdown(MEASURE, state, _MEASURES)],
    Lane.WIDE,
)
LAYERS = Panel(
    "layers",
    "Layers",
    "How far each layer moved. Click a row to see it below.",
    _layers,
    lambda run, state: [
        Button("All layers", partial(charts.with_layer, "") if charts.LAYER.of(state) else None)
    ],
    Lane.WIDE,
)
SIMILARITY = Panel(
    "similarity",
    "Similarity",
    "The cosine between updates: blue agrees, orange opposes.",
    _similarity,
    lane=Lane.WIDE,
)


def _zoom(state: ViewState) -> tuple[float, float]:
    return (charts.ZOOM_FROM.of(state), charts.ZOOM_TO.of(state)) if FORM.of(state) == "lines" else (0, 1)


def _layer(view: Context) -> Drawing:
    state = view.state
    query = ask(compute.layer_update, state.epoch, charts.LAYER.of(state), _zoom(state))
    if FORM.of(state) == "lines":
        return show(charts.layer_lines, query, party_order(view.run, state), chosen=chosen_parties(state))
    return show(charts.layer_maps, query, party_order(view.run, state))


def _layer_controls(run: Run, state: ViewState) -> list[Control]:
    out = [Button("Zoom out", charts.zoomed(0.0, 1.0))] if _zoom(state) != (0, 1) else []
    return [*out, dropdown(FORM, state, _FORMS)]


LAYER_UPDATE = Panel(
    "layer-update",
    "One layer",
    "One scale for all. Where values share a pixel, the extreme shows.",
    _layer,
    _layer_controls,
    Lane.WIDE,
)


def _diversity(view: Context) -> Drawing:
    state, perplexity = view.state, chosen(PERPLEXITY, view.state, _PERPLEXITIES)
    order, runs = party_order(view.run, state), len(view.run.compared)
    if EMBEDDED.of(state) == "updates" or not view.run.size:
        return show(charts.embedding_maps, ask(update_maps, perplexity), order, epoch=state.epoch, runs=runs)
    return show(
        charts.embedding_maps, ask(output_maps, state.epoch, perplexity), order, epoch=None, runs=runs
    )


def _diversity_controls(run: Run, state: ViewState) -> list[Control]:
    tip = "Low shows local structure, high the whole"
    return [
        dropdown(EMBEDDED, state, _EMBEDDED if run.size else _EMBEDDED[1:], "What a point stands for"),
        dropdown(PERPLEXITY, state, _PERPLEXITIES, tip, "perplexity {}".format),
    ]


DIVERSITY = Panel(
    "diversity",
    "Diversity",
    "t-SNE. Parties that keep apart are diverse, and easier to identify.",
    _diversity,
    _diversity_controls,
    Lane.SLOW,
)


def layout(run: Run, state: ViewState) -> Split:
    history = down((1, performance_panel(run, state)), (1, UPDATES))
    if not compute.update_epochs(run):
        return across((1, history), (1, DIVERSITY))
    return across(
        (1, history),
        (1.05, down((1, LAYERS), (1, LAYER_UPDATE))),
        (1.05, down((1, SIMILARITY), (1, DIVERSITY))),
    )
