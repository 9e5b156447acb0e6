"""Two small sets that come with scikit-learn."""

import numpy as np
from sklearn.datasets import load_digits, load_iris

from fedvis.simulate.settings import Settings
from fedvis.simulate.tasks.images import white_corner
from fedvis.simulate.tasks.task import Rows, Scaling, Sizes, Task, deal, held_out


def load(settings: Settings) -> Task:
    return _iris(settings) if settings.task == "iris" else _digits(settings)


def _iris(settings: Settings) -> Task:
    iris = load_iris()
    # With so few rows, some are set aside only for a run that uses them.
    sizes = Sizes(40, 30, pretraining=15 if settings.pretraining else 0, public=30 if settings.distils else 0)
    training, evaluation = held_out(Rows(iris.data.astype(np.float32), iris.target.astype(np.int64)), 30)
    return Task(
        iris.target_names.tolist(),
        deal(training, evaluation, sizes, settings),
        scaling=Scaling.fitted(training.inputs),
        feature_names=[name.removesuffix(" (cm)") for name in iris.feature_names],
    )


def _digits(settings: Settings) -> Task:
    digits = load_digits()
    rows = Rows(np.round(digits.images * (255 / 16)).astype(np.uint8), digits.target.astype(np.int64))
    split = deal(*held_out(rows, 400), Sizes(party=250, instances=400, pretraining=100, public=150), settings)
    return Task([str(digit) for digit in range(10)], split, trigger=white_corner)
