"""The all-atom builder: whole, valid frames from partial structures and from moved traces."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.spatial import KDTree

from eigenfold_plugin.build import backbone
from eigenfold_plugin.build.carrying import nearest_rotations
from eigenfold_plugin.build.growing import grow_missing
from eigenfold_plugin.build.minimiser import Terms, minimise
from eigenfold_plugin.build.packing import ProteinSlots, find_unfinished
from eigenfold_plugin.build.stereochemistry import Stereochemistry
from eigenfold_plugin.molecule import geometry, residues
from eigenfold_plugin.molecule.residues import CB, OXT, C, N
from eigenfold_plugin.molecule.topology import Topology

_N_STEPS, _N_RETRIES, _TOLERANCE = 50, 8, 1.2e-3
_TRACE_ANCHOR = 2.0
# The energy of a bond that is 0.16 Å off, a peptide twisted by 26°, or an overlap of 0.7 Å.
_STRAINED = 3.0
_SETTLED = 1.4  # Just under the energy of two oxygens that overlap by the audit's rule.
_N_BOND_SWEEPS = 3
_CARRY_WEIGHTS, _N_CARRIERS = np.array([0.15, 1, 1, 1, 0.15]), 8


Placer = Callable[[Topology, np.ndarray, np.random.Generator, np.ndarray | None], None]
"""Gives every missing atom in a protein's slots a rough place, given which peptides are cis.

Side chains that are partly there are placed anew.
"""


def _carriers(topology: Topology, given: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """For each hetero group's residue: its atoms, and the tokens that it follows, weighted."""
    tokens, trace = topology.tokens, given[topology.tokens.centre]
    tree = KDTree(trace)
    for residue in np.unique(tokens.residue[~topology.is_protein]):
        own = np.flatnonzero(tokens.residue == residue)
        near = np.union1d(own, tree.query(trace[own].mean(0), min(_N_CARRIERS, len(trace)))[1])
        weights = np.where(np.isin(near, own), 1, 0.1)
        yield np.flatnonzero(topology.atoms.residue == residue), near, weights


class Builder:
    """Builds frames of one topology. Positions are (atoms, 3) and traces (tokens, 3), in Å.

    Hetero groups, modified residues and cross-links keep the shapes that they have in `given`.
    """

    def __init__(self, topology: Topology, place: Placer, given: np.ndarray | None = None) -> None:
        self.topology, self._place, self._slots = topology, place, ProteinSlots(topology)
        self.stereochemistry = Stereochemistry(topology, given)
        self._window = topology.window(range(-2, 3))
        self._hetero_groups = [] if given is None else list(_carriers(topology, given))

    def fill(
        self, positions: np.ndarray, rng: np.random.Generator, cis: np.ndarray | bool | None = None
    ) -> np.ndarray:
        """Return `positions` with a rough place for every atom that is NaN.

        `cis` says which of the missing peptide bonds are cis: False for none, or a mask (tokens,)
        of the residues that follow one. By default, the short steps of a precise trace are.
        """
        topology, protein = self.topology, self.topology.protein
        slots = self._slots.take(positions)
        if np.isnan(slots[:, [N, C]]).any() or len(find_unfinished(protein, slots)):
            if cis is not None:
                cis = np.broadcast_to(cis, len(topology.tokens))[topology.is_protein]
            self._place(protein, slots, rng, cis)
        else:
            backbone.place_oxygens(protein, slots)
        return grow_missing(topology, self._slots.put(slots, positions))

    def carry(self, reference: np.ndarray, trace: np.ndarray) -> np.ndarray:
        """Move each residue of `reference` rigidly onto `trace`, turning with its neighbours."""
        centre, token = reference[self.topology.tokens.centre], self.topology.atoms.token
        before, after = (each[self._window] - each[:, None] for each in (centre, trace))
        # The small identity settles the turn of a two-residue piece about its own axis.
        covariance = (before.swapaxes(1, 2) * _CARRY_WEIGHTS) @ after + 0.01 * np.eye(3)
        rotation = nearest_rotations(covariance)[token]
        carried = trace[token] + np.einsum("ai,aij->aj", reference - centre[token], rotation)
        for atoms, carriers, weights in self._hetero_groups:
            rotation, shift = geometry.fit(centre[carriers], trace[carriers], weights)
            carried[atoms] = reference[atoms] @ rotation + shift
        return carried

    def relax(
        self,
        start: np.ndarray,
        anchored: np.ndarray,
        rng: np.random.Generator,
        dihedrals: Terms | None = None,
        distances: Terms | None = None,
    ) -> np.ndarray:
        """Bring `start` to valid geometry, while atoms stay near `anchored` where it is not NaN.

        `dihedrals` default to those of `start`, and `distances` to the stereochemistry's. Residues
        that stay strained are loosened and their side chains grown again, a few times; the least
        strained attempt is returned.
        """
        dihedrals = dihedrals or self.stereochemistry.dihedrals(start)
        weights = _TRACE_ANCHOR * np.isfinite(anchored[:, 0])
        anchors = np.where(np.isnan(anchored), start, anchored)
        token = self.topology.atoms.token
        best, least = start, np.inf
        for attempt in range(1 + _N_RETRIES):
            positions, strain = minimise(
                start,
                distances=distances or self.stereochemistry.distances,
                dihedrals=dihedrals,
                repulsion=self.stereochemistry.repulsion,
                anchors=anchors,
                anchor_weights=weights,
                n_steps=_N_STEPS,
                tolerance=_TOLERANCE,
                allowed_strain=_SETTLED,
            )
            if (excess := np.maximum(strain - _STRAINED, 0).sum()) < least:
                best, least = positions, excess
            if excess == 0:
                break
            strained = np.unique(token[strain > _STRAINED])
            weights = np.where(np.isin(token, self._window[strained]), weights / 2, weights)
            # Most strain only needs more steps, so the side chains wait for every other attempt.
            start = self._regrow(positions, strained, rng) if attempt % 2 else positions
        return self._with_ligand_bonds(best)

    def _with_ligand_bonds(self, positions: np.ndarray) -> np.ndarray:
        """Set ligands' bonds to their lengths: in a large system, relaxing ends too soon."""
        bonds = self.stereochemistry.ligand_bonds
        first, second = bonds.atoms.T
        for _ in range(_N_BOND_SWEEPS if len(first) else 0):
            along = positions[second] - positions[first]
            excess = 0.4 * (along - bonds.targets[:, None] * geometry.unit(along))
            np.add.at(positions, first, excess)
            np.subtract.at(positions, second, excess)
        return positions

    def _regrow(
        self, positions: np.ndarray, rows: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Side chains shrunk towards CB, to come free of rings and swell where there is room."""
        topology = self.topology
        slots = topology.to_slots(positions)
        rows = rows[(topology.is_protein & ~topology.is_modified)[rows]]
        chi = rng.choice(np.radians([-60, 60, 180]), (len(rows), residues.N_CHI))
        grown = residues.build_side_chains(topology.types[rows], slots[rows], chi)
        beta = grown[:, CB, None]
        slots[rows, CB:OXT] = beta + 0.4 * (grown[:, CB:OXT] - beta)
        return topology.from_slots(slots, positions)
