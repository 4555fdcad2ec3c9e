import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from MDAnalysis.lib.distances import calc_angles, calc_dihedrals
from proteins import moved_rigidly

from eigenfold_plugin.molecule import geometry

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
