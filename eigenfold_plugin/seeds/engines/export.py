"""What an engine's writer is given, and the check that its topology is the seeds' System."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import openmm
from openmm import app, unit

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin.seeds.blueprint import Blueprint
from eigenfold_plugin.seeds.engines.conversion import find_force, find_molecules
from eigenfold_plugin.seeds.engines.structure_files import Label
from eigenfold_plugin.seeds.systems import with_residues

# Both Systems are measured with a plain cutoff: it is quick, and they then differ only by rounding.
CHECK_OPTIONS = {"nonbondedMethod": app.CutoffPeriodic, "constraints": app.HBonds}
_CHECK_CUTOFF = 0.9  # nm
_ENERGY_SHARE, _ENERGY_FLOOR, _MOST_FORCE = 1e-4, 1.0, 2.0  # -, kJ/mol, kJ/mol/nm


class Kinds(NamedTuple):
    """A system with only the first water of each kind, which is all that parameters need.

    `stand_ins` has, for each residue of the whole, the index here of itself or of its like.
    `sources` has the same for each atom. `rows` are the atoms that were kept, and `flexible` is
    their System with no constraints.
    """

    topology: app.Topology
    stand_ins: list[int]
    sources: np.ndarray
    rows: np.ndarray
    flexible: openmm.System

    def take(self, labels: Sequence[Label]) -> list[Label]:
        """Of `labels` for the whole, those of the residues that were kept."""
        return [labels[each] for each in np.unique(self.stand_ins, return_index=True)[1]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Export:
    """Seeds in a periodic box.

    Attributes
    ----------
    flexible_system
        Makes a System with no constraints, so that every bond has its parameters.
    frames
        Each seed's positions, (atoms, 3) in Å, by name.
    box
        Lattice vectors as rows, in Å.
    """

    blueprint: Blueprint
    flexible_system: Callable[[Blueprint], openmm.System]
    frames: Mapping[str, np.ndarray]
    box: np.ndarray
    is_membrane: bool

    @property
    def topology(self) -> app.Topology:
        """Of the whole system."""
        return self.blueprint.topology

    @property
    def states(self) -> Mapping[int, str]:
        """Each residue's protonation state, by index, where we added its hydrogens."""
        return self.blueprint.names

    @cached_property
    def molecules(self) -> list[range]:
        """Of the whole system, as `find_molecules` gives them."""
        return find_molecules(self.topology)

    @cached_property
    def kinds(self) -> Kinds:
        """The system without the waters that only repeat another."""
        places, kept, stand_ins = dict[object, int](), list[app.Residue](), list[int]()
        molecules, likes = set(self.molecules), list[int]()
        for residue in self.topology.residues():
            is_water = residue.name == "HOH" and residue.index not in self.blueprint.templates
            is_water &= range(len(likes), len(likes) + len(residue)) in molecules
            key = tuple(atom.name for atom in residue.atoms()) if is_water else residue.index
            stand_ins.append(places.setdefault(key, len(kept)))
            kept += [residue] * (stand_ins[-1] == len(kept))
            likes += [atom.index for atom in kept[stand_ins[-1]].atoms()]
        rows, blueprint = with_residues(self.blueprint, kept)
        sources = np.searchsorted(rows, likes)
        return Kinds(blueprint.topology, stand_ins, sources, rows, self.flexible_system(blueprint))

    @property
    def cutoff(self) -> float:
        """Of nonbonded terms, in nm."""
        nonbonded = find_force(self.kinds.flexible, openmm.NonbondedForce)
        return nonbonded.getCutoffDistance().value_in_unit(unit.nanometer)

    @property
    def is_charmm(self) -> bool:
        """Whether Lennard-Jones terms come from CHARMM's table, and so need its force switch."""
        return (
            find_force(self.kinds.flexible, openmm.CustomNonbondedForce, "LennardJones") is not None
        )


def measure(system: openmm.System, state: openmm.State) -> tuple[float, np.ndarray]:
    """The energy in kJ/mol, and the forces in kJ/mol/nm. An engine's settings play no part.

    The `system` is changed.
    """
    for force in system.getForces():
        if isinstance(force, openmm.NonbondedForce):
            force.setUseDispersionCorrection(False)
        elif isinstance(force, openmm.CustomNonbondedForce):
            force.setUseLongRangeCorrection(False)
            if force.getName() == "LennardJones":
                force.setEnergyFunction("acoef(type1, type2)/r^12 - bcoef(type1, type2)/r^6")
        else:
            continue
        force.setNonbondedMethod(force.CutoffPeriodic)
        force.setCutoffDistance(_CHECK_CUTOFF)
    system.setDefaultPeriodicBoxVectors(*state.getPeriodicBoxVectors())
    platform = openmm.Platform.getPlatformByName("CPU")
    context = openmm.Context(system, openmm.VerletIntegrator(0.001), platform)
    context.setPositions(state.getPositions(asNumpy=True))
    context.computeVirtualSites()
    found = context.getState(getEnergy=True, getForces=True)
    energy = found.getPotentialEnergy().value_in_unit(unit.kilojoule_per_mole)
    return energy, found.getForces(asNumpy=True).value_in_unit_system(unit.md_unit_system)


def check_energy(
    engine: str, found: tuple[float, np.ndarray], expected: tuple[float, np.ndarray]
) -> None:
    """Refuse a topology whose measures differ from the System's.

    Forces are compared too, since the water's energy would hide a term missing from the solute.
    """
    worst = np.linalg.norm(found[1] - expected[1], axis=1).max()
    allowed = max(_ENERGY_SHARE * abs(expected[0]), _ENERGY_FLOOR)
    if not (abs(found[0] - expected[0]) <= allowed and worst <= _MOST_FORCE):
        raise InputError(
            f"the System has terms that {engine}'s topology cannot hold: its energy would be "
            f"{found[0]:,.1f} kJ/mol in place of {expected[0]:,.1f}, with forces off by up to "
            f"{worst:,.0f} kJ/mol/nm. Nothing was written; use the openmm format"
        )
