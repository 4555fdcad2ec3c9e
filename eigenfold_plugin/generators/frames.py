"""From a network's displacements to finished frames. Outside generators may use this too."""

import functools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from eigenfold_plugin._runtime.kernels import in_threads, one_blas_thread
from eigenfold_plugin.build.builder import Builder
from eigenfold_plugin.build.minimiser import Terms
from eigenfold_plugin.build.placing import atom_placer, rotamer_jumps
from eigenfold_plugin.elastic.bending import Bender
from eigenfold_plugin.elastic.network import ElasticNetwork
from eigenfold_plugin.ensemble.ensemble import Ensemble
from eigenfold_plugin.generators.request import Request
from eigenfold_plugin.molecule import geometry, quality
from eigenfold_plugin.molecule.residues import CB, OXT
from eigenfold_plugin.molecule.topology import Molecule

_DRAWS_AT_ONCE = 32
_NOTABLE_MOVE = 0.3
# Valid frames keep this much of a draw, as measured on the validation chains.
_KEPT_SHARE = 0.92
# At this temperature, the share of side chains that try no other rotamer, and the deviation in
# radians of each rotatable bond about its well.
_ROOM_TEMPERATURE, _STAYING, _LIBRATION = 300.0, 0.1, 0.3


@one_blas_thread()
def collect(jobs: Iterable[Callable[[], np.ndarray]], n_atoms: int, request: Request) -> np.ndarray:
    """Run one job for each frame, on all cores."""
    frames = np.empty((request.n_samples, n_atoms, 3), np.float32)
    for index, frame in zip(range(len(frames)), in_threads(jobs), strict=True):
        frames[index] = frame
        request.progress("Building frames", (index + 1) / len(frames))
    return frames


def thermal_displacements(
    network: ElasticNetwork, count: int, request: Request
) -> Iterator[np.ndarray]:
    """Draws from a network's Boltzmann distribution at the request's temperature."""
    for start in range(0, count, _DRAWS_AT_ONCE):
        batch = min(_DRAWS_AT_ONCE, count - start)
        draws = network.displacements(batch, request.temperature, request.rng, balanced=True)
        yield from draws / _KEPT_SHARE


def make_builder(molecule: Molecule, request: Request) -> Builder:
    """The builder of a molecule's frames, with the atom builder that the user chose."""
    place = atom_placer(request.models, request.atom_builder)
    return Builder(molecule.topology, place, molecule.positions)


def repair(molecule: Molecule, builder: Builder, request: Request) -> tuple[np.ndarray, list[str]]:
    """A structure with all its atoms and valid geometry, (atoms, 3), and notices of changes."""
    topology, given, notices = molecule.topology, molecule.coordinates(), []
    if n_missing := np.isnan(given[:, 0]).sum():
        notices.append(f"Built {n_missing:,} missing heavy atom(s).")
    mirrored = np.flatnonzero(topology.is_protein)[quality.find_inverted(topology, given)]
    if len(mirrored):
        is_side_chain = (topology.slot >= CB) & (topology.slot < OXT)
        given = np.where(
            (is_side_chain & np.isin(topology.atoms.token, mirrored))[:, None], np.nan, given
        )
        notices.append(f"Rebuilt {topology.labels(mirrored)} with the chirality that its name has.")
    repaired = builder.relax(builder.fill(given, request.rng), given, request.rng)
    if (moved := np.sqrt(np.nanmean(geometry.distance(repaired, given) ** 2))) > _NOTABLE_MOVE:
        notices.append(f"Moved the input's atoms by {moved:.1f} Å RMS to make its geometry valid.")
    return repaired, notices


class SideChainMotion:
    """Thermal jumps between rotamers, and libration about them, for one structure (atoms, 3)."""

    def __init__(self, builder: Builder, reference: np.ndarray, request: Request) -> None:
        self.dihedrals = builder.stereochemistry.dihedrals(reference)
        self._is_rotatable = builder.stereochemistry.is_rotatable
        self._warmth = request.temperature / _ROOM_TEMPERATURE
        self._rotamers = (
            rotamer_jumps(request.models, builder.topology, reference) if self._warmth else None
        )

    def shake(
        self, start: np.ndarray, rng: np.random.Generator, dihedrals: Terms | None = None
    ) -> tuple[np.ndarray, Terms]:
        """Atoms after the jumps, and restraints to relax them under: by default the structure's."""
        dihedrals, turns = dihedrals or self.dihedrals, self._is_rotatable
        if not self._rotamers:
            return start, dihedrals
        start, moved = self._rotamers.jump(start, 1 - _STAYING**self._warmth, rng)
        angles, anew = dihedrals.targets.copy(), turns & moved[dihedrals.atoms[:, 3]]
        angles[anew] = geometry.dihedral(start[dihedrals.atoms[anew]])
        angles[turns] += rng.normal(0, _LIBRATION * min(self._warmth, 2) ** 0.5, turns.sum())
        return start, dihedrals.aimed_at(angles)


class Basin:
    """Frames about one valid structure, (atoms, 3), whose springs are `network`."""

    def __init__(
        self, builder: Builder, reference: np.ndarray, network: ElasticNetwork, request: Request
    ) -> None:
        self._builder, self._reference = builder, reference
        self._bend = Bender(builder.topology, reference[builder.topology.tokens.centre], network)
        self._side_chains = SideChainMotion(builder, reference, request)

    def pose(
        self, displacement: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, Terms]:
        """The bent trace, the atoms on it before relaxing, and their dihedral restraints."""
        if not displacement.any():
            trace = self._reference[self._builder.topology.tokens.centre]
            return trace, self._reference, self._side_chains.dihedrals
        trace = self._bend(displacement)
        return trace, *self._side_chains.shake(self._builder.carry(self._reference, trace), rng)

    def frame(self, displacement: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The atoms after a displacement of the tokens, (tokens, 3) in Å."""
        if not displacement.any():
            return self._reference
        trace, start, dihedrals = self.pose(displacement, rng)
        return self._builder.relax(start, self._builder.topology.on_centres(trace), rng, dihedrals)


def displaced_ensemble(
    molecule: Molecule,
    network: ElasticNetwork,
    displacements: Iterable[np.ndarray],
    request: Request,
) -> Ensemble:
    """Bend a structure along displacements of its elastic network, and give each frame its atoms.

    Domains turn about their hinges instead of stretching, and side chains move as they do at the
    request's temperature.

    Parameters
    ----------
    molecule : Molecule
        A structure.
    network : ElasticNetwork
        Its springs, with a node for each token.
    displacements : iterable of ndarray, shape (tokens, 3)
        In Å; one for each of `request.n_samples` frames.
    request : Request
        As the generator was given it.

    Returns
    -------
    Ensemble
        Of kind "thermal", with the repaired input as its `best`.

    Examples
    --------
    >>> def cold(molecule, request):
    ...     network = request.springs(molecule)
    ...     moves = network.displacements(request.n_samples, 100, request.rng)
    ...     return ef.displaced_ensemble(molecule, network, moves, request)
    """
    request.progress("Building frames", 0)
    topology, builder = molecule.topology, make_builder(molecule, request)
    reference, notices = repair(molecule, builder, request)
    basin = Basin(builder, reference, network, request)
    jobs = (functools.partial(basin.frame, each, *request.rng.spawn(1)) for each in displacements)
    positions = collect(jobs, len(reference), request)
    return Ensemble(topology=topology, positions=positions, best=reference, notices=tuple(notices))
