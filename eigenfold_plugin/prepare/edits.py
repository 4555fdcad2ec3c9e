"""The changes that a user asks for: mutations, caps, and which residues are disordered."""

import itertools
import re
from collections.abc import Collection
from typing import Literal

import numpy as np
import scipy
from numpy.typing import ArrayLike

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin.io.components import find_component
from eigenfold_plugin.molecule import residues
from eigenfold_plugin.molecule.residues import CA, CB, OXT, parent_slots
from eigenfold_plugin.molecule.topology import (
    Atoms,
    Molecule,
    Residues,
    Topology,
    add_caps,
    assemble,
    replace_residues,
)
from eigenfold_plugin.molecule.topology.assembling import standard_atoms
from eigenfold_plugin.prepare.chemistry.amino_acids import find_parent

_MUTATION = re.compile(r"(?:(\w+):)?([A-Z]|[A-Z]\w[A-Z])(-?\d+)([A-Z]??)([A-Z]|[A-Z]\w\w)")
_CAP = re.compile(r"(?:(\w+):)?(ACE|NME|NH2)")
_CHI = np.radians(
    list(itertools.product((-60, 180, 60), (180, -70, 70, 110), (180, -60, 60), (180,)))
)
_ROOM, _CLASH, _IMMOVABLE = 3.4, 3.1, 4.0  # Two distances in Å, and the weight of a fixed atom.


def split_words(given: str | Collection[str]) -> list[str]:
    """Split an option that lists things, by commas, by spaces, or as a collection."""
    joined = given if isinstance(given, str) else " ".join(map(str, given))
    return joined.replace(",", " ").split()


def _name_of(code: str) -> str:
    return dict(zip(residues.LETTERS, residues.NAMES, strict=True)).get(code, code)


def _amino_acid(name: str) -> Topology | None:
    """One free amino acid, standard or from the component dictionary; None if `name` is neither."""
    labels: dict[str, ArrayLike] = {"kind": "protein", "name": [name], "number": 0, "chain": ""}
    if name in residues.NAMES:
        types = np.array([residues.NAMES.index(name)])
        atoms, bonds, _ = standard_atoms(types, residues.ATOM_NAMES[types] != "")
        return Topology(atoms=atoms, residues=Residues.of(parent=name, **labels), bonds=bonds)
    parent, component = find_parent(name), find_component(name)
    if not (parent and component and {"N", "CA", "C", "O", "OXT"} <= set(component.atoms.tolist())):
        return None
    is_kept = (component.elements != "H") & (~component.is_leaving | (component.atoms == "OXT"))
    slot = parent_slots(residues.NAMES.index(parent), component.atoms, component.elements)
    atoms = Atoms.of(
        name=component.atoms, element=component.elements, residue=0, slot=slot, is_centre=slot == CA
    )
    whole = Topology(
        atoms=atoms, residues=Residues.of(parent=parent, **labels), bonds=component.bonds
    )
    return assemble(whole, kept=is_kept).topology


def _mutated_tokens(molecule: Molecule, word: str) -> tuple[np.ndarray, Topology]:
    """The tokens that one mutation names, and their new residue."""
    topology, tokens = molecule.topology, molecule.topology.tokens
    chain, _, rest = word.rpartition(":")
    match = _MUTATION.fullmatch(f"{chain}:" * bool(chain) + rest.upper())
    if not match or (new := _amino_acid(_name_of(match[5]))) is None:
        raise InputError(
            f"{word!r} is no mutation; write the chain, old residue, number and new one, as A:I44A"
        )
    is_there = (
        topology.is_protein & (tokens.number == int(match[3])) & (tokens.insertion == match[4])
    )
    there = np.flatnonzero(is_there & ((tokens.chain == chain) | (not chain)))
    old, parents = _name_of(match[2]), topology.residues.parent[tokens.residue[there]]
    found = there[(parents == old) | (tokens.name[there] == old)]
    if not len(found):
        actual = f"it has {topology.labels(there)}" if len(there) else "it has no such residue"
        raise InputError(f"{molecule.name}: cannot make the mutation {word}, since {actual}")
    if (tokens.name[found] == new.residues.name[0]).all():
        raise InputError(f"{molecule.name}: the mutation {word} changes nothing")
    return found, new


def _in_the_way(molecule: Molecule, mutated: np.ndarray) -> np.ndarray:
    """The residues whose side chains must make room for the new ones, even at their best."""
    topology, positions = molecule.topology, molecule.coordinates()
    placed, token = np.flatnonzero(np.isfinite(positions[:, 0])), topology.atoms.token
    is_movable = topology.is_standard_atom & (topology.slot > CB) & (topology.slot < OXT)
    held = np.append(token[topology.links], np.flatnonzero(topology.tokens.state != ""))
    is_movable &= ~np.isin(token, held) & (topology.types[token] != residues.PROLINE)
    slots, found = topology.to_slots(positions), []
    for row in mutated[np.isfinite(slots[mutated, :3]).all((1, 2))]:
        options = residues.build_side_chains(topology.types[[row]], slots[[row]], _CHI[:, None])
        tips = options[:, 0, CB:OXT][:, topology.atom_index[row, CB:OXT] >= 0][:, 1:]
        others = placed[token[placed] != row]
        lengths, nearest = scipy.spatial.KDTree(positions[others]).query(tips, [1, 2, 3, 4])
        weights = np.where(is_movable[others[nearest]], 1, _IMMOVABLE)
        best = (weights * np.maximum(_ROOM - lengths, 0) ** 2).sum((1, 2)).argmin()
        clashing = others[nearest[best][lengths[best] < _CLASH]]
        found += token[clashing[is_movable[clashing]]].tolist()
    return np.unique(np.array(found, int))


def mutate(molecule: Molecule, mutations: str | Collection[str]) -> Molecule:
    """Apply mutations such as "A:I44A" or "S65SEP", which applies to each chain that matches.

    The new side chains are left missing for the builder, and so are those that are in their way.
    """
    topology, new = molecule.topology, dict[int, Topology]()
    for word in split_words(mutations):
        found, residue = _mutated_tokens(molecule, word)
        if not new.keys().isdisjoint(found.tolist()):
            raise InputError(f"{molecule.name}: {topology.labels(found)} is mutated twice")
        new |= dict.fromkeys(found.tolist(), residue)
    tokens = np.array(list(new), int)
    ends = topology.links[
        (topology.slot[topology.links] >= CB) | (topology.slot[topology.links] < 0)
    ]
    linked = np.setdiff1d(topology.atoms.token[ends], topology.disulfides)
    is_odd = topology.is_modified & (topology.atoms.name[topology.tokens.centre] != "CA")
    if len(stuck := np.intersect1d(tokens, np.append(linked, np.flatnonzero(is_odd)))):
        raise InputError(
            f"{molecule.name}: cannot mutate {topology.labels(stuck)}, whose side chain is bonded "
            "to another residue; leave that one out first"
        )
    changes = (f"{topology.label(row)} to {each.residues.name[0]}" for row, each in new.items())
    notices = [f"Mutated {', '.join(changes)}."]
    if len(broken := topology.disulfides[np.isin(topology.disulfides, tokens).any(1)]):
        notices.append(f"That broke the disulfide of {topology.labels(broken)}.")
    result = molecule.apply_edit(
        replace_residues(topology, tokens, assemble(*new.values()).topology)
    )
    if len(moved := _in_the_way(result, tokens[~result.topology.is_modified[tokens]])):
        atoms = result.topology.atoms
        is_cleared = np.isin(atoms.token, moved) & (atoms.slot > CB) & (atoms.slot < OXT)
        result.coordinates()[is_cleared], result.origin[is_cleared] = np.nan, -1
        notices.append(f"Repacked {topology.labels(moved)} to make room.")
    return result.add_notices(*notices)


def cap(molecule: Molecule, caps: Literal[True] | str | Collection[str]) -> Molecule:
    """Cap every free end with ACE or NME, or the termini that words such as "A:NH2" name."""
    topology, (starts, ends) = molecule.topology, molecule.topology.free_ends
    chosen = {"ACE": starts, "NME": ends, "NH2": ends[:0]}
    if caps is not True:
        chosen = dict.fromkeys(chosen, ends[:0])
        starts, ends = np.setdiff1d(starts, topology.gaps + 1), np.setdiff1d(ends, topology.gaps)
        for word in split_words(caps):
            if not (match := _CAP.fullmatch(word)):
                raise InputError(
                    f"{word!r} is no cap; give ACE, NME or NH2, or with a chain, A:ACE"
                )
            free = (
                starts
                if match[2] == "ACE"
                else np.setdiff1d(ends, [*chosen["NME"], *chosen["NH2"]])
            )
            if not len(free := free[(topology.tokens.chain[free] == match[1]) | (not match[1])]):
                raise InputError(f"{molecule.name} has no free end for the cap {word}")
            chosen[match[2]] = np.union1d(chosen[match[2]], free)
    edit = add_caps(topology, chosen["ACE"], np.append(chosen["NME"], chosen["NH2"]), chosen["NH2"])
    done = [f"{topology.labels(rows)} with {name}" for name, rows in chosen.items() if len(rows)]
    return molecule.apply_edit(edit).add_notices(*[f"Capped {'; '.join(done)}."] * bool(done))


def select_tokens(
    topology: Topology, selection: str | Literal[False], positions: np.ndarray | None = None
) -> np.ndarray:
    """Mark the amino acids that an MDAnalysis selection touches, (tokens,); none for False.

    A selection by distance needs `positions`, (atoms, 3).
    """
    mask = np.zeros(len(topology.tokens), bool)
    if selection is False:
        return mask
    if not isinstance(selection, str):
        raise InputError(f"expected a selection such as 'resid 73:76', or False, got {selection!r}")
    from eigenfold_plugin.io.adapters import mdanalysis

    points = np.zeros((len(topology.atoms), 3)) if positions is None else positions
    points = np.where(
        np.isnan(points), points[topology.tokens.centre[topology.atoms.token]], points
    )
    universe = mdanalysis.to_universe(topology, points[None], np.zeros(len(mask)))
    mask[topology.atoms.token[mdanalysis.select(universe.atoms, selection).indices]] = True
    if not (mask := mask & topology.is_protein).any():
        raise InputError(f"the selection {selection!r} matches no amino acid")
    return mask
