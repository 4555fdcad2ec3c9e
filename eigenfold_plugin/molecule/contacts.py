"""Kinds of contact between atoms: covalent bonds, amides, hydrogen bonds and metal bonds, in Å."""

from typing import NamedTuple

import gemmi
import numpy as np

from eigenfold_plugin.molecule import geometry
from eigenfold_plugin.molecule.topology import Topology
from eigenfold_plugin.molecule.topology.bond_graph import both_ways

COORDINATION, TOUCHING, HYDROGEN_BOND = 2.9, 4.5, (2.6, 3.3)


def is_metal(elements: np.ndarray) -> np.ndarray:
    """Tell which element symbols are those of metals."""
    symbols = set(elements.ravel().tolist())
    return np.isin(elements, [each for each in symbols if gemmi.Element(each).is_metal])


def single_bond_lengths(elements: np.ndarray) -> np.ndarray:
    """Return the sum of the covalent radii for each pair of element symbols, (m, 2) to (m,)."""
    symbols, inverse = np.unique(elements.ravel(), return_inverse=True)
    radii = np.array([gemmi.Element(each).covalent_r for each in symbols.tolist()])
    return radii[inverse].reshape(-1, 2).sum(1)


class Amides(NamedTuple):
    """The rows of the atoms around amide bonds, each (m,), with -1 where there is no such atom.

    For a peptide bond they are CA, C, O, the next N, its CA, proline's CD, and the next C.
    """

    before: np.ndarray
    carbon: np.ndarray
    oxygen: np.ndarray
    nitrogen: np.ndarray
    after: np.ndarray
    branch: np.ndarray
    beyond: np.ndarray


def _first(rows: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The first allowed entry of each row of a table of neighbours, or -1."""
    allowed = allowed & (rows >= 0)
    return np.where(allowed.any(1), rows[np.arange(len(rows)), allowed.argmax(1)], -1)


def find_amides(topology: Topology) -> Amides:
    """Find the amide bonds between a protein's residues: peptides, caps, rings and isopeptides."""
    atoms, table, bonds = topology.atoms, topology.neighbours, topology.bonds
    bonds = both_ways(bonds[np.diff(atoms.residue[bonds])[:, 0] != 0])
    is_amide = (atoms.element[bonds] == ["C", "N"]) & topology.is_protein_atom[bonds]
    carbon, nitrogen = bonds[is_amide.all(1)].T
    around, others = table[carbon], table[nitrogen]
    oxygen = _first(around, (atoms.element[around] == "O") & (table[around, 1] < 0))
    after = _first(others, others != carbon[:, None])
    found = (
        _first(around, (around != nitrogen[:, None]) & (around != oxygen[:, None])),
        carbon,
        oxygen,
        nitrogen,
        after,
        _first(others, (others != carbon[:, None]) & (others != after[:, None])),
        _first(table[after], (table[after] != nitrogen[:, None]) & (after[:, None] >= 0)),
    )
    return Amides(*(each[(oxygen >= 0) & (around[:, 3] < 0)] for each in found))


def polar_contacts(topology: Topology, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the hetero groups' hydrogen bonds and metal bonds, (m, 2), and which are to a metal."""
    elements = topology.atoms.element
    polar = np.flatnonzero(np.isfinite(positions[:, 0]) & (elements != "C") & (elements != "P"))
    pairs = polar[geometry.Neighbours(positions[polar]).pairs(HYDROGEN_BOND[1])]
    pairs = pairs[~topology.is_protein_atom[pairs].all(1)]
    pairs = pairs[np.ptp(topology.atoms.residue[pairs], axis=1) > 0]
    to_metal = is_metal(elements)[pairs].any(1)
    is_bond = ~to_metal | (geometry.distance(*positions[pairs.T]) < COORDINATION)
    return pairs[is_bond], to_metal[is_bond]
