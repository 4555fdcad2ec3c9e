"""system.prmtop, an .rst7 and a PDB for tleap for each seed, and mdin files."""

from pathlib import Path

import numpy as np
import openmm
from MDAnalysis.lib.mdamath import triclinic_box
from openmm import app
from parmed.amber import Rst7

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin.molecule import naming
from eigenfold_plugin.seeds.engines.export import CHECK_OPTIONS, Export
from eigenfold_plugin.seeds.engines.prmtop import write_prmtop
from eigenfold_plugin.seeds.engines.structure_files import Label, PdbTemplate, format_ranges

# Each titratable residue's sites, and its state for their numbers of hydrogens.
_STATE_BY_HYDROGENS: dict[str, tuple[tuple[str, ...], dict[tuple[int, ...], str]]] = {
    "HIS": (("ND1", "NE2"), {(1, 0): "HID", (0, 1): "HIE", (1, 1): "HIP"}),
    "ASP": (("OD1", "OD2"), {(1, 0): "ASH", (0, 1): "ASH"}),
    "GLU": (("OE1", "OE2"), {(1, 0): "GLH", (0, 1): "GLH"}),
    "LYS": (("NZ",), {(2,): "LYN"}),
    "CYS": (("SG",), {(0,): "CYM"}),
}


def _label(export: Export) -> list[Label]:
    """Each residue's names as tleap's libraries have them, where the hydrogens are ours."""
    labels = []
    for residue in export.topology.residues():
        name, names = residue.name, [atom.name for atom in residue.atoms()]
        if name == "HOH":
            rest = iter(("H1", "H2"))
            symbols = (atom.element and atom.element.symbol for atom in residue.atoms())
            name = "WAT"
            names = [next(rest) if each == "H" else each or "EPW" for each in symbols]
        elif residue.index in export.states and "H2" in names and "H1" not in names:
            # A terminal proline has H2 and H3, and any other residue H1, H2 and H3.
            first = "H3" if name == "PRO" else "H1"
            names = [first if each == "H" else each for each in names]
        name = export.states.get(residue.index, name)
        labels.append(Label("NHE" if name == "NH2" else name, names))
    return labels


def _label_for_tleap(export: Export) -> list[Label]:
    """A user's own amino acids get standard names and no hydrogens, which tleap then rebuilds."""
    labels, partners = _label(export), dict[int, list[str]]()
    for bond in (each for each in export.topology.bonds() if each[0].residue.name != "HOH"):
        for atom, other in (bond, bond[::-1]):
            partners.setdefault(atom.index, []).append(other.element and other.element.symbol)
    for residue in export.topology.residues():
        parent = naming.standard_residue(residue.name)
        if parent is None or residue.index in export.states:
            continue
        names = [
            "" if atom.element is app.element.hydrogen else naming.standard_atom(parent, atom.name)
            for atom in residue.atoms()
        ]
        bonded = {
            name: partners.get(atom.index, [])
            for name, atom in zip(names, residue.atoms(), strict=True)
        }
        sites, states = _STATE_BY_HYDROGENS.get(parent, ((), {}))
        state = states.get(tuple(bonded[site].count("H") for site in sites), parent)
        labels[residue.index] = Label("CYX" if "S" in bonded.get("SG", []) else state, names)
    return labels


def _restraint_mask(export: Export) -> str:
    atoms = list(export.topology.atoms())
    numbers = np.unique([atoms[row].residue.index + 1 for row in export.blueprint.places])
    return f"':{format_ranges(numbers)} & !@H='"


def _protocols(export: Export) -> dict[str, dict[str, object]]:
    shared: dict[str, object] = {
        "dt": 0.002, "ntc": 2, "ntf": 2, "cut": 10 * export.cutoff,
        "ntt": 3, "gamma_ln": 1.0, "temp0": 300.0, "ig": -1, "ntpr": 5000, "ntwr": 50_000,
    }  # fmt: skip
    # 1.2 kcal/mol/Å² with no factor of a half is the other engines' 1,000 kJ/mol/nm².
    restraints = {"ntr": 1, "restraint_wt": 1.2, "restraintmask": _restraint_mask(export)}
    pressure = {"irest": 1, "ntx": 5, "ntb": 2, "ntp": 1, "barostat": 2, "pres0": 1.0}
    if export.is_membrane:
        pressure |= {"ntp": 3, "csurften": 3, "gamma_ten": 0.0}
    return {
        "nvt": shared | restraints | {"dt": 0.001, "nstlim": 100_000, "ntb": 1, "tempi": 300.0},
        "npt": shared | restraints | pressure | {"nstlim": 250_000},
        "md": shared | pressure | {"nstlim": 5_000_000, "ntwx": 5000, "iwrap": 1},
    }


def _skin_setting(export: Export) -> str:
    """Amber's cutoff and its usual skin of 2 Å must fit in half of the box, which may shrink."""
    least_height = 1 / np.linalg.norm(np.linalg.inv(export.box), axis=0).max()
    room = 0.95 * least_height / 2 - 10 * export.cutoff
    return f" &ewald\n  skinnb={max(room, 0):.2f},\n /\n" if room < 2 else ""


def write_files(export: Export, folder: Path) -> openmm.System:
    """Write the files, and return the System that OpenMM reads back from them."""
    cell = np.array(triclinic_box(*export.box), float)
    if export.is_charmm:
        raise InputError("CHARMM36 is not exported for Amber; use the gromacs or openmm format")
    if export.is_membrane and not np.allclose(cell[3:], 90):
        raise InputError(
            "Amber's membrane barostat needs a rectangular box, and this one is not; "
            "use the gromacs or openmm format"
        )
    write_prmtop(export, _label(export), cell, folder / "system.prmtop")
    template = PdbTemplate(export.topology, _label_for_tleap(export), for_tleap=True)
    for name, positions in export.frames.items():
        restart = Rst7(natom=len(positions), title=name)
        restart.coordinates, restart.box = positions, cell
        restart.write(str(folder / f"{name}.rst7"))
        (folder / f"{name}.amber.pdb").write_text(template.format(positions), "utf-8")
    for stage, settings in _protocols(export).items():
        lines = "".join(f"  {key}={value},\n" for key, value in settings.items())
        text = f"{stage}\n &cntrl\n{lines} /\n{_skin_setting(export)}"
        (folder / f"{stage}.mdin").write_text(text, "utf-8")
    box = export.topology.getPeriodicBoxVectors()
    return app.AmberPrmtopFile(str(folder / "system.prmtop"), box).createSystem(**CHECK_OPTIONS)
