"""Reading and writing structure files of any supported format."""

import io
import itertools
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


def _to_gemmi(topology: Topology, positions: np.ndarray, b_factors: np.ndarray) -> gemmi.Structure:
    """Each piece is a chain of its own, so that a TER record tells MD programs of every break."""
    tokens, atoms, model = topology.tokens, topology.atoms, gemmi.Model(1)
    rows = zip(
        atoms.token, atoms.name.tolist(), atoms.element.tolist(), positions.tolist(), strict=True
    )
    for piece, in_piece in itertools.groupby(rows, lambda row: tokens.piece[row[0]]):
        chain = gemmi.Chain(str(tokens.chain[tokens.piece == piece][0]))
        for place, (_, members) in enumerate(
            itertools.groupby(in_piece, lambda row: tokens.residue[row[0]]), 1
        ):
            residue = gemmi.Residue()
            for token, name, element, xyz in members:
                atom = gemmi.Atom()
                atom.name, atom.element, atom.pos = (
                    name,
                    gemmi.Element(element),
                    gemmi.Position(*xyz),
                )
                atom.occ, atom.b_iso = 1, b_factors[token]
                residue.add_atom(atom)
            residue.name, residue.subchain, residue.label_seq = (
                str(tokens.name[token]),
                f"P{piece}",
                place,
            )
            residue.seqid = gemmi.SeqId(
                int(tokens.number[token]), str(tokens.insertion[token]) or " "
            )
            residue.entity_type, residue.het_flag = gemmi.EntityType.Polymer, "A"
            chain.add_residue(residue)
        model.add_chain(chain)
    structure = gemmi.Structure()
    structure.name = "ensemble"
    structure.add_model(model)
    structure.ensure_entities()
    return structure


def structure_text(
    topology: Topology, positions: np.ndarray, b_factors: np.ndarray, *, as_pdb: bool
) -> str:
    """One frame as a PDB or mmCIF file, with the input's labels and a B-factor for each token."""
    structure = _to_gemmi(topology, positions, b_factors)
    if as_pdb:
        return structure.make_pdb_string(
            gemmi.PdbWriteOptions(minimal=True, cryst1_record=False, end_record=True)
        )
    groups = gemmi.MmcifOutputGroups(
        False, atoms=True, block_name=True, entity=True, group_pdb=True, auth_all=True
    )
    return structure.make_mmcif_document(groups).as_string()
