"""The atoms and bonds of one residue that is no standard amino acid.

Bonds are those that the input declares. If those do not hold the residue together they come from
the component dictionary, and if that does not know the residue, from distances.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin.io.components import find_component
from eigenfold_plugin.molecule import geometry, naming, periodic
from eigenfold_plugin.molecule.contacts import single_bond_lengths
from eigenfold_plugin.molecule.records import Contents, Record, Residue
from eigenfold_plugin.molecule.topology import Atoms, Residues, Topology, connected_parts
from eigenfold_plugin.molecule.topology.bond_graph import distinct_pairs

# How far a bond may exceed its atoms' covalent radii, in Å, if only guessed, and if listed.
_SLACK_IF_GUESSED, _SLACK_IF_LISTED = 0.4, 0.7
_TORN = 12.0

_SUGAR = "OP1-P-OP2 P-O5'-C5'-C4'-O4'-C1'-C2'-C3'-C4' C3'-O3'"
_PURINE, _PYRIMIDINE = "C1'-N9-C8-N7-C5-C6-N1-C2-N3-C4-N9 C4-C5", "C1'-N1-C2-N3-C4-C5-C6-N1 C2-O2"
_BASES = {
    "A": f"{_PURINE} C6-N6",
    "G": f"{_PURINE} C6-O6 C2-N2",
    "C": f"{_PYRIMIDINE} C4-N4",
    "U": f"{_PYRIMIDINE} C4-O4",
    "T": f"{_PYRIMIDINE} C4-O4 C5-C7",
}


@dataclass
class ResidueAtoms:
    """A residue's heavy atoms. `rows` are their places among the records; -1 if one is missing."""

    residue: Residue
    name: str
    names: np.ndarray
    elements: np.ndarray
    rows: np.ndarray
    positions: np.ndarray
    hydrogens: np.ndarray
    bonds: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), int))

    def add(self, names: Sequence[str], elements: Sequence[str]) -> None:
        """Add atoms that the input lacks."""
        self.names = np.array([*self.names.tolist(), *names])
        self.elements = np.array([*self.elements.tolist(), *elements])
        self.rows = np.append(self.rows, np.full(len(names), -1))
        self.positions = np.vstack([self.positions, np.full((len(names), 3), np.nan)])
        self.hydrogens = np.append(self.hydrogens, np.zeros(len(names), int))

    def bond(self, pairs: Sequence[Sequence[str]]) -> None:
        """Add the bonds between those pairs of names that are both here."""
        row = {name: place for place, name in enumerate(self.names.tolist())}
        new = [(row[a], row[b]) for a, b in pairs if a in row and b in row]
        self.bonds = np.vstack([self.bonds, np.array(new, int).reshape(-1, 2)])

    def at(self, *names: str) -> np.ndarray:
        """Return the positions of the atoms with these names, (k, 3)."""
        return self.positions[[name in names for name in self.names.tolist()]]

    def to_part(self, is_centre: ArrayLike, slot: ArrayLike = -1, **labels: ArrayLike) -> Topology:
        """Make a part to `assemble`. `labels` are the residue's columns but for name and number."""
        atoms = Atoms.of(
            name=self.names,
            element=self.elements,
            residue=0,
            slot=slot,
            hydrogens=self.hydrogens,
            is_centre=is_centre,
        )
        first = self.residue.first
        table = Residues.of(
            name=[self.name], number=first.number, insertion=first.insertion, **labels
        )
        return Topology(atoms=atoms, residues=table, bonds=self.bonds)


def read_atoms(
    residue: Residue,
    name: str,
    atoms: Mapping[str, int],
    records: Sequence[Record],
    source: str,
    box: np.ndarray | None,
) -> ResidueAtoms:
    """Collect the heavy atoms among `atoms`, a row for each name, whole across any `box`.

    Each one counts the hydrogens that are nearest to it, which a ligand's chemistry needs.
    """
    in_order = sorted(atoms, key=atoms.__getitem__)
    rows = np.array([atoms[each] for each in in_order])
    is_alone = len(rows) == 1 and not naming.parent_residue(name)
    elements = np.array([naming.element(records[row], is_alone=is_alone) for row in rows])
    positions = np.array([records[row].position for row in rows], float)
    if not np.isfinite(positions).all():
        raise InputError(f"{source}: an atom of {residue} has no finite position")
    if box is not None:
        positions = periodic.unwrap(positions, box)
    is_heavy = (elements != "H") & (elements != "X")
    hydrogens = np.zeros(is_heavy.sum(), int)
    if is_heavy.any() and (elements == "H").any():
        nearest = geometry.distance(positions[elements == "H", None], positions[is_heavy]).argmin(1)
        np.add.at(hydrogens, nearest, 1)
    # A name that is repeated within a residue has its row after a space.
    names = np.array([each.removesuffix(f" {atoms[each]}") for each in in_order])[is_heavy]
    return ResidueAtoms(
        residue, name, names, elements[is_heavy], rows[is_heavy], positions[is_heavy], hydrogens
    )


def _excess(found: ResidueAtoms, pairs: np.ndarray) -> np.ndarray:
    """How much longer each pair is than a single bond."""
    return geometry.distance(*found.positions[pairs.T]) - single_bond_lengths(found.elements[pairs])


def _n_fragments(pairs: np.ndarray, n_atoms: int) -> int:
    return int(connected_parts(pairs, n_atoms).max()) + 1


class BondFinder:
    """Gives residues their own bonds, from what one source declares."""

    def __init__(self, contents: Contents, source: str) -> None:
        self._declared, self._source = distinct_pairs(contents.bonds), source
        self._by_name = defaultdict[str, list[tuple[str, str]]](list)
        for residue, first, second, _ in contents.component_bonds.tolist():
            self._by_name[residue].append((first, second))

    def _declared_within(self, found: ResidueAtoms) -> np.ndarray:
        start, end = np.searchsorted(self._declared[:, 0], [found.rows[0], found.rows[-1] + 1])
        pairs = self._declared[start:end]
        named = replace(
            found, bonds=np.searchsorted(found.rows, pairs[np.isin(pairs, found.rows).all(1)])
        )
        named.bond(self._by_name.get(found.name, []))
        return named.bonds[_excess(found, named.bonds) < _SLACK_IF_LISTED]

    def _by_distance(self, found: ResidueAtoms) -> np.ndarray:
        pairs = geometry.Neighbours(found.positions).pairs(2.8)
        return pairs[_excess(found, pairs) < _SLACK_IF_GUESSED]

    def _from_dictionary(self, found: ResidueAtoms, guessed: np.ndarray, complete: bool) -> bool:
        """Add the dictionary's bonds, and if `complete` its missing atoms. False if it misfits."""
        component = find_component(found.name)
        rows = component.find_atoms(found.names, found.elements) if component else None
        if component is None or rows is None:
            return False
        own = np.full(len(component.atoms), -1)
        own[rows] = np.arange(len(rows))
        listed = own[component.bonds][(own[component.bonds] >= 0).all(1)]
        if (_excess(found, listed) > _SLACK_IF_LISTED).any() or (
            _n_fragments(listed, len(rows)) > _n_fragments(guessed, len(rows))
        ):
            return False
        if complete:
            is_missing = (own < 0) & (component.elements != "H") & ~component.is_leaving
            is_missing &= ~np.isin(component.atoms, ("OXT", "OP3")) & ~found.hydrogens.any()
            found.names = component.atoms[rows]
            found.add(component.atoms[is_missing].tolist(), component.elements[is_missing].tolist())
            found.bond(component.atoms[component.bonds].tolist())
        found.bonds = np.vstack([found.bonds, listed])
        return True

    def connect(self, found: ResidueAtoms, *, complete: bool = False) -> None:
        """Set a residue's bonds. To `complete` it, also add the atoms that it should have."""
        count = len(found.rows)
        if count == 1 and not complete:
            return
        found.bonds = self._declared_within(found)
        is_whole = _n_fragments(found.bonds, count) == 1
        if is_whole and (not complete or found.hydrogens.any()):
            return
        guessed = self._by_distance(found)
        if _n_fragments(guessed, count) > 1:
            near = geometry.Neighbours(found.positions).pairs(_TORN)
            if _n_fragments(near, count) > 1:
                raise torn_error(self._source, f"{found.residue} is in pieces far apart")
        if not self._from_dictionary(found, guessed, complete) and not is_whole:
            found.bonds = np.vstack([found.bonds, guessed])

    def connect_nucleotide(self, found: ResidueAtoms) -> None:
        """Set a standard nucleotide's bonds, and add the atoms that it lacks."""
        paths = f"{_SUGAR} {_BASES[found.name[-1]]}" + " C2'-O2'" * (len(found.name) == 1)
        walks = [each.split("-") for each in paths.split()]
        names, own = dict.fromkeys(name for walk in walks for name in walk), found.names.tolist()
        if (is_extra := ~np.isin(found.names, list(names))).any():
            guessed = self._by_distance(found)
            found.bonds = guessed[is_extra[guessed].any(1)]
        missing = [name for name in names if name not in own]
        found.add(missing, [name[0] for name in missing])
        found.bond([walk[at : at + 2] for walk in walks for at in range(len(walk) - 1)])


def torn_error(source: str, evidence: str) -> InputError:
    """Make the error for a molecule that is broken across a periodic box of unknown size."""
    return InputError(
        f"{source}: {evidence}, so it seems cut by a periodic box that the file lacks; give a file "
        "with its box, or make the molecule whole first (gmx trjconv -pbc mol)"
    )
