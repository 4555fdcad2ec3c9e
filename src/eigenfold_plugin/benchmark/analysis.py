"""The speed of normal modes and of comparisons, as ratios to peers in the same run."""

import functools
import itertools
import tempfile
import tracemalloc
import warnings
from pathlib import Path

import MDAnalysis
import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from eigenfold_plugin import sources
from eigenfold_plugin.analysis.comparing import compare
from eigenfold_plugin.analysis.modes import normal_modes
from eigenfold_plugin.benchmark.setting import Figures, Setting, has_peer, peak_memory, timed
from eigenfold_plugin.ensemble import Ensemble
from eigenfold_plugin.molecule.records import Record
from eigenfold_plugin.molecule.structure import from_records
from eigenfold_plugin.molecule.topology import Molecule

_SIZES, _MOST_FOR_PRODY = (700, 2000, 20_000), 2000
_N_TIMED_FRAMES, _LENGTHS = 500, (10_000, 100_000)
_DIRECTIONS_TRIED, _CLOSEST = 12, 4.0


def heap_of_copies(molecule: Molecule, n_residues: int) -> list[Record]:
    """CA atoms of copies of a protein, each turned at random and pushed in until it touches."""
    rng, trace = np.random.default_rng(0), molecule.trace - molecule.trace.mean(0)
    points = trace
    while len(points) < n_residues:
        tree, tried = KDTree(points), []
        for turn in Rotation.random(_DIRECTIONS_TRIED, rng=rng).as_matrix():
            copy, outward = trace @ turn, Rotation.random(rng=rng).apply([2.0, 0, 0])
            steps = itertools.count(5)
            step = next(
                k
                for k in steps
                if np.isinf(tree.query(copy + k * outward, distance_upper_bound=_CLOSEST)[0]).all()
            )
            tried.append((step, copy + step * outward))
        points = np.vstack([points, min(tried, key=lambda each: each[0])[1]])
    names, n = molecule.topology.tokens.name.tolist(), len(trace)
    return [
        Record("CA", names[row % n], row % n + 1, position, chain=str(row // n))
        for row, position in enumerate(points[:n_residues].tolist())
    ]


def _prody_eigenvalues(trace: np.ndarray) -> np.ndarray:
    import prody

    prody.LOGGER.verbosity = "none"
    anm = prody.ANM()
    anm.buildHessian(trace)
    anm.calcModes(20)
    return anm.getEigvals()


def _our_eigenvalues(records: list[Record]) -> np.ndarray:
    return normal_modes(from_records(records, "copies")).eigenvalues


def modes(setting: Setting) -> Figures:
    """20 ANM modes of a protein, and of heaps of its copies. Only our times include the parsing."""
    molecule, figures, with_prody = sources.read(setting.input).protein, {}, has_peer("prody")
    _our_eigenvalues(heap_of_copies(molecule, _SIZES[0]))  # Loads the compiled kernels.
    for size in setting.each([len(molecule.trace), *_SIZES]):
        records, n_runs = heap_of_copies(molecule, size), 1 if size >= _MOST_FOR_PRODY else 3
        runs = [timed(functools.partial(_our_eigenvalues, records)) for _ in range(n_runs)]
        figures[f"{size:,} residues (s)"] = seconds = min(run[0] for run in runs)
        if with_prody and size <= _MOST_FOR_PRODY:
            trace = from_records(records, "copies").trace
            theirs = [timed(functools.partial(_prody_eigenvalues, trace)) for _ in range(n_runs)]
            figures[f"{size:,} residues: speed over ProDy"] = (
                min(run[0] for run in theirs) / seconds
            )
            difference = np.abs(runs[0][1] / theirs[0][1] - 1).max()
            figures[f"{size:,} residues: largest relative difference"] = float(difference)
    return figures | {"Peak memory, ProDy's included (GB)": peak_memory()}


def _simulation(ensemble: Ensemble, path: Path, n_frames: int, select: str) -> MDAnalysis.Universe:
    """The ensemble's frames, over and over, in a trajectory file."""
    atoms = ensemble.to_universe().select_atoms(select)
    with MDAnalysis.Writer(str(path), len(atoms)) as writer:
        for frame in range(n_frames):
            atoms.universe.trajectory[frame % len(ensemble)]
            writer.write(atoms)
    return MDAnalysis.Merge(atoms).load_new(str(path))


def _with_mdanalysis(universe: MDAnalysis.Universe) -> None:
    """Its fastest way: the CA atoms in memory, fitted once."""
    from MDAnalysis.analysis import align, diffusionmap, pca, rms

    atoms = universe.select_atoms("name CA")
    fitted = MDAnalysis.Merge(atoms).load_new(universe.trajectory.timeseries(atoms, order="fac"))
    align.AlignTraj(fitted, fitted, in_memory=True).run()
    rms.RMSF(fitted.atoms).run()
    pca.PCA(fitted, n_components=10).run()
    diffusionmap.DistanceMatrix(fitted).run()


def trajectory(setting: Setting) -> Figures:
    """A whole comparison, against MDAnalysis's RMSF, PCA and pairwise RMSD of one side alone."""
    ensemble = setting.generate(sources.read(setting.input), 250)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        universe = _simulation(ensemble, Path(folder) / "all.xtc", _N_TIMED_FRAMES, "all")
        seconds = min(timed(lambda: compare(ensemble, universe).metrics)[0] for _ in range(2))
        peer = min(timed(lambda: _with_mdanalysis(universe))[0] for _ in range(2))
        figures = {
            f"{_N_TIMED_FRAMES} frames (s)": seconds,
            "Speed over MDAnalysis": peer / seconds,
        }
        for length in setting.each(_LENGTHS):
            universe = _simulation(ensemble, Path(folder) / f"{length}.dcd", length, "name CA")
            tracemalloc.start()
            compare(ensemble, universe).metrics  # noqa: B018
            figures[f"Memory for {length:,} frames of the CA atoms (MB)"] = (
                tracemalloc.get_traced_memory()[1] / 1e6
            )
            tracemalloc.stop()
    return figures
