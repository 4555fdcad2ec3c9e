import io
import shutil
import subprocess

import gemmi
import MDAnalysis
import numpy as np
import openmm
import pytest
from openmm import app
from proteins import helix, pdb_text, records

import eigenfold_plugin as ef
from eigenfold_plugin.io.adapters.openmm import angstrom
from eigenfold_plugin.seeds.engines.structure_files import label_for_gromacs, make_template

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
needs_gromacs = pytest.mark.skipif(not shutil.which("gmx"), reason="GROMACS is not installed")


@pytest.fixture(scope="module")
def seeds():
    return ef.md_seeds(ef.generate(helix(), 4, seed=0), 2)


def count_after_pdb2gmx(path):
    command = ["gmx", "pdb2gmx", "-f", path.name, "-ff", "amber99sb-ildn", "-water", "tip3p"]
    subprocess.run(command, cwd=path.parent, check=True, capture_output=True)
    return int((path.parent / "conf.gro").read_text().split("\n")[1])


def crowded(seeds, n_waters, *, ligand=None, chain="L", number=1):
    """The text of a seed's file, after adding a ligand, waters, and an ion numbered after them."""
    modeller = app.Modeller(app.Topology(), [] * openmm.unit.nanometer)
    modeller.add(seeds[0].topology, seeds[0].positions)
    topology = modeller.topology
    if ligand:
        residue = topology.addResidue(ligand, topology.addChain(chain), str(number))
        topology.addBond(*(topology.addAtom(f"C{k}", app.element.carbon, residue) for k in (1, 2)))
    n_solute, solvent = topology.getNumAtoms(), topology.addChain("W")
    for count in range(1, n_waters + 1):
        residue = topology.addResidue("HOH", solvent, str(count))
        for name in ("O", "H1", "H2"):
            topology.addAtom(name, app.Element.getBySymbol(name[0]), residue)
    topology.addAtom(
        "NA", app.element.sodium, topology.addResidue("NA", solvent, f"{n_waters + 1}")
    )
    positions = np.random.default_rng(0).uniform(50, 200, (topology.getNumAtoms(), 3))
    positions[: len(seeds[0].positions)] = angstrom(seeds[0].positions)
    labels = label_for_gromacs(topology, seeds._blueprint.names)
    return topology, make_template(topology, labels, range(n_solute)).format(positions)


@needs_gromacs
def test_pdb2gmx_keeps_every_atom_of_a_large_box(seeds, tmp_path):
    topology, text = crowded(seeds, 34_000)
    (tmp_path / "large.pdb").write_text(text)
    assert count_after_pdb2gmx(tmp_path / "large.pdb") == topology.getNumAtoms() > 100_000


def test_a_large_box_reads_back_with_its_residues_and_the_ligands_bond(seeds, tmp_path):
    topology, text = crowded(seeds, 34_000, ligand="POPC")
    (tmp_path / "large.pdb").write_text(text)
    universe = MDAnalysis.Universe(tmp_path / "large.pdb")
    assert len(universe.residues) == topology.getNumResidues()
    assert universe.bonds[-1].atoms.resnames.tolist() == ["POPC", "POPC"]
    true_bonds = {frozenset((first.index, second.index)) for first, second in topology.bonds()}
    assert {*map(frozenset, universe.bonds.indices.tolist())} <= true_bonds
    assert gemmi.read_pdb_string(text)[0].count_atom_sites() == topology.getNumAtoms()
    again = app.PDBFile(io.StringIO(text)).topology
    assert [len(each) for each in again.residues()] == [len(each) for each in topology.residues()]


@pytest.mark.parametrize(
    "label",
    [{"ligand": "A1ABC"}, {"chain": "LL"}, {"number": 10_001}, {"chain": " ", "number": -1000}],
)
def test_labels_that_pdb_cannot_hold_go_to_mmcif(seeds, label):
    label = {"ligand": "LIG", "number": 1} | label
    topology, text = crowded(seeds, 3, **label)
    model = gemmi.make_structure_from_block(gemmi.cif.read_string(text).sole_block())[0]
    assert model.count_atom_sites() == topology.getNumAtoms()
    assert (model[1][0].name, model[1][0].seqid.num) == (label["ligand"], label["number"])


@pytest.mark.parametrize("ph", [1, 7, 13])
def test_openmm_and_pdb2gmx_take_every_residue_in_every_state(ph, tmp_path):
    seeds = ef.md_seeds(ef.generate(helix(), 4, seed=0), 1, ph=ph)
    seeds.write(tmp_path)
    again = app.PDBFile(str(tmp_path / "seed_1.pdb")).topology
    bonds = [
        {frozenset(a.index for a in bond) for bond in t.bonds()} for t in (again, seeds[0].topology)
    ]
    assert bonds[0] == bonds[1]
    if shutil.which("gmx"):
        assert count_after_pdb2gmx(tmp_path / "seed_1.pdb") == again.getNumAtoms()


def test_writing_replaces_only_its_own_files_and_never_an_input(seeds, tmp_path):
    seeds.write(tmp_path)
    with pytest.raises(ef.InputError, match="exists"):
        seeds.write(tmp_path)
    (tmp_path / "seed_2024.pdb").write_text(pdb_text(records(helix())))
    seeds.write(tmp_path, overwrite=True)
    assert (tmp_path / "seed_2024.pdb").exists()
    again = ef.md_seeds(ef.generate(tmp_path / "seed_1.pdb", 2, seed=0), 1)
    with pytest.raises(ef.InputError, match="is an input"):
        again.write(tmp_path, overwrite=True)
