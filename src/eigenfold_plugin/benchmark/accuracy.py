"""Agreement with MD and with experimental structures, always on finished frames."""

import csv
from pathlib import Path

import numpy as np

from eigenfold_plugin import metrics, sources
from eigenfold_plugin.benchmark.setting import Figures, Setting
from eigenfold_plugin.io.text import read_text
from eigenfold_plugin.molecule import quality
from eigenfold_plugin.molecule.alignment import trace_on_sequence
from eigenfold_plugin.molecule.sequence import from_sequence
from eigenfold_plugin.training.chains import read_atlas

_N_FRAMES, _N_FOLDS, _N_AUDITED = 250, 5, 20


def _worst(audits: list[quality.Quality]) -> Figures:
    return {
        f"Worst target: {key}": max(vars(each)[key] for each in audits) for key in vars(audits[0])
    }


def flexibility(setting: Setting) -> Figures:
    """CA RMSF of 250 frames against that of ATLAS's simulations."""
    chains = [chain for chain in read_atlas(Path(setting.input)) if chain.split == setting.split]
    profiles, audits = [], []
    for chain in setting.each(chains):
        molecule = chain.molecule()
        ensemble = setting.generate(molecule, _N_FRAMES)
        profiles.append(np.stack([ensemble.rmsf, chain.rmsf_of(molecule)]))
        audits.append(quality.assess(ensemble.topology, ensemble.positions[:_N_AUDITED]))
    correlations = [np.corrcoef(pair)[0, 1] for pair in profiles]
    ours, md = np.concatenate(profiles, 1)
    return {
        "Chains": len(profiles),
        "RMSF r, median": float(np.median(correlations)),
        "RMSF r, mean": float(np.mean(correlations)),
        "RMSF r, pooled": float(np.corrcoef(ours, md)[0, 1]),
        "RMSF error, median (Å)": float(np.median(np.abs(ours - md))),
        "RMSF over MD's, median": float(np.median(ours / md)),
        **_worst(audits),
    }


def _folding_targets(setting: Setting) -> list[tuple[str, np.ndarray]]:
    """Sequences with their true traces: CAMEO's if it is there and the split is test."""
    cameo = Path(setting.input) / "cameo"
    if setting.split != "test" or not cameo.is_dir():
        return [(chain.sequence, chain.trace) for chain in setting.held_out_chains()]
    targets = []
    for row in csv.DictReader(read_text(cameo / "targets.csv").splitlines()):
        reference = sources.read(cameo / "references" / f"{row['name']}.pdb.gz")
        targets.append((row["sequence"], trace_on_sequence(reference, row["sequence"])))
    return targets


def folding(setting: Setting) -> Figures:
    """The top-ranked of five folds, without thermal motion."""
    rows, audits = [], []
    for sequence, truth in setting.each(_folding_targets(setting)):
        ensemble = setting.generate(from_sequence(sequence), _N_FOLDS, temperature=0).ranked()
        scores = [metrics.tm_score(trace, truth) for trace in ensemble.traces]
        others = (metric(ensemble.traces[0], truth) for metric in (metrics.lddt, metrics.gdt_ts))
        rows.append((scores[0], np.mean(scores), *others))
        audits.append(quality.assess(ensemble.topology, ensemble.positions))
    top, average, lddt, gdt = np.array(rows).T
    return {
        "Targets": len(rows),
        "TM-score, mean": float(top.mean()),
        "TM-score, median": float(np.median(top)),
        "TM-score of an unranked sample, mean": float(average.mean()),
        "lDDT-CA, mean": float(lddt.mean()),
        "GDT-TS, mean": float(gdt.mean()),
        **_worst(audits),
    }
