"""From a network's displacements to finished frames. Outside generators may use this too."""

import functools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from eigenfold_plugin.compiling import in_threads
from eigenfold_plugin.elastic.bending import Bender
from eigenfold_plugin.elastic.network import ElasticNetwork
from eigenfold_plugin.ensemble import Ensemble
from eigenfold_plugin.generators.request import Request
from eigenfold_plugin.molecule import geometry, quality
from eigenfold_plugin.molecule.builder import Builder
from eigenfold_plugin.molecule.residues import CB, OXT
from eigenfold_plugin.molecule.topology import Molecule

_DRAWS_AT_ONCE = 32
_NOTABLE_MOVE = 0.3


def collect(jobs: Iterable[Callable[[], np.ndarray]], n_atoms: int, request: Request) -> np.ndarray:
    """Run one job for each frame, on all cores."""
    frames = np.empty((request.n_samples, n_atoms, 3), np.float32)
    for index, frame in zip(range(len(frames)), in_threads(jobs), strict=True):
        frames[index] = frame
        request.progress("Building frames", (index + 1) / len(frames))
    return frames


def thermal_displacements(network: ElasticNetwork, request: Request) -> Iterator[np.ndarray]:
    """The request's draws from a network's Boltzmann law."""
    for start in range(0, request.n_samples, _DRAWS_AT_ONCE):
        count = min(_DRAWS_AT_ONCE, request.n_samples - start)
        yield from network.displacements(count, request.temperature, request.rng)


def _repaired(
    molecule: Molecule, builder: Builder, request: Request
) -> tuple[np.ndarray, list[str]]:
    """The input with all its atoms and sound geometry, and what that took."""
    topology, given, notices = molecule.topology, molecule.coordinates(), []
    if n_missing := np.isnan(given[:, 0]).sum():
        notices.append(f"Built {n_missing:,} missing heavy atom(s).")
    if len(mirrored := np.flatnonzero(quality.inverted(topology, given))):
        slots = topology.to_slots(given)
        slots[mirrored, CB:OXT] = np.nan
        given = topology.from_slots(slots)
        first = topology.label(mirrored[0])
        notices.append(f"Rebuilt {len(mirrored)} D-residue(s) as L, the first being {first}.")
    repaired = builder.relax(builder.fill(given), given, request.rng)
    if (moved := np.sqrt(np.nanmean(geometry.distance(repaired, given) ** 2))) > _NOTABLE_MOVE:
        notices.append(f"Moved the input's atoms by {moved:.1f} Å RMS to make its geometry sound.")
    return repaired, notices


def displaced_ensemble(
    molecule: Molecule,
    network: ElasticNetwork,
    displacements: Iterable[np.ndarray],
    request: Request,
) -> Ensemble:
    """One all-atom frame for each displacement, (tokens, 3) in Å, of a structure's network."""
    request.progress("Building frames", 0)
    topology = molecule.topology
    builder = Builder(topology, request.models.guide)
    reference, notices = _repaired(molecule, builder, request)
    bend = Bender(topology, reference[topology.tokens.centre], network)
    dihedrals = builder.stereochemistry.dihedrals(reference)

    def frame(displacement: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not displacement.any():
            return reference
        trace = bend(displacement)
        anchored = molecule.with_trace(trace).coordinates()
        return builder.relax(builder.carry(reference, trace), anchored, rng, dihedrals)

    jobs = (functools.partial(frame, each, *request.rng.spawn(1)) for each in displacements)
    positions = collect(jobs, len(reference), request)
    return Ensemble(topology=topology, positions=positions, best=reference, notices=tuple(notices))
