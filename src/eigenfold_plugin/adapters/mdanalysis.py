"""To and from MDAnalysis."""

from collections.abc import Iterator

import MDAnalysis
import numpy as np
from MDAnalysis.coordinates.memory import MemoryReader
from MDAnalysis.lib.mdamath import triclinic_vectors

from eigenfold_plugin.errors import InputError
from eigenfold_plugin.molecule.structure import Cell, Record, from_records
from eigenfold_plugin.molecule.topology import Molecule, Topology


def cell_of(dimensions: np.ndarray | None, *, is_box: bool) -> Cell | None:
    """The cell with three lengths and three angles, unless they are a placeholder."""
    if dimensions is None or min(dimensions[:3]) <= 1:
        return None
    vectors = triclinic_vectors(dimensions, dtype=np.float64)
    return Cell(vectors, is_box) if np.linalg.det(vectors) > 0 else None


def _records(atoms: MDAnalysis.AtomGroup) -> Iterator[Record]:
    def column(attribute: str, default: str | float) -> list:
        return getattr(atoms, attribute, np.full(len(atoms), default)).tolist()

    segments, chains = column("segids", ""), column("chainIDs", "")
    if hasattr(atoms, "moltypes"):  # GROMACS: a molecule's name stands in for a missing chain ID.
        chains = [chain if len(chain) == 1 else "" for chain in chains]
    # A segment named like a chain is one: some readers keep the chain ID only there.
    chains = [
        chain.strip() or (segment if len(segment) == 1 else "")
        for chain, segment in zip(chains, segments, strict=True)
    ]
    return map(
        Record,
        atoms.names.tolist(),
        atoms.resnames.tolist(),
        atoms.resids.tolist(),
        atoms.positions.tolist(),
        map(str.strip, column("icodes", "")),
        chains,
        segments,
        map(str.strip, column("altLocs", "")),
        column("occupancies", 1.0),
    )


def from_mdanalysis(source: MDAnalysis.Universe | MDAnalysis.AtomGroup, name: str) -> Molecule:
    """The protein in the current frame. `source` is left as it was."""
    atoms = source.atoms.unique
    for attribute in ("names", "resnames", "resids", "positions"):
        if not hasattr(atoms, attribute):
            raise InputError(f"{name}: the atoms have no {attribute}")
    # MDAnalysis keeps no space group: a PDB file's cell is a crystal's unless it has hydrogens.
    is_box = atoms.universe.trajectory.format not in (["PDB", "ENT"], ["cif", "mmcif"])
    is_box = is_box or "HA" in atoms.universe.atoms.names
    return from_records(_records(atoms), name, cell_of(atoms.dimensions, is_box=is_box))


def to_universe(
    topology: Topology, frames: np.ndarray, b_factors: np.ndarray
) -> MDAnalysis.Universe:
    """A Universe with its own copy of `frames`, and one segment for each chain."""
    atoms, tokens = topology.atoms, topology.tokens
    first = np.unique(tokens.residue, return_index=True)[1]
    chains = list(dict.fromkeys(tokens.chain.tolist()))
    universe = MDAnalysis.Universe.empty(
        len(atoms),
        n_residues=len(first),
        n_segments=len(chains),
        atom_resindex=tokens.residue[atoms.token],
        residue_segindex=[chains.index(chain) for chain in tokens.chain[first]],
    )
    attributes = {
        "ids": np.arange(len(atoms)) + 1,
        "names": atoms.name,
        "types": atoms.element,
        "elements": atoms.element,
        "chainIDs": tokens.chain[atoms.token],
        "tempfactors": b_factors[atoms.token],
        "resnames": tokens.name[first],
        "resids": tokens.number[first],
        "resnums": tokens.number[first],
        "icodes": tokens.insertion[first],
        "segids": np.array(chains),
    }
    for attribute, values in attributes.items():
        universe.add_TopologyAttr(attribute, values.tolist())
    universe.add_TopologyAttr("bonds", list(map(tuple, topology.bonds.tolist())))
    universe.guess_TopologyAttrs(to_guess=["masses"])
    return universe.load_new(np.array(frames, np.float32), format=MemoryReader, order="fac")
