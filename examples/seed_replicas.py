"""Seed OpenMM replicas from one structure, and run each briefly.

python examples/seed_replicas.py [STRUCTURE]
"""

import sys
from pathlib import Path

import openmm
from openmm import app, unit

import eigenfold_plugin as ef

structure = sys.argv[1] if sys.argv[1:] else Path(__file__).with_name("ubiquitin.pdb")

for seed in ef.md_seeds(structure, n_seeds=2, seed=0):
    integrator = openmm.LangevinMiddleIntegrator(
        300 * unit.kelvin, 1 / unit.picosecond, 2 * unit.femtosecond
    )
    simulation = app.Simulation(seed.topology, seed.system, integrator)
    simulation.context.setPositions(seed.positions)
    simulation.context.setVelocitiesToTemperature(300 * unit.kelvin)
    simulation.step(50)  # A real replica takes millions.
    energy = simulation.context.getState(getEnergy=True).getPotentialEnergy()
    print(f"Frame {seed.frame}, for {seed.share:.0%} of the samples: {energy.format('%.0f')}")
