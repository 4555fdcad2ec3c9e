"""Protein chains to train and validate on."""

import logging
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from eigenfold_plugin import sources
from eigenfold_plugin.errors import InputError
from eigenfold_plugin.io import text
from eigenfold_plugin.io.structures import READERS
from eigenfold_plugin.molecule import residues
from eigenfold_plugin.molecule.records import Record
from eigenfold_plugin.molecule.sequence import from_sequence
from eigenfold_plugin.molecule.structure import from_records
from eigenfold_plugin.molecule.topology import Molecule, Topology

logger = logging.getLogger(__name__)

_MISSING = -32768
_SHORTEST_PIECE = 30


@dataclass(frozen=True, kw_only=True)
class Chain:
    """One chain. `positions` is (residues, 14, 3) in Å, NaN where an atom is missing."""

    name: str
    sequence: str
    split: str
    positions: np.ndarray
    rmsf: np.ndarray | None = None

    @property
    def trace(self) -> np.ndarray:
        """CA positions, (residues, 3)."""
        return self.positions[:, residues.CA]

    @property
    def resolved_share(self) -> float:
        """The share of residues that have coordinates."""
        return float(np.isfinite(self.trace[:, 0]).mean())

    @property
    def is_calibration(self) -> bool:
        """One chain in ten is kept from the trunk, for the networks that learn from its errors."""
        return zlib.crc32(self.sequence.encode()) % 10 == 3

    @property
    def has_side_chains(self) -> bool:
        """Whether most residues have an atom past CB."""
        return bool(np.isfinite(self.positions[:, residues.CB + 1, 0]).mean() > 0.5)

    def topology(self) -> Topology:
        """The whole sequence, resolved or not."""
        return from_sequence(self.sequence, self.name).topology

    def molecule(self) -> Molecule:
        """The resolved residues, numbered from 1 by their place in the sequence."""
        types = [residues.LETTERS.find(letter) for letter in self.sequence.replace("X", "G")]
        resolved = np.isfinite(self.positions[..., 0]) & (residues.ATOM_NAMES[types, :-1] != "")
        rows, slots = resolved.nonzero()
        records = (
            Record(
                residues.AMINO_ACIDS[types[row]].atoms[slot],
                residues.NAMES[types[row]],
                row + 1,
                xyz,
            )
            for row, slot, xyz in zip(
                rows.tolist(), slots.tolist(), self.positions[resolved].tolist(), strict=True
            )
        )
        return from_records((record._replace(chain="A") for record in records), self.name)

    def rmsf_of(self, molecule: Molecule) -> np.ndarray:
        """MD's RMSF at the tokens of a molecule made from this chain."""
        if self.rmsf is None:
            raise InputError(f"{self.name} has no RMSF")
        return self.rmsf[molecule.topology.tokens.number - 1]


def _angstrom(hundredths: np.ndarray) -> np.ndarray:
    return np.where(hundredths == _MISSING, np.nan, hundredths.astype(np.float32) / 100)


def read_archive(path: Path) -> Iterator[Chain]:
    """Yield the chains of one archive, laid out as docs/training.md describes."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a NumPy archive of plain arrays") from error
    if missing := {"name", "sequence", "split", "offset", "ca", "local"} - arrays.keys():
        raise InputError(f"{path} lacks the arrays {', '.join(sorted(missing))}")
    positions = _angstrom(arrays["ca"])[:, None] + _angstrom(arrays["local"])
    positions[:, 1] = _angstrom(arrays["ca"])
    for index, name in enumerate(arrays["name"]):
        rows = slice(*arrays["offset"][index : index + 2])
        yield Chain(
            name=str(name),
            sequence=arrays["sequence"][index].decode(),
            split=str(arrays["split"][index]),
            positions=positions[rows],
            rmsf=arrays["rmsf"][rows] if "rmsf" in arrays else None,
        )


def _from_structure(path: Path) -> Iterator[Chain]:
    topology = (molecule := sources.read(path).protein).topology
    slots = topology.to_slots(molecule.coordinates())[:, :-1].astype(np.float32)
    for piece, sequence in enumerate(topology.sequences):
        if len(sequence) >= _SHORTEST_PIECE:
            yield Chain(
                name=f"{text.stem(path)}/{piece}",
                sequence=sequence,
                # By sequence, so that copies of a chain never land on both sides.
                split="valid" if zlib.crc32(sequence.encode()) % 20 == 0 else "train",
                positions=slots[topology.tokens.piece == piece],
            )


def read_chains(folder: Path) -> list[Chain]:
    """The chains in `folder`: its chains/*.npz archives, or else its structure files."""
    if archives := sorted(folder.glob("chains/*.npz")):
        return [chain for archive in archives for chain in read_archive(archive)]
    chains: list[Chain] = []
    for path in sorted(folder.glob("*")):
        if text.suffix(path) in READERS:
            try:
                chains += _from_structure(path)
            except InputError as error:
                logger.warning("Skipped %s", error)
    if not chains:
        raise InputError(
            f"{folder} holds neither chains/*.npz nor structure files with chains of "
            f"{_SHORTEST_PIECE} residues or more"
        )
    return chains


def read_atlas(folder: Path) -> list[Chain]:
    """The chains in `folder`/atlas.npz that have both coordinates and RMSF."""
    return [chain for chain in read_archive(folder / "atlas.npz") if chain.resolved_share > 0]
