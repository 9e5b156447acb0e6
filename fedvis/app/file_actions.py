"""Opening and saving files, off the frame thread."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedvis.app.file_dialogs import TABLE_FORMATS, FilePicker, figure_form, import_form, readings_dialog
from fedvis.app.session import PanelSlot
from fedvis.app.workers import BackgroundJob, Worker, error_message
from fedvis.errors import FedvisError
from fedvis.importers.options import AmbiguousSource, Options, Plan
from fedvis.importers.sources import RunSource, plan_of
from fedvis.plot.paper import FigureOptions
from fedvis.run import Run, is_run_file
from fedvis.sample import sample_path
from fedvis.view.state import Member, ViewState

if TYPE_CHECKING:
    from fedvis.app.application import Application

InitialView = Callable[[Run], ViewState]


class FileActions:
    """These act on this machine's disk. With a `root`, the picker stays within that folder."""

    def __init__(self, app: Application, source: RunSource | None, root: Path | None = None) -> None:
        self.job: BackgroundJob | None = None
        self.source = source  # of the run that is open
        self._app, self._root = app, root
        self._worker = Worker("files", app.mailbox)
        self._activity = ""
        self._figure = FigureOptions()  # as last chosen, since a paper's figures should look alike

    @property
    def status(self) -> str:
        """The work that is under way, in words; empty if there is none."""
        if not self.job:
            return ""
        progress = self.job.progress
        return f"{self._activity}… {progress[0]}: {progress[1]:.0%}" if progress else f"{self._activity}…"

    def close(self) -> None:
        self._worker.close()
        self._worker.join(5)

    def _start(
        self,
        activity: str,
        work: Callable[[], Any],
        on_result: Callable[[Any], None],
        on_error: Callable[[Exception], None] | None = None,
    ) -> None:
        def on_done(result: Any) -> None:
            if self.job is job:
                self.job = None
            ((on_error or self._warn) if isinstance(result, Exception) else on_result)(result)

        self.job = job = BackgroundJob(work, on_done)
        self._activity = activity
        self._app.notify("")
        self._worker.submit({job: job})

    def _warn(self, error: Exception) -> None:
        self._app.notify(error_message(error), warning=True)

    def browse(self) -> None:
        title = "Open a run, or a file or folder of results"
        start = self._root or Path.cwd()
        FilePicker(title, start, lambda path: self.open(RunSource((path,))), root=self._root).show(self._app)

    def open_sample(self, name: str) -> None:
        self._app.dialog = None
        self.open(RunSource((sample_path(name),)))

    def open(self, source: RunSource, view: InitialView | None = None) -> None:
        def on_result(run: Run) -> None:
            self.source, state = source, None
            if run.path not in source.paths:
                self._app.notify("\n".join(run.mapping))
            try:
                state = view(run) if view else None
            except (FedvisError, OSError) as error:
                self._warn(error)
            self._app.show(run, state)

        def on_error(error: Exception) -> None:
            path = source.paths[0]
            if isinstance(error, FedvisError) and path.exists() and not is_run_file(path):
                self.ask_about(source, error, view)
            else:
                self._warn(error)

        self._start(f"Opening {source.paths[0].name}", partial(self._read, source), on_result, on_error)

    def _read(self, source: RunSource) -> Run:
        return source.open()

    def imported_from(self, run: Run) -> RunSource | None:
        """Give the source of a run that was imported as it opened."""
        return self.source if self.source and run.path not in self.source.paths and run.mapping else None

    def ask_about(self, source: RunSource, error: FedvisError, view: InitialView | None = None) -> None:
        """Show why an import failed: as a choice among its readings if it has any, or else on the form."""
        reimport = partial(self._reimport, source, view)
        if isinstance(error, AmbiguousSource):
            self._app.dialog = readings_dialog(error, source.options, reimport)
        else:
            self._app.dialog = import_form(str(error).splitlines(), True, source.options, reimport)

    def show_import_form(self, source: RunSource, run: Run) -> None:
        self._app.notify("")  # The notice of the import says the same, and would cover the form.
        reimport = partial(self._reimport, source, None)
        self._app.dialog = import_form(run.mapping, False, source.options, reimport, plan_of(run))

    def _reimport(self, source: RunSource, view: InitialView | None, options: Options) -> None:
        self.open(replace(source, options=options), view)

    def save_plan(self, plan: Plan) -> None:
        self._app.dialog = None
        self._save("Save the plan, for --plan", ["-plan.json"], lambda run, state, path: plan.save(path))

    # From here on, each action imports its libraries when it first runs, and on the worker's thread.

    def _save(
        self, title: str, endings: Sequence[str], write: Callable[[Run, ViewState, Path], None]
    ) -> None:
        """There is an ending of the file's name for each format, the usual one first."""
        run, state = self._app.session.run, self._app.session.state
        site = re.sub(r"\W+", "-", f"-{state.site}")[:40] if state.site else ""
        names = [Path(run.name).stem + site + ending for ending in endings]
        self._deliver(title, names, partial(write, run, state))

    def _deliver(self, title: str, names: Sequence[str], write: Callable[[Path], None]) -> None:
        """Ask where the file is to go, and write it there."""
        run = self._app.session.run

        def save(path: Path) -> str:
            from fedvis.run.outputs import spare_run

            spare_run(run, path)
            write(path)
            return f"Saved {path}"

        def on_choose(path: Path) -> None:
            self._start(f"Saving {path.name}", partial(save, path), self._app.notify)

        FilePicker(title, Path.cwd() / names[0], on_choose, True).show(self._app)

    def save_view(self) -> None:
        def write(run: Run, state: ViewState, path: Path) -> None:
            from fedvis.view.saved import save_view

            save_view(state, path)

        self._save("Save the view, for fedvis open --view", ["-view.json"], write)

    def export(self) -> None:
        def write(run: Run, state: ViewState, path: Path) -> None:
            from fedvis.report.export import export_instances

            export_instances(run, state, path)

        self._save(
            "Export the selection, as .csv or .parquet", ["-selection.csv", "-selection.parquet"], write
        )

    def write_report(self) -> None:
        def write(run: Run, state: ViewState, path: Path) -> None:
            from fedvis.report.page import write_report

            write_report(run, state, path)

        session = self._app.session
        subject = session.state.site or ("all sites" if session.run.site_names else "the run")
        self._save(f"Write a report about {subject}, with no raw instance", ["-report.html"], write)

    def save_chart(self, slot: PanelSlot) -> None:
        session, panel = self._app.session, slot.panel
        site = session.state.site and ("all sites" if session.ignores_site(panel) else session.state.site)
        title = ", ".join(filter(None, [panel.title, site, f"epoch {session.state.epoch}"]))

        def save(ending: str, options: FigureOptions) -> None:
            def write(run: Run, state: ViewState, path: Path) -> None:
                from fedvis.features.figures import save_panel_figure

                if panel.save_tables and path.suffix.lower() in TABLE_FORMATS.values():
                    panel.save_tables(run, state, path)
                else:
                    save_panel_figure(panel, run, state, path, options)

            self._figure = replace(options, xlabel="", ylabel="")
            self._save("Save as", [f"-{panel.name.replace(' ', '-')}{ending}"], write)

        self._app.dialog = figure_form(replace(self._figure, title=title), bool(panel.save_tables), save)

    def open_view(self) -> None:
        session = self._app.session

        def read(path: Path, run: Run, member: Member | None) -> ViewState:
            from fedvis.view.saved import load_view

            return load_view(path, run, member)

        def on_choose(path: Path) -> None:
            work = partial(read, path, session.recorded, session.state.member)
            self._start("Opening the view", work, lambda view: session.apply(lambda _: view))

        FilePicker("Open a saved view", Path.cwd(), on_choose).show(self._app)
