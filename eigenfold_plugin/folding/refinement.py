"""The energy of a CA trace under predicted restraints, and its compiled minimiser.

Every term has a continuous gradient, and a step is only taken if it goes downhill, so the
search converges however stiff the restraints are. Each trace is minimised alone, in one thread.
Traces are (3, n) here, so that the loops over pairs compile to vector instructions.
"""

from typing import Any, NamedTuple

import numpy as np

from eigenfold_plugin._runtime.kernels import Vector, add, between, compiled, cross, dot
from eigenfold_plugin.folding.networks.trace_geometry import (
    LOG_STEP,
    N_DIHEDRAL_BINS,
    N_DISTANCE_BINS,
    SHORTEST,
)

_f: Any = np.float32  # A bare constant would make a kernel compute in float64.

# Walls, as a stiffness and the distance in Å below which they push: within a chain, and between
# chains, where many vague pairs would else outvote them.
_OVERLAP, _CLOSEST, _OVERLAP_ACROSS, _CLOSEST_ACROSS = 10.0, 4.6, 100.0, 5.7
_ROOT_HALF_BITS = int(_f(0.5**0.5).view(np.int32))
_MEMORY, _LONGEST_STEP, _SUFFICIENT_DECREASE, _ROUNDING = 12, 3.0, 1e-4, 1e-6


class Restraints(NamedTuple):
    """The terms of the energy of a trace of n residues. Energies are in kT and lengths in Å.

    Attributes
    ----------
    distance
        (n (n - 1) / 2, bins), each pair's energy on the distogram's grid, row by row.
    oriented
        (m,), the residues that have axes, being bonded on both sides.
    direction
        (m, 3, n), where each residue should lie on those axes, times a strength.
    quadruples
        (q,), the first residue of each CA dihedral.
    dihedral
        (q, bins), the energy of each on the circular grid.
    springs
        (s, 2), the pairs that a harmonic spring joins.
    lengths, stiffness
        (s,), of those springs.
    chain
        (n,), each residue's chain.
    """

    distance: np.ndarray
    oriented: np.ndarray
    direction: np.ndarray
    quadruples: np.ndarray
    dihedral: np.ndarray
    springs: np.ndarray
    lengths: np.ndarray
    stiffness: np.ndarray
    chain: np.ndarray


@compiled
def _spline(low: float, middle: float, high: float, t: float) -> tuple[float, float]:
    """The value and slope of the quadratic B-spline of three bins, `t` from 0 to 1 through one."""
    before = middle - low
    slope = before + t * (high - middle - before)
    return middle + _f(0.5) * (t * (before + slope) - before), slope


@compiled
def _log(value: float) -> float:
    """The natural logarithm of a float32 to 1e-6. The library's own does not vectorise."""
    bits = _f(value).view(np.int32)
    exponent = np.int32(bits - _ROOT_HALF_BITS) >> 23
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    z = (mantissa - _f(1)) / (mantissa + _f(1))
    w = z * z
    series = _f(2) + w * (_f(2 / 3) + w * (_f(2 / 5) + w * _f(2 / 7)))
    return _f(np.int32(exponent)) * _f(np.log(2)) + z * series


@compiled
def _distances(x: np.ndarray, terms: Restraints, share: np.ndarray, gradient: np.ndarray) -> float:
    n, table, total, start = x.shape[1], terms.distance.ravel(), 0.0, 0
    work, nearest = np.empty((5, n), _f), np.empty(n, np.uint32)
    squares, places, low, middle, high = work[0], work[1], work[2], work[3], work[4]
    for i in range(n - 1):
        xs, ys, zs, count = x[0, i + 1 :], x[1, i + 1 :], x[2, i + 1 :], n - i - 1
        x0, y0, z0, own_share, own_chain = x[0, i], x[1, i], x[2, i], share[i], terms.chain[i]
        for j in range(count):
            a, b, c = xs[j] - x0, ys[j] - y0, zs[j] - z0
            squares[j] = a * a + b * b + c * c + _f(1e-6)
            places[j] = _log(squares[j] * _f(SHORTEST**-2)) * _f(0.5 / LOG_STEP)
        for j in range(count):
            held = min(max(places[j], _f(0.5)), _f(N_DISTANCE_BINS - 1.501))
            nearest[j] = np.int32(held + _f(0.5))
        for j in range(count):
            k = np.uint64((start + j) * N_DISTANCE_BINS - 1) + nearest[j]
            low[j], middle[j], high[j] = table[k], table[k + np.uint8(1)], table[k + np.uint8(2)]
        start += count

        shares, chains, energy = share[i + 1 :], terms.chain[i + 1 :], _f(0)
        for j in range(count):  # Past the grid's ends, the spline goes straight on.
            along = places[j] - _f(np.int32(nearest[j])) + _f(0.5)
            t = min(max(along, _f(0)), _f(1))
            value, slope = _spline(low[j], middle[j], high[j], t)
            weight, length, is_apart = (
                own_share * shares[j],
                np.sqrt(squares[j]),
                chains[j] != own_chain,
            )
            wall = _f(_OVERLAP_ACROSS) if is_apart else _f(_OVERLAP) * _f(j > 0)
            overlap = max((_f(_CLOSEST_ACROSS) if is_apart else _f(_CLOSEST)) - length, _f(0))
            energy += weight * (value + slope * (along - t)) + wall * overlap * overlap
            force = weight * slope * _f(1 / LOG_STEP) - _f(2) * wall * overlap * length
            places[j] = force / squares[j]
        total += energy
        for axis in range(3):
            own, others, on_others, on_own = (
                x[axis, i],
                x[axis, i + 1 :],
                gradient[axis, i + 1 :],
                _f(0),
            )
            for j in range(count):
                pull = places[j] * (others[j] - own)
                on_others[j] += pull
                on_own += pull
            gradient[axis, i] -= on_own
    return total


@compiled
def _springs(x: np.ndarray, terms: Restraints, gradient: np.ndarray) -> float:
    total = 0.0
    for k in range(len(terms.springs)):
        i, j = terms.springs[k, 0], terms.springs[k, 1]
        bond = between(x, i, j)
        length = np.sqrt(dot(bond, bond) + _f(1e-6))
        stretch = length - terms.lengths[k]
        total += terms.stiffness[k] * stretch * stretch
        pull = _f(2) * terms.stiffness[k] * stretch / length
        add(gradient, j, pull, bond)
        add(gradient, i, -pull, bond)
    return total


@compiled
def _combine(a: float, u: Vector, b: float, v: Vector) -> Vector:
    return a * u[0] + b * v[0], a * u[1] + b * v[1], a * u[2] + b * v[2]


@compiled
def _column(rows: np.ndarray, j: int) -> Vector:
    return rows[0, j], rows[1, j], rows[2, j]


@compiled
def _unit(v: Vector) -> tuple[Vector, float]:
    """`v` at unit length, and the factor that makes it so."""
    scale = _f(1) / np.sqrt(dot(v, v) + _f(1e-4))
    return (scale * v[0], scale * v[1], scale * v[2]), scale


@compiled
def _through_unit(unit: Vector, scale: float, on_unit: Vector) -> Vector:
    """A gradient with respect to `_unit(v)`, as one with respect to v."""
    return _combine(scale, on_unit, -scale * dot(on_unit, unit), unit)


@compiled
def _directions(x: np.ndarray, terms: Restraints, share: np.ndarray, gradient: np.ndarray) -> float:
    n, one, total, points, on_points = x.shape[1], _f(1), 0.0, x.T, gradient.T
    pointings, wanted, pulls = np.empty((4, n), _f), np.empty((3, n), _f), np.empty(n, _f)
    on_axes, on_centre = np.empty((3, 3), _f), np.empty(3, _f)
    for row, i in enumerate(terms.oriented):
        before, after = between(points, i - 1, i), between(points, i, i + 1)
        along, along_scale = _unit(_combine(one, before, one, after))
        outward, outward_scale = _unit(_combine(one, before, -one, after))
        normal, v = cross(along, outward), terms.direction[row]
        x0, y0, z0, own_share = x[0, i], x[1, i], x[2, i], share[i]
        for j in range(n):
            pointing, pointings[3, j] = _unit((x[0, j] - x0, x[1, j] - y0, x[2, j] - z0))
            pointings[0, j], pointings[1, j], pointings[2, j] = pointing
        for axis in range(3):
            a, b, c = own_share * along[axis], own_share * outward[axis], own_share * normal[axis]
            on_a = on_b = on_c = _f(0)
            for j in range(n):
                wanted[axis, j] = share[j] * (a * v[0, j] + b * v[1, j] + c * v[2, j])
                lever = own_share * share[j] * pointings[axis, j]
                on_a, on_b, on_c = (
                    on_a - lever * v[0, j],
                    on_b - lever * v[1, j],
                    on_c - lever * v[2, j],
                )
            on_axes[0, axis], on_axes[1, axis], on_axes[2, axis] = on_a, on_b, on_c
        agreement = _f(0)
        for j in range(n):
            pulls[j] = dot(_column(wanted, j), _column(pointings, j))
            agreement += pulls[j]
        total -= agreement
        for axis in range(3):
            on_own = _f(0)
            for j in range(n):
                pull = (wanted[axis, j] - pulls[j] * pointings[axis, j]) * pointings[3, j]
                gradient[axis, j] -= pull
                on_own += pull
            on_centre[axis] = on_own
        on_along, on_outward, on_normal = (
            _column(on_axes.T, 0),
            _column(on_axes.T, 1),
            _column(on_axes.T, 2),
        )
        on_along = _combine(one, on_along, one, cross(outward, on_normal))
        on_outward = _combine(one, on_outward, one, cross(on_normal, along))
        on_sum = _through_unit(along, along_scale, on_along)
        on_difference = _through_unit(outward, outward_scale, on_outward)
        add(on_points, i - 1, -one, _combine(one, on_sum, one, on_difference))
        add(
            on_points,
            i,
            one,
            _combine(one, (on_centre[0], on_centre[1], on_centre[2]), _f(2), on_difference),
        )
        add(on_points, i + 1, one, _combine(one, on_sum, -one, on_difference))
    return total


@compiled
def _dihedrals(x: np.ndarray, terms: Restraints, gradient: np.ndarray) -> float:
    total, per_radian = 0.0, _f(N_DIHEDRAL_BINS / (2 * np.pi))
    for k in range(len(terms.quadruples)):
        i, table = terms.quadruples[k], terms.dihedral[k]
        first, middle = between(x, i, i + 1), between(x, i + 1, i + 2)
        last = between(x, i + 2, i + 3)
        before, after = cross(first, middle), cross(middle, last)
        square = dot(middle, middle) + _f(1e-6)
        length = np.sqrt(square)
        angle = np.arctan2(dot(first, after) * length, dot(before, after))
        place = angle * per_radian + _f(N_DIHEDRAL_BINS + 0.5)
        near = int(place)
        value, slope = _spline(
            table[(near - 1) % N_DIHEDRAL_BINS],
            table[near % N_DIHEDRAL_BINS],
            table[(near + 1) % N_DIHEDRAL_BINS],
            place - _f(near),
        )
        total += value
        torque = slope * per_radian * length
        on_a = -torque / (dot(before, before) + _f(1e-2))
        on_d = torque / (dot(after, after) + _f(1e-2))
        lever_a, lever_d = dot(first, middle) / square, dot(last, middle) / square
        add(gradient, i, on_a, before)
        add(
            gradient,
            i + 1,
            _f(1),
            _combine(-(_f(1) + lever_a) * on_a, before, lever_d * on_d, after),
        )
        add(
            gradient,
            i + 2,
            _f(1),
            _combine(lever_a * on_a, before, -(_f(1) + lever_d) * on_d, after),
        )
        add(gradient, i + 3, on_d, after)
    return total


@compiled
def energy(x: np.ndarray, terms: Restraints, share: np.ndarray, gradient: np.ndarray) -> float:
    """The energy of a trace (3, n). Fills `gradient` (3, n).

    The distance and direction of residues i and j count `share[i] * share[j]` times.
    """
    gradient[:] = 0
    pairs = _distances(x, terms, share, gradient) + _directions(x, terms, share, gradient)
    return pairs + _springs(x.T, terms, gradient.T) + _dihedrals(x.T, terms, gradient.T)


@compiled
def _product(a: np.ndarray, b: np.ndarray) -> float:
    """The sum of the products of two (3, n) arrays."""
    first, second, total = a.reshape(a.size), b.reshape(b.size), _f(0)
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@compiled
def _shift(out: np.ndarray, start: np.ndarray, scale: float, step: np.ndarray) -> None:
    """out = start + scale * step, all (3, n)."""
    result, first, second = out.reshape(out.size), start.reshape(out.size), step.reshape(out.size)
    for i in range(len(result)):
        result[i] = first[i] + _f(scale) * second[i]


@compiled
def _comply(compliance: np.ndarray, force: np.ndarray, out: np.ndarray) -> None:
    """out = force @ compliance, without BLAS, whose rounding depends on its threads."""
    for i in range(len(compliance)):
        a = b = c = _f(0)
        for j in range(len(compliance)):
            weight = compliance[i, j]
            a, b, c = a + weight * force[0, j], b + weight * force[1, j], c + weight * force[2, j]
        out[0, i], out[1, i], out[2, i] = a, b, c


@compiled
def minimise(
    x: np.ndarray,
    terms: Restraints,
    share: np.ndarray,
    compliance: np.ndarray,
    n_steps: int,
    tolerance: float,
) -> int:
    """Lower the `energy` of `x` (3, n) in place by L-BFGS. Returns the number of evaluations.

    `compliance` (n, n) is the first guess at the inverse Hessian, so domains move as wholes. It
    stops after `n_steps` evaluations, or when a step promises under `tolerance` kT a residue.
    """
    work = np.zeros((5 + 2 * _MEMORY, 3, x.shape[1]), _f)
    slope, trial_slope, trial, force, step = work[0], work[1], work[2], work[3], work[4]
    moves, changes = work[5 : 5 + _MEMORY], work[5 + _MEMORY :]
    curvature, part = np.ones(_MEMORY), np.zeros(_MEMORY)
    value, stored, scale, spent = energy(x, terms, share, slope), 0, 0.3, 1
    while spent < n_steps:
        oldest = max(stored - _MEMORY, 0)
        _shift(force, slope, -2.0, slope)
        for age in range(stored - 1, oldest - 1, -1):
            row = age % _MEMORY
            part[row] = _product(moves[row], force) / curvature[row]
            _shift(force, force, -part[row], changes[row])
        _comply(compliance, force, step)
        _shift(step, step, scale - 1, step)
        for age in range(oldest, stored):
            row = age % _MEMORY
            _shift(
                step, step, part[row] - _product(changes[row], step) / curvature[row], moves[row]
            )
        promised, longest = -_product(step, slope), _f(0)
        if promised < tolerance * x.shape[1]:
            break
        for i in range(x.shape[1]):
            longest = max(longest, dot(_column(step, i), _column(step, i)))
        size = min(1.0, _LONGEST_STEP / np.sqrt(np.float64(longest)))
        reached = value
        while True:
            _shift(trial, x, size, step)
            reached, spent = energy(trial, terms, share, trial_slope), spent + 1
            if reached <= value - _SUFFICIENT_DECREASE * size * promised:
                break
            # Stiff directions make the energy so large that rounding hides a change of scale, which
            # they do not resist. The slopes at both ends still show it (Hager and Zhang, 2005).
            is_level = abs(reached - value) < _ROUNDING * abs(value)
            if is_level and _product(step, trial_slope) < (1 - 2 * _SUFFICIENT_DECREASE) * promised:
                break
            if spent >= n_steps or size < 1e-3:
                return spent
            size *= 0.3
        _shift(force, trial_slope, -1.0, slope)
        bend = size * _product(step, force)
        if bend > 1e-3 * size * promised:
            row = stored % _MEMORY
            _shift(moves[row], trial, -1.0, x)
            _shift(changes[row], force, 0.0, force)
            _comply(compliance, force, step)
            curvature[row], scale, stored = bend, bend / _product(force, step), stored + 1
        _shift(x, trial, 0.0, trial)
        _shift(slope, trial_slope, 0.0, trial_slope)
        value = reached
    return spent
