import dataclasses

import MDAnalysis
import numpy as np
import pytest
from MDAnalysisTests import datafiles
from proteins import UBIQUITIN, helix, moved_rigidly, ubiquitin
from scipy.spatial.distance import cdist

import eigenfold_plugin as ef
from eigenfold_plugin.experiment import debye, form_factors, scattering
from eigenfold_plugin.molecule import geometry

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
Q = np.linspace(0, 0.5, 26)


def guinier_radius(curves):
    return np.sqrt(3 * np.log(curves[..., 0] / curves[..., 1])) / 0.005


def test_the_histograms_give_debyes_plain_sum(ensemble):
    topology, q = ensemble.topology, np.linspace(0, 1, 21)
    kinds = zip(topology.atoms.element, form_factors.count_hydrogens(topology), strict=True)
    factors = np.array([form_factors.form_factor(*each, q) for each in kinds]).T
    distances = cdist(ensemble.positions[3], ensemble.positions[3])
    expected = [
        f @ np.sinc(each * distances / np.pi) @ f for each, f in zip(q, factors, strict=True)
    ]
    curve = ef.saxs(ensemble, q, hydration=0)[3]
    np.testing.assert_allclose(curve[:7], expected[:7], 2e-3)
    np.testing.assert_allclose(curve, expected, 0.02)


def test_hydrogens_are_those_of_a_force_field_and_of_the_dictionary():
    universe = MDAnalysis.Universe(datafiles.PSF, datafiles.DCD)
    counts = form_factors.count_hydrogens(ef.read(universe).topology)
    assert counts.sum() == len(universe.select_atoms("name H*"))
    every = helix().topology
    counts = form_factors.count_hydrogens(every)
    for token, name in enumerate(every.tokens.name[1:-1], 1):
        known = form_factors._dictionary_hydrogens(name)
        rows = np.flatnonzero((every.atoms.token == token) & (every.atoms.element == "C"))
        assert counts[rows].tolist() == [known[each] for each in every.atoms.name[rows]], name


def test_the_forward_scattering_is_the_excess_electrons_squared():
    # Ubiquitin has 4,616 electrons and a partial specific volume near 0.74 ml/g: 10,500 Å³.
    excess = np.sqrt(ef.saxs(UBIQUITIN, [0], hydration=0)[0, 0])
    assert excess == pytest.approx(4616 - form_factors.WATER_DENSITY * 10_500, rel=0.15)


def test_the_layer_covers_the_accessible_surface_and_swells_the_molecule():
    points, sphere = ubiquitin().positions, np.random.default_rng(0).normal(size=(200, 3))
    shell = (points[:, None] + debye._LAYER_RADIUS * geometry.unit(sphere)).reshape(-1, 3)
    shell = shell[cdist(shell, points).min(1) > debye._LAYER_RADIUS - 1e-6]
    volume = len(shell) / 200 * 4 * np.pi * debye._LAYER_RADIUS**2 * 3
    dry, wet = (ef.saxs(UBIQUITIN, [0, 0.005], hydration=each)[0] for each in (0, 0.03))
    assert wet[0] ** 0.5 - dry[0] ** 0.5 == pytest.approx(0.03 * volume, rel=0.03)
    share = 1 - (dry[0] / wet[0]) ** 0.5
    expected = (1 - share) * guinier_radius(dry) ** 2 + share * shell.var(0).sum()
    assert guinier_radius(wet) == pytest.approx(expected**0.5, rel=0.02)


def test_curves_agree_with_an_outside_calculator(ensemble):
    pytest.importorskip("pyausaxs")
    from eigenfold_plugin.benchmark.timing import scattering_speed

    theirs = scattering_speed.run_peers(ensemble[:3])["AUSAXS"][1].mean(0)
    ours = ef.saxs(ensemble[:3], scattering_speed.Q, hydration=0.04).mean(0)  # Its layer is dense.
    np.testing.assert_allclose((ours / ours[0])[:45], (theirs / theirs[0])[:45], atol=0.02)


def test_a_curve_depends_on_nothing_but_its_frames_shape(ensemble):
    expected = ef.saxs(ensemble, Q)
    frames = np.array([moved_rigidly(each, seed) for seed, each in enumerate(ensemble.positions)])
    moved = dataclasses.replace(ensemble, positions=frames).with_weights(np.arange(20))
    np.testing.assert_allclose(ef.saxs(moved, Q), expected, 3e-4)
    np.testing.assert_allclose(
        ef.saxs(ensemble, Q[7:2:-2], start=4, step=5), expected[4::5, 7:2:-2], 1e-4
    )
    assert ef.saxs(ensemble, 0.1).shape == (20, 1)

    universe = ensemble.to_universe()
    for frame in universe.trajectory:
        frame.dimensions = [45, 45, 45, 60, 60, 90]
        universe.atoms.translate(-universe.atoms.centroid()).wrap()
    np.testing.assert_allclose(ef.saxs(universe, Q), expected, 1e-3)


def test_a_solvated_simulation_gives_its_proteins_curve():
    universe = MDAnalysis.Universe(datafiles.GRO, datafiles.XTC)
    radii = guinier_radius(ef.saxs(universe, [0, 0.005], step=5))
    assert radii.shape == (2,)
    assert (abs(radii - 20.3) < 1).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"q": np.linspace(0, 5)}, "1/nm"),
        ({"q": [-0.1]}, "0 or more"),
        ({"q": []}, "list of numbers"),
        ({"q": [np.nan]}, "finite"),
        ({"q": "curve.dat"}, "array of numbers"),
        ({"hydration": 30}, "electrons per Å³"),
        ({"start": 50}, "none of its 20"),
        ({"step": 0}, "step"),
        ({"ensemble": np.zeros((2, 5, 3))}, "got ndarray"),
    ],
)
def test_refusals_name_the_cause(ensemble, change, cause):
    with pytest.raises(ef.InputError, match=cause):
        ef.saxs(**{"ensemble": ensemble, "q": Q} | change)


def test_a_trace_a_damaged_frame_and_too_many_atoms_are_refused(ensemble, monkeypatch):
    universe = ensemble.to_universe()
    with pytest.raises(ef.InputError, match="lacks 526 heavy atoms"):
        ef.saxs(universe.select_atoms("name CA"), Q)
    universe.trajectory.coordinate_array[11] *= 10
    with pytest.raises(ef.InputError, match="frame 11 "):
        ef.saxs(universe, Q)
    monkeypatch.setattr(scattering, "MAX_ATOMS", 500)
    with pytest.raises(ef.InputError, match="limit is 500"):
        ef.saxs(ensemble, Q)


def test_order_parameters_follow_a_bonds_closed_form(ensemble):
    # The last residues turn as one about N-CA of Arg 72, by 0° or 90° with weights of 3 and 1.
    frames, (n, ca) = np.stack([ensemble.positions[0]] * 2), ensemble.topology.atom_index[71, :2]
    axis, arms = geometry.unit(frames[0, ca] - frames[0, n]), frames[0, ca:] - frames[0, ca]
    frames[1, ca:] = frames[0, ca] + np.cross(axis, arms) + np.outer(arms @ axis, axis)
    c, (n, ca) = ensemble.topology.atom_index[73, 2], ensemble.topology.atom_index[74, :2]
    bonds = geometry.unit(geometry.unit(frames[:, [n]] - frames[:, [c, ca]]).sum(1))
    frames[1] = moved_rigidly(frames[1], 0)
    pair = dataclasses.replace(ensemble[:2], positions=frames).with_weights([3, 1])
    order = ef.order_parameters(pair, fit="resid 1:70")
    assert order[74] == pytest.approx(1 - 3 * 0.75 * 0.25 * (1 - (bonds[0] @ bonds[1]) ** 2), 1e-4)
    assert np.flatnonzero(np.isnan(order)).tolist() == [0, 18, 36, 37]
    assert np.nanmin(order[:71]) > 0.9999
    folded = dataclasses.replace(pair, fitted=np.arange(76) < 70)
    np.testing.assert_allclose(ef.order_parameters(folded), order, atol=1e-4)
    linked = dataclasses.replace(folded, domains=np.repeat([0, -1, 1], [70, 2, 4]))
    assert np.nanmin(ef.order_parameters(linked)) > 0.9999 > order[74]


def test_order_parameters_agree_with_a_simulations_own_hydrogens():
    universe = MDAnalysis.Universe(datafiles.PSF, datafiles.DCD)
    hydrogens, ca = universe.select_atoms("name HN"), universe.select_atoms("name CA")
    frames = universe.trajectory.timeseries(order="fac").astype(float)
    rotation = geometry.fit(frames[:, ca.indices], frames[0, ca.indices])[0]
    bonds = (
        geometry.unit(frames[:, hydrogens.indices] - frames[:, hydrogens.indices - 1]) @ rotation
    )
    expected = (
        1.5 * (np.einsum("fia,fib->iab", bonds, bonds) ** 2).sum((1, 2)) / len(bonds) ** 2 - 0.5
    )
    order = ef.order_parameters(universe)
    assert np.flatnonzero(np.isfinite(order)).tolist() == hydrogens.resindices.tolist()
    assert abs(order[hydrogens.resindices] - expected).mean() < 0.03
    with pytest.raises(ef.InputError, match="no N-H bonds"):
        ef.order_parameters(ca)
    with pytest.raises(ef.InputError, match="needs 2"):
        ef.order_parameters(UBIQUITIN)
