"""Keeps each visible panel's scene in step with the view state, with undo. The frame never waits."""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from fedvis.app.toolbar import stepped
from fedvis.app.workers import BackgroundJob, Mailbox, Worker, error_message
from fedvis.errors import MissingData
from fedvis.evaluation.cache import CACHE, Query
from fedvis.evaluation.scores import epoch_bytes
from fedvis.features.panel import Context, Drawing, Lane, Panel, render, say
from fedvis.features.shown import RunChoice
from fedvis.plot.canvas import Canvas
from fedvis.plot.colours import THEMES
from fedvis.plot.scene import Scene, Step
from fedvis.run import Run
from fedvis.view.state import ViewState, change

_UNDO_DEPTH = 200
_CANCELLED = "Cancelled."
_HEAD_START_SECONDS = 0.1
_POLL_SECONDS = 0.25  # between checks of the file
_PLAY_SECONDS = 0.6  # for each epoch


class UndoHistory:
    def __init__(self, state: ViewState) -> None:
        self.state = state
        self.past: deque[ViewState] = deque(maxlen=_UNDO_DEPTH)
        self.future: deque[ViewState] = deque()
        self.position = 0  # the steps taken, less those undone
        self._gesture: Hashable = None

    def advance(self, state: ViewState, gesture: Hashable = None) -> None:
        """Changes in a row that name the same `gesture`, such as those of one drag, are one step.

        Another tab or theme is no step. Undo returns to the tab on which the undone change was made.
        """
        if replace(state, theme=self.state.theme, tab=self.state.tab) != self.state:
            if gesture is None or gesture != self._gesture:
                self.past.append(self.state)
                self.position += 1
            self.future.clear()
            self._gesture = gesture
        self.state = state

    def undo(self) -> None:
        self._move(self.past, self.future)

    def redo(self) -> None:
        self._move(self.future, self.past)

    def go_to(self, state: ViewState) -> None:
        """Undo or redo up to the nearest state that is this one but for the theme, or else advance to it."""
        routes = [
            (steps, move)
            for known, move in ((self.past, self.undo), (self.future, self.redo))
            for steps, other in enumerate([self.state, *reversed(known)])
            if replace(other, theme=state.theme) == state
        ]
        steps, move = min(routes, key=lambda route: route[0], default=(1, partial(self.advance, state)))
        for _ in range(steps):
            move()

    def _move(self, source: deque[ViewState], other: deque[ViewState]) -> None:
        if source:
            other.append(self.state)
            self.position += 1 if source is self.future else -1
            self.state, self._gesture = replace(source.pop(), theme=self.state.theme), None


class RenderRequest(NamedTuple):
    """These are the arguments of `render`."""

    run: Run
    drawing: Drawing
    width: int
    height: int
    theme: str


@dataclass(eq=False)
class PanelSlot:
    """A slot holds a visible panel, whose last good scene stays until the next is ready."""

    panel: Panel
    width: int
    height: int
    request: RenderRequest | None = None
    job: BackgroundJob | None = None  # while the scene is not the requested one
    scene: Scene | None = None
    failure: Exception | None = None
    cancelled: bool = False  # by the user


class Session:
    """Use it from one thread, and call `update` after every change and every delivery of the mailbox."""

    def __init__(self, run: Run, state: ViewState, mailbox: Mailbox) -> None:
        self.recorded = run
        self._shown = lru_cache(2)(RunChoice.within)
        self.history = UndoHistory(state)
        self.slots: dict[str, PanelSlot] = {}
        self.playing: object | None = None  # the gesture that all of its steps share
        self._last_step = 0.0
        self._file_error = self._step_error = ""
        self._mailbox = mailbox
        self._workers = {lane: Worker(lane.name.lower(), mailbox) for lane in Lane}
        self._steps: list[BackgroundJob] = []
        self._planned: tuple | None = None
        self._prefetched = False
        self.prepare: Callable[[Scene], object] = lambda scene: None  # gets each prefetched scene
        self._closed = threading.Event()
        threading.Thread(target=self._watch_file, args=(run,), name="fedvis-follow", daemon=True).start()

    @property
    def state(self) -> ViewState:
        return self.history.state

    @property
    def run(self) -> Run:
        """The run that the view shows. It stays the same object, since results are cached by run."""
        return self._shown(RunChoice.of(self.state), self.recorded)

    @property
    def notice(self) -> str:
        return self._file_error or self._step_error

    @property
    def busy(self) -> bool:
        return bool(self._steps) or any(slot.job for slot in self.slots.values())

    @property
    def resting(self) -> bool:
        """Whether every panel is up to date, and nothing is being prefetched."""
        return not self.busy and self._prefetched and all(worker.idle for worker in self._workers.values())

    def close(self) -> None:
        self._closed.set()
        for worker in self._workers.values():
            worker.close()
        for worker in self._workers.values():
            worker.join(0.2)

    def apply(self, step: Step, gesture: Hashable = None) -> None:
        self._step_error = ""
        if not isinstance(step, Query):
            self.history.advance(step(self.state), gesture)
            return

        def on_done(action: Any) -> None:
            self._steps.remove(job)
            if isinstance(action, Exception):
                self._step_error = error_message(action)
            else:
                self.apply(action)

        job = BackgroundJob(partial(step, self.run), on_done)
        self._steps.append(job)
        self._workers[Lane.WIDE].submit({job: job})

    def look_up(self, query: Query, on_done: Callable[[Any], None]) -> None:
        """Run a small query, such as a tooltip's. Only the newest is kept waiting."""
        self._workers[Lane.QUICK].submit({"look-up": BackgroundJob(partial(query, self.run), on_done)})

    def set_panels(self, panels: Iterable[tuple[Panel, int, int]]) -> None:
        """Say which panels are visible, and how large their charts are."""
        before, self.slots = self.slots, {}
        for panel, width, height in panels:
            slot = self.slots[panel.name] = before.pop(panel.name, PanelSlot(panel, width, height))
            slot.panel, slot.width, slot.height = panel, width, height
        for slot in before.values():
            if slot.job:
                slot.job.cancelled = True

    def ignores_site(self, panel: Panel) -> bool:
        """Whether a site is chosen, and the panel asks the same as it would with none."""
        if self.state.site is None:
            return False
        states, slot = (self.state, replace(self.state, site=None)), PanelSlot(panel, 1, 1)
        try:
            own, every = (_request(self.run, state, slot).drawing.queries for state in states)
        except Exception:  # The panel's chart says what is wrong.
            return False
        return any(own) and own == every

    def cancel(self, slot: PanelSlot) -> None:
        if slot.job:
            slot.job.cancelled = True
            slot.job, slot.scene, slot.cancelled = None, self._message_scene(slot, _CANCELLED), True

    def restart(self, slot: PanelSlot) -> None:
        slot.request = self._planned = None

    def toggle_playing(self) -> None:
        """Stop playing through the epochs; or start, from the first if the view is at the last."""
        self.playing, self._last_step = None if self.playing else object(), time.monotonic()
        if self.playing and [self.state.epoch] == self.run.epochs[-1:]:
            self.apply(change(epoch=self.run.epochs[0]), self.playing)

    def advance_playback(self) -> None:
        """While playing, go to the next epoch once this one has been drawn and seen."""
        if self.playing and not self.busy and time.monotonic() - self._last_step > _PLAY_SECONDS:
            before, self._last_step = self.state, time.monotonic()
            self.apply(stepped(self.run, 1), self.playing)
            self.playing = self.playing if self.state != before else None

    def head_start(self) -> None:
        """Give the charts over all epochs a moment alone: the others load numba, which takes the GIL."""
        slots = [slot for slot in self.slots.values() if slot.panel.lane is Lane.WIDE]
        worker = self._workers[Lane.WIDE]
        worker.submit({slot.panel.name: job for slot in slots if (job := self._refresh(slot))})
        self._mailbox.wait(_HEAD_START_SECONDS if slots else 0)
        self._mailbox.deliver()

    def update(self) -> None:
        plan = self.run, self.state, [(slot, slot.width, slot.height) for slot in self.slots.values()]
        if plan != self._planned:
            self._planned, self._prefetched = plan, False
            jobs = {slot: job for slot in self.slots.values() if (job := self._refresh(slot))}
            for lane, worker in self._workers.items():
                worker.submit({slot.panel.name: job for slot, job in jobs.items() if slot.panel.lane is lane})
        if not self._prefetched and not self.busy:
            self._prefetched = True
            self._workers[Lane.QUICK].submit_idle(self._prefetch_jobs())

    def _refresh(self, slot: PanelSlot) -> BackgroundJob | None:
        """Make the job that brings a panel up to date, if it needs one. A fault stays in that panel."""
        try:
            return self._job_for(slot, _request(self.run, self.state, slot))
        except Exception as error:
            if slot.job:
                slot.job.cancelled = True
            slot.job = slot.request = None
            self.show_result(slot, error)
            return None

    def _job_for(self, slot: PanelSlot, request: RenderRequest) -> BackgroundJob | None:
        if request == slot.request:
            return None
        before, slot.request = slot.request, request
        same_work = before is not None and before.drawing.queries == request.drawing.queries
        slot.cancelled &= same_work
        if slot.cancelled:
            slot.scene = self._message_scene(slot, _CANCELLED)
            return None
        if slot.job and slot.panel.lane is not Lane.QUICK:  # Quick work runs on, so that a long drag shows.
            if same_work:
                slot.request = before  # Only the look has changed: let the work finish, and then draw again.
                return None
            slot.job.cancelled = True
        if scene := render.peek(*request):
            slot.job, slot.scene, slot.failure = None, scene, None
            return None
        job = BackgroundJob(partial(render, *request), lambda result: self._on_rendered(slot, job, result))
        job.requested_at = slot.job.requested_at if slot.job else job.requested_at
        slot.job = job
        return job

    def _on_rendered(self, slot: PanelSlot, job: BackgroundJob, result: Scene | Exception) -> None:
        """An outdated scene is still newer than the one that shows, so it stands in until the next."""
        if slot.job is job:
            slot.job = self._planned = None
        elif slot.job is None or isinstance(result, Exception):
            return
        self.show_result(slot, result)

    def show_result(self, slot: PanelSlot, result: Scene | Exception) -> None:
        """Put a scene into a panel, or the message of an exception in place of its chart."""
        slot.failure = None if isinstance(result, Scene | MissingData) else result
        slot.scene = result if isinstance(result, Scene) else self._message_scene(slot, error_message(result))

    def _message_scene(self, slot: PanelSlot, text: str) -> Scene:
        canvas = Canvas(slot.width, slot.height, THEMES[self.state.theme], {})
        canvas.message(text, colour=canvas.theme.warning if slot.failure else None)
        return canvas.scene()

    def _prefetch_jobs(self) -> list[BackgroundJob]:
        """Make jobs for the next and the previous epoch, if their scenes leave room in the cache."""
        run, now = self.run, self.state
        if now.epoch not in run.epochs or epoch_bytes(run, now.epoch) > CACHE.limit / 5:
            return []
        states = [state for by in (1, -1) if (state := stepped(run, by)(now)) != now]
        slots = [s for s in self.slots.values() if s.panel.lane is not Lane.SLOW and not s.failure]
        return [
            BackgroundJob(partial(self._prefetch, run, state, slot)) for state in states for slot in slots
        ]

    def _prefetch(self, run: Run, state: ViewState, slot: PanelSlot) -> None:
        self.prepare(render(*_request(run, state, slot)))

    def _watch_file(self, run: Run) -> None:
        last_message = ""
        while not self._closed.wait(_POLL_SECONDS):
            try:
                newer, message = run.refreshed(), ""
            except Exception as error:
                newer, message = run, error_message(error)
            if newer is not run or message != last_message:
                run, last_message = newer, message
                self._mailbox.post(partial(self._on_file_changed, run, message))

    def _on_file_changed(self, run: Run, message: str) -> None:
        """Take a newer state of the file. Only a view that nobody has touched follows the newest epoch."""
        untouched = not self.history.past and [self.state.epoch] == self.recorded.epochs[-1:]
        self.recorded, self._file_error = run, message
        if run.epochs and (untouched or self.state.epoch not in run.epochs):
            self.history.state = replace(self.state, epoch=run.epochs[-1])


def _request(run: Run, state: ViewState, slot: PanelSlot) -> RenderRequest:
    try:
        drawing = slot.panel.draw(Context(run, state, slot.width, slot.height))
    except MissingData as error:
        drawing = say(str(error))
    return RenderRequest(run, drawing, slot.width, slot.height, state.theme)
