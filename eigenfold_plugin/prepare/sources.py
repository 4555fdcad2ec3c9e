"""Loose inputs become molecules here."""

import dataclasses
import functools
import logging
import os
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, Literal

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin.ensemble.ensemble import Ensemble
from eigenfold_plugin.ensemble.loading import load, reference_atoms
from eigenfold_plugin.io import sequences, structures, text
from eigenfold_plugin.io.alignments import parse_alignment
from eigenfold_plugin.io.mmcif import parse_mmcif
from eigenfold_plugin.molecule.sequence import from_sequence
from eigenfold_plugin.molecule.topology import Molecule
from eigenfold_plugin.prepare.edits import select_tokens
from eigenfold_plugin.prepare.homologues import with_homologues
from eigenfold_plugin.prepare.structure import from_records
from eigenfold_plugin.prepare.structure_input import (
    FilePath,
    ReadOptions,
    Source,
    is_typed_sequence,
    read_structure,
)

Several = Any
"""One source, or a list of them."""
Target = tuple[str, Callable[[], Molecule]]
"""A target's name, and a function that parses it."""

logger = logging.getLogger(__name__)

_SHORT_WORD = re.compile(r"[A-Za-z\d]{1,29}")


def is_run(source: Source) -> bool:
    """Whether `source` is the path of a folder, which is a run unless it `is_batch`."""
    return isinstance(source, str | os.PathLike) and os.path.isdir(os.path.expanduser(source))


def best_of(ensemble: Ensemble, name: str) -> Molecule:
    """An ensemble's best structure, or else its first frame."""
    best = reference_atoms(ensemble).astype(float)
    return Molecule(name=name, topology=ensemble.topology, positions=best, inputs=ensemble.inputs)


def _read_from(molecule: Molecule, paths: Iterable[Path]) -> Molecule:
    """The molecule with more `inputs`, which no result of it may replace."""
    return dataclasses.replace(molecule, inputs=(*molecule.inputs, *map(Path.absolute, paths)))


def _typed(letters: str) -> Molecule:
    """A sequence that was given in place of a path. It may as well be a mistyped folder."""
    if _SHORT_WORD.fullmatch(letters) and not re.fullmatch("[A-Z]+", letters):
        raise InputError(
            f"{letters!r} is no file or folder; check the path, or if it is a sequence, write it "
            "in capital letters alone"
        )
    try:
        return from_sequence(letters)
    except InputError as error:
        raise InputError(f"{letters[:30]!r} is no file or folder, and no valid {error}") from None


def _from_file(entry: sequences.Entry, path: Path) -> Molecule:
    molecule = from_sequence(entry.sequence, f"{path}: {entry.name}")
    names = [f"number {count}" for count in range(1, len(entry.templates) + 1)]
    contents = map(parse_mmcif, entry.templates, (f"{path}: template {name}" for name in names))
    given = [from_records(each.records, name) for each, name in zip(contents, names, strict=True)]
    return _read_from(with_homologues(molecule, given, entry.alignments, may_miss=True), [path])


def _target_files(folder: Path) -> list[Path]:
    """The structures in a folder that is no run, or if it has none, its FASTA files."""
    files = [] if (folder / "tables.npz").exists() else sorted(folder.glob("[!.]*"))
    for suffixes in ((*structures.READERS, ".pqr", ".pdbqt"), sequences.FASTA_SUFFIXES):
        if found := [path for path in files if text.suffix(path) in suffixes]:
            return found
    return []


def is_batch(source: Source) -> bool:
    """Whether `source` is a table or a folder of targets, which may hold any number."""
    if is_run(source):
        return bool(_target_files(Path(source).expanduser()))
    return isinstance(source, str | os.PathLike) and text.suffix(Path(source)) in (".csv", ".tsv")


def _refuse_options(how: ReadOptions) -> None:
    changed = [key for key, value in vars(how).items() if value != getattr(ReadOptions, key)]
    if changed := [key for key in changed if key != "disordered"]:
        raise InputError(f"the option {changed[0]!r} is for reading a structure file or object")


def _file_targets(path: Path, how: ReadOptions) -> list[Target]:
    if text.suffix(path) not in sequences.SUFFIXES:
        return [(text.stem(path), functools.partial(read_structure, path, how))]
    _refuse_options(how)
    entries = sequences.read_sequences(path)
    return [(entry.name, functools.partial(_from_file, entry, path)) for entry in entries]


def _folder_targets(folder: Path, how: ReadOptions) -> list[Target]:
    files = _target_files(folder)
    readable = {*structures.SUFFIXES, *sequences.SUFFIXES} - {".json", ".txt"}
    others = sorted({*folder.glob("[!.]*")} - {*files})
    if names := [path.name for path in others if text.suffix(path) in readable]:
        listed = ", ".join(names[:5]) + f" and {len(names) - 5:,} more" * (len(names) > 5)
        logger.warning("%s: passed over %s; give each as an input of its own.", folder, listed)
    found = [target for path in files for target in _file_targets(path, how)]
    names = sequences.folder_names((name for name, _ in found), "")
    return [(name, parse) for name, (_, parse) in zip(names, found, strict=True)]


def _targets(source: Source, how: ReadOptions) -> list[Target]:
    target: Target
    if isinstance(source, Molecule):
        target = source.name, lambda: source
    elif isinstance(source, Ensemble):
        target = "Ensemble", functools.partial(best_of, source, "Ensemble")
    elif is_typed_sequence(source):
        target = "sequence", functools.partial(_typed, source)
    elif not isinstance(source, str | os.PathLike):
        return [(type(source).__name__, functools.partial(read_structure, source, how))]
    elif not (path := Path(source).expanduser()).is_dir():
        structures.check_file(path, (*structures.SUFFIXES, *sequences.SUFFIXES))
        return _file_targets(path, how)
    elif is_batch(path):
        return _folder_targets(path, how)
    else:
        target = (
            path.resolve().name,
            lambda: _read_from(best_of(load(path), str(source)), [path / "tables.npz"]),
        )
    _refuse_options(how)
    return [target]


def _listed(given: Several) -> list:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def targets(
    source: Source,
    *,
    templates: Several = (),
    msa: Several = (),
    template_library: FilePath | None = None,
    sequence_database: FilePath | None = None,
    **options: Any,
) -> dict[str, Callable[[], Molecule]]:
    """Each target by name, as a function that parses it with the options of `read`."""
    found = _targets(source, how := ReadOptions(**options))
    known = [read(each) for each in _listed(templates)]
    paths = [Path(each).expanduser() for each in _listed(msa)]
    alignments = [parse_alignment(text.read_text(path), str(path)) for path in paths]
    files = [*paths, *(path for each in known for path in each.inputs)]

    def finish(parse: Callable[[], Molecule]) -> Molecule:
        molecule = parse()
        # A structure's reader marks them itself, but not for a Molecule that is read again.
        is_marked = molecule.disordered is not None and not isinstance(source, Molecule)
        if how.disordered is not None and not is_marked:
            mask = select_tokens(molecule.topology, how.disordered, molecule.positions)
            molecule = dataclasses.replace(molecule, disordered=mask)
        if known or alignments:
            molecule = _read_from(with_homologues(molecule, known, alignments), files)
        if template_library is not None or sequence_database is not None:
            from eigenfold_plugin.prepare.search import with_search

            molecule = with_search(molecule, template_library, sequence_database)
        return molecule

    return {name: functools.partial(finish, parse) for name, parse in found}


def read(
    source: Source,
    *,
    trajectory: FilePath | None = None,
    frame: int | None = None,
    assembly: str | int | None = None,
    select: str | None = None,
    keep: Collection[str] = (),
    drop: Collection[str] = (),
    parents: bool = False,
    sequence: FilePath | None = None,
    loops: bool = True,
    termini: bool = False,
    mutate: str | Collection[str] = (),
    caps: bool | str | Collection[str] = False,
    disordered: str | Literal[False] | None = None,
    pae: FilePath | None = None,
    plddt: bool | None = None,
    templates: Several = (),
    msa: Several = (),
    template_library: FilePath | None = None,
    sequence_database: FilePath | None = None,
) -> Molecule:
    """Parse an input that holds one target. Every function here takes the result as its source.

    An option that does not suit the input is refused: the last four are for a sequence, and all
    others but `disordered` for a structure.

    Parameters
    ----------
    source
        A sequence ("A:B" for two chains); the path of a structure, an MD topology, a sequence file
        or a run folder; a Universe or AtomGroup; an OpenMM Modeller or PDBFile; or an Ensemble.
    trajectory : path, optional
        A file of frames for the topology in `source`.
    frame : int, optional
        Which frame or model, from 0; a negative one counts from the end.
    assembly : str or int, optional
        The biological assembly to build, such as 1.
    select : str, optional
        An MDAnalysis selection of the atoms to read.
    keep, drop : collection of str
        Names of residues to keep though they would be left out or converted, such as solvent,
        additives and MSE; and names of residues to leave out. Where one is a bound amino acid's,
        the chain keeps its own of that name.
    parents : bool
        Whether to turn every modified amino acid into its parent, but for those in `keep`.
    sequence : str or path, optional
        The chains' whole sequences or a FASTA file of them, in place of the structure file's own.
    loops, termini : bool
        Whether residues of known sequence that are missing within a chain, and at its ends, are
        built.
    mutate : str or collection of str
        Mutations such as "A:I44A", as a list or joined by commas.
    caps : bool, str or collection of str
        True caps every free end with ACE or NME. Words such as "A:ACE,A:NH2" cap single termini.
    disordered : str or False, optional
        An MDAnalysis selection of the residues that are disordered, or False if none is. By
        default, the generator judges that.
    pae : path, optional
        A predictor's file of aligned errors. One beside the structure is found by its name.
    plddt : bool, optional
        Whether B-factors are pLDDT. By default, if the file says so or a predictor's files lie
        beside it.
    templates : source or list of them
        Structures of homologues, or of some of the sequence's domains.
    msa : path or list of them
        A multiple sequence alignment, or one for each chain.
    template_library : path, optional
        A folder of structures or a PDB mirror, to search for templates.
    sequence_database : path, optional
        A FASTA file, to search for an alignment.

    Returns
    -------
    Molecule
        With `positions` of shape (heavy atoms, 3) in Å, NaN for missing atoms and None for a
        sequence. Its `notices` say what was dropped or converted.

    Raises
    ------
    InputError
        The input cannot be used, or holds several targets.

    Examples
    --------
    >>> ef.read("examples/ubiquitin.pdb", select="resid 1:72").trace.shape
    (72, 3)
    """
    found = targets(**locals())
    if len(found) != 1:
        raise InputError(
            f"{source}: expected one target, found {len(found)}; join the chains of a complex with "
            "':', or take each in turn with `eigenfold sample` or `generate_all`"
        )
    (parse,) = found.values()
    return parse()
