"""Agreement with whole trajectories: the directions of motion, contacts and side chains."""

from pathlib import Path

import numpy as np

from eigenfold_plugin.benchmark.setting import Figures, Setting
from eigenfold_plugin.comparison.comparing import compare, match_sides, open_sides
from eigenfold_plugin.comparison.trajectories import Frames
from eigenfold_plugin.ensemble.ensemble import Ensemble
from eigenfold_plugin.io import text
from eigenfold_plugin.io.text import read_rows
from eigenfold_plugin.modes.normal_modes import normal_modes
from eigenfold_plugin.molecule import geometry, residues
from eigenfold_plugin.molecule.similarity import correlation
from eigenfold_plugin.prepare import sources
from eigenfold_plugin.training.simulations import simulation_files

_N_FRAMES = 250
_SHOWN = {
    "rmsf_r": "RMSF r",
    "rmsip": "RMSIP",
    "rmwd": "RMWD (Å)",
    "pc_similarity": "First component's cosine",
    "weak_contacts": "Weak contacts, Jaccard",
    "transient_contacts": "Transient contacts, Jaccard",
    "exposed_residues": "Exposed residues, Jaccard",
}
_CHI_1 = [residues.N, residues.CA, residues.CB, residues.CB + 1]


def _of_split(setting: Setting) -> list[list[Path]]:
    """The files of each simulation, or only of those that a systems.csv puts in the split."""
    folder = Path(setting.input)
    found = simulation_files(folder / "md" if (folder / "md").is_dir() else folder)
    if not (table := folder / "systems.csv").exists():
        return found
    names = {row["name"] for row in read_rows(table) if row["split"] == setting.split}
    return [paths for paths in found if text.stem(paths[0]) in names]


def _jumped_shares(ensemble: Ensemble, paths: list[Path]) -> np.ndarray:
    """How often each χ1 is over 60° from the start's, (2, side chains): here, and in MD."""
    sides, topology = open_sides(ensemble, paths, slice(None)), ensemble.topology
    own, theirs = match_sides(sides[0], sides[1], None, None).atoms
    quadruples = topology.atom_index[topology.types != residues.PROLINE][:, _CHI_1]
    quadruples = quadruples[np.isin(quadruples, own).all(1)]
    places = np.zeros(len(topology.atoms), int)
    places[own] = np.arange(len(own))
    start, shares = geometry.dihedral(np.asarray(ensemble.best)[quadruples]), []
    for side, atoms in zip(sides, (own, theirs), strict=True):
        assert isinstance(side, Frames)
        angles = [geometry.dihedral(each[:, places[quadruples]]) for each in side.chunks(atoms)]
        shares.append((np.cos(np.vstack(angles) - start) < 0.5).mean(0))
    return np.array(shares)


def _measure(setting: Setting, paths: list[Path]) -> Figures:
    start = sources.read(paths[0], trajectory=paths[1])
    ensemble = setting.generate(start, _N_FRAMES)
    ours, anm = (compare(each, paths) for each in (ensemble, normal_modes(start, n_modes=None)))
    sides = {"ours": ours.metrics, "ANM": anm.metrics, "MD itself": ours.self_agreement}
    figures = {
        f"{title}, {side}": values[key]
        for key, title in _SHOWN.items()
        for side, values in sides.items()
    }
    if (shares := _jumped_shares(ensemble, paths)).size:
        figures["χ1 in another well (%), ours"] = 100 * float(shares[0].mean())
        figures["χ1 in another well (%), MD itself"] = 100 * float(shares[1].mean())
        figures["χ1 in another well, r by residue"] = correlation(*shares)
    return {key: each for key, each in figures.items() if np.isfinite(each)}


def simulations(setting: Setting) -> Figures:
    """250 frames from each simulation's first, beside the 15 Å ANM and MD's own agreement.

    The ANM has all its modes, which equal ProDy's, and is scaled to each simulation's amplitude.
    A mean is over the simulations to which its metric applies.
    """
    table = {
        text.stem(each[0]): _measure(setting, each) for each in setting.each(_of_split(setting))
    }
    figures = {f"{name}: {key}": each for name, row in table.items() for key, each in row.items()}
    for key in dict.fromkeys(key for row in table.values() for key in row):
        figures[f"Mean: {key}"] = float(np.mean([row[key] for row in table.values() if key in row]))
    return figures
