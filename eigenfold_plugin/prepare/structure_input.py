"""From a structure file or a toolkit's object, with the user's options, to a molecule."""

import dataclasses
import numbers
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin.build.termini import add_termini
from eigenfold_plugin.io import predictions, sequences, structures, text
from eigenfold_plugin.io.assemblies import build_assembly
from eigenfold_plugin.molecule import geometry, naming
from eigenfold_plugin.molecule.records import Contents, Record, Residue, group
from eigenfold_plugin.molecule.sequence import letters_of
from eigenfold_plugin.molecule.topology import Molecule
from eigenfold_plugin.prepare import edits
from eigenfold_plugin.prepare.chemistry.amino_acids import is_modified_amino_acid
from eigenfold_plugin.prepare.predicted_structure import with_confidence
from eigenfold_plugin.prepare.structure import from_contents
from eigenfold_plugin.prepare.whole_sequences import find_missing

Source = Any
"""A sequence, a path, a Universe or AtomGroup, an OpenMM Modeller or PDBFile, or an Ensemble."""
FilePath = str | os.PathLike[str]

_PEPTIDE_REACH = 2.0  # Å. An amino acid's N is 2.4 Å from its own C.


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a structure. `sources.read` describes each field."""

    trajectory: FilePath | None = None
    frame: int | None = None
    assembly: str | int | None = None
    select: str | None = None
    keep: Collection[str] = ()
    drop: Collection[str] = ()
    parents: bool = False
    sequence: FilePath | None = None
    loops: bool = True
    termini: bool = False
    mutate: str | Collection[str] = ()
    caps: bool | str | Collection[str] = False
    disordered: str | Literal[False] | None = None
    pae: FilePath | None = None
    plddt: bool | None = None


def is_universe(source: Source) -> bool:
    """Tell whether `source` is an MDAnalysis Universe or group."""
    return hasattr(source, "universe") and hasattr(source, "atoms")


def is_typed_sequence(source: Source) -> bool:
    """Tell whether `source` is text that names no file and does not look like a path."""
    return (
        isinstance(source, str) and not os.path.exists(source) and not re.search(r"[./\\]", source)
    )


def _file_contents(path: Path, options: ReadOptions) -> Contents:
    reader = structures.READERS.get(text.suffix(path))
    contents = reader(path) if reader else None
    if contents and options.trajectory is None and not options.frame:
        if contents.n_models > 1 and options.frame is None:
            notice = f"Read the first of {contents.n_models:,} models; --frame chooses another."
            return dataclasses.replace(contents, notices=(*contents.notices, notice))
        return contents
    from eigenfold_plugin.io.adapters import mdanalysis
    from eigenfold_plugin.io.universes import open_universe

    trajectory = None if options.trajectory is None else Path(options.trajectory).expanduser()
    universe, frame = open_universe(path, trajectory, contents), options.frame or 0
    with structures.reading(trajectory or path):
        count = len(universe.trajectory)
        if not isinstance(frame, numbers.Integral) or not -count <= frame < count:
            raise InputError(f"{trajectory or path} has {count:,} frame(s), so no frame {frame}")
        universe.trajectory[frame]
    moved = mdanalysis.from_mdanalysis(universe, str(path))
    if contents is None:
        return moved
    pairs = zip(contents.records, moved.records, strict=True)
    records = [record._replace(position=now.position) for record, now in pairs]
    return dataclasses.replace(contents, records=records, cell=moved.cell)


def contents_of(source: Source, options: ReadOptions) -> tuple[str, Contents]:
    """Return a structure's name, and all its atoms as given."""
    if isinstance(source, str | os.PathLike):
        structures.check_file(path := Path(source).expanduser(), structures.SUFFIXES)
        return str(path), _file_contents(path, options)
    name = type(source).__name__
    if options.trajectory is not None or options.frame is not None:
        raise InputError(f"a trajectory or a frame goes with a file, not with a {name}")
    if is_universe(source):
        from eigenfold_plugin.io.adapters import mdanalysis

        return name, mdanalysis.from_mdanalysis(source, name)
    if hasattr(source, "getTopology") and hasattr(source, "getPositions"):
        from eigenfold_plugin.io.adapters.openmm import from_openmm

        return name, from_openmm(source.getTopology(), source.getPositions(), name)
    raise InputError(
        "expected a sequence, a path, a Universe or AtomGroup, or an OpenMM Modeller or PDBFile, "
        f"got {name}"
    )


def _names(given: Collection[str]) -> set[str]:
    return set(edits.split_words(given))


def _widen_protein(selection: str, records: Sequence[Record]) -> str:
    """MDAnalysis's keywords for protein miss most modified residues, which would become gaps."""
    names = {
        each.residue
        for each in records
        if each.name in ("CA", "CA2") or each.residue in naming.CAPS
    }
    backbones = {
        each.residue for each in records if each.name in ("C", "C3") and each.residue in names
    }
    names = {x for x in names if x in naming.CAPS or (x in backbones and is_modified_amino_acid(x))}
    if not (listed := " ".join(sorted(x for x in names if x.isalnum()))):
        return selection
    selection = re.sub(r"\bprotein\b", f"(protein or resname {listed})", selection)
    return re.sub(r"\bbackbone\b", f"(backbone or (resname {listed} and name N CA C O))", selection)


def _free_amino_acids(records: Sequence[Record], names: Collection[str]) -> list[Residue]:
    """The residues of these `names` that end in OXT and follow no other."""
    ends = [
        (each, records[atoms["N"]].position)
        for each in group(records)
        if each.first.residue in names and {"N", "OXT"} <= (atoms := each.choose(records)[1]).keys()
    ]
    carbonyls = geometry.Neighbours(np.array([x.position for x in records if x.name == "C"]))
    return [each for each, place in ends if not carbonyls.reaches(np.array(place), _PEPTIDE_REACH)]


def _undropped_rows(records: Sequence[Record], drop: set[str]) -> np.ndarray:
    """A bound amino acid, such as a receptor's glutamate, goes without the chain's of its name."""
    amino_acids = {name for name in drop if naming.standard_residue(name)}
    free = _free_amino_acids(records, amino_acids) if amino_acids else []
    by_name = drop - {each.first.residue for each in free}
    stays = np.array([record.residue not in by_name for record in records], bool)
    stays[[row for x in free for atoms in x.conformers.values() for row in atoms.values()]] = False
    return np.flatnonzero(stays)


def _chosen_rows(contents: Contents, options: ReadOptions, name: str) -> np.ndarray:
    records, drop = contents.records, _names(options.drop)
    if absent := (drop | _names(options.keep)) - {record.residue for record in records}:
        raise InputError(f"{name} has no residue named {', '.join(sorted(absent))}")
    rows = _undropped_rows(records, drop)
    if options.select is None or not records:
        return rows
    from eigenfold_plugin.io.adapters import mdanalysis

    universe = mdanalysis.universe_of(records)
    universe.load_new(np.array([record.position for record in records], np.float32))
    selection = _widen_protein(options.select, records)
    return np.intersect1d(rows, mdanalysis.select(universe.atoms, selection).indices)


def _given_sequences(options: ReadOptions) -> list[str]:
    if (given := options.sequence) is None:
        return []
    if not (options.loops or options.termini):
        raise InputError("a sequence serves to build loops or termini, and both are turned off")
    if is_typed_sequence(given):
        texts = [str(given)]
    else:
        texts = [each.sequence for each in sequences.read_sequences(Path(given).expanduser())]
    return [each for entry in texts for each in letters_of(entry, "the given sequence")[0]]


def _add_confidence(
    molecule: Molecule, contents: Contents, options: ReadOptions, path: Path | None
) -> Molecule:
    """The molecule with a predictor's pLDDT and aligned errors, from the files given or found."""
    pae, is_predicted = None, contents.has_plddt
    if options.pae is not None:
        pae = (given := Path(options.pae).expanduser()), predictions.read_pae(given)
    elif path is not None and options.plddt is not False:
        pae, is_predicted = (
            predictions.find_pae(path),
            is_predicted or bool(predictions.predictor_files(path)),
        )
    has_plddt = (is_predicted or bool(pae)) if options.plddt is None else options.plddt
    molecule = with_confidence(
        molecule, contents.records, pae=pae and (pae[0].name, pae[1]), has_plddt=has_plddt
    )
    return dataclasses.replace(
        molecule, inputs=(*molecule.inputs, *([pae[0].resolve()] if pae else []))
    )


def _edit(molecule: Molecule, tails: dict[tuple[int, int], str], options: ReadOptions) -> Molecule:
    """Apply the options that change a molecule, once its loops are there to be named."""
    if tails or options.mutate or options.caps or options.disordered:
        from eigenfold_plugin.build.loops import with_loops

        rng = np.random.default_rng(0)
        molecule = with_loops(add_termini(molecule, tails, rng), rng)
    if options.mutate:
        molecule = edits.mutate(molecule, options.mutate)
    if options.caps:
        molecule = edits.cap(molecule, options.caps)
    if options.disordered is None:
        return molecule
    mask = edits.select_tokens(molecule.topology, options.disordered, molecule.positions)
    return dataclasses.replace(molecule, disordered=mask)


def read_structure(source: Source, options: ReadOptions) -> Molecule:
    """Read the molecule in a structure file or a toolkit's object, and edit it as `options` ask."""
    name, contents = contents_of(source, options)
    if options.assembly is not None:
        contents = build_assembly(contents, str(options.assembly), name)
    rows, given = _chosen_rows(contents, options, name), _given_sequences(options)
    molecule = from_contents(contents.take(rows), name, _names(options.keep), options.parents)
    path = Path(name) if isinstance(source, str | os.PathLike) else None
    files = (
        path,
        options.trajectory,
        None if is_typed_sequence(options.sequence) else options.sequence,
    )
    molecule = dataclasses.replace(
        molecule,
        origin=np.append(rows, -1)[molecule.origin],
        inputs=tuple(Path(each).expanduser().resolve() for each in files if each is not None),
    )
    missing = find_missing(molecule, contents, given, options.termini)
    molecule = dataclasses.replace(molecule, loops=missing.loops if options.loops else {})
    molecule = _add_confidence(molecule.add_notices(*missing.notices), contents, options, path)
    return _edit(molecule, missing.tails, options)
