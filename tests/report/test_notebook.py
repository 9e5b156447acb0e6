import io
import pickle
import subprocess
import sys
from base64 import b64decode

import numpy as np
import pytest
from PIL import Image

import fedvis
from fedvis.analysis.attribution import attribute
from fedvis.queries.clusters import cluster
from fedvis.queries.curves import curves
from fedvis.queries.findings import findings
from fedvis.queries.gate import check
from fedvis.queries.overlap import overlap
from fedvis.queries.performance import performance
from fedvis.queries.slices import slices
from fedvis.report.notebook import displayed
from fedvis.view.explaining import Case, Explainer
from tests.runs import random_run, write_run


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("query", "options", "rows"),
    [
        (performance, {}, 6),
        (overlap, {}, 36),
        (cluster, {"k": 4}, 4),
        (curves, {"positive": 1}, 3),
        (slices, {"epoch": 1, "by": "site"}, 6),
    ],
)
def test_a_result_shows_as_its_chart_and_is_a_table(tmp_path, classes, query, options, rows):
    result = displayed(query)(
        random_run(tmp_path / "r.h5", classes=classes, columns={"site": list("ab") * 150}), **options
    )
    data, _ = result._repr_mimebundle_(include=None, exclude=None)
    assert len(Image.open(io.BytesIO(b64decode(data["image/png"]))).getcolors(1 << 20)) > 50
    assert result.to_table().num_rows == rows


def test_the_table_has_the_values_with_null_for_undefined(tmp_path):
    run = write_run(tmp_path / "r.h5", [0, 1], {1: {"a": [0, 1], "b": [1, 1]}, 3: {"b": [1, 0]}})
    result = displayed(performance)(run)
    table = result.to_table().select(["epoch", "party", "value"]).to_pydict()
    assert table == {"epoch": [1, 1, 3, 3], "party": ["a", "b", "a", "b"], "value": [1, 0.5, None, 0]}
    assert pickle.loads(pickle.dumps(result)).to_table() == result.to_table()
    counts = displayed(overlap)(run, 1).to_table().to_pylist()
    assert {"party": "b", "other": "b", "outcome": "FP", "count": 1, "share": 1} in counts


def test_results_of_weights_and_models_show_too(sample):
    results = {
        fedvis.updates(sample, 10): "norm",
        fedvis.contributions(sample, instances=50): "accuracy",
        fedvis.landscape(sample, grid=3, instances=20): "loss",
        fedvis.explain(sample, Case(0), 10, ("federated",), Explainer(samples=50)): "value",
    }
    for result, column in results.items():
        assert "image/png" in result._repr_mimebundle_()[0]
        assert result.to_table()[column].null_count < result.to_table().num_rows
    assert "Nobody is suspect" in fedvis.audit(sample)._repr_mimebundle_()[0]["text/plain"]


def test_attributions_need_no_run():
    result = displayed(attribute)(lambda rows: rows @ [2, -1], [[1, 1]], [[0, 0]])
    assert result.to_table()["value"].to_pylist() == pytest.approx([2, -1])
    assert "image/png" in result._repr_mimebundle_()[0]


def test_sentences_stay_text(tmp_path):
    run = write_run(tmp_path / "r.h5", np.zeros(30), {1: {"<img>": np.zeros(30)}}, roles={"<img>": "global"})
    for result in (displayed(findings)(run), displayed(check)(run, "fpr < 0.1")):
        html = result._repr_mimebundle_()[0]["text/html"]
        assert ("&lt;img&gt;" in html, "<img>" in html, result.to_table().num_rows) == (True, False, 1)


def test_the_display_costs_nothing_until_it_is_used(sample):
    code = (
        "import sys, fedvis;"
        f"fedvis.performance(fedvis.open_run({str(sample.path)!r}));"
        "print({'matplotlib', 'pyarrow', 'PIL', 'fedvis.charts'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
