"""Choosing rotamers for missing side chains."""

import numpy as np
from scipy.spatial import KDTree

from eigenfold_plugin.compiling import compiled
from eigenfold_plugin.molecule import geometry, residues
from eigenfold_plugin.molecule.residues import CA, CB, OXT, C, N
from eigenfold_plugin.molecule.stereochemistry import RADII
from eigenfold_plugin.molecule.topology import Topology

_N_NEIGHBOURS, _N_SWEEPS = 28, 3
_OVERLAP_COST, _MISMATCH_COST = 2.0, 10.0
_SLOT_RADII = np.array([[RADII.get(name[:1], 0.0) for name in row] for row in residues.ATOM_NAMES])


def rotamer_shapes(chi: np.ndarray) -> np.ndarray:
    """Each rotamer's atoms on its backbone's axes: (20, k, 4) angles to (20, k, 15, 3)."""
    types = np.arange(len(residues.NAMES))
    shapes = residues.build_side_chains(types, residues.templates(), chi.swapaxes(0, 1))
    return np.ascontiguousarray(shapes.swapaxes(0, 1))


@compiled
def _sweep(
    slots: np.ndarray,
    radii: np.ndarray,
    placed: np.ndarray,
    rows: np.ndarray,
    options: np.ndarray,
    costs: np.ndarray,
    neighbours: np.ndarray,
) -> None:
    """Give each of `rows` in turn its cheapest option, counting overlap with the placed atoms."""
    for place, row in enumerate(rows):
        best, lowest = 0, 1e30
        for option in range(costs.shape[1]):
            cost = costs[place, option]
            for atom in range(CB + 1, OXT):
                if radii[row, atom] == 0 or cost >= lowest:
                    break
                for other in neighbours[place]:
                    for near in range(placed[other] if other != row else 0):
                        square = 0.0
                        for axis in range(3):
                            square += (
                                options[place, option, atom, axis] - slots[other, near, axis]
                            ) ** 2
                        reach = radii[row, atom] + radii[other, near]
                        if square < reach * reach:
                            cost += _OVERLAP_COST * (reach - np.sqrt(square)) ** 2
            if cost < lowest:
                best, lowest = option, cost
        placed[row] = CB
        while placed[row] < OXT and radii[row, placed[row]] > 0:
            for axis in range(3):
                slots[row, placed[row], axis] = options[place, best, placed[row], axis]
            placed[row] += 1


def pack(
    topology: Topology, slots: np.ndarray, rows: np.ndarray, shapes: np.ndarray, costs: np.ndarray
) -> None:
    """Replace the side chains of `rows` in `slots` (n, 15, 3), whose backbone must be whole.

    `shapes` come from `rotamer_shapes`, and `costs` (n, k) are minus log-probabilities. Side-chain
    atoms that are present draw the choice towards themselves.
    """
    types, trace = topology.types, slots[:, CA]
    axes = geometry.axes(slots[rows, C] - trace[rows], slots[rows, N] - trace[rows])
    options = shapes[types[rows]] @ axes[:, None] + trace[rows, None, None]
    costs = costs[rows].astype(float)
    partial = np.isfinite(slots[rows, CB + 1 : OXT]).any((1, 2))
    mismatch = (options[partial] - slots[rows[partial], None])[:, :, CB:OXT]
    costs[partial] += _MISMATCH_COST * np.nansum(mismatch**2, (2, 3))

    radii = _SLOT_RADII[types]
    placed = (radii[:, :OXT] > 0).sum(1)
    placed[rows] = CB + 1
    slots[rows, CB] = options[:, 0, CB]
    centres = np.where(np.isnan(slots[:, CB]), trace, slots[:, CB])
    neighbours = KDTree(centres).query(centres[rows], min(_N_NEIGHBOURS, len(types)))[1]
    for _ in range(_N_SWEEPS):
        _sweep(slots, radii, placed, rows, options, costs, neighbours)
