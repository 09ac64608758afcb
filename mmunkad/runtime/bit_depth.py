"""From floats and from integers of more than 8 bits to the 8-bit picture that the network sees.

No file says which part of its number range it uses, so one rule decides from the values. The full scale is the smallest
usual one that holds them: 1 for floats, or 8, 10, 12, ... bits. An image that spans at least half of that scale keeps
its brightness. Any other, such as a thermal image in degrees, is stretched from its lowest value to its highest.
"""

import math

import numpy as np

RULE = 1  # part of the key of whatever is computed from such an image; raise it when the result changes
STRAY_SHARE = 1e-4  # so few pixels, far from all the others, are faults of the sensor


def to_eight_bits(pixels: np.ndarray) -> np.ndarray:
    """Grey or colour pixels of any number type as uint8. What is not a finite number becomes black."""
    if pixels.dtype == np.uint8:
        return pixels
    values = pixels.astype(np.result_type(pixels.dtype, np.float32))
    finite = np.isfinite(values)
    if not finite.any():
        return np.zeros(pixels.shape, np.uint8)
    low, high = _value_range(values[finite])
    bits = max(8, 2 * math.ceil(math.log2(max(high, 0) + 1) / 2))
    if pixels.dtype == np.int32:
        bits = min(bits, 31)
    scale = 1 if pixels.dtype.kind in "fb" and high <= 1 else 2**bits - 1
    if low < high and (low < 0 or high - low < scale / 2):
        values = (values / 2 - low / 2) * (255 / (high / 2 - low / 2))  # halves, so that no difference overflows
    elif scale > 255:
        values = np.floor(values / 2.0 ** (bits - 8))
    else:
        values = values * (255 / scale)
    return np.where(finite, values, 0).clip(0, 255).round().astype(np.uint8)


def _value_range(values: np.ndarray) -> tuple[float, float]:
    """The lowest and the highest value, without stray pixels."""
    strays = int(STRAY_SHARE * len(values))
    low, high = np.partition(values, [strays, -1 - strays])[[strays, -1 - strays]].tolist()
    if low < high:
        with np.errstate(over="ignore"):
            values = values[(values >= 2 * low - high) & (values <= 2 * high - low)]
    return float(values.min()), float(values.max())
