"""What the coil model does to folded proteins: it must not melt them, and should give them ends."""

import dataclasses

import numpy as np

from eigenfold_plugin.benchmark.accuracy.disorder import is_coil
from eigenfold_plugin.benchmark.accuracy.folds import folding_targets
from eigenfold_plugin.benchmark.setting import N_FOLDS, Figures, Setting, worst_faults
from eigenfold_plugin.build.termini import add_termini
from eigenfold_plugin.ensemble.loading import reference_trace
from eigenfold_plugin.molecule import quality, secondary_structure, similarity
from eigenfold_plugin.molecule.secondary_structure import LOOP
from eigenfold_plugin.molecule.sequence import from_sequence
from eigenfold_plugin.molecule.similarity import correlation
from eigenfold_plugin.molecule.topology import Molecule
from eigenfold_plugin.training.chains import Chain

_N_FRAMES, _N_AUDITED = 100, 10
_MELTED = "Helix and strand residues treated as disordered (%)"


def _all_ordered(molecule: Molecule) -> Molecule:
    return dataclasses.replace(molecule, disordered=np.zeros(len(molecule.topology.tokens), bool))


def ordered_folds(setting: Setting) -> Figures:
    """The TM-score of `best` with the defaults, and with no residue treated as disordered."""
    scores, melted = [], []
    for sequence, truth in setting.each(folding_targets(setting)):
        molecule, known = from_sequence(sequence), np.isfinite(truth[:, 0])
        ours = setting.generate(molecule, N_FOLDS)
        plain = setting.generate(_all_ordered(molecule), N_FOLDS) if is_coil(ours).any() else ours
        traces = (reference_trace(each) for each in (ours, plain))
        scores.append([similarity.tm_score(each[known], truth[known]) for each in traces])
        melted.append(is_coil(ours)[secondary_structure.assign_trace(truth) != LOOP])
    with_coil, without = np.mean(scores, 0).tolist()
    return {
        "Targets": len(scores),
        "TM-score, mean": with_coil,
        "TM-score with disordered=False, mean": without,
        _MELTED: float(100 * np.concatenate(melted).mean()),
    }


def ordered_structures(setting: Setting) -> Figures:
    """The r of RMSF with ATLAS's with the defaults, and with no residue treated as disordered."""
    correlations, melted = [], []
    for chain in setting.each(setting.atlas_chains()):
        molecule = chain.molecule()
        ours = setting.generate(molecule, _N_FRAMES)
        plain = setting.generate(_all_ordered(molecule), _N_FRAMES) if is_coil(ours).any() else ours
        correlations.append(
            [correlation(each.rmsf, chain.rmsf_of(molecule)) for each in (ours, plain)]
        )
        states = secondary_structure.assign_trace(molecule.trace, molecule.topology.tokens.piece)
        melted.append(is_coil(ours)[states != LOOP])
    figures: Figures = {"Chains": len(melted), _MELTED: float(100 * np.concatenate(melted).mean())}
    for name, own in zip(
        ("RMSF r", "RMSF r with disordered=False"), np.transpose(correlations), strict=True
    ):
        figures |= {f"{name}, median": float(np.median(own)), f"{name}, mean": float(own.mean())}
    return figures


def _with_missing_residues(chain: Chain) -> Molecule:
    """A chain's structure as `ef.read(..., termini=True)` gives it when the sequence is known."""
    molecule, letters = chain.molecule(), chain.sequence.replace("X", "G")
    number, last = molecule.topology.tokens.number, len(molecule.topology.tokens) - 1
    loops = {
        gap: letters[number[gap] : number[gap + 1] - 1] for gap in molecule.topology.gaps.tolist()
    }
    tails = {(0, -1): letters[: number[0] - 1], (last, 1): letters[number[last] :]}
    tails = {end: own for end, own in tails.items() if own}
    return add_termini(dataclasses.replace(molecule, loops=loops), tails, np.random.default_rng(0))


def whole_chains(setting: Setting) -> Figures:
    """RMSF against ATLAS's on whole chains, with the unresolved loops and ends built."""
    correlations, built, audits = [], [], []
    for chain in setting.each(setting.atlas_chains()):
        ensemble = setting.generate(_with_missing_residues(chain), _N_FRAMES)
        topology = ensemble.topology
        correlations.append(
            correlation(ensemble.rmsf, np.asarray(chain.rmsf)[topology.tokens.number - 1])
        )
        built.append([topology.is_built.sum(), len(topology.tokens), len(chain.sequence)])
        audits.append(quality.assess(topology, ensemble.positions[:_N_AUDITED]))
    n_built, n_present, n_simulated = np.sum(built, 0).tolist()
    return {
        "Chains": len(correlations),
        "Residues built (%)": 100 * n_built / n_simulated,
        "Residues present (%)": 100 * n_present / n_simulated,
        "RMSF r, median": float(np.median(correlations)),
        "RMSF r, mean": float(np.mean(correlations)),
        **worst_faults(audits),
    }
