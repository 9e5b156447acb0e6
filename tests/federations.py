"""A small federation in plain numpy, with attackers. It shares no code with the simulator."""

from string import ascii_letters

import numpy as np

from fedvis.run import Recorder, read_run
from tests.networks import forward, mlp, random_weights

WIDTHS = [20, 16]


def softmax(logits):
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def loss(weights, rows, labels):
    logits = forward({name: tensor.astype(float) for name, tensor in weights.items()}, rows)[-1]
    logits -= logits.max(axis=1, keepdims=True)
    return float((np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(labels)), labels]).mean())


def trained(weights, rows, labels, steps=5, rate=0.15):
    weights = dict(weights)
    for _ in range(steps):
        _, hidden, logits = forward(weights, rows)
        outer = (softmax(logits) - np.eye(logits.shape[1])[labels]) / len(rows)
        inner = outer @ weights["1.weight"] * (hidden > 0)
        slopes = [inner.T @ rows, inner.sum(axis=0), outer.T @ hidden, outer.sum(axis=0)]
        weights = {
            name: (weights[name] - rate * slope).astype("f4")
            for name, slope in zip(weights, slopes, strict=True)
        }
    return weights


def federate(
    path, attack=None, *, classes=4, parties=5, epochs=6, since=1, mix=None, seed=0,
    keep=("scores", "weights", "model", "examples"), combine=None, instances=400, widths=WIDTHS,
    compact=False,
):  # fmt: skip
    """Party "p1" attacks from epoch `since`; "p0" holds the classes in the shares `mix`."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(0, 0.6, (classes, widths[0]))

    def draw(count, shares=None):
        labels = rng.choice(classes, count, p=shares)
        return (centres[labels] + rng.normal(size=(count, widths[0]))).astype("f4"), labels

    rows, labels = draw(instances)
    held = [draw(100 + 20 * party, None if party else mix) for party in range(parties)]
    start = before = random_weights([*widths, classes], seed)
    model = {"model": mlp(start), "features": rows} if "model" in keep else {}
    names = list(ascii_letters[:classes])
    with Recorder(path, labels=labels, classes=names, compact=compact, **model) as recorder:

        def log(epoch, name, weights, **more):
            logits = np.nan_to_num(forward(weights, rows)[-1]) if "scores" in keep else None
            recorder.log(epoch, name, logits=logits, weights=weights if "weights" in keep else None, **more)

        log(0, "all", start, role="global")
        for epoch in range(1, epochs + 1):
            sent = []
            for party, (x, y) in enumerate(held):
                doing = attack if party == 1 and epoch >= since else None
                taught = {"flip": (y + 1) % classes, "relabel": np.where(y == 1, 0, y)}.get(doing, y)
                own = trained(start, x, taught, 30 if doing == "longer" else 5)
                sent.append({name: _sent(doing, own[name], start[name], before[name], rng) for name in own})
                counts = {f"class_count/{names[c]}": int((y == c).sum()) for c in range(classes)}
                log(
                    epoch, f"p{party}", sent[-1],
                    examples=len(y) if "examples" in keep else None,
                    metrics=counts if "counts" in keep else None,
                )  # fmt: skip
            sizes = [len(y) for _, y in held]
            merge = combine or (lambda tensors, sizes=sizes: np.average(tensors, 0, sizes))
            before, start = start, {name: merge([each[name] for each in sent]).astype("f4") for name in start}
            log(epoch, "all", start, role="global")
    return read_run(path)


def _sent(attack, own, start, before, rng):
    update = own - start
    forged = {
        "negate": -update,
        "scale": 10 * update,
        "idle": 0 * update,
        "replay": start - before,
        "noise": rng.normal(0, update.std(), update.shape),
        "nan": update * np.nan,
    }
    return (start + forged.get(attack, update)).astype("f4")
