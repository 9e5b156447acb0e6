import h5py
import numpy as np
import pytest


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.h5"


@pytest.fixture
def plain(path):
    """Write a small run with h5py alone. `changes` maps paths to data, to None, or to dataset options."""

    def write(changes=None, version=1):
        datasets = {
            "labels": [0, 1, 1],
            "epochs/1/parties": ["north", "south"],
            "epochs/1/scores": np.array([[0.25, 0.5, 1], [0, 0.75, 0.125]], np.float32),
        }
        with h5py.File(path, "w") as file:
            if version is not None:
                file.attrs["fedvis_format"] = version
            for name, value in (datasets | (changes or {})).items():
                if isinstance(value, dict):
                    file.create_dataset(name, **value)
                elif value is not None:
                    file[name] = value
        return path

    return write
