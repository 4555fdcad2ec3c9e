"""The softest eigenpairs of a small network of equal springs, with NumPy alone.

The method is Chebyshev-filtered subspace iteration (Zhou et al., 2006). A block of vectors is
multiplied by a polynomial of the matrix that is small over the stiff end of the spectrum, and the
best modes within the block are the next guess.
"""

import math

import numpy as np

_LEAST_WIDTH, _TOLERANCE, _MOST_PRODUCTS = 24, 1e-6, 300
_MOST_GROWTH = 22.0  # If the softest vectors grow by more than e²², they swamp the rest.


def _corrections(doubled: np.ndarray, pushes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """T(S) x - T(λ) x for each guess x, where T is Chebyshev's polynomial and Sx = λx + r.

    Takes 2S, the columns 2r, and in `weights` the values at λ of each polynomial below T. Rounding
    errors are in proportion to r, so float32 serves for any tolerance.
    """
    previous, current = np.zeros_like(pushes), pushes / 2
    for weight in weights[1:]:
        following = doubled @ current
        following -= previous
        following += pushes * weight
        previous, current = current, following
    return current


def by_filtering(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The lowest `count` eigenvalues, zero ones included, and their eigenvectors as columns.

    Returns None if the spectrum is too wide for this method, as that of a bare chain is.
    """
    size, diagonal = len(matrix), matrix.diagonal()
    width = max(8 * math.ceil(1.5 * count / 8), _LEAST_WIDTH)  # Products are fastest in eights.
    # The filter damps from `low` to `high`. Both are first guessed as for a globular protein.
    low, high = 2 * diagonal.mean() * np.sqrt(width / size), 1.5 * diagonal.max()
    block = np.random.default_rng(0).random((size, width)) - 0.5
    values, doubled = np.full(width, low), np.empty(matrix.shape, np.float32)
    residual, degree, spent = matrix @ block - low * block, int(7 * np.sqrt(high / low)), 0
    while (spent := spent + degree) <= _MOST_PRODUCTS:
        # S takes `high` to -1 and `low` to 1, beyond which T(λ) is cosh(degree × rate).
        middle, scale = (high + low) / 2, -2 / (high - low)
        np.multiply(matrix, 2 * scale, out=doubled, casting="same_kind")
        np.fill_diagonal(doubled, 2 * scale * (diagonal - middle))
        rates = np.arccosh(np.maximum(scale * (values - middle), 1))
        weights = np.cosh(np.arange(degree + 1)[:, None] * rates)
        try:
            with np.errstate(over="raise"):
                pushes, lower = (each.astype("f4") for each in (2 * scale * residual, weights[:-1]))
                block = block + _corrections(doubled, pushes, lower) / weights[-1]
            inverse = np.linalg.inv(np.linalg.cholesky(block.T @ block))
        except (np.linalg.LinAlgError, FloatingPointError):
            return None
        product = matrix @ (block := block @ inverse.T)
        values, axes = np.linalg.eigh(block.T @ product)
        block, low, last = block @ axes, values[-1], values[count - 1]
        if not 1e-3 * high < low < high / 2 or not 0 < last < 0.999 * low:
            return None
        residual = product @ axes - block * values
        excess = np.linalg.norm(residual[:, :count], axis=0).max() / (_TOLERANCE * last)
        if excess < 1:
            return values[:count], block[:, :count]
        fastest, slowest = np.arccosh((high + low - 2 * np.array([0, last])) / (high - low))
        degree = 1 + int(min(np.log(3 * excess) / slowest, _MOST_GROWTH / fastest))
    return None
