"""Regression, multi-label and values as people store them: read rightly, or asked about."""

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from fedvis import open_run, performance
from fedvis.importers.sources import plan_of
from tests.importers.layouts import imported, readings, refusal
from tests.networks import forward, mlp, random_weights

N, RNG = 120, np.random.default_rng(0)
SLOTS = [(epoch, party) for epoch in (1, 2, 3) for party in ("north", "global")]
LAST, CASES = SLOTS[-1], [f"case{row:03}" for row in range(N)]
Y = RNG.normal(150, 60, N).round(2)
HAT = {slot: (Y + RNG.normal(0, 30, N)).round(2) for slot in SLOTS}
DICE = {slot: RNG.beta(8, 2, N).round(4) for slot in SLOTS}
HD = {slot: RNG.gamma(2, 3, N).round(2) for slot in SLOTS}
TAGS, NAMES = (RNG.random((N, 3)) < 0.4).astype(int), ["edema", "pleural_effusion", "mass"]
LOGITS = {slot: (2 * TAGS - 1 + RNG.normal(0, 1, (N, 3))).round(3) for slot in SLOTS}
PROBS = {slot: expit(logits) for slot, logits in LOGITS.items()}
AGE, PATIENT = RNG.integers(20, 90, N), np.arange(N) // 3


def long(columns, shuffled=False):
    rows = pd.concat(pd.DataFrame({"round": e, "client": p, **columns((e, p))}) for e, p in SLOTS)
    return (rows.sample(frac=1, random_state=0) if shuffled else rows).to_csv(index=False)


def cube(results):
    return np.reshape(list(results.values()), (3, 2, *results[LAST].shape))


def alone(results):
    return {(1, "model"): results[LAST]}


def last_epoch(results):
    return {(1, party): results[3, party] for party in ("north", "global")}


def labelled(form, matrix):
    return {form.format(name): column for name, column in zip(NAMES, matrix.T, strict=True)}


def assert_layer(run, expected, value=None):
    held = {
        (epoch, party.name) for epoch in run.epochs for party in run.roster(epoch) if party.has(value or "")
    }
    assert held == set(expected)
    for slot, numbers in expected.items():
        assert_allclose(run.values(*slot, value) if value else run.scores(*slot), numbers, rtol=1e-5)


def assert_plan_repeats(run, folder):
    again = open_run(folder, plan=plan_of(run))
    assert (again.kind, again.roster(1), again.size) == (run.kind, run.roster(1), run.size)


AXES = {"rounds": [1, 2, 3], "clients": ["north", "global"]}
REGRESSIONS = {
    "two columns": ({"results.csv": {"y_true": Y, "y_pred": HAT[LAST], "age": AGE}}, alone(HAT)),
    "named by the quantity": ({"results.csv": {"price": Y, "predicted_price": HAT[LAST]}}, None),
    "with an interval": (
        {"results.json": {"target": Y, "pred": HAT[LAST], "pred_std": HD[LAST], "pred_upper": HAT[LAST] + 9}},
        alone(HAT),
    ),
    "long": ({"r.csv": long(lambda s: {"id": np.arange(N), "actual": Y, "prediction": HAT[s]}, True)}, HAT),
    "wide": (
        {"r.parquet": {"y": Y, "pred_north": HAT[3, "north"], "global": HAT[LAST], "bmi": Y / 2}},
        last_epoch(HAT),
    ),
    "files": ({"y_test.npy": Y, **{f"round_{e}/{p}.npy": HAT[e, p][:, None] for e, p in SLOTS}}, HAT),
    "cube": ({"r.h5": {"targets": Y, "preds": cube(HAT), **AXES}}, HAT),
}


@pytest.mark.parametrize("layout", REGRESSIONS)
def test_regression(tmp_path, layout):
    files, expected = REGRESSIONS[layout]
    run = imported(tmp_path, files)
    assert run.kind == "regression"
    assert_allclose(run.targets, Y)
    assert_layer(run, expected or {(1, run.parties[0]): HAT[LAST]})
    assert_plan_repeats(run, tmp_path)


def test_whole_targets_with_fractional_predictions_are_a_regression(tmp_path):
    run = imported(tmp_path, {"r.csv": {"y_true": Y.round(), "y_pred": HAT[LAST]}})
    assert_array_equal(run.targets, Y.round())


@pytest.mark.parametrize(
    ("truth", "predicted"),
    [(AGE, AGE + RNG.integers(-9, 9, N)), (AGE % 5 + 1, (AGE % 5 + 1 + RNG.normal(size=N)).round(2))],
)
def test_numbers_that_could_be_classes_or_a_quantity_are_asked_about(tmp_path, truth, predicted):
    files = {"r.csv": {"y_true": truth, "y_pred": predicted}}
    assert {"task": "regression"} in readings(tmp_path, files)
    assert_array_equal(imported(tmp_path, files, task="regression").targets, truth)


def test_unnamed_columns_beside_targets_are_asked_about(tmp_path):
    files = {"r.csv": {"y_true": Y, "ridge": HAT[LAST], "forest": HAT[1, "north"], "bmi": Y / 900}}
    assert readings(tmp_path, files)[0] == {"score_columns": "ridge,forest"}


def test_a_missing_target_or_prediction_is_a_gap_and_a_word_is_refused(tmp_path):
    run = imported(tmp_path, {"r.csv": "y_true,y_pred\n1.5,2.5\n,3.5\n2.25,\n7.5,7\n"})
    assert (run.labelled, np.isnan(run.epoch_scores(1).values).sum()) == (3, 1)
    files = {"r.csv": "y_true,y_pred\n1.5,2.5\n2.25,failed\n7.5,7\n"}
    assert '"failed"' in refusal(tmp_path, files, task="regression")


MULTILABEL = {
    "matrices": ({"results.npz": {"y_true": TAGS, "probs": PROBS[LAST], "classes": NAMES}}, alone(PROBS)),
    "logits in a cube": ({"r.h5": {"labels": TAGS, "logits": cube(LOGITS), "classes": NAMES, **AXES}}, PROBS),
    "prefixed columns": (
        {"r.csv": long(lambda s: labelled("true_{}", TAGS) | labelled("prob_{}", PROBS[s]))},
        PROBS,
    ),
    "bare columns": (
        {
            "results.csv": labelled("{}", TAGS)
            | dict(reversed(labelled("{}_prob", PROBS[LAST]).items()))
            | labelled("{}_pred", (LOGITS[LAST] > 0) * 1)
        },
        alone(PROBS),
    ),
    "hard": (
        {"results.csv": labelled("label_{}", TAGS) | labelled("pred_{}", (LOGITS[LAST] > 0) * 1)},
        {(1, "model"): LOGITS[LAST] > 0},
    ),
    "two files": (
        {
            "labels.csv": {"id": CASES, **labelled("{}", TAGS)},
            "global.csv": {"id": CASES[::-1], **labelled("logit_{}", LOGITS[LAST][::-1])},
        },
        {(1, "global"): PROBS[LAST]},
    ),
}


@pytest.mark.parametrize("layout", MULTILABEL)
def test_multilabel(tmp_path, layout):
    files, expected = MULTILABEL[layout]
    run = imported(tmp_path, files)
    assert (run.kind, run.classes) == ("multilabel", NAMES)
    assert_array_equal(run.label_matrix, TAGS)
    assert_layer(run, expected)
    assert run.party(run.parties[0]).hard == (layout == "hard")
    assert_plan_repeats(run, tmp_path)


VALUES = {
    "a row for each case": ({"results.csv": {"case": CASES, "dice": DICE[LAST], "hd95": HD[LAST]}}, alone),
    "with a diagnosis": (
        {"results.csv": {"id": CASES, "label": TAGS[:, 0], "dice": DICE[LAST], "hd95": HD[LAST]}},
        alone,
    ),
    "long": ({"r.csv": long(lambda s: {"case_id": CASES, "dice": DICE[s], "hd95": HD[s]})}, dict),
    "files": (
        {f"round_{e}/{p}.csv": {"patient": CASES, "dice": DICE[e, p], "hd95": HD[e, p]} for e, p in SLOTS},
        dict,
    ),
    "wide": (
        {
            "r.csv": {"scan": CASES}
            | {
                f"{p}_{name}": each[3, p]
                for p in ("north", "global")
                for name, each in (("dice", DICE), ("hd95", HD))
            }
        },
        last_epoch,
    ),
    "a file for each value": (
        {
            f"{name}.csv": {"case": CASES, "north": each[3, "north"], "global": each[LAST]}
            for name, each in (("dice", DICE), ("hd95", HD))
        },
        last_epoch,
    ),
}


@pytest.mark.parametrize("layout", VALUES)
def test_values(tmp_path, layout):
    files, arranged = VALUES[layout]
    run = imported(tmp_path, files)
    assert (run.kind, run.value_names, run.column("id").categories) == ("values", ("dice", "hd95"), (*CASES,))
    assert_layer(run, arranged(DICE), "dice")
    assert_layer(run, arranged(HD), "hd95")
    assert_plan_repeats(run, tmp_path)


def test_arrays_of_values_are_offered_as_such(tmp_path):
    files = {f"round_{e}/{p}/dice.npy": DICE[e, p] for e, p in SLOTS}
    assert readings(tmp_path, files) == [{"task": "values"}]
    assert_layer(imported(tmp_path, files, task="values"), DICE, "dice")


def test_a_dice_score_is_no_probability_and_a_site_is_no_model(tmp_path):
    table = {"case": CASES, "site": np.resize(["a", "b"], N), "label": [1] * N, "dice_score": DICE[LAST]}
    run = imported(tmp_path, {"results.csv": table})
    assert (run.kind, run.site_names) == ("values", ("a", "b"))
    assert_layer(run, alone(DICE), "dice_score")


def test_several_rows_of_a_case_are_asked_about(tmp_path):
    organs = {
        "case": CASES * 2,
        "organ": ["liver"] * N + ["spleen"] * N,
        "dice": [*DICE[LAST], *HD[LAST] / 99],
    }
    assert readings(tmp_path, {"results.csv": organs})[0] == {"class_column": "organ"}
    run = imported(tmp_path, {"results.csv": organs}, class_column="organ")
    assert_layer(run, alone(DICE), "dice_liver")


def test_a_score_beside_labels_of_one_is_asked_about(tmp_path):
    files = {"results.csv": {"case": CASES, "label": [1] * N, "score": DICE[LAST]}}
    assert readings(tmp_path, files) == [{"task": "classification"}, {"task": "values"}]
    assert_layer(imported(tmp_path, files, task="values"), alone(DICE), "score")


def test_a_row_of_means_is_no_case(tmp_path):
    run = imported(tmp_path, {"results.csv": {"case": [*CASES, "Mean"], "dice": [*DICE[LAST], 0.8]}})
    assert_layer(run, alone(DICE), "dice")


@pytest.mark.parametrize("results", [{"y_true": Y, "y_pred": HAT[LAST]}, {"dice": DICE[LAST]}])
def test_without_ids_a_site_may_be_a_model_or_an_owner(tmp_path, results):
    files, task = {"r.csv": results | {"site": np.resize(["a", "b"], N)}}, "values" * ("dice" in results)
    assert readings(tmp_path, files, task=task) == [{"party_column": "site"}, {"party_column": "none"}]


@pytest.mark.parametrize("truth", [Y, Y.round(), TAGS])
def test_checkpoints_are_scored_for_their_task(tmp_path, truth):
    rows, widths = RNG.normal(size=(N, 4)).astype(np.float32), [4, 5, truth.size // N]
    weights, options = random_weights(widths), {}
    files = {"X.npy": rows, "y.npy": truth, "model.onnx": mlp(random_weights(widths, 1))}
    files["round_2/global.safetensors"] = safetensors.numpy.save(weights)
    if truth.ndim == 1 and truth is not Y:
        (options,) = readings(tmp_path, files)
    run, outputs = imported(tmp_path, files, **options), forward(weights, rows)[-1]
    assert_array_equal(run.targets if truth.ndim == 1 else run.label_matrix, truth)
    assert_allclose(run.scores(2, "global"), outputs[:, 0] if truth.ndim == 1 else expit(outputs), atol=1e-5)


def test_a_row_of_totals_is_no_instance(tmp_path):
    table = {"id": [*range(N), "Total"], "y_true": [*Y, Y.sum()], "y_pred": [*HAT[LAST], 1e4]}
    assert_allclose(imported(tmp_path, {"r.csv": table}).targets, Y)


@pytest.mark.parametrize(("spoiled", "beside"), [("dice", "hd95"), ("loss", "dice"), ("y_true", "y_pred")])
def test_a_stray_word_among_numbers_is_named(tmp_path, spoiled, beside):
    table = {"case": CASES, spoiled: ["#DIV/0!", *DICE[LAST][1:]], beside: HD[LAST]}
    assert '"#DIV/0!"' in refusal(tmp_path, {"r.csv": table})


def test_tokens_are_offered_as_weights(tmp_path):
    files = {"r.csv": long(lambda s: {"doc_id": CASES, "loss": HD[s], "n_tokens": AGE})}
    assert readings(tmp_path, files) == [{"weight_column": "n_tokens"}, {"weight_column": "none"}]
    run = imported(tmp_path, files, weight_column="n_tokens")
    assert_array_equal(run.sample_weight, AGE)
    assert_layer(run, HD, "loss")


def test_groups_weights_and_values_beside_a_classifier_s_scores(tmp_path):
    instances = {"id": CASES, "patient_id": PATIENT, "sample_weight": AGE / 90, "label": TAGS[:, 0]}
    files = {"r.csv": long(lambda s: instances | {"prob": PROBS[s][:, 0], "regret": HD[s]})}
    run = imported(tmp_path, files, value_columns="regret")
    assert_array_equal(run.groups, PATIENT)
    assert_allclose(run.sample_weight, AGE / 90)
    assert_layer(run, {slot: scores[:, 0] for slot, scores in PROBS.items()})
    assert_layer(run, HD, "regret")
    plain = imported(tmp_path, files, group_column="none", weight_column="none")
    assert (plain.groups, plain.sample_weight) == (None, None)


@pytest.mark.parametrize(
    ("column", "measure", "size"),
    [("name", "dice", N), ("name", "dice", 5), ("study", "dice", 5), ("mrn", "loss", N)],
)
def test_cases_under_a_name_that_runs_may_have_are_asked_about(tmp_path, column, measure, size):
    files = {"a.csv": long(lambda slot: {column: CASES[:size], measure: DICE[slot][:size]})}
    [options] = readings(tmp_path, files)
    assert_allclose(
        imported(tmp_path, files, **options).epoch_values(3, measure).values[1], DICE[LAST][:size]
    )


@pytest.mark.parametrize(
    "table",
    [
        "run,dice\nunet,0.8\nvnet,0.7",
        "name,dice\nfedavg,0.8\nfedprox,0.7",
        "Name,State,dice\nunet,finished,0.8\nvnet,finished,0.7",
    ],
)
def test_a_list_of_runs_with_their_dice_is_a_log(tmp_path, table):
    run = imported(tmp_path, {"a.csv": table})
    assert (run.size, [party.metrics["dice"] for party in run.roster(1)]) == (0, [0.8, 0.7])


@pytest.mark.parametrize("step", [3, 2.5])
def test_the_only_column_of_a_file_of_truth_may_be_a_quantity(step, tmp_path):
    ids, truth = [f"P{i}" for i in range(40)], 100 + step * np.arange(40)
    files = {"ground_truth.csv": {"id": ids, "progression": truth, "site": ["north", "south"] * 20}}
    run = imported(tmp_path, files | {"global.csv": {"id": ids, "prediction": truth + 0.25}})
    assert performance(run, "rmse").values.tolist() == [[0.25]]
