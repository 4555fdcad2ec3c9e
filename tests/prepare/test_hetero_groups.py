from pathlib import Path

import numpy as np
import pytest
from proteins import (
    assert_same_protein,
    assert_valid,
    helix,
    pdb_text,
    records,
    ubiquitin,
    with_ligand,
)

import eigenfold_plugin as ef
from eigenfold_plugin.io.components import find_component
from eigenfold_plugin.molecule import geometry
from eigenfold_plugin.molecule.records import Cell, Record
from eigenfold_plugin.prepare.structure import from_records


def chiral_ligand():
    """Ubiquitin, with a threonine's atoms beside it under a name of no amino acid."""
    own = [r for r in records(helix()) if r.residue == "THR"]
    points = np.array([r.position for r in own])
    start = ubiquitin().positions[ubiquitin().positions[:, 0].argmax()] + [3.5, 0, 0]
    points += start - points[points[:, 0].argmin()]
    return records(ubiquitin()) + [
        Record(f"{r.name[0]}{k}", "LIGND", 9, tuple(xyz), chain="L")
        for k, (r, xyz) in enumerate(zip(own, points, strict=True))
    ]


def strand(n, name="DG"):
    """Ideal nucleotides, each on the O3' of the one before it, under CHARMM's name."""
    component, atoms = find_component(name), []
    ideal = dict(zip(component.atoms.tolist(), component.positions, strict=True))
    own = {key: xyz - ideal["P"] + [16, 0, 5] for key, xyz in ideal.items() if key[0] != "H"}
    for number in range(1, n + 1):
        atoms += [Record(x, "GUA", number, tuple(own[x]), chain="N") for x in own if x != "OP3"]
        phosphorus = geometry.place(
            np.array([own[x] for x in ("C4'", "C3'", "O3'")]), 1.6, 2.1, np.pi
        )
        oxygen = geometry.place(np.array([own["C3'"], own["O3'"], phosphorus]), 1.6, 1.85, np.pi)
        mobile = np.array([own[x] for x in ("OP3", "P", "O5'")])
        turn, shift = geometry.fit(mobile, np.array([own["O3'"], phosphorus, oxygen]))
        own = {key: xyz @ turn + shift[0] for key, xyz in own.items()}
    return atoms


def zinc_site():
    atoms = records(helix("ACAACAH"))
    middle = np.mean([r.position for r in atoms if r.name == "SG"], 0) * [1.3, 1.3, 1]
    sulfurs = {2: np.add(middle, [0, 0, -2.2]), 5: np.add(middle, [0, 0, 2.2])}
    atoms = [r._replace(position=sulfurs[r.number]) if r.name == "SG" else r for r in atoms]
    return [*atoms, Record("ZN", "ZN2", 1, tuple(middle), chain="Z")]


@pytest.mark.parametrize("generator", ["eigenfold", "anm", "gnm"])
def test_a_ligand_is_in_every_frame_bound_and_with_its_shape(generator):
    molecule = from_records(chiral_ligand(), "x")
    ensemble = ef.generate(molecule, 10, seed=0, generator=generator)
    topology, frames = ensemble.topology, ensemble.positions
    assert topology.tokens.kind.tolist() == ["protein"] * 76 + ["ligand"] * 7
    assert_valid(ensemble)
    bonds = topology.bonds[topology.bonds.min(1) >= 602].T
    assert bonds.shape == (2, 6)
    lengths = geometry.distance(frames[:, bonds[0]], frames[:, bonds[1]])
    assert np.abs(lengths - geometry.distance(*molecule.positions[bonds])).max() < 0.05
    centre = 602 + np.array([2, 0, 1, 4])
    assert (
        np.abs(
            geometry.dihedral(frames[:, centre]) - geometry.dihedral(molecule.positions[centre])
        ).max()
        < 0.2
    )
    assert geometry.distance(frames[:, :602, None], frames[:, None, 602:]).min((1, 2)).max() < 6.5


@pytest.mark.parametrize("temperature", [300, 1200])
def test_ligands_keep_their_bonds_in_a_large_system(temperature):
    """Relaxing stops by the mean gain of all atoms, in which a ligand hardly counts."""
    from MDAnalysisTests.datafiles import PDB_full

    molecule = ef.read(Path(PDB_full).with_name("19hc.pdb.gz"))
    ensemble, topology = (
        ef.generate(molecule, 6, seed=0, temperature=temperature),
        molecule.topology,
    )
    bonds = topology.bonds[~topology.is_protein_atom[topology.bonds].any(1)].T
    lengths = geometry.distance(ensemble.positions[:, bonds[0]], ensemble.positions[:, bonds[1]])
    assert np.abs(lengths - geometry.distance(*molecule.positions[bonds])).max() < 0.03


def test_a_ligand_reaches_modes_comparisons_and_files(tmp_path):
    molecule = from_records(chiral_ligand(), "x")
    ensemble = ef.generate(molecule, 6, seed=0)
    ensemble.write(tmp_path)
    again = ef.read(tmp_path / "best.cif")
    np.testing.assert_array_equal(again.topology.bonds, molecule.topology.bonds)
    assert len(ef.normal_modes(molecule, "learned").rmsf) == 83
    assert len(ef.compare(tmp_path, ensemble.to_universe()).nodes) == 83


def test_nucleotides_are_one_token_each_and_linked():
    molecule = from_records(records(helix()) + strand(3), "x")
    tokens = molecule.topology.tokens
    assert tokens.name[21:].tolist() == ["DG"] * 3
    assert molecule.topology.atoms.name[tokens.centre[21:]].tolist() == ["C1'"] * 3
    assert molecule.topology.token_bonds[-2:].tolist() == [[21, 22], [22, 23]]
    assert "5' phosphate" in molecule.notices[0]
    assert_valid(ef.generate(molecule, 3, seed=0))


@pytest.mark.parametrize(
    "missing", ["O2'", "C1'", "P OP1 OP2", "O3'", "N9 C8 N7 C5 C6 O6 N1 C2 N2 N3 C4"]
)
def test_a_nucleotide_that_lacks_atoms_gets_them_and_keeps_its_kind(missing):
    atoms = strand(3, "G")
    partial = [r for r in atoms if r.number != 2 or r.name not in missing.split()]
    molecule, whole = (from_records(records(helix()) + each, "x") for each in (partial, atoms))
    assert molecule.topology.tokens.name[21:].tolist() == ["G"] * 3
    assert len(molecule.topology.bonds) == len(whole.topology.bonds)
    assert np.isnan(molecule.positions[:, 0]).sum() == len(missing.split())
    ensemble = ef.generate(molecule, 2, seed=0)
    assert_valid(ensemble)
    lengths = geometry.distance(*ensemble.best[molecule.topology.bonds.T])
    assert 1.15 < lengths.min() < lengths.max() < 1.9


def test_a_modified_nucleotide_is_one_node_in_its_strand(check_frames):
    atoms = [r._replace(residue="8OG") if r.number == 2 else r for r in strand(3)]
    topology = check_frames(from_records(records(helix()) + atoms, "x")).topology
    assert topology.tokens.name[21:].tolist() == ["DG", "8OG", "DG"]
    assert topology.tokens.piece[21:].tolist() == [1] * 3
    assert "O8" in topology.atoms.name


def test_a_held_metal_stays_and_frees_its_sulfurs_but_a_bulk_ion_goes():
    beside = tuple(np.multiply(zinc_site()[-1].position, [1.6, 1.6, 1]))
    molecule = from_records([*zinc_site(), Record("SOD", "SOD", 2, beside)], "x")
    assert molecule.topology.atoms.element[-1] == "Zn"
    assert molecule.topology.tokens.state.tolist() == ["", "CYM", "", "", "CYM", "", "", ""]
    assert "SOD (1)" in molecule.notices[0]


def test_additives_lipids_and_distant_molecules_go_unless_kept(tmp_path):
    for name in ("GOL", "POPC"):
        (tmp_path / "a.pdb").write_text(pdb_text(with_ligand(helix(), name, ("C1", "C2"))))
        assert_same_protein(ef.read(tmp_path / "a.pdb"), helix())
        assert ef.read(tmp_path / "a.pdb", keep=name).topology.tokens.name[-1] == name
    assert_same_protein(
        from_records(with_ligand(helix(), "LIG", ["C1"], position=(90, 0, 0)), "x"), helix()
    )
    (tmp_path / "a.pdb").write_text(pdb_text(with_ligand(helix(), "LIG", ("C1", "CL2", "H1"))))
    atoms = ef.read(tmp_path / "a.pdb").topology.atoms
    assert (atoms.element[-2:].tolist(), atoms.hydrogens[-2:].tolist()) == (["C", "Cl"], [0, 1])
    for options in ({"drop": ["LIG"]}, {"select": "protein"}):
        assert_same_protein(ef.read(tmp_path / "a.pdb", **options), helix())
    with pytest.raises(ef.InputError, match="no residue named LGI"):
        ef.read(tmp_path / "a.pdb", drop="LGI")


@pytest.mark.parametrize("atoms", [chiral_ligand, lambda: records(helix()) + strand(4), zinc_site])
def test_hetero_groups_cut_by_a_box_are_made_whole_beside_the_protein(atoms):
    box, clean = np.array([[70.0, 0, 0], [0, 70, 0], [35, 35, 50]]), from_records(atoms(), "x")
    shifts = np.random.default_rng(0).integers(-1, 2, (len(atoms()), 3)) @ box
    scattered = [
        r._replace(position=tuple(r.position + shift))
        for r, shift in zip(atoms(), shifts, strict=True)
    ]
    positions = from_records(scattered, "x", Cell(box, is_box=True)).positions
    np.testing.assert_allclose(
        positions - positions[0], clean.positions - clean.positions[0], atol=1e-6
    )


@pytest.mark.parametrize("sequence", ["AKDLE", "AKELD", "EKALD"])
@pytest.mark.parametrize("chain", ["A", "L"])
def test_dropping_a_bound_amino_acid_spares_the_chains_own(tmp_path, sequence, chain):
    protein = helix(sequence)
    free = [
        each for each in records(helix("AAAE"), chain=chain, number=90) if each.residue == "GLU"
    ]
    points = np.array([each.position for each in free])
    points += protein.positions[protein.positions[:, 0].argmax()] + [3.4, 0, 0]
    points -= free[points[:, 0].argmin()].position
    free = [each._replace(position=tuple(x)) for each, x in zip(free, points, strict=True)]
    (path := tmp_path / "bound.pdb").write_text(pdb_text(records(protein) + free))
    assert ef.read(path).topology.residues.kind[-1] == "ligand"
    assert_same_protein(ef.read(path, drop="GLU"), protein)
