"""Disordered chains against experiment, and what is ordered against being melted."""

from pathlib import Path

import numpy as np
from scipy import ndimage, stats

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin.benchmark.setting import Figures, Setting, worst_faults
from eigenfold_plugin.coil.walk import find_stretches
from eigenfold_plugin.ensemble.ensemble import Ensemble
from eigenfold_plugin.generators.builtin.disorder_prediction import predict_disorder
from eigenfold_plugin.io.structures import SUFFIXES
from eigenfold_plugin.io.text import read_rows, suffix
from eigenfold_plugin.molecule import geometry, quality, residues, secondary_structure, similarity
from eigenfold_plugin.molecule.residues import CA, C, N
from eigenfold_plugin.molecule.sequence import from_sequence
from eigenfold_plugin.molecule.similarity import correlation
from eigenfold_plugin.nn.library import Library
from eigenfold_plugin.prepare import sources
from eigenfold_plugin.training.tasks.disorder_task import read_chezod

_N_FRAMES, _N_AUDITED = 100, 20
_VERY_LOW_PLDDT, _HIGH_PLDDT = 50, 70
_LONGEST_DIP, _SMALLEST_DOMAIN = 20, 30  # A confident domain may have short loops that are not.


def _rows(setting: Setting, name: str) -> list[dict[str, str]]:
    return read_rows(Path(setting.input) / "disorder" / name)


def radii_of_gyration(ensemble: Ensemble) -> np.ndarray:
    """Return each frame's radius of gyration of the CA atoms, in Å."""
    return np.sqrt(ensemble.traces[:, ensemble.topology.is_protein].var(1).sum(1))


def backbone_angles(ensemble: Ensemble) -> tuple[np.ndarray, np.ndarray]:
    """Return the tokens that have both neighbours, and their phi and psi, (2, frames, those)."""
    index, (back, own, ahead) = ensemble.topology.atom_index, ensemble.topology.runs(3).T
    path = np.column_stack([index[back, C], index[own][:, [N, CA, C]], index[ahead, N]])
    angles = [
        geometry.dihedral(ensemble.positions[:, atoms]) for atoms in (path[:, :4], path[:, 1:])
    ]
    return own, np.degrees(angles)


def _size_error(ensemble: Ensemble, measured: str) -> float:
    return float(100 * (np.sqrt((radii_of_gyration(ensemble) ** 2).mean()) / float(measured) - 1))


def _sizes(name: str, errors: list[float]) -> Figures:
    return {
        f"{name}, mean (%)": float(np.abs(errors).mean()),
        f"{name}, median (%)": float(np.median(np.abs(errors))),
        f"{name}, bias (%)": float(np.mean(errors)),
    }


def coils(setting: Setting) -> Figures:
    """Disordered proteins from their sequences: size against SAXS, backbone angles and faults."""
    errors, shares, audits = [], [], []
    for row in setting.each(_rows(setting, "coils.csv")):
        ensemble = setting.generate(from_sequence(row["sequence"]), _N_FRAMES)
        topology, radii = ensemble.topology, radii_of_gyration(ensemble)
        tokens, (phi, psi) = backbone_angles(ensemble)
        slots, is_proline = (
            topology.to_slots(ensemble.positions),
            topology.types == residues.PROLINE,
        )
        states = secondary_structure.assign_backbone(slots, is_proline=is_proline)
        errors.append(_size_error(ensemble, row["rg"]))
        audits.append(quality.assess(topology, ensemble.positions[:_N_AUDITED]))
        shares.append(
            {
                "Treated as disordered (%)": 100 * is_coil(ensemble).mean(),
                "Helix by DSSP (%)": 100 * (states == secondary_structure.HELIX).mean(),
                "In the helical basin (%)": 100 * ((phi < 0) & (psi > -100) & (psi < 50)).mean(),
                "Positive phi outside glycine (%)": 100
                * (phi[:, topology.tokens.name[tokens] != "GLY"] > 0).mean(),
                "r of successive frames' Rg": correlation(radii[1:], radii[:-1]),
            }
        )
    means = {key: float(np.mean([each[key] for each in shares])) for key in shares[0]}
    return {
        "Proteins": len(errors),
        **_sizes("Error in Rg", errors),
        **means,
        **worst_faults(audits),
    }


def is_coil(ensemble: Ensemble) -> np.ndarray:
    """Return which tokens were treated as disordered."""
    return (
        np.zeros(len(ensemble.topology.tokens), bool)
        if ensemble.domains is None
        else ensemble.domains < 0
    )


def linkers(setting: Setting) -> Figures:
    """Domains on linkers against SAXS: from the sequence, and from a structure with its domains."""
    errors: dict[str, list[float]] = {"From the sequence": [], "From the structure": []}
    figures, audits = Figures(), []
    for row in setting.each(_rows(setting, "linked.csv")):
        stem = Path(setting.input) / "disorder" / "saxs" / row["name"]
        outside = f"not resid {row['domains'].replace('-', ':')}"
        given = sources.read(f"{stem}.fasta"), sources.read(f"{stem}.pdb.gz", disordered=outside)
        for (name, own), molecule in zip(errors.items(), given, strict=True):
            ensemble = setting.generate(molecule, _N_FRAMES)
            own.append(_size_error(ensemble, row["rg"]))
            audits.append(quality.assess(ensemble.topology, ensemble.positions[:_N_AUDITED]))
            figures[f"{name}: {row['name']} (%)"] = own[-1]
    for name, own in errors.items():
        figures |= _sizes(f"{name}: error in Rg", own)
    return figures | worst_faults(audits)


def chezod(setting: Setting) -> Figures:
    """The disorder head against Z-scores of order from NMR chemical shifts."""
    from eigenfold_plugin.coil.disorder_head import DISORDERED_BELOW
    from eigenfold_plugin.folding.embedder import language_model

    models, pairs = Library(setting.weights, setting.device), []
    proteins = [each for each in read_chezod(Path(setting.input)) if each.split == setting.split]
    for protein in setting.each(proteins):
        language = language_model(models.device)(protein.sequence, lambda *_: None)
        topology = from_sequence(protein.sequence).topology
        pairs.append(np.stack([predict_disorder(language, topology, models), protein.z]))
    pooled = np.concatenate(pairs, 1)
    probability, z = pooled[:, np.isfinite(pooled[1])]
    return {
        "Proteins": len(pairs),
        "Spearman r": float(stats.spearmanr(-probability, z).statistic),
        "Residues called rightly (%)": float(
            100 * ((probability > 0.5) == (z < DISORDERED_BELOW)).mean()
        ),
    }


def low_plddt(setting: Setting) -> Figures:
    """The models in predictions/disordered: what is unsure must vary, and what is sure must not."""
    folder, figures = Path(setting.input) / "predictions" / "disordered", Figures()
    for path in setting.each(
        [each for each in sorted(folder.glob("*")) if suffix(each) in SUFFIXES]
    ):
        molecule = sources.read(path)
        if molecule.plddt is None:
            raise InputError(f"{path} has no pLDDT")
        ensemble = setting.generate(molecule, _N_FRAMES)
        tokens, (_, psi) = backbone_angles(ensemble)
        psi = psi[:, molecule.plddt[tokens] < _VERY_LOW_PLDDT]
        spread = np.subtract(
            *np.percentile(
                (psi - stats.circmean(psi, 180, -180, axis=0) + 180) % 360, [95, 5], axis=0
            )
        )
        is_sure = (molecule.plddt > _HIGH_PLDDT) & molecule.topology.is_protein
        runs = find_stretches(
            molecule.topology, ndimage.binary_closing(is_sure, np.ones(_LONGEST_DIP + 1))
        )
        domains = [
            run.tokens[is_sure[run.tokens]] for run in runs if len(run.tokens) >= _SMALLEST_DOMAIN
        ]
        deviations = [
            np.mean(
                [similarity.rmsd(trace[rows], molecule.trace[rows]) for trace in ensemble.traces]
            )
            for rows in domains
        ]
        own = {
            "psi under pLDDT 50 that span over 90° (%)": 100 * (spread > 90).mean(),
            "residues over pLDDT 70 treated as disordered (%)": 100
            * is_coil(ensemble)[is_sure].mean(),
            "mean RMSD of the least rigid confident domain (Å)": max(deviations, default=np.nan),
        }
        figures |= {f"{path.stem}: {name}": float(value) for name, value in own.items()}
    return figures
