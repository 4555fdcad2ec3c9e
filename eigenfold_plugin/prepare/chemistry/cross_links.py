"""Covalent bonds between residues, other than the steps along a backbone.

They come from what the input declares, and then from distances. Models have clashes, so a distance
counts only where the chemistry allows a bond.
"""

from dataclasses import replace

import numpy as np

from eigenfold_plugin.molecule import geometry, naming
from eigenfold_plugin.molecule.contacts import is_metal, single_bond_lengths
from eigenfold_plugin.molecule.records import Contents
from eigenfold_plugin.molecule.residues import CA, CYSTEINE, OXT, SG, C, N, O
from eigenfold_plugin.molecule.topology import Molecule, Topology, assemble
from eigenfold_plugin.molecule.topology.assembling import NO_BONDS
from eigenfold_plugin.molecule.topology.bond_graph import both_ways, distinct_pairs, is_among

# The longest disulfides in Å: by distance alone, between two CYX, and if declared. Then the same
# for the CA atoms, where a sulfur is missing.
_DISULFIDE, _BETWEEN_CYX, _DECLARED_DISULFIDE = 2.6, 4.0, 6.0
_CA_OF_CYX, _CA_IF_DECLARED = 7.5, 12.0
_LONGEST_GUESSED, _LONGEST_DECLARED, _SLACK = 2.6, 4.5, 0.25
_ACYLS = {"ASP": "CG", "ASN": "CG", "GLU": "CD", "GLN": "CD"}
_NUCLEOPHILES = ("N", "NZ", "OG", "OG1", "SG")
_PHOSPHATE = ("P", "OP1", "OP2", "OP3")


def _find_declared(molecule: Molecule, contents: Contents) -> np.ndarray:
    """The pairs of atoms, in different residues, that the source says are joined."""
    atoms, origin = molecule.topology.atoms, molecule.origin
    if not (len(contents.bonds) or contents.links):
        return NO_BONDS
    atom_of = np.full(len(contents.records) + 1, -1)
    atom_of[origin] = np.arange(len(origin))
    pairs = [atom_of[contents.bonds]]
    for link in contents.links:
        ends = []
        for rows, name in link:
            own = np.flatnonzero(atoms.residue == atoms.residue[atom_of[list(rows)].max()])
            is_kept = atom_of[list(rows)].max() >= 0
            ends += own[(atoms.name[own] == name) & is_kept][:1].tolist()
        pairs += [np.array([ends])] * (len(ends) == 2)
    found = distinct_pairs((joined := np.vstack(pairs))[(joined >= 0).all(1)])
    found = found[np.diff(atoms.residue[found])[:, 0] != 0]
    # Toolkits bond a residue to the next across a gap; the backbone is settled already.
    is_step = (atoms.slot[found] == [C, N]).all(1) | (atoms.name[found] == ["O3'", "P"]).all(1)
    is_step &= np.diff(atoms.residue[found])[:, 0] == 1
    is_new = ~is_among(found, molecule.topology.bonds, len(atoms))
    return found[is_new & ~is_step & ~is_metal(atoms.element[found]).any(1)]


def _close_pairs(positions: np.ndarray, atoms: np.ndarray, reach: float) -> np.ndarray:
    """The pairs of placed `atoms` within reach, nearest first."""
    if len(atoms := atoms[np.isfinite(positions[atoms, 0])]) < 2:
        return NO_BONDS
    pairs = atoms[geometry.Neighbours(positions[atoms]).pairs(reach)]
    return pairs[np.argsort(geometry.distance(*positions[pairs.T]), kind="stable")]


def _disulfides(molecule: Molecule, declared: np.ndarray) -> np.ndarray:
    """Pairs of cysteines' sulfurs, with one partner each: the declared first, then the nearest."""
    topology, positions = molecule.topology, molecule.coordinates()
    tokens = np.flatnonzero((topology.types == CYSTEINE) & (topology.atom_index[:, SG] >= 0))
    if len(tokens) < 2:
        return declared
    # A modified cysteine's sulfur may have its second bond already.
    tokens = (
        tokens[topology.neighbours[topology.atom_index[tokens, SG], 1] < 0]
        if topology.is_modified[tokens].any()
        else tokens
    )
    sulfurs = topology.atom_index[tokens, SG]
    is_cyx = np.isin(topology.residues.original[topology.tokens.residue[tokens]], naming.BRIDGED)
    alphas = _close_pairs(positions, topology.atom_index[tokens[is_cyx], CA], _CA_OF_CYX)
    unseen = topology.atom_index[topology.atoms.token[alphas], SG]
    candidates = (
        declared[np.argsort(geometry.distance(*positions[declared.T]), kind="stable")],
        _close_pairs(positions, sulfurs, _DISULFIDE),
        _close_pairs(positions, sulfurs[is_cyx], _BETWEEN_CYX),
        unseen[np.isnan(positions[unseen, 0]).any(1)],
    )
    chosen: dict[int, None] = {}
    for pair in np.vstack(candidates).tolist():
        if chosen.keys().isdisjoint(pair):
            chosen |= dict.fromkeys(pair)
    return np.array(list(chosen), int).reshape(-1, 2)


def _by_distance(molecule: Molecule) -> np.ndarray:
    """Links that geometry shows: to a ligand or modification, or from an acyl lacking an atom."""
    topology, positions = molecule.topology, molecule.coordinates()
    atoms, kind = topology.atoms, topology.residues.kind[topology.atoms.residue]
    is_open = (kind == "ligand") | ((kind == "protein") & (atoms.slot < 0))
    is_missing = np.isnan(positions[:, 0])
    bare = both_ways(topology.bonds[is_missing[topology.bonds].any(1)])
    bare = bare[
        is_missing[bare[:, 1]] & ~is_missing[bare[:, 0]] & (atoms.element[bare[:, 1]] != "C")
    ]
    names = topology.residues.name[atoms.residue[bare[:, 0]]].tolist()
    is_side = atoms.name[bare[:, 0]] == np.array([_ACYLS.get(each, "") for each in names], str)
    is_acyl = np.zeros(len(atoms), bool)
    is_acyl[bare[is_side | (atoms.slot[bare[:, 1]] == OXT), 0]] = True
    if not (is_acyl.any() or (atoms.slot < 0).any()):
        return NO_BONDS
    is_nucleophile = np.isin(atoms.name, _NUCLEOPHILES) & (atoms.slot > N)
    is_nucleophile[topology.atom_index[np.diff(topology.tokens.piece, prepend=-1) != 0, N]] = True
    is_nucleophile &= atoms.slot >= 0
    is_ester = (kind == "nucleotide") & np.isin(atoms.name, ("O3'", "P"))

    may_link = is_acyl | is_nucleophile | is_ester
    search = geometry.Neighbours(positions[is_open & ~is_missing])
    may_link[~is_missing] |= search.reaches(positions[~is_missing], _LONGEST_GUESSED)
    pairs = _close_pairs(positions, np.flatnonzero(may_link), _LONGEST_GUESSED)
    pairs = pairs[np.diff(atoms.residue[pairs])[:, 0] != 0]
    elements = atoms.element[pairs]
    is_plausible = (elements != "C").any(1) & ~np.isin(elements, ("N", "O")).all(1)
    is_plausible &= is_open[pairs].any(1) & ~is_metal(elements).any(1)
    is_plausible |= is_ester[pairs].all(1) & (elements[:, 0] != elements[:, 1])
    is_condensed = (is_acyl[pairs] & is_nucleophile[pairs[:, ::-1]]).any(1)
    excess = geometry.distance(*positions[pairs.T]) - single_bond_lengths(elements)
    return pairs[(is_plausible & (excess < _SLACK)) | (is_condensed & (excess < 2 * _SLACK))]


def _leaving_atoms(topology: Topology, positions: np.ndarray, links: np.ndarray) -> list[int]:
    """The atoms of amino acids that the new `links` replace, such as the OXT of a ring."""
    atoms, leaving = topology.atoms, []
    for own, partner in both_ways(links).tolist():
        if not (topology.is_protein_atom[own] and atoms.element[own] == "C"):
            continue
        near = topology.neighbours[own][topology.neighbours[own] >= 0]
        tips = near[(topology.neighbours[near, 1] < 0) & (atoms.element[near] != "C")]
        is_acyl, tips = len(tips) > 1, tips[atoms.slot[tips] != O]
        lengths = np.nan_to_num(geometry.distance(positions[tips], positions[partner]))
        if is_acyl:  # An amide loses its nitrogen, and an acid its missing or nearer oxygen.
            leaving.append(tips[np.lexsort((lengths, atoms.element[tips] == "O"))[0]])
        elif topology.is_modified[atoms.token[own]]:
            leaving += tips[np.isnan(positions[tips, 0])].tolist()
    return leaving


def _free_phosphates(topology: Topology, links: np.ndarray) -> np.ndarray:
    """The atoms of the phosphates that start strands and are linked to nothing."""
    atoms, table = topology.atoms, topology.residues
    is_first = (table.kind == "nucleotide") & (np.diff(table.piece, prepend=-1) != 0)
    is_first[is_first] = [
        naming.is_standard_nucleotide(each) for each in table.name[is_first].tolist()
    ]
    is_first[atoms.residue[links[np.isin(atoms.name[links], _PHOSPHATE)]]] = False
    own = np.flatnonzero(is_first[atoms.residue])
    return own[np.isin(atoms.name[own], _PHOSPHATE)]


def add_cross_links(molecule: Molecule, contents: Contents) -> Molecule:
    """Return `molecule` with its disulfides, rings and other links, less the atoms they replace.

    Its `origin` must be rows of the records in `contents`.
    """
    topology, positions = molecule.topology, molecule.coordinates()
    atoms, declared = topology.atoms, _find_declared(molecule, contents)
    is_disulfide = ((atoms.slot[declared] == SG) & (atoms.element[declared] == "S")).all(1)
    lengths = geometry.distance(*positions[declared.T])
    reaches = np.where(
        np.isnan(lengths),
        geometry.distance(*molecule.trace[atoms.token[declared].T]) < _CA_IF_DECLARED,
        lengths < np.where(is_disulfide, _DECLARED_DISULFIDE, _LONGEST_DECLARED),
    )
    if (~reaches).sum() > reaches.sum():  # The atoms were renumbered, so a near pair is chance.
        reaches &= lengths < single_bond_lengths(atoms.element[declared]) + _SLACK
    # The same records list hydrogen bonds and salt bridges.
    elements = atoms.element[declared]
    is_polar = ~np.isin(elements, ("C", "P", "B", "Si")).any(1) & ~np.isin(
        elements, ("S", "Se")
    ).all(1)
    is_covalent = ~is_polar | (lengths < single_bond_lengths(elements) + _SLACK)
    found = np.vstack([declared[reaches & is_covalent & ~is_disulfide], _by_distance(molecule)])
    links = distinct_pairs(found)
    links = links[~is_among(links, topology.bonds, len(atoms))]
    bridges = _disulfides(molecule, declared[reaches & is_disulfide])

    notices, phosphates = [], _free_phosphates(topology, links)
    if len(far := atoms.residue[declared[~reaches & is_covalent]]):
        labels = topology.residues.labels(far)
        notices.append(f"Ignored declared bonds whose atoms are far apart, among {labels}.")
    if count := ((atoms.name[phosphates] == "P") & (molecule.origin[phosphates] >= 0)).sum():
        notices.append(f"Left out the 5' phosphate of {count} strand(s), which force fields lack.")
    if not len(links) and not len(phosphates):
        bonds = distinct_pairs(np.vstack([topology.bonds, bridges])) if len(bridges) else None
        linked = topology if bonds is None else replace(topology, bonds=bonds)
        return replace(molecule, topology=linked).add_notices(*notices)
    kept = np.ones(len(atoms), bool)
    kept[[*_leaving_atoms(topology, positions, links), *phosphates]] = False
    edit = assemble(topology, bonds=np.vstack([links, bridges]), kept=kept)
    return molecule.apply_edit(edit).add_notices(*notices)
