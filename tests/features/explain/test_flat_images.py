import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits

from fedvis.features.explain.attribution import InputKind
from fedvis.features.explain.compute import explain
from fedvis.features.explain.flat_images import flattened_pixels
from fedvis.features.explain.inputs import input_kind
from fedvis.view.explaining import Explainer
from tests.networks import record

DIGITS = load_digits()
ROWS = DIGITS.data[:60].astype(np.float32)


@pytest.mark.parametrize("names", [None, DIGITS.feature_names])
def test_a_row_of_pixels_is_explained_on_its_picture(tmp_path, names):
    run, _ = record(tmp_path / "r.h5", [64, 4, 3], ROWS, 1, features=ROWS, feature_names=names)
    found = explain(run, 7, 1, ("north",), Explainer(samples=256))
    np.testing.assert_allclose(found.picture, DIGITS.images[7] / DIGITS.images[7].max())


def test_named_features_stay_a_table_however_they_vary(tmp_path):
    names = ["age", *(f"lab {n}" for n in range(63))]
    run, _ = record(tmp_path / "r.h5", [64, 4, 3], ROWS, 1, features=ROWS, feature_names=names)
    assert input_kind(run) is InputKind.TABLE


@pytest.mark.parametrize(
    "shape, channels_first", [((28, 28), False), ((32, 32, 3), False), ((32, 32, 3), True)]
)
def test_the_layout_is_found(shape, channels_first):
    noise = np.random.default_rng(0).normal(size=(40, *shape))
    images = gaussian_filter(noise, (0, 2, 2, 1)[: noise.ndim])
    rows = (images.transpose(0, 3, 1, 2) if channels_first else images).reshape(40, -1)
    np.testing.assert_array_equal(rows[:, flattened_pixels(rows)], images)


@pytest.mark.parametrize("size", [20, 300])
@pytest.mark.parametrize("seed", range(5))
def test_tables_and_series_of_64_columns_are_no_pictures(size, seed):
    rng = np.random.default_rng(seed)
    noise, grid = rng.normal(size=(size, 64)), rng.normal(size=(2, size, 8))
    tables = {
        "independent": noise,
        "one factor": noise + rng.normal(size=(size, 1)),
        "random walk": noise.cumsum(axis=1),
        "period of 8": np.sin(np.arange(64) * np.pi / 4 + rng.uniform(0, 7, (size, 1))) + 0.3 * noise,
        "8 measures at 8 visits": (grid[0, :, None] + grid[1, ..., None]).reshape(size, 64) + 0.5 * noise,
        "shuffled pixels": DIGITS.data[:size, rng.permutation(64)],
        "constant": np.ones((size, 64)),
        "missing": np.where(noise > 1, np.nan, noise),
    }
    assert [name for name, rows in tables.items() if flattened_pixels(rows) is not None] == []
