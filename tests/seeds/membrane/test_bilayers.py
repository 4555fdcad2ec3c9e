import dataclasses
import json
import re
import shutil
import subprocess
import sys

import MDAnalysis
import numpy as np
import pytest
from MDAnalysis.lib.distances import distance_array
from proteins import UBIQUITIN, helix, pdb_text, records
from scipy.spatial.transform import Rotation

import eigenfold_plugin as ef
from eigenfold_plugin.io.adapters.openmm import angstrom
from eigenfold_plugin.molecule.records import Record
from eigenfold_plugin.seeds.membrane import building
from eigenfold_plugin.seeds.membrane.bilayer import Bilayer
from eigenfold_plugin.seeds.membrane.lipids import is_lipid, lipid_bonds
from eigenfold_plugin.seeds.membrane.pushing import find_rings
from eigenfold_plugin.seeds.own_topology import read_own_system

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
TILT = 20


def moved(molecule, rotation, shift=(0, 0, 0)):
    positions = rotation.apply(molecule.positions - molecule.trace.mean(0)) + shift
    return dataclasses.replace(molecule, positions=positions)


def tilt(trace):
    axis = np.linalg.svd(trace - trace.mean(0))[2][0]
    return np.degrees(np.arccos(abs(axis[2])))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A tilted helix between OPM's planes, whose normal is x and whose middle is at x = 30."""
    peptide = moved(helix("KLAFLWALYLAFLLALLAK"), Rotation.from_euler("y", 90 - TILT, True))
    planes = [
        Record(name, "DUM", 900 + count, (30 + side, y, z))
        for count, (name, side, y, z) in enumerate(
            (name, side, y, z)
            for name, side in (("N", -12), ("O", 12))
            for y in (-20, 0, 20)
            for z in (-20, 0, 20)
        )
    ]
    path = tmp_path_factory.mktemp("opm") / "helix.pdb"
    path.write_text(pdb_text(records(peptide, (30, 0, 0)) + planes))
    return path


@pytest.fixture(scope="module")
def frames(source):
    return ef.generate(source, 4, seed=0)


@pytest.fixture(scope="module")
def built(frames, tmp_path_factory):
    seeds = ef.md_seeds(frames, 1, membrane="DLPC", padding=8)
    seeds.write(folder := tmp_path_factory.mktemp("built"), formats=["openmm", "gromacs", "amber"])
    return folder


@pytest.fixture(scope="module")
def system(built):
    return MDAnalysis.Universe(built / "seed_1.pdb")


def test_a_built_bilayer_holds_the_protein_between_its_planes(system):
    phosphorus, trace = (system.select_atoms(f"name {name}").positions for name in ("P", "CA"))
    middle = phosphorus[:, 2].mean()
    assert trace[:, 2].mean() == pytest.approx(middle, abs=1.5)
    assert tilt(trace) == pytest.approx(TILT, abs=4)
    for leaflet in (phosphorus[:, 2] > middle, phosphorus[:, 2] < middle):
        assert 60 <= leaflet.sum() < 64
    depth = np.abs(system.select_atoms("name OW NA CL").positions[:, 2] - middle)
    assert depth.min() > 3
    bulk = ((depth > 22) & (depth < 30)).sum() / (16 * system.dimensions[:2].prod())
    assert bulk == pytest.approx(0.0334, rel=0.15)
    assert len(system.select_atoms("resname CL")) - len(system.select_atoms("resname NA")) == 2


def test_the_script_runs_a_bilayer_with_the_membrane_barostat(built):
    command = [sys.executable, built / "run_md.py", "--ns", "0.00002", "--frames", "1"]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "MonteCarloMembraneBarostat" in output


@pytest.mark.skipif(not shutil.which("gmx"), reason="GROMACS is not installed")
def test_gromacs_takes_a_bilayer_with_no_warning(built):
    assert "semiisotropic" in (built / "npt.mdp").read_text()
    command = "gmx grompp -f npt.mdp -c seed_1.gro -r seed_1.gro -p topol.top".split()
    subprocess.run(command, cwd=built, check=True, capture_output=True)


@pytest.mark.skipif(not shutil.which("sander"), reason="AmberTools is not installed")
def test_sander_runs_a_bilayer_from_openmms_energy(built):
    settings = re.sub(r"nstlim=\d+", "nstlim=1", (built / "npt.mdin").read_text())
    assert "csurften" in settings
    (built / "mdin").write_text(settings.replace("irest=1", "irest=0").replace("ntx=5", "ntx=1"))
    command = "sander -O -p system.prmtop -c seed_1.rst7 -ref seed_1.rst7".split()
    subprocess.run(command, cwd=built, check=True, capture_output=True)
    energy = float(re.search(r"EPtot\s+=\s+(\S+)", (built / "mdout").read_text())[1])
    (seed,) = json.loads((built / "seeds.json").read_text())["seeds"]
    assert 4.184 * energy == pytest.approx(seed["check"]["energy"], rel=1e-3)


def test_a_membrane_protein_is_not_put_in_water_unasked(frames):
    with pytest.raises(ef.InputError, match="--membrane POPC"):
        ef.md_seeds(frames, 1)


@pytest.mark.parametrize(
    ("shift", "lipid", "cause"),
    [(0, "DLPC", "are charged"), (70, "DLPC", "no atom is within"), (0, "OLIVE", "POPC, POPE")],
)
def test_a_soluble_or_misplaced_protein_is_refused(shift, lipid, cause):
    molecule = moved(ef.read(UBIQUITIN), Rotation.identity(), (0, 0, shift))
    with pytest.raises(ef.InputError, match=cause):
        ef.md_seeds(ef.generate(molecule, 2, seed=0), 1, membrane=lipid)


def test_seeds_keep_a_users_lipids_however_they_are_wrapped_and_split(system, frames):
    dry = MDAnalysis.Merge(system.select_atoms("not resname HOH NA CL"))
    lipid, dry.dimensions = dry.residues[-1].atoms, system.dimensions
    tail = dry.add_Residue(dry.segments[-1], resid=999, resname="LA", resnum=999, icode="")
    lipid[-31:].residues = tail
    dry.atoms.translate([25, 30, 22]).wrap()
    turned = frames.positions @ Rotation.from_euler("x", 70, True).as_matrix()
    seeds = ef.md_seeds(dataclasses.replace(frames, positions=turned.astype("f4")), 1, like=dry)
    assert [atom.name for atom in seeds[0].topology.atoms()] == dry.atoms.names.tolist()
    assert seeds.membrane
    assert "no water" in " ".join(seeds.notices)
    positions, is_ca = angstrom(seeds[0].positions), dry.atoms.names == "CA"
    assert tilt(positions[is_ca]) == pytest.approx(TILT, abs=4)
    for rows in (is_ca, dry.atoms.names == "P"):
        gaps = distance_array(positions[rows], dry.atoms.positions[rows], dry.dimensions)
        assert gaps.diagonal().mean() < 1.2


@pytest.fixture(scope="module")
def blueprint(system):
    return read_own_system(ef.read(system), system).blueprint


@pytest.mark.parametrize("angles", [(100, 25), (-60, 30), (170, -20)])
def test_lipids_and_water_make_room_for_a_large_change(blueprint, angles):
    bilayer, positions = Bilayer(blueprint), blueprint.positions.copy()
    solute = np.arange(blueprint.lipids[0])
    centre = positions[solute].mean(0)
    turn = Rotation.from_euler("zx", angles, True)
    positions[solute] = turn.apply(positions[solute] - centre) + centre
    assert "overlaps with lipids" in " ".join(bilayer.faults(blueprint, positions))
    before = positions[solute].copy()
    bilayer.fill(blueprint, positions, np.random.default_rng(0))
    np.testing.assert_array_equal(positions[solute], before)
    assert bilayer.faults(blueprint, positions) == []
    lengths = [
        np.linalg.norm(np.subtract(*each[blueprint.bonds.T]), axis=1)
        for each in (positions, blueprint.positions)
    ]
    np.testing.assert_allclose(*lengths, atol=0.25)
    heavy = np.flatnonzero(np.isin(blueprint.elements, ("C", "N", "O")))
    others, cell = np.setdiff1d(heavy, solute), [*blueprint.box.diagonal(), 90, 90, 90]
    assert distance_array(positions[blueprint.places], positions[others], cell).min() > 2.2


def test_a_threaded_ring_and_an_inverted_lipid_are_found(blueprint):
    bilayer, atoms = Bilayer(blueprint), list(blueprint.topology.atoms())
    assert bilayer.faults(blueprint, blueprint.positions) == []
    ring = [a.index for a in atoms if a.residue.name == "TYR" and a.name in ("CG", "CZ")]
    lipid = [a.index for a in atoms[blueprint.lipids[0]].residue.atoms()]
    carbon = next(row for row in lipid if atoms[row].name == "C28")
    positions = blueprint.positions.copy()
    positions[lipid] += positions[ring].mean(0) - positions[carbon]
    assert "threaded rings" in bilayer.faults(blueprint, positions)[0]
    positions = blueprint.positions.copy()
    positions[lipid, 2] = 1000 - positions[lipid, 2]
    assert "inverted lipids (1)" in bilayer.faults(blueprint, positions)


def test_a_few_lipids_are_no_bilayer(system):
    belt = system.select_atoms("protein or (resname DLPC and byres around 4 protein)")
    assert not Bilayer(read_own_system(ef.read(system), belt).blueprint).is_bilayer


@pytest.mark.parametrize("name", ["DLPC", "POPE"])
def test_a_patch_has_whole_lipids_whose_bonds_are_found_again(name):
    patch = building._load_patch(name)
    elements = np.array([atom.element.symbol for atom in patch.atoms])
    assert is_lipid(elements)
    assert (
        np.linalg.norm(
            np.subtract(*patch.lipids[:, np.transpose(patch.bonds)].swapaxes(0, 1)), axis=2
        ).max()
        < 1.8
    )
    wrapped = (patch.lipids[0] - patch.lipids[0].mean(0)) % patch.size
    whole, bonds = lipid_bonds(wrapped, elements, range(len(elements)), np.diag(patch.size))
    assert set(map(frozenset, bonds.tolist())) == set(map(frozenset, patch.bonds))
    np.testing.assert_allclose(whole - whole[0], patch.lipids[0] - patch.lipids[0, 0], atol=1e-6)


def test_fused_rings_are_found_one_by_one():
    indole = [
        (0, 1),
        (1, 2),
        (2, 3),
        (3, 4),
        (4, 0),
        (3, 5),
        (5, 6),
        (6, 7),
        (7, 8),
        (8, 4),
        (0, 9),
    ]
    assert find_rings(np.array(indole)) == [(0, 1, 2, 3, 4), (3, 4, 5, 6, 7, 8)]
