"""Opening and saving files from the window, off the frame thread."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fedvis.errors import FedvisError
from fedvis.files import spare_inputs
from fedvis.importers.options import Options
from fedvis.importers.sources import Source
from fedvis.run import Run, is_run_file
from fedvis.sample import sample_path
from fedvis.session.session import Session, Slot
from fedvis.session.workers import Job, Mailbox, Worker, in_words
from fedvis.ui.dialogs import Dialogs
from fedvis.view.state import ViewState

_LINGER = 5  # seconds that a result stays on screen


class Errands:
    def __init__(
        self, dialogs: Dialogs, mailbox: Mailbox, opened: Callable[[Run], None], source: Source | None
    ) -> None:
        self.job: Job | None = None
        self._dialogs, self._opened, self._source = dialogs, opened, source
        self._worker = Worker("errands", mailbox)
        self._said = "", False, 0.0

    @property
    def notice(self) -> tuple[str, bool]:
        """What to tell the user, and whether it is trouble."""
        text, trouble, until = self._said
        if self.job:
            return text + (
                f" {self.job.progress[0]}: {self.job.progress[1]:.0%}" if self.job.progress else ""
            ), False
        return (text, trouble) if time.monotonic() < until else ("", False)

    def say(self, text: str, trouble: bool) -> None:
        self._said = text, trouble, time.monotonic() + _LINGER * (1 + 2 * trouble)

    def close(self) -> None:
        self._worker.close()
        self._worker.join(5)

    def _start(
        self,
        doing: str,
        work: Callable[[], Any],
        then: Callable[[Any], str],
        failed: Callable[[Exception], bool] = lambda _: False,
    ) -> None:
        def done(result: Any) -> None:
            self.job, trouble = None if self.job is job else self.job, isinstance(result, Exception)
            text = ("" if failed(result) else in_words(result)) if trouble else then(result)
            self.say(text, trouble)

        self.job = job = Job(work, done)
        self._said = f"{doing}…", False, 0
        self._worker.submit({job: job})

    def menu(self, session: Session | None) -> dict[str, Callable[[], None]]:
        entries: dict[str, Callable[[], None]] = {"Open…": self.browse, "Open the sample": self.open_sample}
        if session is None:
            return entries

        return entries | {
            "Save the view…": partial(self.save_view, session),
            "Open a view…": partial(self._open_view, session),
            "Export the selection…": partial(self.export, session),
            "Write a report…": partial(self._report, session),
        }

    def mapping_of(self, run: Run) -> Callable[[], None] | None:
        """What shows an imported run's mapping, and lets the user correct it."""
        if self._source and run.path not in self._source.paths and "mapping" in run.notes:
            return partial(self._correct, self._source, run.notes["mapping"], False)
        return None

    def browse(self) -> None:
        self._dialogs.pick(
            "Open a run, or a file or folder of results", Path.cwd(), lambda path: self.open(Source((path,)))
        )

    def open_sample(self) -> None:
        self.open(Source((sample_path(),)))

    def open(self, source: Source) -> None:
        def opened(run: Run) -> str:
            self._source = source
            self._opened(run)
            return "" if run.path in source.paths else "\n".join(run.notes.get("mapping", ()))

        def failed(error: Exception) -> bool:
            path = source.paths[0]
            if correctable := isinstance(error, FedvisError) and path.exists() and not is_run_file(path):
                self._correct(source, str(error).splitlines(), True)
            return correctable

        self._start(f"Opening {source.paths[0].name}", source.open, opened, failed)

    def _correct(self, source: Source, lines: list[str], trouble: bool) -> None:
        def again(options: Options) -> None:
            self.open(replace(source, options=options))

        self._dialogs.mapping(lines, source.options, trouble, again)

    def _save(self, title: str, session: Session, ending: str, write: Callable[[Path], None]) -> None:
        def save(path: Path) -> None:
            spare_inputs(path, session.run.sources)
            write(path)

        def chosen(path: Path) -> None:
            self._start(f"Saving {path.name}", partial(save, path), lambda _: f"Saved {path}")

        self._dialogs.pick(title, Path(Path(session.run.name).stem + ending), chosen, saving=True)

    def save_view(self, session: Session) -> None:
        from fedvis.view.saved import save_view

        self._save(
            "Save the view, for fedvis open --view", session, "-view.json", partial(save_view, session.state)
        )

    def _open_view(self, session: Session) -> None:
        from fedvis.panels.saved import load_any_view

        def adopt(view: ViewState) -> str:
            session.apply(lambda _: view)
            return ""

        def chosen(path: Path) -> None:
            self._start("Opening the view", partial(load_any_view, path, session.run), adopt)

        self._dialogs.pick("Open a saved view", Path.cwd(), chosen)

    def export(self, session: Session) -> None:
        def write(path: Path, run: Run = session.run, state: ViewState = session.state) -> None:
            from fedvis.report.export import export_instances

            export_instances(run, state, path)

        self._save("Export the selection, as .csv or .parquet", session, "-selection.csv", write)

    def _report(self, session: Session) -> None:
        def write(path: Path, run: Run = session.run, state: ViewState = session.state) -> None:
            from fedvis.report.page import write_report

            write_report(run, state, path)

        self._save("Write a report, which holds no raw instance", session, "-report.html", write)

    def save_chart(self, session: Session, slot: Slot) -> None:
        def write(path: Path, run: Run = session.run, state: ViewState = session.state) -> None:
            from fedvis.report.figures import save_panel

            save_panel(slot.panel, run, state, path, slot.width, slot.height)

        self._save("Save the chart, as .png, .svg or .pdf", session, f"-{slot.panel.name}.png", write)
