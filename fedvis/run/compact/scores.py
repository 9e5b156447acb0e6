"""Scores of many classes: the likeliest and the true class exactly, and the mean of the rest.

Some instances of each class are *detailed*: they keep the rest too, as one byte of logarithm for each class.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvis.run.compact.frames import Bytes, Frame, as_bytes, decoding, pack_frame, read_frames
from fedvis.run.epochs import Blob, Epoch

MAX_EXACT_CLASSES = 20  # With no more, what is kept exactly would take much of the room of all.
_FIRST_DETAILED, _DETAILED_EVERY = 5, 10
_FLOOR = 1e-7  # A lower score of a detailed instance becomes zero.
_STEP = -math.log(_FLOOR) / 255
_LEVELS = np.append(0, _FLOOR * np.exp(_STEP * np.arange(1, 256))).astype(np.float32)
_BLOCK = 1 << 18  # scores that are encoded together


def top_classes(classes: int) -> int:
    """How many of an instance's likeliest classes keep their exact scores."""
    return max(3, classes // 100)


def detailed_instances(labels: NDArray[np.int16]) -> NDArray[np.bool_]:
    """Mark the first five and every tenth instance of each class. Adding instances changes no mark."""
    order = np.argsort(labels, kind="stable")
    ranks = np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return (labels >= 0) & ((ranks < _FIRST_DETAILED) | (ranks % _DETAILED_EVERY == 0))


def _record_type(classes: int, kept: int) -> np.dtype[Any]:
    index = "u1" if classes <= 256 else "<u2"
    return np.dtype([("classes", index, (kept,)), ("scores", "<f4", (kept,)), ("rest", "<f4")])


def encoded_size(instances: int, classes: int) -> int:
    """Estimate the bytes that `encode_scores` gives."""
    detailed = min(instances, instances // _DETAILED_EVERY + (_FIRST_DETAILED - 1) * classes)
    return instances * _record_type(classes, top_classes(classes) + 1).itemsize + detailed * (classes + 4)


def encode_scores(
    scores: NDArray[np.float32],
    rows: NDArray[np.int64] | None,
    labels: NDArray[np.int16],
    detailed: NDArray[np.bool_],
) -> list[Bytes]:
    """Make a frame of (instances, classes) scores. `labels` and `detailed` are of all the run's instances."""
    labels, detailed = (labels, detailed) if rows is None else (labels[rows], detailed[rows])
    count, classes = scores.shape
    kept, height = top_classes(classes) + 1, max(_BLOCK // classes, 1)
    records = np.empty(count, _record_type(classes, kept))
    for start in range(0, count, height):
        block = slice(start, start + height)
        _fill_records(records[block], scores[block], labels[block])
    positions = np.flatnonzero(detailed & ~np.isnan(scores[:, 0]))
    levels = np.rint(np.log(np.maximum(scores[positions], _FLOOR) / _FLOOR) / _STEP).astype(np.uint8)
    header = {"count": count, "kept": kept, "detailed": len(positions), "rows": rows is not None}
    arrays = [records, positions.astype("<u4"), levels, *([] if rows is None else [rows.astype("<u4")])]
    return pack_frame(header, [as_bytes(array) for array in arrays])


def _fill_records(records: NDArray[Any], scores: NDArray[np.float32], labels: NDArray[np.int16]) -> None:
    """List each instance's likeliest classes, the likeliest of all among them, and then its true class."""
    top, first = records["classes"].shape[1] - 1, scores.argmax(axis=1)
    likeliest = np.argpartition(scores, -top, axis=1)[:, -top:]
    tied = (likeliest != first[:, None]).all(axis=1)  # Of equal scores, the first is the prediction.
    likeliest[tied, 0] = first[tied]
    kept = np.column_stack([likeliest, np.where(labels >= 0, labels, first)])
    others = scores.copy()
    np.put_along_axis(others, kept, 0, axis=1)
    count = scores.shape[1] - top - (likeliest != kept[:, -1:]).all(axis=1)
    records["classes"], records["scores"] = kept, np.take_along_axis(scores, kept, axis=1)
    records["rest"] = others.sum(axis=1) / count


def read_compact_scores(
    epoch: Epoch, names: Sequence[str], out: NDArray[np.float32], first: int, place: str
) -> None:
    """Fill (parties, instances, classes) `out`, whose first instance is the run's `first`."""
    for name, own in zip(names, out, strict=True):
        source = partial(epoch.read_blob, Blob.COMPACT_SCORES, name)
        with decoding(f'{place}: the scores of "{name}"'):
            frames = list(read_frames(source, epoch.blob_size(Blob.COMPACT_SCORES, name)))
            if not any(not f.header["rows"] and f.header["count"] >= first + len(own) for f in frames):
                own.fill(np.nan)
            for frame in frames:
                _overlay(frame, own, first)


def _overlay(frame: Frame, out: NDArray[np.float32], first: int) -> None:
    count, detailed, classes = int(frame.header["count"]), int(frame.header["detailed"]), out.shape[1]
    record = _record_type(classes, int(frame.header["kept"]))
    details = count * record.itemsize
    if frame.header["rows"]:
        rows = frame.read(details + detailed * (4 + classes), count, "<u4").astype(np.int64) - first
        wanted = np.flatnonzero((rows >= 0) & (rows < len(out)))
    else:
        wanted = np.arange(first, min(count, first + len(out)))
    if not len(wanted):
        return
    start, stop = int(wanted[0]), int(wanted[-1]) + 1
    records = frame.read(start * record.itemsize, stop - start, record)
    scores = np.empty((len(records), classes), np.float32) if frame.header["rows"] else out[: len(records)]
    ceiling = np.nextafter(records["scores"][:, :-1].min(axis=1), 0)  # Rounding must not change the order.
    scores[...] = np.minimum(records["rest"], ceiling)[:, None]
    positions = frame.read(details, detailed, "<u4")
    low, high = np.searchsorted(positions, [start, stop]).tolist()
    levels = frame.read(details + 4 * detailed + low * classes, (high - low) * classes).reshape(-1, classes)
    own = positions[low:high] - start
    scores[own] = np.minimum(_LEVELS[levels], ceiling[own, None])
    np.put_along_axis(scores, records["classes"], records["scores"], axis=1)
    if frame.header["rows"]:
        out[rows[wanted]] = scores[wanted - start]
