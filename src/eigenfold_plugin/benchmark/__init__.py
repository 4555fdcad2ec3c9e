"""The measurements in the documentation."""

from eigenfold_plugin.benchmark import accuracy, soundness, speed

MEASURES = {
    "geometry": soundness.geometry,
    "atoms": soundness.atoms,
    "flexibility": accuracy.flexibility,
    "folding": accuracy.folding,
    "speed": speed.speed,
}
