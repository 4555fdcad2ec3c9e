"""Agreement of finished frames with MD."""

from pathlib import Path

import numpy as np

from eigenfold_plugin.benchmark.setting import Figures, Setting, correlation, worst_faults
from eigenfold_plugin.molecule import quality
from eigenfold_plugin.training.chains import read_atlas

_N_FRAMES, _N_AUDITED = 250, 20


def flexibility(setting: Setting) -> Figures:
    """CA RMSF of 250 frames against that of ATLAS's simulations."""
    chains = [chain for chain in read_atlas(Path(setting.input)) if chain.split == setting.split]
    profiles, audits = [], []
    for chain in setting.each(chains):
        molecule = chain.molecule()
        ensemble = setting.generate(molecule, _N_FRAMES)
        profiles.append(np.stack([ensemble.rmsf, chain.rmsf_of(molecule)]))
        audits.append(quality.assess(ensemble.topology, ensemble.positions[:_N_AUDITED]))
    correlations = [correlation(*pair) for pair in profiles]
    ours, md = np.concatenate(profiles, 1)
    return {
        "Chains": len(profiles),
        "RMSF r, median": float(np.median(correlations)),
        "RMSF r, mean": float(np.mean(correlations)),
        "RMSF r, pooled": correlation(ours, md),
        "RMSF error, median (Å)": float(np.median(np.abs(ours - md))),
        "RMSF over MD's, median": float(np.median(ours / md)),
        **worst_faults(audits),
    }
