import functools
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import MDAnalysis
import numpy as np
import openmm
import pytest
from openmm import app
from parmed.amber import AmberFormat
from proteins import ROOT, helix, pdb_text, records

import eigenfold_plugin as ef
from eigenfold_plugin.io.adapters.openmm import angstrom
from eigenfold_plugin.seeds.engines import conversion

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
needs_gromacs = pytest.mark.skipif(not shutil.which("gmx"), reason="GROMACS is not installed")
needs_amber = pytest.mark.skipif(not shutil.which("sander"), reason="AmberTools is not installed")
PEPTIDE = "PKEWGHDAR"


def shell(command, folder):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-ec", command],
        cwd=folder,
        env=os.environ | {"PATH": path, "OMP_NUM_THREADS": "1"},
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert done.returncode == 0, done.stdout[-3000:]
    return done.stdout


def gromacs_energy(folder):
    output = shell(
        "for each in nvt npt md; do"
        " gmx grompp -f $each.mdp -c seed_1.gro -r seed_1.gro -p topol.top -o $each.tpr; done;"
        "gmx mdrun -deffnm md -rerun seed_1.gro -nt 1; echo Potential | gmx energy -f md.edr",
        folder,
    )
    assert "WARNING" not in output
    return float((folder / "energy.xvg").read_text().split()[-1])


def amber_energy(folder):
    settings = re.sub(r"nstlim=\d+", "nstlim=0", (folder / "nvt.mdin").read_text())
    (folder / "energy.mdin").write_text(settings)
    shell("sander -O -i energy.mdin -p system.prmtop -c seed_1.rst7 -ref seed_1.rst7", folder)
    return 4.184 * float(re.search(r"EPtot\s+=\s+(\S+)", (folder / "mdout").read_text())[1])


@functools.cache
def boxed(force_field="amber14"):
    frames = ef.generate(helix(PEPTIDE), 4, seed=0)
    return ef.md_seeds(frames, 1, solvent="explicit", padding=6, force_field=force_field)


@functools.cache
def linked():
    """Caps, and a disulfide between the first chain and the last, whose atoms are not adjacent."""
    first = records(helix("AACAA"))
    cysteine = {r.name: np.array(r.position) for r in first if r.residue == "CYS"}
    sulfur, carbon, alpha = (cysteine[name] for name in ("SG", "CB", "CA"))
    out = (out := sulfur - carbon) / np.linalg.norm(out)
    axis = (axis := np.cross(out, carbon - alpha)) / np.linalg.norm(axis)
    middle, turn = sulfur + 1.02 * out, 2 * np.outer(axis, axis) - np.eye(3)
    last = [
        r._replace(chain="C", position=tuple(middle + (r.position - middle) @ turn)) for r in first
    ]
    between = records(helix("AAKAA"), 11 * axis, chain="B")
    return first + between + last


@pytest.mark.parametrize(
    ("force_field", "engine", "energy"),
    [
        pytest.param("amber14", "gromacs", gromacs_energy, marks=needs_gromacs),
        pytest.param("amber19", "gromacs", gromacs_energy, marks=needs_gromacs),
        pytest.param("charmm36", "gromacs", gromacs_energy, marks=needs_gromacs),
        pytest.param("amber14", "amber", amber_energy, marks=needs_amber),
        pytest.param("amber19", "amber", amber_energy, marks=needs_amber),
    ],
)
def test_each_engine_finds_the_energy_that_openmm_does(force_field, engine, energy, tmp_path):
    seeds = boxed(force_field)
    seeds.write(tmp_path, formats=[engine])
    found = energy(tmp_path)
    print(f"{force_field} {engine}: {found:.1f} kJ/mol, and {seeds[0].check.energy:.1f} in OpenMM")
    assert found == pytest.approx(seeds[0].check.energy, rel=1e-3)


@pytest.mark.parametrize("force_field", ["amber14", "amber19"])
def test_repeating_one_water_gives_the_prmtop_of_them_all(force_field, tmp_path, monkeypatch):
    """A water with a template of its own is converted as any residue is."""
    seeds = boxed(force_field)
    seeds.write(tmp_path / "repeated", formats=["amber"])
    waters = {each.index: "HOH" for each in seeds[0].topology.residues() if each.name == "HOH"}
    monkeypatch.setattr(seeds, "_blueprint", replace(seeds._blueprint, templates=waters))
    seeds.write(tmp_path / "whole", formats=["amber"])
    repeated, whole = (
        AmberFormat(str(tmp_path / each / "system.prmtop")) for each in ("repeated", "whole")
    )
    assert repeated.parm_data == whole.parm_data


def test_all_formats_have_the_same_atoms_in_one_order(tmp_path):
    (tmp_path / "in.pdb").write_text(pdb_text(linked()))
    molecule = ef.read(tmp_path / "in.pdb", caps=True)
    assert len(molecule.topology.disulfides) == 1
    seeds = ef.md_seeds(ef.generate(molecule, 4, seed=0), 1, solvent="explicit", padding=6)
    seeds.write(tmp_path, formats=["openmm", "gromacs", "amber"])
    masses = [atom.element.mass._value for atom in seeds[0].topology.atoms()]
    for files, options in (
        (["seed_1.pdb"], {}),
        (["topol.top", "seed_1.gro"], {"topology_format": "ITP"}),
        (["system.prmtop", "seed_1.rst7"], {"format": "INPCRD"}),
    ):
        atoms = MDAnalysis.Universe(*(str(tmp_path / each) for each in files), **options).atoms
        np.testing.assert_allclose(atoms.positions, angstrom(seeds[0].positions), atol=1e-3)
        np.testing.assert_allclose(atoms.masses, masses, atol=0.02)
    if shutil.which("gmx"):
        assert gromacs_energy(tmp_path) == pytest.approx(seeds[0].check.energy, rel=1e-3)
        shell("gmx pdb2gmx -f seed_1.pdb -ff amber99sb-ildn -water tip3p -merge all", tmp_path)
        assert int((tmp_path / "conf.gro").read_text().split("\n")[1]) == len(masses)
    if shutil.which("sander"):
        assert amber_energy(tmp_path) == pytest.approx(seeds[0].check.energy, rel=1e-3)
        rebuilt = run_tleap(tmp_path).topology
        assert rebuilt.getNumAtoms() == len(masses)
        assert sum(one.name == other.name == "SG" for one, other in rebuilt.bonds()) == 1


def run_tleap(folder):
    (block,) = (each for each in blocks("amber") if "tleap" in each)
    assert "Errors = 0" in shell(block.replace("cd seeds", ""), folder)
    return app.AmberPrmtopFile(str(folder / "own.prmtop"))


@needs_amber
def test_tleap_keeps_the_protonation_of_a_users_own_system(tmp_path):
    frames = ef.generate(helix(PEPTIDE), 4, seed=0)
    acidic = ef.md_seeds(frames, 1, ph=1)
    acidic.write(tmp_path / "acidic")
    universe = MDAnalysis.Universe(tmp_path / "acidic/seed_1.pdb")
    charmm = {"HIP": "HSP", "ASH": "ASP", "GLH": "GLU"}
    universe.residues.resnames = [charmm.get(name, name) for name in universe.residues.resnames]
    universe.atoms[universe.atoms.names == "H"].names = "HN"
    seeds = ef.md_seeds(frames, 1, like=universe, solvent="explicit", padding=6)
    seeds.write(tmp_path, formats="amber")
    assert run_tleap(tmp_path).topology.getNumAtoms() == seeds[0].topology.getNumAtoms()


@pytest.mark.parametrize("engine", ["gromacs", "amber"])
def test_an_export_that_loses_a_term_is_refused(engine, tmp_path, monkeypatch):
    load = conversion.parmed.openmm.load_topology

    def without_cmap(*arguments):
        structure = load(*arguments)
        del structure.cmaps[:], structure.cmap_types[:]
        return structure

    monkeypatch.setattr(conversion.parmed.openmm, "load_topology", without_cmap)
    with pytest.raises(ef.InputError, match="cannot hold"):
        boxed("amber19").write(tmp_path / "out", formats=["openmm", engine])
    assert not (tmp_path / "out").exists()


def test_a_force_that_the_user_added_is_not_dropped_in_silence(tmp_path):
    seeds = boxed()
    pull = openmm.CustomExternalForce("10 * x")
    pull.addParticle(0, [])
    index = seeds[0].system.addForce(pull)
    try:
        with pytest.raises(ef.InputError, match="cannot hold"):
            seeds.write(tmp_path, formats="gromacs")
    finally:
        seeds[0].system.removeForce(index)


def test_formats_that_cannot_be_written_are_refused(tmp_path):
    with pytest.raises(ef.InputError, match="needs explicit solvent"):
        ef.md_seeds(ef.generate(helix(PEPTIDE), 2, seed=0), 1).write(tmp_path, formats=["amber"])
    with pytest.raises(ef.InputError, match="among openmm"):
        boxed().write(tmp_path, formats=["namd"])
    with pytest.raises(ef.InputError, match="CHARMM36"):
        boxed("charmm36").write(tmp_path, formats=["amber"])
    assert not list(tmp_path.iterdir())


def blocks(page):
    text = (ROOT / "docs" / f"{page}.md").read_text("utf-8")
    return re.findall(r"```bash\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize(
    "page", [pytest.param("gromacs", marks=needs_gromacs), pytest.param("amber", marks=needs_amber)]
)
def test_the_tutorial_runs(page, tmp_path):
    (tmp_path / "protein.pdb").write_text(pdb_text(records(helix(PEPTIDE))))
    first, *rest = blocks(page)
    shell(first, tmp_path)
    for path in (tmp_path / "seeds").glob("*.md*"):
        text = re.sub(r"((?:nsteps|nstlim) *= *)\d+", r"\g<1>6", path.read_text())
        path.write_text(re.sub(r"((?:nstxout-compressed|ntwx) *= *)\d+", r"\g<1>2", text))
    # A box this small cannot be split among many cores.
    output = "".join(shell(each.replace("mdrun", "mdrun -nt 1"), tmp_path) for each in rest)
    assert "RMSF" in output
    assert "WARNING" not in output
