from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedvis.cli.audit_options import Clean, Known, informed_run
from fedvis.cli.commands.check import At, Baseline, Rules
from fedvis.cli.outputs import Force, clear_output
from fedvis.cli.sources import takes_run
from fedvis.cli.terminal import AsJson, Epoch, print_json, printable
from fedvis.cli.views import K, MetricName, Positive, Site, Threshold, Value, View, chosen_view

if TYPE_CHECKING:
    from fedvis.run import Run


@takes_run
def command(
    run: Run,
    output: Annotated[Path, typer.Option("-o", "--output", help="Where to write it, as NAME.html.")],
    require: Rules = None,
    baseline: Baseline = None,
    at: At = None,
    sites: Annotated[bool, typer.Option("--sites", help="Add a page for each site.")] = False,
    instances: Annotated[
        bool,
        typer.Option("--instances", help="Add raw instances: text, features, images, seeds, rare values."),
    ] = False,
    name_values: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="Name this column's values: they are no people. May be repeated."
        ),
    ] = None,
    min_group: Annotated[
        int, typer.Option(min=1, help="Withhold figures that rest on fewer instances, or give so few away.")
    ] = 20,
    epoch: Epoch = None,
    k: K = None,
    threshold: Threshold = None,
    positive: Positive = None,
    value: Value = None,
    site: Site = None,
    metric: MetricName = None,
    view: View = None,
    force: Force = False,
    known: Known = None,
    clean: Clean = None,
    as_json: AsJson = False,
) -> None:
    """Write a verdict and the evidence for it as one HTML file that works offline.

    The verdict is that of the rules, as in `fedvis check`. The page holds no raw instance unless you ask
    for them, and it takes no display.
    """
    from fedvis.features.gate.compute import check, decision_rule
    from fedvis.features.gate.rules import TargetRate
    from fedvis.importers.sources import open_run
    from fedvis.report.page import SUFFIXES, write_report

    clear_output(output, run, force, SUFFIXES)
    run = informed_run(run, known, clean)
    state = chosen_view(run, view, epoch, k, threshold, positive, site, metric, value)
    run = state.member_of(run)
    target, gate = decision_rule(run, threshold, at), None
    if require or baseline:
        gate = check(
            run,
            require or (),
            epoch=state.epoch if view else epoch,
            threshold=None if at else state.chosen_threshold,
            baseline=open_run(*baseline) if baseline else None,
            site=state.site,
            at=at,
        )
    write_report(
        run,
        state,
        output,
        sites=sites,
        instances=instances,
        name_values=name_values or (),
        min_group=min_group,
        gate=gate,
        metric=metric,
        target=target if isinstance(target, TargetRate) else None,
    )
    raw = instances and run.size > 0
    if as_json:
        print_json(
            {
                "file": str(output),
                "epoch": state.epoch,
                "raw_instances": raw,
                "passed": None if gate is None else gate.passed,
            }
        )
    else:
        print(printable(f"Wrote {output}. It holds {'raw instances' if raw else 'no raw instance'}."))
