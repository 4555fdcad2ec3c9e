import dataclasses
import json
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openmm
import pytest
from openmm import app
from proteins import ROOT, helix, records, ubiquitin
from scipy.spatial import KDTree
from seeds.molecules import charge, energy, heavy, peptide, residue_names, sample, simulate

import eigenfold_plugin as ef
from eigenfold_plugin.io.adapters.openmm import angstrom
from eigenfold_plugin.molecule import geometry, quality
from eigenfold_plugin.molecule.periodic import IMAGES
from eigenfold_plugin.molecule.records import Record
from eigenfold_plugin.seeds import relaxing, seeding, solvent
from eigenfold_plugin.seeds.crystal_waters import CrystalWaters

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def frames():
    return ef.generate(helix(), 12, seed=0)


@pytest.fixture(scope="module")
def seeds(frames):
    return ef.md_seeds(frames, 3)


@pytest.fixture(scope="module")
def boxed():
    return ef.md_seeds(peptide("GKEKAG"), 2, solvent="explicit", padding=6, ionic_strength=0.3)


def test_seeds_stay_near_their_frames_and_run_as_they_are(frames, seeds):
    assert len({seed.frame for seed in seeds}) == 3
    assert sum(seed.share for seed in seeds) == pytest.approx(1)
    for seed in seeds:
        moved = ef.metrics.rmsd(heavy(seed), frames.positions[seed.frame])
        assert 0.05 < moved <= seed.check.moved < 0.7
    end = heavy(seeds[0], simulate(seeds[0], 300))
    assert not quality.find_inverted(frames.topology, end).any()
    assert ef.metrics.rmsd(end, heavy(seeds[0])) < 2.5


def test_the_system_is_amber_with_obc2_and_no_restraint(seeds):
    plain = app.ForceField("amber14-all.xml", "implicit/obc2.xml").createSystem(
        seeds[0].topology, app.CutoffNonPeriodic, 2 * openmm.unit.nanometer, app.HBonds
    )
    for seed in seeds:
        assert energy(seed.system, seed.positions) == pytest.approx(seed.check.energy, abs=0.1)
        assert energy(plain, seed.positions) == pytest.approx(seed.check.energy, rel=0.01)
    assert "CustomExternalForce" not in openmm.XmlSerializer.serialize(seeds[0].system)
    assert seeds[0].system is not seeds[1].system


def test_every_constraint_is_met(seeds, boxed):
    for seed in (seeds[0], boxed[0]):
        rows = map(seed.system.getConstraintParameters, range(seed.system.getNumConstraints()))
        first, second, lengths = zip(*rows, strict=True)
        found = geometry.distance(*angstrom(seed.positions)[[first, second]])
        np.testing.assert_allclose(found, [angstrom(each) for each in lengths], atol=1e-4)


def test_one_random_seed_gives_the_same_seeds_in_any_thread():
    def make(_):
        random.random()
        made = ef.md_seeds(peptide(), 2, solvent="explicit", padding=5, seed=3)
        return [angstrom(seed.positions) for seed in made]

    platform, state = openmm.Platform.getPlatformByName("CPU"), random.getstate()
    threads = platform.getPropertyDefaultValue("Threads")
    ef.md_seeds(peptide(), 1)
    assert random.getstate() == state
    with ThreadPoolExecutor(3) as pool:
        for made in list(pool.map(make, range(3))):
            np.testing.assert_array_equal(made, make(None))
    assert platform.getPropertyDefaultValue("Threads") == threads


def test_the_number_of_threads_does_not_change_the_seeds(tmp_path):
    peptide().write(tmp_path / "run")
    for count in "13":
        limits = dict.fromkeys(("NUMBA_NUM_THREADS", "OPENMM_CPU_THREADS", "PYTHONHASHSEED"), count)
        command = f"-m eigenfold_plugin seeds run -n 2 --solvent explicit --padding 5 -o {count}"
        environment = os.environ | limits | {"PYTHONPATH": str(ROOT)}
        subprocess.run(
            [sys.executable, *command.split()], cwd=tmp_path, env=environment, check=True
        )
    for name in ("seed_1.pdb", "seed_2.pdb", "seed_2.system.xml"):
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "3" / name).read_bytes()


def test_frames_without_weight_give_no_seed(frames):
    weights = np.zeros(len(frames))
    weights[[3, 7]] = 3, 1
    made = ef.md_seeds(frames.with_weights(weights), 2)
    assert {seed.frame: seed.share for seed in made} == pytest.approx({3: 0.75, 7: 0.25})


def test_a_frame_that_fails_is_replaced_and_that_is_said(frames):
    positions = frames.positions[:4].copy()
    positions[2] *= [-1, 1, 1]
    made = ef.md_seeds(dataclasses.replace(frames[:4], positions=positions), 2, method="coverage")
    assert 2 not in [seed.frame for seed in made]
    assert "frame 2 failed, as it has inverted centres" in made.notices[-1]
    with pytest.raises(ef.EigenfoldError, match="too few frames pass"):
        ef.md_seeds(dataclasses.replace(frames[:2], positions=positions[1:3]), 2)


def test_boxes_are_neutral_and_salted_alike_with_no_water_in_the_protein(boxed):
    names = residue_names(boxed[0])
    assert charge(boxed[0]) == 0
    assert names.count("CL") - 1 == names.count("NA") == round(0.3 / 55.4 * (len(names) - 7))
    for seed in boxed:
        assert len(seed.positions) == seed.system.getNumParticles()
        assert KDTree(heavy(seed)[41:]).query(heavy(seed)[:41])[0].min() > 2.2
    assert boxed[1].system.usesPeriodicBoundaryConditions()
    simulate(boxed[1], 30)


@pytest.mark.parametrize("water", ["tip3p", "opc"])
def test_no_atom_of_a_box_starts_under_a_large_force(water):
    (seed,) = ef.md_seeds(peptide(), 1, solvent="explicit", water_model=water, ionic_strength=1)
    context = openmm.Context(seed.system, openmm.VerletIntegrator(0.001))
    context.setState(seed.state)
    forces = context.getState(getForces=True).getForces(asNumpy=True)._value
    has_mass = [atom.element is not None for atom in seed.topology.atoms()]
    assert np.linalg.norm(forces[has_mass], axis=1).max() < 6000


@pytest.mark.parametrize("box", [np.diag([33.0, 41, 65]), 47 * solvent._DODECAHEDRON])
def test_water_fills_any_box_and_overlaps_in_no_image(box):
    box = solvent.reduce_box(box)
    oxygens = solvent.water_sites(box)[:, 0]
    assert 0.94 < len(oxygens) / np.linalg.det(box) / 0.0334 < 1.01
    images = (oxygens + (IMAGES @ box)[:, None]).reshape(-1, 3)
    assert KDTree(images).query(oxygens, [2])[0].min() > 2.4


def test_a_large_seed_keeps_its_solvent_and_leaves_it_out_of_its_energy(monkeypatch):
    (small,) = ef.md_seeds(peptide(), 1)
    monkeypatch.setattr(relaxing, "_MOST_FOR_BORN", 10)
    (large,) = ef.md_seeds(peptide(), 1)
    assert large.system_xml == small.system_xml
    assert large.check.energy > small.check.energy + 300


def test_a_water_on_a_metal_stays_there_in_every_box():
    atoms = records(helix("GADAG"))
    at = {each.name: np.array(each.position) for each in atoms if each.residue == "ASP"}
    outward = geometry.unit(at["CG"] - at["CB"])
    metal = at["CG"] + 2.5 * outward
    atoms.append(Record("MG", "MG", 1, tuple(metal), chain="M"))
    atoms.append(Record("O", "HOH", 1, tuple(metal + 2.05 * outward), chain="W"))
    made = ef.md_seeds(sample(atoms, 4), 2, solvent="explicit", padding=6)
    assert "1 of the input's waters: on a metal" in " ".join(made.notices)
    for seed in made:
        first = [next(r.atoms()).index for r in seed.topology.residues() if r.name != "NA"][5:7]
        assert residue_names(seed)[5:7] == ["MG", "HOH"]
        assert geometry.distance(*angstrom(seed.positions)[first]) < 2.3


def test_a_buried_water_is_kept_and_an_exposed_one_is_not():
    molecule = ubiquitin()
    positions, topology = molecule.positions, molecule.topology
    # Leucine 56 lies in the core, and a water takes the place of its side chain's end.
    is_end = (topology.atoms.token == 55) & (topology.atoms.slot > 3)
    inside, outside = (
        positions[is_end][1:].mean(0),
        positions[positions[:, 0].argmax()] + [2.8, 0, 0],
    )
    around = dataclasses.replace(topology.environment, waters=np.array([outside, inside]))
    hollow = np.where(is_end[:, None], positions[topology.tokens.centre[55]], positions)
    kept = CrystalWaters(dataclasses.replace(topology, environment=around), hollow)
    np.testing.assert_allclose(kept.place(hollow + 5)[:, 0], [inside + 5], atol=1e-6)


@pytest.fixture(scope="module")
def disordered():
    """A helix and, as a far wider frame, the same chain drawn out."""
    compact = peptide("GAGAGAGA")
    strand = np.stack([3.3 * np.arange(8), 0.94 * (-1.0) ** np.arange(8), np.zeros(8)], 1)
    drawn = ef.generate(helix("GAGAGAGA").with_trace(strand), 1, seed=0, temperature=0)
    positions = np.stack([compact.best, drawn.best])
    return dataclasses.replace(compact[:2], positions=positions, kind="disordered")


def test_a_disordered_chain_gets_opc_water_in_a_box_for_its_widest_seed(disordered):
    made = ef.md_seeds(disordered, 2, padding=8)
    assert [made.settings[key] for key in ("solvent", "force_field", "water")] == [
        "explicit",
        ["amber19"],
        "opc",
    ]
    box, n_atoms = angstrom(made[0].state.getPeriodicBoxVectors()), len(disordered.topology.atoms)
    for seed in made:
        solute = heavy(seed)[:n_atoms]
        assert KDTree(solute).query(solute + (IMAGES[1:] @ box)[:, None])[0].min() > 15
        np.testing.assert_allclose(angstrom(seed.state.getPeriodicBoxVectors()), box)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"solvent": "implicit"}, ["implicit", ["amber14"], None]),
        ({"force_field": "amber14", "padding": 5}, ["explicit", ["amber14"], "tip3p"]),
    ],
)
def test_the_users_choice_wins_for_a_disordered_chain(disordered, options, expected):
    made = ef.md_seeds(disordered, 1, **options)
    assert [made.settings[key] for key in ("solvent", "force_field", "water")] == expected
    assert "tend to collapse it" in made.notices[-1]


@pytest.mark.parametrize(
    ("kind", "n_coil", "last_domain", "expected"),
    [
        ("mixed", 0, 1, False),  # Two ensembles of a folded protein, joined.
        ("mixed", 8, 1, True),
        ("thermal", 8, 0, False),
        ("exploration", 8, 1, False),
        ("exploration", 30, 0, True),
    ],
)
def test_the_residues_tell_whether_a_chain_is_disordered(
    ensemble, kind, n_coil, last_domain, expected
):
    domains = np.repeat([0, -1, last_domain], [30, n_coil, 46 - n_coil])
    changed = dataclasses.replace(
        ensemble, kind=kind, domains=domains, disorder=1.0 * (domains < 0)
    )
    assert seeding.is_disordered(changed) == expected


def test_writing_replaces_no_input(tmp_path):
    ef.md_seeds(peptide(), 1).write(tmp_path)
    before = (tmp_path / "seed_1.pdb").read_bytes()
    for made in (
        ef.md_seeds(peptide(), 1, like=tmp_path / "seed_1.pdb", seed=1),
        ef.md_seeds(tmp_path / "seed_1.pdb", 1, n_samples=2),
    ):
        with pytest.raises(ef.InputError, match="input"):
            made.write(tmp_path, overwrite=True)
    assert (tmp_path / "seed_1.pdb").read_bytes() == before
    assert json.loads((tmp_path / "seeds.json").read_text())["settings"]["ph"] == 7
