"""Ways to damage a sound input: as bytes, as text, as a JSON value, and as an array."""

import copy
import random

import numpy as np

SNIPPETS = [
    *(bytes([byte]) for byte in b"\0\xff\n\r\"',;|[]{}()<>=*%@#/\\ .-e09"),
    *(b"", b"-1", b"nan", b"1e99", b"9" * 25, b"\xff" * 8, "٣²İ".encode()),
]
VALUES = [None, True, 0, 1, 2, -1, -7, 0.5, 10**9, 2**63, 10**400, 1e300, np.nan, np.inf]
VALUES += ["", "a", "1", "\0", "\ud800", [], [[]], [1], ["a", None], {}, {"a": 1}]
CELLS = [
    *([0], [0, 1], [0, 1, 2], [-1, 1], [True, False], [2**63 - 1, 5]),
    *([0.1, 0.9, 0.5], [-2.5, 3.0, np.nan], [np.nan], [np.inf, 1e300]),
    *(["a", "b", ""], ["global", "local", "1"]),
]


class Harmless(random.Random):
    """With this for a chance, nothing is damaged."""


def spoiled(data, chance):
    """Much of a format's grammar is near its start or its end, and little of it in its zeros."""
    if isinstance(chance, Harmless):
        return data
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 1, 2, 3, 8])):
        anywhere = [chance.randrange(len(data) or 1) for _ in range(50)]
        at, near = next((at for at in anywhere if any(data[at : at + 1])), 0), anywhere[-1] % 160
        at = chance.choice([at, at, at, near, max(len(data) - 1 - near, 0)])
        patch = chance.choice([chance.randbytes(1), chance.randbytes(4), *chance.sample(SNIPPETS, 3)])
        data[at : at + chance.choice([len(patch)] * 5 + [1, 9])] = patch
    return bytes(data[:at] if chance.random() < 0.1 else data)


def mistyped(text, chance):
    """Text with a few stretches dropped, doubled or replaced."""
    for _ in range(0 if isinstance(chance, Harmless) else chance.choice([1, 1, 2, 4])):
        start = chance.randrange(len(text) + 1)
        stop, snippet = start + chance.choice([0, 1, 1, 5]), chance.choice(SNIPPETS).decode(errors="replace")
        text = text[:start] + chance.choice(["", text[start:stop] * 2, snippet, snippet]) + text[stop:]
    return text


def altered(document, chance):
    """A JSON value with one part dropped, replaced, or put in the place of another."""
    if isinstance(chance, Harmless):
        return document
    holder = [copy.deepcopy(document)]
    places = list(_places(holder))
    (parent, key), (other, its_key) = chance.choice(places), chance.choice(places)
    if parent is not holder and chance.random() < 0.15:
        del parent[key]
    else:
        parent[key] = copy.deepcopy(chance.choice([other[its_key], *chance.sample(VALUES, 4)]))
    return holder[0]


def _places(node):
    for key in node if isinstance(node, dict) else range(len(node))[:6]:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])


def odd_array(shape, chance):
    return np.array(chance.choices(chance.choice(CELLS), k=int(np.prod(shape)))).reshape(shape)
