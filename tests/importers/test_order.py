"""Rows without ids that are in different orders, and results whose path names no epoch."""

import numpy as np
import pytest

from tests.importers.layouts import (
    ANIMALS,
    TWO,
    N,
    Y,
    assert_holds,
    at_epoch_one,
    imported,
    mapping,
    readings,
    refusal,
    shuffled,
)

SCORES = {"atlas": TWO.cube[0, 0], "borealis": TWO.cube[0, 1]}
ORDERS = {party: np.array(shuffled(range(N), seed)) for seed, party in enumerate(SCORES)}
AGES = np.random.default_rng(1).normal(50, 9, N)
LABELS = {"labels.npy": Y}
ROW = {"id_column": "row"}


def files(columns, suffix="csv", orders=ORDERS):
    """A file for each party, with its scores and these columns in its own order."""
    return {
        f"{party}.{suffix}": {
            name: values[order] for name, values in (columns | {"prob": SCORES[party]}).items()
        }
        for party, order in orders.items()
    }


ALIKE = dict.fromkeys(ORDERS, ORDERS["atlas"])
EVIDENCE = {
    "a feature": (lambda orders: LABELS | files({"age": AGES}, orders=orders), {}),
    "a category": (lambda orders: LABELS | files({"ward": ANIMALS[np.arange(N) % 3]}, orders=orders), {}),
    "a matrix": (lambda orders: LABELS | files({"x": np.c_[AGES, -AGES]}, "npz", orders), {}),
    "labels that are not used": (
        lambda orders: LABELS | files({"target": Y}, orders=orders),
        {"label_column": "labels"},
    ),
    "what was right": (
        lambda orders: (
            LABELS
            | {
                f"{p}.csv": {"correct": 1 * ((SCORES[p] >= 0.5) == Y)[order], "prob": SCORES[p][order]}
                for p, order in orders.items()
            }
        ),
        {},
    ),
}


@pytest.mark.parametrize("name", EVIDENCE)
def test_rows_that_are_shown_to_be_shuffled_are_a_question(name, tmp_path):
    source, options = EVIDENCE[name]
    assert ROW in readings(tmp_path / "shuffled", source(ORDERS), **options)
    run = imported(tmp_path / "in order", source(dict.fromkeys(ORDERS, np.arange(N))), **options)
    assert_holds(run, at_epoch_one(SCORES))


def test_shuffled_labels_behind_a_new_index_are_not_paired(tmp_path):
    source = {name: {"": np.arange(N)} | table for name, table in files({"y": Y}).items()}
    run = imported(tmp_path, source)
    assert np.isnan(run.scores(1, "atlas") + run.scores(1, "borealis")).all()


def test_a_feature_that_never_repeats_can_align_the_rows(tmp_path):
    source = files({"age": AGES}) | {"labels.csv": {"age": AGES, "label": Y}}
    assert {"id_column": "age"} in readings(tmp_path, source)
    run = imported(tmp_path, source, id_column="age")
    for party, scores in SCORES.items():
        np.testing.assert_allclose(
            np.sort(run.scores(1, party)[run.labels == 1]), np.sort(scores[Y == 1]), 1e-6
        )


def test_a_text_that_comes_twice_is_two_instances_in_a_shuffled_long_table(tmp_path):
    texts = np.array([f"name{row % 50}.example" for row in range(N)])
    rows = [
        {"client": p, "domain": t, "label": len(t) % 2, "prob": s}
        for p in SCORES
        for t, s in zip(texts, SCORES[p], strict=True)
    ]
    rows = shuffled(rows)
    run = imported(tmp_path, {"r.csv": rows}, class_names="0,1")
    assert list(run.text) == [row["domain"] for row in rows if row["client"] == rows[0]["client"]]
    for party, scores in SCORES.items():
        found = sorted(zip(run.text, run.scores(1, party), strict=True))
        assert found == sorted(zip(texts, scores.astype(np.float32), strict=True))


def test_features_beside_labels_in_another_order_are_not_joined(tmp_path):
    source = files({"label": Y}, orders=ALIKE) | {"data.csv": {"label": Y, "age": AGES}}
    assert readings(tmp_path, source) == [{"ignore": "data"}, ROW]


def test_row_numbers_under_any_name_are_offered_as_ids(tmp_path):
    source = LABELS | files({"order": np.arange(N)}, orders=ALIKE)
    assert readings(tmp_path, source) == [{"id_column": "order"}, ROW]
    assert_holds(imported(tmp_path, source, id_column="order"), at_epoch_one(SCORES))


def test_each_models_rank_of_the_rows_is_no_id(tmp_path):
    source = {f"{p}.csv": {"rank": s.argsort().argsort(), "prob": s} for p, s in SCORES.items()}
    assert_holds(imported(tmp_path, LABELS | source), at_epoch_one(SCORES))


@pytest.mark.parametrize("classes", [2, 5])
def test_confident_scores_that_fit_in_one_epoch_only_are_a_question(classes, tmp_path):
    rng = np.random.default_rng(classes)
    labels = rng.integers(0, classes, 1_000)

    def scores(strength):
        powers = np.exp(strength * np.eye(classes)[labels] + rng.normal(size=(len(labels), classes)))
        return powers / powers.sum(axis=1, keepdims=True)

    source = {"labels.npy": labels, "epoch_1/preds.npy": scores(0), "epoch_2/preds.npy": scores(4)}
    assert imported(tmp_path, source).epochs == [1, 2]  # An untrained model is at chance too.
    assert "epoch_3/preds looks like epoch_2/preds in another order" in refusal(
        tmp_path, {"epoch_3/preds.npy": rng.permutation(scores(4))}
    )


NAMES = [
    "{party}/epoch_{epoch}.npy",
    "round_{epoch}/{party}_preds.npy",
    "{party}/{epoch}.npy",
    "{party}_r{epoch}.npy",
]
NUMBERED = {(epoch, party): scores for epoch, party, scores in TWO.each() if epoch < 3}


def named(template, best):
    source = {
        template.format(epoch=epoch, party=party): scores for (epoch, party), scores in NUMBERED.items()
    }
    return LABELS | source | {template.format(epoch="_best", party="cedar").replace("__", "_"): best}


@pytest.mark.parametrize("template", NAMES)
def test_scores_of_no_epoch_are_shown_or_left_out_as_the_user_says(template, tmp_path):
    best = TWO.cube[2, 2]
    shown, ignored = readings(tmp_path, named(template, best))
    assert_holds(imported(tmp_path, {}, **ignored), NUMBERED)
    run = imported(tmp_path, {}, **shown)
    (party,) = (party.name for party in run.roster(2) if "best" in party.name)
    assert_holds(run, NUMBERED | {(2, party): best})


@pytest.mark.parametrize("template", NAMES)
def test_a_copy_of_a_numbered_epoch_is_left_out_and_named(template, tmp_path):
    run = imported(tmp_path, named(template, NUMBERED[1, "cedar"]))
    assert_holds(run, NUMBERED)
    assert f"(a copy of {template.format(epoch=1, party='cedar').removesuffix('.npy')})" in mapping(run)


def test_scores_that_a_pattern_leaves_out_are_no_feature(tmp_path):
    run = imported(tmp_path, named(NAMES[0], TWO.cube[2, 2]), pattern="{party}/epoch_{epoch}")
    assert_holds(run, NUMBERED)
    assert "left out: cedar/epoch_best (--pattern)" in mapping(run)
    assert "features" not in mapping(run)
