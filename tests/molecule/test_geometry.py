import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from MDAnalysis.lib.distances import calc_angles, calc_dihedrals
from proteins import moved_rigidly
from scipy import sparse
from scipy.spatial import KDTree

from eigenfold_plugin.molecule import geometry
from eigenfold_plugin.molecule.topology import connected_parts

seeds = st.integers(0, 10_000)


@given(seeds, st.floats(0.8, 2), st.floats(0.5, 2.8), st.floats(-3, 3))
def test_a_placed_point_has_the_asked_geometry(seed, length, angle, torsion):
    parents = np.random.default_rng(seed).normal(0, 2, (3, 3))
    points = np.vstack([parents, geometry.place(parents, length, angle, torsion)])
    measured = geometry.distance(*points[2:]), calc_angles(*points[1:]), calc_dihedrals(*points)
    np.testing.assert_allclose(measured, (length, angle, torsion), atol=1e-3)
    np.testing.assert_allclose(geometry.dihedral(points), torsion, atol=1e-3)


@given(seeds)
def test_superposing_undoes_a_rigid_motion_but_not_a_reflection(seed):
    points = np.random.default_rng(seed).normal(0, 5, (12, 3))
    moved = moved_rigidly(points, seed)
    np.testing.assert_allclose(geometry.superpose(moved, points), points, atol=1e-8)
    assert np.abs(geometry.superpose(-moved, points) - points).max() > 1


@given(seeds, st.sampled_from([2, 40, 2500]), st.sampled_from([0, 9000]))
def test_neighbours_are_those_of_a_tree_at_any_size_and_place(seed, count, offset):
    rng = np.random.default_rng(seed)
    points, queries = (offset + rng.normal(0, 9, shape) for shape in ((count, 3), (4, 5, 3)))
    search, tree = geometry.Neighbours(points), KDTree(points)
    np.testing.assert_allclose(search.nearest(queries), tree.query(queries))
    np.testing.assert_array_equal(search.reaches(queries, 1.5), tree.query(queries)[0] < 1.5)
    assert set(map(tuple, search.pairs(2.0).tolist())) == tree.query_pairs(2.0)
    np.testing.assert_array_equal(search.nearest_others(), tree.query(points, 2)[1][:, 1])
    np.testing.assert_allclose(search.nearest(queries), tree.query(queries))


def test_nothing_is_near_no_points():
    search = geometry.Neighbours(np.zeros((0, 3)))
    assert search.nearest(np.ones((2, 3)))[0].tolist() == [np.inf] * 2
    assert search.pairs(1.0).shape == (0, 2)


@given(seeds, st.integers(1, 300), st.integers(0, 400))
def test_connected_parts_are_scipy_s(seed, n_nodes, n_bonds):
    bonds = np.random.default_rng(seed).integers(n_nodes, size=(n_bonds, 2))
    graph = sparse.coo_array((np.ones(n_bonds), tuple(bonds.T)), (n_nodes, n_nodes))
    expected = sparse.csgraph.connected_components(graph, directed=False)[1]
    np.testing.assert_array_equal(connected_parts(bonds, n_nodes), expected)
