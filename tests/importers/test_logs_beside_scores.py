"""A log of metrics beside the scores, which may spell the parties in its own way."""

import pytest

from fedvis import check, open_run
from fedvis.importers.sources import plan_of
from tests.importers.layouts import imported, mapping, write

CLIENTS = ["client_1", "client_2", "global_model"]


def files(scored, logged, wide=False):
    """Every party gets 3 of 4 instances right, and the log gives its names the losses 0.5, 1.5, ..."""
    table = {"id": list("abcd"), "label": [0, 0, 1, 1], "score": [0.1, 0.6, 0.7, 0.9]}
    losses = {name: index + 0.5 for index, name in enumerate(logged)}
    log = [{"round": r, "client": name, "loss": loss} for r in (1, 2) for name, loss in losses.items()]
    if wide:
        log = [{"round": r} | {f"{name}_loss": loss for name, loss in losses.items()} for r in (1, 2)]
    return {f"round_{r}/{name}.csv": table for r in (1, 2) for name in scored} | {"metrics.csv": log}


def losses(run):
    return {party.name: party.metrics.get("loss") for party in run.roster(2)}


@pytest.mark.parametrize(
    ("scored", "logged", "wide"),
    [
        (CLIENTS, ["1", "2", "server"], False),
        (CLIENTS, ["Client 01", "Client 02", "global"], False),
        (["client_Bonn", "client_Köln", "global_model"], ["Bonn", "Köln", "global"], False),
        (["client_Bonn", "client_Köln", "global_model"], ["Bonn", "Köln", "global"], True),
        (["local_north", "local_south", "global"], ["North", "South", "aggregated"], False),
    ],
)
def test_a_log_may_spell_the_parties_otherwise(scored, logged, wide, tmp_path):
    run = imported(tmp_path, files(scored, logged, wide))
    assert losses(run) == dict(zip(scored, [0.5, 1.5, 2.5], strict=True))
    assert f"{logged[0]} for {scored[0]}" in mapping(run)
    assert check(run, ["accuracy = 0.75"])
    assert losses(open_run(tmp_path, plan=plan_of(run))) == losses(run)


def test_clients_that_are_counted_from_another_number_stay_apart(tmp_path):
    run = imported(tmp_path, files(CLIENTS, ["0", "1", "global"]))
    assert losses(run) == {"client_1": None, "client_2": None, "global_model": 2.5, "0": 0.5, "1": 1.5}
    assert "no scores for 0 and 1" in mapping(run)


@pytest.mark.parametrize("logged", [["fedprox"], ["average"], ["server", "global"]])
def test_the_global_model_with_scores_is_judged_and_not_one_that_is_only_logged(logged, tmp_path):
    run = imported(tmp_path, files(CLIENTS, ["client_1", *logged]))
    assert (run.main_global(2), losses(run)["global_model"]) == ("global_model", None)
    assert check(run, ["accuracy = 0.75"])


def test_names_whose_metrics_differ_stay_apart(tmp_path):
    own = {f"round_{r}/client_1/stats.json": {"loss": 9.0} for r in (1, 2)}
    run = imported(tmp_path, files(CLIENTS, ["1", "2"]) | own)
    assert losses(run) == {"client_1": 9.0, "1": 0.5, "client_2": 1.5, "global_model": None}


def test_a_log_that_outlasts_the_scores_points_to_them(command, tmp_path):
    scored = {name: table for name, table in files(CLIENTS, CLIENTS).items() if "round_2" not in name}
    folder = write(tmp_path / "results", scored)
    assert "For the last that has, add --epoch 1." in command("summary", folder).out
    refused = command("export", folder, "-o", tmp_path / "out.csv")
    assert "No party has scores in epoch 2. The nearest epoch with results is 1." in refused.err
