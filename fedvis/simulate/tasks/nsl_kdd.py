"""NSL-KDD as denial of service against normal connections."""

from pathlib import Path

import numpy as np

from fedvis.errors import FedvisError
from fedvis.simulate.settings import Settings
from fedvis.simulate.tasks.tables import table
from fedvis.simulate.tasks.task import Rows, Scaling, Sizes, Task, deal, held_out

FEATURES = """
duration protocol_type service flag src_bytes dst_bytes land wrong_fragment urgent hot num_failed_logins
logged_in num_compromised root_shell su_attempted num_root num_file_creations num_shells num_access_files
num_outbound_cmds is_host_login is_guest_login count srv_count serror_rate srv_serror_rate rerror_rate
srv_rerror_rate same_srv_rate diff_srv_rate srv_diff_host_rate dst_host_count dst_host_srv_count
dst_host_same_srv_rate dst_host_diff_srv_rate dst_host_same_src_port_rate dst_host_srv_diff_host_rate
dst_host_serror_rate dst_host_srv_serror_rate dst_host_rerror_rate dst_host_srv_rerror_rate
""".split()  # noqa: SIM905
_TEXT = (1, 2, 3)
_COUNTS = [place for place, name in enumerate(FEATURES) if not name.endswith("_rate")]
_DOS = (
    "back",
    "land",
    "neptune",
    "pod",
    "smurf",
    "teardrop",
    "apache2",
    "mailbomb",
    "processtable",
    "udpstorm",
)
_SIZES = Sizes(party=1_500, instances=3_000, pretraining=500, public=500)


def load(settings: Settings) -> Task:
    if settings.data is None:
        raise FedvisError(
            "nsl-kdd needs its data. Get KDDTrain+.txt or KDDTrain+_20Percent.txt from "
            "https://www.unb.ca/cic/datasets/nsl.html and pass it as --data."
        )
    path = _training_file(settings.data)
    cells = _read(path)
    categories = {place: np.unique(cells[:, place]) for place in _TEXT}
    kinds = np.char.rstrip(cells[:, -1], ".")
    if not np.isin(kinds, _DOS).any() or "normal" not in kinds:
        raise FedvisError(
            f"{path} needs normal rows and rows that name a DoS attack, such as neptune or smurf."
        )
    columns = [
        np.searchsorted(categories[place], column) if place in _TEXT else column.astype(np.float32)
        for place, column in enumerate(cells[:, :-1].T)
    ]
    rows = Rows(
        np.column_stack(columns).astype(np.float32),
        np.isin(kinds, _DOS).astype(np.int64),
        family=kinds.astype(object),
    )
    rows = rows[np.isin(kinds, ("normal", *_DOS))]
    training, evaluation = held_out(rows, min(max(settings.instances or 0, _SIZES.instances), len(rows) // 4))
    return Task(
        ("normal", "dos"),
        deal(training, evaluation, _SIZES, settings),
        scaling=Scaling.fitted(training.inputs, _COUNTS, {place: len(categories[place]) for place in _TEXT}),
        feature_names=FEATURES,
        categories={FEATURES[place]: tuple(names.tolist()) for place, names in categories.items()},
    )


def _training_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    found = [
        file
        for file in path.iterdir()
        if "train" in file.name.lower() and {".txt", ".csv"} & set(file.suffixes)
    ]
    if not found:
        raise FedvisError(f"{path} holds no NSL-KDD training file, such as KDDTrain+.txt.")
    return max(found, key=lambda file: file.stat().st_size)


def _read(path: Path) -> np.ndarray:
    """The 41 features and the kind of each connection, as text. A title and a header may come first."""
    rows: list[list[str]] = []
    for line, cells in table(path):
        cells = [
            cell.lower() if place != 3 else cell.upper()
            for place, cell in enumerate(cells[: len(FEATURES) + 1])
        ]
        if not rows and not cells[0][:1].isdigit():
            continue
        if len(cells) <= len(FEATURES) or not all(cells):
            raise FedvisError(
                f"{path}, line {line}: expected NSL-KDD's {len(FEATURES)} features and a label."
            )
        try:
            if not all(0 <= float(cell) < 1e30 for cell in (cells[0], *cells[4:-1])):
                raise ValueError("a count or rate is negative or not finite")
        except ValueError as error:
            raise FedvisError(f"{path}, line {line}: {error}.") from None
        rows.append(cells)
    if not rows:
        raise FedvisError(f"{path} holds no NSL-KDD rows. They start with the duration, a number.")
    return np.array(rows)
