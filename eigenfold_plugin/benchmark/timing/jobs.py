"""The jobs in the table of timings, and the files that they read."""

import dataclasses
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin.benchmark.setting import Setting
from eigenfold_plugin.benchmark.timing.contenders import (
    CURVE,
    DEPOSITED,
    N_FRAMES,
    N_SEEDS,
    N_SOLVATED,
    OTHER_STATE,
    RUN,
    SEQUENCE,
    STRUCTURE,
    TRAJECTORY,
)
from eigenfold_plugin.benchmark.timing.scattering_speed import Q
from eigenfold_plugin.benchmark.timing.sizes import repeated
from eigenfold_plugin.ensemble.ensemble import Ensemble
from eigenfold_plugin.experiment.scattering import saxs
from eigenfold_plugin.folding.limits import MAX_RESIDUES
from eigenfold_plugin.io.writing import structure_text
from eigenfold_plugin.molecule.topology import Molecule
from eigenfold_plugin.prepare import sources
from eigenfold_plugin.seeds.ligands.parameterising import has_toolkit

_MD_FRAMES, _N_EXPLORED = 500, 10
_OUT = "-o out --overwrite"
_SAMPLE = f"-n {N_FRAMES} --seed 0 {_OUT} --device {{device}}"


def _is_short(molecule: Molecule) -> bool:
    return len(molecule.protein.trace) <= MAX_RESIDUES


def _is_in_membrane(molecule: Molecule) -> bool:
    return len(molecule.topology.environment.membrane) > 0


def _is_soluble(molecule: Molecule) -> bool:
    return not (_is_in_membrane(molecule) or len(molecule.topology.environment.lipids))


def _has_organic_ligand(molecule: Molecule) -> bool:
    topology = molecule.topology
    is_ligand = topology.residues.kind[topology.atoms.residue] == "ligand"
    return bool((topology.atoms.element[is_ligand] == "C").any())


def _suits_ligand_seeds(molecule: Molecule) -> bool:
    return _has_organic_ligand(molecule) and _is_soluble(molecule) and has_toolkit()


def _suits_bilayer_seeds(molecule: Molecule) -> bool:
    return _is_in_membrane(molecule) and (not _has_organic_ligand(molecule) or has_toolkit())


class TimedJob(NamedTuple):
    """A row's `title`, our `command` if there is one, its `peers`, and the inputs that it suits."""

    title: str
    command: str | None
    peers: tuple[str, ...] = ()
    suits: Callable[[Molecule], bool] = lambda _: True


JOBS = {
    "structure": TimedJob(
        f"{N_FRAMES} frames from a structure", f"sample {STRUCTURE} {_SAMPLE}", ("prody",)
    ),
    "sequence": TimedJob(
        f"{N_FRAMES} frames from a sequence", f"sample {SEQUENCE} {_SAMPLE}", ("paper",), _is_short
    ),
    "explore": TimedJob(f"{N_FRAMES} explored frames", f"sample {STRUCTURE} -g explore {_SAMPLE}"),
    "transition": TimedJob("A path of 20 frames", f"transition {STRUCTURE} {OTHER_STATE} {_OUT}"),
    "coil": TimedJob(f"{N_FRAMES} coils", f"sample {SEQUENCE} -g coil {_SAMPLE}", (), _is_short),
    "anm": TimedJob("20 ANM modes", f"modes {STRUCTURE}", ("prody", "springcraft")),
    "gnm": TimedJob("20 GNM modes", f"modes {STRUCTURE} -m gnm", ("prody", "springcraft")),
    "compare": TimedJob(
        f"Compare with {_MD_FRAMES} frames",
        f"compare {RUN} --md {STRUCTURE} {TRAJECTORY}",
        ("mdtraj", "MDAnalysis"),
    ),
    "score": TimedJob(
        f"Score {N_FRAMES} frames", f"score {RUN} -r {STRUCTURE} --no-elbo", ("TMscore",)
    ),
    "saxs": TimedJob(f"SAXS of {N_FRAMES} frames", None, ("pyausaxs",)),
    "reweight": TimedJob("Reweighting by SAXS", f"reweight {RUN} --saxs {CURVE} {_OUT}"),
    "seeds": TimedJob(
        f"{N_SEEDS} seeds", f"seeds {RUN} -n {N_SEEDS} {_OUT}", ("pdbfixer",), _is_soluble
    ),
    "export": TimedJob(
        f"{N_SOLVATED} seeds in water, for GROMACS and Amber",
        f"seeds {RUN} -n {N_SOLVATED} --format gromacs amber {_OUT}",
        suits=_is_soluble,
    ),
    "ligand": TimedJob(
        f"{N_SEEDS} seeds with ligands",
        f"seeds {DEPOSITED} -n {N_SEEDS} {_OUT}",
        suits=_suits_ligand_seeds,
    ),
    "membrane": TimedJob(
        f"{N_SOLVATED} seeds in a bilayer",
        f"seeds {DEPOSITED} -n {N_SOLVATED} --membrane POPC {_OUT}",
        suits=_suits_bilayer_seeds,
    ),
}


def _write_as_one_chain(ensemble: Ensemble, folder: Path) -> None:
    """A frame and the best structure, for the TMscore program, which reads only one chain."""
    n = len((topology := ensemble.topology).residues)
    residues = dataclasses.replace(topology.residues, chain=np.full(n, "A"), piece=np.zeros(n, int))
    joined, b_factors = dataclasses.replace(topology, residues=residues), np.zeros(n)
    best = sources.best_of(ensemble, "").coordinates()
    for name, frame in ("frame", ensemble.positions[0]), ("best", best):
        text = structure_text(joined, frame[None], b_factors, as_pdb=True)
        (folder / f"one_chain_{name}.pdb").write_text(text)


def _write_other_state(protein: Molecule, folder: Path, setting: Setting) -> None:
    """The most open of a few explored frames."""
    explored = setting.generate(
        protein, _N_EXPLORED, generator="explore", options={"moves": "domains"}
    )
    furthest = explored.positions[[explored.traces.var(1).sum(1).argmax()]]
    b_factors = np.zeros(len(explored.topology.tokens))
    text = structure_text(explored.topology, furthest, b_factors, as_pdb=False)
    (folder / OTHER_STATE).write_text(text)


def write_inputs(molecule: Molecule, folder: Path, setting: Setting, jobs: Collection[str]) -> None:
    """Write what the `jobs` read. Only seeds with ligands or lipids take more than the protein."""
    ensemble = setting.generate(molecule.protein, N_FRAMES)
    ensemble.write(folder / RUN)
    if not (folder / STRUCTURE).exists():
        raise InputError(f"{molecule.name} does not fit a PDB file's columns, which the peers need")
    (folder / SEQUENCE).write_text("".join(ensemble.topology.sequences))
    if "compare" in jobs:
        repeated(ensemble, folder / TRAJECTORY, _MD_FRAMES, "all")
    if "score" in jobs:
        _write_as_one_chain(ensemble, folder)
    if "transition" in jobs:
        _write_other_state(molecule.protein, folder, setting)
    if "saxs" in jobs or "reweight" in jobs:
        intensity = saxs(ensemble[:_N_EXPLORED], Q[1:]).mean(0)
        np.savetxt(folder / CURVE, np.column_stack([Q[1:], intensity, 0.01 * intensity]))
    if "ligand" in jobs or "membrane" in jobs:
        setting.generate(molecule, N_FRAMES).write(folder / DEPOSITED)
