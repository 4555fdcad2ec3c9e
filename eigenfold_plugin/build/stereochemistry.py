"""Ideal geometry as restraints: bonds, angles, planes, chirality and atomic size."""

import functools
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from eigenfold_plugin.build.given_shapes import given_holds, given_shapes
from eigenfold_plugin.build.minimiser import Repulsion, Terms
from eigenfold_plugin.molecule import geometry, quality, residues
from eigenfold_plugin.molecule.contacts import Amides, find_amides, is_metal
from eigenfold_plugin.molecule.residues import CA, CB, OXT, SG, C, N, O
from eigenfold_plugin.molecule.topology import Topology, neighbours_in_graph
from eigenfold_plugin.molecule.topology.bond_graph import is_among

# Sums of these are the closest common contacts, hydrogen bonds included. Å.
RADII = {"C": 1.72, "N": 1.42, "O": 1.35, "S": 1.7, "F": 1.35}
_OTHER_RADIUS, _METAL_RADIUS = 1.7, 0.9

_BOND, _ANGLE, _OVERLAP = 110.0, 45.0, 6.0
_RIGID, _PEPTIDE, _ROTATABLE = 40.0, 30.0, 1.4
_S_S, _CB_TO_FAR_S, _C_TO_PROLINE_CD = 2.04, 3.04, 2.50
# Their two methyl groups are alike, and files name them either way round.
_PROCHIRAL = (residues.NAMES.index("LEU"), residues.NAMES.index("VAL"))


def _across(first: float, second: float, angle: float) -> float:
    return np.sqrt(first**2 + second**2 - 2 * first * second * np.cos(angle))


@functools.cache
def _residue_distances(kind: int) -> Terms:
    """The bonds and angles of one amino acid, between slots."""
    bonds = residues.AMINO_ACIDS[kind].bonds
    ends = (tuple({*first} ^ {*second}) for first, second in combinations(bonds, 2))
    angles = [pair for pair in ends if len(pair) == 2]
    pairs = np.array([*bonds, *angles])
    lengths = geometry.distance(*residues.templates()[kind][pairs.T])
    return Terms.of(pairs, lengths, np.repeat([_BOND, _ANGLE], [len(bonds), len(angles)]))


def _residue_dihedrals(kind: int) -> Iterator[tuple[str, tuple[int, ...], float]]:
    """Each dihedral of one amino acid: what it holds, its slots, and its ideal angle."""
    acid = residues.AMINO_ACIDS[kind]
    yield "rotatable", (N, CA, C, O), 0.0
    yield "flat", (O, CA, C, OXT), 0.0
    for step in acid.steps:
        slots = (*step.parents, step.slot)
        if slots in acid.chi_slots:
            yield "rotatable", slots, 0.0
            continue
        if step.chi >= 0:  # A branch is held against its sibling, which defines chi.
            slots = (acid.chi_slots[step.chi][3], *slots[1:])
        if abs(np.sin(step.torsion)) < 0.01:
            yield "flat", slots, 0.0
        elif step.chi < 0 or kind not in _PROCHIRAL:
            yield "fixed", slots, step.torsion


def _terms(*atoms: np.ndarray, target: np.ndarray | float = 0.0, weight: float) -> Terms:
    """One restraint for each row of the columns `atoms` in which no atom is absent."""
    rows = np.stack(atoms, 1)
    is_whole = (rows >= 0).all(1)
    return Terms.of(rows[is_whole], np.broadcast_to(target, len(rows))[is_whole], weight)


class Stereochemistry:
    """The restraints of one topology.

    Standard amino acids, peptide bonds and disulfides have ideal geometry. All else keeps the shape
    that it has in `positions`, (atoms, 3), or where that is NaN or None, its ideal one.

    Attributes
    ----------
    distances, repulsion
        Bonds, angles and the contacts of hetero groups; and the atoms' sizes.
    ligand_bonds
        The `distances` that are bonds within and between ligands.
    is_contact
        Marks the `distances` that are a hetero group's loose contacts, which a large move undoes.
    is_rotatable
        Marks the rows of `dihedrals()` that turn about a single bond.
    """

    def __init__(self, topology: Topology, positions: np.ndarray | None = None) -> None:
        n = len(topology.atoms)
        given = np.full((n, 3), np.nan) if positions is None else positions
        if topology.is_d.any():  # A D residue that is given as L gets rebuilt.
            mirrored = np.flatnonzero(topology.is_protein)[quality.find_inverted(topology, given)]
            is_wrong = np.isin(topology.atoms.token, mirrored) & (topology.slot >= CB)
            given = np.where(is_wrong[:, None], np.nan, given)
        self._distances: list[Terms] = []
        self._parts: dict[str, list[Terms]] = {"fixed": [], "flat": [], "rotatable": []}
        self._add_residues(topology)
        self._add_amides(topology, amides := find_amides(topology), given)
        sulfurs = self._add_disulfides(topology)
        ideal = np.vstack([np.stack([amides.carbon, amides.nitrogen], 1), sulfurs])
        if not topology.is_standard_atom.all() or len(ideal) < len(topology.token_bonds):
            shapes = given_shapes(topology, given, ideal)
            self._distances.append(shapes.distances)
            self._parts["fixed"].append(shapes.dihedrals)
            self._parts["rotatable"].append(Terms.of(shapes.rotatable, 0.0, _ROTATABLE))

        excluded = neighbours_in_graph(topology.bonds, n, 3)
        self.is_contact = np.zeros(sum(len(each.atoms) for each in self._distances), bool)
        if positions is not None and not topology.is_protein.all():
            holds = given_holds(topology, positions)
            self._distances += [holds.ties, holds.polar]
            is_tie = np.ones(len(holds.ties.atoms), bool)
            self.is_contact = np.concatenate([self.is_contact, is_tie, holds.is_loose])
            to_metal = is_metal(topology.atoms.element[holds.polar.atoms]).any(1)
            excluded += neighbours_in_graph(holds.polar.atoms[to_metal], n, 1)

        self.distances = Terms.join(self._distances)
        is_ligand = topology.residues.kind[topology.atoms.residue] == "ligand"
        own = topology.bonds[is_ligand[topology.bonds].all(1)]
        rows = is_among(self.distances.atoms, own, n)
        self.ligand_bonds = Terms(*(each[rows] for each in self.distances))
        self._dihedrals = {role: Terms.join(parts) for role, parts in self._parts.items()}
        counts = [len(each.atoms) for each in self._dihedrals.values()]
        self.is_rotatable = np.repeat([False, False, True], counts)
        elements = topology.atoms.element
        radii = np.array([RADII.get(element, _OTHER_RADIUS) for element in elements.tolist()])
        radii[is_metal(elements)] = _METAL_RADIUS
        self.repulsion = Repulsion.of(radii, excluded, _OVERLAP)

    def _add_residues(self, topology: Topology) -> None:
        types = np.where(topology.is_modified, -1, topology.types)
        for kind in np.unique(types[types >= 0]):
            rows, own = topology.atom_index[types == kind], _residue_distances(kind)
            pairs = rows[:, own.atoms].reshape(-1, 2)
            present = pairs.min(1) >= 0
            values = (np.tile(each, len(rows))[present] for each in own[1:])
            self._distances.append(Terms.of(pairs[present], *values))
            for role, slots, angle in _residue_dihedrals(kind):
                weight = _ROTATABLE if role == "rotatable" else _RIGID
                self._parts[role].append(_terms(*rows[:, slots].T, target=angle, weight=weight))

    def _add_amides(self, topology: Topology, amides: Amides, given: np.ndarray) -> None:
        (before, c, o, n, after, branch, beyond), r = amides, residues
        self._distances += [
            _terms(c, n, target=r.C_N, weight=_BOND),
            _terms(before, n, target=_across(r.CA_C, r.C_N, r.CA_C_N), weight=_ANGLE),
            _terms(o, n, target=_across(r.C_O, r.C_N, r.CA_C_O + r.CA_C_N), weight=_ANGLE),
            _terms(c, after, target=_across(r.C_N, r.N_CA, r.C_N_CA), weight=_ANGLE),
            _terms(c, branch, target=_C_TO_PROLINE_CD, weight=_ANGLE),
        ]
        # A trace shows whether a step along the chain is cis. It cannot show that for a cap, a ring
        # closure or an isopeptide, so those stay as given, or else are trans.
        omega = np.stack([before, c, n, after])
        is_step = topology.atoms.token[n] - topology.atoms.token[c] == 1
        is_step &= (topology.slot[c] == C) & (topology.slot[n] == N)
        is_cis = np.abs(geometry.dihedral(given[omega.T[~is_step]])) < np.pi / 2
        self._parts["flat"] += [
            _terms(*omega[:, is_step], weight=_PEPTIDE),
            _terms(np.where(before < 0, o, -1), c, n, after, weight=_PEPTIDE),
        ]
        self._parts["fixed"] += [
            _terms(n, before, c, o, target=np.pi, weight=_RIGID),
            _terms(after, c, n, branch, target=np.pi, weight=_PEPTIDE / 2),
            _terms(*omega[:, ~is_step], target=np.pi * ~is_cis, weight=_PEPTIDE),
        ]
        self._parts["rotatable"].append(_terms(c, n, after, beyond, weight=_ROTATABLE))

    def _add_disulfides(self, topology: Topology) -> np.ndarray:
        """Returns the pairs of sulfurs."""
        a, b = topology.atom_index[topology.disulfides].transpose(1, 2, 0)
        self._distances += [
            _terms(a[SG], b[SG], target=_S_S, weight=_BOND),
            _terms(a[CB], b[SG], target=_CB_TO_FAR_S, weight=_ANGLE),
            _terms(a[SG], b[CB], target=_CB_TO_FAR_S, weight=_ANGLE),
        ]
        self._parts["rotatable"].append(_terms(a[CB], a[SG], b[SG], b[CB], weight=_ROTATABLE))
        return np.stack([a[SG], b[SG]], 1)

    def dihedrals(self, positions: np.ndarray) -> Terms:
        """Make the dihedral restraints that keep the rotamers and cis bonds of `positions`."""
        flat, rotatable = self._dihedrals["flat"], self._dihedrals["rotatable"]
        nearest = np.round(geometry.dihedral(positions[flat.atoms]) / np.pi) * np.pi
        present = rotatable.aimed_at(geometry.dihedral(positions[rotatable.atoms]))
        return Terms.join([self._dihedrals["fixed"], flat.aimed_at(nearest), present])
