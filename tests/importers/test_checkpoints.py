import argparse
import csv
import gzip
import json
import pickle
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import softmax

from fedvis import FedvisError, open_run
from fedvis.importers.checkpoints.folder import holds_checkpoints
from fedvis.importers.options import Options
from fedvis.inference.runs import party_network
from tests.networks import forward, mlp, random_weights

WIDTHS = [4, 4, 4, 4, 4, 4, 3]  # more than ten tensors, of few shapes
ROWS = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)
LABELS = np.arange(30) % 3
WEIGHTS = {
    (epoch, party): random_weights(WIDTHS, 7 * epoch + len(party))
    for epoch in (2, 10)
    for party in ("global", "north")
}


def scores(weights):
    return softmax(forward(weights, ROWS)[-1], axis=1)


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "source").mkdir()
    np.save(folder / "X.npy", ROWS)
    np.save(folder / "y.npy", LABELS)
    return folder


def save_torch(path, weights):
    torch = pytest.importorskip("torch")
    torch.save(
        {"epoch": 1, "state_dict": {f"module.{k}": torch.tensor(v) for k, v in weights.items()}}, f"{path}.pt"
    )


SAVERS = {
    "npz": lambda path, weights: np.savez(path, **weights),
    "list": lambda path, weights: np.savez(path, *weights.values()),
    "safetensors": lambda path, weights: save_file(weights, f"{path}.safetensors"),
    "torch": save_torch,
    "onnx": lambda path, weights: path.with_suffix(".onnx").write_bytes(mlp(weights)),
}


@pytest.mark.parametrize("kind", SAVERS)
def test_each_format_gives_the_networks_scores(kind, folder):
    if kind != "onnx":
        (folder / "net.onnx").write_bytes(mlp(random_weights(WIDTHS)))
    for (epoch, party), weights in WEIGHTS.items():
        SAVERS[kind](folder / f"{party}_round{epoch}", weights)
    run = open_run(folder)
    assert (run.epochs, run.parties, run.main_global(10)) == ([2, 10], ["north", "global"], "global")
    assert (run.labels == LABELS).all()
    for member, weights in WEIGHTS.items():
        np.testing.assert_allclose(run.scores(*member), scores(weights), atol=1e-5)
        np.testing.assert_allclose(party_network(run, *member).scores(ROWS), scores(weights), atol=1e-5)


def test_parties_may_have_graphs_of_their_own(folder):
    parties = {"deep": random_weights([4, 6, 3]), "flat": random_weights([4, 3])}
    for name, weights in parties.items():
        (folder / f"{name}.onnx").write_bytes(mlp(weights))
    run = open_run(folder)
    for name, weights in parties.items():
        np.testing.assert_allclose(party_network(run, 1, name).scores(ROWS), scores(weights), atol=1e-5)


def test_bfloat16_is_widened(folder):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file

    (folder / "net.onnx").write_bytes(mlp(weights := random_weights([4, 3])))
    narrow = {name: torch.tensor(tensor).bfloat16() for name, tensor in weights.items()}
    save_file(narrow, folder / "north.safetensors")
    widened = {name: tensor.float().numpy() for name, tensor in narrow.items()}
    np.testing.assert_allclose(open_run(folder).scores(1, "north"), scores(widened), atol=1e-5)


@pytest.mark.parametrize("suffix", [".pt", ".npz"])
@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_a_pickles_code_is_never_run(suffix, folder, tmp_path):
    pytest.importorskip("torch")

    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (folder / "net.onnx").write_bytes(mlp(random_weights(WIDTHS)))
    if suffix == ".pt":
        (folder / "north.pt").write_bytes(pickle.dumps({"0.weight": Trap()}))
    else:
        np.savez(folder / "north.npz", np.array([Trap()]))
    with pytest.raises(FedvisError, match=r"north.*pickle"):
        open_run(folder)
    assert not (tmp_path / "ran").exists()


def test_what_lies_beside_a_state_dict_is_skipped_and_never_run(folder, tmp_path):
    torch = pytest.importorskip("torch")

    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (folder / "net.onnx").write_bytes(mlp(random_weights(WIDTHS)))
    state = {name: torch.tensor(tensor) for name, tensor in WEIGHTS[2, "north"].items()}
    beside = {
        "accuracy": np.float64(0.9),
        "losses": np.ones(3),
        "args": argparse.Namespace(lr=1),
        "x": Trap(),
    }
    torch.save({"state_dict": state, **beside}, folder / "north.pt")
    np.testing.assert_allclose(open_run(folder).scores(1, "north"), scores(WEIGHTS[2, "north"]), atol=1e-5)
    torch.save({"state_dict": state | {"0.bias": Trap()}}, folder / "north.pt")
    with pytest.raises(FedvisError, match="holds more than tensors"):
        open_run(folder)
    assert not (tmp_path / "ran").exists()


def test_a_table_gives_features_labels_and_columns(tmp_path):
    (folder := tmp_path / "source").mkdir()
    (folder / "north.onnx").write_bytes(mlp(weights := random_weights([4, 3])))
    names = ["cat", "ant", "bee"]
    lines = [f"{i},{','.join(map(str, ROWS[i]))},{names[LABELS[i]]},f{i % 2}" for i in range(30)]
    (folder / "test.csv").write_text("\n".join(["id,a,b,c,d,label,family", *lines]))
    with pytest.raises(FedvisError, match="--class-names"):
        open_run(folder)
    run = open_run(folder, class_names="cat,ant,bee")
    assert (run.feature_names, run.column_names, run.classes) == (list("abcd"), ["family"], names)
    assert (run.labels == LABELS).all()
    np.testing.assert_allclose(run.scores(1, "north"), scores(weights), atol=1e-5)


def test_labels_of_minus_one_and_one_are_two_classes(folder):
    (folder / "north.onnx").write_bytes(mlp(random_weights([4, 1])))
    np.save(folder / "y.npy", np.tile([-1, 1], 15))
    assert open_run(folder).labels[:3].tolist() == [0, 1, 0]


def test_a_missing_evaluation_set_is_named(folder):
    (folder / "north.onnx").write_bytes(mlp(random_weights(WIDTHS)))
    (folder / "X.npy").unlink()
    with pytest.raises(FedvisError, match="no evaluation set"):
        open_run(folder)


def test_results_with_a_model_beside_them_stay_results(folder):
    (folder / "net.onnx").write_bytes(mlp(random_weights(WIDTHS)))
    np.save(folder / "north.npy", np.zeros((30, 3)))
    assert not holds_checkpoints(folder, Options())


def test_the_real_checkpoints_match_their_truth(shared):
    source = shared / "inputs/layouts/checkpoints"
    run = open_run(source)
    for epoch, parties in json.loads((source / "truth.json").read_text())["accuracy"].items():
        for party, accuracy in parties.items():
            right = run.scores(int(epoch), party).argmax(axis=1) == run.labels
            assert right.mean() == pytest.approx(accuracy, abs=1e-6)
    with pytest.raises(FedvisError, match=r"(?s)folded\.onnx.*optimize=False"):
        open_run(source, onnx_model="folded.onnx")


def test_the_real_dga_model_reads_its_domains(shared, tmp_path):
    (folder := tmp_path / "source").mkdir()
    shutil.copy(shared / "data/onnx/dga_cnn_morpheus.onnx", folder / "morpheus.onnx")
    table = list(csv.reader((shared / "data/onnx/dga_cnn_morpheus.tokenizer.csv").read_text().splitlines()))[
        1:
    ]
    encoding = {
        "alphabet": "".join(key for key, _ in table),
        "length": 75,
        "pad_side": "right",
        "strip_suffix": True,
    }
    (folder / "encoding.json").write_text(json.dumps(encoding))
    header, *lines = gzip.decompress((shared / "data/domains.csv.gz").read_bytes()).splitlines()
    (folder / "domains.csv").write_bytes(b"\n".join([header, *lines[::1000]]))
    run = open_run(folder)
    found = run.scores(1, "morpheus")
    assert (found[run.labels == 1][:, None] > found[run.labels == 0]).mean() > 0.93


def test_a_column_that_is_not_numbers_shows_in_the_error(tmp_path):
    (folder := tmp_path / "source").mkdir()
    (folder / "north.onnx").write_bytes(mlp(random_weights([3, 2])))
    (folder / "test.csv").write_text("age,dose,rate,label\n1,2,3,0\n4,oops,6,1\n")
    with pytest.raises(FedvisError, match="on the columns age and rate: The model takes 3 values"):
        open_run(folder)


SETS = {"train": slice(0, 15), "val": slice(15, 21), "test": slice(21, 30)}


def save_as_arrays(folder):
    np.savez(
        folder / "data.npz",
        **{f"{k}_{name}": v[rows] for name, rows in SETS.items() for k, v in (("x", ROWS), ("y", LABELS))},
    )


def save_as_tables(folder):
    for name, rows in SETS.items():
        np.savetxt(folder / f"{name}.csv", np.c_[ROWS, LABELS][rows], delimiter=",", header="a,b,c,d,label")


@pytest.mark.parametrize("save", [save_as_arrays, save_as_tables])
def test_split_chooses_the_evaluation_set(save, tmp_path):
    (tmp_path / "north.onnx").write_bytes(mlp(weights := random_weights([4, 3])))
    save(tmp_path)
    for name, rows in SETS.items():
        run = open_run(tmp_path, split=name)
        assert run.labels.tolist() == LABELS[rows].tolist()
        np.testing.assert_allclose(run.scores(1, "north"), scores(weights)[rows], atol=1e-5)
    for split in (None, "holdout"):
        with pytest.raises(FedvisError, match="--split"):
            open_run(tmp_path, split=split)


@pytest.mark.parametrize("names", [(False, True), (1, 2), ("Normal traffic", "attack"), ("HAM", "spam")])
def test_labels_may_be_spelled_as_in_results(names, folder):
    (folder / "north.onnx").write_bytes(mlp(random_weights([4, 1])))
    np.save(folder / "y.npy", np.tile(names, 15))
    assert open_run(folder).labels[:3].tolist() == [0, 1, 0]


def test_where_sorting_puts_the_positive_class_first_the_order_is_asked_for(folder):
    (folder / "north.onnx").write_bytes(mlp(random_weights([4, 1])))
    np.save(folder / "y.npy", np.tile(["normal", "attack"], 15))
    with pytest.raises(FedvisError, match="--class-names"):
        open_run(folder)
    for option in ({"class_names": "normal,attack"}, {"positive_class": "attack"}):
        assert open_run(folder, **option).labels[:3].tolist() == [0, 1, 0]


def test_ignore_leaves_out_an_array_of_an_archive(folder):
    (folder / "north.onnx").write_bytes(mlp(random_weights([4, 3])))
    np.savez(folder / "test.npz", noisy_labels=LABELS[::-1])
    assert open_run(folder, ignore="noisy_labels").labels.tolist() == LABELS.tolist()


def test_labels_may_be_one_hot_and_must_be_one_for_each_row(folder):
    (folder / "north.onnx").write_bytes(mlp(random_weights([4, 3])))
    np.save(folder / "y.npy", np.eye(3)[LABELS])
    assert open_run(folder).labels.tolist() == LABELS.tolist()
    for wrong in (LABELS[1:], np.zeros((30, 2, 2))):
        np.save(folder / "y.npy", wrong)
        with pytest.raises(FedvisError, match="not a label for each row"):
            open_run(folder)


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("kind", ["npz", "onnx"])
def test_the_first_output_may_be_for_the_positive_class(outputs, kind, folder):
    (folder / "net.onnx").write_bytes(mlp(random_weights([4, 5, outputs])))
    SAVERS[kind](folder / "north", weights := random_weights([4, 5, outputs], 3))
    np.save(folder / "y.npy", LABELS % 2)
    logits = forward(weights, ROWS)[-1]
    first = softmax(logits if outputs == 2 else np.c_[np.zeros(30), logits], axis=1)[:, 0]
    run = open_run(folder, positive_class="0")
    assert (run.classes, run.labels.tolist()) == (["1", "0"], (1 - LABELS % 2).tolist())
    np.testing.assert_allclose(run.scores(1, "north"), first, atol=1e-5)
    network = party_network(run, 1, "north")
    np.testing.assert_allclose(network.scores(ROWS), first, atol=1e-5)
    np.testing.assert_array_equal(network.matrices(ROWS[0])[-1], -np.eye(outputs))


@pytest.mark.parametrize("zipmap", [True, False])
def test_a_positive_class_that_scikit_learn_sorts_first_is_the_positive_one(zipmap, folder):
    skl2onnx = pytest.importorskip("skl2onnx")
    from sklearn.linear_model import LogisticRegression

    labels = np.where(ROWS[:, 0] > 0, "attack", "normal")
    model = LogisticRegression().fit(ROWS, labels)
    (folder / "north.onnx").write_bytes(
        skl2onnx.to_onnx(model, ROWS, options={"zipmap": zipmap}).SerializeToString()
    )
    np.save(folder / "y.npy", labels)
    for options, positive in (({}, 0), ({"positive_class": "attack"}, 0), ({"positive_class": "normal"}, 1)):
        run, expected = open_run(folder, **options), model.predict_proba(ROWS)[:, positive]
        assert (run.labels == 1).tolist() == (labels == model.classes_[positive]).tolist()
        np.testing.assert_allclose(run.scores(1, "north"), expected, atol=1e-5)
        np.testing.assert_allclose(party_network(run, 1, "north").scores(ROWS), expected, atol=1e-5)


def test_labels_behind_a_link_that_leads_outside_are_not_read(folder, tmp_path):
    (folder / "north.onnx").write_bytes(mlp(random_weights([4, 3])))
    (folder / "y.npy").rename(tmp_path / "private.npy")
    (folder / "y.npy").symlink_to(tmp_path / "private.npy")
    assert (open_run(folder).labels == -1).all()


def test_a_checkpoint_that_copies_another_is_left_out_and_a_damaged_one_is_named(folder):
    (folder / "net.onnx").write_bytes(mlp(weights := random_weights([4, 3])))
    for name in ("north_round1", "north_round2", "best"):
        np.savez(folder / name, **weights)
    assert "left out: best (a copy of north_round2)" in open_run(folder).mapping
    (path := folder / "north_round2.npz").write_bytes(path.read_bytes().replace(b"PK\1\2", b"PK\0\0"))
    with pytest.raises(FedvisError, match=r"north_round2\.npz cannot be read as weights"):
        open_run(folder)


def test_a_checkpoint_of_no_epoch_with_weights_of_its_own_is_a_question(folder):
    (folder / "net.onnx").write_bytes(mlp(random_weights(WIDTHS)))
    for name, weights in zip(("epoch_1", "epoch_2", "epoch_best"), WEIGHTS.values(), strict=False):
        np.savez(folder / name, **weights)
    with pytest.raises(FedvisError, match="No epoch is named for epoch_best"):
        open_run(folder)
    shown = open_run(folder, unnumbered_epoch="2").scores(2, "epoch_best")
    np.testing.assert_allclose(shown, scores(WEIGHTS[10, "global"]), atol=1e-5)
    assert len(open_run(folder, ignore="epoch_best").roster(2)) == 1
