"""The measurements in the documentation."""

from eigenfold_plugin.benchmark import flexibility, folding, soundness, speed

MEASURES = {
    "geometry": soundness.geometry,
    "atoms": soundness.atoms,
    "flexibility": flexibility.flexibility,
    "folding": folding.folding,
    "two-states": folding.two_states,
    "scores": folding.scores,
    "speed": speed.speed,
}
