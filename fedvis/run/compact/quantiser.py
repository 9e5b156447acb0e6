"""Entropy-coded uniform quantisation: values become multiples of one step, under a Huffman code.

Zeros stay zeros, and a rare large value is as precise as a common small one.
"""

import zlib

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.int16] | NDArray[np.int8]
_MOST = 32_000  # steps from zero
_SAMPLE = 16_384  # values on which a step is tried
_TRIES = 10
_NOISE_LIKE = 0.73  # mean size over root mean square, which is 0.80 for Gaussian noise


def quantise(values: NDArray[np.float32], bits: float) -> NDArray[np.float32]:
    """Round finite values, not all zero, as finely as `bits` for each allow. Give whole numbers, to scale."""
    sample = values
    if len(values) > _SAMPLE:
        sample = values[np.sort(np.random.default_rng(0).integers(len(values), size=_SAMPLE))]
    largest = coarse = max(float(values.max()), -float(values.min()))
    fine = largest / _MOST
    for _ in range(_TRIES):
        step = (coarse * fine) ** 0.5
        if 8 * len(deflate(np.rint(sample / step))) > bits * len(sample):
            fine = step
        else:
            coarse = step
    multiples, tried = values / coarse, sample / coarse
    if np.abs(tried).mean() > _NOISE_LIKE * np.sqrt(np.square(tried).mean()) and largest < 25 * coarse:
        # Noise would look less even with a level at zero. A fifth of a step aside, it looks as it is.
        return 5 * np.rint(multiples - 0.2) + 1
    return np.rint(multiples, out=multiples)


def deflate(multiples: NDArray[np.float32]) -> bytes:
    """Compress the low bytes as one zlib stream, and the high bytes as a second if any is not zero."""
    codes = multiples.astype(np.int16)
    low = codes.astype(np.int8)
    streams = [(low, zlib.Z_HUFFMAN_ONLY)]
    if not np.array_equal(low, codes):
        streams.append((((codes - low) >> 8).astype(np.int8), zlib.Z_RLE))
    content = b""
    for plane, strategy in streams:
        compressor = zlib.compressobj(strategy=strategy)
        content += compressor.compress(plane.data) + compressor.flush()
    return content


def inflate(content: NDArray[np.uint8], count: int) -> Codes:
    low, rest = _plane(content.data, count)
    return low + (_plane(rest, count)[0].astype(np.int16) << 8) if rest else low


def _plane(content: memoryview | bytes, count: int) -> tuple[NDArray[np.int8], bytes]:
    decompressor = zlib.decompressobj()
    plane = decompressor.decompress(content, count + 1)
    if len(plane) != count or not decompressor.eof:
        raise ValueError("not as many codes as values")
    return np.frombuffer(plane, np.int8), decompressor.unused_data
