"""Undoing what a periodic box does to a molecule. A box is three lattice vectors as rows, in Å."""

import itertools

import numpy as np
from numpy.typing import ArrayLike

from eigenfold_plugin.molecule.covariance import spaced
from eigenfold_plugin.molecule.geometry import Neighbours
from eigenfold_plugin.molecule.residues import CA

IMAGES = np.array(list(itertools.product((0, -1, 1), repeat=3)))
TOUCHING = 8.0
"""Two parts touch if two of their residues' centres are this near."""

_BONDED, _RESIDUE_REACH = 4.3, 9.0
_FULL_CONTACT, _OVERLAP, _MOST_OVERLAPS = 6.0, 1.2, 2
_MOST_POINTS = 300


def box_vectors(dimensions: np.ndarray) -> np.ndarray:
    """Turn lengths and angles in degrees, (..., 6), into boxes (..., 3, 3); NaN where invalid."""
    alpha, beta, gamma = np.moveaxis(np.radians(dimensions[..., 3:].astype(float)), -1, 0)
    zero = np.zeros_like(alpha)
    with np.errstate(invalid="ignore", divide="ignore"):
        y = (np.cos(alpha) - np.cos(beta) * np.cos(gamma)) / np.sin(gamma)
        z = np.sqrt(np.sin(beta) ** 2 - y**2)
    rows = (zero + 1, zero, zero, np.cos(gamma), np.sin(gamma), zero, np.cos(beta), y, z)
    return np.stack(rows, -1).reshape(*alpha.shape, 3, 3) * dimensions[..., :3, None]


def count_crossings(vectors: np.ndarray, box: np.ndarray) -> np.ndarray:
    """How often each vector (..., n, 3) crosses the box (..., 3, 3) along each lattice vector.

    `vectors - crossings @ box` is the minimum image, for any vector that has an image shorter than
    half of the box's least height.
    """
    return np.rint(vectors @ np.linalg.inv(box).astype(vectors.dtype))


def unwrap(
    points: np.ndarray,
    box: np.ndarray,
    parents: np.ndarray | None = None,
    within: ArrayLike | None = None,
) -> np.ndarray:
    """Move each point to the periodic image that is nearest to its parent.

    Parameters
    ----------
    points : ndarray, shape (..., n, 3)
    box : ndarray, shape (..., 3, 3)
    parents : ndarray of int, shape (n,), optional
        The row that each point follows, with no cycles. A point that is its own parent stays. By
        default each point follows the one before it.
    within : float or ndarray of shape (n,), optional
        Move a point only if that brings it from beyond this distance of its parent to within it.
        Asking for such evidence leaves a crystal structure, whose cell is no box, as it was.

    Returns
    -------
    ndarray, shape (..., n, 3)
        A copy. NaN stays NaN, and a point that follows a NaN moves as that one's parent does.
    """
    parents = np.maximum(np.arange(points.shape[-2]) - 1, 0) if parents is None else parents
    steps = np.nan_to_num(points - points.take(parents, -2), copy=False)
    crossings, box = count_crossings(steps, box), box.astype(steps.dtype)
    if within is not None:
        before, after = (np.linalg.norm(each, axis=-1) for each in (steps, steps - crossings @ box))
        crossings *= ((before >= np.asarray(within)) & (after < np.asarray(within)))[..., None]
    # Sum the crossings along each point's path to its root, doubling the stride in each round.
    sums = np.ascontiguousarray(np.moveaxis(crossings, -2, 0))
    for _ in range(len(parents).bit_length()):
        sums += sums.take(parents, 0)
        parents = parents[parents]
    return points - np.moveaxis(sums, 0, -2) @ box


def make_whole(slots: np.ndarray, same_chain: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Rejoin each residue of `slots` (n, 15, 3), and the neighbours in `same_chain` (n - 1,).

    Only what the box has plainly cut is moved, so `box` may be a crystal's cell.
    """
    rows = np.arange(slots.shape[0] * slots.shape[1]).reshape(len(slots), slots.shape[1])
    parents, within = rows[:, [CA] * rows.shape[1]], np.full(rows.shape, _RESIDUE_REACH)
    parents[1:, CA], within[1:, CA] = rows[:-1, CA], _BONDED * same_chain
    return unwrap(slots.reshape(-1, 3), box, parents.ravel(), within.ravel()).reshape(slots.shape)


def closest_pair_shifts(steps: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the lattice shift that makes the shortest of some vectors shortest, in many frames.

    `steps` (frames, pairs, 3) lead from points of one part to points of another. Returns the shift
    to add to that other, (frames, 3), and each pair's distance after it, (frames, pairs).
    """
    box = box.astype(steps.dtype)
    shifts = -count_crossings(steps, box) @ box
    shortest = steps + shifts
    best = np.einsum("fpi,fpi->fp", shortest, shortest).argmin(1)
    shift = shifts[np.arange(len(steps)), best]
    shortest = steps + shift[:, None]
    return shift, np.sqrt(np.einsum("fpi,fpi->fp", shortest, shortest))


def nearest_image(
    points: np.ndarray, others: Neighbours, box: np.ndarray
) -> tuple[float, np.ndarray]:
    """Find the image of `points` (n, 3) that has most contact with `others`, or else is nearest.

    Returns a distance that ranks such findings, and the lattice shift (3,) to add. Points that
    already touch stay, unless another image has over twice their contact.
    """
    points = points[spaced(len(points), _MOST_POINTS)]
    centre = points.mean(0)
    nearest = count_crossings(others.middle - centre, box)
    shifts = np.vstack([np.zeros(3), (nearest + IMAGES) @ box])
    reach = others.nearest(centre + shifts)[0]
    shifts = shifts[reach <= reach.min() + 2 * np.linalg.norm(points - centre, axis=1).max() + 1e-6]
    gaps = others.nearest(points + shifts[:, None])[0]
    contact, stays = (np.maximum(gaps, _FULL_CONTACT) ** -4.0).sum(1), ~shifts.any(1)
    contact[stays & (gaps.min(1) < TOUCHING)] *= 2
    # Frames that were rotated in a box that was not can have images inside the molecule.
    contact[~stays & ((gaps < _OVERLAP).sum(1) > _MOST_OVERLAPS)] = 1e-30
    return float(contact.max() ** -0.25), shifts[contact.argmax()]


def find_shifts(points: np.ndarray, part: np.ndarray, box: np.ndarray) -> np.ndarray:
    """The lattice shift (n, 3) for each of `points` (n, 3) that gathers whole parts together.

    `part` (n,) labels them. The largest stays, and the others go to their `nearest_image`, those
    with most contact first.
    """
    labels, part = np.unique(part, return_inverse=True)
    members = np.split(np.argsort(part, kind="stable"), np.bincount(part).cumsum()[:-1])
    shifts, last = np.zeros((len(labels), 3)), int(np.bincount(part).argmax())
    waiting = {each: (np.inf, np.zeros(3)) for each in range(len(labels)) if each != last}
    centres = np.array([points[rows].mean(0) for rows in members])
    radii = [np.linalg.norm(points[rows] - centres[part[rows]], axis=1).max() for rows in members]
    while waiting:
        placed = Neighbours(points[members[last]] + shifts[last])
        offsets = centres - centres[last]
        offsets -= count_crossings(offsets, box) @ box
        gaps = np.linalg.norm(offsets[:, None] + IMAGES @ box, axis=2).min(1) - radii - radii[last]
        # Of many parts, only those near the last one can gain from it.
        for each in sorted(waiting, key=gaps.__getitem__):
            if gaps[each] > max(TOUCHING, 4 * min(found[0] for found in waiting.values())):
                break
            found = nearest_image(points[members[each]], placed, box)
            waiting[each] = min(waiting[each], found, key=lambda option: option[0])
        last = min(waiting, key=lambda each: waiting[each][0])
        shifts[last] = waiting.pop(last)[1]
    return shifts[part]


def gather(slots: np.ndarray, piece: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Bring the whole pieces of `slots` (n, 15, 3) into one image, as `find_shifts` does."""
    return slots + find_shifts(slots[:, CA], piece, box)[:, None]
