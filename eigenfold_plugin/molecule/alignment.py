"""Matching residues by sequence alignment."""

import itertools
import re

import gemmi
import numpy as np

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin.molecule.topology import Molecule, Topology

_LEAST_IDENTITY = 0.5
_SHORTEST_RUN, _RUN_IDENTITY = 4, 0.35
_SHORTEST_MOVED_PART, _MOVED_IDENTITY = 8, 0.9


def align(first: str, second: str, piece: np.ndarray) -> np.ndarray:
    """Align two sequences, and return the pairs of places that match, (m, 2).

    `piece` numbers the unbroken runs of `second`, between which a gap costs nothing to open.
    """
    if first == second:
        return np.repeat(np.arange(len(first))[:, None], 2, 1)
    scoring = gemmi.AlignmentScoring("b")  # BLOSUM62
    # A gap opens for free at the ends and where the second's chain is broken.
    opening = np.where(np.diff(piece, prepend=-1, append=-1), 0, scoring.gapo)
    names = (
        gemmi.expand_one_letter_sequence(each, gemmi.ResidueKind.AA) for each in (first, second)
    )
    alignment = gemmi.align_string_sequences(next(names), next(names), opening.tolist(), scoring)
    runs = re.findall(r"(\d+)(\D)", alignment.cigar_str())
    steps = np.repeat([step for _, step in runs], [int(count) for count, _ in runs])
    return np.stack([np.flatnonzero(steps[steps != gap] == "M") for gap in "DI"], 1)


def _identical(first: str, second: str, pairs: np.ndarray) -> np.ndarray:
    return np.array(list(first))[pairs[:, 0]] == np.array(list(second))[pairs[:, 1]]


def _check_same(first: str, second: str, pairs: np.ndarray, names: str) -> None:
    if _identical(first, second, pairs).sum() < _LEAST_IDENTITY * min(len(first), len(second)):
        raise InputError(f"{names} are different proteins: under half of their residues match")


def trace_on_sequence(
    topology: Topology, trace: np.ndarray, sequence: str, name: str
) -> np.ndarray:
    """Return the structure's CA for each letter of `sequence`, (..., letters, 3), or else NaN."""
    own = "".join(topology.sequences)
    pairs = align(sequence, own, topology.tokens.piece[topology.is_protein])
    _check_same(sequence, own, pairs, name)
    matched = np.full((*trace.shape[:-2], len(sequence), 3), np.nan)
    matched[..., pairs[:, 0], :] = trace[..., np.flatnonzero(topology.is_protein)[pairs[:, 1]], :]
    return matched


def _align_strictly(letters: list[str], pieces: list[np.ndarray], identity: float) -> np.ndarray:
    """An alignment without its short or poor runs, which are what unrelated stretches give."""
    pairs = align(letters[0], letters[1], pieces[1])
    if letters[0] == letters[1] or not len(pairs):
        return pairs
    # A run ends where either side skips a residue or starts a new piece.
    places = pairs + np.stack([pieces[side][pairs[:, side]] for side in (0, 1)], 1)
    run = (np.diff(places, axis=0, prepend=-2) != 1).any(1).cumsum() - 1
    length, same = np.bincount(run), np.bincount(run, _identical(letters[0], letters[1], pairs))
    return pairs[((length >= _SHORTEST_RUN) & (same >= identity * length))[run]]


def _extend_pairs(
    pairs: np.ndarray, letters: list[np.ndarray], pieces: list[np.ndarray]
) -> np.ndarray:
    """`pairs`, and the equal residues that continue them along both chains."""
    found, taken = dict(pairs.tolist()), set(pairs[:, 1].tolist())
    for (i, j), step in itertools.product(pairs.tolist(), (-1, 1)):
        a, b = i + step, j + step
        while (
            0 <= a < len(letters[0])
            and 0 <= b < len(letters[1])
            and a not in found
            and b not in taken
        ):
            if (
                letters[0][a] != letters[1][b]
                or pieces[0][a] != pieces[0][i]
                or pieces[1][b] != pieces[1][j]
            ):
                break
            taken.add(found.setdefault(a, b))
            a, b = a + step, b + step
    return np.array(list(found.items()), int).reshape(-1, 2)


def _match_protein(first: Topology, second: Topology, names: str) -> np.ndarray:
    letters = [np.array(list("".join(each.sequences))) for each in (first, second)]
    pieces = [first.tokens.piece, second.tokens.piece]
    pairs, identity, least = np.zeros((0, 2), int), _RUN_IDENTITY, 1
    while True:  # Later rounds find the chains that come in another order.
        left = [np.setdiff1d(range(len(letters[side])), pairs[:, side]) for side in (0, 1)]
        if min(map(len, left)) < least:
            break
        found = _align_strictly(
            ["".join(each[rows]) for each, rows in zip(letters, left, strict=True)],
            [
                each[rows] + (np.diff(rows, prepend=-1) > 1).cumsum()
                for each, rows in zip(pieces, left, strict=True)
            ],
            identity,
        )
        if len(found) < least:
            break
        pairs = np.vstack([pairs, np.stack([left[side][found[:, side]] for side in (0, 1)], 1)])
        pairs = _extend_pairs(pairs, letters, pieces)
        identity, least = _MOVED_IDENTITY, _SHORTEST_MOVED_PART
    _check_same("".join(letters[0]), "".join(letters[1]), pairs, names)
    return pairs


def _hetero_keys(topology: Topology) -> dict[tuple[str, int, int], int]:
    """The caps and hetero groups, each known by its name, as the kth of so many."""
    table, keys = topology.residues, dict[tuple[str, int, int], int]()
    rows = np.flatnonzero(table.kind != "protein")
    for name in set(table.name[rows].tolist()):
        own = rows[table.name[rows] == name].tolist()
        keys |= {(name, place, len(own)): residue for place, residue in enumerate(own)}
    return keys


def match_atoms(first: Topology, second: Topology, names: str) -> np.ndarray:
    """Find the pairs of the same atom in two topologies, (m, 2), in the second's order.

    Amino acids match by alignment, and share only their backbone and CB if their parents
    differ. Other residues match in order, where both have as many of that name.
    """
    rows = [np.flatnonzero(each.residues.kind == "protein").tolist() for each in (first, second)]
    matched = _match_protein(first.protein, second.protein, names).tolist()
    partner = {rows[0][one]: rows[1][other] for one, other in matched}
    theirs = _hetero_keys(second)
    partner |= {own: theirs[key] for key, own in _hetero_keys(first).items() if key in theirs}

    def keys(topology: Topology, renumber: dict[int, int] | None) -> dict[tuple, int]:
        atoms, table, found = topology.atoms, topology.residues, {}
        kinds = np.where(table.parent == "", table.name, table.parent)
        columns = atoms.residue, kinds[atoms.residue], atoms.name
        for atom, (residue, kind, name) in enumerate(
            zip(*(each.tolist() for each in columns), strict=True)
        ):
            place = residue if renumber is None else renumber.get(residue)
            key = place, "" if name in ("N", "CA", "C", "O", "CB") else kind, name, 0
            while key in found:  # A ligand's atoms may share a name.
                key = (*key[:3], key[3] + 1)
            if place is not None:
                found[key] = atom
        return found

    ours = keys(first, partner)
    return np.array([(ours[key], atom) for key, atom in keys(second, None).items() if key in ours])


def shared_atoms(first: Molecule, second: Molecule) -> np.ndarray:
    """Find the rows of the atoms that both have placed, (2, m), in the second's order."""
    atoms = match_atoms(first.topology, second.topology, f"{first.name} and {second.name}").T
    is_placed = np.isfinite(first.coordinates()[atoms[0], 0] + second.coordinates()[atoms[1], 0])
    return atoms[:, is_placed]
