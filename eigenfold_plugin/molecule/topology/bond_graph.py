"""Questions about a graph that is given as pairs of nodes, such as a molecule's bonds."""

from __future__ import annotations

import numpy as np
import scipy


def connected_parts(bonds: np.ndarray, n_nodes: int) -> np.ndarray:
    """Number the connected components that `bonds` (m, 2) make, and return each node's number.

    They are numbered in the order of their first nodes. Reading a file needs this, and importing
    SciPy's graphs would double the time of a quick command.
    """
    root, first, second = np.arange(n_nodes), *np.asarray(bonds, int).reshape(-1, 2).T
    while len(first):
        np.minimum.at(root, np.maximum(first, second), np.minimum(first, second))
        while (root[root] != root).any():
            root = root[root]
        first, second = root[first], root[second]
        first, second = first[first != second], second[first != second]
    return (np.cumsum(root == np.arange(n_nodes)) - 1)[root]


def neighbours_in_graph(bonds: np.ndarray, n_nodes: int, depth: int) -> scipy.sparse.csr_array:
    """Return a matrix that is non-zero where two nodes are at most `depth` bonds apart."""
    graph = scipy.sparse.coo_array((np.ones(len(bonds)), tuple(bonds.T)), shape=(n_nodes, n_nodes))
    graph = graph + graph.T + scipy.sparse.eye_array(n_nodes)
    return scipy.sparse.linalg.matrix_power(graph, depth).tocsr()


def both_ways(pairs: np.ndarray) -> np.ndarray:
    """Return `pairs` (m, 2), followed by each of them reversed."""
    return np.concatenate([pairs, pairs[:, ::-1]])


def is_among(pairs: np.ndarray, others: np.ndarray, n_nodes: int) -> np.ndarray:
    """Mark each of `pairs` (m, 2) that is one of `others`, either way round."""
    return np.isin(pairs @ [n_nodes, 1], both_ways(others) @ [n_nodes, 1])


def distinct_pairs(pairs: np.ndarray) -> np.ndarray:
    """Return each of `pairs` (m, 2) once, with its lower node first, in ascending order."""
    pairs = np.sort(np.asarray(pairs, np.int64).reshape(-1, 2), 1)
    size = pairs.max(initial=0) + 1
    keys = np.sort(pairs[:, 0] * size + pairs[:, 1])
    return np.stack(np.divmod(keys[np.diff(keys, prepend=-1) != 0], size), 1)


def neighbour_table(bonds: np.ndarray, n_nodes: int) -> np.ndarray:
    """Return each node's neighbours in ascending order, (nodes, 4 or more), padded with -1."""
    pairs = both_ways(bonds)
    own, other = pairs[np.lexsort(pairs.T[::-1])].T
    place = np.arange(len(own)) - np.searchsorted(own, own)
    table = np.full((n_nodes, place.max(initial=3) + 1), -1)
    table[own, place] = other
    return table
