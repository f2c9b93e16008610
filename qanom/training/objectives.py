"""What training raises. An objective takes a block of the kernel, and gives value and gradient."""

import numpy as np

# Densities below this count alike, so that neither one far row nor shot noise decides.
_FLOOR = 0.01


def alignment(kernel: np.ndarray, classes: np.ndarray) -> tuple[float, np.ndarray]:
    """⟨K, yyᵀ⟩ / (‖K‖ ‖yyᵀ‖), where y is ±1 over the size of a row's class.

    The classes then weigh the same however rare one is, and a constant kernel has 0.
    """
    signs = np.where(classes, 1 / np.count_nonzero(classes), -1 / np.count_nonzero(~classes))
    target, size = np.outer(signs, signs) / (signs @ signs), np.linalg.norm(kernel)
    value = float((kernel * target).sum() / size)
    return value, (target - value * kernel / size) / size


def contrast(kernel: np.ndarray) -> tuple[float, np.ndarray]:
    """How much likelier a row is under the others' kernel density than rows and decoys together.

    The block is n rows and then their n decoys, against the rows. With sᵢ the mean of its line i
    without the row's own column, plus a floor, it is the mean over rows of ln sᵢ, less the
    logarithm of the mean of all s. A constant kernel has 0, and so has one that is 0 between all
    rows, so training leads to neither. It never exceeds ln 2.
    """
    n = kernel.shape[1]
    others = np.tile(1 - np.eye(n), (2, 1)) / (n - 1)
    density = (kernel * others).sum(axis=1)
    floored = np.maximum(density, 0) + _FLOOR
    slopes = np.append(1 / (n * floored[:n]), np.zeros(n)) - 1 / floored.sum()
    value = np.log(floored[:n]).mean() - np.log(floored.mean())
    return float(value), (slopes * (density > 0))[:, None] * others


def decoys(rows: np.ndarray, seed: int) -> np.ndarray:
    """Made-up anomalies: each row spoilt in six ways, as (way, row, column).

    They stand in for labels. No one way serves every table.
    In four, a random part of its cells are taken from other rows, taken from them and stretched,
    given noise as wide as their column, or drawn evenly from its range. In two, the whole row is
    twice as far from the median, or moved by the difference between two other rows.
    """
    # RandomState keeps its streams, so later releases ask for the same circuits.
    rng, (count, width) = np.random.RandomState(seed), rows.shape
    donors = np.take_along_axis(rows, rng.randint(count, size=rows.shape), axis=0)
    chosen = rng.random_sample(rows.shape) < rng.random_sample((count, 1))
    chosen[np.arange(count), rng.randint(width, size=count)] = True
    # In units that keep the largest numbers from overflowing.
    unit = np.maximum(np.abs(rows).max(axis=0), 1e-300)
    own, donors = rows / unit, donors / unit
    median, even = np.median(own, axis=0), rng.random_sample(rows.shape)
    cells = [
        donors,
        median + 1.5 * (donors - median),
        own + own.std(axis=0) * rng.standard_normal(rows.shape),
        own.min(axis=0) + np.ptp(own, axis=0) * even,
    ]
    moved = own + own[rng.permutation(count)] - own[rng.permutation(count)]
    spoilt = np.array([*np.where(chosen, cells, own), 2 * own - median, moved])
    with np.errstate(over="ignore"):
        return np.where(spoilt == own, rows, np.nan_to_num(spoilt * unit))
