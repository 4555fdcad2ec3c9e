"""Giving a chain's unresolved ends a CA trace, as self-avoiding coils."""

from collections.abc import Mapping

import numpy as np
import scipy

from eigenfold_plugin.molecule import geometry
from eigenfold_plugin.molecule import residues as r
from eigenfold_plugin.molecule.residues import CA, OXT, C, N, O
from eigenfold_plugin.molecule.topology import Molecule, insert_residues

_N_WALKERS, _N_CHOICES = 24, 6
_FROM_ATOMS, _FROM_ITSELF, _OUTWARD = 5.0, 6.0, 0.05  # Two distances in Å, and a gain for each Å.
# Coils are mostly extended or turning: the angle at a CA, and the dihedral of three steps.
_ANGLES, _TWISTS, _EXTENDED_SHARE = np.radians([92.0, 120.0]), np.radians([55.0, -115.0]), 0.75
_PHI = np.radians([-65.0, -80, -100, -125, -150, 60])


def _first_steps(stem: np.ndarray, step: int) -> np.ndarray:
    """The places (k, 3) that a trans peptide bond allows the CA next to the residue in `stem`."""
    if step > 0:
        parents = stem[[[O, CA, C], [OXT, CA, C]]]
        joined, own = geometry.place(parents, r.C_N, r.CA_C_N, np.pi), stem[C]
    else:
        joined, own = geometry.place(stem[[C, CA, N]], r.C_N, r.C_N_CA, _PHI), stem[N]
    parents = np.stack(np.broadcast_arrays(stem[CA], own, joined), 1)
    length, angle = (r.N_CA, r.C_N_CA) if step > 0 else (r.CA_C, r.CA_C_N)
    places = geometry.place(parents, length, angle, np.pi)
    return places[np.isfinite(places[:, 0])]


def _walk(
    start: np.ndarray,
    firsts: np.ndarray,
    count: int,
    obstacles: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """A path of `count` CA atoms on from `start` (3, 3): the best of a beam of random walks."""
    tree, centre = scipy.spatial.KDTree(obstacles), obstacles.mean(0)
    paths, costs = start[None], np.zeros(1)
    for step in range(count):
        n_choices = (
            len(firsts) if step == 0 and len(firsts) else _N_WALKERS * _N_CHOICES // len(paths)
        )
        paths, costs = paths.repeat(n_choices, 0), costs.repeat(n_choices)
        shape = (rng.random(len(paths)) < _EXTENDED_SHARE).astype(int)
        twists = _TWISTS[shape] + rng.normal(0, 0.5, len(paths))
        new = geometry.place(paths[:, -3:], r.CA_CA, _ANGLES[shape], twists)
        new = firsts if step == 0 and len(firsts) else new
        crowding = np.maximum(_FROM_ATOMS - tree.query(new, [1, 2, 3])[0], 0) ** 2
        own = np.maximum(_FROM_ITSELF - geometry.distance(paths[:, :-2], new[:, None]), 0) ** 2
        gain = np.diff([geometry.distance(each, centre) for each in (paths[:, -1], new)], axis=0)[0]
        costs = (
            costs + crowding.sum(1) + own.sum(1) - _OUTWARD * gain + rng.gumbel(0, 0.3, len(new))
        )
        best = np.argsort(costs)[:_N_WALKERS]
        paths, costs = np.concatenate([paths, new[:, None]], 1)[best], costs[best]
    return paths[0, 3:]


def add_termini(
    molecule: Molecule, tails: Mapping[tuple[int, int], str], rng: np.random.Generator
) -> Molecule:
    """Return `molecule` with more residues at its chains' ends, of which only CA is placed.

    `tails` has the letters that go before (token, -1) or after (token, 1), each a free end.
    """
    result = molecule
    for (token, step), letters in sorted(tails.items(), reverse=True):  # Earlier tokens stay put.
        topology, positions, count = result.topology, result.coordinates(), len(letters)
        is_obstacle = np.isfinite(positions[:, 0]) & (topology.atoms.token != token)
        start = result.trace[topology.window(step * np.arange(-2, 1))[token]]
        firsts = _first_steps(topology.to_slots(positions)[token], step)
        trace = _walk(start, firsts, count, positions[is_obstacle], rng)[::step]
        number = topology.tokens.number[token] + step * np.arange(1, count + 1)[::step]
        side = {"after" if step > 0 else "before": token}
        result = result.apply_edit(
            insert_residues(topology, letters, number, np.full(count, ""), **side)
        )
        first, points = token + (step > 0), result.coordinates()
        points[result.topology.tokens.centre[first : first + count]] = trace
        if step > 0:  # The new bond may take the place of either oxygen.
            points[result.topology.atom_index[token, O]] = np.nan
    if not tails:
        return molecule
    total, stems = (
        sum(map(len, tails.values())),
        molecule.topology.labels([key[0] for key in sorted(tails)]),
    )
    return result.add_notices(f"Built {total:,} terminal residue(s) as a coil, beyond {stems}.")
