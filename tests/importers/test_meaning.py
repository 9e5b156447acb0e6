"""Labels, scores and descriptions mean what their owner meant, or the import stops and names the option."""

import numpy as np
import pytest

from tests.importers.layouts import (
    ANIMALS,
    DOMAINS,
    FIVE,
    TWO,
    N,
    Y,
    assert_holds,
    at_epoch_one,
    both,
    imported,
    readings,
    refusal,
)

P, Q = TWO.cube[0, :2]
NOISE = np.random.default_rng(1).random((3, N))


def spelled(*names):
    return np.array(names)[Y]


@pytest.mark.parametrize(
    "names",
    [
        (0, 1),
        (-1, 1),
        (1, 2),
        (0.0, 1.0),
        (False, True),
        ("FALSE", "TRUE"),
        ("no", "yes"),
        ("normal", "attack"),
        ("cat", "dog"),
        ("<=50K", ">50K"),
    ],
)
@pytest.mark.parametrize("name", ["r.csv", "r.h5", "r.json", "r.parquet"])
def test_labels_in_any_spelling(names, name, tmp_path):
    assert_holds(imported(tmp_path, {name: {"label": spelled(*names), "a": P}}), {(1, "a"): P})


def test_spaces_and_ignored_letter_case_make_no_new_class(tmp_path):
    run = imported(
        tmp_path, {"r.csv": "label,score\nHam,0.1\n spam,0.9\nSPAM ,0.8\nham,0.2"}, letter_case="ignore"
    )
    assert (run.classes, run.labels.tolist()) == (["Ham", "spam"], [0, 1, 1, 0])


def test_minus_one_among_zeros_and_ones_is_unknown(tmp_path):
    assert imported(tmp_path, {"r.npz": {"y": [0, -1, 1], "p": [0.1, 0.2, 0.9]}}).labels.tolist() == [
        0,
        -1,
        1,
    ]


def test_scores_for_the_first_class_in_the_alphabet_need_it_named(tmp_path):
    files = {"r.csv": {"label": spelled("dog", "cat"), "a": P}}
    assert "--positive-class" in refusal(tmp_path, files)
    run = imported(tmp_path, files, positive_class="cat")
    assert run.classes == ["dog", "cat"]
    assert_holds(run, {(1, "a"): P})


def test_scores_that_say_nothing_cannot_tell_two_neutral_classes_apart(tmp_path):
    assert "--positive-class" in refusal(
        tmp_path, {"r.csv": {"label": spelled("cat", "dog"), "score": [0.3] * N}}
    )


@pytest.mark.parametrize(("order", "step"), [("normal,attack", 1), ("attack,normal", -1)])
def test_the_order_of_two_columns_is_never_chosen_by_which_does_better(order, step, tmp_path):
    files = {"y.npy": spelled("normal", "attack"), "a.npy": both(P)[:, ::step]}
    offered = {options["class_names"]: options for options in readings(tmp_path, files)}
    assert readings(tmp_path, files, positive_class="attack") == list(offered.values())
    assert set(offered) == {"normal,attack", "attack,normal"}
    run = imported(tmp_path, files, **offered[order])
    assert run.classes == ["normal", "attack"]
    assert_holds(run, {(1, "a"): P})


def test_a_column_may_name_its_class(tmp_path):
    run = imported(tmp_path, {"a.csv": {"label": spelled("benign", "dga"), "prob_benign": 1 - P}})
    assert_holds(run, {(1, "a"): P})


def test_another_positive_class_turns_scores_for_both_classes_round(tmp_path):
    run = imported(tmp_path, {"y.npy": Y, "a.npy": both(P), "b_pred.npy": Y}, positive_class="0")
    assert run.classes == ["1", "0"]
    assert_holds(run, {(1, "a"): 1 - P, (1, "b"): 1 - Y}, 1 - Y)


def test_classes_out_of_alphabetical_order_need_naming(tmp_path):
    names = ANIMALS[[2, 0, 1, 4, 3]]
    files = {"y.npy": names[FIVE.labels], "a.npy": FIVE.cube[0, 0]}
    assert "--class-names" in refusal(tmp_path, files)
    for run in (
        imported(tmp_path, files, class_names=",".join(names)),
        imported(tmp_path, {"classes.json": names}),
    ):
        assert run.classes == list(names)
        assert_holds(run, {(1, "a"): FIVE.cube[0, 0]}, FIVE.labels)


def test_a_second_label_column_names_the_classes(tmp_path):
    run = imported(tmp_path, {"r.csv": {"label": Y, "label_name": spelled("zebra", "ant"), "a": P}})
    assert run.classes == ["zebra", "ant"]
    assert_holds(run, {(1, "a"): P})


@pytest.mark.parametrize("names", [(0, 1), (-1, 1), (2, 4), ("e", "p"), (False, True)])
def test_hard_labels_are_marked_as_hard(names, tmp_path):
    run = imported(tmp_path, {"r.csv": {"actual": spelled(*names), "svm": np.array(names)[(P > 0.5) * 1]}})
    assert_holds(run, {(1, "svm"): P > 0.5})
    assert run.party("svm").hard


def test_hard_labels_of_many_classes_as_text(tmp_path):
    predicted = FIVE.cube[0, 0].argmax(1)
    table = {
        "true": ANIMALS[FIVE.labels],
        "predicted": ANIMALS[predicted],
        "confidence": FIVE.cube[0, 0].max(1),
    }
    assert_holds(imported(tmp_path, {"a.csv": table}), {(1, "a"): np.eye(5)[predicted]}, FIVE.labels)


@pytest.mark.parametrize("name", ["confidence", "score"])
def test_confidence_in_the_predicted_class_is_not_the_positive_probability(name, tmp_path):
    run = imported(tmp_path, {"a.csv": {"label": Y, "pred": (P > 0.5) * 1, name: both(P).max(1)}})
    assert_holds(run, {(1, "a"): P})


def test_a_saturated_epoch_does_not_make_a_party_hard(tmp_path):
    run = imported(tmp_path, {"y.npy": Y, "round1/a.npy": P, "round2/a.npy": P.round()})
    assert not run.roster(2)[0].hard


STRAY = np.where(np.arange(N) == 3, 1.7, P)
AMBIGUOUS = {
    "percent": ({"r.csv": {"label": Y, "score": 100 * P}}, "--scores-are", {"scores_are": "percent"}),
    "log": ({"r.csv": {"label": Y, "score": np.log(P)}}, "--scores-are", {"scores_are": "log-probabilities"}),
    "odd label": (
        {"r.csv": {"is_dga": Y, "score": P}},
        "--label-column is_dga",
        {"label_column": "is_dga"},
    ),
    "two labels": (
        {"r.csv": {"label": 1 - Y, "target": Y, "score": P}},
        "--label-column",
        {"label_column": "target"},
    ),
    "two label files": (
        {"a_labels.npy": Y, "b_labels.npy": 1 - Y, "r.npy": P},
        "--label-column",
        {"label_column": "a_labels.npy"},
    ),
    "two scores": ({"r.csv": {"y": Y, "score": P, "prob": Q}}, "--ignore prob", {"ignore": "prob"}),
    "site": (
        {"r.csv": {"id": range(N), "site": ["n", "s"] * 30, "y": Y, "score": P}},
        "--party-column",
        {"party_column": "none"},
    ),
    "feature": (
        {"t.csv": {"y": Y, "salary": 50 * NOISE[0], "z": NOISE[1], "r": P}},
        "a score or a feature",
        {"score_columns": "r"},
    ),
    "group id": (
        {"r.csv": {"id": np.arange(N) // 2, "y": Y, "score": P}},
        "--id-column",
        {"id_column": "row"},
    ),
    "short array": ({"y.npy": Y, "r_preds.npy": P, "b_preds.npy": Q[1:]}, "--ignore", {"ignore": "b_*"}),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_the_option_that_a_refusal_names_settles_it(name, tmp_path):
    files, hint, options = AMBIGUOUS[name]
    assert hint in refusal(tmp_path, files)
    assert_holds(imported(tmp_path, files, **options), {(1, "r"): P})


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"r.csv": {"y": Y, "a": STRAY, "b": Q}}, "fits neither probabilities nor logits"),
        ({"r.csv": {"y": Y, "score": np.where(NOISE[0] < 0.3, -1, P)}}, "fits neither"),
        ({"r.csv": {"y": Y, "a": TWO.logits[0, 0], "b": Q}}, 'those of "b" look like probabilities'),
        ({"r.csv": {"y": Y, "a": ["error", *P[1:]], "b": Q}}, 'holds "error" among numbers'),
        ({"r.csv": {"y": Y, "score": ["error", *P[1:]]}}, 'holds "error" among numbers'),
        ({"r.csv": {"y": FIVE.labels, "score": P}}, "scores are for 2 classes"),
        ({"r.csv": {"y": Y, "confidence": both(P).max(1)}}, "never below 0.5"),
        ({"r.csv": {"y": Y, "height": 50 * NOISE[0], "z": NOISE[1] + 2}}, "No scores were found"),
        ({"r.csv": [r | {"epoch": r["id"] % 2} for r in TWO.rows()]}, "--epoch-column"),
        ({"r.csv": [r | {"round": r["round"] / 4} for r in TWO.rows()]}, "not a whole number"),
        ({"r.csv": "label,a,a\n0,0.1,0.2\n1,0.9,0.8"}, 'Two columns are called "a"'),
        (
            {"y.csv": {"id": range(N), "y": Y}, "a.csv": {"id": range(N, 2 * N), "score": P}},
            "No id in a/id, such as",
        ),
        ({"y.npy": Y, "round1/a.npy": P, "round2/a.npy": P[1:]}, "has 59 rows, but y has 60"),
        ({"y.npy": Y, "round1/a.npy": P, "round1/b.npy": P[1:]}, "has 59 rows, but y has 60"),
        ({"y.npy": Y, "preds_1.npy": P, "preds_2.npy": Q}, "could be epochs or parties"),
        (
            {"r.npz": {"y": Y} | {f"{m}_{n}": P for m in ("mlp", "cnn") for n in (64, 128)}},
            "could be epochs or parties",
        ),
        (
            {"y.npy": Y, "round1/step1/a.npy": P, "round2/step5/a.npy": Q},
            "two numbers that could be the epoch",
        ),
        (
            {f"round{e}.csv": {"round": [7 + e] * N, "y": Y, "a": P} for e in (1, 2)},
            "names another epoch than its contents",
        ),
        (
            {"part-0.csv": {"y": Y, "a": P}, "part-1.csv": {"y": Y, "b": P}},
            "has other columns than the parts",
        ),
        ({"y.npy": Y, "a/batch_0.npy": P[:9], "a/batch_1.npy": both(P[9:])}, "so it cannot follow"),
        ({"r.csv": {"y": FIVE.labels + 1, "pred": FIVE.labels}}, "The predictions hold 0"),
        ({"r.csv": TWO.rows(client="who", id=None)}, 'come again for each value of "who"'),
        ({"r.npz": {"y": Y, "rounds": range(5), "clients": list("abcd"), "p": TWO.cube}}, "fits no axis"),
    ],
)
def test_what_cannot_be_right_is_refused_with_its_cause(files, cause, tmp_path):
    assert cause in refusal(tmp_path, files)


@pytest.mark.parametrize(
    "option",
    [
        "label_column",
        "epoch_column",
        "score_columns",
        "global_party",
        "positive_class",
        "scores_are",
        "axes",
        "pattern",
    ],
)
def test_an_option_that_names_nothing_is_refused(option, tmp_path):
    assert "--" + option.replace("_", "-") in refusal(tmp_path, {"r.csv": TWO.rows()}, **{option: "nothing"})


def test_options_override_every_guess(tmp_path):
    rows = TWO.rows(round="when", client="who", id="which", label="was", score="said")
    names = {"epoch_column": "when", "party_column": "who", "id_column": "which", "label_column": "was"}
    decoys = {"round": 5, "client": "x", "id": 1, "label": 0, "score": 0.5}
    run = imported(
        tmp_path, {"r.csv": [r | decoys for r in rows]}, score_columns="said", global_party="cedar", **names
    )
    assert_holds(run, TWO.expected())
    assert [party.name for party in run.roster(1) if party.role == "global"] == ["cedar"]


def test_scores_without_labels_open_when_asked(tmp_path):
    run = imported(tmp_path, {"a.npy": P, "b.npy": Q}, label_column="none")
    assert_holds(run, {(1, "a"): P, (1, "b"): Q}, [-1] * N)


def test_features_in_a_second_file_are_joined_by_id(tmp_path):
    files = {
        "results.csv": "id,actual,lr\n5,0,0.1\n6,1,0.9\n7,1,0.8",
        "features.csv": ",id,credit_score,risk,job,site\n"
        "0,7,700,0.5,cook,n\n1,9,900,0.1,vet,n\n2,5,500,0.25,vet,s",
    }
    run = imported(tmp_path, files)
    assert (run.parties, run.feature_names) == (["lr"], ["credit_score", "risk", "job"])
    np.testing.assert_array_equal(run.features, [[500, 0.25, 1], [np.nan] * 3, [700, 0.5, 0]])
    assert run.categories == {"job": ("cook", "vet")}
    assert run.column("site").values.tolist() == [1, -1, 0]


def test_features_beside_scores_are_not_models(tmp_path):
    table = {
        "domain": DOMAINS,
        "length": np.arange(N),
        "vowel_ratio": NOISE[0],
        "male": NOISE[1].round(),
        "site": ["n", "s"] * 30,
    }
    files = {"r.csv": table | {"label": Y, "mlp": P, "svm": (Q > 0.5) * 1}}
    assert {"score_columns": "mlp,svm"} in readings(tmp_path, files)
    run = imported(tmp_path, files, score_columns="mlp,svm")
    assert_holds(run, at_epoch_one({"mlp": P, "svm": Q > 0.5}))
    assert (run.feature_names, run.column_names) == (["length", "vowel_ratio", "male"], ["site"])


def test_a_column_that_never_changes_is_a_feature(tmp_path):
    run = imported(tmp_path, {f"round{e}.csv": {"y": Y, "z": NOISE[0], "a": p} for e, p in ((1, P), (2, Q))})
    assert (run.parties, run.feature_names) == (["a"], ["z"])


def test_arrays_of_features_images_and_weights_are_kept(tmp_path):
    arrays = {"y": Y, "X": NOISE.T, "feature_names": ["u", "v", "w"], "images": np.ones((N, 4, 4), "u1")}
    arrays |= {"round1/a/preds": P, "round1/a/weights/fc.bias": Q, "round1/a@num_examples": 12}
    run = imported(tmp_path, {"r.h5": arrays})
    assert_holds(run, {(1, "a"): P})
    assert (run.feature_names, run.images.shape, run.party("a").examples) == (["u", "v", "w"], (N, 4, 4), 12)
    np.testing.assert_array_equal(run.weights(1, "a")["fc.bias"], Q)


def test_metrics_and_roles_in_a_long_table_or_beside_it_are_logged(tmp_path):
    rows = [
        r | {"loss": 1 / r["round"], "role": "global" if r["client"] == "cedar" else "local"}
        for r in TWO.rows()
    ]
    run = imported(
        tmp_path, {"r.csv": rows, "metrics.csv": "round,client,f1_score,num_examples\n2,atlas,0.25,40"}
    )
    assert_holds(run, TWO.expected())
    assert (dict(run.roster(2)[0].metrics), run.roster(2)[0].examples) == (
        {"loss": 0.5, "f1_score": 0.25},
        40,
    )
    assert run.main_global(2) == "cedar"


def test_a_lone_numbered_column_is_a_party_if_it_has_company_later(tmp_path):
    files = {"round1.csv": {"y": Y, "prob_0": P}, "round2.csv": {"y": Y, "prob_0": P, "prob_1": Q}}
    assert_holds(imported(tmp_path, files), {(1, "0"): P, (2, "0"): P, (2, "1"): Q})


def test_a_model_may_have_a_name_that_sounds_like_a_feature(tmp_path):
    scores = {"random_features": P, "weight_decay": Q}
    run = imported(tmp_path, {"r.csv": {"y": Y, "weight": NOISE[0]} | scores})
    assert_holds(run, at_epoch_one(scores))


def test_a_matrix_is_no_part_of_a_column_of_the_same_name(tmp_path):
    run = imported(tmp_path, {"r.h5": {"y": Y, "score": P, "a/age": np.arange(N), "b/age": np.ones((N, 2))}})
    assert run.features[:, 0].tolist() == list(range(N))
    assert "left out: r/b/age (not recognised)" in run.mapping
