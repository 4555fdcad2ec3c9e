import numpy as np
import pytest
from proteins import helix, records, ubiquitin
from scipy.spatial.transform import Rotation

from eigenfold_plugin import ElasticNetwork, all_modes
from eigenfold_plugin.elastic import spring_models
from eigenfold_plugin.elastic.bending import Bender
from eigenfold_plugin.elastic.network import BOLTZMANN, dihedral_jacobian, distance_jacobian
from eigenfold_plugin.molecule import geometry
from eigenfold_plugin.prepare.structure import from_records


def test_a_chain_has_the_rouse_spectrum():
    pairs = np.arange(9)[:, None] + [0, 1]
    modes = all_modes(ElasticNetwork(n_nodes=10, pairs=pairs, stiffness=np.ones(9)))
    np.testing.assert_allclose(modes.eigenvalues, 4 * np.sin(np.arange(1, 10) * np.pi / 20) ** 2)


def test_jacobians_match_finite_differences():
    x, move = np.random.default_rng(0).normal(0, 3, (2, 8, 3))
    runs, after = np.arange(5)[:, None] + np.arange(4), x + 1e-7 * move
    twist = geometry.dihedral(after[runs]) - geometry.dihedral(x[runs])
    np.testing.assert_allclose(dihedral_jacobian(x, runs) @ move.ravel(), twist / 1e-7, rtol=1e-3)
    pairs = runs[:, ::2]
    stretch = geometry.distance(*after[pairs.T]) - geometry.distance(*x[pairs.T])
    np.testing.assert_allclose(
        distance_jacobian(x, pairs) @ move.ravel(), stretch / 1e-7, rtol=1e-3
    )


@pytest.mark.parametrize(
    ("model", "n_zero", "copies"), [(spring_models.gnm, 2, 3), (spring_models.anm, 12, 1)]
)
def test_draws_have_the_pseudo_inverse_variances_in_a_network_of_two_pieces(model, n_zero, copies):
    network = model(from_records(records(helix()) + records(helix(), (60, 0, 0), chain="B"), "two"))
    modes = all_modes(network)
    assert modes.n_zero == n_zero
    variances = (modes.eigenvectors**2 / modes.eigenvalues).sum(1).reshape(42, -1).sum(1)
    draws = network.displacements(8000, 300, np.random.default_rng(0))
    np.testing.assert_allclose(
        (draws**2).sum(2).mean(0), copies * BOLTZMANN * 300 * variances, rtol=0.07
    )


def test_bad_stiffness_is_refused():
    with pytest.raises(ValueError, match="stiffness"):
        ElasticNetwork(n_nodes=2, pairs=np.array([[0, 1]]), stiffness=np.array([-1.0]))


def test_bending_keeps_the_shape_that_a_straight_turn_stretches():
    trace = ubiquitin().trace
    turn = Rotation.from_rotvec([0, 0, 0.5]).as_rotvec()
    tangent = np.cross(turn, trace - trace.mean(0))
    bent = Bender(ubiquitin().topology, trace, spring_models.anm(ubiquitin()))(tangent)

    def distortion(points):
        return geometry.distance(geometry.superpose(points, trace), trace).mean()

    assert distortion(bent) < distortion(trace + tangent) / 4
    assert geometry.distance(bent, trace).mean() > 0.8 * np.linalg.norm(tangent, axis=1).mean()


@pytest.mark.parametrize("law", [spring_models.anm, spring_models.gnm])
@pytest.mark.parametrize("seed", [0, 1])
def test_balanced_draws_have_the_same_variances_with_less_noise(law, seed):
    network, rng = law(ubiquitin()), np.random.default_rng(seed)
    modes = all_modes(network)

    def variances(count, balanced):
        """Along each mode, over the exact value."""
        draws = network.displacements(count, 1 / BOLTZMANN, rng, balanced=balanced)
        rows = draws.reshape(count, -1) if network.positions is not None else np.hstack(draws).T
        return ((rows @ modes.eigenvectors) ** 2).mean(0) * modes.eigenvalues

    balanced, plain = (np.array([variances(32, each) for _ in range(60)]) for each in (True, False))
    np.testing.assert_allclose(balanced.mean(0), 1, atol=0.14)
    np.testing.assert_allclose(balanced[0, :3], 1, atol=0.25)
    assert balanced[:, :3].std() < 0.5 * plain[:, :3].std()
