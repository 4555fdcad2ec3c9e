"""Geometry on arrays of points. Every function broadcasts over leading axes. Å and radians."""

import functools
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

_MOST_COMPARISONS = 6_000_000


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))  # Faster than `norm` on short rows.


def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Measure the distance between points, (..., 3) to (...)."""
    return _length(a - b)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale vectors to length 1. A zero vector stays zero."""
    return vectors / np.maximum(_length(vectors), 1e-12)[..., None]


def axes(along: np.ndarray, towards: np.ndarray) -> np.ndarray:
    """Make right-handed axes as rows, (..., 3, 3): x is `along`; `towards` is in the xy plane."""
    x = unit(along)
    # The nudge picks some normal when the two vectors are parallel.
    z = unit(np.cross(x, towards + np.array([1e-5, 2e-5, 3e-5], x.dtype)))
    return np.stack([x, np.cross(z, x), z], -2)


def dihedral(points: np.ndarray) -> np.ndarray:
    """Measure the dihedral angle of four points, (..., 4, 3) to (...)."""
    first, middle, last = np.moveaxis(np.diff(points, axis=-2), -2, 0)
    before, after = np.cross(first, middle), np.cross(middle, last)
    sine = (first * after).sum(-1) * np.linalg.norm(middle, axis=-1)
    return np.arctan2(sine, (before * after).sum(-1))


def place(
    parents: np.ndarray, length: ArrayLike, angle: ArrayLike, torsion: ArrayLike
) -> np.ndarray:
    """Place a point d beyond the `parents` a, b and c, (..., 3, 3).

    `length` is c-d, `angle` is b-c-d, and `torsion` is a-b-c-d.
    """
    a, b, c = np.moveaxis(parents, -2, 0)
    sine = np.sin(angle)
    local = np.broadcast_arrays(-np.cos(angle), sine * np.cos(torsion), sine * np.sin(torsion))
    offset = np.stack(local, -1) * np.asarray(length)[..., None]
    return c + (offset[..., None] * axes(c - b, a - b)).sum(-2)


def rigid_motions(points: np.ndarray) -> np.ndarray:
    """Return three translations and three small rotations of `points` (n, 3), as (3n, 6)."""
    arms = points - points.mean(0)
    turns = np.cross(np.eye(3), arms[:, None]).swapaxes(1, 2)
    return np.concatenate([np.broadcast_to(np.eye(3), turns.shape), turns], 2).reshape(-1, 6)


def nearest_rotation(covariance: np.ndarray) -> np.ndarray:
    """Find the rotation R that brings `mobile @ R` nearest to `fixed`, given mobileᵀ fixed."""
    left, _, right = np.linalg.svd(covariance)
    left[..., -1] *= np.sign(np.linalg.det(left @ right))[..., None]
    return left @ right


def fit(
    mobile: np.ndarray, fixed: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Find the rotation and shift for which `mobile @ rotation + shift` fits `fixed` best.

    Points are (..., n, 3) and weights (..., n).
    """
    weights = np.ones(mobile.shape[-2]) if weights is None else weights
    share = (weights / weights.sum(-1, keepdims=True))[..., None, :]
    start, end = share @ mobile, share @ fixed
    rotation = nearest_rotation(((mobile - start).swapaxes(-1, -2) * share) @ (fixed - end))
    return rotation, end - start @ rotation


def superpose(
    mobile: np.ndarray, fixed: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return `mobile` (..., n, 3) moved rigidly onto `fixed`, by weighted least squares."""
    rotation, shift = fit(mobile, fixed, weights)
    return mobile @ rotation + shift


class Neighbours:
    """A search among `points`, (n, 3).

    Importing SciPy's k-d tree takes longer than reading a protein and finding its modes. So every
    two points are compared instead, until that has cost a tenth as much.
    """

    def __init__(self, points: np.ndarray) -> None:
        self.points, self._n_compared = np.asarray(points, float), 0

    @functools.cached_property
    def middle(self) -> np.ndarray:
        """The centre of the points' bounding box."""
        return (self.points.min(0) + self.points.max(0)) / 2

    @functools.cached_property
    def _tree(self) -> Any:
        return scipy.spatial.KDTree(self.points)

    def _nearness(self, queries: np.ndarray) -> np.ndarray | None:
        """(|q|² - |q - p|²) / 2 for each query and point, or None if the tree is to search."""
        self._n_compared += len(queries) * len(self.points)
        if self._n_compared > _MOST_COMPARISONS:
            return None
        products = queries @ self.points.T
        products -= (self.points**2).sum(1) / 2
        return products

    def nearest(self, queries: np.ndarray, reach: float = np.inf) -> tuple[np.ndarray, np.ndarray]:
        """For each of `queries` (..., 3), the distance to the nearest point, and its row.

        Beyond `reach`, the search may give up, with an infinite distance and no valid row.
        """
        if not len(self.points):
            return np.full(queries.shape[:-1], np.inf), np.zeros(queries.shape[:-1], int)
        if (nearness := self._nearness(queries.reshape(-1, 3))) is None:
            return self._tree.query(queries, distance_upper_bound=reach)
        rows = nearness.argmax(1).reshape(queries.shape[:-1])
        return distance(queries, self.points[rows]), rows

    def reaches(self, queries: np.ndarray, reach: float) -> np.ndarray:
        """Mark each of `queries` (..., 3) that is nearer than `reach` to some point."""
        return self.nearest(queries, reach)[0] < reach

    def nearest_others(self) -> np.ndarray:
        """For each point, the row of the nearest other one. There must be two."""
        if (nearness := self._nearness(self.points)) is None:
            both = self._tree.query(self.points, 2)[1]
            return np.where(both[:, 0] == np.arange(len(both)), both[:, 1], both[:, 0])
        np.fill_diagonal(nearness, -np.inf)
        return nearness.argmax(1)

    def pairs(self, reach: float) -> np.ndarray:
        """The pairs of rows within `reach` of each other, (m, 2), the lower row first."""
        if (nearness := self._nearness(self.points)) is None:
            return self._tree.query_pairs(reach, output_type="ndarray")
        least = ((self.points**2).sum(1, keepdims=True) - reach**2 - 1e-8) / 2
        first, second = np.divmod(np.flatnonzero(nearness >= least), len(self.points))
        return np.stack([first[first < second], second[first < second]], 1)
