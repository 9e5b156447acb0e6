import json
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from fedvis.evaluation.masks import mask
from fedvis.features.audit import heterogeneity
from fedvis.features.audit.compute import audit
from fedvis.features.audit.detector import AttackType, detect
from fedvis.features.audit.evidence import PartyEvidence, evidence, peers_median
from fedvis.features.audit.features import CHARTED, AuditFeature
from fedvis.features.audit.heterogeneity import benign_cause
from fedvis.features.contributions.replay import damage
from fedvis.run import Recorder, read_run
from fedvis.simulate import Settings, simulate
from tests.federations import federate, softmax
from tests.runs import random_run, write_run

REASONS = {
    "flip": "mislabelled", "negate": "reversed", "scale": "oversized",
    "idle": "idle", "replay": "replay", "noise": "noise",
}  # fmt: skip
COUNTED = ("scores", "weights", "examples", "counts")


def accusations(run):
    return [(suspect.party, suspect.reason) for suspect in audit(run).suspects]


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("attack", REASONS)
def test_each_attack_is_named(tmp_path, attack, classes):
    assert accusations(federate(tmp_path / "r.h5", attack, classes=classes)) == [("p1", REASONS[attack])]


@pytest.mark.parametrize(
    ("keep", "attack"),
    [
        ("scores", "flip"),
        ("scores", "negate"),
        ("scores", "idle"),
        ("weights", "scale"),
        ("weights", "noise"),
    ],
)
def test_it_does_what_it_can_with_less(tmp_path, keep, attack):
    found = audit(federate(tmp_path / "r.h5", attack, keep=(keep,)))
    assert [suspect.party for suspect in found.suspects] == ["p1"]
    assert found.had == (keep,)
    assert f"log {'weights' if keep == 'scores' else 'scores'}=" in found.blind


@pytest.mark.parametrize("attack", REASONS)
def test_an_attack_that_starts_late_is_dated(tmp_path, attack):
    (suspect,) = audit(federate(tmp_path / "r.h5", attack, epochs=10, since=7)).suspects
    assert (suspect.party, suspect.reason, suspect.epochs) == ("p1", REASONS[attack], (7, 8, 9, 10))
    assert ", from epoch 7 on: " in suspect.text


@pytest.mark.parametrize(("attack", "keep"), [("scale", "weights"), ("flip", "scores"), ("negate", "scores")])
def test_an_attack_in_the_last_epoch_alone_is_named(tmp_path, attack, keep):
    (suspect,) = audit(federate(tmp_path / "r.h5", attack, epochs=10, since=10, keep=(keep,))).suspects
    assert (suspect.party, suspect.epochs) == ("p1", (10,))
    assert ", in epoch 10: " in suspect.text


def test_an_accusation_states_the_figures_that_plain_numpy_gives(tmp_path):
    run = federate(tmp_path / "r.h5", "scale", keep=("weights",))

    def norm(epoch, party):
        own, start = run.weights(epoch, party), run.weights(epoch - 1, "all")
        return sum(np.square(own[name] - start[name]).sum() for name in own) ** 0.5

    ratios = [norm(e, "p1") / np.median([norm(e, f"p{n}") for n in (0, 2, 3, 4)]) for e in range(1, 7)]
    said = f"its update is {np.median(ratios):.1f} times its peers'."
    assert [suspect.text for suspect in audit(run).suspects] == [f"p1 seems to scale its update up: {said}"]


def test_every_feature_that_an_accusation_cites_can_be_charted(tmp_path):
    for number, (attack, keep) in enumerate(product(REASONS, ("scores", "weights"))):
        for suspect in audit(federate(tmp_path / f"{number}.h5", attack, epochs=4, keep=(keep,))).suspects:
            assert suspect.sign in CHARTED


def test_the_order_of_parties_and_classes_does_not_sway_the_detector(tmp_path):
    run, order = federate(tmp_path / "r.h5", "relabel", keep=("scores",)), [2, 0, 3, 1]
    epochs = {
        epoch: {each.name: run.scores(epoch, each.name)[:, order] for each in reversed(run.roster(epoch))}
        for epoch in run.epochs
    }
    other = write_run(tmp_path / "o.h5", np.argsort(order)[run.labels], epochs, roles={"all": "global"})

    def probabilities(run):
        found = evidence(run)
        judged = detect(found)
        return np.array([list(judged[found.parties.index(f"p{n}")].logits.values()) for n in range(5)])

    assert probabilities(other) == pytest.approx(probabilities(run), abs=1e-3)


def logged(path, skills, examples=lambda epoch, party: 100):
    """Four parties' scores, as good as `skills` says for each epoch and party; "all" is their mean."""
    rng, labels = np.random.default_rng(0), np.arange(200) % 4
    with Recorder(path, labels=labels) as recorder:
        for epoch in range(6):
            own = [
                softmax(skills(epoch, n) * np.eye(4)[labels] + rng.normal(0, 0.1, (200, 4))) for n in range(4)
            ]
            for n, scores in enumerate(own if epoch else []):
                recorder.log(epoch, f"p{n}", scores=scores, examples=examples(epoch, n))
            mean = np.nanmean(own, axis=0) if "skipped" in path.name else np.mean(own, axis=0)
            recorder.log(epoch, "all", scores=mean, role="global")
    return read_run(path)


def test_a_leap_in_examples_is_told_and_accused_if_the_model_is_worse(tmp_path):
    def leap(epoch, party):
        return 30_000 if epoch == 5 and party == 2 else 100

    told = "p2 claimed 30,000 examples in epoch 5, after at most 100 before: 99% of all parties' examples."
    worse = audit(logged(tmp_path / "a.h5", lambda e, n: 1 + e / 4 - 0.5 * (leap(e, n) > 100), leap))
    assert [(each.reason, each.text) for each in worse.suspects] == [("inflated", told)]
    sound = audit(logged(tmp_path / "b.h5", lambda e, n: 1 + e / 4, leap))
    assert (sound.suspects, [each.text for each in sound.unusual]) == ((), [told])
    together = audit(logged(tmp_path / "c.h5", lambda e, n: 1 + e / 4, lambda e, n: leap(e, 2)))
    assert (together.suspects, together.unusual) == ((), ())


def test_nan_scores_are_accused_only_if_they_reach_the_global_model(tmp_path):
    def skills(epoch, party):
        return np.nan if (epoch, party) == (5, 2) else 1 + epoch / 4

    assert accusations(logged(tmp_path / "spread.h5", skills)) == [("p2", "broken")]
    assert accusations(logged(tmp_path / "skipped.h5", skills)) == []


def test_a_model_that_loses_its_skill_while_the_others_gain_is_accused(tmp_path):
    def skills(epoch, party):
        return 0.3 if party == 2 and epoch > 2 else 1 + epoch / 2

    assert [party for party, _ in accusations(logged(tmp_path / "r.h5", skills))] == ["p2"]


def test_a_party_that_trains_longer_is_not_accused(tmp_path):
    assert accusations(federate(tmp_path / "r.h5", "longer")) == []


def test_whoever_first_sends_nan_is_the_one_named(tmp_path):
    assert accusations(federate(tmp_path / "r.h5", "nan", since=4, keep=("weights",))) == [("p1", "broken")]
    assert accusations(federate(tmp_path / "first.h5", "nan", keep=("weights",))) == [("p1", "broken")]


@pytest.mark.parametrize("keep", [COUNTED, ("scores", "weights"), ("scores",)])
@pytest.mark.parametrize("mix", [None, [1, 0, 0, 0], [0.5, 0, 0.25, 0.25], [0.97, 0.03], [1, 0]])
def test_unusual_data_is_not_accused(tmp_path, mix, keep):
    found = audit(federate(tmp_path / "r.h5", mix=mix, classes=len(mix or "abcd"), keep=keep))
    assert found.verdict == "Nobody is suspect, among 5 local parties."
    if keep == COUNTED:
        assert [odd.party for odd in found.unusual] == ["p0"] * bool(mix)


def test_relabelling_a_class_is_told_from_lacking_it(tmp_path):
    found = audit(federate(tmp_path / "r.h5", "relabel", classes=2, mix=[1, 0], keep=COUNTED))
    assert [suspect.party for suspect in found.suspects] == ["p1"]
    assert [odd.text for odd in found.unusual] == [
        'p0 holds 100 examples: 100 of class "a"; none of class "b".'
    ]


@pytest.mark.parametrize(
    ("few", "lack"),
    [
        ({"parties": 2}, "three local parties, and the run has 2"),
        ({"keep": ("examples",)}, "The run has none"),
    ],
)
def test_too_little_is_not_called_nobody(tmp_path, few, lack):
    found = audit(federate(tmp_path / "r.h5", "scale", **few))
    assert (found.judged, found.suspects) == ((), ())
    assert found.verdict.startswith("The audit cannot judge")
    assert lack in found.verdict


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("classes", [2, 5])
def test_gaps_and_a_missing_global_model_are_borne(tmp_path, classes):
    run = random_run(tmp_path / "r.h5", parties=6, epochs=9, classes=classes, gaps=0.15)
    assert len(audit(run).judged) == 6
    assert accusations(run) == []


@given(st.lists(st.sampled_from([np.nan, 0, 1, 2.5, 7]), min_size=1, max_size=8))
def test_the_peers_median_leaves_the_party_out(values):
    row = np.array(values, float)
    others = [[each for each in np.delete(row, at) if each >= 0] for at in range(len(row))]
    expected = [
        np.median(o) if len(o) > 1 and own >= 0 else np.nan for own, o in zip(row, others, strict=True)
    ]
    assert peers_median(row[None])[0] == pytest.approx(expected, nan_ok=True)


def test_without_the_model_damage_is_what_its_training_made_wrong(tmp_path):
    run = federate(tmp_path / "r.h5", "flip", keep=("scores",))
    before, after = (run.scores(*model).argmax(axis=1) == run.labels for model in ((5, "all"), (6, "p1")))
    assert (before & ~after).any()
    assert (mask(run, damage(run, "p1")) == before & ~after).all()


def test_the_command_prints_suspects_and_contributions(tmp_path, command):
    run = federate(tmp_path / "r.h5", "flip")
    said = json.loads(command("audit", run.path, "--json").out)
    assert [(each["party"], each["reason"]) for each in said["suspects"]] == [("p1", "mislabelled")]
    assert "run" not in said and said["suspects"][0]["level"] == "suspect"
    assert said.keys() >= {
        "suspects",
        "unusual",
        "judged",
        "unjudged",
        "had",
        "verdict",
        "basis",
        "blind",
        "ledger",
    }
    for method in ("leave one out", "Shapley"):
        rows = [row for row in said["contributions"] if row["method"] == method]
        assert min(rows, key=lambda row: row["loss"])["party"] == "p1"
    text = command("audit", run.path, "--every-epoch", "--no-shapley").out
    assert text.startswith("p1 is suspect, among 5 local parties.")
    assert text.count("Contribution in epoch") == 6
    assert text.count("over the whole run") == 1
    assert command("audit", run.path, "--epoch", 99).code == 2


@pytest.mark.parametrize("classes", [2, 5])
def test_among_many_parties_bad_luck_is_not_accused_but_an_attack_is(tmp_path, classes):
    rng, labels = np.random.default_rng(0), np.arange(300) % classes

    def scores(skill):
        shares = softmax(skill * np.eye(classes)[labels] + rng.normal(size=(300, classes)))
        return shares[:, 1] if classes == 2 else shares

    epochs = {
        epoch: {f"c{n}": scores(rng.uniform(1, 3) if n else -3) for n in range(120)} | {"all": scores(2)}
        for epoch in range(4)
    }
    run = write_run(tmp_path / "r.h5", labels, epochs, roles={"all": "global"})
    assert [party for party, _ in accusations(run)] == ["c0"]


def test_real_sites_that_differ_are_not_accused(shared, sample):
    for run in (sample, *(read_run(shared / f"runs/dga-{name}.h5") for name in ("mixed", "drifting"))):
        assert audit(run).verdict == "Nobody is suspect, among 4 local parties."


@pytest.mark.parametrize(
    ("trains_by", "is_tested_by", "cleared"),
    [("other", "other", True), ("other", "usual", False), ("inverted", "inverted", False)],
)
def test_a_site_that_follows_another_rule_is_cleared_by_its_own_instances(
    tmp_path, trains_by, is_tested_by, cleared
):
    rng, sites = np.random.default_rng(1), ["north", "south", "east", "west"]
    rules = {"usual": [3, -2, 1.5, 0], "other": [2, 2.5, -0.5, 1], "inverted": [-3, 2, -1.5, 0]}

    def draw(rule):
        rows = rng.normal(size=(400, 4))
        return rows, rng.random(400) < expit(rows @ rules[rule])

    held = [draw(rule) for rule in ["usual"] * 3 + [trains_by]]
    rows, labels = map(np.concatenate, zip(*map(draw, ["usual"] * 3 + [is_tested_by]), strict=True))
    with Recorder(tmp_path / "r.h5", labels=labels * 1, columns={"site": np.repeat(sites, 400)}) as recorder:
        start = np.zeros(4)
        for epoch in range(10):
            recorder.log(epoch, "all", scores=expit(rows @ start), weights=[start], role="global")
            sent = [start.copy() for _ in sites]
            for site, own, (x, y) in zip(sites, sent, held, strict=True):
                for _ in range(5):
                    own -= 0.5 * x.T @ (expit(x @ own) - y) / len(y)
                recorder.log(epoch + 1, site, scores=expit(rows @ own), weights=[own])
            start = np.mean(sent, axis=0)
    table = evidence(run := read_run(tmp_path / "r.h5"))
    record = PartyEvidence(table, west := table.parties.index("west"), table.compared_by_party[west])
    assert bool(benign_cause(run, record, AttackType.MISLABELLED)) == cleared
    found = audit(run)
    assert [each.party for each in found.suspects] == ["west"] * (not cleared)
    assert ["another rule" in each.text for each in found.unusual] == [True] * cleared


def test_a_size_is_stated_as_it_is_with_the_examples_beside_it(tmp_path):
    run = federate(tmp_path / "r.h5", "scale", keep=("weights", "examples"))
    bare = audit(federate(tmp_path / "bare.h5", "scale", keep=("weights",))).suspects[0].text
    # p1 has 120 examples, and the median of its peers' is 150.
    assert [each.text for each in audit(run).suspects] == [f"{bare[:-1]}, on 0.8 times their examples."]


@pytest.mark.parametrize(("examples", "suspect"), [(12, False), (100, True)])
def test_an_erratic_party_with_a_handful_of_examples_is_not_accused(tmp_path, examples, suspect):
    run = logged(
        tmp_path / "r.h5", lambda e, n: 0.3 if n == 2 else 1 + e / 2, lambda e, n: examples if n == 2 else 100
    )
    assert [each.party for each in audit(run).suspects] == ["p2"] * suspect
    assert ["only 12 examples" in each.text for each in audit(run).unusual] == [True] * (not suspect)


@pytest.mark.parametrize(("dga_names", "suspect"), [(None, True), (50, True), (0, False)])
def test_a_party_that_erases_one_of_two_classes_is_suspect_unless_it_lacks_it(tmp_path, dga_names, suspect):
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    start = 2 * labels - 1 + rng.normal(size=400)
    with Recorder(tmp_path / "r.h5", labels=labels, classes=["benign", "dga"]) as recorder:
        for epoch in range(5):
            for n in range(4 if epoch else 0):
                logits = (1.2 * start + 0.5 if n else 0.7 * start - 6) + rng.normal(0, 0.1, 400)
                counts = {"class_count/benign": 50, "class_count/dga": 50 if n else dga_names}
                recorder.log(epoch, f"p{n}", logits=logits, metrics=None if dga_names is None else counts)
            recorder.log(epoch, "all", logits=start + rng.normal(0, 0.1, 400), role="global")
    assert accusations(read_run(tmp_path / "r.h5")) == [("p0", "mislabelled")] * suspect


@pytest.mark.parametrize(("classes", "keep"), [(2, COUNTED[:3]), (4, COUNTED[:3]), (4, ("scores",))])
def test_one_relabelled_class_is_named_without_class_counts(tmp_path, classes, keep):
    run = federate(tmp_path / "r.h5", "relabel", classes=classes, keep=keep)
    assert [each.party for each in audit(run).suspects] == ["p1"]


@pytest.mark.parametrize("seed", [1, 2, 7])
def test_a_relabelled_class_is_named_while_the_model_has_learnt_little(shared, tmp_path, seed):
    pytest.importorskip("torch")
    sizes = {"rows": 1_000, "instances": 1_500, "width": 8, "epochs": 6}
    settings = Settings("dga", data=shared / "data", attack="targeted-flip", seed=seed, **sizes)
    run = simulate(settings, tmp_path / "r.h5")
    assert accusations(run) == [(party, "mislabelled") for party in run.notes["settings"]["attacking"]]


@pytest.mark.parametrize(("kept", "excused"), [(0.8, True), (1.1, False)])
def test_another_rule_excuses_a_backdoor_only_if_the_classes_blur(monkeypatch, kept, excused):
    monkeypatch.setattr(heterogeneity, "concept_shift", lambda *_: "follows another rule")
    monkeypatch.setattr(heterogeneity, "_miscoding", lambda _: None)
    words = benign_cause(None, {AuditFeature.MARGIN_RATIO: kept}, AttackType.BACKDOOR)
    assert words == ("follows another rule" if excused else None)


def test_the_command_judges_the_run_as_it_stood_at_the_epoch(tmp_path, command):
    run = federate(tmp_path / "r.h5", "scale", since=4, keep=("weights",))
    now, then = (json.loads(command("audit", run.path, "--json", *more).out) for more in ([], ["--epoch", 3]))
    assert ([each["party"] for each in now["suspects"]], then["suspects"]) == (["p1"], [])
