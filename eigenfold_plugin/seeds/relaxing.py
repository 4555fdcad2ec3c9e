"""A short minimisation with the heavy atoms held, in a cheaper copy of the System."""

import threading
from collections.abc import Sequence

import numpy as np
import openmm
from openmm import unit

from eigenfold_plugin.io.adapters.openmm import angstrom
from eigenfold_plugin.molecule import geometry
from eigenfold_plugin.seeds import systems
from eigenfold_plugin.seeds.blueprint import Blueprint
from eigenfold_plugin.seeds.force_fields import Parameters

_CUTOFF, _MOST_FOR_BORN = 0.7, 10_000
# Each round's steps and pace. Rounds go on while a force is over `_UNSETTLED` kJ/mol/nm. The later
# ones are slower, which calms even a bond that is too stiff for the first.
_ROUNDS, _UNSETTLED = ((50, 1.0), *[(15, 0.5)] * 6), 2500.0
# A step in nm: 0.9 of the last, and the force over a typical stiffness, which is lower at hydrogen.
_STEP = "max(-0.01, min(0.01, 0.9*v + pace*f/select(step(m - 3.5), 1e6, 3.3e5)))"
_BACKBONE_HOLD, _OTHER_HOLD, _WATER_HOLD, _CONSTRAINT = 2e3, 500.0, 2e4, 3e5  # kJ/mol/nm²
_PEPTIDE_HOLD = 100.0  # kJ/mol


def _context(system: openmm.System, integrator: openmm.Integrator) -> openmm.Context:
    """On one thread, which repeats exactly; seeds share the cores among themselves."""
    platform = openmm.Platform.getPlatformByName("CPU")
    properties = {"Threads": "1", "DeterministicForces": "true"}
    return openmm.Context(system, integrator, platform, properties)


def _descent() -> openmm.CustomIntegrator:
    """Gradient descent with momentum, in which each atom answers only to its own force.

    OpenMM's L-BFGS follows the total energy. In a large box that is the water's, and a few bonds
    may be pulled far out unnoticed. It also throws clashing atoms several Å, which can invert a
    centre; here no coordinate moves by over 0.1 Å a step.
    """
    integrator = openmm.CustomIntegrator(0)
    integrator.addGlobalVariable("pace", 1)
    integrator.addComputePerDof("v", _STEP)
    integrator.addComputePerDof("x", "x + v")
    return integrator


def _minimise(context: openmm.Context, has_mass: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the relaxed positions in Å, and the largest force."""
    descent = context.getIntegrator()
    for n_steps, pace in _ROUNDS:
        descent.setGlobalVariableByName("pace", pace)
        descent.step(n_steps)
        state = context.getState(getPositions=True, getForces=True)
        forces = state.getForces(asNumpy=True).value_in_unit_system(unit.md_unit_system)
        if (largest := float(np.linalg.norm(forces[has_mass], axis=1).max())) < _UNSETTLED:
            break
    return angstrom(state.getPositions(asNumpy=True)), largest


def _cheapen(system: openmm.System, *, is_periodic: bool) -> None:
    """A short reaction field stands in for the rest, and springs for constraints."""
    for index in reversed(systems.implicit_forces(system)):
        system.removeForce(index)
    systems.nonbonded_force(system).setReactionFieldDielectric(78.3)
    for kind in (openmm.NonbondedForce, openmm.CustomNonbondedForce):
        for force in systems.forces_of(system, kind):
            force.setNonbondedMethod(kind.CutoffPeriodic if is_periodic else kind.CutoffNonPeriodic)
            force.setCutoffDistance(_CUTOFF)
    springs = openmm.HarmonicBondForce()
    for index in reversed(range(system.getNumConstraints())):
        springs.addBond(*system.getConstraintParameters(index), _CONSTRAINT)
        system.removeConstraint(index)
    system.addForce(springs)


def _take_bonds_to_hydrogens(
    system: openmm.System, is_hydrogen: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Remove each constraint that is its hydrogen's only one. Return both atoms and the length.

    A Context inverts the matrix of such constraints, in a time that grows with their square. Each
    is met by moving its hydrogen along the bond. Those of a rigid water are solved apart, and stay.
    """
    found = [system.getConstraintParameters(i) for i in range(system.getNumConstraints())]
    pairs = np.array([each[:2] for each in found], int).reshape(-1, 2)
    is_end = (is_hydrogen & (np.bincount(pairs.ravel(), minlength=len(is_hydrogen)) == 1))[pairs]
    rows = np.flatnonzero(is_end.sum(1) == 1)
    for index in rows[::-1].tolist():
        system.removeConstraint(index)
    lengths = np.array([found[row][2].value_in_unit(unit.angstrom) for row in rows])
    return pairs[rows][is_end[rows]], pairs[rows][~is_end[rows]], lengths


def _near_solute(blueprint: Blueprint, n_waters: int) -> tuple[np.ndarray, Blueprint]:
    """The rows of the solute, the ions and the first waters, and a blueprint of only these."""
    far = set(blueprint.waters[n_waters:, 0].tolist())
    residues = blueprint.topology.residues()
    near = [each for each in residues if far.isdisjoint(atom.index for atom in each.atoms())]
    return systems.with_residues(blueprint, near)


class Relaxer:
    """Relaxes any frame of one blueprint.

    It takes over `production`, and keeps its text as `xml`. `peptides` (bonds, 4) are kept cis or
    trans, as each frame has them. With `shells`, only the first so many waters move, inside a
    second number that are held; the rest is equilibrated water already.
    """

    def __init__(
        self,
        parameters: Parameters,
        blueprint: Blueprint,
        production: openmm.System,
        peptides: np.ndarray,
        shells: Sequence[int] | None = None,
    ) -> None:
        self.xml, self._production = openmm.XmlSerializer.serialize(production), production
        holds = np.zeros(len(blueprint.positions))
        is_backbone = np.isin([a.name for a in blueprint.topology.atoms()], ("CA", "P", "C1'"))
        holds[blueprint.places] = np.where(is_backbone, _BACKBONE_HOLD, _OTHER_HOLD)[
            blueprint.places
        ]
        if shells:
            self._rows, near = _near_solute(blueprint, shells[1])
            system = systems.production_system(parameters, near)
            holds[blueprint.waters[: shells[0], 0]] = _OTHER_HOLD
            holds[blueprint.waters[shells[0] :]] = _WATER_HOLD
        else:
            self._rows, system = np.arange(len(holds)), openmm.XmlSerializer.deserialize(self.xml)
        _cheapen(system, is_periodic=blueprint.box is not None)
        self._system, self._holds, self._lock = system, holds[self._rows], threading.Lock()
        self._has_mass = blueprint.elements[self._rows] != "X"
        self._peptides = np.searchsorted(self._rows, peptides)

        self._hold = openmm.CustomExternalForce("k*((x-x0)^2+(y-y0)^2+(z-z0)^2)")
        for name in ("k", "x0", "y0", "z0"):
            self._hold.addPerParticleParameter(name)
        self._flatten = openmm.PeriodicTorsionForce()
        for atom in np.flatnonzero(self._holds).tolist():
            self._hold.addParticle(atom, [0, 0, 0, 0])
        for atoms in self._peptides.tolist():
            self._flatten.addTorsion(*atoms, 1, 0, 0)
        system.addForce(self._hold)
        system.addForce(self._flatten)

        self._constrained = _take_bonds_to_hydrogens(production, blueprint.elements == "H")
        for force in production.getForces():
            force.setForceGroup(0)
        if len(holds) > _MOST_FOR_BORN:  # The Born term's time grows with their square.
            for index in systems.implicit_forces(production):
                production.getForce(index).setForceGroup(1)

    def _restrained_context(self, positions: np.ndarray) -> openmm.Context:
        held = np.flatnonzero(self._holds)
        targets = np.column_stack([self._holds[held], positions[held] / 10]).tolist()
        is_cis = np.cos(geometry.dihedral(positions[self._peptides])) > 0
        with self._lock:  # A Context copies the parameters when it is made.
            for index, atom in enumerate(held.tolist()):
                self._hold.setParticleParameters(index, atom, targets[index])
            for index, atoms in enumerate(self._peptides.tolist()):
                phase = np.pi * is_cis[index]
                self._flatten.setTorsionParameters(index, *atoms, 1, phase, _PEPTIDE_HOLD)
            return _context(self._system, _descent())

    def __call__(self, positions: np.ndarray) -> tuple[openmm.State, float]:
        """Relax, and return the production System's state and the largest force in kJ/mol/nm."""
        context = self._restrained_context(positions[self._rows])
        context.setPositions(positions[self._rows] / 10)
        context.computeVirtualSites()
        relaxed, largest_force = _minimise(context, self._has_mass)
        positions = positions.copy()
        positions[self._rows] = relaxed
        hydrogens, parents, lengths = self._constrained
        outward = geometry.unit(positions[hydrogens] - positions[parents])
        positions[hydrogens] = positions[parents] + lengths[:, None] * outward

        context = _context(self._production, openmm.VerletIntegrator(0.001))
        context.setPositions(positions / 10)
        context.applyConstraints(1e-6)
        final = context.getState(getPositions=True, getEnergy=True, getParameters=True, groups={0})
        return final, largest_force
