"""Plain numbers from a run."""

import numpy as np


def flat(run, epoch, party):
    return np.concatenate([tensor.ravel() for tensor in run.weights(epoch, party).values()]).astype(float)


def update(run, epoch, party):
    return flat(run, epoch, party) - flat(run, epoch - 1, "federated")


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def predicted(run, party="federated", epoch=None):
    scores = run.scores(run.epochs[-1] if epoch is None else epoch, party)
    return (scores >= 0.5).astype(int) if run.binary else scores.argmax(axis=1)


def accuracy(run, party="federated", among=slice(None)):
    return np.mean((predicted(run, party) == run.labels)[among])


def column(run, name):
    return np.array(run.column(name).categories)[run.column(name).values]


def metric(run, epoch, party, name):
    return next(p for p in run.roster(epoch) if p.name == party).metrics[name]


def attacker(run):
    (name,) = run.notes["settings"]["attacking"]
    return name
