"""Making room: lipids and solvent give way while the solute changes shape in small steps.

The model is soft spheres, with springs that keep each lipid's local shape. Each ring has a further
sphere at its centre, so that nothing can slip into it on the way.
"""

import dataclasses
from collections import defaultdict

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import coo_array, csr_array, triu

from eigenfold_plugin.molecule import geometry, periodic
from eigenfold_plugin.seeds.blueprint import Blueprint
from eigenfold_plugin.seeds.membrane.lipids import find_pairs, label_molecules

_RADIUS, _POLAR_RADIUS, _ION_RADIUS, _RING_RADIUS = 1.7, 1.3, 0.7, 1.8
_STIFFNESS = (8.0, 4.0, 0.5)  # Of 1-2, 1-3 and 1-4 distances; an overlap's is 1.
_RIGID = 40.0
_STEP, _SKIN, _SHELL = 0.8, 1.2, 7.0
_ITERATIONS, _LAST_ITERATIONS, _LARGEST_RING = 20, 60, 7


def find_rings(bonds: np.ndarray) -> list[tuple[int, ...]]:
    """The atoms of the smallest ring through each bond, up to seven atoms."""
    while len(bonds) and (is_end := (np.bincount(bonds.ravel())[bonds] == 1).any(1)).any():
        bonds = bonds[~is_end]
    partners, rings = defaultdict(list), set()
    for first, second in bonds.tolist():
        partners[first].append(second)
        partners[second].append(first)
    for first, second in bonds.tolist():
        paths = [[second, first]]
        while paths and len(paths[0]) < _LARGEST_RING:
            paths = [[*path, on] for path in paths for on in partners[path[-1]] if on not in path]
            if closed := [path for path in paths if second in partners[path[-1]]]:
                rings.add(tuple(sorted(closed[0])))
                break
    return sorted(rings)


class SoftModel:
    """The soft spheres of a blueprint. Its points are the atoms, and then the rings' centres.

    Attributes
    ----------
    solute, lipids, solvent
        The rows of the points that take part. Of hydrogens, only a lipid's lone ones do, since they
        keep its stereocentres and double bonds.
    rings
        The rows of the centres.
    molecule
        A label for each point.
    centring
        Takes the atoms' positions to the centres', (rings, atoms).
    """

    def __init__(self, blueprint: Blueprint) -> None:
        assert blueprint.box is not None
        self.box, bonds, elements = blueprint.box, blueprint.bonds, blueprint.elements
        n_atoms, is_heavy = len(elements), ~np.isin(elements, ("H", "X"))
        residue = np.array([atom.residue.index for atom in blueprint.topology.atoms()])
        rings = find_rings(bonds[is_heavy[bonds].all(1) & (np.ptp(residue[bonds], axis=1) == 0)])
        sizes = np.array([len(ring) for ring in rings], int)
        ring, member = np.repeat(np.arange(len(rings)), sizes), np.array(sum(rings, ()), int)
        self.centring = csr_array((1 / sizes[ring], (ring, member)), (len(rings), n_atoms))
        self.rings = n_atoms + np.arange(len(rings))

        self._radii = np.append(is_heavy * _RADIUS, np.full(len(rings), _RING_RADIUS))
        self._radii[:n_atoms][np.isin(elements, ("N", "O"))] = _POLAR_RADIUS
        self._radii[:n_atoms][is_heavy & ~np.isin(np.arange(n_atoms), bonds)] = _ION_RADIUS
        is_lipid = np.isin(np.arange(len(self._radii)), blueprint.lipids)
        is_lipid[n_atoms + ring] = is_lipid[member]
        self.solvent = np.append(blueprint.waters[:, 0], blueprint.ions)
        self.solute = np.setdiff1d(np.flatnonzero((self._radii > 0) & ~is_lipid), self.solvent)

        parent, other = np.vstack([bonds, bonds[:, ::-1]]).T
        n_light = np.bincount(parent, ~is_heavy[other], n_atoms)
        takes_part = self._radii > 0
        takes_part[other[n_light[parent] == 1]] = True
        self.lipids = np.flatnonzero(takes_part & is_lipid)
        links = np.vstack([bonds, np.c_[n_atoms + ring, member]])
        self.molecule = label_molecules(links, len(self._radii))
        self._find_stereochemistry(blueprint)
        self._make_springs(links[(takes_part & is_lipid)[links].all(1)], blueprint.positions)
        placed = np.append(blueprint.places, self.lipids[self.lipids < n_atoms])
        self._riding = dataclasses.replace(
            blueprint, positions=blueprint.positions.copy(), own=placed, places=placed
        )

    def _make_springs(self, links: np.ndarray, positions: np.ndarray) -> None:
        size = len(self._radii)
        graph = coo_array((np.ones(len(links)), tuple(links.T)), (size, size)).tocsr()
        graph = reach = graph + graph.T
        stiffness = (reach > 0) * _STIFFNESS[0]
        for each in _STIFFNESS[1:]:
            reach = reach @ graph
            stiffness = stiffness.maximum((reach > 0) * each)
        # Each stereocentre, and each double bond, is nearly rigid together with its partners.
        cores = np.vstack([self._centres[:, [0, 0]], self._doubles[:, 1:3]])
        rigid = graph[cores[:, 0]] + graph[cores[:, 1]]
        stiffness = stiffness.maximum((rigid.T @ rigid > 0) * _RIGID)
        stiffness = stiffness.maximum((graph * np.isin(np.arange(size), cores) > 0) * _RIGID)
        stiffness = stiffness.maximum(stiffness.T)
        springs = triu(stiffness, 1).tocoo()
        self._springs, self._stiffness = np.c_[springs.row, springs.col].astype(int), springs.data
        self._lengths = geometry.distance(*self.to_points(positions)[self._springs.T])
        self._excluded = self._springs @ [size, 1]

    def _find_stereochemistry(self, blueprint: Blueprint) -> None:
        """The lipids' carbons with three heavy partners and a hydrogen, and their C=C bonds."""
        elements, partners = blueprint.elements, dict[int, list[int]]()
        bonds = blueprint.bonds[np.isin(blueprint.bonds[:, 0], blueprint.lipids)]
        n_partners = np.bincount(bonds.ravel(), minlength=len(elements))
        for first, second in bonds[(elements[bonds] != "H").all(1)].tolist():
            partners.setdefault(first, []).append(second)
            partners.setdefault(second, []).append(first)
        carbons = {atom: near for atom, near in partners.items() if elements[atom] == "C"}
        centres = [
            [atom, *near]
            for atom, near in carbons.items()
            if (len(near), n_partners[atom]) == (3, 4)
        ]
        vinyl = {
            atom: near for atom, near in carbons.items() if (len(near), n_partners[atom]) == (2, 3)
        }
        doubles = [
            [sum(near) - other, atom, other, sum(vinyl[other]) - atom]
            for atom, near in vinyl.items()
            for other in near
            if other in vinyl and atom < other
        ]
        self._centres, self._doubles = (
            np.array(each, int).reshape(-1, 4) for each in (centres, doubles)
        )

    def count_inverted(self, positions: np.ndarray) -> int:
        """How many of the lipids' stereocentres and double bonds differ from the blueprint's."""
        before = self._configuration(self._riding.positions)
        return int((self._configuration(positions) != before).sum())

    def _configuration(self, positions: np.ndarray) -> np.ndarray:
        volumes = np.linalg.det(positions[self._centres[:, 1:]] - positions[self._centres[:, :1]])
        return np.append(volumes, np.cos(geometry.dihedral(positions[self._doubles]))) > 0

    def to_points(self, positions: np.ndarray) -> np.ndarray:
        """The atoms' positions, followed by the rings' centres."""
        return np.vstack([positions, self.centring @ positions])

    def place_lipids(self, points: np.ndarray, positions: np.ndarray) -> None:
        """Write the lipids into `positions`, with their other hydrogens riding on `points`."""
        rows = self._riding.lipids
        positions[rows] = self._riding.complete(points)[rows]

    def select_near(self, points: np.ndarray, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Those of `rows` whose molecules are near enough to any of `places` to give way."""
        cells = _SHELL / 3 * np.unique(np.round(places * 3 / _SHELL), axis=0)
        near = rows[find_pairs(points[rows], cells, _SHELL, self.box)[:, 0]]
        return rows[np.isin(self.molecule[rows], self.molecule[near])]

    def settle(
        self, points: np.ndarray, mobile: np.ndarray, present: np.ndarray, n_iterations: int
    ) -> None:
        """Move the `mobile` rows of `points` to lessen their overlaps with those `present`."""
        is_mobile = np.isin(np.arange(len(points)), mobile)
        hard, solid = mobile[self._radii[mobile] > 0], present[self._radii[present] > 0]
        near = find_pairs(points[hard], points[solid], 2 * _RING_RADIUS + _SKIN, self.box)
        pairs = np.c_[hard[near[:, 0]], solid[near[:, 1]]]
        pairs = np.sort(pairs[(pairs[:, 0] < pairs[:, 1]) | ~is_mobile[pairs[:, 1]]], axis=1)
        pairs = pairs[~np.isin(pairs @ [len(points), 1], self._excluded)]
        is_active = is_mobile[self._springs].any(1)
        rest = np.append(self._radii[pairs].sum(1), self._lengths[is_active])
        weight = np.append(np.ones(len(pairs)), self._stiffness[is_active])[:, None]
        most = np.append(np.zeros(len(pairs)), np.full(is_active.sum(), np.inf))
        first, second = np.vstack([pairs, self._springs[is_active]]).T
        start = points[first] - points[second]
        start -= periodic.count_crossings(start, self.box) @ self.box
        terms = np.tile(np.arange(len(first)), 2)
        signs = coo_array(
            (np.repeat([1.0, -1.0], len(first)), (terms, np.append(first, second))),
            (len(first), len(points)),
        ).tocsc()[:, mobile]

        def energy(moves: np.ndarray) -> tuple[float, np.ndarray]:
            vectors = start + signs @ moves.reshape(-1, 3)
            lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors)) + 1e-9
            strain = np.minimum(lengths - rest, most)[:, None]
            gradient = signs.T @ (vectors * (weight * strain / lengths[:, None]))
            return float((weight * strain**2).sum() / 2), gradient.ravel()

        if len(mobile):
            options = {"maxiter": n_iterations, "maxcor": 5}
            found = minimize(
                energy, np.zeros(3 * len(mobile)), jac=True, method="L-BFGS-B", options=options
            )
            points[mobile] += found.x.reshape(-1, 3)

    def morph(self, points: np.ndarray, target: np.ndarray) -> None:
        """Take the solute's points to `target` in straight lines, and push the lipids aside."""
        start, present = points[self.solute], np.append(self.solute, self.lipids)
        n_steps = int(geometry.distance(start, target).max() / _STEP) + 1
        for step in range(1, n_steps + 1):
            points[self.solute] = start + (target - start) * step / n_steps
            mobile = self.select_near(points, self.lipids, points[self.solute])
            self.settle(points, mobile, present, _ITERATIONS)
        for _ in range(2):
            self.settle(points, mobile, present, _LAST_ITERATIONS)
