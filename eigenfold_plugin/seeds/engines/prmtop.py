"""Amber's topology file.

ParmEd takes minutes and gigabytes for a box of water. So it converts the system with one water
of each kind, and that water's rows in the file's tables are then repeated for the others.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import parmed
from parmed.amber import AmberFormat, AmberParm
from parmed.constants import PrmtopPointers

from eigenfold_plugin.seeds.engines.conversion import convert
from eigenfold_plugin.seeds.engines.export import Export, Kinds
from eigenfold_plugin.seeds.engines.structure_files import Label

_BY_ATOM = """ATOM_NAME CHARGE ATOMIC_NUMBER MASS ATOM_TYPE_INDEX NUMBER_EXCLUDED_ATOMS
    AMBER_ATOM_TYPE TREE_CHAIN_CLASSIFICATION JOIN_ARRAY IROTAT RADII SCREEN""".split()
# Each table of terms: its number of atoms, which a type follows, and the pointers that count it.
_TERMS = {
    "BONDS_INC_HYDROGEN": (2, "NBONH"),
    "BONDS_WITHOUT_HYDROGEN": (2, "MBONA NBONA"),
    "ANGLES_INC_HYDROGEN": (3, "NTHETH"),
    "ANGLES_WITHOUT_HYDROGEN": (3, "MTHETA NTHETA"),
    "DIHEDRALS_INC_HYDROGEN": (4, "NPHIH"),
    "DIHEDRALS_WITHOUT_HYDROGEN": (4, "MPHIA NPHIA"),
}


class _InOrder(AmberParm):
    def rediscover_molecules(self, *_: object, **__: object) -> None:
        """ParmEd's own search for molecules would reorder atoms."""


def _make_water_rigid(structure: parmed.Structure) -> None:
    """Amber holds a water by three bonds, and gives it no angle."""
    spans = dict[float, parmed.BondType]()
    for angle in [each for each in structure.angles if each.atom2.residue.name == "WAT"]:
        bond = angle.atom1.bonds[0].type
        span = float(2 * bond.req * np.sin(np.radians(angle.type.theteq) / 2))
        if span not in spans:
            spans[span] = parmed.BondType(bond.k, span, list=structure.bond_types)
            structure.bond_types.append(spans[span])
        structure.bonds.append(parmed.Bond(angle.atom1, angle.atom3, type=spans[span]))
        structure.angles.remove(angle)


def _repeat(kinds: Kinds, atoms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Repeat terms (m, k) for every atom that is like their first one.

    Returns the row that each new term repeats, and its atoms in the whole system.
    """
    order = np.argsort(atoms[:, 0], kind="stable")
    starts, stops = (np.searchsorted(atoms[order, 0], kinds.sources + each) for each in (0, 1))
    counts = stops - starts
    owners = np.repeat(np.arange(len(counts)), counts)
    rows = order[np.arange(len(owners)) + (stops - counts.cumsum())[owners]]
    found = kinds.rows[atoms[rows]]
    return rows, found + (owners - found[:, 0])[:, None]


def _repeat_waters(tables: dict[str, list], kinds: Kinds) -> dict[str, int]:
    """Make the `tables` of `kinds` those of the whole system. Returns the pointers that change."""
    counts = dict[str, int]()
    for flag, (width, pointers) in _TERMS.items():
        terms = np.array(tables[flag], int).reshape(-1, width + 1)
        # An atom is given by the place of its x coordinate, and a sign marks a dihedral's kind.
        rows, atoms = _repeat(kinds, np.abs(terms[:, :-1]) // 3)
        signs = np.where(terms[rows, :-1] < 0, -1, 1)
        tables[flag] = np.c_[3 * signs * atoms, terms[rows, -1]].ravel().tolist()
        counts |= dict.fromkeys(pointers.split(), len(rows))
    if "CMAP_INDEX" in tables:
        maps = np.reshape(tables["CMAP_INDEX"], (-1, 6))
        maps[:, :-1] = kinds.rows[maps[:, :-1] - 1] + 1
        tables["CMAP_INDEX"] = maps.ravel().tolist()

    owners = np.repeat(np.arange(len(kinds.rows)), tables["NUMBER_EXCLUDED_ATOMS"])
    excluded = np.array(tables["EXCLUDED_ATOMS_LIST"])  # From 1, with 0 for an atom that has none.
    rows, atoms = _repeat(kinds, np.c_[owners, excluded - 1])
    tables["EXCLUDED_ATOMS_LIST"] = ((atoms[:, 1] + 1) * (excluded[rows] > 0)).tolist()
    for flag in _BY_ATOM:
        tables[flag] = [tables[flag][row] for row in kinds.sources.tolist()]
    is_first = np.isin(kinds.sources + 1, tables["RESIDUE_POINTER"])
    tables["RESIDUE_POINTER"] = (np.flatnonzero(is_first) + 1).tolist()
    tables["RESIDUE_LABEL"] = [tables["RESIDUE_LABEL"][row] for row in kinds.stand_ins]
    return counts | {
        "NATOM": len(kinds.sources),
        "NRES": len(kinds.stand_ins),
        "NEXT": len(rows),
        "NUMEXTRA": tables["ATOMIC_NUMBER"].count(0),
    }


def _list_molecules(tables: dict[str, list], molecules: Sequence[range]) -> None:
    ends = [rows.stop for rows in molecules]
    residues = np.searchsorted(tables["RESIDUE_POINTER"], ends, "right")  # Their last, from 1.
    is_water = [tables["RESIDUE_LABEL"][number - 1] == "WAT" for number in residues]
    n_solutes = is_water.index(True) if any(is_water) else len(molecules)
    tables["SOLVENT_POINTERS"] = [int(residues[n_solutes - 1]), len(molecules), n_solutes + 1]
    tables["ATOMS_PER_MOLECULE"] = [len(rows) for rows in molecules]


def write_prmtop(export: Export, labels: Sequence[Label], cell: np.ndarray, path: Path) -> None:
    """Write the topology, with `labels` for all residues and a `cell` of lengths and angles."""
    kinds = export.kinds
    structure = convert(kinds.topology, kinds.flexible, kinds.take(labels)).structure
    _make_water_rigid(structure)
    structure.box = cell
    parm = _InOrder.from_structure(structure)
    parmed.tools.changeRadii(parm, "mbondi2").execute()  # For MM-GBSA afterwards.
    parm.remake_parm()
    for name, count in _repeat_waters(parm.parm_data, kinds).items():
        parm.parm_data["POINTERS"][PrmtopPointers[name]] = count
    _list_molecules(parm.parm_data, export.molecules)
    AmberFormat.write_parm(parm, str(path))
