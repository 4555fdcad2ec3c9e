import numpy as np
import openmm
import pytest
from proteins import UBIQUITIN, records, ubiquitin
from seeds.molecules import heavy

import eigenfold_plugin as ef
from eigenfold_plugin.molecule import geometry
from eigenfold_plugin.prepare.structure import from_records
from eigenfold_plugin.seeds import relaxing


def seed_of(atoms):
    molecule = from_records(atoms, "atoms")
    ensemble = ef.Ensemble(topology=molecule.topology, positions=molecule.positions[None])
    return ef.md_seeds(ensemble, 1, pka="model")[0]


def whole(selection):
    return ef.generate(ef.read(UBIQUITIN, select=selection), 1, temperature=0)


def test_a_part_relaxes_alike_however_much_else_the_system_holds():
    """A minimiser that follows the total energy leaves strain in a membrane protein's large box."""
    part = records(ef.read(whole("resid 23:30")))
    others = records(ef.read(ef.generate(ubiquitin(), 1, temperature=0)), (80, 0, 0), chain="B")
    alone, together = heavy(seed_of(part)), heavy(seed_of(part + others))
    assert geometry.distance(alone, np.array([each.position for each in part])).max() > 0.1
    np.testing.assert_allclose(together[: len(part)], alone, atol=0.02)


@pytest.mark.parametrize("stiffness", [2e5, 1e6, 2e6])
def test_even_the_stiffest_bonds_settle(stiffness):
    """Three atoms in a line, as in an azide."""
    system, bonds = openmm.System(), openmm.HarmonicBondForce()
    for _ in range(3):
        system.addParticle(14)
    for first in range(2):
        bonds.addBond(first, first + 1, 0.12, stiffness)
    system.addForce(bonds)
    context = relaxing._context(system, relaxing._descent())
    context.setPositions(np.outer([0, 0.1, 0.25], [1, 0, 0]))
    positions, largest = relaxing._minimise(context, np.ones(3, bool))
    assert largest < 2500
    np.testing.assert_allclose(np.diff(positions[:, 0]), 1.2, atol=0.02)


@pytest.mark.parametrize("gap", [2.4, 2.5, 2.6, 2.8])
def test_hydrogens_that_meet_head_on_invert_no_centre(gap):
    """Two peptides whose middle CA atoms are `gap` Å apart, each with its HA towards the other."""
    one = whole("resid 3:5")
    n, ca, c, _, cb = one.topology.to_slots(one.best)[1, :5]
    outward = geometry.unit(geometry.unit(ca - np.array([n, c, cb])).sum(0))
    points = (one.best - ca - outward * gap / 2) @ geometry.axes(outward, n - c).T
    pair = from_records(
        (
            atom._replace(chain=chain, position=tuple(position))
            for chain, turn in (("A", [1, 1, 1]), ("B", [-1, -1, 1]))
            for atom, position in zip(records(ef.read(one)), points * turn, strict=True)
        ),
        "pair",
    )
    (seed,) = ef.md_seeds(ef.Ensemble(topology=pair.topology, positions=pair.positions[None]), 1)
    assert seed.check.inverted_centres == 0
