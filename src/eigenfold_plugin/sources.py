"""Loose inputs become molecules here."""

import dataclasses
import functools
import numbers
import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from eigenfold_plugin.ensemble import Ensemble, load
from eigenfold_plugin.errors import InputError
from eigenfold_plugin.io import predictions, sequences, structures, text
from eigenfold_plugin.io.alignments import parse_alignment
from eigenfold_plugin.io.assemblies import assembled
from eigenfold_plugin.io.mmcif import parse_mmcif
from eigenfold_plugin.molecule import naming, residues
from eigenfold_plugin.molecule.homologues import with_relatives
from eigenfold_plugin.molecule.loops import find_loops
from eigenfold_plugin.molecule.prediction import with_confidence
from eigenfold_plugin.molecule.records import Contents
from eigenfold_plugin.molecule.sequence import from_sequence, letters_of
from eigenfold_plugin.molecule.structure import from_records
from eigenfold_plugin.molecule.topology import Molecule

Source = Any
"""A sequence, a path, a Universe or AtomGroup, an OpenMM Modeller or PDBFile, or an Ensemble."""
FilePath = str | os.PathLike[str]
Several = Any
"""One source, or a list of them."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to read a structure.

    Attributes:
        trajectory: A file of frames for the topology.
        frame: Which frame or model, from 0; negative counts from the end.
        assembly: The biological assembly to build, such as "1".
        select: An MDAnalysis selection of the atoms to read.
        keep: Names of residues to keep as they are: solvent, additives or modified amino acids.
        drop: Names of residues to leave out.
        sequence: The chains' whole sequences or a FASTA file, for loops that the file is silent on.
        loops: Whether to build missing loops.
        pae: A predictor's file of aligned errors. One beside the structure is found by its name.
        plddt: Whether B-factors are pLDDT. By default, if the file says so or there is a PAE file.
    """

    trajectory: FilePath | None = None
    frame: int | None = None
    assembly: str | int | None = None
    select: str | None = None
    keep: Collection[str] = ()
    drop: Collection[str] = ()
    sequence: FilePath | None = None
    loops: bool = True
    pae: FilePath | None = None
    plddt: bool | None = None


def is_run(source: Source) -> bool:
    """Whether `source` is the path of a folder, which is a run unless it `is_batch`."""
    return isinstance(source, str | os.PathLike) and os.path.isdir(source)


def is_universe(source: Source) -> bool:
    """Whether `source` is an MDAnalysis Universe or group."""
    return hasattr(source, "universe") and hasattr(source, "atoms")


def _is_typed_sequence(source: Source) -> bool:
    return (
        isinstance(source, str) and not os.path.exists(source) and not re.search(r"[./\\]", source)
    )


def _file_contents(path: Path, options: Options) -> Contents:
    reader = structures.READERS.get(text.suffix(path))
    contents = reader(path) if reader else None
    if contents and options.trajectory is None and not options.frame:
        return contents
    from eigenfold_plugin.adapters import mdanalysis
    from eigenfold_plugin.io.universes import open_universe

    trajectory = None if options.trajectory is None else Path(options.trajectory).expanduser()
    universe, frame = open_universe(path, trajectory, contents), options.frame or 0
    with structures.reading(trajectory or path):
        count = len(universe.trajectory)
        if not isinstance(frame, numbers.Integral) or not -count <= frame < count:
            raise InputError(f"{trajectory or path} has {count:,} frame(s), so no frame {frame}")
        universe.trajectory[frame]
    moved = mdanalysis.from_mdanalysis(universe, str(path))
    return dataclasses.replace(contents or moved, records=moved.records, cell=moved.cell)


def contents_of(source: Source, options: Options) -> tuple[str, Contents]:
    """A structure's name, and all its atoms as given."""
    if isinstance(source, str | os.PathLike):
        structures.check_file(path := Path(source).expanduser(), structures.SUFFIXES)
        return str(path), _file_contents(path, options)
    name = type(source).__name__
    if options.trajectory is not None or options.frame is not None:
        raise InputError(f"a trajectory or a frame goes with a file, not with a {name}")
    if is_universe(source):
        from eigenfold_plugin.adapters import mdanalysis

        return name, mdanalysis.from_mdanalysis(source, name)
    if hasattr(source, "getTopology") and hasattr(source, "getPositions"):
        from eigenfold_plugin.adapters.openmm import from_openmm

        return name, from_openmm(source.getTopology(), source.getPositions(), name)
    raise InputError(
        "expected a sequence, a path, a Universe or AtomGroup, or an OpenMM Modeller or PDBFile, "
        f"got {name}"
    )


def _names(given: Collection[str]) -> set[str]:
    return set(given.replace(",", " ").split() if isinstance(given, str) else given)


def _chosen_rows(contents: Contents, options: Options, name: str) -> np.ndarray:
    records, drop = contents.records, _names(options.drop)
    if absent := (drop | _names(options.keep)) - {record.residue for record in records}:
        raise InputError(f"{name} has no residue named {', '.join(sorted(absent))}")
    rows = np.flatnonzero([record.residue not in drop for record in records])
    if options.select is None or not records:
        return rows
    from eigenfold_plugin.adapters import mdanalysis

    universe = mdanalysis.universe_of(records)
    universe.load_new(np.array([record.position for record in records], np.float32))
    return np.intersect1d(rows, mdanalysis.select(universe.atoms, options.select).indices)


def _whole_sequences(
    contents: Contents, chains: np.ndarray, options: Options
) -> dict[str, list[str]]:
    """The sequences that each chain may be a part of."""
    if options.sequence is not None:
        given = options.sequence
        texts = (
            [str(given)]
            if _is_typed_sequence(given)
            else [each.sequence for each in sequences.read_sequences(Path(given))]
        )
        wholes = [each for entry in texts for each in letters_of(entry, "the given sequence")[0]]
        return dict.fromkeys(chains.tolist(), wholes)

    def letters(names: Sequence[str]) -> str:
        parents = (naming.standard_residue(each) or naming.parent_residue(each) for each in names)
        return "".join(residues.LETTERS[residues.NAMES.index(each or "ALA")] for each in parents)

    return {chain: [letters(names)] for chain, names in contents.sequences.items() if names}


def _structure(source: Source, options: Options) -> Molecule:
    name, contents = contents_of(source, options)
    if options.assembly is not None:
        contents = assembled(contents, str(options.assembly), name)
    rows = _chosen_rows(contents, options, name)
    chosen = (contents.records[row] for row in rows.tolist())
    molecule = from_records(chosen, name, contents.cell, _names(options.keep))
    wholes = _whole_sequences(contents, molecule.topology.tokens.chain, options)
    molecule = dataclasses.replace(
        molecule,
        origin=np.append(rows, -1)[molecule.origin],
        loops=find_loops(molecule.topology, wholes) if options.loops else {},
    )

    pae = None
    if options.pae is not None:
        pae = Path(options.pae), predictions.read_pae(Path(options.pae).expanduser())
    elif isinstance(source, str | os.PathLike) and options.plddt is not False:
        pae = predictions.find_pae(Path(name))
    has_plddt = (contents.has_plddt or bool(pae)) if options.plddt is None else options.plddt
    return with_confidence(
        molecule, contents.records, pae=pae and (pae[0].name, pae[1]), has_plddt=has_plddt
    )


def best_of(ensemble: Ensemble, name: str) -> Molecule:
    """An ensemble's best structure, or else its first frame."""
    best = ensemble.positions[0] if ensemble.best is None else ensemble.best
    return Molecule(name=name, topology=ensemble.topology, positions=best.astype(float))


def _typed(letters: str) -> Molecule:
    try:
        return from_sequence(letters)
    except InputError as error:  # It may as well be a mistyped folder.
        raise InputError(f"{letters[:30]!r} is no file or folder, and no valid {error}") from None


def _from_file(entry: sequences.Entry, path: Path) -> Molecule:
    molecule = from_sequence(entry.sequence, f"{path}: {entry.name}")
    names = [f"number {count}" for count in range(1, len(entry.templates) + 1)]
    contents = map(parse_mmcif, entry.templates, (f"{path}: template {name}" for name in names))
    given = [from_records(each.records, name) for each, name in zip(contents, names, strict=True)]
    return with_relatives(molecule, given, entry.alignments, may_miss=True)


def _structure_files(folder: Path) -> list[Path]:
    """Those of a folder that is no run."""
    files = [] if (folder / "tables.npz").exists() else sorted(folder.glob("[!.]*"))
    return [path for path in files if text.suffix(path) in structures.READERS]


def is_batch(source: Source) -> bool:
    """Whether `source` is a table or a folder of structures, which may hold any number."""
    if is_run(source):
        return bool(_structure_files(Path(source)))
    return isinstance(source, str | os.PathLike) and text.suffix(Path(source)) in (".csv", ".tsv")


def _targets(source: Source, how: Options) -> dict[str, Callable[[], Molecule]]:
    found: dict[str, Callable[[], Molecule]] = {}
    if isinstance(source, Molecule):
        found[source.name] = lambda: source
    elif isinstance(source, Ensemble):
        found["Ensemble"] = functools.partial(best_of, source, "Ensemble")
    elif _is_typed_sequence(source):
        found["sequence"] = functools.partial(_typed, source)
    elif is_run(source) and (files := _structure_files(Path(source))):
        names = sequences.folder_names(map(text.stem, files), "")
        return {
            name: functools.partial(_structure, path, how)
            for name, path in zip(names, files, strict=True)
        }
    elif is_run(source):
        found[Path(source).name] = lambda: best_of(load(source), str(source))
    elif not isinstance(source, str | os.PathLike):
        return {type(source).__name__: functools.partial(_structure, source, how)}
    else:
        path = Path(source).expanduser()
        structures.check_file(path, (*structures.SUFFIXES, *sequences.SUFFIXES))
        if text.suffix(path) not in sequences.SUFFIXES:
            return {text.stem(path): functools.partial(_structure, path, how)}
        for entry in sequences.read_sequences(path):
            found[entry.name] = functools.partial(_from_file, entry, path)
    if changed := [key for key, value in vars(how).items() if value != getattr(Options, key)]:
        raise InputError(f"the option {changed[0]!r} is for reading a structure file or object")
    return found


def _listed(given: Several) -> list:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def targets(
    source: Source, *, templates: Several = (), msa: Several = (), **options: Any
) -> dict[str, Callable[[], Molecule]]:
    """Each target in `source` by name, as a function that parses it."""
    found = _targets(source, Options(**options))
    known = [read(each) for each in _listed(templates)]
    paths = (Path(each).expanduser() for each in _listed(msa))
    alignments = [parse_alignment(text.read_text(path), str(path)) for path in paths]
    if not known and not alignments:
        return found

    def conditioned(parse: Callable[[], Molecule]) -> Molecule:
        return with_relatives(parse(), known, alignments)

    return {name: functools.partial(conditioned, parse) for name, parse in found.items()}


def read(source: Source, **options: Any) -> Molecule:
    """Parse an input that holds one target. Any function here takes the result as its source.

    The keyword arguments are the attributes of `Options` for a structure, and for a sequence
    `templates` and `msa`, as in `generate`.
    """
    found = targets(source, **options)
    if len(found) != 1:
        raise InputError(
            f"{source}: expected one target, found {len(found)}; join the chains of a complex with "
            "':', or take each in turn with `eigenfold sample` or `generate_all`"
        )
    (parse,) = found.values()
    return parse()
