"""Adding to a network what the spring model has not seen: links, ligands and errors."""

import dataclasses

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.special import expit

from eigenfold_plugin.elastic.network import BOLTZMANN, ElasticNetwork
from eigenfold_plugin.molecule import geometry
from eigenfold_plugin.molecule.contacts import polar_contacts
from eigenfold_plugin.molecule.topology import Molecule, Topology, neighbours_in_graph

# Stiffness in kcal/mol/Å². A nucleotide is one node, so its springs reach further than an atom's.
_PER_CONTACT, _PER_HYDROGEN_BOND, _PER_METAL_BOND, _PER_LINK = 0.08, 1.0, 8.0, 10.0
_ATOM_REACH, _NUCLEOTIDE_REACH, _AT_HALF_REACH, _STIFFEST = 10.0, 20.0, 0.3, 3.0
_PER_PEPTIDE, _PER_ANGLE, _PER_CROSS_LINK = 100.0, 6.0, 2.0
_CONTACT, _N_TETHERS = 4.5, 12  # Tethers to the nearest residues hold a ligand on the surface.
# Of the springs that hold a ligand, but for bonds. Fitted to ligands' B-factors over their sites'.
_LIGAND_SHARE = 0.4

_HALF_TRUSTED, _TRUST_WIDTH, _LEAST_TRUST = 55.0, 7.0, 0.03
_SOFTEST_DIHEDRAL = 0.3
# Aligned errors up to this are those of a rigid domain. A spring gives by a share of the rest.
_RIGID_ERROR, _GIVE = 5.0, 0.6


def _add_springs(
    network: ElasticNetwork, pairs: np.ndarray, stiffness: np.ndarray
) -> ElasticNetwork:
    added = sparse.coo_array((stiffness, tuple(np.sort(pairs).T)), (network.n_nodes,) * 2)
    added.sum_duplicates()
    return dataclasses.replace(
        network,
        pairs=np.vstack([network.pairs, np.stack(added.coords, 1)]),
        stiffness=np.append(network.stiffness, added.data),
    )


def add_link_springs(network: ElasticNetwork, topology: Topology) -> ElasticNetwork:
    """Stiffen a protein's learned network at ring closures and at cross-links but disulfides."""
    closures = topology.peptides[len(topology.runs(2)) :]
    inward = topology.window([-1, 1])[closures, [0, 1]]
    spans = np.vstack([np.where(side, inward, closures) for side in np.eye(2, dtype=bool)])
    links = topology.atoms.token[topology.links]
    links = links[
        ~np.isin(links @ [network.n_nodes, 1], topology.disulfides @ [network.n_nodes, 1])
    ]
    if not len(links):
        return network
    counts = len(closures), len(spans), len(links)
    stiffness = np.repeat([_PER_PEPTIDE, _PER_ANGLE, _PER_CROSS_LINK], counts)
    return _add_springs(network, np.vstack([closures, spans, links]), stiffness)


def add_hetero_springs(network: ElasticNetwork, molecule: Molecule) -> ElasticNetwork:
    """Extend a protein's anisotropic network with springs to and among its hetero groups."""
    topology, positions, trace = molecule.topology, molecule.coordinates(), molecule.trace
    n, token, protein = len(trace), topology.atoms.token, np.flatnonzero(topology.is_protein)
    if n == network.n_nodes:
        return network
    near = KDTree(trace).query_pairs(_NUCLEOTIDE_REACH, output_type="ndarray")
    in_strands = (topology.tokens.kind[near] == "nucleotide").all(1)
    share = geometry.distance(*trace[near.T]) / np.where(in_strands, _NUCLEOTIDE_REACH, _ATOM_REACH)
    by_distance = np.minimum(_AT_HALF_REACH * (2 * share + 1e-6) ** -4, _STIFFEST) * (share < 1)

    present = np.flatnonzero(np.isfinite(positions[:, 0]))
    touching = present[KDTree(positions[present]).query_pairs(_CONTACT, output_type="ndarray")]
    polar, to_metal = polar_contacts(topology, positions)
    linked = np.stack(sparse.triu(neighbours_in_graph(topology.token_bonds, n, 2)).coords, 1)
    ligand = np.flatnonzero(topology.tokens.kind == "ligand")
    ranks = [*range(1, min(_N_TETHERS, len(protein)) + 1)]
    nearest = protein[KDTree(trace[protein]).query(trace[ligand], ranks)[1]]
    tethers = np.stack(np.broadcast_arrays(nearest, ligand[:, None]), -1).reshape(-1, 2)
    springs = [
        (tethers, np.full(len(tethers), _PER_CONTACT)),
        (near, by_distance),
        (token[touching], np.full(len(touching), _PER_CONTACT)),
        (token[polar], _PER_HYDROGEN_BOND * ~to_metal),
    ]
    bonds = [
        (token[polar], _PER_METAL_BOND * to_metal),
        (linked, _PER_LINK * (topology.tokens.kind[linked] == "ligand").any(1)),
    ]
    for pairs, stiffness in springs:
        is_between = np.ptp(topology.tokens.residue[pairs], axis=1) > 0
        stiffness[is_between & (topology.tokens.kind[pairs] == "ligand").any(1)] *= _LIGAND_SHARE
    pairs, stiffness = map(np.concatenate, zip(*springs, *bonds, strict=True))
    is_new = ~topology.is_protein[pairs].all(1) & (pairs[:, 0] != pairs[:, 1]) & (stiffness > 0)
    whole = dataclasses.replace(
        network,
        n_nodes=n,
        positions=trace,
        pairs=protein[network.pairs],
        dihedrals=protein[network.dihedrals],
    )
    return _add_springs(whole, pairs[is_new], stiffness[is_new])


def soften(network: ElasticNetwork, molecule: Molecule) -> ElasticNetwork:
    """Weaken a predicted structure's network where the prediction is unsure. Bonds stay stiff.

    Each spring is scaled by the trust in both its ends, and put in series with one that gives as
    much as the pair's aligned error.
    """
    if molecule.plddt is None and molecule.pae is None:
        return network
    topology, (first, second) = molecule.topology, network.pairs.T
    trust = np.ones(network.n_nodes)
    if molecule.plddt is not None:
        trust = np.maximum(expit((molecule.plddt - _HALF_TRUSTED) / _TRUST_WIDTH), _LEAST_TRUST)
    stiffness = network.stiffness * np.minimum(trust[first], trust[second])
    if molecule.pae is not None:
        error = np.minimum(molecule.pae[first, second], molecule.pae[second, first])
        give = (_GIVE * np.maximum(error - _RIGID_ERROR, 0)) ** 2 / (BOLTZMANN * 300)
        stiffness = stiffness / (1 + stiffness * give)
    is_bonded = neighbours_in_graph(topology.token_bonds, network.n_nodes, 2)[first, second] > 0
    # An uncertain ligand is still bound somewhere near, so its springs stay too.
    is_kept = is_bonded | (topology.tokens.kind[network.pairs] == "ligand").any(1)
    twisting = network.dihedral_stiffness
    return dataclasses.replace(
        network,
        stiffness=np.where(is_kept, network.stiffness, stiffness),
        dihedral_stiffness=np.maximum(
            twisting * trust[network.dihedrals].mean(1), np.minimum(twisting, _SOFTEST_DIHEDRAL)
        ),
    )


def extend(network: ElasticNetwork, molecule: Molecule) -> ElasticNetwork:
    """Turn the learned network of `molecule.protein` into that of the whole molecule."""
    linked = add_link_springs(network, molecule.topology.protein)
    return soften(add_hetero_springs(linked, molecule), molecule)
