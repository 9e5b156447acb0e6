"""Four real hospitals, all honest. Of Switzerland's patients 93% are ill, and their cholesterol is 0."""

import csv

import numpy as np
import pytest
from scipy.special import expit

import fedvis
from fedvis.features.audit.compute import audit
from fedvis.features.audit.evidence import evidence
from fedvis.features.audit.own_site import contradictions
from fedvis.run import Recorder, read_run


def hospitals(shared, path, epochs, steps, keep, seed=0, flipped=None, rate=0.3):
    with (shared / "data/heart.csv").open() as file:
        table = np.array(list(csv.reader(file))[1:])
    sites, ill = table[:, 0], (table[:, -1] != "0") * 1
    values = np.where(np.isin(table[:, 1:11], ["", "?"]), "nan", table[:, 1:11]).astype(float)
    rows = np.c_[np.nan_to_num((values - np.nanmean(values, 0)) / np.nanstd(values, 0)), np.ones(len(ill))]
    test, model = np.random.default_rng(seed).random(len(ill)) < 0.33, np.zeros(rows.shape[1])
    columns = {"site": sites[test]} if "sites" in keep else None
    with Recorder(path, labels=ill[test], columns=columns, overwrite=True) as recorder:

        def log(epoch, party, own, **more):
            weights = {"w": own[None, :-1], "b": own[-1:]} if "weights" in keep else None
            recorder.log(epoch, party, scores=expit(rows[test] @ own), weights=weights, **more)

        log(0, "server", model, role="global")
        for epoch in range(1, epochs + 1):
            total = 0
            for site in np.unique(sites).tolist():
                own, x, y = model, rows[(sites == site) & ~test], ill[(sites == site) & ~test]
                for _ in range(steps):
                    own = own - rate * x.T @ (expit(x @ own) - (1 - y if site == flipped else y)) / len(y)
                log(epoch, site, own, examples=len(y))
                total = total + len(y) * own
            log(epoch, "server", model := total / (~test).sum(), role="global")
    return read_run(path)


@pytest.mark.parametrize("keep", [(), ("weights",), ("weights", "sites")])
@pytest.mark.parametrize(("epochs", "steps"), [(3, 5), (4, 1), (5, 30), (12, 10)])
def test_no_hospital_is_suspect(shared, tmp_path, epochs, steps, keep):
    result = audit(hospitals(shared, tmp_path / "r.h5", epochs, steps, keep))
    assert (len(result.judged), result.suspects) == (4, ())


@pytest.mark.parametrize("keep", [(), ("weights",)])
@pytest.mark.parametrize("flipped", ["cleveland", "hungarian", "switzerland", "va"])
def test_a_hospital_that_flips_its_labels_is_the_only_suspect(shared, tmp_path, flipped, keep):
    result = audit(hospitals(shared, tmp_path / "r.h5", 5, 5, keep, flipped=flipped))
    assert [suspect.party for suspect in result.suspects] == [flipped]


@pytest.mark.parametrize(("epochs", "steps"), [(3, 5), (5, 30), (12, 10)])
def test_a_hospital_s_own_patients_show_that_it_flips_its_labels(shared, tmp_path, epochs, steps):
    run = hospitals(shared, tmp_path / "r.h5", epochs, steps, ("weights", "sites"), flipped="switzerland")
    (suspect,) = audit(run).suspects
    own = run.column("site").values == run.site_names.index("switzerland")
    true_score = np.abs(1 - run.labels - run.scores(epochs, "switzerland"))[own].mean()
    assert (suspect.party, suspect.reason) == ("switzerland", "mislabelled")
    assert f" to {true_score:.0%}, against" in suspect.text
    declared = fedvis.audit(run, known={"switzerland": "labels"})
    assert not any("own site's" in each.text for each in declared.suspects)
    honest = hospitals(shared, tmp_path / "honest.h5", epochs, steps, ("sites",))
    assert contradictions(honest, evidence(honest)) == {}
