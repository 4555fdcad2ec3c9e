import numpy as np
import pytest
from proteins import UBIQUITIN, ubiquitin

import eigenfold_plugin as ef
from eigenfold_plugin.benchmark.timing.sizes import resized
from eigenfold_plugin.elastic import lanczos, spring_models
from eigenfold_plugin.elastic.chebyshev import by_filtering
from eigenfold_plugin.elastic.eigensolvers import lowest_modes
from eigenfold_plugin.elastic.network import ElasticNetwork
from eigenfold_plugin.elastic.spring_models import learned


def heap(n_residues):
    return resized(ubiquitin().with_trace(ubiquitin().trace), n_residues)


def assert_as_by_diagonalising(network, n_zero, once=False):
    values, vectors = np.linalg.eigh(network.matrix.toarray())
    modes = lowest_modes(network, 12, once=once)
    assert modes.n_zero == n_zero
    np.testing.assert_allclose(modes.eigenvalues, values[n_zero:][:12], rtol=1e-6)
    inside = vectors[:, n_zero : n_zero + 18].T @ modes.eigenvectors
    np.testing.assert_allclose(inside.T @ inside, np.eye(12), atol=1e-6)
    return modes


@pytest.mark.parametrize(
    ("law", "n_residues", "n_zero"),
    [
        (spring_models.anm, 20, 6),
        (spring_models.anm, 150, 6),
        (spring_models.anm, 500, 6),
        (spring_models.gnm, 76, 1),
        (spring_models.gnm, 500, 1),
        (lambda each: spring_models.gnm(each, 14), 1500, 1),
    ],
)
@pytest.mark.parametrize("once", [False, True])
def test_every_solver_gives_the_dense_answer(law, n_residues, n_zero, once):
    assert_as_by_diagonalising(law(heap(n_residues)), n_zero, once)


def test_learned_springs_converge_though_their_bonds_are_stiff():
    network = learned(heap(500))
    values = np.linalg.eigvalsh(network.matrix.toarray())
    assert_as_by_diagonalising(network, (values < 1e-9).sum())


def test_a_long_chain_has_rouse_modes():
    pairs = np.arange(3999)[:, None] + [0, 1]
    modes = lowest_modes(ElasticNetwork(n_nodes=4000, pairs=pairs, stiffness=np.ones(3999)), 5)
    expected = 4 * np.sin(np.pi * np.arange(1, 6) / 8000) ** 2
    np.testing.assert_allclose(modes.eigenvalues, expected, rtol=1e-5)


def test_a_ring_has_each_of_its_modes_twice():
    pairs = (np.arange(600)[:, None] + [0, 1]) % 600
    modes = lowest_modes(ElasticNetwork(n_nodes=600, pairs=pairs, stiffness=np.ones(600)), 12)
    expected = 4 * np.sin(np.pi * np.repeat(np.arange(1, 7), 2) / 600) ** 2
    np.testing.assert_allclose(modes.eigenvalues, expected, rtol=1e-6)


def test_equal_modes_of_an_exactly_symmetric_network_are_all_found():
    part = ubiquitin().trace[:40] - ubiquitin().trace[:40].mean(0) + [9, 0, -9]
    points = np.concatenate([np.roll(part, turn, 1) for turn in range(3)])
    pairs = np.argwhere(np.triu(np.linalg.norm(points - points[:, None], axis=2) < 15, 1))
    network = ElasticNetwork(
        n_nodes=120, pairs=pairs, stiffness=np.ones(len(pairs)), positions=points
    )
    for once in (False, True):
        assert (np.diff(assert_as_by_diagonalising(network, 6, once).eigenvalues) < 1e-9).sum() >= 3


@pytest.mark.parametrize("n_residues", [76, 500])
def test_zero_modes_are_counted_for_pieces_and_for_a_dangling_node(n_residues):
    whole = spring_models.anm(heap(n_residues))
    far = whole.positions[:30] + 500
    inner = whole.pairs[whole.pairs.max(1) < 30] + n_residues + 1
    pairs = np.vstack([whole.pairs, [[0, n_residues]], inner])
    positions = np.vstack([whole.positions, whole.positions[0] + 3, far])
    network = ElasticNetwork(
        n_nodes=len(positions), pairs=pairs, stiffness=np.ones(len(pairs)), positions=positions
    )
    assert assert_as_by_diagonalising(network, 6 + 2 + 6).loose.tolist() == [n_residues]


@pytest.mark.parametrize("law", [spring_models.gnm, spring_models.anm, learned])
def test_the_dense_matrix_is_the_sparse_one(law):
    network = law(ubiquitin())
    np.testing.assert_allclose(network.dense_matrix, network.matrix.toarray(), atol=1e-10)


@pytest.mark.parametrize("law", [spring_models.gnm, spring_models.anm])
def test_filtering_solves_a_globule_without_help(law):
    matrix = law(heap(220)).dense_matrix
    values, _ = by_filtering(matrix, 26)
    np.testing.assert_allclose(values, np.linalg.eigvalsh(matrix)[:26], rtol=1e-8, atol=1e-11)


@pytest.mark.parametrize("cutoff", [6, 7, 8, 10, 25, 100])
@pytest.mark.parametrize("law", [spring_models.gnm, spring_models.anm])
def test_loose_and_crowded_networks_have_their_true_modes(law, cutoff):
    network = law(heap(200), cutoff)
    values, modes = np.linalg.eigvalsh(network.dense_matrix), lowest_modes(network, 20, once=True)
    assert modes.n_zero == (values < 1e-11 * network.dense_matrix.max()).sum()
    np.testing.assert_allclose(modes.eigenvalues, values[modes.n_zero :][:20], 1e-6, 1e-12)


def test_blas_never_has_to_copy_the_factor(monkeypatch):
    """A copy at each of Lanczos's steps makes a small protein's modes three times as slow."""
    layouts, solve = [], lanczos.blas.dtrsv

    def watched(factor, *arguments, **options):
        layouts.append(factor.flags.f_contiguous)
        return solve(factor, *arguments, **options)

    monkeypatch.setattr(lanczos.blas, "dtrsv", watched)
    ef.normal_modes(UBIQUITIN, "anm", 10)
    assert set(layouts) == {True}
