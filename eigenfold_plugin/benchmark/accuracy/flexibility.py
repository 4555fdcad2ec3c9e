"""Agreement of finished frames with the RMSF of ATLAS's simulations."""

from collections.abc import Callable

import numpy as np

from eigenfold_plugin.benchmark.setting import Figures, Setting, worst_faults
from eigenfold_plugin.folding.limits import MAX_RESIDUES
from eigenfold_plugin.molecule import quality
from eigenfold_plugin.molecule.confidence import LOW_PLDDT
from eigenfold_plugin.molecule.sequence import from_sequence
from eigenfold_plugin.molecule.similarity import correlation
from eigenfold_plugin.molecule.topology import Molecule
from eigenfold_plugin.training.chains import Chain

_N_FRAMES, _N_AUDITED = 250, 20


def _against_atlas(
    setting: Setting, molecule_of: Callable[[Chain], Molecule], longest: float = np.inf
) -> Figures:
    chains = [chain for chain in setting.atlas_chains() if len(chain.sequence) <= longest]
    profiles, audits, confident = [], [], []
    for chain in setting.each(chains):
        molecule = molecule_of(chain)
        ensemble = setting.generate(molecule, _N_FRAMES)
        profiles.append(np.stack([ensemble.rmsf, chain.rmsf_of(molecule)]))
        if ensemble.confidence:
            confident.append(np.divide(*profiles[-1])[ensemble.confidence.plddt >= LOW_PLDDT])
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
        **(
            {"The same at a pLDDT of 70 or more": float(np.median(np.hstack(confident)))}
            if confident
            else {}
        ),
        **worst_faults(audits),
    }


def flexibility(setting: Setting) -> Figures:
    """CA RMSF of 250 frames from a crystal structure, against that of ATLAS's simulations."""
    return _against_atlas(setting, Chain.molecule)


def sequence_flexibility(setting: Setting) -> Figures:
    """The same from the sequences of those chains alone, on all their residues."""
    return _against_atlas(setting, lambda chain: from_sequence(chain.sequence), MAX_RESIDUES)
