"""Each timed job, as we do it and as each peer does. As a script, it times one in a fresh process.

A contender reads its inputs from a folder and returns the job. A job that does only a part of the
work returns the seconds that the whole would take. Nothing is imported before it is needed, so that
each contender starts as fast as it can.
"""

import functools
import json
import re
import runpy
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

TimedCall = Callable[[], object]

N_FRAMES, N_SEEDS, N_SOLVATED = 100, 8, 2
STRUCTURE, SEQUENCE, RUN, TRAJECTORY = "run/best.pdb", "sequence.fasta", "run", "md.xtc"
OTHER_STATE, CURVE, DEPOSITED = "other.cif", "curve.dat", "deposited"
_PAPER_STEPS, _SECONDS_OF_REPEATS, _MOST_REPEATS = 100, 1.5, 7


def timed[T](job: Callable[[], T]) -> tuple[float, T]:
    """The seconds that a job takes, and its result."""
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


def peak_memory() -> float:
    """The most memory that this process has held so far, in GB; NaN on Windows."""
    if sys.platform == "win32":
        return float("nan")
    if sys.platform == "linux":  # Its rusage would count the process that started this one.
        return (
            int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024e-9
        )
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def ours(folder: Path, job: str, device: str) -> TimedCall:
    """One of our jobs, through the API."""
    import eigenfold_plugin as ef

    given = ef.read(folder / (SEQUENCE if job in ("sequence", "coil") else STRUCTURE))
    if job in ("structure", "sequence", "explore", "coil"):
        generator = job if job in ("explore", "coil") else "eigenfold"
        generate = functools.partial(ef.generate, generator=generator, seed=0, device=device)
        generate("GAVL" if job == "sequence" else given, 1)  # Loads the models.
        return lambda: generate(given, N_FRAMES)
    if job in ("anm", "gnm"):
        return lambda: ef.normal_modes(given, job)
    if job == "transition":
        return functools.partial(ef.transition, given, ef.read(folder / OTHER_STATE), seed=0)
    ensemble = ef.load(folder / (DEPOSITED if job in ("ligand", "membrane") else RUN))
    if job == "saxs":
        return functools.partial(ef.saxs, ensemble, _measured_q(folder))
    return {
        "compare": lambda: ef.compare(ensemble, [folder / STRUCTURE, folder / TRAJECTORY]).metrics,
        "score": lambda: ef.score(ensemble, reference=given, elbo=False),
        "reweight": lambda: ef.reweight(ensemble, saxs=folder / CURVE),
        "seeds": lambda: ef.md_seeds(ensemble, N_SEEDS),
        "export": lambda: ef.md_seeds(ensemble, N_SOLVATED, solvent="explicit").write(
            folder / "exported", ("gromacs", "amber"), overwrite=True
        ),
        "ligand": lambda: ef.md_seeds(ensemble, N_SEEDS),
        "membrane": lambda: ef.md_seeds(ensemble, N_SOLVATED, membrane="POPC"),
    }[job]


def _measured_q(folder: Path) -> Any:
    import numpy as np

    return np.loadtxt(folder / CURVE)[:, 0]


def ausaxs_curves(paths: Sequence[Path], q: Any) -> tuple[float, list]:
    """The seconds that AUSAXS takes, with its defaults and all cores, once the files are read."""
    import pyausaxs as peer

    peer.settings.general(offline=True, verbose=False, warnings=False)
    molecules = [peer.create_molecule(str(path)) for path in paths]

    def curve(molecule: Any) -> Any:
        molecule.hydrate()
        return molecule.debye(q.clip(1e-3))[1]

    return timed(lambda: list(map(curve, molecules)))


def pyausaxs(folder: Path, *_: str) -> TimedCall:
    """One frame's hydration layer and curve, for every frame."""
    return lambda: N_FRAMES * ausaxs_curves([folder / STRUCTURE], _measured_q(folder))[0]


def prody_modes(trace: Any, job: str = "anm") -> Any:
    """ProDy's 20 softest modes of CA atoms."""
    import prody

    prody.LOGGER.verbosity = "none"
    model = prody.ANM() if job == "anm" else prody.GNM()
    model.buildHessian(trace) if job == "anm" else model.buildKirchhoff(trace, 7.3)
    model.calcModes(20)
    return model


def prody_frames(atoms: Any, count: int, rmsd: float) -> Any:
    """ProDy's all-atom sampling: 20 ANM modes, with each residue following its CA."""
    import prody

    modes, moved = prody.extendModel(prody_modes(atoms.ca), atoms.ca, atoms, norm=True)
    return prody.sampleModes(modes, moved, count, rmsd).getCoordsets()


def seconds_to_minimise(topology: Any, positions: Any, *, from_start: bool = False) -> float:
    """100 steps of OpenMM's minimiser in vacuum; `from_start`, with hydrogens and System."""
    import openmm
    from openmm import app

    modeller, force_field = app.Modeller(topology, positions), app.ForceField("amber14-all.xml")
    start = time.perf_counter()
    modeller.addHydrogens()
    system = force_field.createSystem(modeller.topology, nonbondedMethod=app.CutoffNonPeriodic)
    context = openmm.Context(system, openmm.VerletIntegrator(0.001))
    context.setPositions(modeller.positions)
    start = start if from_start else time.perf_counter()
    openmm.LocalEnergyMinimizer.minimize(context, maxIterations=100)
    return time.perf_counter() - start


def seconds_per_paper_sample(sequence: str) -> float:
    """Our score network in the paper's configuration: one step, times the authors' least count."""
    import torch

    from eigenfold_plugin.folding.diffusion import score_network
    from eigenfold_plugin.folding.fold_sampler import FoldSampler
    from eigenfold_plugin.folding.networks import trace_geometry
    from eigenfold_plugin.folding.networks.trunk import Prediction
    from eigenfold_plugin.molecule.sequence import from_sequence

    n = len((topology := from_sequence(sequence).topology).tokens)
    shapes = (
        (n, n, trace_geometry.N_DISTANCE_BINS),
        (n, n, 3),
        (n - 3, trace_geometry.N_DIHEDRAL_BINS),
        (0,),
        (0,),
    )
    folder = FoldSampler(
        topology,
        Prediction(*map(torch.zeros, shapes)),
        score_network.ScoreNetwork(score_network.PAPER),
    )
    state = folder.process.draw_prior(1, torch.Generator().manual_seed(0))
    denoiser = folder.denoiser(folder.process.to_points(state), None)
    with torch.no_grad():
        return _PAPER_STEPS * timed(lambda: denoiser(state, 1.0, 0.5))[0]


def paper(folder: Path, *_: str) -> TimedCall:
    """That network, for every frame."""
    return lambda: N_FRAMES * seconds_per_paper_sample((folder / SEQUENCE).read_text())


def prody(folder: Path, job: str, _: str) -> TimedCall:
    """Modes; or frames, of which one is repaired by OpenMM's minimiser."""
    import prody

    atoms = prody.parsePDB(str(folder / STRUCTURE))
    if job != "structure":
        trace = atoms.ca.getCoords()
        return lambda: prody_modes(trace, job)
    from openmm import Vec3, app, unit

    def repaired() -> float:
        seconds, frames = timed(lambda: prody_frames(atoms, N_FRAMES, 1.0))
        positions = [Vec3(*each) for each in frames[0] / 10] * unit.nanometer
        return seconds + N_FRAMES * seconds_to_minimise(topology, positions)

    topology = app.PDBFile(str(folder / STRUCTURE)).topology
    return repaired


def springcraft(folder: Path, job: str, _: str) -> TimedCall:
    """It has no way to ask for a few modes."""
    import springcraft as peer
    from biotite.structure.io import pdb

    atoms = pdb.PDBFile.read(str(folder / STRUCTURE)).get_structure(model=1)
    trace, (kind, cutoff) = (
        atoms[atoms.atom_name == "CA"],
        {"anm": (peer.ANM, 15), "gnm": (peer.GNM, 7.3)}[job],
    )
    return lambda: kind(trace, peer.InvariantForceField(cutoff)).eigen()


def mdtraj(folder: Path, *_: str) -> TimedCall:
    """Both sides' RMSF, components, pairwise RMSD, contacts and areas; those on 2 frames."""
    import mdtraj as peer
    import numpy as np
    from scipy.spatial.distance import pdist

    def measured(frames: Any) -> float:
        start = time.perf_counter()
        atoms = frames.atom_slice(frames.topology.select("name CA"))
        rows = atoms.superpose(atoms).xyz.reshape(len(atoms), -1)
        np.linalg.svd(rows - rows.mean(0), full_matrices=False)
        np.corrcoef(rows.T), rows.std(0), pdist(rows), sum(pdist(each) < 0.8 for each in atoms.xyz)
        seconds = time.perf_counter() - start
        areas = timed(lambda: peer.shrake_rupley(frames[:2], 0.28, 256, "residue"))[0]
        return seconds + areas * min(len(frames), 250) / 2

    def both() -> float:
        seconds, simulation = timed(lambda: peer.load(folder / TRAJECTORY, top=folder / STRUCTURE))
        return seconds + measured(ensemble) + measured(simulation)

    ensemble = peer.load(folder / RUN / "ensemble.xtc", top=folder / STRUCTURE)
    return both


def mdanalysis_motion(universe: Any) -> None:
    """RMSF, components and pairwise RMSD, its fastest way: the CA atoms in memory, fitted once."""
    import MDAnalysis
    from MDAnalysis.analysis import align, diffusionmap, pca, rms

    atoms = universe.select_atoms("name CA")
    fitted = MDAnalysis.Merge(atoms).load_new(universe.trajectory.timeseries(atoms, order="fac"))
    align.AlignTraj(fitted, fitted, in_memory=True).run()
    rms.RMSF(fitted.atoms).run()
    pca.PCA(fitted, n_components=10).run()
    diffusionmap.DistanceMatrix(fitted).run()


def mdanalysis(folder: Path, *_: str) -> TimedCall:
    """Those three, of the simulation alone. It has no surface areas."""
    import MDAnalysis

    return lambda: mdanalysis_motion(MDAnalysis.Universe(folder / STRUCTURE, folder / TRAJECTORY))


def pdbfixer(folder: Path, *_: str) -> TimedCall:
    """One frame's hydrogens, System and minimising, for every seed."""
    from pdbfixer import PDBFixer

    fixer = PDBFixer(str(folder / RUN / "topology.pdb"))
    return lambda: N_SEEDS * seconds_to_minimise(fixer.topology, fixer.positions, from_start=True)


def tmscore(folder: Path, *_: str) -> TimedCall:
    """The program, for every frame. It has no lDDT, and reads only a file's first chain."""
    command = ["TMscore", str(folder / "one_chain_frame.pdb"), str(folder / "one_chain_best.pdb")]
    return lambda: (
        N_FRAMES * timed(lambda: subprocess.run(command, capture_output=True, check=True))[0]
    )


def _least_seconds(job: TimedCall) -> float:
    start, times = time.perf_counter(), list[float]()
    while len(times) < _MOST_REPEATS and (
        not times or time.perf_counter() < start + _SECONDS_OF_REPEATS
    ):
        seconds, whole = timed(job)
        times.append(whole if isinstance(whole, float) else seconds)
    return min(times)


def _main(contender: str, *arguments: str) -> None:
    """Print when the job was ready, its seconds, and the peak memory, as a line of JSON."""
    if contender == "command":
        ready, seconds, sys.argv[1:] = time.time(), 0.0, arguments
        try:
            runpy.run_module("eigenfold_plugin", run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise
    else:
        job = globals()[contender](Path(arguments[0]), *arguments[1:])
        ready, seconds = time.time(), _least_seconds(job)
    print(json.dumps([ready, seconds, peak_memory()]))


if __name__ == "__main__":
    _main(*sys.argv[1:])
