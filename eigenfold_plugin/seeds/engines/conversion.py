"""An OpenMM System as a ParmEd structure, with the terms that ParmEd alone would drop."""

import itertools
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import openmm
import parmed
from openmm import app, unit

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin.seeds.engines.structure_files import Label
from eigenfold_plugin.seeds.systems import forces_of

_KJ_PER_KCAL, _RMIN_PER_SIGMA = 4.184, 10 * 2 ** (1 / 6)  # The second also turns nm into Å.


@dataclass(frozen=True, kw_only=True, eq=False)
class Converted:
    """A parameterised system, ready for an engine's writer, which may change it.

    Attributes
    ----------
    structure
        Every atom and term but the Urey-Bradley terms.
    urey_bradleys
        The length (nm) and stiffness (kJ/mol/nm²) for each sorted pair of atoms.
    molecules
        As `find_molecules` gives them.
    """

    structure: parmed.Structure
    urey_bradleys: dict[tuple[int, int], tuple[float, float]]
    molecules: list[range]


def find_force(system: openmm.System, kind: type, name: str | None = None) -> Any:
    """The first force of this kind, and name if one is given; None if there is none."""
    return next(
        (force for force in forces_of(system, kind) if name in (None, force.getName())), None
    )


def _take_urey_bradleys(
    topology: app.Topology, system: openmm.System
) -> dict[tuple[int, int], tuple[float, float]]:
    """Leave one force for the true bonds: ParmEd would take a 1-3 spring for a bond."""
    bonded = {tuple(sorted(atom.index for atom in bond)) for bond in topology.bonds()}
    bonds, springs = openmm.HarmonicBondForce(), {}
    for index in reversed(range(system.getNumForces())):
        if isinstance(force := system.getForce(index), openmm.HarmonicBondForce):
            for first, second, *values in map(force.getBondParameters, range(force.getNumBonds())):
                if (pair := (min(first, second), max(first, second))) in bonded:
                    bonds.addBond(first, second, *values)
                else:
                    length, k = (each.value_in_unit_system(unit.md_unit_system) for each in values)
                    springs[pair] = (length, k)
            system.removeForce(index)
    system.addForce(bonds)
    return springs


def _merge_lennard_jones(system: openmm.System) -> tuple[list[int], np.ndarray]:
    """Move CHARMM's tabulated Lennard-Jones terms into the NonbondedForce, which ParmEd reads.

    Returns each atom's class, and each pair of classes' σ and ε, (classes, classes, 2). The table
    is empty if the combining rule gives all pairs.
    """
    table = find_force(system, openmm.CustomNonbondedForce, "LennardJones")
    if table is None:
        return [0] * system.getNumParticles(), np.zeros((0, 0, 2))
    size, _, repulsion = table.getTabulatedFunction(0).getFunctionParameters()
    a, b = np.reshape(
        [repulsion, table.getTabulatedFunction(1).getFunctionParameters()[2]], (2, size, size)
    )
    with np.errstate(invalid="ignore"):
        pairs = np.stack([np.nan_to_num(a / b, nan=1) ** (1 / 6), np.nan_to_num(b * b / a) / 4], 2)
    nonbonded = find_force(system, openmm.NonbondedForce)
    classes = [int(table.getParticleParameters(atom)[0]) for atom in range(table.getNumParticles())]
    for atom, each in enumerate(classes):
        charge = nonbonded.getParticleParameters(atom)[0]
        nonbonded.setParticleParameters(atom, charge, *pairs[each, each])
    if scaled := find_force(system, openmm.CustomBondForce, "LennardJones14"):
        rows = map(scaled.getBondParameters, range(scaled.getNumBonds()))
        values = {frozenset(atoms): each for *atoms, each in rows}
        for index in range(nonbonded.getNumExceptions()):
            *atoms, charges, _, _ = nonbonded.getExceptionParameters(index)
            if frozenset(atoms) in values:
                nonbonded.setExceptionParameters(index, *atoms, charges, *values[frozenset(atoms)])
    return classes, pairs


def _assign_types(structure: parmed.Structure, classes: Sequence[int], pairs: np.ndarray) -> None:
    """Split ParmEd's atom types where GROMACS finds a term by type: for CMAP, and for NBFIX."""
    maps = {cmap.atom3.idx: cmap.type.idx for cmap in structure.cmaps}
    types, counts = dict[tuple[int, str, int], parmed.AtomType](), Counter[str]()
    for atom in structure.atoms:
        if (key := (classes[atom.idx], atom.type, maps.get(atom.idx, -1))) not in types:
            counts[symbol := atom.element_name] += 1
            new = parmed.AtomType(f"{symbol}{counts[symbol]}", None, atom.mass, atom.atomic_number)
            new.set_lj_params(atom.atom_type.epsilon, atom.atom_type.rmin)
            types[key] = new
        atom.atom_type, atom.type = types[key], types[key].name
    for (one, first), (other, second) in itertools.product(types.items(), repeat=2):
        if len(pairs):
            sigma, epsilon = pairs[one[0], other[0]]
            fixed = sigma * _RMIN_PER_SIGMA, epsilon / _KJ_PER_KCAL
            usual = first.rmin + second.rmin, (first.epsilon * second.epsilon) ** 0.5
            if (epsilon or usual[1]) and not np.allclose(fixed, usual, 1e-6, 0):
                first.add_nbfix(second.name, *fixed)


def _bond_virtual_sites(structure: parmed.Structure, system: openmm.System) -> None:
    """ParmEd and Amber place a water's fourth site by the length of its bond to the oxygen."""
    lengths = dict[float, parmed.BondType]()
    for atom in structure.atoms:
        if not system.isVirtualSite(atom.idx):
            continue
        site = system.getVirtualSite(atom.idx)
        if atom.residue.name != "HOH" or not isinstance(site, openmm.ThreeParticleAverageSite):
            raise InputError(f"the virtual sites of {atom.residue.name} cannot be exported")
        oxygen = structure.atoms[site.getParticle(0)]
        half_angle = np.radians(oxygen.angles[0].type.theteq) / 2
        length = float(2 * site.getWeight(1) * oxygen.bonds[0].type.req * np.cos(half_angle))
        if length not in lengths:
            lengths[length] = parmed.BondType(0, length, list=structure.bond_types)
            structure.bond_types.append(lengths[length])
        structure.bonds.append(parmed.Bond(oxygen, atom, type=lengths[length]))


def find_molecules(topology: app.Topology) -> list[range]:
    """Ranges of atoms that no bond leaves.

    A range holds several molecules where their atoms interleave, so that no engine has to reorder
    any.
    """
    sizes = np.array([len(residue) for residue in topology.residues()])
    reach = np.repeat(sizes.cumsum() - 1, sizes)
    ends = np.sort([(first.index, second.index) for first, second in topology.bonds()], axis=1)
    np.maximum.at(reach, *ends.T)
    stops = np.flatnonzero(np.maximum.accumulate(reach) == np.arange(len(reach))) + 1
    return list(itertools.starmap(range, itertools.pairwise([0, *stops.tolist()])))


def convert(topology: app.Topology, flexible: openmm.System, labels: Sequence[Label]) -> Converted:
    """Translate a System that has no constraints. What is lost, only an energy check can tell."""
    system = openmm.XmlSerializer.clone(flexible)
    urey_bradleys = _take_urey_bradleys(topology, system)
    classes, pairs = _merge_lennard_jones(system)
    impropers = find_force(system, openmm.CustomTorsionForce)
    if impropers and impropers.getEnergyFunction().startswith("k*min(dtheta"):
        impropers.setEnergyFunction("k*(theta-theta0)^2")  # The form that ParmEd knows.
    with warnings.catch_warnings(action="ignore"):
        structure = parmed.openmm.load_topology(topology, system)
    structure.unknown_functional = False
    _bond_virtual_sites(structure, system)
    _assign_types(structure, classes, pairs)
    for atom in structure.atoms:
        atom.mass = system.getParticleMass(atom.idx).value_in_unit(unit.dalton)
    for residue, label in zip(structure.residues, labels, strict=True):
        residue.name = label.name
        for atom, name in zip(residue.atoms, label.atoms, strict=True):
            atom.name = name[:4]
    return Converted(
        structure=structure, urey_bradleys=urey_bradleys, molecules=find_molecules(topology)
    )
