"""Small stand-ins for the reader's files, under the names that the manual's examples use."""

import re
import shutil
from functools import partial

import numpy as np

from fedvis import Recorder, open_run
from fedvis.cli.main import application
from fedvis.importers.sources import plan_of
from fedvis.sample import sample_path
from fedvis.simulate import Settings, simulate
from fedvis.simulate.tasks.nsl_kdd import FEATURES
from tests.conftest import ROOT
from tests.task_runs import task_run


class Files:
    """Makes each file once, when it is first asked for."""

    def __init__(self, folder):
        self.folder = folder

    def __getitem__(self, name):
        path = self.folder / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            MAKERS[name](path, self)
        return path


def _domains(path, _):
    """So easy to tell apart that a model passes every gate in the manual."""
    rng = np.random.default_rng(0)
    rows = [
        f"{''.join(rng.choice(list(letters), 12))}.{rng.choice(['com', 'net', 'tk', 'de'])},{label}\n"
        for letters, label in [("aeiolnrst", "benign"), ("qxz013579", "dga")] * 3_000
    ]
    path.write_text("domain,label\n" + "".join(rows))


def _connections(path, _):
    rng, rows = np.random.default_rng(0), []
    for dos, kind in [(0, "normal"), (1, "smurf")] * 1_000:
        numbers = rng.poisson(3 + 2 * dos, len(FEATURES) - 3).astype(str)
        rows.append(",".join([numbers[0], "tcp", rng.choice(["http", "ftp"]), "SF", *numbers[1:], kind]))
    path.write_text("\n".join(rows))


def _images(path, _):
    images = np.random.default_rng(0).integers(256, size=(1_000, 28, 28), dtype=np.uint8)
    labels = np.arange(len(images)) % 10
    np.savez(path, x_train=images, y_train=labels, x_test=images, y_test=labels)


def _text_run(path, files):
    small = {"epochs": 7, "rows": 200, "instances": 1_500, "width": 4, "rate": 0.02, "batch": 32}
    simulate(Settings("dga", data=files["domains.csv"], device="cpu", **small), path)


def _table_run(path, files, **choices):
    small = {"epochs": 2, "parties": 4, "rows": 40, "instances": 100, "network": "small", "width": 8}
    simulate(Settings("nsl-kdd", data=files["KDDTrain+.txt"], device="cpu", **small, **choices), path)


def _counts(path, files, site):
    arguments = ["counts", str(files["run.h5"]), "--exact", "--site", site, "-o", str(path)]
    application()(arguments, standalone_mode=False)


def _site_run(path, _):
    """What one site records at home."""
    with Recorder(path, labels=[0, 1, 1] * 4, classes=["benign", "dga"]) as recorder:
        recorder.log(1, "north", scores=[0.2, 0.9, 0.4] * 4)
        recorder.log(1, "federated", role="global", scores=[0.1, 0.8, 0.7] * 4)


def _printed_table(path, _):
    """The table that the page on importing asks the reader to save."""
    page = (ROOT / "docs/importing.md").read_text("utf-8")
    path.write_text(re.search(r"```csv\n(.*?)```", page, re.DOTALL)[1])


def _text(content):
    return lambda path, _: path.write_text(content)


MAKERS = {
    "domains.csv": _domains,
    "KDDTrain+.txt": _connections,
    "mnist.npz": _images,
    "run.h5": _text_run,
    "released.h5": lambda path, files: shutil.copy(files["run.h5"], path),
    "connections.h5": _table_run,
    "plain.h5": _table_run,
    "private.h5": partial(_table_run, privacy="record"),
    "fedavg.h5": _table_run,
    "cafaml.h5": partial(_table_run, scheme="cafaml"),
    "north.h5": _site_run,
    "fedvis-site/north/run.h5": _site_run,
    "north.counts": partial(_counts, site="atlas"),
    "south.counts": partial(_counts, site="borealis"),
    "cases.h5": lambda path, _: task_run(path, "values"),
    "sweep/": lambda path, _: shutil.copytree(sample_path("sweep"), path),
    "view.json": _text('{"fedvis_view": 1, "epoch": 3}'),
    "results.csv": _printed_table,
    "plan.json": lambda path, files: plan_of(open_run(files["results.csv"])).save(path),
}
