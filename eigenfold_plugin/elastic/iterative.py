"""The softest eigenvectors of a large network, by preconditioned block iteration.

The method is LOBPCG (Knyazev, 2001). SciPy's waits for every vector of the block, and the last few
are by far the slowest; here those are spares that need not converge.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse

from eigenfold_plugin._runtime.errors import EigenfoldError
from eigenfold_plugin._runtime.kernels import compiled, one_blas_thread
from eigenfold_plugin.molecule import geometry

_N_SPARE, _MAX_ITERATIONS, _TOLERANCE, _ROUGH_TOLERANCE = 6, 2000, 3e-5, 1e-2
_NODES_PER_BLOCK, _MAX_BLOCKS = 10, 600
_NEAR_IN_CHAIN, _LONGEST_STEP = 3, 8.0


@compiled
def _solve_banded(factor: np.ndarray, x: np.ndarray) -> None:
    """Solve L Lᵀ y = x in place, all columns at once, with L[i + d, i] in `factor[i, d]`."""
    n, n_bands = factor.shape
    for i in range(n):
        own = x[i]
        own *= 1 / factor[i, 0]
        for d in range(1, min(n_bands, n - i)):
            other, value = x[i + d], factor[i, d]
            for k in range(len(own)):
                other[k] -= value * own[k]
    for i in range(n - 1, -1, -1):
        own = x[i]
        for d in range(1, min(n_bands, n - i)):
            other, value = x[i + d], factor[i, d]
            for k in range(len(own)):
                own[k] -= value * other[k]
        own *= 1 / factor[i, 0]


def _block_motions(n_nodes: int, positions: np.ndarray | None) -> sparse.csr_array:
    """Orthonormal columns that each move one stretch of the chain rigidly."""
    size = max(_NODES_PER_BLOCK, n_nodes // _MAX_BLOCKS)
    cuts = np.arange(size, n_nodes, size)
    if positions is None:
        bases = [np.full((count, 1), count**-0.5) for count in np.diff([0, *cuts, n_nodes])]
    else:
        # Chains turn about their contacts, which a block that spans two of them cannot follow.
        steps = geometry.distance(positions[1:], positions[:-1])
        widest = np.argsort(-steps)[:_MAX_BLOCKS]
        blocks = np.split(positions, np.union1d(cuts, widest[steps[widest] > _LONGEST_STEP] + 1))
        bases = [linalg.orth(geometry.rigid_motions(block)) for block in blocks]
    return sparse.block_diag([sparse.coo_array(bases[0]), *bases[1:]], "csr")


def _preconditioner(
    matrix: sparse.csr_array, positions: np.ndarray | None
) -> Callable[[np.ndarray], np.ndarray]:
    """A cheap stand-in for the matrix's inverse.

    It adds the compliance of rigid blocks, which carries the broad motions, to that of the springs
    along the chain, which are the stiff ones.
    """
    size, scale, width = matrix.shape[0], matrix.diagonal().mean(), 1 if positions is None else 3
    bands = np.zeros((width * (_NEAR_IN_CHAIN + 1), size))
    for offset, band in enumerate(bands):
        column = np.arange(size - offset)
        is_near = (column + offset) // width - column // width <= _NEAR_IN_CHAIN
        band[: size - offset] = matrix.diagonal(offset) * is_near
    bands[0] += 1e-7 * scale
    with one_blas_thread():
        chain = np.ascontiguousarray(linalg.cholesky_banded(bands, lower=True).T)
        blocks = _block_motions(size // width, positions)
    coarse = (blocks.T @ (matrix @ blocks)).toarray()
    coarse[np.diag_indices_from(coarse)] += 1e-6 * scale
    upper = linalg.lapack.dpotri(linalg.cholesky(coarse, check_finite=False), overwrite_c=True)[0]
    compliance = upper + np.triu(upper, 1).T

    def apply(forces: np.ndarray) -> np.ndarray:
        _solve_banded(chain, local := forces.copy())
        return local + blocks @ (compliance @ (blocks.T @ forces))

    return apply


def _orthonormal(vectors: np.ndarray, against: np.ndarray) -> np.ndarray:
    """A basis for what `vectors` add to the orthonormal `against`. Two passes undo rounding."""
    for _ in range(2):
        vectors = vectors - against @ (against.T @ vectors)
        gram = vectors.T @ vectors
        scale = np.maximum(gram.diagonal(), 1e-200) ** -0.5
        values, axes = np.linalg.eigh(gram * scale * scale[:, None])
        kept = values > 1e-12
        vectors = vectors @ (scale[:, None] * axes[:, kept] / np.sqrt(values[kept]))
    return vectors


def softest(
    matrix: sparse.csr_array, positions: np.ndarray | None, count: int, rough: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The lowest `count` eigenvalues, zero ones included, and their eigenvectors as columns.

    `matrix` is a Hessian at `positions` (n, 3), or a Kirchhoff matrix if there are none. If
    `rough`, residuals may be a hundredth of their eigenvalues; zero modes stay exact, to be known.
    """
    precondition = _preconditioner(matrix, positions)
    size, width, floor = matrix.shape[0], count + _N_SPARE, 1e-7 * matrix.diagonal().mean()
    # The basis holds the current guesses, then the directions of their last steps.
    basis, product, small = np.empty((size, 0)), np.empty((size, 0)), np.empty((0, 0))
    residual = np.random.default_rng(0).standard_normal((size, width))
    is_open = np.zeros(width, bool)
    for iteration in range(_MAX_ITERATIONS):
        search = precondition(residual)
        if iteration == 0 and positions is not None:  # The slowest to converge are known exactly.
            search[:, :6] = geometry.rigid_motions(positions)
        search = _orthonormal(search, basis)
        pushed = matrix @ search
        coupling = basis.T @ pushed
        small = np.block([[small, coupling], [coupling.T, search.T @ pushed]])
        values, axes = np.linalg.eigh(small)
        steps = axes[:, :width][:, is_open] * (np.arange(len(axes)) >= width)[:, None]
        axes = np.hstack([axes[:, :width], _orthonormal(steps, axes[:, :width])])
        old, new = np.split(axes, [basis.shape[1]])
        basis, product = basis @ old + search @ new, product @ old + pushed @ new
        small = axes.T @ small @ axes
        residual = product[:, :width] - basis[:, :width] * values[:width]
        allowed = np.where(rough & (values[:width] > floor), _ROUGH_TOLERANCE, _TOLERANCE)
        allowed *= np.maximum(values[:width], 0.03 * values[count - 1] + floor)
        is_open = np.einsum("ij,ij->j", residual, residual) > allowed**2
        if not is_open[:count].any():
            return values[:count], basis[:, :count]
        residual = residual[:, is_open]
    raise EigenfoldError("the modes did not converge; try a longer cutoff or fewer modes")
