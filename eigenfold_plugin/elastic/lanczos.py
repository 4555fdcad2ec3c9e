"""The softest eigenpairs by Lanczos iteration on the inverse, with proof that none was missed."""

import functools

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import blas, lapack
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from eigenfold_plugin._runtime.kernels import one_blas_thread
from eigenfold_plugin.elastic.network import factorise
from eigenfold_plugin.molecule import geometry


def _cholesky(matrix: np.ndarray) -> np.ndarray:
    """The upper factor in Fortran's order. SciPy's own is in C's, which BLAS copies at each use."""
    factor, failed_row = lapack.dpotrf(matrix, clean=False)
    if failed_row:
        raise np.linalg.LinAlgError
    return factor


@one_blas_thread()
def by_dense_factor(
    matrix: np.ndarray, positions: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """The lowest eigenpairs of a small Hessian; None if it misses one, or has over 6 zero modes.

    Lanczos can miss one of two equal modes. With those that it found lifted out of the way, a
    Cholesky factor exists just below the last only if none was missed.
    """
    rigid, size, scale = linalg.orth(geometry.rigid_motions(positions)), len(matrix), matrix.max()
    lift = functools.partial(blas.dsyrk, scale, beta=1.0)
    lifted, start = lift(rigid, c=matrix.T), np.random.default_rng(0).standard_normal(size)
    try:
        factor = _cholesky(lifted)
        inverse = LinearOperator(
            matrix.shape, lambda x: blas.dtrsv(factor, blas.dtrsv(factor, x, trans=1)), dtype=float
        )
        inverses, vectors = eigsh(inverse, count - rigid.shape[1], v0=start, tol=1e-8)
        values, vectors = 1 / inverses[::-1], vectors[:, ::-1]
        lifted[np.diag_indices(size)] -= values[-1] * (1 - 1e-6)
        _cholesky(lift(vectors, c=lifted, overwrite_c=True))
    except (np.linalg.LinAlgError, ArpackError):
        return None
    if values[0] <= 1e-8 * scale:  # Further zero modes swamp the rest.
        return None
    return np.append(np.zeros(rigid.shape[1]), values), np.hstack([rigid, vectors])


@one_blas_thread()
def by_sparse_factor(matrix: sparse.csr_array, count: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The lowest eigenpairs of a Kirchhoff matrix, by Lanczos; None if it misses one.

    By Sylvester's law, a factor has a negative pivot for each eigenvalue below its shift.
    """
    identity, shift = sparse.eye_array(size := matrix.shape[0]), 1e-4 * matrix.diagonal().mean()
    inverse = LinearOperator(matrix.shape, factorise(matrix + shift * identity).solve, dtype=float)
    try:
        start = np.random.default_rng(0).standard_normal(size)
        inverses, vectors = eigsh(inverse, count, v0=start, tol=1e-10)
        values = np.append(0, 1 / inverses[-2::-1] - shift)
        pivots = factorise(matrix - (limit := values[-1] * (1 - 1e-6)) * identity).U.diagonal()
    except RuntimeError:
        return None
    return (values, vectors[:, ::-1]) if (pivots < 0).sum() == (values < limit).sum() else None
