"""An outside plugin. After `pip install ./examples/plugin`:

eigenfold sample examples/ubiquitin.pdb --generator slow-modes -o slow
eigenfold sample examples/ubiquitin.pdb --spring-law inverse-square -o inverse
"""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

import eigenfold_plugin as ef

N_MODES = 3
BOLTZMANN = 0.0019872  # kcal/mol/K


def inverse_square(molecule: ef.Molecule) -> ef.ElasticNetwork:
    """Springs within 20 Å that weaken with the square of their length."""
    trace = molecule.trace
    pairs = KDTree(trace).query_pairs(20.0, output_type="ndarray")
    squares = ((trace[pairs[:, 0]] - trace[pairs[:, 1]]) ** 2).sum(1)
    return ef.ElasticNetwork(
        n_nodes=len(trace), pairs=pairs, stiffness=15 / squares, positions=trace
    )


def slow_modes(molecule: ef.Molecule, request: ef.Request) -> ef.Ensemble:
    """Thermal motion along the three softest modes only."""
    network = (request.spring_law or inverse_square)(molecule)
    modes = ef.all_modes(network)
    sizes = np.sqrt(BOLTZMANN * request.temperature / modes.eigenvalues[:N_MODES])
    amplitudes = request.rng.normal(0, sizes, (request.n_samples, N_MODES))
    moves = amplitudes @ modes.eigenvectors[:, :N_MODES].T
    return ef.displaced_ensemble(molecule, network, moves.reshape(len(moves), -1, 3), request)


@ef.hookimpl
def eigenfold_generators() -> dict[str, Callable[..., ef.Ensemble]]:
    return {"slow-modes": slow_modes}


@ef.hookimpl
def eigenfold_spring_laws() -> dict[str, Callable[..., ef.ElasticNetwork]]:
    return {"inverse-square": inverse_square}
