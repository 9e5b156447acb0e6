import pytest

from fedvis.features.parties.compute import shown_order, shown_parties, shown_rows
from fedvis.view.state import Lineup, PartyOrder
from tests.runs import write_run


@pytest.mark.parametrize(("sites", "first"), [(3, "site 1"), (17, "all")])
def test_every_view_has_the_same_order(tmp_path, sites, first):
    parties = {f"site {site}": [0, 1] for site in range(sites)} | {"all": [0, 1]}
    run = write_run(tmp_path / "r.h5", [0, 1], {1: parties}, roles={"all": "global"})
    lineup = Lineup(hidden=("site 0",))
    order = shown_order(run, 1, lineup)
    assert order == shown_parties(run, 1, lineup) == tuple(shown_rows(run, 1, lineup))
    assert (order[0], len(order)) == (first, sites)


def test_by_name_and_by_accuracy(tmp_path):
    epochs = {1: {"gone": [0, 1]}, 2: {"Site 10": [0, 0], "blank": [float("nan")] * 2, "site 9": [0, 1]}}
    run = write_run(tmp_path / "r.h5", [0, 1], epochs)
    assert shown_order(run, 2, Lineup(order=PartyOrder.NAME)) == ("blank", "gone", "site 9", "Site 10")
    assert shown_order(run, 2, Lineup(order=PartyOrder.ACCURACY)) == ("site 9", "Site 10", "blank", "gone")


def test_numbered_clients_keep_their_order_whoever_is_sampled_first(tmp_path):
    epochs = {1: dict.fromkeys(("c10", "north", "c1"), (0, 1)), 2: dict.fromkeys(("c2", "east"), (0, 1))}
    run = write_run(tmp_path / "r.h5", [0, 1], epochs)
    assert shown_order(run, 2, Lineup()) == ("c1", "north", "c2", "c10", "east")
