"""The simulator: its settings, and the data of its tasks."""

import gzip
import io
import json
import pickle
import shutil
import tarfile
import zipfile
from contextlib import suppress
from dataclasses import fields, replace
from typing import get_args

import h5py
import numpy as np
import pytest

pytest.importorskip("torch")

from fedvis import FedvisError
from fedvis.run import read_run
from fedvis.simulate import Settings, simulate
from fedvis.simulate.loop import load_task
from fedvis.view.state import first_state
from tests.fuzz.spoiling import altered, spoiled
from tests.fuzz.using import look, use

LABELS = np.arange(40, dtype="u1") % 10
GREY, PLANES = np.zeros((40, 28, 28), "u1"), np.zeros((8, 3_072), "u1")


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return gzip.compress(content.getvalue(), mtime=0)


def npy(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


def only(files):
    (content,) = files.values()
    return content


def lines(pattern, count):
    return {"": "".join(map(pattern, range(count))).encode()}


IDX = {
    f"{part}-{kind}-ubyte": idx(array)
    for part in ("train", "t10k")
    for kind, array in (("images-idx3", GREY), ("labels-idx1", LABELS))
}
NPZ = {
    f"{axis}_{part}.npy": npy(array)
    for part in ("train", "test")
    for axis, array in (("x", GREY), ("y", LABELS))
}
BATCHES = dict.fromkeys(
    ("data_batch_1", "test_batch"), pickle.dumps({b"labels": [0, 1] * 4, b"data": PLANES}, 3)
)
DOMAINS = lines(lambda n: f"a{n}.com,{n % 2},f{n % 3}\n" if n else "domain,label,family\n", 300)
CONNECTIONS = lines(lambda n: f"{n},tcp,http,SF,{'1,' * 37}{('normal', 'smurf')[n % 2]}\n", 40)
RELATIONSHIPS = lines(lambda n: f"{1 + n % 6}|{10 + n}|{-(n < 12)}\n", 36)
# A task, the name of its data, the files in that, and how they are packed.
FORMS = [
    ("mnist", "set.zip", IDX, zipped),
    ("mnist", "set.tar.gz", IDX, tarred),
    ("mnist", "set.npz", NPZ, zipped),
    ("cifar10", "set.zip", BATCHES, zipped),
    ("dga", "names.csv", DOMAINS, only),
    ("dga", "names.csv.gz", DOMAINS, lambda files: gzip.compress(only(files), mtime=0)),
    ("nsl-kdd", "train.txt", CONNECTIONS, only),
    ("route-leaks", "relationships.txt", RELATIONSHIPS, only),
]


@pytest.mark.parametrize(
    ("task", "name", "files", "pack"), FORMS, ids=[f"{form[0]} {form[1]}" for form in FORMS]
)
def test_damaged_data(task, name, files, pack, fuzz):
    choices = {} if task in ("dga", "route-leaks") else {"parties": 2, "partition": "iid"}

    def trial(chance, folder):
        victim = chance.choice(list(files))
        inside, outside = pack(files | {victim: spoiled(files[victim], chance)}), spoiled(pack(files), chance)
        (folder / name).write_bytes(chance.choice([inside, outside]))
        assert len(load_task(Settings(task, data=folder / name, **choices)).split.evaluation)

    fuzz(60, trial)


def test_odd_settings(fuzz):
    """Any value that the command line can pass, where it leaves the training short."""
    values = {
        int: [-1, 0, 1, 2, 3, 40],
        float: [-1.0, 0.0, 1e-300, 0.5, 1.0, 99.0, 1e300, np.nan],
        bool: [True, False],
        str: ["", "0", "setosa", "?"],
    }
    options = {
        option.name: values.get(kinds[0]) or kinds
        for option in fields(Settings)
        if option.name not in ("task", "data", "device", "epochs")
        for kinds in [get_args(option.type) or [option.type]]
    }

    def trial(chance, folder):
        chosen = {"task": "iris", "epochs": 1, "device": "cpu"}
        for name in ["scheme", *chance.sample(list(options), 8)]:  # Many have a meaning only beside another.
            with suppress(FedvisError):
                Settings(**(more := chosen | {name: chance.choice(options[name])}))
                chosen = more
        (folder / "settings.txt").write_text(repr(chosen))
        use(simulate(Settings(**chosen), folder / "r.h5"), chance)

    fuzz(6, trial)


@pytest.mark.parametrize("scheme", ["fl-rld", "kdpfedavg"])
def test_altered_notes(scheme, fuzz, tmp_path):
    """The window reads a ledger, a graph and more from the notes."""
    sound = simulate(Settings("iris", scheme, parties=4, epochs=1, device="cpu"), tmp_path / "r.h5")

    def trial(chance, folder):
        key = chance.choice([*sound.notes, "mapping"])
        notes = sound.notes | {key: altered(sound.notes.get(key, []), chance)}
        with h5py.File(shutil.copy(sound.path, folder), "r+") as file:
            del file["notes"]
            file["notes"] = json.dumps(notes)
        run = read_run(folder / "r.h5")
        use(run, chance)
        look(run, replace(first_state(run), tab=chance.choice(["federation", "audit"])), chance, 9)

    fuzz(5, trial)
