"""Restraints for all that is no standard amino acid: it keeps the shape that the input gives it.

That covers hetero groups, caps, modified residues, and the links between residues. Atoms that the
input lacks take their shape from the component dictionary.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from eigenfold_plugin.build.growing import grow_missing, ideal_shape
from eigenfold_plugin.build.minimiser import Terms
from eigenfold_plugin.molecule import geometry
from eigenfold_plugin.molecule.contacts import (
    HYDROGEN_BOND,
    TOUCHING,
    polar_contacts,
    single_bond_lengths,
)
from eigenfold_plugin.molecule.topology import Topology, neighbours_in_graph
from eigenfold_plugin.molecule.topology.bond_graph import both_ways, is_among

_BOND, _ANGLE, _RIGID, _ROTATABLE = 220.0, 60.0, 40.0, 1.0
_POLAR_CONTACT, _BASE_PAIR, _METAL_CONTACT = 2.0, 8.0, 30.0
_N_TIES, _TIE = 2, 3.0
_STRAIGHT, _FLAT = 0.97, 0.96  # Cosines.
# A link that is longer than its covalent radii by this much, in Å, is pulled to an ideal shape.
_STRETCHED, _GENERIC_ANGLE = 0.3, np.radians(113)
_DOUBLE_BOND, _CONJUGATED_BOND = 1.36, 1.45


class Shapes(NamedTuple):
    """`rotatable` are the dihedrals about a modified residue's single bonds, with no target yet."""

    distances: Terms
    dihedrals: Terms
    rotatable: np.ndarray


class Holds(NamedTuple):
    """What keeps hetero groups bound. `polar` are hydrogen bonds and bonds to metals.

    `is_loose` marks those of `polar` that are neither to a metal nor between nucleotides.
    """

    ties: Terms
    polar: Terms
    is_loose: np.ndarray


def _extend_paths(paths: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Each path (m, k), continued to every bonded atom that is not on it yet."""
    rows, columns = np.nonzero(neighbours[paths[:, -1]] >= 0)
    ends = neighbours[paths[rows, -1], columns]
    return np.column_stack([paths[rows], ends])[(paths[rows] != ends[:, None]).all(1)]


def _residue_shapes(topology: Topology, given: np.ndarray) -> np.ndarray:
    """Positions that are whole within each non-standard residue, though not between residues."""
    shapes, residue = grow_missing(topology, given), topology.atoms.residue
    is_ideal = np.isnan(shapes[:, 0]) | (topology.residues.kind[residue] == "cap")
    for each in np.unique(residue[is_ideal & ~topology.is_standard_atom]):
        rows = np.flatnonzero(residue == each)
        shapes[rows] = ideal_shape(topology, rows)
    return shapes


def given_shapes(topology: Topology, given: np.ndarray, ideal_links: np.ndarray) -> Shapes:
    """Restrain the bonds, angles and dihedrals that no standard amino acid accounts for.

    `given` is (atoms, 3), with NaN for missing atoms. Paths over the bonds `ideal_links` (m, 2) are
    left out, since peptides and disulfides have restraints of their own.
    """
    atoms, neighbours, n = topology.atoms, topology.neighbours, len(given)
    is_seed = ~topology.is_standard_atom
    is_seed[topology.links] = True
    for _ in range(3):
        is_seed[topology.bonds[is_seed[topology.bonds].any(1)]] = True
    bonds = _extend_paths(np.flatnonzero(is_seed)[:, None], neighbours)
    bonds = bonds[~is_among(bonds, ideal_links, n)]
    steps = np.stack(np.broadcast_arrays(np.arange(n)[:, None], neighbours), -1)
    neighbours = np.where(is_among(steps, ideal_links, n), -1, neighbours)
    angles, shapes = _extend_paths(bonds, neighbours), _residue_shapes(topology, given)
    usual = single_bond_lengths(atoms.element[topology.links])
    stretched = topology.links[geometry.distance(*given[topology.links.T]) > usual + _STRETCHED]

    def measure(paths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each path that is ours once, and its points; NaN where the input does not show it."""
        crosses = np.ptp(atoms.residue[paths], axis=1) > 0
        is_own = (crosses | ~topology.is_standard_atom[paths[:, 0]]) & (paths[:, 0] < paths[:, -1])
        paths, crosses = paths[is_own], crosses[is_own]
        points = np.where(crosses[:, None, None], given[paths], shapes[paths])
        points[np.isin(paths, stretched).any(1) & crosses] = np.nan
        return paths, points

    def at_length(paths: np.ndarray, weight: float) -> Terms:
        paths, points = measure(paths)
        first, last = (
            single_bond_lengths(atoms.element[each]) for each in (paths[:, :2], paths[:, -2:])
        )
        if paths.shape[1] == 3:
            first = np.sqrt(first**2 + last**2 - 2 * first * last * np.cos(_GENERIC_ANGLE))
        lengths = geometry.distance(points[:, 0], points[:, -1])
        return Terms.of(paths[:, [0, -1]], np.where(np.isnan(lengths), first, lengths), weight)

    # A third neighbour of an angle's middle atom fixes that atom's chirality, or keeps it flat.
    branches = _extend_paths(angles[:, [0, 2, 1]], neighbours)
    parts = (
        measure(branches[branches[:, 0] < branches[:, 1]]),
        measure(_extend_paths(angles, neighbours)),
    )
    quadruples, points = map(np.concatenate, zip(*parts, strict=True))
    is_branch = np.arange(len(points)) < len(parts[0][0])
    steps, twists = geometry.unit(np.diff(points, axis=1)), geometry.dihedral(points)
    is_defined = (np.abs((steps[:, 1:] * steps[:, :-1]).sum(2)) < _STRAIGHT).all(1)
    # Every bond of a flat ring, a double bond or an amide has a dihedral near zero.
    is_rigid = is_branch | (np.cos(twists) > _FLAT)
    shortest = np.where(np.abs(np.cos(twists)) > _FLAT, _CONJUGATED_BOND, _DOUBLE_BOND)
    turns = is_defined & ~is_branch & topology.is_protein_atom[quadruples].all(1)
    turns &= geometry.distance(points[:, 1], points[:, 2]) > shortest
    once = np.unique(np.sort(quadruples[turns, 1:3]), axis=0, return_index=True)[1]
    is_held, weights = is_defined & ~turns, np.where(is_rigid, _RIGID, _ROTATABLE)
    return Shapes(
        Terms.join([at_length(bonds, _BOND), at_length(angles, _ANGLE)]),
        Terms.of(quadruples[is_held], twists[is_held], weights[is_held]),
        quadruples[turns][once],
    )


def _ties(topology: Topology, positions: np.ndarray) -> np.ndarray:
    """Each ligand's few closest loose contacts, (m, 2), which hold one on the surface."""
    present = np.flatnonzero(np.isfinite(positions[:, 0]))
    pairs = KDTree(positions[present]).query_pairs(TOUCHING, output_type="ndarray")
    pairs = both_ways(present[pairs])
    own, other = topology.atoms.residue[pairs].T
    lengths = geometry.distance(*positions[pairs.T])
    is_tie = (
        (topology.residues.kind[own] == "ligand") & (own != other) & (lengths > HYDROGEN_BOND[1])
    )
    order = np.lexsort((lengths, own))
    order = order[is_tie[order]]
    rank = np.arange(len(order)) - np.searchsorted(own[order], own[order])
    return pairs[order[rank < _N_TIES]]


def given_holds(topology: Topology, positions: np.ndarray) -> Holds:
    """Restrain the contacts that hetero groups make in `positions`, (atoms, 3)."""
    pairs, to_metal = polar_contacts(topology, positions)
    near = np.stack(neighbours_in_graph(topology.bonds, len(positions), 3).nonzero(), 1)
    apart = ~is_among(pairs, near, len(positions))
    pairs, to_metal, ties = pairs[apart], to_metal[apart], _ties(topology, positions)
    lengths = np.maximum(geometry.distance(*positions[pairs.T]), HYDROGEN_BOND[0] * ~to_metal)
    in_strands = (topology.residues.kind[topology.atoms.residue[pairs]] == "nucleotide").all(1)
    weights = np.select([to_metal, in_strands], [_METAL_CONTACT, _BASE_PAIR], _POLAR_CONTACT)
    return Holds(
        Terms.of(ties, geometry.distance(*positions[ties.T]), _TIE),
        Terms.of(pairs, lengths, weights),
        ~to_metal & ~in_strands,
    )
