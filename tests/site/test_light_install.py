"""What a site does, with only the packages of the manual's light install."""

import re
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, packages_distributions, requires

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import fedvis
from tests.conftest import ROOT

SITE = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))  # None makes an import fail.
import fedvis
from fedvis.cli.main import main
fedvis.site.log(labels=[0, 1] * 99, scores=[0.1, 0.9] * 99, epoch=1, site="north", final=True, path="run.h5")
with fedvis.Recorder("compact.h5", compact=True) as recorder:
    recorder.log(0, "federated", role="global", weights=[[[0.0] * 30] * 30])
    recorder.log(1, "north", weights=[[[1.0] * 30] * 30])
try:
    main(["counts", "run.h5", "--site", "north", "-o", "north.counts"])
finally:
    main(["report", "run.h5", "-o", "report.html"])
"""


def with_dependencies(name):
    try:
        needs = [Requirement(line) for line in requires(name) or ()]
    except PackageNotFoundError:
        needs = []
    needed = [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return {canonicalize_name(name)}.union(*map(with_dependencies, needed))


def test_a_site_records_and_releases_and_other_commands_say_what_is_missing(tmp_path, monkeypatch):
    names = re.search(r"pip install (numpy.*)", (ROOT / "docs/sites.md").read_text("utf-8"))[1].split()
    light = {"fedvis"}.union(*map(with_dependencies, names))
    absent = [
        module
        for module, owners in packages_distributions().items()
        if not light.intersection(map(canonicalize_name, owners)) and module not in sys.stdlib_module_names
    ]
    assert {"numba", "scipy", "pyarrow"} <= set(absent)
    monkeypatch.delenv("FEDVIS_TRACEBACK")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    done = subprocess.run([sys.executable, "-c", SITE, *absent], cwd=tmp_path, capture_output=True, text=True)
    assert fedvis.open_run(tmp_path / "north.counts").site_names == ("north",)
    assert fedvis.open_run(tmp_path / "compact.h5").weights(1, "north")["0"].mean().round(5) == 1
    assert done.returncode == 2 and "without --no-deps" in done.stderr
