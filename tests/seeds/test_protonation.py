import dataclasses
import io

import numpy as np
import propka.run
import pytest
from MDAnalysisTests.datafiles import PDB_full
from openmm import app
from proteins import helix, records, ubiquitin
from seeds.molecules import charge, peptide, sample

import eigenfold_plugin as ef
from eigenfold_plugin.molecule import geometry
from eigenfold_plugin.molecule.records import Record
from eigenfold_plugin.seeds.force_fields import load_parameters
from eigenfold_plugin.seeds.protonation import pka
from eigenfold_plugin.seeds.protonation.hydrogens import add_hydrogens
from eigenfold_plugin.seeds.protonation.states import choose_states


def protonate(molecule, ph=7.0):
    topology, positions = molecule.topology, molecule.positions
    states = choose_states(topology, positions, ph, keep=True, predict=False).states
    return add_hydrogens(topology, positions, load_parameters("amber14"), states, {})


@pytest.mark.parametrize("ph", [2, 7, 12])
def test_hydrogens_are_those_that_openmm_adds(ph):
    blueprint, molecule = protonate(helix(), ph), helix()
    states = [blueprint.names[row].replace("CYM", "CYX") for row in range(len(molecule.trace))]
    variants = [each if each not in molecule.topology.residues.name else None for each in states]
    modeller = app.Modeller(*(lambda t, p: (t, p[0]))(*ef.generate(molecule, 1).to_openmm()))
    modeller.addHydrogens(variants=variants)
    assert [a.name for a in blueprint.topology.atoms()] == [
        a.name for a in modeller.topology.atoms()
    ]


def test_every_hydrogen_starts_clear_of_its_parents_other_bonds():
    blueprint = protonate(ubiquitin())
    bonds = np.vstack([blueprint.bonds, blueprint.bonds[:, ::-1]])
    for parent, hydrogen in bonds[blueprint.elements[bonds[:, 1]] == "H"]:
        others = np.setdiff1d(bonds[bonds[:, 0] == parent, 1], hydrogen)
        arms = geometry.unit(blueprint.positions[[hydrogen, *others]] - blueprint.positions[parent])
        assert (arms[1:] @ arms[0]).max() < np.cos(np.radians(100))


def test_every_lone_hydrogen_ends_on_the_free_side_of_its_carbon():
    """Though the blueprint has alpha hydrogens inside, and the frame has swapped methyls."""
    blueprint, frame = protonate(ubiquitin()), ubiquitin().positions.copy()
    names = np.array([atom.name for atom in blueprint.topology.atoms()])
    positions, alpha = blueprint.positions.copy(), np.flatnonzero(names == "HA")
    positions[alpha] = 2 * positions[alpha - 1] - positions[alpha]
    topology = ubiquitin().topology
    methyls = topology.atom_index[topology.tokens.name == "LEU", 6:8]
    frame[methyls] = frame[methyls[:, ::-1]]
    placed = dataclasses.replace(blueprint, positions=positions).complete(frame)
    for residue in blueprint.topology.residues():
        at = {atom.name: placed[atom.index] for atom in residue.atoms()}
        checks = [("HA", "N C CB")] * ("HA" in at) + [("HG", "CB CD1 CD2")] * (
            residue.name == "LEU"
        )
        for hydrogen, others in checks:
            assert min(np.linalg.norm(at[hydrogen] - at[name]) for name in others.split()) > 1.95


@pytest.mark.parametrize(
    ("names", "options", "expected"),
    [
        ({}, {"ph": 7}, 0),
        ({}, {"ph": 2}, 3),
        ({}, {"ph": 12}, -2),
        ({}, {"ph": 4.2, "pka": "model"}, 2),
        ({"HIS": "HSP", "ASP": "ASH"}, {}, 2),
        ({"HIS": "HSP", "ASP": "ASH"}, {"keep_protonation": False}, 0),
    ],
)
def test_the_ph_and_declared_states_set_the_charge(names, options, expected, tmp_path):
    atoms = [r._replace(residue=names.get(r.residue, r.residue)) for r in records(helix())]
    sample(atoms, 2).write(tmp_path)
    assert charge(ef.md_seeds(tmp_path, 1, **options)[0]) == expected


@pytest.fixture(scope="module")
def crystal():
    """A deposited structure with all its heavy atoms."""
    ensemble = ef.generate(ef.read(PDB_full, select="chainID A"), 1, temperature=0, seed=0)
    return ensemble.topology, ensemble.best.astype(float)


def test_pka_values_are_propkas_own_also_in_blocks(crystal, monkeypatch):
    text = io.StringIO(pka.pdb_text(*crystal))
    monkeypatch.setattr(propka.run, "Parameters", pka._new_parameters)
    groups = propka.run.single("a.pdb", stream=text, write_pka=False).conformations["AVR"].groups
    expected = {g.atom.res_num - 1: g.pka_value for g in groups if g.residue_type in pka.MODEL_PKAS}
    assert pka.predict_pkas(*crystal) == pytest.approx(expected, abs=0.01)
    monkeypatch.setattr(pka, "_MOST_GROUPS", 20)
    assert pka.predict_pkas(*crystal) == pytest.approx(expected, abs=0.05)


def test_a_shifted_residue_is_named_and_a_declared_state_outranks_it():
    frames = ef.generate(ubiquitin(), 1, seed=0)
    values = pka.predict_pkas(frames.topology, frames.best)
    row = min((k for k in values if frames.topology.residues.name[k] == "ASP"), key=values.get)
    ph = (values[row] + pka.MODEL_PKAS["ASP"]) / 2
    found = choose_states(frames.topology, frames.best, ph, keep=True, predict=True)
    assert found.states[row] == "ASP"
    assert f"{frames.topology.residues.label(row)} (pKa {values[row]:.1f}, un" in found.notices[0]
    state = np.where(np.arange(76) == row, "ASH", "")
    table = dataclasses.replace(frames.topology.residues, state=state)
    declared = dataclasses.replace(frames.topology, residues=table)
    assert choose_states(declared, frames.best, ph, keep=True, predict=True).states[row] == "ASH"


def test_the_pka_values_are_recorded():
    assert set(ef.md_seeds(peptide(), 1).summary["pka"]) == {"A:LYS 2", "A:GLU 3", "A:ASP 4"}


@pytest.mark.parametrize("keep", [True, False])
def test_a_side_chain_on_a_metal_has_no_hydrogen_there_at_any_ph(keep):
    atoms = records(helix("GACAG"))
    at = {each.name: each.position for each in atoms if each.residue == "CYS"}
    zinc = geometry.place(np.array([at["CA"], at["CB"], at["SG"]]), 2.3, 1.8, np.pi)
    frames = sample([*atoms, Record("ZN", "ZN", 1, tuple(zinc), chain="Z")], keep="ZN")
    assert charge(ef.md_seeds(frames, 1, ph=5, keep_protonation=keep)[0]) == 1
