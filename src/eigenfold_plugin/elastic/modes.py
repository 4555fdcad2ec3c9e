"""The normal modes of a network."""

from dataclasses import dataclass

import numpy as np

from eigenfold_plugin.elastic.network import ElasticNetwork


@dataclass(frozen=True, kw_only=True, eq=False)
class Modes:
    """The non-zero modes, softest first: `eigenvalues` (k,) and `eigenvectors` as columns."""

    eigenvalues: np.ndarray
    eigenvectors: np.ndarray
    n_zero: int


def all_modes(network: ElasticNetwork) -> Modes:
    """Diagonalise a network. Zero modes are counted, not assumed."""
    values, vectors = np.linalg.eigh(network.matrix.toarray())
    n_zero = int((values <= 10 * len(values) * np.finfo(float).eps * values[-1]).sum())
    return Modes(eigenvalues=values[n_zero:], eigenvectors=vectors[:, n_zero:], n_zero=n_zero)
