"""What is left out but matters to a simulation: the membrane, and the nearest waters."""

from collections.abc import Sequence

import numpy as np

from eigenfold_plugin.molecule import geometry, naming, periodic
from eigenfold_plugin.molecule.records import Contents, Residue
from eigenfold_plugin.molecule.topology import Environment, Molecule
from eigenfold_plugin.prepare.chemistry.hetero_groups import LIPIDS

_WATER_CONTACT = 3.5
# A bilayer has this many phosphates or more, in two leaflets this far apart and this flat, in Å.
_FEWEST_LIPIDS, _THICKNESS, _ROUGHEST = 16, (25.0, 55.0), 6.0


def _positions(found: Sequence[Residue], contents: Contents, initial: str) -> np.ndarray:
    """The positions of those atoms of some residues whose names start with `initial`."""
    points = [
        contents.records[row].position
        for each in found
        for name, row in next(iter(each.conformers.values())).items()
        if name[:1] == initial
    ]
    return np.array(points, float).reshape(-1, 3)


def _nearest_to(centre: np.ndarray, points: np.ndarray, box: np.ndarray | None) -> np.ndarray:
    return points if box is None else points - periodic.count_crossings(points - centre, box) @ box


def _faces_of_dummies(marks: list[np.ndarray], centre: np.ndarray) -> np.ndarray:
    """OPM marks one face with a disc of N atoms, and the other with one of O atoms."""
    discs = [each for each in marks if len(each) >= 3]
    if not discs:
        return np.zeros((0, 3))
    normal = np.linalg.svd(discs[0] - discs[0].mean(0), full_matrices=False)[2][2]
    # A peripheral protein has one disc, and the bilayer's middle is at the origin.
    heights = [each.mean(0) @ normal for each in discs]
    heights += [-heights[0]] * (len(discs) == 1)
    return centre + (np.array(heights) - centre @ normal)[:, None] * normal


def _faces_of_bilayer(phosphates: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Simulations have the membrane's normal along z."""
    height = phosphates[:, 2]
    if len(height) >= _FEWEST_LIPIDS and np.ptp(height) > 0:
        leaflets = height[height < height.mean()], height[height >= height.mean()]
        levels = [each.mean() for each in leaflets]
        is_flat = max(each.std() for each in leaflets) < _ROUGHEST
        if is_flat and _THICKNESS[0] < levels[1] - levels[0] < _THICKNESS[1]:
            return np.array([[*centre[:2], level] for level in levels])
    return np.zeros((0, 3))


def find_environment(
    molecule: Molecule, left_out: Sequence[Residue], contents: Contents, box: np.ndarray | None
) -> Environment:
    """Describe what surrounded `molecule`, from the residues that were `left_out` of it."""
    placed = molecule.coordinates()[molecule.origin >= 0]
    centre = (placed.min(0) + placed.max(0)) / 2
    waters, lipids, dummies = (
        [each for each in left_out if each.first.residue in names]
        for names in (naming.WATERS, LIPIDS, naming.DUMMIES)
    )
    oxygens = _nearest_to(centre, _positions(waters, contents, "O"), box)
    if len(oxygens := oxygens[np.isfinite(oxygens).all(1)]):
        oxygens = oxygens[geometry.Neighbours(placed).reaches(oxygens, _WATER_CONTACT)]
    faces = _faces_of_dummies([_positions(dummies, contents, each) for each in "NO"], centre)
    if not len(faces):
        faces = _faces_of_bilayer(
            _nearest_to(centre, _positions(lipids, contents, "P"), box), centre
        )
    table = molecule.topology.residues
    ligands = table.name[table.kind == "ligand"]
    return Environment(
        membrane=faces,
        lipids=np.array([each.first.residue for each in lipids], str),
        waters=oxygens,
        component_bonds=contents.component_bonds[np.isin(contents.component_bonds[:, 0], ligands)],
        component_smiles=contents.component_smiles[
            np.isin(contents.component_smiles[:, 0], ligands)
        ],
    )
