"""topol.top, a .gro for each seed, and .mdp files."""

import io
import itertools
from pathlib import Path

import numpy as np
import openmm
import parmed
from openmm import app
from parmed.gromacs import GromacsTopologyFile

from eigenfold_plugin.seeds.engines.conversion import Converted, convert
from eigenfold_plugin.seeds.engines.export import CHECK_OPTIONS, Export
from eigenfold_plugin.seeds.engines.structure_files import label_for_gromacs

_RESTRAINED = {"define": "-DPOSRES", "refcoord-scaling": "com"}


def _sort_molecules(converted: Converted, is_restrained: np.ndarray) -> list[range]:
    """For each molecule, the first one that has the same atoms and bonds."""
    atoms, firsts = converted.structure.atoms, dict[tuple[object, ...], range]()

    def describe(row: int, start: int) -> tuple[object, ...]:
        atom = atoms[row]
        partners = tuple(each.idx - start for each in atom.bond_partners)
        return atom.residue.name, atom.name, atom.type, atom.charge, is_restrained[row], partners

    return [
        firsts.setdefault(tuple(describe(row, rows.start) for row in rows), rows)
        for rows in converted.molecules
    ]


def _parameter_sections(top: GromacsTopologyFile) -> str:
    """[ defaults ] and the types, without ParmEd's header, which names the user and the host."""
    for terms in (top.bonds, top.angles, top.dihedrals, top.impropers, top.adjusts):
        list.clear(terms)  # Only to spare ParmEd from formatting them here too.
    top.write(file := io.StringIO(), combine="all")
    text = file.getvalue()
    return text[text.index("[ defaults ]") : text.index("[ moleculetype ]")]


def _molecule_sections(
    molecule: GromacsTopologyFile, name: str, rows: range, converted: Converted, held: np.ndarray
) -> str:
    GromacsTopologyFile._write_molecule(
        molecule, file := io.StringIO(), name, molecule.parameterset, True
    )
    springs = []
    for angle in molecule.angles:
        first, middle, last = angle.atom1.idx, angle.atom2.idx, angle.atom3.idx
        if found := converted.urey_bradleys.get((rows[min(first, last)], rows[max(first, last)])):
            springs.append(f"{first + 1} {middle + 1} {last + 1} 5 0 0 {found[0]} {found[1]}\n")
    if springs:
        file.write("\n[ angles ]\n; Urey-Bradley terms\n" + "".join(springs))
    if len(held):
        lines = "".join(f"{row + 1} 1 1000 1000 1000\n" for row in held)
        file.write(f"\n#ifdef POSRES\n[ position_restraints ]\n{lines}#endif\n")
    return file.getvalue()


def _round_charge(molecule: GromacsTopologyFile) -> None:
    """Published charges are rounded, and over many lipids that adds up to a warning from grompp."""
    total = sum(atom.charge for atom in molecule.atoms)
    if 1e-9 < abs(excess := total - round(total)) < 2e-3:
        for atom in molecule.atoms:
            atom.charge -= excess / len(molecule.atoms)


def _topology_text(converted: Converted, restrained: np.ndarray, stand_ins: list[int]) -> str:
    """ParmEd formats each kind of molecule once. Its own search for them would reorder atoms."""
    structure = converted.structure
    is_restrained, is_first = np.zeros((2, len(structure.atoms)), bool)
    is_restrained[restrained] = True
    kinds, names = _sort_molecules(converted, is_restrained), dict[range, str]()
    for rows in dict.fromkeys(kinds):
        is_first[rows] = True
        first, last = structure.atoms[rows[0]].residue, structure.atoms[rows[-1]].residue
        name = first.name if first is last else f"chain_{len(names) + 1}"
        names[rows] = f"{name}_{len(names) + 1}" if name in names.values() else name
    sample = GromacsTopologyFile.from_structure(structure[is_first.tolist()])
    sections, start = [], 0
    for rows, name in names.items():
        is_own = np.zeros(len(sample.atoms), bool)
        is_own[start : (start := start + len(rows))] = True
        molecule = GromacsTopologyFile.from_structure(sample[is_own.tolist()])
        _round_charge(molecule)
        held = np.flatnonzero(is_restrained[rows])
        sections.append(_molecule_sections(molecule, name, rows, converted, held))
    starting = {
        structure.atoms[rows[0]].residue.idx: names[kind]
        for rows, kind in zip(converted.molecules, kinds, strict=True)
    }
    runs = itertools.groupby(starting[each] for each in stand_ins if each in starting)
    counts = (f"{name} {len(list(run))}\n" for name, run in runs)
    tail = f"\n[ system ]\nSeeds\n\n[ molecules ]\n{''.join(counts)}"
    return _parameter_sections(sample) + "".join(sections) + tail


def _gro_starts(export: Export, structure: parmed.Structure) -> list[str]:
    starts = list[str]()
    for residue, place in zip(export.topology.residues(), export.kinds.stand_ins, strict=True):
        named = structure.residues[place]
        label = f"{int(residue.id) % 100_000:5d}{named.name[:5]:<5}"
        for atom in named.atoms:
            starts.append(f"{label}{atom.name:>5}{(len(starts) + 1) % 100_000:5d}")
    return starts


def _gro_text(name: str, starts: list[str], positions: np.ndarray, box: np.ndarray) -> str:
    """With five decimals, since the usual three would change a small box's energy by 0.1%."""
    rows = zip(starts, *(positions.T / 10).tolist(), strict=True)
    lines = "".join(f"{start}{x:10.5f}{y:10.5f}{z:10.5f}\n" for start, x, y, z in rows)
    cell = " ".join(f"{each / 10:.6f}" for each in box.ravel()[[0, 4, 8, 1, 2, 3, 5, 6, 7]])
    return f"{name}\n{len(starts)}\n{lines}{cell}\n"


def _protocols(export: Export) -> dict[str, dict[str, object]]:
    """The settings of each stage, with the nonbonded ones that the System has."""
    shared: dict[str, object] = {
        "integrator": "md", "dt": 0.002, "constraints": "h-bonds",
        "nstlog": 5000, "nstenergy": 5000, "nstlist": 20,
        "coulombtype": "PME", "coulomb-modifier": "None", "rcoulomb": export.cutoff,
        "rvdw": export.cutoff, "vdw-modifier": "None", "DispCorr": "EnerPres",
        "tcoupl": "V-rescale", "tc-grps": "System", "tau-t": 1.0, "ref-t": 300,
    }  # fmt: skip
    if export.is_charmm:
        shared |= {"vdw-modifier": "Force-switch", "rvdw-switch": 1.0, "DispCorr": "no"}
    n_axes = 2 if export.is_membrane else 1
    pressure = {
        "pcoupl": "C-rescale",
        "pcoupltype": "semiisotropic" if export.is_membrane else "isotropic",
        "tau-p": 5.0,
        "ref-p": " ".join(["1.0"] * n_axes),
        "compressibility": " ".join(["4.5e-5"] * n_axes),
        "continuation": "yes",
    }
    warming = {"dt": 0.001, "nsteps": 100_000, "gen-vel": "yes", "gen-temp": 300}
    return {
        "nvt": shared | _RESTRAINED | warming,
        "npt": shared | _RESTRAINED | pressure | {"nsteps": 250_000},
        "md": shared | pressure | {"nsteps": 5_000_000, "nstxout-compressed": 5000},
    }


def write_files(export: Export, folder: Path) -> openmm.System:
    """Write the files, and return the System that OpenMM reads back from them."""
    kinds, labels = export.kinds, label_for_gromacs(export.topology, export.states)
    converted = convert(kinds.topology, kinds.flexible, kinds.take(labels))
    for residue in converted.structure.residues:
        residue.name = "SOL" if residue.name == "HOH" else residue.name
    starts = _gro_starts(export, converted.structure)
    for name, positions in export.frames.items():
        (folder / f"{name}.gro").write_text(_gro_text(name, starts, positions, export.box), "utf-8")
    restrained = kinds.sources[export.blueprint.places]
    text = _topology_text(converted, restrained, kinds.stand_ins)
    (folder / "topol.top").write_text(text, "utf-8")
    for stage, settings in _protocols(export).items():
        lines = (f"{key:<20} = {value}\n" for key, value in settings.items())
        (folder / f"{stage}.mdp").write_text("".join(lines), "utf-8")
    box = export.topology.getPeriodicBoxVectors()
    top = app.GromacsTopFile(str(folder / "topol.top"), box, includeDir=str(folder))
    return top.createSystem(**CHECK_OPTIONS)
