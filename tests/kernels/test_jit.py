"""A kernel has one signature. numba's cache spares the second start the compiling, and nothing needs it."""

import os
import subprocess
import sys

import numpy as np
import pytest

from fedvis.kernels.jit import In1, Out1, kernel

PROGRAM = """
import sys
import numpy as np
from fedvis.kernels.jit import In1, kernel

@kernel
def double(x: int):
    return 2 * x

@kernel
def square(x: int):
    return x * x

@kernel
def caller(values: In1[np.int64]):
    return double(values[0]) + square(values[1])

assert "numba" not in sys.modules
{setup}
print(caller(np.array([1, 3])), sum(caller.dispatcher().stats.cache_hits.values()))
"""


def start(folder, setup=""):
    """Run the program, and return its result and how many kernels it loaded from the cache."""
    if not (program := folder / "program.py").exists():
        program.write_text(PROGRAM.format(setup=setup))
    (folder / "file").touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(folder / "file"))  # No user's cache can lie there.
    environment = os.environ | homes | {"NUMBA_CACHE_DIR": ""}
    done = subprocess.run([sys.executable, "-B", program], capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stderr) == (0, "")
    return [int(word) for word in done.stdout.split()]


def test_a_kernel_that_calls_kernels_is_compiled_once_and_survives_an_unreadable_cache(tmp_path):
    assert [start(tmp_path), start(tmp_path)] == [[11, 0], [11, 1]]
    (index,) = tmp_path.glob("__pycache__/*caller*.nbi")
    index.write_bytes(b"damaged")
    assert start(tmp_path) == [11, 0]
    index.unlink()
    index.mkdir()
    assert start(tmp_path) == [11, 0]


@pytest.mark.skipif(sys.platform == "win32", reason="the user's cache cannot be moved by the environment")
def test_kernels_work_where_no_folder_can_be_written(tmp_path):
    (tmp_path / "__pycache__").touch()
    assert start(tmp_path) == [11, 0]
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_kernels_work_on_a_full_disk(tmp_path):
    assert start(tmp_path, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))") == [11, 0]
    assert not list(tmp_path.rglob("*.nbc"))


@kernel
def halve(values: In1[np.float32], out: Out1[np.float32]) -> None:
    for i in range(len(values)):
        out[i] = values[i] / 2


def test_inputs_of_any_layout_or_a_narrower_type_use_the_one_signature():
    read_only = np.array([2, 4], np.float32)
    read_only.flags.writeable = False
    strided, swapped = np.array([2, 3, 4], np.float32)[::2], read_only.astype(">f4")
    for values in read_only, read_only.copy(), strided, swapped, read_only.astype(np.uint8):
        halve(values, out := np.zeros(2, np.float32))
        assert out.tolist() == [1, 2]
    assert len(halve.dispatcher().signatures) == 1


@pytest.mark.parametrize(
    ("values", "out"),
    [
        (np.ones(2), np.zeros(2, np.float32)),
        (np.ones((2, 1), np.float32), np.zeros(2, np.float32)),
        (np.ones(2, np.float32), np.zeros(2, np.float16)),
        (np.ones(2, np.float32), np.zeros(4, np.float32)[::2]),
    ],
    ids=["a wider input", "other dimensions", "a narrower output", "a strided output"],
)
def test_what_a_copy_would_change_or_lose_is_refused(values, out):
    with pytest.raises(TypeError):
        halve(values, out)
