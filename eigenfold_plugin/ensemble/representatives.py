"""Choosing a few frames that stand for an ensemble."""

from typing import NamedTuple

import numpy as np
import scipy

from eigenfold_plugin.molecule.covariance import MOST_KEPT, principal_components, spaced

METHODS = ("cluster", "coverage")
_N_AXES, _N_CANDIDATES, _N_ITERATIONS = 10, 8, 20
_MOST_COMPARED, _N_SWEEPS = 2000, 3


class Choice(NamedTuple):
    """One seed's `candidates`, best first, and the `share` of all frames that are nearest to it."""

    candidates: list[int]
    share: float


def _coordinates(traces: np.ndarray) -> np.ndarray:
    """The frames on their broadest principal components, where loops' jitter counts for little."""
    rows = traces.reshape(len(traces), -1)
    sample = rows[spaced(len(rows), MOST_KEPT)].astype(float)
    axes = principal_components(sample - sample.mean(0), _N_AXES)[1].astype(rows.dtype)
    return np.column_stack([rows @ axes - sample.mean(0) @ axes, np.zeros(len(rows))])


def _farthest_points(points: np.ndarray, count: int) -> np.ndarray:
    gaps, chosen = np.linalg.norm(points, axis=1), []
    for _ in range(count):
        chosen.append(gaps.argmax())
        away = np.linalg.norm(points - points[chosen[-1]], axis=1)
        gaps = np.minimum(gaps, away) if len(chosen) > 1 else away
    return points[chosen]


def _weighted_k_means(
    points: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Lloyd's iteration from a k-means++ start. A cluster that empties keeps its centre."""
    centres, squares = np.empty((count, points.shape[1])), np.ones(len(points))
    for index in range(count):
        centres[index] = rng.choice(points, p=weights * squares / (weights @ squares))
        away = ((points - centres[index]) ** 2).sum(1)
        squares = np.minimum(squares, away) if index else away
    for _ in range(_N_ITERATIONS):
        nearest = scipy.spatial.distance.cdist(centres, points).argmin(0)
        sums = np.zeros_like(centres)
        np.add.at(sums, nearest, weights[:, None] * points)
        totals = np.bincount(nearest, weights, count)[:, None]
        np.divide(sums, totals, out=centres, where=totals > 0)
    return centres


def _distances(traces: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The RMSD in Å, times √tokens, between each of `traces` and each of `others`."""
    rows, columns = (each.reshape(len(each), -1) - traces[0].ravel() for each in (traces, others))
    squares = (rows**2).sum(1)[:, None] + (columns**2).sum(1) - 2 * rows @ columns.T
    return np.sqrt(np.maximum(squares, 0))


def medoids(distances: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Rows of `distances` (m, m) that leave the least weighted distance: greedy, then swapped."""
    chosen: list[int] = []
    for turn in range(_N_SWEEPS * count):
        chosen = chosen[turn >= count :]
        costs = np.minimum(distances, distances[chosen].min(0, initial=np.inf)) @ weights
        costs[chosen] = np.inf
        chosen.append(int(costs.argmin()))
    return np.array(chosen)


def _plausible_distances(
    traces: np.ndarray, plausibility: np.ndarray, count: int, method: str
) -> np.ndarray:
    """The distances (count, frames) from frames that are far apart and of high `plausibility`.

    Far and unlikely frames would hijack means and principal components, so this takes medoids.
    """
    rows = spaced(len(traces), max(_MOST_COMPARED, count))
    sample, weights = traces[rows], (plausibility[rows] / plausibility.max()).astype(np.float32)
    distances = _distances(sample, sample)
    if method == "cluster":
        return _distances(sample[medoids(distances, weights, count)], traces)
    credit = np.minimum(weights / weights.mean(), 1) ** 0.5
    gaps, chosen = distances[weights.argmax()] + 1e-3, []
    for _ in range(count):
        chosen.append((gaps * credit).argmax())
        gaps = (
            np.minimum(gaps, distances[chosen[-1]]) if chosen[1:] else distances[chosen[0]].copy()
        )
        gaps[chosen] = -1
    return _distances(sample[chosen], traces)


def choose(
    traces: np.ndarray,
    weights: np.ndarray,
    count: int,
    method: str,
    rng: np.random.Generator,
    plausibility: np.ndarray | None = None,
) -> list[Choice]:
    """Choose among superposed traces, (frames, tokens, 3), with weights: the largest share first.

    "cluster" takes the frame nearest the middle of each k-means cluster. "coverage" takes, again
    and again, the frame that is furthest from those already taken. A frame of no weight is never
    chosen, and no two choices have the same first candidate. With `plausibility` (frames,), the
    logarithm of a further weight, both methods favour the plausible frames; the shares ignore it.
    """
    frames = np.flatnonzero(weights > 0)
    traces, weights = traces[frames], weights[frames]
    if plausibility is not None:
        credit = np.exp(np.maximum(plausibility[frames] - plausibility[frames].max(), -20))
        distances = _plausible_distances(traces, weights * credit, count, method)
    else:
        points = _coordinates(traces)
        points += rng.normal(0, 1e-6, points.shape)  # Equal frames would stall either method.
        if method == "coverage":
            centres = _farthest_points(points, count)
        else:
            centres = _weighted_k_means(points, weights, count, rng)
        distances = scipy.spatial.distance.cdist(centres, points)
    shares, choices = np.bincount(distances.argmin(0), weights, count) / weights.sum(), []
    for cluster in np.argsort(-shares, kind="stable"):
        order = np.argsort(distances[cluster])[: count + _N_CANDIDATES]
        distances[:, order[0]] = np.inf
        choices.append(Choice(frames[order].tolist(), float(shares[cluster])))
    return choices
