"""The measurements in the documentation."""

from eigenfold_plugin.benchmark import (
    analysis,
    complexes,
    flexibility,
    folding,
    relatives,
    seeds,
    soundness,
    speed,
)

MEASURES = {
    "geometry": soundness.geometry,
    "atoms": soundness.atoms,
    "flexibility": flexibility.flexibility,
    "sequence-flexibility": flexibility.sequence_flexibility,
    "simulations": flexibility.simulations,
    "modes": analysis.modes,
    "trajectory": analysis.trajectory,
    "seeds": seeds.stability,
    "seed-speed": seeds.seed_speed,
    "folding": folding.folding,
    "two-states": folding.two_states,
    "templates": relatives.templates,
    "alignments": relatives.alignments,
    "dimers": complexes.dimers,
    "systems": complexes.systems,
    "scores": folding.scores,
    "speed": speed.speed,
    "scaling": speed.scaling,
}
