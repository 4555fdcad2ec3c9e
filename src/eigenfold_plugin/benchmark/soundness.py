"""The chemistry of finished frames."""

import numpy as np
from openmm import app

from eigenfold_plugin import api, sources
from eigenfold_plugin.benchmark.setting import Figures, Setting
from eigenfold_plugin.model.atoms import AtomModel
from eigenfold_plugin.molecule import backbone, quality, residues
from eigenfold_plugin.molecule.builder import Builder, Guess
from eigenfold_plugin.molecule.topology import Topology


def geometry(setting: Setting) -> Figures:
    """Faults in 20 frames, and the size of the system that OpenMM makes of the first."""
    ensemble = setting.generate(sources.read(setting.input), 20)
    topology, frames = ensemble.to_openmm()
    modeller, force_field = app.Modeller(topology, frames[0]), app.ForceField("amber14-all.xml")
    modeller.addHydrogens(force_field)
    return {
        **vars(quality.assess(ensemble.topology, ensemble.positions)),
        "Particles in OpenMM's amber14 system": force_field.createSystem(
            modeller.topology
        ).getNumParticles(),
    }


def _errors(topology: Topology, built: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, ...]:
    """Square errors of N, C and O, and whether each first side-chain angle is within 40°."""
    slots, hits = topology.to_slots(np.stack([built, true])), []
    for kind in np.unique(topology.types):
        turn = np.subtract(*residues.chi_angles(kind, slots[:, topology.types == kind])[..., :1])
        hits.append(np.cos(turn[np.isfinite(turn)]) > np.cos(np.radians(40)))
    squares = (np.subtract(*slots[:, :, [residues.N, residues.C, residues.O]]) ** 2).sum(-1)
    return squares[np.isfinite(squares)], np.concatenate(hits)


def atoms(setting: Setting) -> Figures:
    """Atoms rebuilt from true CA traces.

    The ablation turns every peptide to the chain's own mean turn, and gives each rotamer its
    overall frequency.
    """
    model, rng = api.library(setting.weights).network(AtomModel), np.random.default_rng(0)
    errors: dict[str, list[tuple[np.ndarray, ...]]] = {"With": [], "Without": []}
    for chain in setting.each([each for each in setting.held_out_chains() if each.has_side_chains]):
        molecule = chain.molecule()
        topology, true = molecule.topology, molecule.coordinates()
        turn = np.angle(
            np.nansum(np.exp(1j * backbone.peptide_turns(topology, topology.to_slots(true))))
        )
        costs = -model.rotamer_log_prior.numpy()[topology.types]
        plain = Guess(np.full(len(costs), turn), model.shapes, costs)
        bare = molecule.with_trace(molecule.trace).coordinates()
        for name, guide in (("With", model.guess), ("Without", lambda *_, guess=plain: guess)):
            builder = Builder(topology, guide)
            errors[name].append(
                _errors(topology, builder.relax(builder.fill(bare), bare, rng), true)
            )

    figures: Figures = {"Chains": len(errors["With"])}
    for name, parts in errors.items():
        squares, hits = map(np.concatenate, zip(*parts, strict=True))
        figures[f"{name} the atom model: N, C, O RMSD (Å)"] = float(np.sqrt(squares.mean()))
        figures[f"{name} the atom model: chi 1 within 40° (%)"] = float(100 * hits.mean())
    return figures
