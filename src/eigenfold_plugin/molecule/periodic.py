"""Undoing what a periodic box does to a protein."""

import itertools

import numpy as np
from scipy.spatial import KDTree

from eigenfold_plugin.molecule.residues import CA

_IMAGES = np.array(list(itertools.product((0, -1, 1), repeat=3)))
_BONDED, _RESIDUE_REACH, _TOUCHING = 4.3, 9.0, 8.0


def _shortening(vectors: np.ndarray, box: np.ndarray, within: float) -> np.ndarray:
    """The lattice shift that brings each vector under `within`; zero where none does or is needed.

    Asking for that evidence leaves a crystal structure, whose cell is no box, as it was.
    """
    shift = -np.round(np.nan_to_num(vectors) @ np.linalg.inv(box)) @ box
    shorter = np.linalg.norm(vectors + shift, axis=-1) < within
    return shift * (shorter & (np.linalg.norm(vectors, axis=-1) >= within))[..., None]


def make_whole(slots: np.ndarray, same_chain: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Rejoin residues (n, 15, 3), and neighbours in a chain, across a box given as row vectors."""
    trace = slots[:, CA]
    slots = slots + _shortening(slots - trace[:, None], box, _RESIDUE_REACH)
    steps = _shortening(np.diff(trace, axis=0), box, _BONDED) * same_chain[:, None]
    slots[1:] += steps.cumsum(0)[:, None]
    return slots


def _touches(tree: KDTree, points: np.ndarray) -> np.ndarray:
    return np.isfinite(tree.query(points, distance_upper_bound=_TOUCHING)[0])


def gather(slots: np.ndarray, piece: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Move each piece that touches no other to the image in which it has most contacts."""
    slots = slots.copy()
    gathered = piece == np.bincount(piece).argmax()
    while not gathered.all():
        tree = KDTree(slots[gathered, CA])
        if (touching := _touches(tree, slots[:, CA]) & ~gathered).any():
            gathered |= np.isin(piece, piece[touching])
            continue
        options = []
        for each in np.unique(piece[~gathered]):
            trace = slots[piece == each, CA]
            nearest = np.round((tree.data.mean(0) - trace.mean(0)) @ np.linalg.inv(box))
            shifts = np.vstack([np.zeros(3), (nearest + _IMAGES) @ box])
            contacts = _touches(tree, trace + shifts[:, None]).sum(1)
            options.append((contacts.max(), each, shifts[contacts.argmax()]))
        _, each, shift = max(options, key=lambda option: option[0])
        slots[piece == each] += shift
        gathered |= piece == each
    return slots
