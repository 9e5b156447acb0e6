"""The server takes a site's bytes, and a site the server's request, as untrusted input."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from fedvis.errors import FedvisError
from fedvis.run import Recorder, Role, read_run
from fedvis.site.messages import ModelResult, Report, Request, as_plain
from fedvis.site.reports import SiteReports, read_report
from fedvis.site.sharing import Sharing
from fedvis.site.visit import Call, Visit

INSTANCES = {"labels": np.array([0, 1, 1])}
SCORES = {"scores": np.array([0.2, 0.6, 0.9])}


def report(instances=INSTANCES, epoch=1, role=None, party=None, arrays=SCORES, **fields):
    results = (ModelResult(epoch, role, party, arrays),)
    return Report("north", digest="d", instances=instances, results=results, **fields).encode()


@pytest.fixture
def receive(tmp_path):
    """Hand reports to a server as those of "north", and give its run."""

    def run(*contents):
        with Recorder(tmp_path / "run.h5", overwrite=True) as recorder:
            recorder.log(1, "south", examples=5)
            recorder.log(1, "federated", role="global", examples=9)
            reports = SiteReports(recorder, read_run(recorder.path))
            for content in contents:
                if decoded := read_report(content):
                    reports.receive("north", reports.request("north", 1, 1, final=True), decoded)
        return read_run(recorder.path)

    return run


def test_tables_and_missing_values_arrive_as_they_were_given():
    table = pd.DataFrame({"sex": pd.array(["F", None, "M"], "string"), "age": [61.0, np.nan, 40.0]})
    arrived = Report.decode(report({"columns": as_plain(table), "task": "classification"})).instances
    assert (arrived["columns"]["sex"], arrived["task"]) == (["F", None, "M"], "classification")
    assert_array_equal(arrived["columns"]["age"], table["age"])


@pytest.mark.parametrize(
    "content",
    [
        "text",
        b"",
        report(instances=INSTANCES | {"model": "some/file.onnx"}),
        report(arrays=SCORES | {"weights": {"w": np.ones(2)}}),
        report(instances={}),
        report(role=Role.GLOBAL, party="usurper"),
        report(role=Role.LOCAL, epoch=7),
        report(arrays={"scores": np.array([0.5])}),
        Report("north", summary=b'{"fedvis_counts": 1}').encode(),
    ],
    ids=range(9),
)
def test_a_report_beyond_its_task_is_left_out_with_a_warning(receive, caplog, content):
    run = receive(content)
    assert [(p.name, p.scored, p.has_weights) for p in run.roster(1)] == [
        ("south", False, False),
        ("federated", False, False),
    ]
    assert (run.epochs, dict(run.summaries), len(caplog.records)) == ([1], {}, 1)


def test_a_report_cannot_unpack_to_more_than_it_holds():
    columns = {name: np.zeros(size) for name, size in zip("abc", (1000, 0, 0), strict=True)}
    repeated = report({"columns": columns}).replace(b'{"tensor": "2"}', b'{"tensor": "1"}')
    for content in (repeated, report({"features": np.zeros((10**8, 0))})):
        with pytest.raises(FedvisError, match="more than it holds"):
            Report.decode(content)


def test_a_site_cannot_speak_of_its_model_as_another_sites(receive):
    run = receive(report(role=Role.LOCAL, party="south"))
    assert [party.name for party in run.roster(1) if party.scored] == ["north south"]
    assert run.main_global(1) == "federated"


def test_damaged_reports_never_end_the_run_or_spoil_it(receive):
    rng, sound = np.random.default_rng(0), np.frombuffer(report(), np.uint8)
    damaged = [
        np.where(rng.random(len(sound)) < 0.004, rng.choice(sound), sound).tobytes() for _ in range(200)
    ]
    run = receive(sound.tobytes(), *damaged, *(sound[:end].tobytes() for end in range(0, len(sound), 13)))
    assert run.finished
    assert run.scores(1, "federated").tolist() == pytest.approx(SCORES["scores"])


@pytest.mark.parametrize("change", [{"training": "../up"}, {"job": ""}, {"epoch": "1"}, {"final": 1}])
def test_a_site_refuses_a_request_that_is_not_well_formed(change):
    fields = json.loads(Request("t", "j", 1, 1).encode())
    assert Request.decode(json.dumps(fields | {"share": "instances"})) == Request("t", "j", 1, 1)
    with pytest.raises(FedvisError):
        Request.decode(json.dumps(fields | change))


@pytest.mark.parametrize(("share", "sent"), [("nothing", [None]), ("instances", [Role.STANDALONE, None])])
def test_what_is_logged_between_two_tasks_keeps_its_own_setting(tmp_path, share, sent):
    first, second = (Visit(Request("t", "j", n, n + 1), "north", workspace=tmp_path) for n in (0, 1))
    first.log(Call(INSTANCES, SCORES, Role.STANDALONE, sharing=Sharing.of(share)))
    second.take_over(first)
    second.log(Call(INSTANCES, SCORES, sharing=Sharing.of("instances")))
    assert [result.role for result in Report.decode(second.report()).results] == sent
