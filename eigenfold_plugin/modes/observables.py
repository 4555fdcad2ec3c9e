"""A set of normal modes, and the fluctuations, correlations and hinges that follow from it."""

from __future__ import annotations

import dataclasses
import numbers
from functools import cached_property

import numpy as np

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin.elastic.network import ElasticNetwork
from eigenfold_plugin.molecule.covariance import node_covariance, to_correlations
from eigenfold_plugin.molecule.topology import Molecule

MAX_MAP_NODES = 10_000
_SHORTEST_DOMAIN = 4


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ModeObservables:
    """What follows from the eigenvectors alone. `NormalModes` describes the attributes."""

    molecule: Molecule
    model: str
    eigenvalues: np.ndarray
    eigenvectors: np.ndarray
    n_zero: int | None = None
    is_calibrated: bool = False
    network: ElasticNetwork | None = None
    notices: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.eigenvalues)

    def __repr__(self) -> str:
        return (
            f"<NormalModes: {len(self)} of the {self.model} network, {self.molecule.topology.size}>"
        )

    @property
    def shapes(self) -> np.ndarray:
        """Each mode's move of each node, (k, n, 3), or (k, n, 1) for a Gaussian network."""
        return self.eigenvectors.T.reshape(len(self), len(self.molecule.topology.tokens), -1)

    @property
    def is_directed(self) -> bool:
        """Whether the modes have directions in space."""
        return self.shapes.shape[2] == 3

    @property
    def deviations(self) -> np.ndarray:
        """`shapes`, each as long as the deviation along its mode."""
        return self.shapes / np.sqrt(self.eigenvalues)[:, None, None]

    @cached_property
    def rmsf(self) -> np.ndarray:
        """Each node's fluctuation in these modes, √Σ v²/λ: in Å at 300 K if `is_calibrated`."""
        return np.sqrt((self.deviations**2).sum((0, 2)))

    @property
    def b_factors(self) -> np.ndarray:
        """8π²/3 times the square of `rmsf`."""
        return 8 * np.pi**2 / 3 * self.rmsf**2

    @property
    def collectivity(self) -> np.ndarray:
        """The share of the nodes that each mode moves (Brüschweiler, 1995), (k,)."""
        shares = (self.shapes**2).sum(2)
        shares /= shares.sum(1, keepdims=True)
        return np.prod(shares**-shares, 1) / shares.shape[1]

    def _rows_for_a_map(self) -> np.ndarray:
        if len(self.rmsf) > MAX_MAP_NODES:
            raise InputError(f"the limit for a map of all pairs is {MAX_MAP_NODES:,} nodes")
        return self.deviations

    @cached_property
    def cross_correlations(self) -> np.ndarray:
        """How far each two nodes move the same way, from -1 to 1, (n, n)."""
        return to_correlations(node_covariance(self._rows_for_a_map(), len(self.rmsf)))

    @cached_property
    def perturbation_response(self) -> np.ndarray:
        """The square move of node j under a force on node i, over that of i itself, (n, n).

        Means of its rows tell which nodes move others, and of its columns which are moved.
        """
        axes = np.ascontiguousarray(self._rows_for_a_map().transpose(2, 1, 0))
        response = np.add.reduce([sum((a @ b.T) ** 2 for b in axes) for a in axes])
        return response / np.maximum(response.diagonal(), 1e-300)[:, None]

    def _shape(self, mode: int) -> np.ndarray:
        if not isinstance(mode, numbers.Integral) or not 0 <= mode < len(self):
            raise InputError(f"there are {len(self)} modes, so that one is not among them")
        return self.shapes[mode]

    def hinges(self, mode: int = 0) -> np.ndarray:
        """Find where a chain passes between parts that one mode moves in opposite directions.

        A directed mode is read along its main axis. Parts of under four residues do not count.

        Parameters
        ----------
        mode : int
            From 0, the softest.

        Returns
        -------
        ndarray of int
            The hinges' nodes, which `molecule.topology.labels` names.

        Examples
        --------
        >>> ef.normal_modes("MKELAEWLKK", "chain").hinges(0).tolist() in ([4], [5])
        True
        """
        shape, topology = self._shape(mode), self.molecule.topology
        nodes, piece = np.flatnonzero(topology.is_protein), topology.protein.tokens.piece
        along = (shape @ np.linalg.svd(shape, full_matrices=False)[2][0])[nodes]
        starts = np.flatnonzero(np.diff(np.sign(along) + 3 * piece, prepend=-9))
        ends = np.append(starts[1:], len(piece))
        starts, ends = (each[ends - starts >= _SHORTEST_DOMAIN] for each in (starts, ends))
        turns = (along[starts[1:]] * along[starts[:-1]] < 0) & (np.diff(piece[starts]) == 0)
        between = zip(ends[:-1][turns] - 1, starts[1:][turns] + 1, strict=True)
        return nodes[[low + np.abs(along[low:high]).argmin() for low, high in between]]
