"""Small runs, written with plain h5py."""

import h5py
import numpy as np

from fedvis.run import read_run


def write_run(
    path, labels, epochs, text=None, classes=None, columns=None, features=None, images=None, roles=None
):
    """`epochs` maps each epoch to its parties' scores. `roles` names the parties that are not local."""
    strings = h5py.string_dtype()
    with h5py.File(path, "w") as file:
        file.attrs["fedvis_format"] = 1
        file["labels"] = np.asarray(labels, int)
        for name, texts in {"classes": classes, "instances/text": text}.items():
            if texts is not None:
                file.create_dataset(name, data=list(texts), dtype=strings)
        for name, values in (columns or {}).items():
            values = np.asarray(values)
            file[f"instances/columns/{name}"] = values.astype(strings) if values.dtype.kind == "U" else values
        if features is not None:
            file["instances/features"] = np.column_stack(list(features.values()))
            file["instances/features"].attrs["names"] = list(features)
        if images is not None:
            file["instances/images"] = images
        for epoch, parties in epochs.items():
            group = file.create_group(f"epochs/{epoch}")
            group.create_dataset("parties", data=list(parties), dtype=strings)
            group.create_dataset(
                "roles", data=[(roles or {}).get(p, "local") for p in parties], dtype=strings
            )
            group["scores"] = np.array(list(parties.values()), np.float32)
    return read_run(path)


def random_run(path, seed=0, size=300, parties=3, epochs=2, classes=2, gaps=0.0, **more):
    """With `gaps`, that share of labels is unknown, of scores is NaN, and of parties sits an epoch out."""
    random = np.random.default_rng(seed)
    labels = random.integers(0, classes, size)

    def scores():
        odds = np.exp(2 * np.eye(classes)[labels] + random.normal(0, 1.5, (size, classes)))
        shares = odds / odds.sum(axis=1, keepdims=True)
        shares[random.random(size) < gaps] = np.nan
        return shares[:, 1] if classes == 2 else shares

    names = [f"p{index}" for index in range(parties)] if isinstance(parties, int) else parties
    logged = {
        epoch: {name: scores() for index, name in enumerate(names) if index == 0 or random.random() >= gaps}
        for epoch in range(1, epochs + 1)
    }
    return write_run(path, np.where(random.random(size) < gaps, -1, labels), logged, **more)
