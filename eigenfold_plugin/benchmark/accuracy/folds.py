"""The tables of the EigenFold paper (Jing et al., 2023): accuracy, confidence and two states."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from eigenfold_plugin.benchmark.setting import N_FOLDS, Figures, Setting, worst_faults
from eigenfold_plugin.folding.limits import MAX_RESIDUES
from eigenfold_plugin.io.text import read_rows
from eigenfold_plugin.molecule import quality, similarity
from eigenfold_plugin.molecule.alignment import trace_on_sequence
from eigenfold_plugin.molecule.sequence import from_sequence
from eigenfold_plugin.molecule.similarity import correlation
from eigenfold_plugin.molecule.topology import Molecule
from eigenfold_plugin.prepare import sources
from eigenfold_plugin.training.chains import chain_of
from eigenfold_plugin.training.tasks.chemistry_task import true_cis, true_disulfides

_N_TWO_STATE_FRAMES = 10
_GLOBAL = {
    "TM-score": similarity.tm_score,
    "GDT-TS": similarity.gdt_ts,
    "lDDT": similarity.lddt,
    "RMSD": similarity.rmsd,
}
_LOCAL = {
    "lDDT per residue": similarity.lddt_by_residue,
    "position per residue": similarity.displacements,
    "distance per pair": similarity.distance_errors,
}
_TWO_STATE_SETS = {"Apo/holo": "apo_holo", "Fold switch": "fold_switch"}

PUBLISHED = {
    "TM-score, mean": 0.75,
    "TM-score, median": 0.84,
    "GDT-TS, mean": 0.71,
    "GDT-TS, median": 0.79,
    "lDDT, mean": 0.78,
    "lDDT, median": 0.85,
    "RMSD, mean": 7.37,
    "RMSD, median": 3.50,
    "r of spread with truth: TM-score": 0.88,
    "r of spread with truth: GDT-TS": 0.90,
    "r of spread with truth: lDDT": 0.86,
    "r of spread with truth: RMSD": 0.85,
    "r of spread with truth: lDDT per residue": 0.88,
    "r of spread with truth: position per residue": 0.80,
    "r of spread with truth: distance per pair": 0.75,
    "Apo/holo: r of TM spread with the states' TM": 0.12,
    "Apo/holo: flexibility r, pooled": 0.13,
    "Apo/holo: flexibility r, mean per target": 0.41,
    "Fold switch: r of TM spread with the states' TM": 0.36,
    "Fold switch: flexibility r, pooled": 0.23,
    "Fold switch: flexibility r, mean per target": 0.28,
}
"""The paper's figures, on its whole sets."""


def _trace(folder: Path, name: str, sequence: str) -> np.ndarray:
    molecule = sources.read(folder / f"{name}.pdb.gz").protein
    return trace_on_sequence(
        molecule.topology, molecule.trace, sequence, f"{name} and its sequence"
    )


def folding_targets(setting: Setting) -> list[tuple[str, np.ndarray]]:
    """Sequences with their true traces: CAMEO's if it is there and the split is test."""
    cameo = Path(setting.input) / "cameo"
    if setting.split != "test" or not cameo.is_dir():
        return [(chain.sequence, chain.trace) for chain in setting.held_out()]
    return [
        (row["sequence"], _trace(cameo / "references", row["name"], row["sequence"]))
        for row in read_rows(cameo / "targets.csv")
    ]


def folding(setting: Setting) -> Figures:
    """The top-ranked of five folds without thermal motion, and how well its error is predicted."""
    top: dict[str, list[float]] = defaultdict(list)
    pairs: dict[str, list[np.ndarray]] = defaultdict(list)
    unranked: dict[str, list[float]] = defaultdict(list)
    audits = []

    def note(name: str, predicted: ArrayLike, true: ArrayLike) -> None:
        pairs[name].append(np.stack([np.ravel(predicted), np.ravel(true)]))

    for sequence, truth in setting.each(folding_targets(setting)):
        ensemble = setting.top_fold(from_sequence(sequence))
        # Samples are compared with each other only on the residues that the truth has.
        known = np.isfinite(truth[:, 0])
        traces, truth = ensemble.traces[:, known], truth[known]
        for name, metric in (_GLOBAL | _LOCAL).items():
            values = np.array([metric(trace, truth) for trace in traces])
            note(
                f"r of spread with truth: {name}", similarity.spread(traces, metric), values.mean(0)
            )
            if name in _GLOBAL:
                top[name].append(values[0])
                unranked[name].append(values.mean())
        if confidence := ensemble.confidence:
            lddt, errors = (
                similarity.lddt_by_residue(traces[0], truth),
                similarity.distance_errors(traces[0], truth),
            )
            note("r of pLDDT with lDDT, per residue", confidence.plddt[known], lddt)
            note(
                "r of pLDDT with lDDT, per target", confidence.plddt[known].mean(), np.nanmean(lddt)
            )
            note("r of pTM with the TM-score", confidence.ptm, top["TM-score"][-1])
            if confidence.pde is not None:
                note("r of PDE with the distance error", confidence.pde[known][:, known], errors)
        audits.append(quality.assess(ensemble.topology, ensemble.positions))

    figures: Figures = {"Targets": len(audits)}
    for name, scores in top.items():
        figures |= {
            f"{name}, mean": float(np.mean(scores)),
            f"{name}, median": float(np.median(scores)),
        }
    for name in ("TM-score", "lDDT"):
        gain = np.subtract(top[name], unranked[name])
        figures |= {
            f"{name} of any one sample, mean": float(np.mean(unranked[name])),
            f"{name}, standard error of the gain by ranking": float(gain.std() / len(gain) ** 0.5),
        }
    figures |= {name: correlation(*np.concatenate(parts, 1)) for name, parts in pairs.items()}
    return figures | worst_faults(audits)


def linkage(setting: Setting) -> Figures:
    """The disulfides and cis prolines of the folds of held-out chains, against the deposited."""
    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
    chains = [chain for chain in setting.held_out() if chain.has_side_chains]
    for chain in setting.each([each for each in chains if len(each.trace) <= MAX_RESIDUES]):
        ensemble = setting.generate(chain.target(), 1, temperature=0)
        built = chain_of(
            Molecule(name=chain.name, topology=ensemble.topology, positions=ensemble.best), ""
        )
        is_low = ensemble.confidence is None or ensemble.confidence.is_low
        for title, find in (("Disulfides", true_disulfides), ("Cis prolines", true_cis)):
            (known, true), (rows, ours) = find(chain), find(built)
            ours = ours[np.ix_(*[np.searchsorted(rows, known)] * ours.ndim)]
            for subset in ("all", "pLDDT of 70 or more")[: 1 if is_low else 2]:
                counts[f"{title}, {subset}"] += (
                    np.array([true.sum(), ours.sum(), (true & ours).sum()]) / true.ndim
                )
    figures: Figures = {}
    for title, (n_true, n_ours, n_right) in counts.items():
        figures |= {
            f"{title}: true": n_true,
            f"{title}: recall": n_right / n_true if n_true else np.nan,
            f"{title}: precision": n_right / n_ours if n_ours else np.nan,
        }
    return figures


def two_states(setting: Setting) -> Figures:
    """Whether ten frames at 300 K move where two experimental states differ. TM_ens takes five."""
    figures: Figures = {}
    for title, name in _TWO_STATE_SETS.items():
        folder, rows, profiles = Path(setting.input) / name, [], []
        for pair in setting.each(read_rows(folder / "pairs.csv")):
            sequence = pair["sequence"]
            states = np.stack(
                [_trace(folder / "references", pair[key], sequence) for key in ("name", "other")]
            )
            traces = setting.generate(from_sequence(sequence), _N_TWO_STATE_FRAMES).traces
            nearest = [
                max(similarity.tm_score(trace, state) for trace in traces[:N_FOLDS])
                for state in states
            ]
            shared = np.isfinite(states[..., 0]).all(0)
            traces, states = traces[:, shared], states[:, shared]
            rows.append(
                (
                    np.mean(nearest),
                    similarity.spread(traces[:N_FOLDS], similarity.tm_score),
                    similarity.tm_score(*states),
                )
            )
            profiles.append(
                np.stack(
                    [
                        similarity.spread(traces, similarity.displacements),
                        similarity.displacements(*states),
                    ]
                )
            )
        ensemble_tm, spread, between = np.array(rows).T
        figures |= {
            f"{title}: pairs": len(rows),
            f"{title}: TM_ens, mean": float(ensemble_tm.mean()),
            f"{title}: r of TM spread with the states' TM": correlation(spread, between),
            f"{title}: flexibility r, pooled": correlation(*np.concatenate(profiles, 1)),
            f"{title}: flexibility r, mean per target": float(
                np.mean([correlation(*each) for each in profiles])
            ),
        }
    return figures


def scores(setting: Setting) -> Figures:
    """Our metrics on the paper's own top-ranked CAMEO samples, against its published values."""
    cameo, differences = Path(setting.input) / "cameo", []
    sequences = {row["name"]: row["sequence"] for row in read_rows(cameo / "targets.csv")}
    columns = {
        "tm": similarity.tm_score,
        "gdt_ts": similarity.gdt_ts,
        "gdt_ha": similarity.gdt_ha,
        "lddt": similarity.lddt,
        "rmsd": similarity.rmsd,
    }
    for row in setting.each(read_rows(cameo / "eigenfold_top.csv")):
        name = row["name"]
        model, truth = (
            _trace(cameo / part, name, sequences[name]) for part in ("eigenfold_top", "references")
        )
        differences.append(
            [metric(model, truth) - float(row[key]) for key, metric in columns.items()]
        )
    figures: Figures = {}
    for key, values in zip(columns, np.abs(differences).T, strict=True):
        figures |= {
            f"{key}: mean difference": float(values.mean()),
            f"{key}: largest difference": float(values.max()),
        }
    return figures
