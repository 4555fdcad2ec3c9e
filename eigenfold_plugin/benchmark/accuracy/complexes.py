"""Dimers folded from sequence, and whole systems sampled from a structure."""

from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from eigenfold_plugin.benchmark.setting import Figures, Setting
from eigenfold_plugin.ensemble.ensemble import Ensemble
from eigenfold_plugin.io import structures, text
from eigenfold_plugin.modes.normal_modes import normal_modes
from eigenfold_plugin.molecule import geometry, quality, similarity
from eigenfold_plugin.molecule.contacts import TOUCHING
from eigenfold_plugin.molecule.residues import CB, OXT
from eigenfold_plugin.molecule.topology import Molecule, Topology
from eigenfold_plugin.prepare import sources
from eigenfold_plugin.prepare.structure_input import ReadOptions, contents_of
from eigenfold_plugin.seeds.checks import turned_centres
from eigenfold_plugin.training.chains import read_chains

_ACCEPTABLE, _LONGEST_PEPTIDE = 0.23, 29
_PAIRED, _STILL_PAIRED, _N_FRAMES = 3.2, 3.6, 100
_SMALLEST_LIGAND, _SITE = 6, 6.0
_LIGAND_MOTION = "ligands' motion over their sites', by B-factors", "the same in frames"


def _contacts(slots: np.ndarray, first: int, cutoff: float) -> set[tuple[int, ...]]:
    """The pairs of residues, one from each chain, that have atoms within `cutoff`."""
    residue, slot = np.isfinite(slots[..., 0]).nonzero()
    pairs = residue[KDTree(slots[residue, slot]).query_pairs(cutoff, output_type="ndarray")]
    return set(map(tuple, pairs[(pairs[:, 0] < first) & (pairs[:, 1] >= first)].tolist()))


def dockq(model: np.ndarray, native: np.ndarray, first: int) -> float:
    """DockQ (Basu and Wallner, 2016) of a dimer's slots, whose `first` residues are one chain."""
    model = np.where(np.isnan(native), np.nan, model)
    true, kept = (_contacts(each, first, 5.0) for each in (native, model))
    rows, is_known = np.arange(len(native)), np.isfinite(native[:, :CB, 0])

    def rmsd(fitted: np.ndarray, scored: np.ndarray) -> float:
        fit, score = (is_known & each[:, None] for each in (fitted, scored))
        rotation, shift = geometry.fit(model[:, :CB][fit], native[:, :CB][fit])
        errors = geometry.distance(model[:, :CB][score] @ rotation + shift, native[:, :CB][score])
        return float(np.sqrt((errors**2).mean()))

    at_interface = np.isin(rows, list(_contacts(native, first, 10.0)))
    is_receptor = (rows < first) == (2 * first > len(native))
    errors = rmsd(at_interface, at_interface) / 1.5, rmsd(is_receptor, ~is_receptor) / 8.5
    return (len(true & kept) / max(len(true), 1) + sum(1 / (1 + each**2) for each in errors)) / 3


def dimers(setting: Setting) -> Figures:
    """The top-ranked of five folds of each held-out dimer. A homodimer's chains may swap."""
    rows = []
    for chain in setting.each(setting.held_out(read_chains(Path(setting.input), ["dimer"]))):
        fold, first = setting.top_fold(chain.target()), len(chain.parts[0])
        slots = fold.topology.to_slots(fold.positions[0])[:, :OXT]
        swaps = range(1 + (chain.parts[0] == chain.parts[1]))
        assert fold.confidence is not None
        rows.append(
            (
                max(dockq(np.roll(slots, first * k, 0), chain.positions, first) for k in swaps),
                fold.confidence.iptm,
                bool(_contacts(slots, first, TOUCHING)),
                not _contacts(slots, first, quality.OVERLAP),
                min(map(len, chain.parts)) <= _LONGEST_PEPTIDE,
            )
        )
    score, iptm, touch, are_clear, has_peptide = np.array(rows, float).T
    figures = {
        "Chains touch (%)": 100 * float(touch.mean()),
        "Chains have no overlap (%)": 100 * float(are_clear.mean()),
    }
    kinds = {
        "All": has_peptide >= 0,
        "Two proteins": has_peptide == 0,
        "Peptides": has_peptide == 1,
    }
    for name, chosen in ((name, chosen) for name, chosen in kinds.items() if chosen.any()):
        figures |= {
            f"{name}: dimers": int(chosen.sum()),
            f"{name}: DockQ, mean": float(score[chosen].mean()),
            f"{name}: DockQ of 0.23 or more (%)": 100
            * float((score[chosen] >= _ACCEPTABLE).mean()),
            f"{name}: r of ipTM with DockQ": similarity.correlation(iptm[chosen], score[chosen]),
        }
    return figures


def _base_pairs(topology: Topology, positions: np.ndarray) -> np.ndarray:
    """Each purine's N1 with the pyrimidine's N3 that it bonds to, (m, 2)."""
    token, names = topology.atoms.token, topology.atoms.name
    is_purine = np.isin(topology.tokens.name[token], ("A", "G", "DA", "DG"))
    is_base = topology.tokens.kind[token] == "nucleotide"
    atoms = np.flatnonzero(is_base & (names == np.where(is_purine, "N1", "N3")))
    pairs = atoms[KDTree(positions[atoms]).query_pairs(_PAIRED, output_type="ndarray")]
    return pairs[is_purine[pairs].sum(1) == 1]


def _hetero_groups(molecule: Molecule, ensemble: Ensemble) -> Figures:
    """The worst ligand's shares of frames, and the base pairs', against the input as given."""
    topology, frames, figures = ensemble.topology, ensemble.positions, Figures()
    given, residue = np.full(frames.shape[1:], np.nan), topology.atoms.residue
    given[~topology.is_protein_atom] = molecule.coordinates()[~molecule.topology.is_protein_atom]
    is_ligand = topology.tokens.kind[topology.atoms.token] == "ligand"
    if is_ligand.any():
        bonds = topology.bonds[is_ligand[topology.bonds].all(1)]
        ligands, faults, bound = np.unique(residue[is_ligand]), [], []
        for frame in frames:
            touching = residue[KDTree(frame).query_pairs(TOUCHING, output_type="ndarray")]
            in_contact = np.isin(ligands, touching[touching[:, 0] != touching[:, 1]])
            bound.append(in_contact & ~np.isin(ligands, residue[quality.overlaps(topology, frame)]))
            change = geometry.distance(*frame[bonds.T]) - geometry.distance(*given[bonds.T])
            with np.errstate(invalid="ignore"):
                turned = is_ligand[turned_centres(topology, given, frame)]
            faults.append((np.abs(change).max(initial=0), turned.sum()))
        figures["the worst ligand is in contact and free of overlap (%)"] = (
            100 * np.mean(bound, 0).min()
        )
        figures["largest change of a ligand's bond (Å)"] = np.max(faults, 0)[0]
        figures["inverted centres of ligands"] = np.sum(faults, 0)[1]
    if len(pairs := _base_pairs(topology, np.nan_to_num(given))):
        is_paired = (
            geometry.distance(frames[:, pairs[:, 0]], frames[:, pairs[:, 1]]) < _STILL_PAIRED
        )
        figures[f"the worst of {len(pairs)} base pairs is paired (%)"] = (
            100 * is_paired.mean(0).min()
        )
    return figures


def _ligand_motion(path: Path, setting: Setting) -> list[float]:
    """The ligands' mean square motion over their sites' backbone: by B-factors, and in frames."""
    molecule = sources.read(path, loops=False)
    topology, given = molecule.topology, np.nan_to_num(molecule.coordinates(), nan=1e6)
    residue, records = topology.atoms.residue, contents_of(path, ReadOptions())[1].records
    b_factors = np.append([each.b_factor for each in records], np.nan)[molecule.origin]
    is_large = np.bincount(residue) >= _SMALLEST_LIGAND
    ligands = np.flatnonzero((topology.residues.kind == "ligand") & is_large)
    if not len(ligands) or molecule.plddt is not None or not np.nanstd(b_factors):
        return []
    squares = np.stack([b_factors, setting.generate(molecule, _N_FRAMES).positions.var(0).sum(1)])
    is_backbone = topology.is_protein_atom & (topology.slot >= 0) & (topology.slot <= CB)
    ratios = []
    for own in (residue == each for each in ligands):
        if (site := is_backbone & (KDTree(given[own]).query(given)[0] < _SITE)).any():
            ratios.append(np.nanmean(squares[:, own], 1) / np.nanmean(squares[:, site], 1))
    return np.mean(ratios, 0).tolist() if ratios else []


def systems(setting: Setting) -> Figures:
    """100 frames and 20 modes of every structure file in a folder, at any depth."""
    files, figures = sorted(Path(setting.input).rglob("[!.]*")), Figures()
    for path in setting.each([each for each in files if text.suffix(each) in structures.READERS]):
        molecule = sources.read(path)
        found = {"zero modes": normal_modes(molecule).n_zero or 0}
        own = found | _hetero_groups(molecule, setting.generate(molecule, _N_FRAMES))
        own |= zip(_LIGAND_MOTION, _ligand_motion(path, setting), strict=False)
        figures |= {f"{text.stem(path)}: {key}": float(value) for key, value in own.items()}
    return figures
