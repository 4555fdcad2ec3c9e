"""The classical spring laws."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

from eigenfold_plugin.elastic.network import ElasticNetwork
from eigenfold_plugin.molecule.topology import Molecule

SpringLaw = Callable[[Molecule], ElasticNetwork]
"""Gives a structure a network with one node for each token. Atoms may be missing."""


def _uniform(molecule: Molecule, cutoff: float, stiffness: float, directed: bool) -> ElasticNetwork:
    trace = molecule.trace
    pairs = KDTree(trace).query_pairs(cutoff, output_type="ndarray")
    return ElasticNetwork(
        n_nodes=len(trace),
        pairs=pairs,
        stiffness=np.full(len(pairs), stiffness),
        positions=trace if directed else None,
    )


def gnm(molecule: Molecule, cutoff: float = 7.3, stiffness: float = 0.33) -> ElasticNetwork:
    """The Gaussian network model (Bahar et al., 1997): equal springs within `cutoff` Å."""
    return _uniform(molecule, cutoff, stiffness, directed=False)


def anm(molecule: Molecule, cutoff: float = 15.0, stiffness: float = 0.12) -> ElasticNetwork:
    """The anisotropic network model (Atilgan et al., 2001): equal springs within `cutoff` Å."""
    return _uniform(molecule, cutoff, stiffness, directed=True)
