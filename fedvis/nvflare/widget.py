"""The server's component, which hands NVFlare's events to a `RecordedJob`."""

from pathlib import Path
from threading import RLock

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext
from nvflare.app_common.app_constant import AppConstants
from nvflare.app_common.app_event_type import AppEventType
from nvflare.widgets.widget import Widget

from fedvis.errors import FedvisError
from fedvis.nvflare.job import RecordedJob
from fedvis.run import Recorder
from fedvis.site.reports import warn_on_error

COMPONENT_ID = "fedvis_recorder"
_SIMULATED_JOB = "simulate_job"  # the id of every job in the simulator, whose server is told in no other way


class RecordingWidget(Widget):
    """NVFlare writes the arguments into the job as JSON, and builds the widget again on the server."""

    def __init__(
        self,
        path: str,
        origin: str = "",
        resume: bool = False,
        overwrite: bool = False,
        compact: bool = False,
    ) -> None:
        super().__init__()
        self.path, self.origin, self.resume, self.overwrite = path, origin, resume, overwrite
        self.compact = compact
        self.job: RecordedJob | None = None
        self._lock = RLock()  # Each site's messages come on a thread of their own.

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.START_RUN:
            self._open(fl_ctx)
        elif self.job:
            with self._lock, warn_on_error(f"NVFlare's event {event_type}"):
                self._pass_on(self.job, event_type, fl_ctx)

    def _open(self, fl_ctx: FLContext) -> None:
        """A run that cannot be written ends the job before any training."""
        is_simulated = fl_ctx.get_job_id() == _SIMULATED_JOB
        folder = self.origin if is_simulated else fl_ctx.get_workspace().get_run_dir(fl_ctx.get_job_id())
        try:
            recorder = Recorder(
                Path(folder, self.path),
                resume=self.resume,
                overwrite=self.overwrite,
                compact=self.compact or None,
            )
            self.job = RecordedJob(recorder)
        except FedvisError as error:
            self.system_panic(str(error), fl_ctx)
        else:
            self.log_info(fl_ctx, f"fedvis records to {recorder.path}", fire_event=False)

    def _pass_on(self, job: RecordedJob, event_type: str, fl_ctx: FLContext) -> None:
        task, prop = fl_ctx.get_prop(FLContextKey.TASK_NAME), fl_ctx.get_prop
        match event_type:
            case EventType.BEFORE_TASK_DATA_FILTER:
                job.task_assigned(_peer(fl_ctx), task, prop(FLContextKey.TASK_DATA))
            case EventType.AFTER_TASK_DATA_FILTER:
                job.add_request(_peer(fl_ctx), prop(FLContextKey.TASK_DATA))
            case EventType.AFTER_TASK_RESULT_FILTER:
                job.result_received(_peer(fl_ctx), task, prop(FLContextKey.TASK_RESULT))
            case AppEventType.AFTER_AGGREGATION:
                job.aggregate_metrics = getattr(prop(AppConstants.AGGREGATION_RESULT), "metrics", None)
            case AppEventType.AFTER_SHAREABLE_TO_LEARNABLE:
                job.aggregated(prop(AppConstants.GLOBAL_MODEL)["weights"])
            case AppEventType.AFTER_LEARNABLE_PERSIST if job.rounds.pending_round is not None:
                self._read_saved_model(job, fl_ctx)
            case EventType.END_RUN:
                self.job = None
                job.close(aborted=fl_ctx.get_run_abort_signal().triggered)

    def _read_saved_model(self, job: RecordedJob, fl_ctx: FLContext) -> None:
        """FedOpt and cyclic training announce no new global model, but PyTorch's persistor has it."""
        persistor = fl_ctx.get_engine().get_component(AppConstants.DEFAULT_PERSISTOR_ID)
        name = Path(getattr(persistor, "global_model_file_name", "")).name
        if name and (model := persistor.get_model(name, fl_ctx)):
            job.aggregated(model["weights"])


def _peer(fl_ctx: FLContext) -> str:
    return fl_ctx.get_peer_context().get_identity_name()
