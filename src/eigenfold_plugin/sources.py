"""Loose inputs become molecules here."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from eigenfold_plugin.errors import InputError
from eigenfold_plugin.io import text
from eigenfold_plugin.io.fasta import read_fasta
from eigenfold_plugin.molecule.sequence import from_sequence
from eigenfold_plugin.molecule.topology import Molecule

Source = Any
"""A sequence, a path, a Universe or AtomGroup, or an OpenMM Modeller, PDBFile or PDBxFile."""

_FASTA_SUFFIXES = (".fasta", ".fa", ".faa", ".fas", ".seq", ".txt")


def _file_targets(path: Path) -> dict[str, Callable[[], Molecule]]:
    if not path.exists() or path.is_dir():
        raise InputError(f"{path}: {'this is a folder' if path.is_dir() else 'no such file'}")
    if text.suffix(path) in _FASTA_SUFFIXES:
        return {
            name: functools.partial(from_sequence, sequence, f"{path}: {name}")
            for name, sequence in read_fasta(path).items()
        }
    from eigenfold_plugin.io.structures import READERS

    if text.suffix(path) not in READERS:
        known = ", ".join([*READERS, *_FASTA_SUFFIXES])
        raise InputError(f"{path}: the extension is none of {known}")
    return {text.stem(path): functools.partial(READERS[text.suffix(path)], path)}


def _from_object(source: Source) -> Molecule:
    name = type(source).__name__
    if hasattr(source, "universe") and hasattr(source, "atoms"):
        from eigenfold_plugin.adapters.mdanalysis import from_mdanalysis

        return from_mdanalysis(source, name)
    if hasattr(source, "getTopology") and hasattr(source, "getPositions"):
        from eigenfold_plugin.adapters.openmm import from_openmm

        return from_openmm(source.getTopology(), source.getPositions(), name)
    raise InputError(
        "expected a sequence, a path, a Universe or AtomGroup, or an OpenMM Modeller or PDBFile, "
        f"got {name}"
    )


def targets(source: Source) -> dict[str, Callable[[], Molecule]]:
    """Each target in `source` by name, as a function that parses it."""
    if isinstance(source, Molecule):
        return {source.name: lambda: source}
    if isinstance(source, str) and not os.path.isfile(source) and not re.search(r"[./\\]", source):
        return {"sequence": functools.partial(from_sequence, source)}
    if isinstance(source, str | os.PathLike):
        return _file_targets(Path(source).expanduser())
    return {type(source).__name__: functools.partial(_from_object, source)}


def read(source: Source) -> Molecule:
    """Parse an input that holds one target."""
    found = targets(source)
    if len(found) != 1:
        raise InputError(
            f"{source}: expected one sequence, found {len(found)}; join the chains of a complex "
            "with ':', or use `eigenfold sample`, which takes each record in turn"
        )
    (parse,) = found.values()
    return parse()
