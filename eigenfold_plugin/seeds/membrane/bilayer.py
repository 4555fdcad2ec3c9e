"""One bilayer with its solvent, which makes room for each frame in turn."""

import numpy as np
from scipy.spatial import KDTree

from eigenfold_plugin.molecule import geometry, periodic
from eigenfold_plugin.seeds.blueprint import Blueprint
from eigenfold_plugin.seeds.membrane.lipids import find_pairs
from eigenfold_plugin.seeds.membrane.pushing import SoftModel

_FEWEST_TO_FIT, _N_ANCHORS, _CONTACT, _DRIFT_REACH = 30, 12, 3.5, 8.0
_TRAPPED, _SQUEEZED, _BOUND, _WATER_WIDTH, _TRIALS_PER_WATER = 1.6, 2.3, 2.5, 2.8, 200
_THREADED, _OVERLAP, _CELL, _LEAST_COVER = 1.9, 2.0, 10.0, 0.9


class Slab:
    """The layer that a blueprint's lipids fill, taken to be normal to z.

    Attributes
    ----------
    middle, half_thickness
        In Å. The faces are the planes of the lipids' head groups.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        assert blueprint.box is not None
        self._height, lipids = blueprint.box[2, 2], blueprint.lipids
        z = blueprint.positions[lipids[blueprint.elements[lipids] == "C"], 2]
        turn = np.exp(2j * np.pi * z / self._height).mean()
        self.middle = np.angle(turn) * self._height / (2 * np.pi)
        self.half_thickness = float(np.quantile(self.depth(z), 0.95))

    def depth(self, z: np.ndarray) -> np.ndarray:
        """The distance of each height from the nearest image of the middle."""
        return np.abs((z - self.middle + self._height / 2) % self._height - self._height / 2)


class Bilayer:
    """The surroundings of a blueprint whose positions hold its solute among lipids.

    Attributes
    ----------
    is_bilayer
        Whether the lipids span the box in x and y, as a micelle or a nanodisc does not.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        self._model = model = SoftModel(blueprint)
        self._start, slab = model.to_points(blueprint.positions), Slab(blueprint)
        is_inside = slab.depth(self._start[blueprint.places, 2]) < slab.half_thickness
        self._fitted = is_inside | (is_inside.sum() < _FEWEST_TO_FIT)
        self.is_bilayer = self._spans_box(slab)

        # Solvent drifts with the solute's nearest atoms, the less the further away it is.
        solute = self._start[model.solute]
        images = (solute + (periodic.IMAGES @ model.box)[:, None]).reshape(-1, 3)
        centre = solute.mean(0)
        offsets = self._start[model.solvent] - centre
        offsets -= periodic.count_crossings(offsets, model.box) @ model.box
        reach = _CONTACT + 2 * _DRIFT_REACH
        gaps, nearest = KDTree(images).query(centre + offsets, _N_ANCHORS, 0, 2, reach)
        self._anchors, self._gaps = nearest % len(solute), gaps[:, 0]
        fading = np.exp(-((np.maximum(gaps[:, :1] - _CONTACT, 0) / _DRIFT_REACH) ** 2))
        self._weights = fading * gaps**-6 / np.maximum((gaps**-6).sum(1, keepdims=True), 1e-30)
        is_deep = slab.depth(self._start[model.solvent, 2]) < slab.half_thickness
        self._is_bulk = ~is_deep & (self._gaps > _CONTACT)

    def _spans_box(self, slab: Slab) -> bool:
        model = self._model
        points = self._start[np.append(model.lipids, model.solute)]
        points = points[slab.depth(points[:, 2]) < slab.half_thickness]
        counts = np.maximum(model.box.diagonal()[:2] // _CELL, 1)
        cells = (points @ np.linalg.inv(model.box))[:, :2] % 1 * counts // 1
        return bool(len(np.unique(cells, axis=0)) > _LEAST_COVER * counts.prod())

    def orient(self, blueprint: Blueprint, frame: np.ndarray) -> np.ndarray:
        """Fit a frame's atoms in the bilayer onto the blueprint's, to keep its place and tilt."""
        own, places = blueprint.own[self._fitted], blueprint.places[self._fitted]
        rotation, shift = geometry.fit(frame[own], blueprint.positions[places])
        return frame @ rotation + shift

    def _free_trapped(
        self, points: np.ndarray, solvent: np.ndarray, reach: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Move the `solvent` within `reach` of a molecule to the roomiest gaps in the bulk."""
        model = self._model
        firm = np.append(model.solute, model.lipids)
        hits = find_pairs(points[solvent], points[firm], reach, model.box)[:, 0]
        bound = model.solvent[self._gaps < _BOUND]  # Such as an ion in its site.
        trapped = np.setdiff1d(solvent[hits], bound)
        bulk = np.setdiff1d(model.solvent[self._is_bulk], trapped)
        if not (len(trapped) and len(bulk)):
            return trapped[:0]
        hosts = points[rng.choice(bulk, _TRIALS_PER_WATER * len(trapped))]
        trials = hosts + _WATER_WIDTH * geometry.unit(rng.normal(size=hosts.shape))
        others = np.append(firm, np.setdiff1d(model.solvent, trapped))
        trial, other = find_pairs(trials, points[others], _WATER_WIDTH, model.box).T
        vectors = trials[trial] - points[others[other]]
        vectors -= periodic.count_crossings(vectors, model.box) @ model.box
        room = np.full(len(trials), _WATER_WIDTH)
        np.minimum.at(room, trial, np.linalg.norm(vectors, axis=1))
        best = trials[np.argsort(-room)[: 10 * len(trapped)]]
        is_second = np.zeros(len(best), bool)
        close = find_pairs(best, best, _WATER_WIDTH, model.box)
        is_second[close[close[:, 0] < close[:, 1], 1]] = True
        points[trapped] = best[np.argsort(is_second, kind="stable")[: len(trapped)]]
        return trapped

    def fill(self, blueprint: Blueprint, positions: np.ndarray, rng: np.random.Generator) -> None:
        """Morph the blueprint's solute into the one in `positions`, and write the rest there."""
        model, points = self._model, self._start.copy()
        target = model.to_points(positions)[model.solute]
        moves = (target - points[model.solute])[self._anchors]
        model.morph(points, target)
        if len(model.solvent):
            points[model.solvent] += np.einsum("ak,aki->ai", self._weights, moves)
            places, around = target, np.append(model.lipids, model.solvent)
            # A water that is still squeezed after settling is in a pocket that has closed.
            for solvent, reach in (model.solvent, _TRAPPED), (blueprint.waters[:, 0], _SQUEEZED):
                freed = self._free_trapped(points, solvent, reach, rng)
                places = np.vstack([places, points[freed]])
                mobile = model.select_near(points, around, places)
                model.settle(points, mobile, np.append(model.solute, around), 25)
        model.place_lipids(points, positions)
        oxygens = blueprint.waters[:, :1]
        positions[blueprint.waters] = (
            self._start[blueprint.waters] - self._start[oxygens]
        ) + points[oxygens]
        positions[blueprint.ions] = points[blueprint.ions]

    def faults(self, blueprint: Blueprint, positions: np.ndarray) -> list[str]:
        """Say which of the faults that only lipids can bring are in the relaxed positions."""
        model = self._model
        heavy = np.flatnonzero(~np.isin(blueprint.elements, ("H", "X")))
        ring, atom = find_pairs(
            model.centring @ positions, positions[heavy], _THREADED, model.box
        ).T
        owner = model.molecule[model.rings[ring]]
        solute = np.intersect1d(model.solute, blueprint.bonds)  # A metal ion may bind a lipid.
        lipids = np.intersect1d(heavy, model.lipids)
        counts = {
            "threaded rings": len(np.unique(ring[owner != model.molecule[heavy[atom]]])),
            "overlaps with lipids": len(
                find_pairs(positions[solute], positions[lipids], _OVERLAP, model.box)
            ),
            "inverted lipids": model.count_inverted(positions),
        }
        return [f"{fault} ({count})" for fault, count in counts.items() if count]
