"""Generate an ensemble, simulate two of its frames, and compare the ensemble with those runs.

    python examples/simulate_and_compare.py [STRUCTURE]

It writes the folder `simulated`. The runs are far too short to move as a protein does.
"""

import subprocess
import sys
from pathlib import Path

import eigenfold_plugin as ef

structure = sys.argv[1] if sys.argv[1:] else Path(__file__).with_name("ubiquitin.pdb")
folder = Path("simulated")

ensemble = ef.generate(structure, n_samples=100, seed=0)
ef.md_seeds(ensemble, n_seeds=2).write(folder)
subprocess.run(
    [sys.executable, folder / "run_md.py", "--ns", "0.0002", "--frames", "10"], check=True
)

comparison = ef.compare(ensemble, [folder / "seed_1.pdb", *sorted(folder.glob("*.dcd"))])
comparison.write(folder)
print(f"RMSF r: {comparison.metrics['rmsf_r']:.2f}; the report is {folder / 'comparison.html'}")
