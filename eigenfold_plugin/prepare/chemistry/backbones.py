"""Putting amino acids in chain order, and telling bonds from gaps and gaps from new chains."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin.molecule import geometry, periodic
from eigenfold_plugin.molecule.records import Cell, Contents
from eigenfold_plugin.molecule.residues import CA, CA_CA, OXT, C, N
from eigenfold_plugin.molecule.sequence import chain_ids
from eigenfold_plugin.molecule.topology.bond_graph import both_ways
from eigenfold_plugin.prepare.chemistry.amino_acids import Member
from eigenfold_plugin.prepare.chemistry.residue_bonds import torn_error

# The longest C-N bond in Å: beside an OXT, as a rule, if declared, and if the numbers run on.
_BESIDE_OXT, _PEPTIDE, _IF_DECLARED, _IF_NUMBERED_SO = 1.6, 2.0, 2.5, 3.5
_SHORTEST_CA, _BONDED_CA, _BONDED_CA_IF_NUMBERED_SO = 2.5, 4.3, 5.0
_MOST_STACKED, _WIDEST_RESIDUE, _NARROWEST_BOX = 0.2, 11.0, 20.0


_Rows = np.ndarray | int


class Chains(NamedTuple):
    """The `members` of chains in order, with each one's `slots` (n, 15, 3), `piece` and `chain`.

    `loners` are capped single residues. `box` is the periodic box, if there is one, and `was_cut`
    says whether it cut the protein.
    """

    members: list[Member]
    slots: np.ndarray
    piece: np.ndarray
    chain: np.ndarray
    loners: list[Member]
    box: np.ndarray | None
    was_cut: bool


class _Labels:
    """What the source says of each member, as columns."""

    def __init__(self, members: Sequence[Member]) -> None:
        firsts = [each.residue.first for each in members]
        self.chain = np.array([each.chain for each in firsts])
        self.segment = np.array([each.segment for each in firsts])
        self.number = np.array([each.number for each in firsts])
        self.part = np.array([each.part for each in firsts])
        self.rows = np.array([each.rows for each in members])
        self.is_cap = np.array([each.kind < 0 for each in members])
        self.is_modified = np.array([bool(each.backbone) for each in members])

    def may_share_chain(self, first: _Rows, second: _Rows) -> np.ndarray:
        a, b = self.chain[first], self.chain[second]
        return (a == b) | (a == "") | (b == "")

    def differ_in_segment(self, first: _Rows, second: _Rows) -> np.ndarray:
        a, b = self.segment[first], self.segment[second]
        return (a != b) & (a != "") & (b != "")

    def is_ended(self, first: _Rows, second: _Rows) -> np.ndarray:
        """Whether an OXT, a TER record or a new segment says that a chain ends between two."""
        is_parted = (self.part[first] != self.part[second]) | self.differ_in_segment(first, second)
        return is_parted | (self.rows[first, OXT] >= 0) | (self.chain[first] != self.chain[second])


def _bonded_to_next(labels: _Labels, slots: np.ndarray, contents: Contents) -> np.ndarray:
    """Whether each member but the last has a peptide bond to the next in the source."""
    this, following = np.arange(len(slots) - 1), np.arange(1, len(slots))
    peptide = geometry.distance(slots[:-1, C], slots[1:, N])
    step = geometry.distance(slots[:-1, CA], slots[1:, CA])
    longest = np.full(len(this), _PEPTIDE)
    if len(contents.bonds) and (peptide >= _PEPTIDE).any():
        keys = labels.rows[:-1, C] * len(contents.records) + labels.rows[1:, N]
        longest[np.isin(keys, both_ways(contents.bonds) @ [len(contents.records), 1])] = (
            _IF_DECLARED
        )
    longest[labels.rows[:-1, OXT] >= 0] = _BESIDE_OXT
    # A rough model, or one with no N or C, is bonded where nothing says that the chain ends.
    is_numbered = (np.diff(labels.number) == 1) & (step < _BONDED_CA_IF_NUMBERED_SO)
    is_rough = np.where(
        np.isnan(peptide),
        is_numbered | (step < _BONDED_CA),
        is_numbered & (peptide < _IF_NUMBERED_SO),
    )
    is_rough &= ~(labels.is_ended(this, following) | labels.is_cap[:-1] | labels.is_cap[1:])
    return labels.may_share_chain(this, following) & ((peptide < longest) | is_rough)


def _runs(labels: _Labels, slots: np.ndarray, bonded: np.ndarray) -> list[np.ndarray]:
    """The members of each unbroken piece. Some programs list caps and HETATM residues last."""
    runs = np.split(np.arange(len(slots)), np.flatnonzero(~bonded) + 1)
    first, last = (np.array([run[end] for run in runs]) for end in (0, -1))
    starts = np.flatnonzero(labels.rows[first, N] >= 0)
    ends = np.flatnonzero((labels.rows[last, C] >= 0) & (labels.rows[last, OXT] < 0))
    gaps, nearest = geometry.Neighbours(slots[first[starts], N]).nearest(slots[last[ends], C])
    ends, starts = ends[gaps < _BESIDE_OXT], starts[nearest[gaps < _BESIDE_OXT]]
    is_step = labels.may_share_chain(last[ends], first[starts]) & (ends != starts)
    before = dict(zip(starts[is_step].tolist(), ends[is_step].tolist(), strict=True))
    after, joined = {end: start for start, end in before.items()}, []
    left = dict.fromkeys(range(len(runs)))
    for run in range(len(runs)):
        if run not in left:
            continue
        path = [run]
        while (earlier := before.get(path[0], run)) != run:
            path.insert(0, earlier)
        path = [run] if path[0] in before else path  # A ring starts where the source starts it.
        while (later := after.get(path[-1], path[0])) not in path:
            path.append(later)
        joined.append(np.concatenate([runs[left.pop(each) or each] for each in path]))
    return joined


def _name_chains(labels: _Labels, runs: list[np.ndarray], trace: np.ndarray) -> list[str]:
    """A chain ID for each piece. Two pieces share one only if a gap is all that parts them."""
    free, names = chain_ids(set(labels.chain.tolist())), list[str]()
    used, last, last_given = defaultdict[str, set[int]](set), 0, None
    for run in runs:
        run = run[~labels.is_cap[run]]
        given, numbers = max(labels.chain[run].tolist()), set(labels.number[run].tolist())
        if given != last_given:
            name = given
        else:
            skip = labels.number[run[0]] - labels.number[last]
            reaches = skip > 1 and geometry.distance(trace[last], trace[run[0]]) < CA_CA * skip
            if given:
                is_gap = reaches or not labels.is_ended(last, run[0])
            else:
                is_gap = reaches and labels.rows[last, OXT] < 0
            name = names[-1] if is_gap and not labels.differ_in_segment(last, run[0]) else ""
        # Residues with insertion codes share a number, and a gap may fall among them.
        is_repeat = len(numbers & used[name]) > 1
        names.append(next(free) if is_repeat or not name else name)
        used[names[-1]] |= numbers
        last, last_given = run[-1], given
    return names


def _check_scale(
    members: Sequence[Member], trace: np.ndarray, bonded: np.ndarray, source: str
) -> None:
    steps = geometry.distance(trace[1:], trace[:-1])[bonded]
    if not len(steps) or np.median(steps) < _SHORTEST_CA:
        raise InputError(f"{source}: no two residues are a bond apart; are the coordinates in Å?")
    piece = np.append(0, (~bonded).cumsum())
    if not piece[-1]:
        return
    nearest = geometry.Neighbours(trace).nearest_others()
    is_near = geometry.distance(trace, trace[nearest]) < _SHORTEST_CA / 2
    stacked = np.flatnonzero(is_near & (piece[nearest] != piece))
    if len(stacked) > _MOST_STACKED * len(trace):
        raise InputError(
            f"{source}: {members[stacked[0]].residue} and many more residues lie on top of another "
            "chain's; are these several models of one protein?"
        )


def _check_whole(
    members: Sequence[Member], labels: _Labels, slots: np.ndarray, source: str
) -> None:
    """Refuse a residue that is torn apart, or a chain that leaps away and later leaps back."""
    reach = np.nanmax(geometry.distance(slots, slots[:, CA, None]), 1)
    for row in np.flatnonzero(reach > _WIDEST_RESIDUE).tolist():
        raise torn_error(source, f"{members[row].residue} has atoms {reach[row]:.0f} Å apart")
    steps, this = np.diff(slots[:, CA], axis=0), np.arange(len(slots) - 1)
    runs_on = (np.diff(labels.number) == 1) & ~labels.is_ended(this, this + 1)
    leaps = np.flatnonzero(runs_on & (np.linalg.norm(steps, axis=1) > _NARROWEST_BOX))
    if len(leaps) < 2:
        return
    misses = geometry.Neighbours(steps[leaps]).nearest(-steps[leaps])[0]
    # Two whole chains leap once; a cut chain's leaps are lattice vectors, give or take one step.
    if (misses < 2 * CA_CA).sum() > len(leaps) / 2:
        raise torn_error(
            source, f"the chain leaps away after {members[leaps[0]].residue}, and back"
        )


def _make_whole(labels: _Labels, slots: np.ndarray, cell: Cell) -> np.ndarray:
    this = np.arange(len(slots) - 1)
    slots = periodic.make_whole(slots, labels.may_share_chain(this, this + 1), cell.vectors)
    if not labels.is_modified.any():
        return slots
    # A residue such as a chromophore is too long for its neighbours to be found by their CA atoms.
    ends = slots[:, [N, C]].reshape(-1, 3)
    moved = periodic.unwrap(ends, cell.vectors, within=np.tile([_PEPTIDE, 0], len(slots)))
    shifts = np.nan_to_num(moved - ends)[::2, None]
    return slots if np.isnan(ends).any() else slots + shifts


def find_chains(
    members: list[Member], slots: np.ndarray, contents: Contents, source: str
) -> Chains:
    """Find the chains among `members`, whose atoms are at `slots` (n, 15, 3), and make them whole.

    An amino acid that is bonded to no other is in no chain. Raises `InputError` if the coordinates
    are on the wrong scale, lie on top of each other, or are cut by a box that the source lacks.
    """
    labels, cell, as_given = _Labels(members), contents.cell, slots
    if cell is not None:
        slots = _make_whole(labels, slots, cell)
    # No crystal structure is cut by its cell, so a cell that cuts the protein is a box.
    was_cut = not np.array_equal(slots, as_given, equal_nan=True)
    box = cell.vectors if cell is not None and (cell.is_box or was_cut) else None
    bonded = _bonded_to_next(labels, slots, contents)
    _check_scale(members, slots[:, CA], bonded, source)
    _check_whole(members, labels, slots, source)

    runs = _runs(labels, slots, bonded)
    sizes = [(~labels.is_cap[run]).sum() for run in runs]
    loners = [
        members[x] for run, n in zip(runs, sizes, strict=True) if n == 1 < len(run) for x in run
    ]
    if not (runs := [run for run, size in zip(runs, sizes, strict=True) if size > 1]):
        raise InputError(f"{source}: found no chain of two or more amino acids")
    order, piece = np.concatenate(runs), np.repeat(np.arange(len(runs)), list(map(len, runs)))
    if box is not None:
        slots = slots.copy()
        slots[order] = periodic.gather(slots[order], piece, box)
        was_cut = not np.array_equal(slots[order], as_given[order], equal_nan=True)
    chain = np.array(_name_chains(labels, runs, slots[:, CA]))[piece]
    return Chains([members[row] for row in order], slots[order], piece, chain, loners, box, was_cut)
