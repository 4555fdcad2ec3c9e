"""Debye's sum over all pairs of atoms and hydration beads, through histograms of distances.

I(q) = Σ f_i(q) f_j(q) sin(q r_ij) / (q r_ij). Atoms of one type share a form factor, so a frame
needs only one histogram for each two types. Lengths are in Å.
"""

import numpy as np

from eigenfold_plugin._runtime.kernels import compiled
from eigenfold_plugin.comparison.surface import sphere_points
from eigenfold_plugin.experiment.form_factors import count_hydrogens, form_factor
from eigenfold_plugin.molecule import geometry
from eigenfold_plugin.molecule.topology import Topology

# The hydration layer's middle lies `_LAYER_RADIUS` from the heavy atoms. Each atom's share of it is
# sampled by points, and scatters as one Gaussian bead at their mean.
_LAYER_RADIUS, _LAYER_THICKNESS, _BEAD_VARIANCE, _N_POINTS = 3.2, 3.0, 2.0, 32
# A point is covered gradually, over this depth in Å², so that rounding cannot switch it on or off.
# A bead's weight counts these parts of a point.
_EDGE, _N_PARTS = 0.1, 32
_PART_VOLUME = 4 * np.pi * _LAYER_RADIUS**2 * _LAYER_THICKNESS / (_N_POINTS * _N_PARTS)
# Short distances take few values, so their rounding does not average out: their bins are finer.
_SHORT, _SHORT_BIN, _LONG_BIN = 4.0, 0.05, 0.1
_N_SHORT_BINS = round(_SHORT / _SHORT_BIN)
_PRECISION = 1e-7


@compiled
def _place_beads(xyz: np.ndarray, n: int, points: np.ndarray, weights: np.ndarray) -> int:
    """Append a bead to the `n` atoms of `xyz` (3, 2n) for each exposed one; return the count."""
    order = np.argsort(xyz[0, :n])
    x, y, z = xyz[0][order], xyz[1][order], xyz[2][order]
    u, v, w = points[0], points[1], points[2]
    reach, half = np.float32(2 * _LAYER_RADIUS), np.float32(0.5)
    squares, near = np.empty(n, np.float32), np.empty(n + 1, np.uint32)
    depth, low, high, count = np.empty(_N_POINTS, np.float32), 0, 0, n
    for i in range(n):
        while x[low] < x[i] - reach:
            low += 1
        while high < n and x[high] < x[i] + reach:
            high += 1
        slab, xs, ys, zs = squares[low:high], x[low:high], y[low:high], z[low:high]
        for j in range(len(slab)):
            slab[j] = (xs[j] - x[i]) ** 2 + (ys[j] - y[i]) ** 2 + (zs[j] - z[i]) ** 2
        n_near = np.uint32(0)
        for j in range(len(slab)):
            near[n_near] = j
            n_near += np.uint32((slab[j] > 0) & (slab[j] < reach * reach))
        depth[:] = -_EDGE
        for k in near[:n_near]:
            # A neighbour covers the points that are nearer to it than to this atom.
            a, b, c, level = xs[k] - x[i], ys[k] - y[i], zs[k] - z[i], half * slab[k]
            for point in range(len(u)):
                depth[point] = max(depth[point], a * u[point] + b * v[point] + c * w[point] - level)
        n_open, a, b, c = np.float32(0), np.float32(0), np.float32(0), np.float32(0)
        for point in range(len(u)):
            share = min(max(half - depth[point] / np.float32(_EDGE), np.float32(0)), np.float32(1))
            n_open += share
            a, b, c = a + share * u[point], b + share * v[point], c + share * w[point]
        if n_open:
            xyz[0, count], xyz[1, count] = x[i] + a / n_open, y[i] + b / n_open
            xyz[2, count], weights[count] = z[i] + c / n_open, round(n_open * _N_PARTS)
            count += 1
    return count


@compiled
def _count_distances(
    frame: np.ndarray, types: np.ndarray, points: np.ndarray, counts: np.ndarray
) -> None:
    """Fill `counts` (pairs of types, bins), and add to the first bins each point with itself.

    `types` ascend, and the beads' type is the last. With no `points` there are no beads.
    """
    n, n_bins, flat = len(frame), counts.shape[1], counts.ravel()
    xyz, weights = np.empty((3, 2 * n), np.float32), np.ones(2 * n, np.int64)
    xyz[:, :n] = frame.T
    total = _place_beads(xyz, n, points, weights) if points.size else n
    starts = np.full(total, (types[-1] + 1) * n_bins, np.uint32)
    starts[:n] = types * n_bins
    places = np.empty(total, np.uint32)
    to_short, to_long = np.float32(1 / _SHORT_BIN - 1 / _LONG_BIN), np.float32(1 / _LONG_BIN)
    for i in range(total):
        # Pairs are with the earlier points, so of this type and a lower one: a triangle's row.
        kind = types[i] if i < n else types[-1] + 1
        row = flat[kind * (kind + 1) // 2 * n_bins :]
        x, y, z, a, b, c = xyz[0], xyz[1], xyz[2], xyz[0, i], xyz[1, i], xyz[2, i]
        for j in range(i):
            r = np.sqrt((x[j] - a) ** 2 + (y[j] - b) ** 2 + (z[j] - c) ** 2)
            place = r * to_long + min(r, np.float32(_SHORT)) * to_short + np.float32(0.5)
            places[j] = starts[j] + np.uint32(np.int32(place))
        own = 2 * weights[i]
        for place in places[: min(i, n)]:
            row[place] += own
        beads, sizes = places[n:i], weights[n:i]
        for j in range(len(beads)):
            row[beads[j]] += own * sizes[j]
        row[starts[i]] += weights[i] ** 2


class DebyeSum:
    """Computes the curves at `q` of frames of some of a topology's atoms.

    The frames must have `atoms` in this object's order. `hydration` is the layer's excess
    density, in electrons per Å³.
    """

    def __init__(
        self, topology: Topology, atoms: np.ndarray, q: np.ndarray, hydration: float
    ) -> None:
        elements, element = np.unique(topology.atoms.element[atoms], return_inverse=True)
        keys, types = np.unique(100 * element + count_hydrogens(topology)[atoms], False, True)
        order = np.argsort(types, kind="stable")
        self.atoms, self._types, self._q = atoms[order], types[order], q
        self._anchors = np.argsort(order)[[0, len(order) // 2, -1]]
        self._points = _LAYER_RADIUS * sphere_points(_N_POINTS)[:, : _N_POINTS * bool(hydration)]
        bead = hydration * _PART_VOLUME * np.exp(-_BEAD_VARIANCE * q**2 / 2)
        factors = np.array([*(form_factor(elements[k // 100], k % 100, q) for k in keys), bead])
        # The products of two form factors are smooth, so a few combinations give them all.
        first, second = np.tril_indices(len(factors))
        left, sizes, right = np.linalg.svd(factors[first] * factors[second], full_matrices=False)
        rank = max(int((sizes > _PRECISION * sizes[0]).sum()), 1)
        self._mixing, self._products = (left[:, :rank] * sizes[:rank]).T.copy(), right[:rank]
        self._sincs = np.zeros((0, len(q)))

    def _sinc_table(self, n_bins: int) -> np.ndarray:
        if len(table := self._sincs) < n_bins:
            bins = np.arange(int(1.3 * n_bins))
            short = np.minimum(bins, _N_SHORT_BINS)
            distances = _SHORT_BIN * short + _LONG_BIN * (bins - short)
            self._sincs = table = np.sinc(np.outer(distances, self._q / np.pi))
        return table[:n_bins]

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """The intensities of `frames` (frames, atoms, 3), as (frames, q) in electrons squared."""
        # The points turn with the frame, so that its placement changes no curve.
        first, middle, last = frames[:, self._anchors].astype(float).swapaxes(0, 1)
        axes = geometry.axes(middle - first, last - first).astype(np.float32)
        frames = (frames - first[:, None].astype(np.float32)) @ axes.swapaxes(1, 2)
        curves = np.empty((len(frames), len(self._q)))
        for frame, curve in zip(frames, curves, strict=True):
            columns = np.ascontiguousarray(frame.T)
            extent = np.linalg.norm(np.ptp(columns, axis=1)) + 2 * _LAYER_RADIUS
            n_bins = _N_SHORT_BINS + int(extent / _LONG_BIN) + 2
            counts = np.zeros((self._mixing.shape[1], n_bins), np.int64)
            _count_distances(columns.T, self._types, self._points, counts)
            curve[:] = ((self._mixing @ counts) @ self._sinc_table(n_bins) * self._products).sum(0)
        return curves
