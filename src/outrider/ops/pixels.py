"""Frame preprocessing, compiled because it runs once for every emulator step."""

import functools

import numpy as np

from outrider.core.jit import kernel


def grey_resized(frame: np.ndarray, other: np.ndarray, size: int) -> np.ndarray:
    """The pixel-wise maximum of two RGB frames, in grey, area-resized to uint8 [size, size, 1]."""
    rows, columns = _area_taps(frame.shape[0], size), _area_taps(frame.shape[1], size)
    return _grey_resized(frame, other, *rows, *columns)[..., None]


@functools.cache
def _area_taps(source: int, target: int) -> tuple[np.ndarray, np.ndarray]:
    """For each output pixel, the input pixels that it covers and each one's share."""
    scale = source / target
    begin = np.arange(target)[:, None] * scale
    index = np.floor(begin) + np.arange(int(np.ceil(scale)) + 1)
    overlap = np.minimum(index + 1, begin + scale) - np.maximum(index, begin)
    return index.clip(max=source - 1).astype(np.uint32), (overlap.clip(min=0) / scale).astype(np.float32)


@kernel()
def _grey_resized(
    frame: np.ndarray,
    other: np.ndarray,
    rows: np.ndarray,
    row_shares: np.ndarray,
    columns: np.ndarray,
    column_shares: np.ndarray,
) -> np.ndarray:
    height, width = frame.shape[:2]
    brightest = np.maximum(frame.ravel(), other.ravel())
    grey = np.empty(height * width, np.float32)
    red = np.float32(0.299)
    green = np.float32(0.587)
    blue = np.float32(0.114)
    for i in range(height * width):
        grey[i] = red * brightest[3 * i] + green * brightest[3 * i + 1] + blue * brightest[3 * i + 2]
    lines = grey.reshape(height, width)
    resized = np.empty((len(rows), len(columns)), np.uint8)
    line = np.empty(width, np.float32)
    for y in range(len(rows)):
        line[:] = 0
        for tap in range(rows.shape[1]):
            source = lines[rows[y, tap]]
            share = row_shares[y, tap]
            for x in range(width):
                line[x] += share * source[x]
        for x in range(len(columns)):
            total = np.float32(0.5)
            for tap in range(columns.shape[1]):
                total += column_shares[x, tap] * line[columns[x, tap]]
            resized[y, x] = np.uint8(total)
    return resized


def bilinear(frame: np.ndarray, size: int) -> np.ndarray:
    """uint8 [height, width, ...] to [size, size, ...], sampled at pixel centres with no smoothing, as OpenCV does."""
    for axis in (0, 1):
        place = ((np.arange(size) + 0.5) * frame.shape[axis] / size - 0.5).clip(0, frame.shape[axis] - 1)
        below = np.minimum(place.astype(int), frame.shape[axis] - 2)
        share = (place - below).astype(np.float32).reshape(-1, *[1] * (frame.ndim - axis - 1))
        frame = frame.take(below, axis) * (1 - share) + frame.take(below + 1, axis) * share
    return (frame + 0.5).astype(np.uint8)
