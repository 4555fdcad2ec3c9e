"""Scattering curves and reweighting against measured curves, beside AUSAXS and FoXS."""

from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline

from eigenfold_plugin.benchmark.setting import Figures, Setting
from eigenfold_plugin.benchmark.timing.scattering_speed import Q, run_peers
from eigenfold_plugin.comparison.shape import radii_of_gyration
from eigenfold_plugin.ensemble.ensemble import Ensemble
from eigenfold_plugin.experiment import maximum_entropy
from eigenfold_plugin.experiment.maximum_entropy import CurveFit
from eigenfold_plugin.experiment.measurements import Curve
from eigenfold_plugin.experiment.reweighting import find_weights, open_curve
from eigenfold_plugin.experiment.scattering import HYDRATION, saxs
from eigenfold_plugin.io.text import read_rows
from eigenfold_plugin.prepare import sources

_N_FRAMES, _N_FOR_PEERS, _N_RANGES = 300, 20, 5
_HELD_OUT = "held-out χ², after over before, all fifths"


def _generate(setting: Setting, path: Path) -> Ensemble:
    """A coil from the curve's sequence, or its structure with the domains that linked.csv lists."""
    table = path.parents[1] / "linked.csv"
    rows = read_rows(table) if table.exists() else ()
    if domains := next((row["domains"] for row in rows if row["name"] == path.stem), None):
        outside = f"not resid {domains.replace('-', ':')}"
        molecule = sources.read(path.with_suffix(".pdb.gz"), disordered=outside)
        return setting.generate(molecule, _N_FRAMES)
    return setting.generate(sources.read(path.with_suffix(".fasta")), _N_FRAMES, generator="coil")


def _compare_calculators(ensemble: Ensemble, curve: Curve) -> Figures:
    """χ² of each program's mean curve, over frames that span the ensemble's sizes."""
    order = np.argsort(radii_of_gyration(ensemble.traces))
    frames = ensemble[
        order[((np.arange(_N_FOR_PEERS) + 0.5) * len(order) / _N_FOR_PEERS).astype(int)]
    ]
    curves = {"ours": saxs(frames, Q)} | {key: each[1] for key, each in run_peers(frames).items()}
    fits = {
        name: CurveFit(CubicSpline(Q, each.mean(0))(curve.q)[None], curve.intensity, curve.sigma)
        for name, each in curves.items()
    }
    return {f"χ², {name}": (fit.residuals(np.ones(1)) ** 2).mean() for name, fit in fits.items()}


def _hold_out(ensemble: Ensemble, curve: Curve) -> Figures:
    """Reweight without each fifth of the curve in turn, and measure χ² on that fifth."""
    curves, prior, count = saxs(ensemble, curve.q), ensemble.frame_weights, len(curve.q)
    whole, rows = CurveFit(curves, curve.intensity, curve.sigma), []
    for held in np.array_split(np.arange(count), _N_RANGES):
        seen = np.setdiff1d(np.arange(count), held)
        fit = CurveFit(curves[:, seen], curve.intensity[seen], curve.sigma[seen])
        weights = find_weights(prior, fit, None, None)[0]
        squares = [(whole.residuals(each, seen)[held] ** 2).mean() for each in (prior, weights)]
        rows.append([*squares, maximum_entropy.entropy_share(weights, prior)])
    before, after, shares = np.transpose(rows)
    weights, ratios = find_weights(prior, whole, None, None)[0], after / before
    return {
        "χ² before reweighting": (whole.residuals(prior) ** 2).mean(),
        "χ² after": (whole.residuals(weights) ** 2).mean(),
        **{f"held-out χ², after over before, fifth {at}": x for at, x in enumerate(ratios, 1)},
        _HELD_OUT: np.exp(np.log(ratios).mean()),
        "least share of frames that count": shares.min(),
    }


def measured_curves(setting: Setting) -> Figures:
    """Every curve in a data folder's disorder/saxs, and the geometric means over them."""
    table = {}
    for path in setting.each(sorted(Path(setting.input).glob("disorder/saxs/*.dat"))):
        ensemble = _generate(setting, path)
        curve = open_curve(path, ensemble, None, None, HYDRATION)
        table[path.stem] = _compare_calculators(ensemble, curve) | _hold_out(ensemble, curve)
    rows = list(table.values())
    return {
        **{f"{name}: {key}": float(row[key]) for name, row in table.items() for key in row},
        **{
            f"Geometric mean: {key}": float(np.exp(np.log([row[key] for row in rows]).mean()))
            for key in rows[0]
        },
        "Curves": len(rows),
        "Curves whose held-out χ² fell": sum(int(row[_HELD_OUT] < 1) for row in rows),
    }
