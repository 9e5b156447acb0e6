"""The site of each instance, and models whose results were saved site by site."""

import numpy as np
import pytest

from fedvis import findings, open_run
from fedvis.importers.sources import plan_of
from fedvis.run import Role
from tests.importers.layouts import (
    EPOCHS,
    FIVE,
    TWO,
    N,
    Y,
    assert_holds,
    imported,
    mapping,
    readings,
    refusal,
    write,
)

SITES = np.repeat(["north", "south", "west"], [25, 20, 15])
NAMES = ["north", "south", "west"]
IDS = np.array([f"P-{i:03}" for i in range(N)])
OWN, SHARED = TWO.cube[:, 0], TWO.cube[:, 3]  # (epochs, N)


def only(site, values):
    return np.where(site == SITES, values.T, np.nan).T


def expected(name="{}", own=OWN, shared=SHARED):
    scores = {(epoch, "global"): shared[i] for i, epoch in enumerate(EPOCHS)}
    return scores | {(e, name.format(s)): only(s, own[i]) for i, e in enumerate(EPOCHS) for s in NAMES}


def sites_of(run):
    column = run.column("site")
    return [column.categories[code] for code in column.values]


def by_site(path, columns):
    """A file for each epoch and site, with the site's rows of `columns(index of the epoch)`."""
    return {
        path.format(epoch=epoch, site=site): {k: values[site == SITES] for k, values in columns(i).items()}
        for i, epoch in enumerate(EPOCHS)
        for site in NAMES
    }


def by_epoch(columns):
    return {f"round_{epoch}.csv": {"id": IDS, "label": Y} | columns(i) for i, epoch in enumerate(EPOCHS)}


def long(columns):
    tables = [{"round": [epoch] * N, "id": IDS, "label": Y} | columns(i) for i, epoch in enumerate(EPOCHS)]
    return {"all.csv": {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}}


def pair(i):
    return {"label": Y, "p_local": OWN[i], "p_global": SHARED[i]}


def single(scores):
    return lambda i: {"id": IDS, "label": Y, "prob": scores[i]}


LAYOUTS = {
    "a file for each site": by_site("round_{epoch}/{site}.csv", lambda i: {"id": IDS} | pair(i)),
    "without ids": by_site("round_{epoch}/{site}.csv", pair),
    "with a column too": by_site("round_{epoch}/{site}.csv", lambda i: {"id": IDS, "site": SITES} | pair(i)),
    "a file for each model": by_site("{site}/local_round{epoch}.csv", single(OWN))
    | by_site("{site}/global_round{epoch}.csv", single(SHARED)),
    "global on a site": by_site("round_{epoch}/{site}.csv", single(OWN))
    | by_site("round_{epoch}/global_on_{site}.csv", single(SHARED)),
    "a wide table": by_epoch(lambda i: {"Hospital": SITES, "local": OWN[i], "global": SHARED[i]}),
    "a long table": long(lambda i: {"client": SITES} | pair(i)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_site_has_its_own_model_and_all_share_the_global_one(layout, tmp_path):
    first = imported(tmp_path, LAYOUTS[layout])
    for run in first, open_run(tmp_path, plan=plan_of(first)):
        assert_holds(run, expected())
        assert sites_of(run) == SITES.tolist()
        roles = {name: run.party(name).role for name in run.parties}
        assert roles == dict.fromkeys(NAMES, Role.LOCAL) | {"global": Role.GLOBAL}


def test_pieces_of_many_classes_are_joined(tmp_path):
    own, shared = FIVE.cube[:, 0], FIVE.cube[:, 3]
    files = by_site("{site}/round_{epoch}/local.npz", lambda i: {"y": FIVE.labels, "probs": own[i]})
    files |= by_site("{site}/round_{epoch}/global.npz", lambda i: {"y": FIVE.labels, "probs": shared[i]})
    assert_holds(imported(tmp_path, files), expected(own=own, shared=shared), FIVE.labels)


def test_a_regression_and_its_local_column(tmp_path):
    truth = np.linspace(10, 70.5, N)
    table = {"Clinic": SITES, "y_true": truth, "pred_global": truth + SHARED[0], "pred_local": truth + OWN[0]}
    run = imported(tmp_path, {"results.csv": table})
    np.testing.assert_allclose(run.scores(1, "global"), truth + SHARED[0], rtol=1e-6)
    np.testing.assert_allclose(run.scores(1, "south"), only("south", truth + OWN[0]), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "role"), [("standalone", "standalone"), ("local_only", "standalone"), ("personal", "personal")]
)
def test_a_column_of_each_sites_own_model_keeps_its_role(name, role, tmp_path):
    run = imported(tmp_path, by_epoch(lambda i: {"site": SITES, name: OWN[i], "global": SHARED[i]}))
    assert_holds(run, expected("{} " + name))
    assert (run.party(f"west {name}").role, run.party(f"west {name}").site) == (role, "west")


@pytest.mark.parametrize(
    ("name", "sites", "options"),
    [
        ("pooled", SITES, {}),
        ("local", SITES, {"site_column": "none"}),
        ("local", np.where(np.arange(N) == 7, "", SITES), {}),
    ],
)
def test_one_model_stays_whole(name, sites, options, tmp_path):
    run = imported(
        tmp_path, by_epoch(lambda i: {"site": sites, name: OWN[i], "global": SHARED[i]}), **options
    )
    assert set(run.parties) == {name, "global"}
    np.testing.assert_allclose(run.scores(10, name), OWN[-1], atol=1e-6)


def test_copies_of_the_global_model_that_scored_all_instances_are_not_joined(tmp_path):
    files = by_epoch(lambda i: {"site": SITES, "north_global": OWN[i], "south_global": SHARED[i]})
    assert set(imported(tmp_path, files).parties) == {"north_global", "south_global"}


def test_one_result_for_each_site_may_be_the_global_models(tmp_path):
    files = by_site("round_{epoch}/{site}.csv", single(SHARED))
    run = imported(tmp_path, files)
    assert (run.parties, sites_of(run)) == (NAMES, SITES.tolist())
    assert '--global-party "*"' in mapping(run)
    run = imported(tmp_path, files, global_party="*")
    assert_holds(run, {(epoch, "global"): SHARED[i] for i, epoch in enumerate(EPOCHS)})
    assert (run.party("global").role, sites_of(run)) == (Role.GLOBAL, SITES.tolist())


def test_folds_are_no_sites(tmp_path):
    files = by_site("round_{epoch}/fold_{site}.csv", single(SHARED))
    assert "site" not in imported(tmp_path, files).column_names


def test_what_a_site_logged_for_the_global_model_is_kept(tmp_path):
    files = by_site("{site}/round_{epoch}/local.npz", single(OWN))
    shared = by_site("{site}/round_{epoch}/global.npz", single(SHARED))
    files |= {name: arrays | {"loss": len(arrays["id"]) / 100} for name, arrays in shared.items()}
    run = imported(tmp_path, files)
    assert set(run.parties) == {*NAMES, "global"}
    logged = next(party.metrics for party in run.roster(10) if party.name == "global")
    assert logged == pytest.approx({"north/loss": 0.25, "south/loss": 0.2, "west/loss": 0.15})


def test_a_column_that_names_the_parties_is_the_site_however_it_spells_them(tmp_path):
    numbers = np.searchsorted(NAMES, SITES)
    models = {f"client_{n}": TWO.cube[0, n] for n in range(3)}
    run = imported(tmp_path, {"r.csv": {"id": IDS, "label": Y, "node": numbers} | models})
    assert sites_of(run) == list(map(str, numbers))
    assert [run.party(name).site for name in models] == ["0", "1", "2"]
    assert "node" in run.column_names


def test_any_column_can_be_named_as_the_site(tmp_path):
    files = by_epoch(lambda i: {"region": SITES, "site": np.tile(["arm", "leg"], N // 2), "prob": SHARED[i]})
    run = imported(tmp_path, files, site_column="region")
    assert sites_of(run) == SITES.tolist()
    assert run.column("original site").categories == ("arm", "leg")
    assert "--site-column" in refusal(tmp_path, files, site_column="country")
    assert "no instances of their own" in refusal(tmp_path, files, site_column="{party}")


def test_a_client_that_is_named_as_the_site_is_no_party(tmp_path):
    run = imported(tmp_path, long(lambda i: {"client": SITES, "score": SHARED[i]}), site_column="client")
    assert (len(run.parties), sites_of(run)) == (1, SITES.tolist())


@pytest.mark.parametrize("names", [NAMES, [2, 10, 7]])
def test_a_finding_about_a_site_is_not_repeated_for_the_column_that_it_came_from(names, tmp_path):
    sites, labels = np.repeat(names, 200), np.arange(600) % 2
    is_wrong = np.random.default_rng(0).random(600) < np.where(sites == names[-1], 0.45, 0.05)
    table = {"id": np.arange(600) * 3, "Hospital": sites, "label": labels}
    table |= {"global": 0.1 + 0.8 * (labels ^ is_wrong)}
    kinds = [finding.kind for finding in findings(imported(tmp_path, {"r.csv": table})).findings]
    assert "worst-site" in kinds and "worst-slice" not in kinds


@pytest.mark.parametrize("name", ["Patient", "pid", "MRN"])
def test_a_patients_code_is_the_id_and_no_text(name, tmp_path):
    run = imported(tmp_path, {"r.csv": {name: IDS, "label": Y, "prob": OWN[0]}})
    assert run.text is None
    assert run.column("id").categories == tuple(IDS)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_files_that_a_spreadsheet_saved_may_lie_among_others(encoding, tmp_path):
    text = "client,id,label,score\nMalmö,1,0,0.2\nMalmö,2,1,0.7\n"
    files = {"round_1.csv": text, "round_2.csv": text.encode(encoding), "round_3.csv": text.replace("ö", "o")}
    assert {"file_encoding": encoding} in readings(tmp_path, files)
    assert imported(tmp_path, files, file_encoding=encoding).parties == ["Malmö", "Malmo"]


def test_a_log_says_how_to_mark_the_global_models_metric(tmp_path):
    text = "round,site,n_train,local_acc,global_acc\n1,north,30,0.9,0.8\n1,south,40,0.7,0.6\n"
    assert 'begin its name with "global_model"' in mapping(imported(tmp_path, {"log.csv": text}))
    run = open_run(write(tmp_path, {"log.csv": text.replace("global", "global_model")}))
    parties = {party.name: party for party in run.roster(1)}
    assert parties["global"].site_metrics == {"global_model_acc": {"north": 0.8, "south": 0.6}}
    assert parties["south"].examples == 40
