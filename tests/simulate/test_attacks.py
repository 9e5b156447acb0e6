import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import norm
from sklearn.decomposition import PCA

from fedvis.errors import FedvisError
from fedvis.simulate import Settings
from fedvis.simulate.attacks import colluding_update, mimic_victim
from tests.simulate.figures import accuracy, attacker, column, cosine, predicted, update

STRONG = {"epochs": 4, "rate": 0.5}


@pytest.mark.parametrize(
    ("attack", "alike", "longer"), [("sign-flip", -1, 1), ("scaling", 1, 10), ("noise", 0.32, 10**0.5)]
)
def test_an_altered_update(trained, attack, alike, longer):
    run, clean = trained("digits", epochs=1, attack=attack), trained("digits", epochs=1)
    sent, honest = (update(each, 1, attacker(run)) for each in (run, clean))
    assert cosine(sent, honest) == pytest.approx(alike, abs=0.05)
    assert np.linalg.norm(sent) / np.linalg.norm(honest) == pytest.approx(longer, rel=0.05)
    bystander = next(party.name for party in run.roster(1) if party.name != attacker(run))
    assert np.array_equal(update(run, 1, bystander), update(clean, 1, bystander))


def test_a_label_flipper_is_below_chance(trained):
    run = trained("digits", attack="label-flip", passes=3, **STRONG)
    assert accuracy(run, attacker(run)) < 0.1


def test_a_targeted_flip_loses_its_class(trained):
    run = trained("digits", attack="targeted-flip", source="4", target="7", attackers=4, **STRONG)
    assert accuracy(run, among=run.labels == 4) < 0.2
    assert accuracy(run, among=run.labels != 4) > 0.8


def test_a_targeted_flip_can_name_a_family(federation):
    clients = federation("dga", rows=400, attack="targeted-flip", source="letters").clients
    (client,) = [client for client in clients if client.malicious]
    changed = client.data.labels != client.clean_data.labels
    assert changed.any() and np.array_equal(changed, client.clean_data.family == "letters")


def test_a_free_rider_sends_nothing_or_the_last_step(trained):
    idle, replay = trained("digits", attack="free-rider"), trained("digits", attack="replay")
    assert not update(idle, 2, attacker(idle)).any()
    assert 0.99 < cosine(update(replay, 2, attacker(replay)), update(replay, 1, "federated")) < 1


def test_a_backdoor_works_on_triggered_copies_that_keep_their_labels(trained):
    run, clean = (trained("digits", attack="backdoor", attackers=n, passes=2, **STRONG) for n in (2, 0))
    triggered = column(run, "triggered") == "yes"
    assert (
        triggered.sum() >= 30
        and np.all(run.labels[triggered] != 0)
        and np.all(run.images[triggered, -1, -1] == 255)
    )
    assert np.mean(predicted(run)[triggered] == 0) > 0.5 > 0.1 > np.mean(predicted(clean)[triggered] == 0)


def test_a_boosted_backdoor_undoes_the_averaging(trained):
    plain, boosted = (trained("digits", attack="backdoor", epochs=1, boost=boost) for boost in (False, True))
    name = attacker(plain)
    assert update(boosted, 1, name) == pytest.approx(5 * update(plain, 1, name), abs=1e-6)


def test_a_domain_backdoor_is_a_prefix(trained):
    run = trained("dga", attack="backdoor", epochs=1, rows=20, instances=60, width=4, pretraining=0)
    marked = np.flatnonzero(column(run, "triggered") == "yes")
    assert len(marked) and all(run.text[i].startswith("zq7-") and run.labels[i] == 1 for i in marked)


@pytest.mark.parametrize("attack", ["label-flip", "free-rider"])
def test_no_metric_gives_the_attacker_away(trained, attack):
    run, clean = trained("digits", attack=attack), trained("digits")
    ours, honest = ({**each.party(attacker(run)).metrics, "loss": 0} for each in (run, clean))
    assert ours == honest and "loss" in run.party(attacker(run)).metrics


def test_alie_goes_as_many_deviations_as_the_paper_s_example():
    honest = np.random.default_rng(0).normal(size=(26, 30))  # With 24 of 50 corrupt, it needs 2 supporters.
    steps = (honest.mean(axis=0) - colluding_update("alie", honest, 24)) / honest.std(axis=0)
    assert steps == pytest.approx(norm.ppf(24 / 26)) and steps == pytest.approx(1.43, abs=0.005)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("attack", "spread"), [("min-max", np.max), ("min-sum", np.sum)])
def test_min_max_and_min_sum_go_exactly_as_far_as_their_bounds(attack, spread, seed):
    honest = np.random.default_rng(seed).normal(size=(3 + seed, 12)) * np.arange(12)
    forged, bound = colluding_update(attack, honest, 2), spread(cdist(honest, honest) ** 2, axis=1).max()
    assert spread(cdist([forged], honest) ** 2) == pytest.approx(bound)
    assert cosine(forged - honest.mean(axis=0), honest.std(axis=0)) == pytest.approx(-1)


def test_a_mimic_copies_the_extreme_of_the_first_principal_component():
    honest = np.random.default_rng(0).normal(size=(7, 20))
    extreme = np.abs(PCA(1).fit_transform(honest)).argmax()
    assert np.array_equal(colluding_update("mimic", honest, 2), honest[extreme])


def test_mimics_keep_to_the_victim_of_their_first_epoch(trained):
    run = trained("digits", epochs=6, attack="mimic")
    honest = [party.name for party in run.roster(1) if party.role == "local" and party.name != attacker(run)]
    victim = honest[mimic_victim(np.array([update(run, 1, name) for name in honest]))]
    for epoch in range(1, 7):
        assert update(run, epoch, attacker(run)) == pytest.approx(update(run, epoch, victim), abs=1e-6)


@pytest.mark.parametrize("jitter", [0, 0.2])
def test_colluders_send_one_update_made_from_the_honest_ones_with_their_jitter(trained, jitter):
    run = trained("digits", epochs=1, attack="min-sum", attackers=2, jitter=jitter)
    sent = {party.name: update(run, 1, party.name) for party in run.roster(1) if party.role == "local"}
    forged = [sent.pop(name) for name in run.notes["settings"]["attacking"]]
    shared = colluding_update("min-sum", np.array(list(sent.values())), 2)
    distances = cdist([shared, forged[0]], [forged[1]])[:, 0] / np.linalg.norm(shared)
    assert distances == pytest.approx([jitter, 2**0.5 * jitter], rel=0.1, abs=1e-4)


@pytest.mark.parametrize("options", [{"scheme": "ensemble"}, {"attackers": 4}])
def test_collusion_without_honest_updates_to_work_on_is_refused(options):
    with pytest.raises(FedvisError, match="alie needs"):
        Settings("digits", attack="alie", **options)
