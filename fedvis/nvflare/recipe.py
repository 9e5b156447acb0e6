"""Adding the recording components to a recipe."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from fedvis.errors import FedvisError, missing_extra

RecipeT = TypeVar("RecipeT")


def record(
    recipe: RecipeT,
    path: str | os.PathLike[str],
    *,
    resume: bool = False,
    overwrite: bool = False,
    final_evaluation: bool = True,
    compact: bool = False,
) -> RecipeT:
    """Make an NVFlare job record every round: each site's model and metrics, and the global model.

    Cross-site evaluation, and what the sites share through `fedvis.site.log`, go into the same run.

    Parameters
    ----------
    recipe : Recipe or FedJob
        The job, before it is run or exported.
    path
        The run file. In the simulator a relative path starts at the working directory of this call. On a
        real server it starts at the job's folder, and so comes back with the job's result.
    resume, overwrite
        Go on with the run if it exists, or replace it. With neither, an existing file is refused.
    final_evaluation
        Send the final model once more to the sites that call `fedvis.site.log` and have not evaluated it.
    compact
        Record with a loss, in about a tenth of the room, as `Recorder` does.

    Returns
    -------
    Recipe or FedJob
        The one that was given.

    Examples
    --------
    >>> fedvis.nvflare.record(recipe, "run.h5")
    >>> recipe.execute(SimEnv(num_clients=4))
    """
    if not find_spec("nvflare"):
        raise missing_extra("nvflare", "Recording an NVFlare job")
    from nvflare.job_config.api import FedJob

    from fedvis.nvflare.final_evaluation import FinalEvaluation
    from fedvis.nvflare.widget import COMPONENT_ID, RecordingWidget

    job: Any = getattr(recipe, "_job", recipe)  # A recipe has no public way to take a widget.
    if not isinstance(job, FedJob):
        raise FedvisError(f"record() needs an NVFlare recipe such as FedAvgRecipe(...), not {recipe!r}.")
    if getattr(job, "_is_recorded", False):
        raise FedvisError("This job is being recorded already.")
    if resume and overwrite:
        raise FedvisError(f"{path}: pass resume=True or overwrite=True, not both.")
    if Path(path).exists() and not (resume or overwrite):
        raise FedvisError(
            f"{path} exists already.\n"
            "Choose another name, or pass resume=True to go on with it or overwrite=True to replace it."
        )
    job._is_recorded = True
    # Otherwise a few of our modules would be copied into the job, and would hide the installed package.
    job.set_app_packages([*job.job.app_packages, "fedvis"])
    widget = RecordingWidget(os.fspath(path), str(Path.cwd()), resume, overwrite, compact)
    job.to_server(widget, id=COMPONENT_ID)
    if final_evaluation:
        _append_workflow(recipe, job, FinalEvaluation())
    return recipe


def _append_workflow(recipe: Any, job: Any, workflow: Any) -> None:
    """Add a workflow after all others, also those that a recipe gets between now and its run."""
    if recipe is job:
        job.to_server(workflow, id="fedvis_final_evaluation")
        return
    finalize = recipe.finalize

    def finalize_and_append() -> None:
        finalize()
        recipe.finalize = finalize
        _append_workflow(job, job, workflow)

    recipe.finalize = finalize_and_append
