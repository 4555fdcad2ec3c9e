"""The front door."""

import dataclasses
import functools
import logging
import numbers
import os
import secrets
from importlib import metadata
from pathlib import Path

import numpy as np

from eigenfold_plugin import plugins, sources
from eigenfold_plugin.ensemble import Ensemble
from eigenfold_plugin.errors import EigenfoldError, InputError
from eigenfold_plugin.generators.request import Request
from eigenfold_plugin.model.library import Library
from eigenfold_plugin.molecule import geometry
from eigenfold_plugin.molecule.topology import Molecule
from eigenfold_plugin.progress import Progress, silent

logger = logging.getLogger(__name__)

MAX_ATOM_POSITIONS = 500_000_000
MAX_TEMPERATURE = 3000.0
_RECORDED_PACKAGES = ("eigenfold-plugin", "numpy", "scipy", "numba", "torch")


def library(weights: str | os.PathLike[str] | None = None, progress: Progress = silent) -> Library:
    """The networks in a folder of weights, or the shipped ones."""
    find = functools.partial(plugins.installed().find, "embedder")
    return Library(None if weights is None else Path(weights), find, progress)


def _check(n_samples: int, seed: int, temperature: float) -> None:
    if not isinstance(n_samples, numbers.Integral) or n_samples < 1:
        raise InputError(f"the number of samples must be a whole number from 1, not {n_samples!r}")
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise InputError(f"the seed must be a whole number from 0, not {seed!r}")
    if not isinstance(temperature, numbers.Real) or not 0 <= temperature <= MAX_TEMPERATURE:
        raise InputError(
            f"the temperature must be 0 to {MAX_TEMPERATURE:.0f} K, not {temperature!r}"
        )


def _superposed(ensemble: Ensemble, molecule: Molecule) -> np.ndarray:
    """The frames, with their CA atoms fitted to the best structure's."""
    frames = np.require(ensemble.positions, np.float32, "W")
    centre = ensemble.topology.tokens.centre
    if ensemble.best is not None:
        fixed = ensemble.best[centre]
    else:
        fixed = frames[0, centre] if molecule.positions is None else molecule.trace
    for frame in frames:
        rotation, shift = geometry.fit(frame[centre], fixed)
        frame[:] = frame @ rotation + shift
    return frames


def generate(
    source: sources.Source,
    n_samples: int = 100,
    *,
    seed: int | None = None,
    generator: str = "eigenfold",
    temperature: float = 300.0,
    spring_law: str | None = None,
    weights: str | os.PathLike[str] | None = None,
    progress: Progress = silent,
) -> Ensemble:
    """Make an all-atom ensemble from a structure or a sequence.

    Args:
        source: A sequence ("A:B" for two chains), the path of a PDB, mmCIF, GRO or FASTA file, a
            Universe or AtomGroup, or an OpenMM Modeller or PDBFile.
        n_samples: The number of frames.
        seed: The same seed gives the same frames. Without one, a fresh one is drawn and recorded.
        generator: "eigenfold", "gnm", "anm", or a plugin's.
        temperature: In K. Thermal motion grows with its square root, and 0 gives none.
        spring_law: A registered law to use in place of the learned springs.
        weights: A folder from `eigenfold train`, whose networks replace the shipped ones.
        progress: Called with a stage's name and the share of it that is done.

    Raises:
        InputError: The source or a setting cannot be used.
    """
    seed = secrets.randbits(32) if seed is None else seed
    _check(n_samples, seed, temperature)
    registry = plugins.installed()
    run = registry.find("generator", generator)
    request = Request(
        n_samples=int(n_samples),
        temperature=float(temperature),
        rng=np.random.default_rng(seed),
        spring_law=None if spring_law is None else registry.find("spring law", spring_law),
        models=library(weights, progress),
        progress=progress,
    )
    molecule = sources.read(source)
    if n_samples > (most := MAX_ATOM_POSITIONS // len(molecule.topology.atoms)):
        raise InputError(
            f"{molecule.name}: the limit for a molecule of this size is {most:,} frames"
        )

    ensemble = run(molecule, request)
    if not isinstance(ensemble, Ensemble) or len(ensemble) != n_samples:
        raise EigenfoldError(
            f"the generator {generator!r} did not return {n_samples} frames as an Ensemble"
        )
    notices = (*molecule.notices, *ensemble.notices)
    for notice in notices:
        logger.warning("%s: %s", molecule.name, notice)
    provenance = {
        "input": {"name": molecule.name, "sequence": ":".join(molecule.topology.sequences)},
        "settings": {
            "generator": generator,
            "n_samples": request.n_samples,
            "temperature": request.temperature,
            "spring_law": spring_law,
        },
        "seed": int(seed),
        "versions": {name: metadata.version(name) for name in _RECORDED_PACKAGES},
        "weights": request.models.versions,
    }
    positions = _superposed(ensemble, molecule)
    return dataclasses.replace(
        ensemble, positions=positions, notices=notices, provenance=provenance
    )
