"""The normal modes of a network: all of them, or the softest few."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin.elastic.chebyshev import by_filtering
from eigenfold_plugin.elastic.network import ElasticNetwork
from eigenfold_plugin.molecule import geometry

_ALWAYS_DENSE, _LEAST_ROWS_PER_VECTOR, _THIN, _LEAST_SPARSE = 1400, 30, 20, 350
_MOST_DENSE, _MOST_ITERATED_ENTRIES = 9000, 20_000_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Modes:
    """The non-zero modes, softest first: `eigenvalues` (k,) and `eigenvectors` as columns.

    `n_zero` counts the motions that no spring resists. `loose` lists the nodes that can make such
    a motion on their own, within a part that springs otherwise hold together.
    """

    eigenvalues: np.ndarray
    eigenvectors: np.ndarray
    n_zero: int
    loose: np.ndarray


def _loose_nodes(zero_modes: np.ndarray, positions: np.ndarray | None) -> np.ndarray:
    if positions is None or zero_modes.shape[1] <= 6:
        return np.zeros(0, int)
    rigid = scipy.linalg.orth(geometry.rigid_motions(positions))
    freedom = (
        ((zero_modes - rigid @ (rigid.T @ zero_modes)) ** 2).reshape(len(positions), -1).sum(1)
    )
    return np.flatnonzero(freedom > 0.1 * freedom.max())


def _of_dense(
    matrix: np.ndarray, positions: np.ndarray | None, count: int, once: bool
) -> tuple[np.ndarray, np.ndarray]:
    if 7 * count > len(matrix):
        return np.linalg.eigh(matrix)
    if (once or positions is None) and (found := by_filtering(matrix, count)):
        return found
    if positions is not None and 10 * count < len(matrix):
        from eigenfold_plugin.elastic.lanczos import by_dense_factor

        if found := by_dense_factor(matrix, positions, count):
            return found
    return scipy.linalg.eigh(matrix, subset_by_index=(0, count - 1))


def _of_sparse(
    matrix: scipy.sparse.csr_array, positions: np.ndarray | None, count: int, rough: bool
) -> tuple[np.ndarray, np.ndarray]:
    from eigenfold_plugin.elastic.iterative import softest
    from eigenfold_plugin.elastic.lanczos import by_sparse_factor

    size = matrix.shape[0]
    is_thin = max(8 * count, _LEAST_SPARSE) < size and matrix.nnz < _THIN * size
    if positions is None and is_thin and (found := by_sparse_factor(matrix, count)):
        return found
    if size > _ALWAYS_DENSE and count <= _most_iterated(size):
        return softest(matrix, positions, count, rough)
    if size > _MOST_DENSE:
        raise InputError(
            "the network has too many zero modes, as they and those asked for number over "
            f"{_most_iterated(size):,}; a longer cutoff holds it together"
        )
    return _of_dense(matrix.toarray(), positions, count, once=False)


def _of_one_piece(
    matrix: np.ndarray | scipy.sparse.csr_array,
    positions: np.ndarray | None,
    n_modes: int,
    *,
    rough: bool,
    once: bool,
) -> Modes:
    size, n_zero = matrix.shape[0], 1 if positions is None else 6
    while True:
        count = min(n_modes + n_zero, size)
        if isinstance(matrix, np.ndarray):
            values, vectors = _of_dense(matrix, positions, count, once)
        else:
            values, vectors = _of_sparse(matrix, positions, count, rough)
        n_zero = int((values <= 1e-11 * matrix.diagonal().max()).sum())
        if len(values) >= min(size, n_zero + n_modes):
            return Modes(
                eigenvalues=values[n_zero:][:n_modes],
                eigenvectors=vectors[:, n_zero:][:, :n_modes],
                n_zero=n_zero,
                loose=_loose_nodes(vectors[:, :n_zero], positions),
            )
        n_zero *= 2 if n_zero == count else 1


def _most_iterated(size: int) -> int:
    return min(size // _LEAST_ROWS_PER_VECTOR, _MOST_ITERATED_ENTRIES // size)


def most_modes(n_coordinates: int) -> int:
    """How many modes of a network of this size can be had in minutes and a few GB."""
    return n_coordinates if n_coordinates <= _MOST_DENSE else _most_iterated(n_coordinates) - 6


def lowest_modes(
    network: ElasticNetwork, n_modes: int | None, *, rough: bool = False, once: bool = False
) -> Modes:
    """The softest `n_modes` non-zero modes, or all that there are if that is fewer or None.

    Parts that no spring joins are solved apart. `rough` modes of a large network are good enough
    to draw moves along, and take half the time. A process that solves only `once` is better off
    without SciPy for a small network, since importing it takes longer than it saves.
    """
    size, positions = network.n_coordinates, network.positions
    is_dense = size <= (_LEAST_SPARSE if positions is None and not once else _ALWAYS_DENSE)
    matrix, width = network.dense_matrix if is_dense else network.matrix, size // network.n_nodes
    n_modes = min(n_modes or size, size)
    members = np.split(
        np.argsort(network.pieces, kind="stable"), np.bincount(network.pieces).cumsum()
    )[:-1]
    rows = [(width * nodes[:, None] + np.arange(width)).ravel() for nodes in members]
    parts = [
        _of_one_piece(
            matrix[own][:, own] if len(members) > 1 else matrix,
            None if positions is None else positions[nodes],
            n_modes,
            rough=rough,
            once=once,
        )
        for nodes, own in zip(members, rows, strict=True)
    ]
    values = np.concatenate([part.eigenvalues for part in parts])
    rank = np.argsort(np.argsort(values, kind="stable"))
    vectors, start = np.zeros((size, min(n_modes, len(values)))), 0
    for part, own in zip(parts, rows, strict=True):
        places = rank[start : (start := start + len(part.eigenvalues))]
        vectors[np.ix_(own, places[places < n_modes])] = part.eigenvectors[:, places < n_modes]
    # A solver's signs are arbitrary, so each mode's largest entry is made positive.
    vectors *= np.sign(vectors[np.abs(vectors).argmax(0), np.arange(vectors.shape[1])])
    return Modes(
        eigenvalues=np.sort(values)[:n_modes],
        eigenvectors=vectors,
        n_zero=sum(part.n_zero for part in parts),
        loose=np.concatenate(
            [nodes[part.loose] for nodes, part in zip(members, parts, strict=True)]
        ),
    )


def all_modes(network: ElasticNetwork) -> Modes:
    """Find every non-zero mode of an elastic network.

    Parameters
    ----------
    network : ElasticNetwork
        Of n nodes. The work grows with the cube of n.

    Returns
    -------
    Modes
        With `eigenvalues` (k,) in kcal/mol/Å², softest first; unit `eigenvectors` as columns,
        (3n, k), or (n, k) for a Gaussian network; and `n_zero`, the number of zero modes.

    Examples
    --------
    >>> pairs = np.array([[0, 1], [1, 2]])
    >>> ef.all_modes(ef.ElasticNetwork(n_nodes=3, pairs=pairs, stiffness=np.ones(2))).eigenvalues
    array([1., 3.])
    """
    return lowest_modes(network, None)
