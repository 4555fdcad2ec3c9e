"""Time and memory, as ratios to peers in the same run. Peers that are not installed are skipped."""

import numpy as np
import openmm
import torch
from openmm import app, unit

from eigenfold_plugin import api, sources
from eigenfold_plugin.adapters.openmm import to_positions, to_topology
from eigenfold_plugin.benchmark.setting import Figures, Setting, has_peer, peak_memory, timed
from eigenfold_plugin.ensemble import Ensemble
from eigenfold_plugin.model import esm
from eigenfold_plugin.model.folder import Folder
from eigenfold_plugin.model.score import PAPER, ScoreNetwork
from eigenfold_plugin.molecule import quality, sequence
from eigenfold_plugin.molecule.topology import Topology

_FROM_STRUCTURE, _FROM_SEQUENCE = 250, 100
# The EigenFold authors' sampler, for one CA-only sample of 214 residues.
_AUTHORS_PASSES, _AUTHORS_STEPS = 71, 100


def _prody_frames(ensemble: Ensemble) -> np.ndarray:
    """ProDy's all-atom sampling: 20 ANM modes, with each residue following its CA."""
    import prody

    topology, atoms = ensemble.topology, prody.AtomGroup()
    atoms.setCoords(ensemble.positions[0].astype(float))
    atoms.setNames(topology.atoms.name)
    atoms.setResnames(topology.tokens.name[topology.atoms.token])
    atoms.setResnums(topology.atoms.token + 1)
    anm = prody.ANM()
    anm.buildHessian(atoms.ca)
    anm.calcModes(20)
    modes, moved = prody.extendModel(anm, atoms.ca, atoms, norm=True)
    rmsd = np.sqrt((ensemble.rmsf**2).mean())
    return prody.sampleModes(modes, moved, len(ensemble), rmsd).getCoordsets()


def seconds_to_minimise(topology: app.Topology, positions: unit.Quantity) -> float:
    """100 steps of OpenMM's minimiser in vacuum. Setting up, and the hydrogens, are not counted."""
    modeller, force_field = app.Modeller(topology, positions), app.ForceField("amber14-all.xml")
    modeller.addHydrogens(force_field)
    system = force_field.createSystem(modeller.topology, nonbondedMethod=app.CutoffNonPeriodic)
    context = openmm.Context(system, openmm.VerletIntegrator(0.001))
    context.setPositions(modeller.positions)
    return timed(lambda: openmm.LocalEnergyMinimizer.minimize(context, maxIterations=100))[0]


def _against_prody(ensemble: Ensemble, seconds: float) -> Figures:
    import prody

    prody.LOGGER.verbosity = "none"
    raw, frames = timed(lambda: _prody_frames(ensemble))
    one = seconds_to_minimise(to_topology(ensemble.topology), to_positions(frames[0]))
    repaired = raw + len(frames) * one
    return {
        "Speed over ProDy, whose frames are not repaired": raw / seconds,
        "Broken peptides in ProDy's frames (%)": quality.assess(
            ensemble.topology, frames[:20]
        ).broken_peptide_percent,
        "Speed over ProDy with OpenMM's minimiser (one frame timed)": repaired / seconds,
    }


@torch.no_grad()
def _seconds_per_pass(letters: str) -> float:
    """ESM-2 650M in transformers, float32."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.EsmModel.from_pretrained(esm.download(), add_pooling_layer=False)
    tokens = torch.tensor([esm.tokens(letters)])
    return min(timed(lambda: model(tokens))[0] for _ in range(3))


@torch.no_grad()
def _seconds_per_paper_sample(topology: Topology, setting: Setting) -> float:
    """The complete graph and no springs, at the authors' least step count. Weights play no part."""
    folder = Folder(topology, api.library(setting.weights).predict(topology), ScoreNetwork(PAPER))
    state = folder.process.draw_prior(1, torch.Generator().manual_seed(0))
    denoiser = folder.denoiser(folder.outline[None], None)
    return _AUTHORS_STEPS * min(timed(lambda: denoiser(state, 1.0, 0.5))[0] for _ in range(2))


def speed(setting: Setting) -> Figures:
    """250 frames from a structure and 100 from its sequence, with the models already loaded."""
    structure = sources.read(setting.input).protein
    pieces = structure.topology.sequences
    setting.generate(structure.with_trace(structure.trace), 1)
    seconds, ensemble = timed(lambda: setting.generate(structure, _FROM_STRUCTURE))
    figures = {"Residues": len(structure.trace), "250 frames from the structure (s)": seconds}

    folding_seconds = None
    can_fold = (
        len(structure.trace) <= sequence.MAX_RESIDUES
        and min(map(len, pieces)) >= sequence.SHORTEST_CHAIN
    )
    if setting.generator == "eigenfold" and can_fold:
        molecule = sequence.from_sequence(":".join(pieces))
        setting.generate(molecule, 1)
        folding_seconds, _ = timed(lambda: setting.generate(molecule, _FROM_SEQUENCE))
        figures["100 frames from the sequence (s)"] = folding_seconds
    figures["Peak memory before any peer (GB)"] = peak_memory()
    if folding_seconds:
        paper = _seconds_per_paper_sample(molecule.topology, setting)
        name = "Speed over our score network in the paper's configuration (one step timed)"
        figures[name] = _FROM_SEQUENCE * paper / folding_seconds

    if has_peer("prody"):
        figures |= _against_prody(ensemble, seconds)
    if folding_seconds and has_peer("transformers"):
        one_pass = _seconds_per_pass("".join(pieces))
        figures["250 frames from the structure (ESM-2 passes)"] = seconds / one_pass
        figures["100 frames from the sequence (ESM-2 passes)"] = folding_seconds / one_pass
        figures["Speed over the EigenFold authors' sampler, at 71 passes a sample"] = (
            _AUTHORS_PASSES * _FROM_SEQUENCE * one_pass / folding_seconds
        )
    return figures
