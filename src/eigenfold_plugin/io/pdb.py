"""Reading PDB files as MD programs write them.

The columns are read here because the libraries each lose something that such files need: gemmi the
fourth letter of a residue's name, MDAnalysis the space group, OpenMM the occupancies.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from eigenfold_plugin.adapters.mdanalysis import cell_of
from eigenfold_plugin.errors import InputError
from eigenfold_plugin.io.text import read_text
from eigenfold_plugin.molecule.structure import Cell, Record, from_records
from eigenfold_plugin.molecule.topology import Molecule

_HYBRID_36_OFFSET = 10_000 - int("A000", 36)


def _residue_number(columns: str) -> int:
    return int(columns, 36) + _HYBRID_36_OFFSET if columns[0].isalpha() else int(columns)


def _records(lines: list[str], path: Path) -> Iterator[Record]:
    """The atoms of the first model."""
    started = False
    for count, line in enumerate(lines, 1):
        if line.startswith(("ATOM", "HETATM")):
            started = True
            try:
                if len(line) < 54:
                    raise ValueError("the line ends early")
                # A fifth digit of the number spills into the insertion code's column.
                spills = line[26].isdigit()
                yield Record(
                    name=line[12:16].strip(),
                    residue=line[17:21].strip(),
                    number=_residue_number(line[22 : 26 + spills]),
                    position=(float(line[30:38]), float(line[38:46]), float(line[46:54])),
                    insertion="" if spills else line[26].strip(),
                    chain=line[21].strip(),
                    segment=line[72:76].strip(),
                    alternate=line[16].strip(),
                    occupancy=float(line[54:60].strip() or 1) if line[16] != " " else 1.0,
                )
            except ValueError as error:
                raise InputError(f"{path}: line {count} is no valid atom record: {error}") from None
        elif started and line.startswith(("END", "MODEL")):
            return


def _cell(lines: list[str]) -> Cell | None:
    line = next((line for line in lines if line.startswith("CRYST1")), "")
    try:
        dimensions = np.array(line[6:54].split(), float).reshape(6)
    except ValueError:
        return None
    # MD programs write P 1, which a few crystals have too; theirs come with a SCALE or EXPDTA.
    deposited = any(line.startswith(("SCALE", "EXPDTA")) for line in lines)
    return cell_of(dimensions, is_box=line[55:66].strip() in ("P 1", "") and not deposited)


def read_pdb(path: Path) -> Molecule:
    """The protein of the first model."""
    lines = read_text(path).split("\n")
    return from_records(_records(lines, path), str(path), _cell(lines))
