"""Agreement between a model and a reference, on matched CA positions in Å."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin.molecule import geometry

LDDT_RADIUS, LDDT_TOLERANCES = 15.0, (0.5, 1.0, 2.0, 4.0)
_TOTAL_SCORE, _HIGH_ACCURACY = (1, 2, 4, 8), (0.5, 1, 2, 4)
_MAX_PAIRS = 90
_N_REFITS = 12
_STARTS_PER_LENGTH = 40


def _shared_rows(model: ArrayLike, reference: ArrayLike) -> tuple[np.ndarray, np.ndarray, int]:
    """The rows that both have, and the reference's length."""
    model, reference = np.asarray(model, float), np.asarray(reference, float)
    if model.shape != reference.shape or model.shape[1:] != (3,):
        raise InputError(f"expected two (n, 3) arrays, got {model.shape} and {reference.shape}")
    resolved = np.isfinite(reference).all(1)
    both = resolved & np.isfinite(model).all(1)
    if both.sum() < 3:
        raise InputError(f"expected at least 3 matched points, got {both.sum()}")
    return model[both], reference[both], int(resolved.sum())


@functools.lru_cache(maxsize=4)
def _fragments(n: int) -> np.ndarray:
    """Masks of stretches of n, n/2, n/4 ... 4 points, from which the searches start."""
    masks = []
    for length in {max(n >> halvings, min(n, 4)) for halvings in (0, 1, 2, 3, 4, 30)}:
        starts = np.unique(np.linspace(0, n - length, _STARTS_PER_LENGTH).astype(int))
        offset = np.arange(n) - starts[:, None]
        masks.append((offset >= 0) & (offset < length))
    return np.concatenate(masks)


def _count(masks: np.ndarray) -> np.ndarray:
    return np.bitwise_count(np.packbits(masks, 1)).sum(1)


def _search(model: np.ndarray, reference: np.ndarray, length: int) -> np.ndarray:
    """Square distances (fits, n) under many fits, each refitted on the points that it brings close.

    The cutoffs are those of the TMscore program, so that the two find the same optima. A fit's sums
    and its square distances are both linear in a few products of each point's coordinates.
    """
    x, y = model - model.mean(0), reference - reference.mean(0)
    products = np.column_stack(
        [(x[:, :, None] * y[:, None]).reshape(-1, 9), x, y, np.ones(len(x)), (x**2 + y**2).sum(1)]
    )
    chosen, tried, seen = _fragments(len(x)), [], set[bytes]()
    cutoff = np.clip(tm_scale(length), 4.5, 8)
    for refit in range(_N_REFITS):
        sums = chosen @ products
        means = sums / sums[:, 15:16]
        start, end = means[:, None, 9:12], means[:, None, 12:15]
        rotation = geometry.nearest_rotation(means[:, :9].reshape(-1, 3, 3) - start.mT * end)
        shift = end - start @ rotation
        parts = -2 * rotation, 2 * shift @ rotation.mT, -2 * shift, shift @ shift.mT
        factors = np.column_stack([*(each.reshape(len(sums), -1) for each in parts), means[:, 15]])
        tried.append(squares := factors @ products.T)
        close = squares <= (cutoff + (1 if refit else -1)) ** 2
        few = np.flatnonzero(_count(close) < 3)
        close[few] = squares[few] <= np.partition(squares[few], 2)[:, 2:3]
        # Most starts soon meet, and need following only once.
        rows = {key.tobytes(): row for row, key in enumerate(np.packbits(close, 1))}
        chosen = close[[row for key, row in rows.items() if key not in seen]]
        if not len(chosen):
            break
        seen.update(rows if refit else ())
    return np.concatenate(tried, dtype=np.float32)


def _tm_score(squares: np.ndarray, length: int) -> float:
    scale = tm_scale(length) ** 2
    best = squares[np.reciprocal(scale + squares).sum(1).argmax()].astype(float)
    return min(float((scale / (scale + best)).sum() / length), 1.0)


def _gdt(squares: np.ndarray, length: int, cutoffs: tuple[float, ...]) -> float:
    return float(np.mean([_count(squares <= cutoff**2).max() for cutoff in cutoffs]) / length)


def _find_fits(model: ArrayLike, reference: ArrayLike) -> tuple[np.ndarray, int]:
    model, reference, length = _shared_rows(model, reference)
    return _search(model, reference, length), length


def rmsd(model: ArrayLike, reference: ArrayLike) -> float:
    """Compute the root mean square distance after the best superposition.

    Parameters
    ----------
    model, reference : array_like, shape (n, 3)
        Matched CA positions in Å. Rows that are NaN in the reference are left out, as are those
        that are NaN in the model.

    Returns
    -------
    float
        In Å.

    Examples
    --------
    >>> native = ef.read("examples/ubiquitin.pdb").trace
    >>> model = native.copy()
    >>> model[-4:] += [6, 0, 0]
    >>> round(ef.metrics.rmsd(model, native), 1)
    1.2
    """
    return float(np.sqrt(np.nanmean(displacements(model, reference) ** 2)))


def tm_scale(length: int) -> float:
    """Compute the TM-score's d0, the distance at which a residue earns half its share.

    Parameters
    ----------
    length : int
        The reference's number of residues.

    Returns
    -------
    float
        In Å, and at least 0.5.

    Examples
    --------
    >>> round(ef.metrics.tm_scale(100), 2)
    3.65
    """
    return max(1.24 * math.cbrt(length - 15) - 1.8, 0.5)


def tm_score(model: ArrayLike, reference: ArrayLike) -> float:
    """Compute the TM-score (Zhang and Skolnick, 2004), normalised by the reference's length.

    Parameters
    ----------
    model, reference : array_like, shape (n, 3)
        Matched CA positions in Å. Rows that are NaN in the reference are left out, and those that
        are NaN in the model count as misses.

    Returns
    -------
    float
        From 0 to 1. Over 0.5 is usually the same fold.

    Examples
    --------
    >>> native = ef.read("examples/ubiquitin.pdb").trace
    >>> model = native.copy()
    >>> model[-4:] += [6, 0, 0]
    >>> round(ef.metrics.tm_score(model, native), 2)
    0.96
    """
    return _tm_score(*_find_fits(model, reference))


def gdt_ts(model: ArrayLike, reference: ArrayLike) -> float:
    """Compute GDT-TS: the mean share of residues that a fit brings within 1, 2, 4 and 8 Å.

    Parameters
    ----------
    model, reference : array_like, shape (n, 3)
        Matched CA positions in Å. Rows that are NaN in the reference are left out, and those that
        are NaN in the model count as misses.

    Returns
    -------
    float
        From 0 to 1.

    Examples
    --------
    >>> native = ef.read("examples/ubiquitin.pdb").trace
    >>> model = native.copy()
    >>> model[-4:] += [6, 0, 0]
    >>> round(ef.metrics.gdt_ts(model, native), 2)
    0.97
    """
    return _gdt(*_find_fits(model, reference), _TOTAL_SCORE)


def gdt_ha(model: ArrayLike, reference: ArrayLike) -> float:
    """Compute GDT-HA: the mean share of residues that a fit brings within 0.5, 1, 2 and 4 Å.

    Parameters
    ----------
    model, reference : array_like, shape (n, 3)
        Matched CA positions in Å. Rows that are NaN in the reference are left out, and those that
        are NaN in the model count as misses.

    Returns
    -------
    float
        From 0 to 1.

    Examples
    --------
    >>> native = ef.read("examples/ubiquitin.pdb").trace
    >>> model = native.copy()
    >>> model[-4:] += [6, 0, 0]
    >>> round(ef.metrics.gdt_ha(model, native), 2)
    0.96
    """
    return _gdt(*_find_fits(model, reference), _HIGH_ACCURACY)


def all_scores(model: ArrayLike, reference: ArrayLike) -> tuple[float, ...]:
    """Compute five scores at once, with one search for superpositions.

    Parameters
    ----------
    model, reference : array_like, shape (n, 3)
        Matched CA positions in Å. Rows that are NaN in the reference are left out, and those that
        are NaN in the model count as misses.

    Returns
    -------
    tuple of float
        The TM-score, GDT-TS, GDT-HA, lDDT, and RMSD in Å.

    Examples
    --------
    >>> native = ef.read("examples/ubiquitin.pdb").trace
    >>> model = native.copy()
    >>> model[-4:] += [6, 0, 0]
    >>> np.round(ef.metrics.all_scores(model, native), 2).tolist()
    [0.96, 0.97, 0.96, 0.97, 1.25]
    """
    found = _find_fits(model, reference)
    shares = (_gdt(*found, cutoffs) for cutoffs in (_TOTAL_SCORE, _HIGH_ACCURACY))
    return _tm_score(*found), *shares, lddt(model, reference), rmsd(model, reference)


def _kept_distances(model: ArrayLike, reference: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The pairs within 15 Å in the reference, (2, m), and the share of each that is kept."""
    _shared_rows(model, reference)
    model, reference = np.asarray(model, float), np.asarray(reference, float)
    rows = np.flatnonzero(np.isfinite(reference).all(1))
    pairs = rows[geometry.Neighbours(reference[rows]).pairs(LDDT_RADIUS).T]
    ours, theirs = (geometry.distance(*each.take(pairs, 0)) for each in (model, reference))
    is_kept = np.abs(ours - theirs) < np.array(LDDT_TOLERANCES)[:, None]
    return pairs, is_kept.mean(0)


def lddt(model: ArrayLike, reference: ArrayLike) -> float:
    """Compute lDDT: the mean share of distances under 15 Å kept within 0.5, 1, 2 and 4 Å.

    Parameters
    ----------
    model, reference : array_like, shape (n, 3)
        Matched CA positions in Å. Rows that are NaN in the reference are left out, and those that
        are NaN in the model count as misses.

    Returns
    -------
    float
        From 0 to 1. It needs no superposition.

    Examples
    --------
    >>> native = ef.read("examples/ubiquitin.pdb").trace
    >>> model = native.copy()
    >>> model[-4:] += [6, 0, 0]
    >>> round(ef.metrics.lddt(model, native), 2)
    0.97
    """
    return float(_kept_distances(model, reference)[1].mean())


def lddt_by_residue(model: ArrayLike, reference: ArrayLike) -> np.ndarray:
    """Compute each residue's own lDDT.

    Parameters
    ----------
    model, reference : array_like, shape (n, 3)
        Matched CA positions in Å. Rows that are NaN in the reference are left out, and those that
        are NaN in the model count as misses.

    Returns
    -------
    ndarray, shape (n,)
        From 0 to 1; NaN where the reference has no distance under 15 Å for the residue.

    Examples
    --------
    >>> native = ef.read("examples/ubiquitin.pdb").trace
    >>> model = native.copy()
    >>> model[-4:] += [6, 0, 0]
    >>> ef.metrics.lddt_by_residue(model, native)[[0, -1]].round(2).tolist()
    [1.0, 0.46]
    """
    (pairs, shares), n = _kept_distances(model, reference), np.shape(model)[0]
    count, kept = (np.bincount(pairs.ravel(), each, n) for each in (None, np.tile(shares, 2)))
    return kept / np.where(count, count, np.nan)


def displacements(model: ArrayLike, reference: ArrayLike) -> np.ndarray:
    """Compute each residue's distance from its match after the best superposition.

    Parameters
    ----------
    model, reference : array_like, shape (n, 3)
        Matched CA positions in Å, with NaN for a missing residue.

    Returns
    -------
    ndarray, shape (n,)
        In Å; NaN where either side is.

    Examples
    --------
    >>> native = ef.read("examples/ubiquitin.pdb").trace
    >>> model = native.copy()
    >>> model[-4:] += [6, 0, 0]
    >>> ef.metrics.displacements(model, native)[[0, -1]].round(1).tolist()
    [0.5, 4.9]
    """
    rotation, shift = geometry.fit(*_shared_rows(model, reference)[:2])
    return geometry.distance(np.asarray(model) @ rotation + shift, np.asarray(reference))


def distance_errors(model: ArrayLike, reference: ArrayLike) -> np.ndarray:
    """Compute how much the distance between each two residues differs.

    Parameters
    ----------
    model, reference : array_like, shape (n, 3)
        Matched CA positions in Å, with NaN for a missing residue.

    Returns
    -------
    ndarray, shape (n, n)
        Absolute differences in Å; NaN where either side is.

    Examples
    --------
    >>> native = ef.read("examples/ubiquitin.pdb").trace
    >>> model = native.copy()
    >>> model[-4:] += [6, 0, 0]
    >>> round(float(ef.metrics.distance_errors(model, native).max()), 1)
    6.0
    """
    _shared_rows(model, reference)
    ours, theirs = (scipy.spatial.distance.cdist(each, each) for each in (model, reference))
    return np.abs(ours - theirs)


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Compute Pearson's r over the places where both arrays are finite.

    Parameters
    ----------
    first, second : ndarray, shape (n,)
        Such as two RMSF profiles.

    Returns
    -------
    float
        NaN if either is constant there.

    Examples
    --------
    >>> round(ef.metrics.correlation(np.array([1, 2, 4, np.nan]), np.array([2, 4, 8, 0])), 6)
    1.0
    """
    both = np.isfinite(first + second)
    if both.sum() < 2 or min(np.ptp(first[both]), np.ptp(second[both])) < 1e-6:
        return np.nan
    return float(np.corrcoef(first[both], second[both])[0, 1])


def spread(traces: np.ndarray, metric: Callable[[np.ndarray, np.ndarray], ArrayLike]) -> Any:
    """Average a metric over ordered pairs of frames.

    If the truth were one more frame, this would be the metric's expected value against it, which
    is EigenFold's measure of confidence. Past 10 frames, each meets only the next few.

    Parameters
    ----------
    traces : ndarray, shape (frames, n, 3)
        CA positions in Å, of 2 frames or more.
    metric : callable
        Takes two (n, 3) arrays, as `tm_score` and `displacements` do.

    Returns
    -------
    float or ndarray
        As `metric` returns, and in its unit.

    Examples
    --------
    >>> traces = ef.generate("examples/ubiquitin.pdb", 5, seed=0).traces
    >>> ef.metrics.spread(traces, ef.metrics.lddt_by_residue).shape
    (76,)
    """
    count = len(traces)
    if count < 2:
        raise InputError("a spread needs at least 2 frames")
    lags = range(1, min(count, 1 + math.ceil(_MAX_PAIRS / count)))
    values = (
        np.asarray(metric(traces[first], traces[(first + lag) % count]))
        for first in range(count)
        for lag in lags
    )
    return sum(values) / (count * len(lags))
