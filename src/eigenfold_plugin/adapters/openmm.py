"""To and from OpenMM."""

import numpy as np
from openmm import Vec3, app, unit

from eigenfold_plugin.molecule.structure import Cell, Record, from_records
from eigenfold_plugin.molecule.topology import Molecule, Topology


def _angstrom(quantity: unit.Quantity) -> np.ndarray:
    # OpenMM reads bare numbers as nanometres.
    if not unit.is_quantity(quantity):
        quantity = unit.Quantity(quantity, unit.nanometer)
    return np.array(quantity.value_in_unit(unit.angstrom), float)


def from_openmm(topology: app.Topology, positions: unit.Quantity, name: str) -> Molecule:
    """The protein in a topology with its positions."""
    records = (
        Record(
            name=atom.name,
            residue=atom.residue.name,
            number=int(atom.residue.id),
            position=xyz,
            insertion=atom.residue.insertionCode.strip(),
            chain=atom.residue.chain.id.strip(),
            segment=str(atom.residue.chain.index),
        )
        for atom, xyz in zip(topology.atoms(), _angstrom(positions).tolist(), strict=True)
    )
    box = topology.getPeriodicBoxVectors()
    # OpenMM keeps no space group: the cell is a crystal's unless there are hydrogens.
    is_box = any(atom.element is app.element.hydrogen for atom in topology.atoms())
    return from_records(records, name, None if box is None else Cell(_angstrom(box), is_box))


def to_topology(topology: Topology) -> app.Topology:
    """An OpenMM topology. Each piece is a chain of its own, so that it gets proper termini."""
    tokens, result = topology.tokens, app.Topology()
    chains = [
        result.addChain(str(tokens.chain[row]))
        for row in np.unique(tokens.piece, return_index=True)[1]
    ]
    residues = [
        result.addResidue(
            str(tokens.name[row]),
            chains[tokens.piece[row]],
            str(tokens.number[row]),
            str(tokens.insertion[row]) or " ",
        )
        for row in np.unique(tokens.residue, return_index=True)[1]
    ]
    table = topology.atoms
    atoms = [
        result.addAtom(name, app.Element.getBySymbol(element), residues[residue])
        for name, element, residue in zip(
            table.name.tolist(), table.element.tolist(), tokens.residue[table.token], strict=True
        )
    ]
    for first, second in topology.bonds.tolist():
        result.addBond(atoms[first], atoms[second])
    return result


def to_positions(frame: np.ndarray) -> unit.Quantity:
    """One frame in Å as OpenMM's positions: a list of Vec3, which is what Modeller expects."""
    return unit.Quantity(list(map(Vec3._make, (frame.astype(float) / 10).tolist())), unit.nanometer)
