"""From the atom records of any file or toolkit to a molecule. All repair of input happens here."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from eigenfold_plugin.errors import InputError
from eigenfold_plugin.molecule import geometry, naming, periodic, residues
from eigenfold_plugin.molecule.residues import CA, N_SLOTS, SG, C, N
from eigenfold_plugin.molecule.sequence import chain_ids
from eigenfold_plugin.molecule.topology import Molecule, protein_topology

MAX_RESIDUES = 12_000
_LONGEST_PEPTIDE, _LONGEST_DISULFIDE = 2.0, 2.6
_SHORTEST_CA, _BONDED_CA, _BONDED_CA_IF_NUMBERED_SO = 2.5, 4.3, 5.0
_MOST_STACKED = 0.2


class Record(NamedTuple):
    """One atom as its source gives it, in Å."""

    name: str
    residue: str
    number: int
    position: tuple[float, float, float]
    insertion: str = ""
    chain: str = ""
    segment: str = ""
    alternate: str = ""
    occupancy: float = 1.0


class Cell(NamedTuple):
    """Lattice vectors as rows, in Å. `is_box` if they are a simulation's, not a crystal's."""

    vectors: np.ndarray
    is_box: bool


@dataclass
class _Residue:
    """The records that share a place in the chain, by alternate location and atom name."""

    first: Record
    conformers: dict[str, dict[str, Record]] = field(default_factory=dict)

    def takes(self, record: Record) -> bool:
        first = self.first
        return (
            (record.number, record.insertion) == (first.number, first.insertion)
            and (record.chain, record.segment) == (first.chain, first.segment)
            and (record.residue == first.residue or bool(record.alternate))
            # Hydrogens and a ligand's atoms may share names; a second CA starts a new residue.
            and (record.name != "CA" or "CA" not in self.conformers.get(record.alternate, ()))
        )

    def choose(self) -> tuple[str, dict[str, Record]]:
        """The name and atoms of the most occupied conformer."""
        alternates = sorted(
            (atoms for key, atoms in self.conformers.items() if key),
            key=lambda atoms: -np.mean([atom.occupancy for atom in atoms.values()]),
        )
        name = next(iter(alternates[0].values())).residue if alternates else self.first.residue
        chosen = dict(self.conformers.get("", {}))
        for atoms in alternates:
            chosen = {key: atom for key, atom in atoms.items() if atom.residue == name} | chosen
        return name, chosen

    def __str__(self) -> str:
        first = self.first
        return f"{first.chain}:{first.residue} {first.number}{first.insertion}".lstrip(":")


def _group(records: Iterable[Record]) -> Iterator[_Residue]:
    current = None
    for record in records:
        if current is None or not current.takes(record):
            if current is not None:
                yield current
            current = _Residue(record)
        current.conformers.setdefault(record.alternate, {}).setdefault(record.name, record)
    if current is not None:
        yield current


def _counted(names: Counter[str]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in names.most_common())


@dataclass
class _Survey:
    """The amino acids among the records, and an account of everything else."""

    kept: list[_Residue] = field(default_factory=list)
    types: list[int] = field(default_factory=list)
    slots: list[np.ndarray] = field(default_factory=list)
    unknown: set[int] = field(default_factory=set)
    dropped: Counter[str] = field(default_factory=Counter)
    renamed: Counter[str] = field(default_factory=Counter)
    n_alternates: int = 0

    def add(self, residue: _Residue, source: str) -> None:
        given, atoms = residue.choose()
        name = naming.standard_residue(given) or naming.parent_residue(given)
        if "CA" not in atoms or (name is None and not {"N", "C"} <= atoms.keys()):
            self.dropped[given] += 1
            return
        if len(self.kept) == MAX_RESIDUES:
            raise InputError(f"{source}: over {MAX_RESIDUES:,} residues, which is the limit")
        if name is None:
            self.unknown.add(len(self.kept))
            name = "GLY"
        elif name != given:
            self.renamed[f"{given} as {name}"] += 1
        kind = residues.NAMES.index(name)
        order = residues.AMINO_ACIDS[kind].atoms
        slots = np.full((N_SLOTS, 3), np.nan)
        for atom in atoms.values():
            if (standard := naming.standard_atom(name, atom.name)) and standard in order:
                if not np.isfinite(sum(atom.position)):
                    raise InputError(f"{source}: {atom.name} of {residue} has no finite position")
                slots[order.index(standard)] = atom.position
        self.kept.append(residue)
        self.types.append(kind)
        self.slots.append(slots)
        self.n_alternates += len(residue.conformers.keys() - {""}) > 1

    def notices(self) -> Iterator[str]:
        if self.dropped:
            yield f"Left out what is no part of a protein chain: {_counted(self.dropped)}."
        if self.renamed:
            yield f"Modelled {_counted(self.renamed)}."
        if self.n_alternates:
            yield f"Took the most occupied location for {self.n_alternates} residue(s)."


def _links(slots: np.ndarray, number: np.ndarray) -> np.ndarray:
    """Whether each residue is near enough to the next to be bonded to it."""
    peptide = geometry.distance(slots[:-1, C], slots[1:, N])
    step = geometry.distance(slots[:-1, CA], slots[1:, CA])
    return (
        (peptide < _LONGEST_PEPTIDE)
        | (np.isnan(peptide) & (step < _BONDED_CA))
        | ((np.diff(number) == 1) & (step < _BONDED_CA_IF_NUMBERED_SO))
    )


def _disulfides(types: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Pairs of cysteines, nearest first, with one partner each."""
    rows = np.flatnonzero((types == residues.CYSTEINE) & np.isfinite(slots[:, SG, 0]))
    pairs = rows[KDTree(slots[rows, SG]).query_pairs(_LONGEST_DISULFIDE, output_type="ndarray")]
    lengths = geometry.distance(slots[pairs[:, 0], SG], slots[pairs[:, 1], SG])
    chosen: list[int] = []
    for pair in pairs[np.argsort(lengths)]:
        if not set(pair) & set(chosen):
            chosen.extend(pair)
    return np.array(chosen, int).reshape(-1, 2)


def _stacked(trace: np.ndarray, piece: np.ndarray) -> np.ndarray:
    """The residues whose CA all but coincides with one in another piece."""
    gaps, nearest = KDTree(trace).query(trace, 2)
    return np.flatnonzero((gaps[:, 1] < _SHORTEST_CA / 2) & (np.ptp(piece[nearest], axis=1) > 0))


def _name_chains(firsts: list[Record], piece: np.ndarray) -> np.ndarray:
    """The given chain IDs; where there are none, a free one for each piece."""
    given = {record.chain for record in firsts}
    free = (each for each in chain_ids() if each not in given)
    starts = np.unique(piece, return_index=True)[1]
    return np.array([firsts[start].chain or next(free) for start in starts])[piece]


def from_records(records: Iterable[Record], name: str, cell: Cell | None = None) -> Molecule:
    """The protein among `records`, whole, under standard names, and with its gaps as breaks."""
    survey = _Survey()
    for residue in _group(records):
        survey.add(residue, name)
    if not survey.kept:
        raise InputError(f"{name}: found no protein residues")

    firsts, slots = [residue.first for residue in survey.kept], np.array(survey.slots)
    labels = np.array([(record.chain, record.segment) for record in firsts])
    number = np.array([record.number for record in firsts])
    same_chain = (labels[1:] == labels[:-1]).all(1)
    as_given = slots
    if cell is not None:
        slots = periodic.make_whole(slots, same_chain, cell.vectors)
    linked = np.append(False, same_chain & _links(slots, number))

    # An amino acid bonded to no other is a ligand, or a stray that no force field can hold.
    in_chain = linked | np.roll(linked, -1)
    if unknown := [survey.kept[row] for row in sorted(survey.unknown) if in_chain[row]]:
        raise InputError(
            f"{name}: {unknown[0]} is in the chain but is no L-amino acid that this program "
            "knows; rename it to a standard residue"
        )
    steps = geometry.distance(slots[1:, CA], slots[:-1, CA])[linked[1:]]
    if not len(steps) or np.median(steps) < _SHORTEST_CA:
        raise InputError(f"{name}: no two residues are a bond apart; are the coordinates in Å?")
    if len(stacked := _stacked(slots[:, CA], (~linked).cumsum())) > _MOST_STACKED * len(slots):
        raise InputError(
            f"{name}: {survey.kept[stacked[0]]} and many more residues lie on top of another "
            "chain's; are these several models of one protein?"
        )
    survey.dropped.update(f"lone {survey.kept[row]}" for row in np.flatnonzero(~in_chain))
    firsts = [record for record, keep in zip(firsts, in_chain, strict=True) if keep]
    types, slots = np.array(survey.types)[in_chain], slots[in_chain]
    piece = (~linked[in_chain]).cumsum() - 1

    notices = list(survey.notices())
    if cell is not None and cell.is_box:
        slots = periodic.gather(slots, piece, cell.vectors)
    if not np.array_equal(slots, as_given[in_chain], equal_nan=True):
        notices.append("Made the protein whole across its periodic box.")
    topology = protein_topology(
        types,
        number=number[in_chain],
        insertion=np.array([record.insertion for record in firsts]),
        chain=_name_chains(firsts, piece),
        piece=piece,
        disulfides=_disulfides(types, slots),
    )
    chain = topology.tokens.chain
    if len(gaps := np.flatnonzero((np.diff(piece) > 0) & (chain[1:] == chain[:-1]))):
        after = ", ".join(topology.label(gap) for gap in gaps.tolist())
        notices.append(f"Left the chain open, with charged ends, at the gap after {after}.")
    positions = topology.from_slots(slots)
    return Molecule(name=name, topology=topology, positions=positions, notices=tuple(notices))
