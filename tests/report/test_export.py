import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from pyarrow import parquet

import fedvis
from fedvis import FedvisError, Recorder
from fedvis.report import export
from fedvis.run import Texts, read_run
from fedvis.view.saved import save_view
from fedvis.view.selection import Instances, ValueIn
from fedvis.view.state import first_state
from tests.runs import random_run, write_run


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_command_writes_every_instance_with_its_scores_and_cluster(command, sample, tmp_path):
    done = command("export", sample.path, "-o", tmp_path / "all.csv", "--epoch", 3, "-k", 4)
    assert (done.code, done.out.split(" to ")[0]) == (0, "Wrote 4,800 instances of epoch 3")
    rows = read(tmp_path / "all.csv")
    assert [row["text"] for row in rows] == list(sample.text)
    assert [row["truth"] for row in rows] == [sample.classes[label] for label in sample.labels]
    assert [int(row["cluster"]) for row in rows] == fedvis.cluster(sample, 3, 4).members.tolist()
    np.testing.assert_array_equal(
        np.float32([row["score of cedar"] for row in rows]), sample.scores(3, "cedar")
    )


def test_a_view_chooses_the_instances_and_the_parties(command, sample, tmp_path):
    state = first_state(sample).with_clause("site", ValueIn("site", ("delta",))).with_parties(("atlas",))
    save_view(state, tmp_path / "view.json")
    done = command(
        "export", sample.path, "-o", tmp_path / "x.PARQUET", "--view", tmp_path / "view.json", "--json"
    )
    table = parquet.read_table(tmp_path / "x.PARQUET").to_pydict()
    assert table["site"] == ["delta"] * json.loads(done.out)["instances"] == ["delta"] * 1_200
    assert "score of atlas" not in table
    assert table["score of delta"] == sample.scores(10, "delta")[table["instance"]].tolist()


def test_no_cell_or_heading_becomes_a_formula_and_parquet_is_untouched(tmp_path):
    texts = ["=1+1", "+1", "-x", "@SUM(A1)", "\t=1", "\r\n =1", "＝1", "a;=1", 'a-b,"c"\nd', "", "例"]
    size = len(texts)
    more = {
        "text": texts,
        "classes": ["=no", "@yes"],
        "columns": {"=c": texts},
        "features": {"-f": -np.ones(size)},
    }
    run = write_run(tmp_path / "r.h5", np.arange(size) % 2, {1: {"a;=p": np.linspace(0, 1, size)}}, **more)
    for name in ("x.csv", "x.parquet"):
        export.export_instances(run, first_state(run), tmp_path / name)
    rows = read(tmp_path / "x.csv")
    assert {row.pop("'-f") for row in rows} == {"-1"}
    cells = [cell for row in rows for pair in row.items() for cell in pair]
    assert not [cell for cell in cells if re.search(r"(^|;)\s*[=+\-@＝]", cell)]
    assert [row["text"].replace("'", "") for row in rows] == texts
    assert rows[8]["text"] == texts[8]
    assert parquet.read_table(tmp_path / "x.parquet")["text"].to_pylist() == texts


def test_gaps_are_empty_and_clashing_names_are_kept_apart(tmp_path):
    text = Texts.of([b"ok", b"\xff", b""])
    more = {"features": [[0, 1.5], [np.nan, np.nan], [1, 2]], "feature_names": ["kind", "truth"]}
    with Recorder(
        tmp_path / "r.h5", labels=[0, -1, 2], text=text, categories={"kind": ["x", "y"]}, **more
    ) as out:
        out.log(1, "soft", scores=[[0.5, 0.25, 0.25]], rows=[0])
        out.log(1, "hard", predictions=[1, 2], rows=[0, 2])
    run = read_run(tmp_path / "r.h5")
    export.export_instances(run, first_state(run), tmp_path / "x.csv")
    first, second, third = read(tmp_path / "x.csv")
    assert list(first)[:7] == ["instance", "text", "truth", "kind", "truth_", "cluster", "prediction of hard"]
    assert list(first.values())[6:] == ["1", "0", "0.5", "0.25", "0.25"]  # "soft" scored less, so is last
    assert list(second.values()) == ["1", "�", *[""] * 9]
    assert (third["kind"], third["truth_"], third["prediction of hard"]) == ("y", "2", "2")


def test_a_feature_that_repeats_a_column_is_written_once(tmp_path):
    more = {"columns": {"age": [30, 40], "bmi": [1, 2]}, "features": {"age": [30.0, 40.0], "bmi": [1, 2.5]}}
    run = write_run(tmp_path / "r.h5", [0, 1], {1: {"a": [0.1, 0.9]}}, **more)
    export.export_instances(run, first_state(run), tmp_path / "x.csv")
    assert list(read(tmp_path / "x.csv")[0])[2:6] == ["age", "bmi", "bmi_", "cluster"]


def test_an_empty_selection_gives_the_headings_alone(tmp_path):
    run = random_run(tmp_path / "r.h5", parties=1)
    assert (
        export.export_instances(run, replace(first_state(run), scope=Instances(())), tmp_path / "x.csv") == 0
    )
    assert (tmp_path / "x.csv").read_text() == '"instance","truth","cluster","score of p0"\n'


def test_batches_follow_each_other(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_CELLS", 1)
    run, path = random_run(tmp_path / "r.h5", size=3_000), tmp_path / "x.csv"
    export.export_instances(run, first_state(run), path)
    assert [int(row["instance"]) for row in read(path)] == list(range(3_000))


def test_it_overwrites_no_run_and_no_source(command, tmp_path):
    run = random_run(tmp_path / "run.csv")
    for name, cause in (
        ("run.csv", "is a run"),
        ("x.xlsx", r"\.csv or \.parquet"),
        ("no/x.csv", "not exist"),
    ):
        with pytest.raises(FedvisError, match=cause):
            export.export_instances(run, first_state(run), tmp_path / name)
    (folder := tmp_path / "results").mkdir()
    (source := folder / "scores.csv").write_text(content := "label,north,south\n0,0.1,0.2\n1,0.8,0.7\n")
    for given in (source, folder):
        done = command("export", given, "-o", source)
        assert (done.code, source.read_text()) == (2, content)
        assert "is read from" in done.err
