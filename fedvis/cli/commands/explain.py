"""`fedvis explain`."""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from fedvis.cli.sources import takes_run
from fedvis.cli.terminal import AsJson, Epoch
from fedvis.errors import FedvisError

if TYPE_CHECKING:
    from fedvis.run import Run


@takes_run
def command(
    run: "Run",
    instance: Annotated[int | None, Option(help="The instance, counted from 0. Without it: a mean.")] = None,
    edit: Annotated[
        str | None, Option(help='What if: another text, or features as "name=value, ...".')
    ] = None,
    cluster: Annotated[int | None, Option(help="Give the mean over this cluster.")] = None,
    k: Annotated[int, Option("-k", min=1, help="How many clusters there are.")] = 3,
    epoch: Epoch = None,
    over_epochs: Annotated[bool, Option("--over-epochs", help="Follow a party through the epochs.")] = False,
    party: Annotated[list[str] | None, Option(help="Only this party. May be repeated.")] = None,
    class_: Annotated[str | None, Option("--class", help="Of many classes, the one to explain.")] = None,
    method: Annotated[Literal["kernel-shap", "sampling-shap", "lime"], Option()] = "kernel-shap",
    samples: Annotated[int, Option(min=2, help="As nsamples in shap and num_samples in lime.")] = 2048,
    seed: Annotated[int, Option(min=0)] = 0,
    accountability: Annotated[
        Literal["parties", "epochs", "samples"] | None,
        Option(help="Measure the three methods instead: by party, by epoch or against LIME's samples."),
    ] = None,
    top: Annotated[int, Option(min=1, help="How many features or patches to print.")] = 12,
    json: AsJson = False,
) -> None:
    """Why each party scores an instance as it does."""
    from fedvis.cli import explaining
    from fedvis.queries.explaining.accountability import Across, accounts
    from fedvis.queries.explaining.explanations import explain, explain_mean
    from fedvis.queries.explaining.models import lead_party
    from fedvis.queries.scores import chosen_class, chosen_epoch, chosen_k
    from fedvis.view.explaining import Case, Explainer
    from fedvis.view.selection import Grouping, InCluster

    if edit is not None and not edit.strip():
        raise FedvisError('--edit is empty. Give another text, or features as "name=value".')
    one_case = instance is not None or bool(edit)
    if [one_case, cluster is not None, accountability is not None].count(True) > 1:
        raise FedvisError("Give only one of --instance (or --edit), --cluster and --accountability.")
    if over_epochs and not one_case:
        raise FedvisError("--over-epochs follows one instance. Name it with --instance.")
    if edit and instance is None and not run.has_text:
        raise FedvisError("--edit changes the features of one instance. Name it with --instance.")
    if cluster is not None and not 0 <= cluster < k:
        raise FedvisError(f"There is no cluster {cluster}. With -k {k} they go from 0 to {k - 1}.")
    epoch, positive = chosen_epoch(run, epoch), chosen_class(run, class_)
    explainer, parties = Explainer(method, samples, seed), tuple(dict.fromkeys(party)) if party else None
    if (over_epochs or accountability in ("epochs", "samples")) and not parties:
        parties = None if run.compared else (lead_party(run, epoch),)

    if accountability:
        measured = accounts(run, Across(accountability), epoch, parties, explainer, positive)
        explaining.print_accounts(measured, json)
        return
    if one_case:
        case = Case(instance or 0, edit or "")
        found = explain(run, case, None if over_epochs else epoch, parties, explainer, positive)
    else:
        grouping = Grouping(epoch, chosen_k(run, k), positive=positive)
        selection = None if cluster is None else InCluster(grouping, cluster)
        found = explain_mean(run, selection, epoch, parties, explainer, positive)
    explaining.print_explanation(found, top, json)
