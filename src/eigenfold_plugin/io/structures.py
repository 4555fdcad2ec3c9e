"""Opening structures and trajectories of any supported format."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import MDAnalysis
import numpy as np
from MDAnalysis.coordinates.memory import MemoryReader
from MDAnalysis.lib.mdamath import triclinic_box
from MDAnalysis.lib.util import NamedStream

from eigenfold_plugin.adapters.mdanalysis import from_mdanalysis, universe_of
from eigenfold_plugin.errors import EigenfoldError, InputError, one_line
from eigenfold_plugin.io import text
from eigenfold_plugin.io.mmcif import read_mmcif
from eigenfold_plugin.io.pdb import read_pdb
from eigenfold_plugin.molecule.records import Contents

_MD_TOPOLOGIES = tuple(".tpr .psf .prmtop .parm7 .top .crd .pqr .pdbqt .dms".split())
TRAJECTORIES = tuple(
    ".xtc .trr .dcd .nc .ncdf .mdcrd .trj .inpcrd .rst7 .coor .xyz .trz .tng .h5md".split()
)


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turn whatever MDAnalysis's readers raise into one error, and hush their remarks."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (EigenfoldError, MemoryError):
        raise
    except Exception as error:  # A damaged file can fail in any way.
        raise InputError(f"{name}: cannot be read: {one_line(error)}") from error


def _read_gro(path: Path) -> Contents:
    stream = NamedStream(io.StringIO(text.read_text(path)), "input.gro")
    with reading(f"{path}, as GRO"):
        return from_mdanalysis(MDAnalysis.Universe(stream, to_guess=()), str(path))


READERS = {
    ".pdb": read_pdb,
    ".pdb1": read_pdb,
    ".ent": read_pdb,
    ".cif": read_mmcif,
    ".mmcif": read_mmcif,
    ".gro": _read_gro,
}
SUFFIXES = (*READERS, *_MD_TOPOLOGIES)


def check_file(path: Path, suffixes: Sequence[str]) -> None:
    """Refuse what is no file, or has none of the extensions."""
    if not path.is_file():
        raise InputError(f"{path}: {'this is a folder' if path.is_dir() else 'no such file'}")
    if text.suffix(path) not in suffixes:
        hint = "; a trajectory needs its topology" if text.suffix(path) in TRAJECTORIES else ""
        raise InputError(f"{path}: the extension is none of {', '.join(suffixes)}{hint}")


def _load_models(universe: MDAnalysis.Universe, contents: Contents, path: Path) -> None:
    frames, boxes, n_atoms = list[np.ndarray](), [], len(universe.atoms)
    for records, cell in (
        contents.models()
        if contents.records and contents.models
        else [(contents.records, contents.cell)]
    ):
        if len(records) != n_atoms:
            raise InputError(
                f"{path}: model {len(frames) + 1} has {len(records):,} atoms, not {n_atoms:,}"
            )
        frames.append(np.array([record.position for record in records], np.float32))
        boxes.append(triclinic_box(*cell.vectors) if cell and cell.is_box else np.zeros(6))
    universe.load_new(
        np.stack(frames), format=MemoryReader, order="fac", dimensions=np.stack(boxes)
    )


def open_universe(topology: Path, trajectory: Path | None = None) -> MDAnalysis.Universe:
    """A topology with a trajectory's frames, or else with its own models."""
    check_file(topology, SUFFIXES)
    if reader := READERS.get(text.suffix(topology)):
        if not (contents := reader(topology)).records:
            raise InputError(f"{topology}: found no protein residues")
        universe = universe_of(contents.records)
        if trajectory is None:
            _load_models(universe, contents, topology)
    else:
        with reading(topology):
            universe = MDAnalysis.Universe(topology, to_guess=())
    if trajectory is not None:
        check_file(trajectory, (*TRAJECTORIES, *READERS))
        if reader := READERS.get(text.suffix(trajectory)):
            _load_models(universe, reader(trajectory), trajectory)
        else:
            kind = {".rst7": "INPCRD"}.get(text.suffix(trajectory))
            with reading(f"{trajectory} with {topology.name}"):
                universe.load_new(str(trajectory), format=kind)
    if not hasattr(universe, "trajectory"):
        raise InputError(f"{topology} has no coordinates; give a trajectory with it")
    return universe
