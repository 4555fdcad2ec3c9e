"""Covariances of coordinates, and their principal components."""

import numpy as np
import scipy

MOST_KEPT = 1000
"""How many evenly spaced frames stand for a longer ensemble or trajectory."""


def spaced(count: int, most: int) -> np.ndarray:
    """Up to `most` evenly spaced places among `count`."""
    return np.arange(min(count, most)) * count // min(count, most)


def resample(weights: np.ndarray, count: int) -> np.ndarray:
    """Draw `count` places in proportion to `weights`, at even steps and so with no noise.

    Equal weights give the places of `spaced`.
    """
    if np.ptp(weights) == 0:
        return np.arange(count) * len(weights) // count
    return np.searchsorted(weights.cumsum(), (np.arange(count) + 0.5) * weights.sum() / count)


def thin(weights: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Choose up to `most` places that stand for all, and return them with their own weights."""
    if len(weights) <= most:
        return np.arange(len(weights)), weights
    return np.unique(resample(weights, most), return_counts=True)


def top_eigenvectors(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` of a symmetric matrix's largest eigenvalues, and their eigenvectors."""
    if len(matrix) <= 20 * count or not matrix.any():
        values, vectors = np.linalg.eigh(matrix)
    else:
        values, vectors = scipy.sparse.linalg.eigsh(
            matrix, count, v0=np.random.default_rng(0).random(len(matrix))
        )
    order = np.argsort(-values)[:count]
    order = order[values[order] > max(1e-9 * values.max(), 1e-8)]
    return values[order], vectors[:, order]


def principal_components(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues of rowsᵀ rows, and their eigenvectors as columns."""
    if len(rows) > rows.shape[1]:
        return top_eigenvectors(rows.T @ rows, count)
    values, vectors = top_eigenvectors(rows @ rows.T, count)
    return values, rows.T @ vectors / np.sqrt(values)


def to_correlations(covariance: np.ndarray) -> np.ndarray:
    """Turn a covariance matrix into correlations, which are 0 for what does not move."""
    size = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
    return covariance / size / size[:, None]


def node_covariance(rows: np.ndarray, n_nodes: int) -> np.ndarray:
    """The sum over `rows` (k, 3 or 1 times nodes) of each two nodes' dot product."""
    columns = rows.reshape(len(rows), n_nodes, -1).swapaxes(0, 1).reshape(n_nodes, -1)
    return columns @ columns.T
