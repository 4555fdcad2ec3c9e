"""Finding a molecule's normal modes, and animating and writing them."""

from __future__ import annotations

import dataclasses
import functools
import logging
import numbers
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin._runtime.safe_writing import write_new
from eigenfold_plugin._runtime.signatures import parameters_of
from eigenfold_plugin.elastic import spring_models
from eigenfold_plugin.elastic.eigensolvers import lowest_modes, most_modes
from eigenfold_plugin.elastic.network import BOLTZMANN, ElasticNetwork
from eigenfold_plugin.ensemble.ensemble import Ensemble
from eigenfold_plugin.io.structures import check_file
from eigenfold_plugin.modes.nmd import nmd_text, read_nmd
from eigenfold_plugin.modes.observables import ModeObservables
from eigenfold_plugin.molecule import geometry
from eigenfold_plugin.molecule.alignment import shared_atoms
from eigenfold_plugin.molecule.topology import Molecule
from eigenfold_plugin.nn.library import Library
from eigenfold_plugin.prepare import sources
from eigenfold_plugin.prepare.structure import from_records
from eigenfold_plugin.prepare.structure_input import FilePath, Source

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

_UNIT_SPRINGS = ("anm", "gnm", "chain")


class NormalModes(ModeObservables):
    """The softest non-zero modes of a molecule's elastic network: k modes of n nodes.

    The nodes are its tokens: each CA atom, each nucleotide, and each atom of a ligand.

    Attributes
    ----------
    molecule : Molecule
        The structure.
    model : str
        The name of the spring model.
    eigenvalues : ndarray, shape (k,)
        Softest first: for unit springs, or in kT/Å² at 300 K if `is_calibrated`.
    eigenvectors : ndarray, shape (3n, k), or (n, k) for a Gaussian network
        Unit columns.
    n_zero : int or None
        How many zero modes the network has.
    is_calibrated : bool
        Whether the springs have real units, so that `rmsf` is in Å.
    network : ElasticNetwork or None
        The springs, unless the modes came from a file.
    notices : tuple of str
        What was dropped or converted, and any parts that springs do not hold.

    Examples
    --------
    >>> modes = ef.normal_modes("examples/ubiquitin.pdb", n_modes=5)
    >>> modes.shapes.shape, modes.n_zero
    ((5, 76, 3), 6)
    """

    def _check_directed(self, job: str) -> None:
        if not self.is_directed:
            raise InputError(
                f"{job} needs directions, which {self.model} modes lack; use anm or learned"
            )

    def overlap(self, other: Source) -> np.ndarray:
        """Measure how far each mode points towards a second structure.

        Residues are matched by sequence alignment, and the structures are superposed on them.

        Parameters
        ----------
        other
            Any structure that `read` takes.

        Returns
        -------
        ndarray, shape (k,)
            Each mode's absolute cosine with the change, from 0 to 1.

        Examples
        --------
        >>> modes = ef.normal_modes("examples/ubiquitin.pdb", n_modes=5)
        >>> moved = modes.molecule.with_trace(modes.molecule.trace + modes.shapes[2])
        >>> int(modes.overlap(moved).argmax())
        2
        """
        self._check_directed("an overlap")
        ours, theirs = self.molecule.with_trace(self.molecule.trace), sources.read(other)
        atoms = shared_atoms(ours, theirs)
        start = ours.coordinates()[atoms[0]]
        change = (geometry.superpose(theirs.coordinates()[atoms[1]], start) - start).ravel()
        if np.abs(change).max() < 1e-3:
            raise InputError(
                f"{theirs.name} is the same structure, so there is no change to follow"
            )
        shapes = self.shapes[:, ours.topology.atoms.token[atoms[0]]].reshape(len(self), -1)
        return np.abs(geometry.unit(shapes) @ geometry.unit(change))

    def animate(self, mode: int = 0, n_frames: int = 20, rmsd: float = 2.0) -> Ensemble:
        """Make one whole swing along a mode, as all-atom frames with valid geometry.

        Parameters
        ----------
        mode : int
            From 0, the softest.
        n_frames : int
            The frames in one period.
        rmsd : float
            How far the swing reaches each way, in Å; at most 20.

        Returns
        -------
        Ensemble
            Of kind "path".

        Examples
        --------
        >>> modes = ef.normal_modes("examples/ubiquitin.pdb", n_modes=5)
        >>> modes.animate(0, n_frames=4, rmsd=1.0).positions.shape
        (4, 602, 3)
        """
        from eigenfold_plugin.generators import sampling
        from eigenfold_plugin.generators.frames import displaced_ensemble
        from eigenfold_plugin.generators.settings import Settings

        self._check_directed("an animation")
        if not isinstance(rmsd, numbers.Real) or not 0 < rmsd <= 20:
            raise InputError(
                f"the RMSD of an animation must be above 0 and at most 20 Å, not {rmsd!r}"
            )
        furthest, request = (
            self._shape(mode) * rmsd * np.sqrt(len(self.rmsf)),
            sampling.make_request(Settings(n_samples=n_frames, seed=0, temperature=0)),
        )
        sampling.check_size(self.molecule, n_frames)
        moves = (np.sin(2 * np.pi * step / n_frames) * furthest for step in range(n_frames))
        frames = displaced_ensemble(
            self.molecule, self.network or spring_models.anm(self.molecule), moves, request
        )
        description = f"one swing along a mode of the {self.model} network"
        return dataclasses.replace(frames, kind="path", description=description)

    def write_nmd(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write the modes for ProDy, or for VMD's Normal Mode Wizard.

        Parameters
        ----------
        path : path
            The .nmd file.
        overwrite : bool
            Whether to replace a file that is there.

        Examples
        --------
        >>> modes = ef.normal_modes("examples/ubiquitin.pdb", n_modes=5)
        >>> modes.write_nmd("ubiquitin.nmd")
        """
        self._check_directed("an NMD file")
        content = nmd_text(self.molecule, self.eigenvalues, self.eigenvectors)
        write_new(Path(path), content.encode(), overwrite=overwrite)

    def write(self, folder: FilePath, *, overwrite: bool = False) -> None:
        """Write the modes, their tables and the report modes.html, or nothing.

        Parameters
        ----------
        folder : path
            It is made if need be, and other files in it are left alone.
        overwrite : bool
            Whether to replace the files that an earlier modes.json lists.

        Examples
        --------
        >>> modes = ef.normal_modes("examples/ubiquitin.pdb", n_modes=5)
        >>> modes.write("modes")
        """
        from eigenfold_plugin.modes.modes_report import write_modes

        write_modes(self, Path(folder), overwrite=overwrite)

    def plot(self) -> Figure:
        """Plot the fluctuations, the softest modes, and maps of correlation and response.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> modes = ef.normal_modes("examples/ubiquitin.pdb", n_modes=5)
        >>> modes.plot().savefig("modes.png")
        """
        from eigenfold_plugin.modes.modes_report import figure

        return figure(self)

    def _repr_html_(self) -> str:
        from eigenfold_plugin.modes.modes_report import summary

        return summary(self)


def _network(
    molecule: Molecule, model: str, cutoff: float | None, weights: FilePath | None
) -> ElasticNetwork:
    known = {**spring_models.BUILT_IN, "chain": spring_models.chain}
    if model not in known:  # Plugins are slow to load, and none can take a built-in's name.
        from eigenfold_plugin.generators import registry

        known = registry.installed().of("spring law") | known
    if model not in known:
        raise InputError(f"no network is named {model!r} (there are: {', '.join(known)})")
    springs = spring_models.with_models(known[model], models := Library(weights))
    if cutoff is not None:
        if "cutoff" not in parameters_of(springs):
            raise InputError(f"the {model} network has no cutoff")
        if not isinstance(cutoff, numbers.Real) or not 0 < cutoff < np.inf:
            raise InputError(f"the cutoff must be a length above 0, not {cutoff!r}")
        springs = functools.partial(springs, cutoff=cutoff)
    network = springs(molecule)
    models.check_used()
    return network


def _notices(
    molecule: Molecule, network: ElasticNetwork, n_zero: int, loose: np.ndarray
) -> Iterator[str]:
    topology, pieces = molecule.topology, network.pieces
    if pieces.max():
        firsts = np.delete(np.unique(pieces, return_index=True)[1], np.bincount(pieces).argmax())
        yield (
            f"The network is in {pieces.max() + 1:,} pieces and has {n_zero:,} zero modes. Those "
            f"beside the largest start at {topology.labels(firsts)}."
        )
    if len(loose):
        yield f"Too few springs hold {topology.labels(loose)}, so there are {n_zero:,} zero modes."


def find_modes(
    molecule: Molecule,
    model: str,
    n_modes: int | None,
    cutoff: float | None,
    weights: FilePath | None,
    *,
    once: bool = False,
) -> NormalModes:
    """`normal_modes` of a molecule. A command solves only `once`, as `lowest_modes` means it."""
    network = _network(molecule, model, cutoff, weights)
    if not len(network.pairs):
        raise InputError(f"{molecule.name}: no two nodes are within the cutoff")
    size = network.n_coordinates
    if min(n_modes or size, size) > most_modes(size):
        raise InputError(f"{molecule.name}: the limit at this size is {most_modes(size):,} modes")
    found = lowest_modes(network, n_modes, once=once and model in _UNIT_SPRINGS)
    notices = (*molecule.notices, *_notices(molecule, network, found.n_zero, found.loose))
    for notice in notices:
        logger.warning("%s: %s", molecule.name, notice)
    # A calibrated Gaussian mode stands for three, one along each axis.
    unit = BOLTZMANN * 300 * (3 if network.positions is None else 1)
    return NormalModes(
        molecule=molecule,
        model=model,
        eigenvalues=found.eigenvalues / (network.stiffness[0] if model in _UNIT_SPRINGS else unit),
        eigenvectors=found.eigenvectors,
        n_zero=found.n_zero,
        is_calibrated=model not in _UNIT_SPRINGS,
        network=network,
        notices=notices,
    )


def normal_modes(
    source: Source,
    model: str = "anm",
    n_modes: int | None = 20,
    cutoff: float | None = None,
    *,
    weights: FilePath | None = None,
) -> NormalModes:
    """Find the softest modes of a structure's elastic network. No atom or loop is built.

    Parameters
    ----------
    source
        Anything that `generate` takes, or an ensemble for its best structure. Only the "chain"
        model can do with a sequence.
    model : str
        The spring model: "anm", "gnm", "learned", "chain", or a plugin's.
    n_modes : int or None
        How many non-zero modes; None for all.
    cutoff : float, optional
        In Å: by default 15 for the ANM and 7.3 for the GNM.
    weights : path, optional
        A folder from `eigenfold train`, for the learned springs.

    Returns
    -------
    NormalModes

    Raises
    ------
    InputError
        The source cannot be used, or an option does not suit the model.

    Examples
    --------
    >>> modes = ef.normal_modes("examples/ubiquitin.pdb", "gnm", n_modes=10)
    >>> modes.eigenvectors.shape
    (76, 10)
    """
    if n_modes is not None and (not isinstance(n_modes, numbers.Integral) or n_modes < 1):
        raise InputError(f"the number of modes must be a whole number from 1, not {n_modes!r}")
    return find_modes(sources.read(source), model, n_modes, cutoff, weights)


def load_modes(path: FilePath) -> NormalModes:
    """Read an NMD file, such as ProDy writes.

    Parameters
    ----------
    path : path
        Of modes that move all atoms, the parts on the nodes (CA atoms in a protein) are kept.

    Returns
    -------
    NormalModes
        Softest first, with eigenvalues from the file's scales.

    Examples
    --------
    >>> ef.normal_modes("examples/ubiquitin.pdb", n_modes=3).write_nmd("three.nmd")
    >>> len(ef.load_modes("three.nmd"))
    3
    """
    check_file(path := Path(path).expanduser(), (".nmd",))
    records, eigenvalues, vectors = read_nmd(path)
    molecule = dataclasses.replace(from_records(records, str(path)), inputs=(path.absolute(),))
    rows = molecule.origin[molecule.topology.tokens.centre]
    vectors = vectors.reshape(len(records), -1, len(eigenvalues))[rows].reshape(
        -1, len(eigenvalues)
    )
    lengths = np.maximum(np.linalg.norm(vectors, axis=0), 1e-12)
    order = np.argsort(eigenvalues := eigenvalues / lengths**2, kind="stable")
    return NormalModes(
        molecule=molecule,
        model="NMD",
        eigenvalues=eigenvalues[order],
        eigenvectors=(vectors / lengths)[:, order],
        notices=molecule.notices,
    )
