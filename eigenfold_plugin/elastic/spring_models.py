"""The built-in spring models: each gives a structure its elastic network."""

import functools
from collections.abc import Callable

import numpy as np
import scipy

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin._runtime.signatures import parameters_of
from eigenfold_plugin.elastic.network import ElasticNetwork
from eigenfold_plugin.molecule import geometry
from eigenfold_plugin.molecule.topology import Molecule
from eigenfold_plugin.molecule.topology.bond_graph import distinct_pairs
from eigenfold_plugin.nn.library import Library

MAX_SPRINGS = 5_000_000

SpringLaw = Callable[..., ElasticNetwork]
"""Gives a structure a network with one node for each token. Atoms may be missing."""


def _uniform(molecule: Molecule, cutoff: float, stiffness: float, directed: bool) -> ElasticNetwork:
    trace = molecule.trace
    if len(trace) ** 2 > 2 * MAX_SPRINGS:
        tree = scipy.spatial.KDTree(trace)
        if tree.count_neighbors(tree, cutoff) > 2 * MAX_SPRINGS:
            raise InputError(
                f"{molecule.name}: that cutoff gives over {MAX_SPRINGS:,} springs, the limit"
            )
    pairs = geometry.Neighbours(trace).pairs(cutoff)
    # An isopeptide or a chromophore can hold two nodes further apart than the cutoff.
    topology, bonded = molecule.topology, molecule.topology.token_bonds
    links = topology.links[(topology.atoms.element[topology.links] != "S").any(1)]
    linked = distinct_pairs(
        np.vstack([topology.atoms.token[links], bonded[topology.is_modified[bonded].any(1)]])
    )
    pairs = np.vstack([pairs, linked[geometry.distance(*trace[linked.T]) > cutoff]])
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


def chain(molecule: Molecule) -> ElasticNetwork:
    """EigenFold's harmonic prior: unit springs between bonded tokens alone. Needs no structure."""
    topology = molecule.topology
    bonds = np.unique(topology.token_bonds, axis=0)
    return ElasticNetwork(n_nodes=len(topology.tokens), pairs=bonds, stiffness=np.ones(len(bonds)))


def learned(molecule: Molecule, models: Library | None = None) -> ElasticNetwork:
    """Springs learned from MD, weakened where a prediction's pLDDT or PAE is poor."""
    from eigenfold_plugin.elastic.extending import extend
    from eigenfold_plugin.elastic.spring_network import SpringModel

    return extend((models or Library()).network(SpringModel).network(molecule.protein), molecule)


BUILT_IN: dict[str, SpringLaw] = {"learned": learned, "gnm": gnm, "anm": anm}


def with_models(spring_model: SpringLaw, models: Library) -> SpringLaw:
    """`spring_model`, given the job's networks if it has a parameter `models`."""
    takes_models = "models" in parameters_of(spring_model)
    return functools.partial(spring_model, models=models) if takes_models else spring_model
