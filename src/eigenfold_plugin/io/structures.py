"""Reading and writing structure files of any supported format."""

import io
import warnings
from pathlib import Path

import gemmi
import MDAnalysis
import numpy as np
from MDAnalysis.lib.util import NamedStream

from eigenfold_plugin.adapters.mdanalysis import cell_of, from_mdanalysis
from eigenfold_plugin.errors import InputError
from eigenfold_plugin.io.pdb import read_pdb
from eigenfold_plugin.io.text import read_text
from eigenfold_plugin.molecule.structure import Record, from_records
from eigenfold_plugin.molecule.topology import Molecule, Topology


def _read_mmcif(path: Path) -> Molecule:
    text = read_text(path)
    try:
        structure = gemmi.make_structure_from_block(gemmi.cif.read_string(text)[0])
    except (ValueError, RuntimeError, IndexError) as error:
        raise InputError(f"{path}: not valid mmCIF: {error}") from None
    records = (
        Record(
            name=atom.name,
            residue=residue.name,
            number=residue.seqid.num or residue.label_seq or 0,
            position=(atom.pos.x, atom.pos.y, atom.pos.z),
            insertion=residue.seqid.icode.strip(),
            chain=chain.name,
            alternate=atom.altloc.strip("\0"),
            occupancy=atom.occ,
        )
        for chain in next(iter(structure), ())
        for residue in chain
        for atom in residue
    )
    is_box = not structure.spacegroup_hm and "_exptl.method" not in structure.info
    cell = cell_of(np.array(structure.cell.parameters), is_box=is_box)
    return from_records(records, str(path), cell)


def _read_gro(path: Path) -> Molecule:
    stream = NamedStream(io.StringIO(read_text(path)), "input.gro")
    try:
        with warnings.catch_warnings(action="ignore"):  # About velocities and empty boxes.
            universe = MDAnalysis.Universe(stream, to_guess=())
    except (ValueError, IndexError, OSError, StopIteration, UnboundLocalError) as error:
        raise InputError(f"{path}: not a valid GRO file; is it cut short?") from error
    return from_mdanalysis(universe, str(path))


READERS = {
    ".pdb": read_pdb,
    ".pdb1": read_pdb,
    ".ent": read_pdb,
    ".cif": _read_mmcif,
    ".mmcif": _read_mmcif,
    ".gro": _read_gro,
}


def fits_pdb(topology: Topology, positions: np.ndarray) -> bool:
    """Whether the PDB format's columns can hold these labels and coordinates."""
    tokens = topology.tokens
    return bool(
        len(topology.atoms) + tokens.piece[-1] < 99_999
        and np.char.str_len(tokens.chain).max() == 1
        and min(tokens.number.min(), positions.min() - 1) > -1000
        and max(tokens.number.max(), positions.max() + 1) < 10_000
    )


def structure_text(topology: Topology, positions: np.ndarray, *, as_pdb: bool) -> str:
    """One frame as a PDB or mmCIF file, with the input's chains and numbers."""
    from openmm import app

    from eigenfold_plugin.adapters.openmm import to_positions, to_topology

    converted, text = to_topology(topology), io.StringIO()
    if as_pdb:
        app.PDBFile.writeModel(converted, to_positions(positions), text, keepIds=True)
        app.PDBFile.writeFooter(converted, text)
    else:
        app.PDBxFile.writeFile(converted, to_positions(positions), text, keepIds=True)
    return text.getvalue()
