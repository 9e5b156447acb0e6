"""Whatever the files hold, the result is a sound run or a FedvisError."""

import os
import random
from contextlib import suppress

import numpy as np
import pytest

from fedvis import FedvisError, open_run
from tests.importers.layouts import EPOCHS, PARTIES, TWO, Y, write

ROUNDS = int(os.environ.get("FEDVIS_FUZZ_ROUNDS", "25"))
SOUND = {
    "r.csv": TWO.rows()[::20],
    "r.json": {
        "y": Y[:4],
        "rounds": [{"round": e, "client": p, "preds": v[:4].round(2)} for e, p, v in TWO.each()],
    },
    "r.parquet": TWO.rows()[::20],
    "r.npz": {"y": Y, "rounds": EPOCHS, "clients": PARTIES, "preds": TWO.cube},
    "r.h5": {"y": Y, "rounds": EPOCHS, "clients": PARTIES, "preds": TWO.cube},
}
NAMES = "round,epoch,client,site,id,,label,y,score,pred,p0,p1,logits,class,classes,loss,text,X,role,a,global,7,r1_a,round_2,weights,n_samples,names,metric,value,confidence"  # noqa: E501
CELLS = [
    [0, 1],
    [0, 1, 2],
    [-1, 1],
    [0.1, 0.9, 0.5],
    [-2.5, 3.0, np.nan],
    ["a", "b", ""],
    [np.nan],
    [np.inf, 1e300],
    [True, False],
    [2**63 - 1, 5],
]


def opens_or_is_refused(folder):
    with suppress(FedvisError):
        run = open_run(folder)
        for epoch in run.epochs:
            values = run.epoch_scores(epoch).values
            assert not ((values < 0) | (values > 1)).any()
        assert run.epochs and run.notes["mapping"]


@pytest.mark.parametrize("name", SOUND)
def test_damaged_bytes(name, tmp_path):
    sound, rng = (write(tmp_path, {name: SOUND[name]}) / name).read_bytes(), random.Random(name)
    for _ in range(ROUNDS):
        data = bytearray(sound)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.choice([1, 1, 1, 9])] = bytes([rng.choice(b'\0\xff\n",[{9-e.')])
        opens_or_is_refused(write(tmp_path, {name: bytes(data[: rng.choice([None, None, None, at])])}))


@pytest.mark.parametrize("name", SOUND)
def test_odd_contents(name, tmp_path):
    rng, names = random.Random(name), NAMES.split(",")
    is_table = name in ("r.csv", "r.parquet")
    for _ in range(ROUNDS):
        rows = rng.choice([1, 2, 6])
        arrays = {"label": np.arange(rows) % 2, "score": np.linspace(0.1, 0.9, rows)}
        for _ in range(rng.randint(1, 4)):
            shapes = (
                [(rows,)]
                if is_table
                else [(rows,), (rows,), (), (2,), (0,), (rows, 2), (2, rows), (2, 3, rows), (1, 1)]
            )
            shape = rng.choice(shapes)
            key = (
                rng.choice(names)
                if is_table
                else rng.choice(["", "", "round_1/", "a/", "3/"]) + (rng.choice(names) or "z")
            )
            if not any(
                f"{key}/".startswith(f"{k}/") or k.startswith(f"{key}/") for k in arrays.keys() - {key}
            ):
                arrays[key] = np.array(rng.choices(rng.choice(CELLS), k=int(np.prod(shape)))).reshape(shape)
        arrays.pop(rng.choice(["label", "score", "", "", ""]) or None, None)
        opens_or_is_refused(write(tmp_path, {name: arrays}))
