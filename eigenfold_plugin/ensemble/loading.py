"""Ensembles made from others: read from a run folder, or joined end to end."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin.ensemble.ensemble import Ensemble, superpose_frames


def load(folder: str | os.PathLike[str]) -> Ensemble:
    """Read a run folder that this release or an earlier one wrote.

    Parameters
    ----------
    folder : path
        From `Ensemble.write` or `eigenfold sample`. Nothing in it is changed.

    Returns
    -------
    Ensemble
        With its weights, scores, confidence and record. Positions are within 0.001 Å.

    Raises
    ------
    InputError
        The folder holds no finished run, a damaged one, or one of a newer release.

    Examples
    --------
    >>> ef.generate("examples/ubiquitin.pdb", 3, seed=7).write("three")
    >>> ef.load("three").provenance["seed"]
    7
    """
    from eigenfold_plugin.ensemble.run_folder import read_run

    run = read_run(Path(folder).expanduser())
    record, arrays = dict(run.record), dict(run.arrays)
    try:
        scores = arrays.pop("scores").reshape(len(run.positions)) if "scores" in arrays else None
        return Ensemble(
            topology=run.topology,
            positions=run.positions,
            kind=record.pop("kind"),
            description=record.pop("description", ""),
            ranker=None if scores is None else scores.copy,
            confidence=run.confidence,
            notices=tuple(record.pop("notices")),
            provenance=record,
            **arrays,  # type: ignore[arg-type]
        )
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder} holds a damaged run: {error}") from error


def _is_same_molecule(first: Ensemble, second: Ensemble) -> bool:
    def identity(ensemble: Ensemble) -> tuple[np.ndarray, ...]:
        topology = ensemble.topology
        bonds = np.unique(np.sort(topology.bonds), axis=0)
        return topology.atoms.name, topology.tokens.name[topology.atoms.token], bonds

    return all(map(np.array_equal, identity(first), identity(second)))


def reference_atoms(ensemble: Ensemble) -> np.ndarray:
    """What an ensemble's frames are fitted to: its best structure, or else its first frame."""
    return ensemble.positions[0] if ensemble.best is None else ensemble.best


def reference_trace(ensemble: Ensemble) -> np.ndarray:
    """The trace of `reference_atoms`."""
    return reference_atoms(ensemble)[ensemble.topology.tokens.centre]


def concatenate(ensembles: Iterable[Ensemble]) -> Ensemble:
    """Join ensembles of one molecule, such as runs from different structures or generators.

    Parameters
    ----------
    ensembles : iterable of Ensemble
        They must have the same residues, atoms and bonds.

    Returns
    -------
    Ensemble
        All their frames in order, superposed as the first one's are. Each part weighs as much as
        its share of the frames. Labels, `best`, `confidence` and the seed are the first one's, and
        `kind` is "mixed" if theirs differ. Scores are kept if all are of one input and kind.

    Examples
    --------
    >>> cold, warm = (ef.generate("examples/ubiquitin.pdb", 4, temperature=t) for t in (200, 400))
    >>> len(ef.concatenate([cold, warm]))
    8
    """
    parts = list(ensembles)
    if not parts or not all(isinstance(each, Ensemble) for each in parts):
        raise InputError("expected a list of one or more ensembles to concatenate")
    first, start = parts[0], 0
    for place, each in enumerate(parts[1:], 2):
        if not _is_same_molecule(first, each):
            raise InputError(
                f"ensemble {place} ({each.topology.size}) has other residues, atoms or bonds than "
                f"the first ({first.topology.size})"
            )
    positions = np.concatenate([each.positions for each in parts])
    for each in parts:
        own = positions[start : (start := start + len(each))]
        if not np.array_equal(reference_trace(each), reference_trace(first)):
            superpose_frames(own, first, reference_trace(first))
    is_uniform = len({(each.kind, each.description) for each in parts}) == 1
    digests = {each.provenance.get("input", {}).get("digest") for each in parts}
    has_scores = is_uniform and len(digests) == 1 and all(each.ranker for each in parts)
    history = {"edited": True, "parts": [each.provenance for each in parts]}
    return dataclasses.replace(
        first,
        positions=positions,
        kind=first.kind if is_uniform else "mixed",
        description=first.description * is_uniform,
        frame_weights=np.concatenate([each.frame_weights * len(each) for each in parts]),
        ranker=np.concatenate([each.scores for each in parts]).copy if has_scores else None,
        notices=tuple(dict.fromkeys(notice for each in parts for notice in each.notices)),
        provenance={**first.provenance, **history},
        inputs=tuple(dict.fromkeys(path for each in parts for path in each.inputs)),
    )
