"""Why the models score an instance as they do."""

from fedvis.panels import explaining as panels
from fedvis.panels.panel import Panel, Split, across, down
from fedvis.run import Run
from fedvis.view.explaining import MEASURED
from fedvis.view.state import ViewState

_NO_MODEL = panels.no_model("no-explanations", "Explain", "Why each party scores an instance as it does.")


def layout(run: Run, state: ViewState) -> Panel | Split:
    if panels.lacks_model(run):
        return _NO_MODEL
    top = across((3.3, panels.WHAT_IF), (5.2, panels.WHY), (4.1, panels.WHY_HISTORY))
    rest = across((3.3, panels.SCORE_HISTORY), (6.5, panels.MEAN), (2.8, panels.INVITATION))
    return down((1.08, top), (1, panels.ACCOUNTABILITY if MEASURED.of(state) else rest))
