"""Other states: how near `explore` comes to them, what it must not break, and paths."""

import io
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import spearmanr

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin.benchmark.accuracy.seed_stability import heavy_atoms, run_briefly
from eigenfold_plugin.benchmark.setting import Figures, Setting, has_peer, worst_faults
from eigenfold_plugin.benchmark.timing import sizes
from eigenfold_plugin.benchmark.timing.contenders import timed
from eigenfold_plugin.ensemble.ensemble import Ensemble
from eigenfold_plugin.ensemble.loading import reference_trace
from eigenfold_plugin.generators.transitions import transition
from eigenfold_plugin.io.text import read_rows
from eigenfold_plugin.molecule import geometry, quality, similarity
from eigenfold_plugin.molecule.alignment import match_atoms
from eigenfold_plugin.molecule.topology import Molecule
from eigenfold_plugin.prepare import sources
from eigenfold_plugin.seeds.seeding import md_seeds
from eigenfold_plugin.states.stretches import CONTACT, native_contacts
from eigenfold_plugin.training.tasks.motion_judge_task import stiffest_chains
from eigenfold_plugin.training.tasks.motion_task import read_pairs

_N_FRAMES, _N_CHOSEN, _N_AUDITED = 1000, 20, 50
_N_RIGID, _N_PEER_CASES, _N_ABLATION_FRAMES, _N_SEEDS, _N_SEEDED_FRAMES = 6, 2, 100, 6, 300
_CORE_SHARE, _UNFOLDED, _N_ABLATION_RUNS = 0.9, 0.3, 5


class Case(NamedTuple):
    """A `start`, maybe an `end`, and the `ranges` of residue numbers that count; none for all."""

    start: Molecule
    end: Molecule | None
    ranges: list[tuple[int, int]]

    def list_counts(self, ensemble: Ensemble) -> np.ndarray:
        """Which of an ensemble's tokens count, (tokens,)."""
        topology = ensemble.topology
        number = topology.tokens.number
        inside = [(low <= number) & (number <= high) for low, high in self.ranges]
        return topology.is_protein & ~topology.is_built & (np.any(inside, 0) if inside else True)

    def target(self, ensemble: Ensemble) -> np.ndarray:
        """The end's CA atoms at an ensemble's tokens, (tokens, 3); NaN where they do not count."""
        assert self.end is not None
        topology = ensemble.topology
        own, theirs = match_atoms(topology, self.end.topology, self.start.name).T
        target = np.full((len(topology.atoms), 3), np.nan)
        target[own] = self.end.coordinates()[theirs]
        return np.where(self.list_counts(ensemble)[:, None], target[topology.tokens.centre], np.nan)


def read_cases(folder: Path, kind: str) -> list[Case]:
    """The cases of one kind in `folder`/states/cases.csv. Domain motions go both ways."""
    if not (table := folder / "states" / "cases.csv").exists():
        raise InputError(f"{folder} has no states/cases.csv")
    cases = []
    for row in read_rows(table):
        if row["kind"] == kind:
            paths = (table.parent / kind / f"{row['name']}_{side}.pdb.gz" for side in "ab")
            start, end = (sources.read(path) if path.exists() else None for path in paths)
            if start is None:
                raise InputError(f"{table} lists {row['name']}, whose structure is missing")
            spans = (each.split("-") for each in row["residues"].split())
            cases.append(Case(start, end, [(int(low), int(high)) for low, high in spans]))
            if kind == "domain" and end:
                cases.append(Case(end, start, []))
    return cases


def _rmsds(traces: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The RMSD of each trace from `target`, fitted and measured where that is not NaN."""
    rows = np.isfinite(target[:, 0])
    moved = geometry.superpose(traces[:, rows].astype(float), target[rows])
    return np.sqrt(((moved - target[rows]) ** 2).sum(2).mean(1))


def _touching(ensemble: Ensemble) -> tuple[np.ndarray, np.ndarray]:
    """The start's contacts (m, 2), and whether each frame keeps each, (frames, m)."""
    pairs = native_contacts(ensemble.topology, reference_trace(ensemble))
    return pairs, np.array(
        [geometry.distance(*each[pairs.T]) < CONTACT for each in ensemble.traces]
    )


def _percent(hits: list | np.ndarray) -> float:
    return 100 * float(np.mean(hits))


class _Explorations:
    """Explores cases with default options, and keeps what the guards ask of every one."""

    def __init__(self, setting: Setting) -> None:
        self._setting, self._kept, self._audits = setting, list[float](), list[quality.Quality]()

    def of(self, kind: str) -> Iterator[tuple[Case, Ensemble, Ensemble]]:
        for case in self._setting.each(read_cases(Path(self._setting.input), kind)):
            ensemble = self._setting.generate(case.start, _N_FRAMES, generator="explore")
            chosen = ensemble.representatives(_N_CHOSEN)
            self._kept.append(float(np.median(_touching(chosen)[1].mean(1))))
            self._audits.append(quality.assess(ensemble.topology, ensemble.positions[:_N_AUDITED]))
            yield case, ensemble, chosen

    def guards(self) -> Figures:
        return {
            "Contacts kept by the median representative, mean (%)": _percent(self._kept),
            "Contacts kept by the median representative, least (%)": 100 * min(self._kept),
            **worst_faults(self._audits),
        }


def _approach(case: Case, ensemble: Ensemble, chosen: Ensemble) -> tuple[float, ...]:
    """The RMSD from the end state of the start, of the best frame and of the best chosen one."""
    target, start = case.target(ensemble), reference_trace(ensemble)[None]
    return tuple(_rmsds(each, target).min() for each in (start, ensemble.traces, chosen.traces))


def _approach_figures(name: str, rows: list[tuple[float, ...]], near: float) -> Figures:
    start, best, chosen = np.transpose(rows)
    return {
        f"{name}: starts": len(rows),
        f"{name}: within {near:g} Å, best frame (%)": _percent(best < near),
        f"{name}: distance left, best frame": float(np.mean(best / start)),
        f"{name}: within {near:g} Å, best of {_N_CHOSEN} (%)": _percent(chosen < near),
        f"{name}: distance left, best of {_N_CHOSEN}": float(np.mean(chosen / start)),
    }


def _unfolding(case: Case, ensemble: Ensemble) -> tuple[bool, float]:
    """Whether the stretch unfolds alone, and how unfolding goes with each residue's contacts."""
    (pairs, is_kept), is_inside = _touching(ensemble), case.list_counts(ensemble)
    rest = ensemble.topology.is_protein & ~ensemble.topology.is_built & ~is_inside
    drift = _rmsds(ensemble.traces, np.where(rest[:, None], reference_trace(ensemble), np.nan))
    unfolds = (is_kept[:, is_inside[pairs].any(1)].mean(1) < _UNFOLDED) & (drift < 3)
    members = (pairs[:, :, None] == np.unique(pairs)).any(1).astype(np.float32)
    how_often = (is_kept @ members < _UNFOLDED * members.sum(0)).mean(0)
    return bool(unfolds.any()), float(spearmanr(how_often, members.sum(0)).statistic)


def core_rmsds(ensemble: Ensemble) -> np.ndarray:
    """Each frame's RMSD in Å, over the nine tenths of the residues that have the most contacts."""
    start, topology = reference_trace(ensemble), ensemble.topology
    holds = np.bincount(native_contacts(topology, start).ravel(), minlength=len(start))
    holds = holds[topology.window(range(-2, 3))].mean(1)
    is_core = holds >= np.quantile(holds, 1 - _CORE_SHARE)
    return _rmsds(ensemble.traces, np.where(is_core[:, None], start, np.nan))


def rigid(setting: Setting) -> Figures:
    """The representatives of the stiffest ATLAS chains of the split."""
    shares = []
    for chain in setting.each(stiffest_chains(Path(setting.input), setting.split, _N_RIGID)):
        ensemble = setting.generate(chain.molecule(), _N_FRAMES, generator="explore")
        shares.append(np.mean(core_rmsds(ensemble.representatives(_N_CHOSEN)) < 2))
    return {
        "Rigid chains": len(shares),
        "Rigid chains: representatives with the core within 2 Å, mean (%)": _percent(shares),
        "Rigid chains: representatives with the core within 2 Å, least (%)": 100 * min(shares),
    }


def paths(setting: Setting) -> Figures:
    """A path of 20 frames for each domain motion, both ways, and each pocket."""
    folder, rows = Path(setting.input), []
    for case in setting.each(read_cases(folder, "domain") + read_cases(folder, "pocket")):
        assert case.end is not None
        seconds, path = timed(partial(transition, case.start, case.end, seed=0))
        faults, first = (
            quality.assess(path.topology, each) for each in (path.positions, path.positions[:1])
        )
        is_valid = all(vars(faults)[key] <= each + 1e-9 for key, each in vars(first).items())
        steps = [
            similarity.rmsd(*pair) for pair in zip(path.traces[1:], path.traces[:-1], strict=True)
        ]
        rows.append(
            (
                path.provenance["path"]["rmsd_left"],
                is_valid,
                np.std(steps) / np.mean(steps),
                seconds,
            )
        )
    left, are_valid, unevenness, times = np.array(rows, float).T
    return {
        "Paths": len(rows),
        "Paths: end within 1 Å, with valid frames (%)": _percent((left < 1) & (are_valid > 0)),
        "Paths: RMSD left, median (Å)": float(np.median(left)),
        "Paths: RMSD left, largest (Å)": float(left.max()),
        "Paths: deviation of the steps, over their mean": float(unevenness.mean()),
        "Paths: median time (s)": float(np.median(times)),
    }


def _clustenm(ensemble: Ensemble) -> np.ndarray:
    """The CA traces of ClustENM's conformers, minimised with no MD, from an ensemble's start."""
    import prody
    from openmm import app

    from eigenfold_plugin.io.adapters.openmm import to_positions, to_topology

    prody.confProDy(verbosity="none")
    app.PDBFile.writeFile(
        to_topology(ensemble.topology),
        to_positions(np.asarray(ensemble.best)),
        stream := io.StringIO(),
    )
    peer = prody.ClustENM()
    peer.setAtoms(prody.parsePDBStream(io.StringIO(stream.getvalue())))
    peer.run(
        n_gens=3,
        n_confs=20,
        rmsd=2.0,
        maxclust=(3, 4, 5),
        sim=False,
        maxIterations=30,
        platform="CPU",
    )
    return peer.getCoordsets(selected=False)[:, peer.getAtoms().select("name CA").getIndices()]


def against_clustenm(setting: Setting) -> Figures:
    """ProDy's ClustENM on the smallest domain motions, and `explore` in no more of the time."""
    cases = [
        each for each in read_cases(Path(setting.input), "domain") if len(each.start.trace) > 100
    ]
    rows = []
    for case in setting.each(sorted(cases, key=lambda each: len(each.start.trace))[:_N_PEER_CASES]):
        start = case.start.protein
        seconds, ours = timed(partial(setting.generate, start, _N_FRAMES, generator="explore"))
        allowed, theirs = timed(partial(_clustenm, ours))
        target, made = case.target(ours), ours.traces[: max(int(_N_FRAMES * allowed / seconds), 1)]
        first = _rmsds(reference_trace(ours)[None], target)[0]
        rows.append(
            [_rmsds(each, target).min() / first for each in (made, theirs)]
            + [seconds, allowed, len(theirs)]
        )
    names = (
        "distance left",
        "ClustENM's distance left",
        "time (s)",
        "ClustENM's time (s)",
        "ClustENM's conformers",
    )
    means = np.mean(rows, 0).tolist()
    return {f"At equal time: {name}": each for name, each in zip(names, means, strict=True)}


def seeds(setting: Setting) -> Figures:
    """2 ps of MD from the representatives of the smallest protein with a domain motion."""
    start = min(
        read_cases(Path(setting.input), "domain")[::2], key=lambda each: len(each.start.trace)
    ).start
    ensemble, drifts = setting.generate(start, _N_SEEDED_FRAMES, generator="explore"), []
    parts, centres = np.asarray(ensemble.domains), ensemble.topology.tokens.centre
    members = [centres[parts == part] for part in range(parts.max() + 1)]
    for seed in md_seeds(ensemble, _N_SEEDS):
        first, last = heavy_atoms(seed, seed.state), run_briefly(seed)
        drifts.append(
            np.inf
            if last is None
            else max(similarity.rmsd(last[each], first[each]) for each in members)
        )
    return {
        "Seeds": len(drifts),
        "Seeds: ran 2 ps with each domain within 2 Å (%)": _percent(np.less(drifts, 2)),
        "Seeds: largest drift of a domain (Å)": max(drifts),
    }


def cases(setting: Setting) -> Figures:
    """Domain motions, cryptic pockets and unfolding stretches, from 1,000 frames of each."""
    runs, figures = _Explorations(setting), Figures()
    for kind, name, near in ("domain", "Domain motions", 3.0), ("pocket", "Pockets", 1.5):
        figures |= _approach_figures(name, [_approach(*each) for each in runs.of(kind)], near)
    unfolds, trends = np.transpose([_unfolding(*each[:2]) for each in runs.of("unfolding")])
    return figures | {
        "Stretches": len(unfolds),
        "Stretches: unfolded with the rest within 3 Å (%)": _percent(unfolds),
        "Spearman r of a residue's unfolding with its contacts": float(np.nanmedian(trends)),
        **runs.guards(),
    }


def states(setting: Setting) -> Figures:
    """Reach for other states, with the guards, paths, seeds, and ClustENM as the peer."""
    has_clustenm = has_peer("prody") and has_peer("pdbfixer")
    measures = [cases, rigid, paths, seeds] + [against_clustenm] * has_clustenm
    return {key: each for measure in measures for key, each in measure(setting).items()}


def states_ablation(setting: Setting) -> Figures:
    """The motion model against fixed rules, on the validation pairs that move by over 3 Å.

    Each pair's distances are means over several random seeds, as one run's luck hides the gain.
    """
    pairs = [each for each in read_pairs(Path(setting.input)) if each.split == "valid"]
    pairs = [each for each in pairs if similarity.rmsd(each.trace, each.other) > 3]
    rows = defaultdict(list)
    for pair in setting.each(
        [each for each in pairs if 100 <= np.isfinite(each.trace[:, 0]).sum() <= 400]
    ):
        case = Case(pair.molecule(), pair.reversed().molecule(), [])
        for name, spring_law in ("Motion model", None), ("Fixed rules", "learned"):
            how: dict[str, Any] = {"generator": "explore", "spring_law": spring_law}
            ensembles = (
                setting.generate(case.start, _N_ABLATION_FRAMES, seed=seed, **how)
                for seed in range(_N_ABLATION_RUNS)
            )
            runs = [_approach(case, each, each.representatives(_N_CHOSEN)) for each in ensembles]
            rows[name].append(tuple(np.mean(runs, 0)))
    figures = {
        key: each for name in rows for key, each in _approach_figures(name, rows[name], 3).items()
    }
    learned, fixed = (np.divide(*np.transpose(each)[[1, 0]]) for each in rows.values())
    return figures | {
        "Standard error of the gain, best frame": float(
            np.std(fixed - learned) / np.sqrt(len(fixed))
        )
    }


def states_speed(setting: Setting) -> Figures:
    """1,000 explored frames of a structure against thermal ones, and 100 of ten times its size."""
    protein = sources.read(setting.input).protein

    def seconds(molecule: Molecule, count: int, generator: str = "explore") -> float:
        return timed(lambda: setting.generate(molecule, count, generator=generator))[0]

    seconds(protein, 20), seconds(protein, 2, "eigenfold")  # Loads the networks and kernels.
    own, large = seconds(protein, _N_FRAMES), sizes.resized(protein, 10 * len(protein.trace))
    return {
        "Residues": len(protein.trace),
        "Time for 1,000 frames (s)": own,
        "Time over that of thermal frames": own / seconds(protein, _N_FRAMES, "eigenfold"),
        "Time for ten times the residues, as a ratio": seconds(large, 100) / seconds(protein, 100),
    }
