"""Whatever happens to a task's data, loading it gives a task or a refusal."""

import gzip
import io
import pickle
import tarfile
import zipfile
from contextlib import suppress

import numpy as np
import pytest

from fedvis.errors import FedvisError
from fedvis.simulate import Settings
from fedvis.simulate.loop import load_task

TRIALS = 60
LABELS = np.arange(40, dtype="u1") % 10
GREY, PLANES = np.zeros((40, 28, 28), "u1"), np.zeros((8, 3_072), "u1")
SNIPPETS = (
    b"",
    b"\0",
    b"\n",
    b'"',
    b",",
    b"|",
    b"-1",
    b"nan",
    b"1e99",
    b"9" * 25,
    b"\xff\xff",
    "٣²".encode(),
)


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


def damaged(content, rng):
    """Most of a format's grammar is near its start or its end."""
    near = rng.integers(min(len(content), 160))
    place = rng.choice([near, len(content) - 1 - near, rng.integers(len(content))])
    match rng.integers(4):
        case 0:
            return content[:place]
        case 1:
            return content[:place] + SNIPPETS[rng.integers(len(SNIPPETS))] + content[place + 1 :]
    return content[:place] + rng.bytes(1) + content[place + 1 :]


@pytest.mark.parametrize(
    ("task", "name", "files", "pack"), FORMS, ids=[f"{form[0]} {form[1]}" for form in FORMS]
)
def test_damaged_data_is_read_or_refused(tmp_path, task, name, files, pack):
    def load(trial, content):
        (path := tmp_path / f"{trial}-{name}").write_bytes(content)
        choices = {} if task in ("dga", "route-leaks") else {"parties": 2, "partition": "iid"}
        return load_task(Settings(task, data=path, **choices))

    assert len(load("whole", pack(files)).split.evaluation)
    rng = np.random.default_rng(0)
    for trial in range(TRIALS):
        victim = list(files)[rng.integers(len(files))]
        inside, outside = pack(files | {victim: damaged(files[victim], rng)}), damaged(pack(files), rng)
        with suppress(FedvisError):
            load(trial, inside if trial % 2 else outside)
