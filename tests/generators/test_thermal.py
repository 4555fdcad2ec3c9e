import dataclasses
import subprocess
import sys

import numpy as np
import pytest
from proteins import UBIQUITIN, amber_system, assert_valid, helix, moved_rigidly, records, ubiquitin

import eigenfold_plugin as ef
from eigenfold_plugin.elastic.network import BOLTZMANN
from eigenfold_plugin.elastic.spring_models import learned
from eigenfold_plugin.molecule import geometry, residues
from eigenfold_plugin.prepare.structure import from_records


@pytest.mark.parametrize("temperature", [300, 1500])
@pytest.mark.parametrize("generator", ["eigenfold", "gnm", "anm"])
def test_frames_are_sound(generator, temperature):
    ensemble = ef.generate(UBIQUITIN, 20, seed=1, generator=generator, temperature=temperature)
    assert ensemble.positions.shape == (20, 602, 3)
    assert_valid(ensemble)
    assert 0.4 < np.median(ensemble.rmsf) / np.sqrt(temperature / 300) < 1.5


def test_finished_frames_keep_the_networks_fluctuations():
    modes = ef.all_modes(learned(ubiquitin()))
    assert modes.n_zero == 6
    variances = (modes.eigenvectors**2 / modes.eigenvalues).sum(1).reshape(-1, 3).sum(1)
    expected, rmsf = np.sqrt(BOLTZMANN * 300 * variances), ef.generate(UBIQUITIN, 150, seed=0).rmsf
    assert np.corrcoef(rmsf, expected)[0, 1] > 0.98
    assert np.median(rmsf / expected) == pytest.approx(1, abs=0.2)
    assert rmsf.argmax() >= 73  # Ubiquitin's tail is its most mobile part.


def test_learned_springs_do_not_depend_on_the_placement():
    moved = dataclasses.replace(ubiquitin(), positions=moved_rigidly(ubiquitin().positions, 3))
    first, second = (learned(each) for each in (ubiquitin(), moved))
    np.testing.assert_allclose(first.stiffness, second.stiffness, rtol=1e-3)


def test_frames_are_superposed_on_the_input(ensemble):
    fixed = ensemble.best[ensemble.topology.tokens.centre]
    np.testing.assert_allclose(
        geometry.superpose(ensemble.traces, fixed), ensemble.traces, atol=1e-3
    )
    assert geometry.distance(ensemble.best, ubiquitin().positions).max() < 0.3


def test_a_seed_repeats_a_run_on_any_number_of_threads(ensemble, monkeypatch):
    fresh = ef.generate(UBIQUITIN, 20)
    assert not np.array_equal(fresh.positions, ensemble.positions)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "5")
    again = ef.generate(UBIQUITIN, 20, seed=fresh.provenance["seed"])
    np.testing.assert_array_equal(again.positions, fresh.positions)


def test_no_temperature_means_no_motion():
    ensemble = ef.generate(UBIQUITIN, 2, temperature=0)
    np.testing.assert_allclose(ensemble.positions, [ensemble.best] * 2, atol=1e-4)


def test_ranking_puts_the_most_central_frame_first(ensemble):
    ranked = ensemble.ranked()
    away = ((ranked.traces - ensemble.traces.mean(0)) ** 2).sum((1, 2))
    assert (np.diff(away) > 0).all()
    np.testing.assert_allclose(ranked.rmsf, ensemble.rmsf, rtol=1e-5)


@pytest.mark.parametrize("generator", ["eigenfold", "gnm", "anm"])
def test_gaps_tiny_pieces_and_distant_chains_reach_openmm(generator):
    gapped = [r for r in records(ubiquitin()) if r.number not in (8, 9, 12, 13) and r.name == "CA"]
    molecule = from_records(gapped + records(helix("GASKG"), (90, 0, 0), chain="B"), "test")
    ensemble = ef.generate(molecule, 10, seed=0, generator=generator)
    assert_valid(ensemble)
    topology, frames = ensemble.to_openmm()
    assert [len(chain) for chain in topology.chains()] == [7, 2, 63, 5]
    assert amber_system(topology, frames[0])[1].getNumParticles() > 1000


@pytest.mark.parametrize(
    ("source", "settings", "cause"),
    [
        (UBIQUITIN, {"n_samples": 0}, "number of samples"),
        (UBIQUITIN, {"n_samples": 10**9}, "limit"),
        (UBIQUITIN, {"seed": -1}, "seed"),
        (UBIQUITIN, {"temperature": float("nan")}, "temperature"),
        (UBIQUITIN, {"generator": "amn"}, "there are: eigenfold, gnm, anm"),
        (UBIQUITIN, {"generator": "anm", "spring_law": "gnm"}, "own springs"),
        (UBIQUITIN, {"weights": "nowhere"}, "weights"),
        ("MKVLAWGH", {"generator": "anm"}, "needs a structure"),
        ("missing.pdb", {}, "no such file"),
    ],
)
def test_bad_settings_are_refused(source, settings, cause):
    with pytest.raises(ef.InputError, match=cause):
        ef.generate(source, **settings)


def test_importing_the_package_loads_nothing_heavy():
    code = (
        "import sys, eigenfold_plugin.cli; print({'torch', 'numpy', 'pluggy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_exposed_side_chains_change_rotamer_more_than_buried_ones():
    ensemble = ef.generate(UBIQUITIN, 40, seed=0)
    topology, jumps = ensemble.topology, {}
    for name in ("LYS", "GLU", "ILE", "PRO"):
        kind = residues.NAMES.index(name)
        moved, still = (
            residues.chi_angles(kind, topology.to_slots(each)[..., topology.types == kind, :, :])
            for each in (ensemble.positions, ensemble.best)
        )
        jumps[name] = (np.cos(moved - still) < 0.3).any(2).mean()
    assert min(jumps["LYS"], jumps["GLU"]) > 0.25 > jumps["ILE"] > jumps["PRO"] == 0
