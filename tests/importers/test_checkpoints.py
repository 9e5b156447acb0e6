import csv
import gzip
import json
import pickle
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import softmax

from fedvis import FedvisError
from fedvis.importers.checkpoints import import_checkpoints, is_checkpoints
from fedvis.importers.options import Options
from fedvis.inference.runs import party_network
from fedvis.run import read_run
from tests.networks import forward, mlp, random_weights

WIDTHS = [4, 4, 4, 4, 4, 4, 3]  # more than ten tensors, of few shapes
ROWS = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)
LABELS = np.arange(30) % 3
WEIGHTS = {
    (epoch, party): random_weights(WIDTHS, 7 * epoch + len(party))
    for epoch in (2, 10)
    for party in ("global", "north")
}


def imported(folder, tmp_path, **options):
    assert is_checkpoints(folder, Options(**options))
    import_checkpoints(folder, tmp_path / "run.h5", Options(**options))
    return read_run(tmp_path / "run.h5")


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
def test_each_format_gives_the_networks_scores(kind, folder, tmp_path):
    if kind != "onnx":
        (folder / "net.onnx").write_bytes(mlp(random_weights(WIDTHS)))
    for (epoch, party), weights in WEIGHTS.items():
        SAVERS[kind](folder / f"{party}_round{epoch}", weights)
    run = imported(folder, tmp_path)
    assert (run.epochs, run.parties, run.main_global(10)) == ([2, 10], ["north", "global"], "global")
    assert (run.labels == LABELS).all()
    for member, weights in WEIGHTS.items():
        np.testing.assert_allclose(run.scores(*member), scores(weights), atol=1e-5)
        np.testing.assert_allclose(party_network(run, *member).scores(ROWS), scores(weights), atol=1e-5)


def test_parties_may_have_graphs_of_their_own(folder, tmp_path):
    parties = {"deep": random_weights([4, 6, 3]), "flat": random_weights([4, 3])}
    for name, weights in parties.items():
        (folder / f"{name}.onnx").write_bytes(mlp(weights))
    run = imported(folder, tmp_path)
    for name, weights in parties.items():
        np.testing.assert_allclose(party_network(run, 1, name).scores(ROWS), scores(weights), atol=1e-5)


def test_bfloat16_is_widened(folder, tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file

    (folder / "net.onnx").write_bytes(mlp(weights := random_weights([4, 3])))
    narrow = {name: torch.tensor(tensor).bfloat16() for name, tensor in weights.items()}
    save_file(narrow, folder / "north.safetensors")
    widened = {name: tensor.float().numpy() for name, tensor in narrow.items()}
    np.testing.assert_allclose(imported(folder, tmp_path).scores(1, "north"), scores(widened), atol=1e-5)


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
        imported(folder, tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_table_gives_features_labels_and_columns(tmp_path):
    (folder := tmp_path / "source").mkdir()
    (folder / "north.onnx").write_bytes(mlp(weights := random_weights([4, 3])))
    names = ["cat", "ant", "bee"]
    lines = [f"{i},{','.join(map(str, ROWS[i]))},{names[LABELS[i]]},f{i % 2}" for i in range(30)]
    (folder / "test.csv").write_text("\n".join(["id,a,b,c,d,label,family", *lines]))
    with pytest.raises(FedvisError, match="--class-names"):
        imported(folder, tmp_path)
    run = imported(folder, tmp_path, class_names="cat,ant,bee")
    assert (run.feature_names, run.column_names, run.classes) == (list("abcd"), ["family"], names)
    assert (run.labels == LABELS).all()
    np.testing.assert_allclose(run.scores(1, "north"), scores(weights), atol=1e-5)


def test_labels_of_minus_one_and_one_are_two_classes(folder, tmp_path):
    (folder / "north.onnx").write_bytes(mlp(random_weights([4, 1])))
    np.save(folder / "y.npy", np.tile([-1, 1], 15))
    assert imported(folder, tmp_path).labels[:3].tolist() == [0, 1, 0]


def test_a_missing_evaluation_set_is_named(folder, tmp_path):
    (folder / "north.onnx").write_bytes(mlp(random_weights(WIDTHS)))
    (folder / "X.npy").unlink()
    with pytest.raises(FedvisError, match="no evaluation set"):
        imported(folder, tmp_path)


def test_results_with_a_model_beside_them_stay_results(folder):
    (folder / "net.onnx").write_bytes(mlp(random_weights(WIDTHS)))
    np.save(folder / "north.npy", np.zeros((30, 3)))
    assert not is_checkpoints(folder, Options())


def test_the_real_checkpoints_match_their_truth(shared, tmp_path):
    source = shared / "inputs/layouts/checkpoints"
    run = imported(source, tmp_path)
    for epoch, parties in json.loads((source / "truth.json").read_text())["accuracy"].items():
        for party, accuracy in parties.items():
            right = run.scores(int(epoch), party).argmax(axis=1) == run.labels
            assert right.mean() == pytest.approx(accuracy, abs=1e-6)
    with pytest.raises(FedvisError, match=r"(?s)folded\.onnx.*optimize=False"):
        imported(source, tmp_path, onnx_model="folded.onnx")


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
    run = imported(folder, tmp_path)
    found = run.scores(1, "morpheus")
    assert (found[run.labels == 1][:, None] > found[run.labels == 0]).mean() > 0.93


def test_a_column_that_is_not_numbers_shows_in_the_error(tmp_path):
    (folder := tmp_path / "source").mkdir()
    (folder / "north.onnx").write_bytes(mlp(random_weights([3, 2])))
    (folder / "test.csv").write_text("age,dose,rate,label\n1,2,3,0\n4,oops,6,1\n")
    with pytest.raises(FedvisError, match="on the columns age, rate: The model takes 3 values"):
        imported(folder, tmp_path)
