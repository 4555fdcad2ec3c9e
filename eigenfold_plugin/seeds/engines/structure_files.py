"""A seed's PDB or mmCIF file, with the names that pdb2gmx or tleap expects."""

import io
import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from openmm import Vec3, app, unit
from openmm.app.internal.unitcell import computeLengthsAndAngles

from eigenfold_plugin.molecule import naming

_LAST_SERIAL = 99_999
_METHYL = {"H1": "HH31", "H2": "HH32", "H3": "HH33"}
_GROMACS_CAPS = {"ACE": _METHYL, "NME": _METHYL | {"C": "CH3"}, "NH2": {"HN1": "H1", "HN2": "H2"}}


class Label(NamedTuple):
    """How a residue is written: its name, and its atoms' names. An atom named "" is left out."""

    name: str
    atoms: list[str]


def label_for_gromacs(topology: app.Topology, states: Mapping[int, str]) -> list[Label]:
    """Each residue's names, as the Amber force fields in GROMACS have them.

    `states` holds, by index, the protonation state of each amino acid whose hydrogens we added.
    Without any, the atoms are a user's own and keep their names.
    """
    labels = []
    for residue in topology.residues():
        names = [atom.name for atom in residue.atoms()]
        changes = dict[str, str]()
        if states and residue.name == "HOH":
            changes = dict(zip(names, ("OW", "HW1", "HW2", "MW"), strict=False))
        elif states and residue.name in _GROMACS_CAPS:
            changes = _GROMACS_CAPS[residue.name]
        elif residue.index in states:
            # GROMACS numbers a group's hydrogens from 1, and the PDB a methylene's from 2.
            changes = {"H": "H1"} if "H2" in names else {}
            present = {changes.get(name, name) for name in names}
            for name in names:
                stem = name.removesuffix("3")
                is_pair = f"{stem}2" in present and f"{stem}1" not in present
                if name[0] == "H" and stem != name and is_pair and residue.name + name != "TRPHZ3":
                    changes[name] = f"{stem}1"
        name = states.get(residue.index, residue.name)
        labels.append(Label(name, [changes.get(each, each) for each in names]))
    return labels


def format_ranges(numbers: np.ndarray) -> str:
    """Sorted whole numbers as text such as 1-4,7-7."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return ",".join(f"{run[0]}-{run[-1]}" for run in runs if len(run))


def _is_polymer(residue: app.Residue) -> bool:
    names = [atom.name for atom in residue.atoms()]
    return bool(
        naming.standard_residue(residue.name) or naming.standard_nucleotide(residue.name, names)
    )


def _hetero_bonds(topology: app.Topology, polymers: Collection[int]) -> Iterator[tuple[int, int]]:
    """The bonds that names do not imply: those of hetero groups, and links such as disulfides."""
    for first, second in topology.bonds():
        one, other = sorted((first.residue.index, second.residue.index))
        is_along = other - one == 1 and {first.name, second.name} in ({"C", "N"}, {"O3'", "P"})
        is_implied = one in polymers and other in polymers and (one == other or is_along)
        if not is_implied and first.residue.name != "HOH":
            yield first.index, second.index


def _cell_record(topology: app.Topology) -> str:
    if (box := topology.getPeriodicBoxVectors()) is None:
        return ""
    cell = np.array(computeLengthsAndAngles(box))
    sizes = (*10 * cell[:3], *np.degrees(cell[3:]))
    return "CRYST1{:9.3f}{:9.3f}{:9.3f}{:7.2f}{:7.2f}{:7.2f} P 1           1\n".format(*sizes)


class PdbTemplate:
    """All of a PDB file but its coordinates, which is the same for every seed.

    Residue numbers start again after 9,999, as MD programs expect. Serials stop at 99,999, so that
    no CONECT record can be taken to mean a later atom. With `for_tleap`, each molecule ends in TER
    and only bonds between residues are listed.
    """

    suffix = "pdb"

    def __init__(
        self, topology: app.Topology, labels: list[Label], *, for_tleap: bool = False
    ) -> None:
        residues = list(topology.residues())
        polymers = {residue.index for residue in residues if _is_polymer(residue)}
        joined = {
            max(first.residue.index, second.residue.index)
            for first, second in topology.bonds()
            if abs(first.residue.index - second.residue.index) == 1 and first.name != "SG"
        }
        in_chains = polymers | joined
        self._rows, self._starts, self._ends = list[int](), list[str](), list[str]()
        for residue, label in zip(residues, labels, strict=True):
            record = "ATOM  " if residue.index in polymers else "HETATM"
            number = int(residue.id) if len(residue.id) < 5 else int(residue.id) % 10_000
            place = f"{label.name[:4]:>3}".ljust(4) + residue.chain.id[:1].ljust(1)
            place += f"{number:4d}{residue.insertionCode:1}   "
            for atom, name in zip(residue.atoms(), label.atoms, strict=True):
                if name:
                    symbol = atom.element.symbol.upper() if atom.element else "EP"
                    padded = f" {name}" if len(name) < 4 and len(symbol) == 1 else name
                    serial = min(len(self._rows) + 1, _LAST_SERIAL)
                    self._rows.append(atom.index)
                    self._starts.append(f"{record}{serial:5d} {padded[:4]:<4} {place}")
                    self._ends.append(f"  1.00  0.00          {symbol:>2}\n")
            after = residue.index + 1
            is_break = after not in joined and (for_tleap or residue.index in in_chains)
            if after == len(residues) or residues[after].chain is not residue.chain or is_break:
                self._ends[-1] += "TER\n"
        # OpenMM's reader does not know every name of a protonation state, such as CYM.
        known = {row for row in polymers if labels[row].name not in naming.STATES}
        bonds = list(_hetero_bonds(topology, known))
        if for_tleap:
            atoms = list(topology.atoms())
            bonds = [
                (first, second)
                for first, second in bonds
                if abs(atoms[first].residue.index - atoms[second].residue.index) > 1
                or atoms[first].name == atoms[second].name == "SG"
            ]
        self._head, self._tail = _cell_record(topology), self._conect_records(bonds) + "END\n"

    def _conect_records(self, bonds: list[tuple[int, int]]) -> str:
        serials = dict(zip(self._rows, range(1, _LAST_SERIAL), strict=False))
        pairs = sorted(
            (serials[one], serials[other])
            for bond in bonds
            if bond[0] in serials and bond[1] in serials
            for one, other in (bond, bond[::-1])
        )
        lines = []
        for serial, group in itertools.groupby(pairs, lambda pair: pair[0]):
            partners = [f"{partner:5d}" for _, partner in group]
            for start in range(0, len(partners), 4):
                lines.append(f"CONECT{serial:5d}{''.join(partners[start : start + 4])}\n")
        return "".join(lines)

    def format(self, positions: np.ndarray) -> str:
        """The file for these positions, (atoms, 3) in Å."""
        rows = zip(self._starts, *positions[self._rows].T.tolist(), self._ends, strict=True)
        lines = (f"{start}{x:8.3f}{y:8.3f}{z:8.3f}{end}" for start, x, y, z, end in rows)
        return self._head + "".join(lines) + self._tail


class CifTemplate:
    """The same as mmCIF, for labels that a PDB file's columns cannot hold."""

    suffix = "cif"

    def __init__(self, topology: app.Topology, labels: list[Label]) -> None:
        modeller = app.Modeller(app.Topology(), [] * unit.nanometer)
        modeller.add(topology, [Vec3(0, 0, 0)] * topology.getNumAtoms() * unit.nanometer)
        self._topology = modeller.topology
        self._topology.setPeriodicBoxVectors(topology.getPeriodicBoxVectors())
        for chain in self._topology.chains():  # A blank would shift the columns.
            chain.id = chain.id.strip() or f"X{chain.index}"
        for residue, label in zip(self._topology.residues(), labels, strict=True):
            residue.name = label.name
            for atom, name in zip(residue.atoms(), label.atoms, strict=True):
                atom.name = name

    def format(self, positions: np.ndarray) -> str:
        """The file for these positions, (atoms, 3) in Å."""
        app.PDBxFile.writeFile(self._topology, positions, file := io.StringIO(), keepIds=True)
        return file.getvalue()


def make_template(
    topology: app.Topology, labels: list[Label], solute: Collection[int]
) -> PdbTemplate | CifTemplate:
    """A PDB file, unless that would lose a name, a chain ID, or a number in the `solute` atoms."""
    atoms = list(topology.atoms())
    fits = (
        all(len(chain.id) <= 1 for chain in topology.chains())
        and all(len(name) <= 4 for label in labels for name in (label.name, *label.atoms))
        and all(len(atoms[row].residue.id) <= 4 for row in solute)
    )
    return PdbTemplate(topology, labels) if fits else CifTemplate(topology, labels)
