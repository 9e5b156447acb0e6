"""Declaring what is known of a site, and calibrating on clean runs."""

import json

import pytest

import fedvis
from fedvis.errors import FedvisError
from fedvis.run.views import with_note
from tests.features.audit.federations import federate, noising, scaling


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The noise of p0 drowns its updates. In two runs p1 attacks too."""
    folder = tmp_path_factory.mktemp("known")

    def both(other):
        return lambda *arguments: (noising(8)(*arguments), other(*arguments))

    uploads = dict.fromkeys(("noisy", "earlier", "earliest"), noising(8))
    uploads |= {"scaled": both(scaling(15, 1)), "two noisy": both(noising(8, 1)), "plain": None}
    return {
        name: federate(folder / f"{name}.h5", own, seed=n) for n, (name, own) in enumerate(uploads.items())
    }


def suspects(run, **knowledge):
    return [suspect.party for suspect in fedvis.audit(run, **knowledge).suspects]


def test_a_declared_trait_excuses_only_that_trait_in_that_party(runs):
    assert suspects(runs["noisy"]) == suspects(runs["noisy"], known={"p0": "stale", "p1": "noise"}) == ["p0"]
    result = fedvis.audit(runs["noisy"], known={"p0": "noise"})
    assert (result.suspects, [odd.party for odd in result.unusual]) == ((), ["p0"])
    assert "p0 (noise)" in result.verdict
    assert suspects(runs["scaled"], known={"p0": ["noise"], "p1": "noise"}) == ["p1"]


def test_clean_runs_excuse_what_they_show_and_nothing_else(runs):
    clean = [runs["earlier"], runs["earliest"].path]
    assert suspects(runs["noisy"], clean=clean) == suspects(runs["noisy"], clean=clean[0]) == []
    assert suspects(runs["scaled"], clean=clean) == suspects(runs["two noisy"], clean=clean) == ["p1"]
    assert suspects(runs["noisy"], clean=[runs["plain"]]) == ["p0"]


def test_a_recorded_note_declares_as_well(runs):
    assert suspects(with_note(runs["noisy"], "audit", {"known": {"p0": "noise", "absent": "rate"}})) == []
    assert suspects(with_note(runs["noisy"], "audit", "passed in March")) == ["p0"]


@pytest.mark.parametrize(
    "note", [{"known": ["p0"]}, {"known": {"p0": 3}}, {"known": {}, "thresholds": {"x": 1}}]
)
def test_a_note_that_cannot_be_read_is_refused(runs, note):
    with pytest.raises(FedvisError, match='note "audit"'):
        fedvis.audit(with_note(runs["noisy"], "audit", note))


def test_the_commands_go_by_the_same_options(runs, command):
    path = runs["noisy"].path
    assert command("check", path, "--require", "no suspects").code == 1
    for options in (("--known", "p0=noise,rate"), ("--clean", runs["earlier"].path)):
        assert command("check", path, "--require", "no suspects", *options).code == 0
        assert json.loads(command("audit", path, "--json", *options).out)["suspects"] == []
        findings = json.loads(command("findings", path, "--json", *options).out)["findings"]
        assert "suspect" not in [finding["kind"] for finding in findings]


@pytest.mark.parametrize(
    ("option", "value", "fault"),
    [
        ("--known", "p0", "north=noise"),
        ("--known", "p0=loud", "no trait"),
        ("--known", "p9=noise", 'no local party or site "p9"'),
        ("--clean", "itself", "cannot vouch for itself"),
        ("--clean", "two parties", "cannot calibrate"),
    ],
)
def test_bad_knowledge_is_refused(runs, command, tmp_path, option, value, fault):
    if option == "--clean":
        value = (runs["noisy"] if value == "itself" else federate(tmp_path / "r.h5", parties=2)).path
    result = command("audit", runs["noisy"].path, option, value)
    assert result.code == 2 and fault in result.err


@pytest.mark.parametrize("known", ["p0=noise", ["p0=noise"], {"p0": None}])
def test_declarations_of_another_form_are_refused_with_the_right_one(runs, known):
    with pytest.raises(FedvisError, match=r'as in {"north": "noise"}'):
        fedvis.audit(runs["noisy"], known=known)


def test_a_run_of_another_task_cannot_calibrate(runs, tmp_path):
    with pytest.raises(FedvisError, match="another task"):
        fedvis.audit(runs["noisy"], clean=federate(tmp_path / "r.h5", kind="regression"))
