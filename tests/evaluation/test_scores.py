import numpy as np
import pytest

from fedvis.evaluation import scores
from fedvis.evaluation.results import evaluation
from fedvis.run import Recorder, read_run
from fedvis.run.storage import layer_datasets
from fedvis.run.task import task_of


@pytest.mark.parametrize(("classes", "threshold", "positive"), [(2, 0.4, None), (3, None, None), (3, 0.3, 2)])
def test_personal_models_are_counted_from_their_own_sites_rows_alone(
    tmp_path, monkeypatch, classes, threshold, positive
):
    monkeypatch.setattr(layer_datasets, "_WORTH_SPANS", 0)
    monkeypatch.setattr(scores, "_LARGE_EPOCH", 0)
    rng, sizes = np.random.default_rng(classes), (70, 1, 64, 130, 57, 63, 9, 200)
    labels = [rng.integers(classes, size=size) for size in sizes]
    outputs = [rng.dirichlet(np.ones(classes), size) for size in sizes]
    with Recorder(tmp_path / "r.h5", classes=list("abc")[:classes]) as recorder:
        for site, own in enumerate(labels):
            recorder.add_site(f"s{site}", labels=own)
        for site, own in enumerate(outputs):
            recorder.log(1, f"p{site}", role="personal", site=f"s{site}", on=f"s{site}", scores=own)
    run = read_run(tmp_path / "r.h5")
    monkeypatch.delattr(scores, "passing_scores")  # which reads whole rows
    counts = evaluation(run, 1, task_of(run, threshold, positive)).counts()
    for found, truth, own in zip(counts.tolist(), labels, outputs, strict=True):
        if threshold is None:
            assert (found[0], sum(found)) == ((own.argmax(axis=1) == truth).sum(), len(truth))
        else:
            yes, wanted = own[:, -1] >= threshold, truth == classes - 1
            assert found == [sum(yes & wanted), sum(yes & ~wanted), sum(~yes & ~wanted), sum(~yes & wanted)]
