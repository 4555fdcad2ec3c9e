"""The normal modes of a trajectory's last frame, and how well they match the trajectory's motion.

    python examples/modes_of_a_frame.py [TOPOLOGY TRAJECTORY]

With no files, a generated ensemble stands in for the trajectory.
"""

import sys
from pathlib import Path

import MDAnalysis

import eigenfold_plugin as ef

if sys.argv[1:]:
    universe = MDAnalysis.Universe(*sys.argv[1:])
else:
    universe = ef.generate(Path(__file__).with_name("ubiquitin.pdb"), 100, seed=0).to_universe()

universe.trajectory[-1]
modes = ef.normal_modes(universe, model="anm", n_modes=10)
print("Hinges of the softest mode:", modes.molecule.topology.labels(modes.hinges(0)) or "none")

comparison = ef.compare(modes, universe)
print("Each mode's overlap with the first component:", comparison.overlaps[:, 0].round(2))
print(f"RMSIP: {comparison.metrics['rmsip']:.2f}")
