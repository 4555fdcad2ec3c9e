"""The one network type: a GNM, an ANM, the learned model and the harmonic prior are all this."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from eigenfold_plugin.molecule import geometry
from eigenfold_plugin.molecule.topology import connected_parts

BOLTZMANN = 0.0019872  # kcal/mol/K
_N_BALANCED = 32


class _Rows(NamedTuple):
    """Rows of a Jacobian that have equally many entries: their `columns` and `values`, (m, k)."""

    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def cartesian(cls, nodes: np.ndarray, gradients: np.ndarray) -> _Rows:
        shape = -1, 3 * nodes.shape[1]
        return cls((3 * nodes[..., None] + np.arange(3)).reshape(shape), gradients.reshape(shape))

    def to_sparse(self, n_columns: int) -> scipy.sparse.csr_array:
        count, width = self.columns.shape
        entries = self.values.ravel(), self.columns.ravel(), np.arange(count + 1) * width
        return scipy.sparse.csr_array(entries, (count, n_columns))


def factorise(matrix: scipy.sparse.sparray) -> scipy.sparse.linalg.SuperLU:
    """The sparse factor of a symmetric matrix, with its pivots on the diagonal."""
    return scipy.sparse.linalg.splu(
        matrix.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True}
    )


def _distance_rows(positions: np.ndarray, pairs: np.ndarray) -> _Rows:
    along = geometry.unit(positions[pairs[:, 1]] - positions[pairs[:, 0]])
    return _Rows.cartesian(pairs, np.stack([-along, along], 1))


def _dihedral_rows(positions: np.ndarray, quadruples: np.ndarray) -> _Rows:
    first, middle, last = np.diff(positions[quadruples], axis=1).swapaxes(0, 1)
    length = np.linalg.norm(middle, axis=1, keepdims=True)

    def end(normal: np.ndarray) -> np.ndarray:
        return normal * length / np.maximum((normal**2).sum(1, keepdims=True), 1e-3)

    on_a, on_d = -end(np.cross(first, middle)), end(np.cross(middle, last))
    lever = on_a * (first * middle).sum(1)[:, None] - on_d * (last * middle).sum(1)[:, None]
    lever /= np.maximum(length**2, 1e-3)
    return _Rows.cartesian(quadruples, np.stack([on_a, -on_a - lever, lever - on_d, on_d], 1))


def distance_jacobian(positions: np.ndarray, pairs: np.ndarray) -> scipy.sparse.csr_array:
    """How each pair's distance changes with the flattened positions, (m, 3n)."""
    return _distance_rows(positions, pairs).to_sparse(positions.size)


def dihedral_jacobian(positions: np.ndarray, quadruples: np.ndarray) -> scipy.sparse.csr_array:
    """How each dihedral changes with the flattened positions, (m, 3n)."""
    return _dihedral_rows(positions, quadruples).to_sparse(positions.size)


def _make_orthogonal(noise: np.ndarray, basis: np.ndarray) -> None:
    """Make the rows of Gaussian `noise` orthogonal within the span of the rows of `basis`.

    Each keeps its length there and gets a uniformly random direction, so each stays Gaussian.
    """
    directions, triangle = np.linalg.qr((along := noise @ basis.T).T)
    lengths = np.sign(triangle.diagonal()) * np.linalg.norm(along, axis=1)
    noise += (directions.T * lengths[:, None] - along) @ basis


@dataclass(frozen=True, kw_only=True, eq=False)
class ElasticNetwork:
    """Springs between nodes, with the energy E = ½ Σ k Δ².

    Without `positions` the network is Gaussian: Δ is the change in the vector between two nodes,
    and x, y and z move alike. With them it is anisotropic: Δ is the change in their distance, and
    dihedral angles may have springs too.

    Attributes
    ----------
    n_nodes : int
        One for each of a molecule's tokens.
    pairs : ndarray of int, shape (springs, 2)
        The nodes that each spring joins.
    stiffness : ndarray, shape (springs,)
        Each k, in kcal/mol/Å².
    positions : ndarray, shape (n_nodes, 3), or None
        The nodes at rest, in Å.
    dihedrals : ndarray of int, shape (angles, 4)
        The nodes of each dihedral angle that has a spring.
    dihedral_stiffness : ndarray, shape (angles,)
        In kcal/mol/rad².

    Examples
    --------
    >>> pair = ef.ElasticNetwork(n_nodes=2, pairs=np.array([[0, 1]]), stiffness=np.array([2.0]))
    >>> pair.matrix.toarray()
    array([[ 2., -2.],
           [-2.,  2.]])
    """

    n_nodes: int
    pairs: np.ndarray
    stiffness: np.ndarray
    positions: np.ndarray | None = None
    dihedrals: np.ndarray = field(default_factory=lambda: np.zeros((0, 4), int))
    dihedral_stiffness: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def __post_init__(self) -> None:
        expected = (len(self.pairs),), (len(self.dihedrals),)
        if (actual := (self.stiffness.shape, self.dihedral_stiffness.shape)) != expected:
            raise ValueError(f"expected stiffness of shapes {expected}, got {actual}")
        if not (np.isfinite(self._constants) & (self._constants >= 0)).all():
            raise ValueError("expected finite stiffness of 0 or more")
        if len(self.dihedrals) and self.positions is None:
            raise ValueError("dihedral springs need positions")

    @property
    def _constants(self) -> np.ndarray:
        return np.concatenate([self.stiffness, self.dihedral_stiffness], dtype=float)

    @property
    def n_coordinates(self) -> int:
        """The size of the matrix: n for a Gaussian network, and else 3n."""
        return self.n_nodes * (1 if self.positions is None else 3)

    def _rows(self) -> list[_Rows]:
        if self.positions is None:
            return [_Rows(self.pairs, np.tile([-1.0, 1.0], (len(self.pairs), 1)))]
        positions = self.positions.astype(float)
        return [_distance_rows(positions, self.pairs), _dihedral_rows(positions, self.dihedrals)]

    @cached_property
    def jacobian(self) -> scipy.sparse.csr_array:
        """J, for which Δ = Jx: a row for each spring, and a column for each coordinate."""
        return scipy.sparse.vstack(
            [each.to_sparse(self.n_coordinates) for each in self._rows()], "csr"
        )

    @cached_property
    def matrix(self) -> scipy.sparse.csr_array:
        """H = JᵀkJ: the Kirchhoff matrix (n, n), or the Hessian (3n, 3n)."""
        return (
            self.jacobian.T @ (scipy.sparse.diags_array(self._constants) @ self.jacobian)
        ).tocsr()

    @property
    def dense_matrix(self) -> np.ndarray:
        """`matrix` as an array. For a small network this is faster, and it needs no SciPy."""
        size = self.n_coordinates
        matrix = np.zeros(size * size)
        constants = self.stiffness, self.dihedral_stiffness
        for (columns, values), stiffness in zip(self._rows(), constants, strict=False):
            entries = np.einsum("si,sj->sij", values * stiffness[:, None], values)
            places = size * columns[:, :, None].astype(int) + columns[:, None]
            np.add.at(matrix, places.ravel(), entries.ravel())
        return matrix.reshape(size, size)

    @cached_property
    def pieces(self) -> np.ndarray:
        """For each node, which of the parts that springs hold together it is in, from 0."""
        return connected_parts(self.pairs[self.stiffness > 0], self.n_nodes)

    @cached_property
    def lifted_matrix(self) -> scipy.sparse.csc_array:
        """H with its zero modes lifted just enough to factorise it.

        No spring pushes along a zero mode, so solving for the springs' forces gives the
        pseudo-inverse's answer, however many zero modes there are.
        """
        lift = 1e-10 * (self.matrix.diagonal().mean() or 1)
        return (self.matrix + lift * scipy.sparse.eye_array(self.matrix.shape[0])).tocsc()

    @cached_property
    def _solve(self) -> Callable[[np.ndarray], np.ndarray]:
        return factorise(self.lifted_matrix).solve

    def _response(self, noise: np.ndarray) -> np.ndarray:
        """H⁺Jᵀ√k ξ for each row ξ of `noise`, (rows, springs) to (rows, coordinates)."""
        return self._solve(self.jacobian.T @ (noise * np.sqrt(self._constants)).T).T

    @cached_property
    def _soft_noise(self) -> np.ndarray:
        """Orthonormal rows ξ that span those with the largest response, by power iteration."""
        count = min(_N_BALANCED, len(self._constants))
        # The draws must not depend on these, so they come from a stream that no seed gives.
        stream = np.random.Generator(np.random.Philox(0))
        noise = stream.standard_normal((count, len(self._constants)))
        moves = self._solve(self._response(noise).T)
        return np.linalg.qr(np.sqrt(self._constants)[:, None] * (self.jacobian @ moves))[0].T

    def displacements(
        self, count: int, temperature: float, rng: np.random.Generator, *, balanced: bool = False
    ) -> np.ndarray:
        """Draw displacements from the Boltzmann distribution over all non-zero modes.

        Forces Jᵀ√k ξ have covariance H, so H⁺Jᵀ√k ξ has covariance H⁺: no eigenvectors are needed.

        Parameters
        ----------
        count : int
            How many.
        temperature : float
            In K.
        rng : numpy.random.Generator
            The source of randomness.
        balanced : bool
            By default the draws are independent. If True, each 32 are orthogonal within the
            softest modes, which they then cover more evenly. Each alone is distributed as before.

        Returns
        -------
        ndarray, shape (count, n_nodes, 3)
            In Å.

        Examples
        --------
        >>> pair = ef.ElasticNetwork(n_nodes=2, pairs=np.array([[0, 1]]), stiffness=np.ones(1))
        >>> pair.displacements(5, 300, np.random.default_rng(0)).shape
        (5, 2, 3)
        """
        columns = count if self.positions is not None else 3 * count
        noise = rng.standard_normal((columns, len(self._constants)))
        if balanced and count > 1 and len(soft := self._soft_noise):
            for start in range(0, columns, len(soft)):
                _make_orthogonal(noise[start : start + len(soft)], soft)
        moves = self._response(noise) * np.sqrt(BOLTZMANN * temperature)
        if self.positions is None:
            return moves.reshape(count, 3, self.n_nodes).swapaxes(1, 2)
        return moves.reshape(count, self.n_nodes, 3)
