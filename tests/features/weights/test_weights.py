"""Updates, contributions, dropping and landscapes, against plain numpy and PyTorch."""

import json

import numpy as np
import pytest

from fedvis import performance
from fedvis.errors import MissingData
from fedvis.evaluation.evaluation import Checkpoint
from fedvis.evaluation.masks import mask
from fedvis.features.contributions.compute import contributions
from fedvis.features.contributions.replay import averaging, damage, with_dropped
from fedvis.features.contributions.utility import Utility
from fedvis.features.landscape.compute import interpolation, landscape, sharpness
from fedvis.features.weights.compute import UpdateMeasure, layer_update, update_history, updates
from fedvis.features.weights.panels import DIVERSITY
from fedvis.features.weights.tsne import update_maps
from fedvis.run import Recorder, read_run, side_by_side
from fedvis.view.state import first_state
from tests.federations import federate, loss, softmax
from tests.networks import forward, mlp, random_weights

SIZES = {f"p{party}": 100 + 20 * party for party in range(5)}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return federate(tmp_path_factory.mktemp("weights") / "flip.h5", "flip")


def flat(run, epoch, party):
    return np.concatenate([tensor.ravel() for tensor in run.weights(epoch, party).values()]).astype(float)


def average(run, epoch, parties):
    models, sizes = [run.weights(epoch, party) for party in parties], [SIZES[party] for party in parties]
    return {name: np.average([model[name] for model in models], 0, sizes) for name in models[0]}


def test_an_update_is_taken_from_the_global_model_before(run):
    moved = np.array([flat(run, 3, party) - flat(run, 2, "all") for party in SIZES])
    norms = np.linalg.norm(moved, axis=1)
    assert update_history(run).table.dense()[3, 1:] == pytest.approx(norms)
    assert np.isnan(update_history(run).table.dense()[0]).all()
    assert updates(run, 3).cosines[:5, :5] == pytest.approx(
        moved @ moved.T / np.outer(norms, norms), abs=1e-6
    )
    apart = np.linalg.norm(moved[1:] - moved[0], axis=1).mean()
    assert update_history(run, UpdateMeasure.DISTANCE).table.dense()[3, 1] == pytest.approx(apart)
    own, start = run.weights(3, "p0")["1.bias"], run.weights(2, "all")["1.bias"]
    relative = np.linalg.norm(own - start) / np.linalg.norm(start)
    assert update_history(run, UpdateMeasure.RELATIVE, "1.bias").table.dense()[3, 1] == pytest.approx(
        relative, 1e-5
    )
    assert (layer_update(run, 3, "1.bias").lows[0] == own - start).all()


def test_buffers_change_no_update(tmp_path):
    with Recorder(tmp_path / "r.h5") as recorder:
        recorder.log(0, "all", role="global", weights={"w": [0.0, 0], "n.running_mean": [0.0], "count": [0]})
        recorder.log(1, "a", weights={"w": [3.0, 4], "n.running_mean": [1e3], "count": [1_000]})
        recorder.log(1, "another network", weights={"v": [1.0]})
    found = updates(read_run(tmp_path / "r.h5"), 1)
    assert (found.parties, found.layers, found.norms.tolist()) == (("a",), ("w",), [5])


def test_a_layer_that_an_epoch_lacks_has_no_size_there(tmp_path):
    with Recorder(tmp_path / "r.h5") as recorder:
        for epoch, layers in enumerate(["vw", "v", "vw", "vw"]):
            recorder.log(epoch, "all", role="global", weights={name: [3.0 * epoch] for name in layers})
    found = update_history(read_run(tmp_path / "r.h5"), UpdateMeasure.SIZE, "w")
    assert (found.layer, found.table.dense()[3, 0], np.isnan(found.table.dense()[2, 0])) == ("w", 3, True)


def test_the_map_of_updates_sets_the_attacker_apart(run):
    (found,) = update_maps(run, 5)
    gaps = np.linalg.norm(found.places[:, None] - found.places, axis=2) + 1e9 * np.eye(30)
    nearest = np.array(found.parties)[gaps.argmin(axis=1)]
    assert set(nearest[np.array(found.parties) == "p1"]) == {"p1"}


def test_of_many_compared_runs_four_get_a_map_and_the_panel_says_so(tmp_path):
    runs = [federate(tmp_path / f"r{index}.h5", instances=40, epochs=2) for index in range(7)]
    together = side_by_side(runs)
    texts = DIVERSITY.scene(together, first_state(together), 900).texts
    assert [text for text in texts if text in together.compared] == ["r0", "r2", "r4", "r6"]
    assert any(text.startswith("4 of 7 runs") for text in texts)


def test_leaving_one_out_is_averaging_the_rest(run):
    found, rest = contributions(run, 4), average(run, 4, ["p0", "p2", "p3", "p4"])
    everyone, rows, labels = dict(run.weights(4, "all")), run.features, run.labels
    for column, chosen in enumerate([labels >= 0, *(labels == c for c in range(4))]):
        without, whole = (loss(model, rows[chosen], labels[chosen]) for model in (rest, everyone))
        assert found.of(Utility.LOSS)[1, column] == pytest.approx(without - whole, abs=1e-5)
    right = [(forward(model, rows)[-1].argmax(axis=1) == labels).mean() for model in (everyone, rest)]
    assert found.of(Utility.ACCURACY)[1, 0] == pytest.approx(right[0] - right[1])


def test_more_weights_than_the_limit_are_refused(run, monkeypatch):
    monkeypatch.setattr("fedvis.features.contributions.compute._MAX_BYTES", 1_000)
    with pytest.raises(MissingData, match="all 5 parties' weights at once"):
        contributions(run, 2)


def test_shapley_values_share_out_the_epochs_gain(run):
    before, after = (loss(run.weights(epoch, "all"), run.features, run.labels) for epoch in (3, 4))
    assert contributions(run, 4, "shapley").of(Utility.LOSS)[:, 0].sum() == pytest.approx(
        before - after, abs=1e-5
    )


@pytest.mark.parametrize(
    ("options", "rule"),
    [
        ({}, "by example counts"),
        ({"combine": lambda tensors: np.mean(tensors, 0)}, "equally"),
        ({"keep": ("weights",)}, "by shares fitted to the weights"),
        ({"combine": lambda tensors: np.median(tensors, 0)}, None),
    ],
)
def test_the_servers_rule_is_checked_first(tmp_path, options, rule):
    found = averaging(federate(tmp_path / "r.h5", epochs=1, **options), 1)
    assert found.rule == rule if found.exact else rule is None and "did something else" in found.check
    if rule != "equally":
        assert found.shares == pytest.approx(np.array(list(SIZES.values())) / 700, abs=1e-4)


def test_a_dropped_party_gives_another_party(run):
    assert with_dropped(run, ()) is with_dropped(run, ("a stranger",)) is run
    shown, rest = with_dropped(run, ("p1",)), average(run, 6, ["p0", "p2", "p3", "p4"])
    assert shown.parties == [*run.parties, "without p1"]
    assert shown.main_global(6) == "all"
    assert shown.refreshed() is shown
    scores = softmax(forward(rest, run.features)[-1])
    assert shown.scores(6, "without p1") == pytest.approx(scores, abs=1e-5)
    assert shown.weights(6, "without p1")["0.weight"] == pytest.approx(rest["0.weight"], abs=1e-6)
    assert performance(shown).values[:, :-1] == pytest.approx(performance(run).values, nan_ok=True)
    harmed = (scores.argmax(axis=1) == run.labels) & (run.scores(6, "all").argmax(axis=1) != run.labels)
    assert (mask(shown, damage(shown, "p1")) == harmed).all()
    assert with_dropped(run, tuple(SIZES)).parties == run.parties


def torch_networks(nn):
    yield [nn.Linear(40, 6), nn.ReLU()], 6, 3, lambda rng: rng.normal(size=(50, 40)).astype("f4")
    convolution = [nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten()]
    yield convolution, 18, 1, lambda rng: rng.normal(size=(50, 1, 5, 5)).astype("f4")
    text = [nn.Embedding(9, 8), nn.Flatten(), nn.Linear(40, 4), nn.ReLU()]
    yield text, 4, 2, lambda rng: rng.integers(9, size=(50, 5))


@pytest.mark.parametrize("which", range(3))
def test_a_landscape_is_pytorchs_loss(tmp_path, which):
    torch = pytest.importorskip("torch")
    from fedvis.simulate.export import to_onnx

    torch.manual_seed(0)
    rng, (layers, width, outputs, draw) = np.random.default_rng(0), list(torch_networks(torch.nn))[which]
    network, rows, labels = torch.nn.Sequential(*layers).eval(), draw(rng), np.arange(50) % max(outputs, 2)
    network.add_module("output", torch.nn.Linear(width, outputs))
    floats = {name: tensor for name, tensor in network.state_dict().items() if tensor.is_floating_point()}
    # So far apart that probabilities would round to 0 and 1.
    models = [
        {
            k: t + (torch.rand_like(t) / 9 if "var" in k else 3 * torch.randn_like(t))
            for k, t in floats.items()
        }
        for _ in range(3)
    ]
    with Recorder(
        tmp_path / "r.h5", labels=labels, model=to_onnx(network, rows.shape[1:]), model_inputs=rows
    ) as recorder:
        for epoch, model in enumerate(models):
            recorder.log(epoch, "all", role="global", weights=model)
    found = landscape(read_run(tmp_path / "r.h5"), grid=4)
    corners = np.vstack([found.plane.places.T, np.ones(3)])
    for (row, column), value in np.ndenumerate(found.losses):
        a, b = (np.linspace(*ends, 4)[at] for ends, at in zip(found.plane.bounds, (column, row), strict=True))
        mix = np.linalg.solve(corners, [a, b, 1]).tolist()
        network.load_state_dict(
            {k: sum(m * model[k] for m, model in zip(mix, models, strict=True)) for k in floats}, False
        )
        logits = network(torch.from_numpy(rows))
        logits = torch.nn.functional.pad(logits, (int(outputs == 1), 0))
        assert value == pytest.approx(
            torch.nn.functional.cross_entropy(logits, torch.from_numpy(labels)).item(), 1e-4
        )
    assert found.losses.max() > 20
    assert sum(found.plane.explained) == pytest.approx(1)


def test_a_finer_grid_keeps_the_coarse_points_and_fills_the_rest(run):
    direct = landscape(read_run(run.path), "local", 2, grid=5)
    assert (landscape(run, "local", 2, grid=3).losses == direct.losses[::2, ::2]).all()
    assert (landscape(run, "local", 2, grid=5).losses == direct.losses).all()
    plane = direct.plane
    assert [plane.models[index] for index in plane.paths[0]] == [(1, "all"), (2, "p0")]
    assert plane.losses[1] == pytest.approx(loss(run.weights(2, "p0"), run.features, run.labels), 1e-5)
    assert np.average(plane.places[1:6], 0, list(SIZES.values())) == pytest.approx(plane.places[6], abs=1e-5)


def test_interpolating(run):
    ends = Checkpoint(0, "all"), Checkpoint(6, "p1")
    first, last = (run.weights(*end) for end in ends)
    mixed = {name: 0.75 * first[name] + 0.25 * last[name] for name in first}
    assert interpolation(run, *ends).losses[5] == pytest.approx(loss(mixed, run.features, run.labels), 1e-5)


def test_a_linear_model_has_no_barrier_and_curves_upward(tmp_path):
    rows, models = (
        np.random.default_rng(0).normal(size=(60, 40)),
        [random_weights([40, 3], s) for s in (0, 1)],
    )
    with Recorder(
        tmp_path / "r.h5", labels=np.arange(60) % 3, features=rows, model=mlp(models[0])
    ) as recorder:
        for epoch, share in enumerate((0, 0.5, 1)):
            mixed = {name: (1 - share) * models[0][name] + share * models[1][name] for name in models[0]}
            recorder.log(epoch, "all", role="global", weights=mixed)
    run = read_run(tmp_path / "r.h5")
    assert interpolation(run, Checkpoint(0, "all"), Checkpoint(2, "all")).barrier == 0
    assert 0 < sharpness(run, Checkpoint(2, "all"), 60) < 0.05**2
    with pytest.raises(MissingData, match="lie on one line"):
        landscape(run)


def test_several_runs_share_a_plane(run, tmp_path):
    runs = [run, federate(tmp_path / "honest.h5"), federate(tmp_path / "negate.h5", "negate")]
    together = side_by_side(runs)
    plane = landscape(together, "final", grid=3).plane
    ends = plane.places[[path[-1] for path in plane.paths]]
    apart = np.linalg.norm(flat(runs[0], 6, "all") - flat(runs[1], 6, "all"))
    assert np.linalg.norm(ends[0] - ends[1]) == pytest.approx(apart, 1e-5)
    assert plane.remark == ""
    cosines = update_history(together, UpdateMeasure.COSINE).table.dense()
    assert cosines[3, 1] == pytest.approx(
        np.nanmean(update_history(runs[1], UpdateMeasure.COSINE).table.dense()[3])
    )


def test_weights_that_are_not_finite_are_named_and_left_out(tmp_path):
    broken = federate(tmp_path / "nan.h5", "nan", since=6)
    path, local = (landscape(broken, scope, 6, 3) for scope in ("global", "local"))
    assert path.plane.models == tuple(Checkpoint(epoch, "all") for epoch in range(6))
    own = [loss(broken.weights(epoch, "all"), broken.features, broken.labels) for epoch in range(6)]
    assert path.plane.losses == pytest.approx(own, 1e-4)
    assert "all in epoch 6 are not finite" in path.words
    assert [model.party for model in local.plane.models] == ["all", "p0", "p2", "p3", "p4"]
    assert np.isfinite([path.losses, local.losses]).all()
    with pytest.raises(MissingData, match="p1 in epoch 6 are not finite"):
        interpolation(broken, Checkpoint(5, "all"), Checkpoint(6, "p1"))


def test_the_landscape_command(run, tmp_path, command):
    said = json.loads(command("landscape", run.path, "-o", tmp_path / "l.png", "--grid", 5, "--json").out)
    assert np.shape(said["losses"]) == (5, 5)
    assert [model["epoch"] for model in said["models"]] == list(range(7))
    assert (tmp_path / "l.png").read_bytes().startswith(b"\x89PNG")
    assert (
        "barrier" in command("landscape", run.path, "-o", tmp_path / "l.svg", "--between", "all@0", "p1").out
    )
    assert "barrier" in command("landscape", run.path, "--between", "all@0", "p1").out
    bare = federate(tmp_path / "bare.h5", keep=("scores",), epochs=1)
    for arguments, cause in [
        ((bare.path, "--json"), "holds no model"),
        ((run.path, "-o", run.path), ".png"),
        ((run.path,), "-o"),
        ((run.path, "--json", "--between", "p9", "p1"), 'no party "p9"'),
    ]:
        outcome = command("landscape", *arguments)
        assert outcome.code == 2
        assert cause in outcome.err


@pytest.mark.parametrize("export", [{"batch": 7}, {"end": "Softmax"}, {"end": "LogSoftmax"}])
def test_the_loss_does_not_depend_on_how_the_model_was_exported(tmp_path, export):
    rows, labels = np.random.default_rng(0).normal(size=(30, 40)), np.arange(30) % 3
    models = [random_weights([40, 5, 3], seed) for seed in (0, 1)]
    with Recorder(
        tmp_path / "r.h5", labels=labels, features=rows, model=mlp(models[0], **export)
    ) as recorder:
        for epoch, weights in enumerate(models):
            recorder.log(epoch, "all", role="global", weights=list(weights.values()))
    line = interpolation(read_run(tmp_path / "r.h5"), Checkpoint(0, "all"), Checkpoint(1, "all"))
    middle = {name: (models[0][name] + models[1][name]) / 2 for name in models[0]}
    assert line.losses[10] == pytest.approx(loss(middle, rows, labels), 1e-5)
