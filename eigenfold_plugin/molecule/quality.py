"""Counting the faults in all-atom frames, by measures that owe nothing to the builder."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from eigenfold_plugin.molecule import geometry, residues
from eigenfold_plugin.molecule.contacts import find_amides, is_metal
from eigenfold_plugin.molecule.residues import CA, CB, C, N
from eigenfold_plugin.molecule.topology import Topology, neighbours_in_graph

OVERLAP, _PEPTIDE_TOLERANCE = 2.2, 0.15


@dataclass(frozen=True, kw_only=True)
class Quality:
    """Faults over a set of frames.

    Broken peptides have C-N over 0.15 Å from 1.33 Å. Overlaps are unbonded heavy atoms of
    residues that are not neighbours, closer than 2.2 Å, but for metals.
    """

    d_residues: int
    cis_nonproline_percent: float
    broken_peptide_percent: float
    overlaps_per_1000_atoms: float


def find_inverted(topology: Topology, positions: np.ndarray) -> np.ndarray:
    """Tell which amino acids have the wrong chirality at CA, (protein tokens,).

    That is D for a standard residue, and L for a D-amino acid. It is False for other modified
    residues, and where an atom is missing.
    """
    twist = geometry.dihedral(topology.to_slots(positions)[:, [C, N, CA, CB]])
    return np.where(topology.is_d, twist < 0, (twist > 0) & ~topology.is_modified)[
        topology.is_protein
    ]


def peptide_atoms(topology: Topology) -> np.ndarray:
    """Return the CA, C, N and CA of each peptide bond, (bonds, 4), caps and links included."""
    amides = find_amides(topology)
    atoms = np.column_stack([amides.before, amides.carbon, amides.nitrogen, amides.after])
    return atoms[(atoms >= 0).all(1)]


def overlaps(topology: Topology, positions: np.ndarray) -> np.ndarray:
    """Find the pairs of atoms that overlap in one frame, (m, 2)."""
    pairs = KDTree(positions).query_pairs(OVERLAP, output_type="ndarray")
    pairs = pairs[~is_metal(topology.atoms.element)[pairs].any(1)]
    ends = topology.atoms.residue[pairs]
    apart = pairs[(np.ptp(ends, axis=1) > 1) | (np.ptp(topology.residues.piece[ends], axis=1) > 0)]
    if not len(apart):
        return apart
    return apart[neighbours_in_graph(topology.bonds, len(positions), 2)[tuple(apart.T)] == 0]


def assess(topology: Topology, frames: np.ndarray) -> Quality:
    """Count the faults in `frames`, (frames, atoms, 3)."""
    peptides = peptide_atoms(topology)
    nonproline = peptides[topology.neighbours[peptides[:, 2], 2] < 0]
    counts = np.zeros(4)
    for frame in frames:
        length = geometry.distance(frame[peptides[:, 1]], frame[peptides[:, 2]])
        counts += np.array(
            [
                find_inverted(topology, frame).sum(),
                (np.abs(geometry.dihedral(frame[nonproline])) < np.pi / 2).sum(),
                (np.abs(length - residues.C_N) > _PEPTIDE_TOLERANCE).sum(),
                len(overlaps(topology, frame)),
            ]
        )
    per_frame = (counts / len(frames)).tolist()
    return Quality(
        d_residues=int(counts[0]),
        cis_nonproline_percent=100 * per_frame[1] / max(len(nonproline), 1),
        broken_peptide_percent=100 * per_frame[2] / max(len(peptides), 1),
        overlaps_per_1000_atoms=1000 * per_frame[3] / len(topology.atoms),
    )
