"""Biological assemblies, from a file's header or from its models."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import gemmi
import numpy as np

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin.molecule import geometry
from eigenfold_plugin.molecule.records import Contents, Copy, Link, Record
from eigenfold_plugin.molecule.sequence import chain_ids

MAX_ATOMS = 2_000_000
_SAME_SHAPE, _OVERLAP, _MOST_OVERLAPPING, _TOUCHING = 0.02, 3.0, 0.05, 10.0


def find_assemblies(
    structure: gemmi.Structure, chains: np.ndarray, subchains: np.ndarray
) -> dict[str, list[Copy]]:
    """List the parts of each assembly, given each record's author chain and label chain."""
    return {
        assembly.name: [
            Copy(
                np.flatnonzero(np.isin(chains, part.chains) | np.isin(subchains, part.subchains)),
                np.array(operator.transform.mat.tolist()).T,
                np.array(operator.transform.vec.tolist()),
            )
            for part in assembly.generators
            for operator in part.operators
        ]
        for assembly in structure.assemblies
    }


def are_copies(first: Sequence[Record], second: Sequence[Record], is_expected: bool) -> bool:
    """Tell whether two models are parts of one assembly, and not two states of one molecule.

    They must not overlap. Unless an assembly `is_expected`, the second must also be the first
    exactly, but turned, and touch it.
    """
    a, b = (np.array([x.position for x in each if x.name == "CA"]) for each in (first, second))
    if not (len(a) and len(b) and np.isfinite(a.sum() + b.sum())):
        return False
    gaps = geometry.Neighbours(a).nearest(b)[0]
    if (gaps < _OVERLAP).mean() > _MOST_OVERLAPPING or is_expected:
        return bool((gaps < _OVERLAP).mean() <= _MOST_OVERLAPPING)
    if a.shape != b.shape or gaps.min() > _TOUCHING:
        return False
    rotation, shift = geometry.fit(a, b)
    is_turned = np.trace(rotation) < 2.9
    return bool(is_turned and geometry.distance(a @ rotation + shift, b).max() < _SAME_SHAPE)


def join_contents(parts: Iterable[Contents], name: str, *, rename: bool = False) -> Contents:
    """Join sets of atoms, each with its bonds and sequences, and with no cell.

    If `rename`, a chain keeps its ID in the first part that has it, and gets a free one in others.
    """
    found, count = list[Contents](), 0
    for part in parts:
        if (count := count + len(part.records)) > MAX_ATOMS:
            raise InputError(f"{name}: the assembly is over the limit of {MAX_ATOMS:,} atoms")
        found.append(part)
    free, taken = chain_ids({record.chain for part in found for record in part.records}), set[str]()
    records, bonds, links = list[Record](), [], list[Link]()
    sequences: dict[str, Sequence[str]] = {}
    for part in found:
        own, start = dict.fromkeys(record.chain for record in part.records), len(records)
        new = {chain: next(free) if rename and chain in taken else chain for chain in own}
        taken |= own.keys()
        sequences = {new.get(key, key): x for key, x in part.sequences.items()} | sequences
        records += (record._replace(chain=new[record.chain]) for record in part.records)
        bonds.append(part.bonds + start)
        for link in part.links:
            a, b = ((tuple(row + start for row in rows), atom) for rows, atom in link)
            links.append((a, b))
    joined = replace(found[0], records=records, bonds=np.vstack(bonds), links=links)
    return replace(joined, sequences=sequences, cell=None, models=None)


def build_assembly(contents: Contents, assembly: str, name: str) -> Contents:
    """Return the atoms of one assembly. A chain's first copy keeps its ID; others get free ones."""
    known = contents.assemblies()
    if not known.get(assembly):
        raise InputError(
            f"{name} has no assembly {assembly!r} (it has: {', '.join(known) or 'none'})"
        )
    if sum(len(copy.rows) for copy in known[assembly]) > MAX_ATOMS:
        raise InputError(f"{name}: assembly {assembly} is over the limit of {MAX_ATOMS:,} atoms")

    def move(copy: Copy) -> Contents:
        part = contents.take(copy.rows)
        points = np.reshape([each.position for each in part.records], (-1, 3))
        pairs = zip(part.records, (points @ copy.rotation + copy.shift).tolist(), strict=True)
        return replace(part, records=[each._replace(position=tuple(xyz)) for each, xyz in pairs])

    return join_contents(map(move, known[assembly]), name, rename=True)
