"""The run folder. docs/formats.md describes each file."""

import os
import zipfile
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin.ensemble import confidence_files
from eigenfold_plugin.ensemble.migrations import upgrade_run
from eigenfold_plugin.ensemble.result_folder import staged
from eigenfold_plugin.ensemble.stored_topology import topology_arrays, topology_from_arrays
from eigenfold_plugin.io.adapters.xtc import read_xtc, write_xtc
from eigenfold_plugin.io.tables import json_text
from eigenfold_plugin.io.text import read_json
from eigenfold_plugin.io.writing import fits_pdb, structure_text
from eigenfold_plugin.molecule.confidence import Confidence, b_factors
from eigenfold_plugin.molecule.topology import Topology

FORMAT_VERSION = 4
RECORD, TABLES, FRAMES = "run.json", "tables.npz", "ensemble.xtc"
FILES = (RECORD, TABLES, FRAMES)
"""The record, and the files that every run has."""

_ARRAYS = ("best", "scores", "frame_weights", "disorder", "domains", "fitted")


class StoredRun(NamedTuple):
    """What a run folder holds. `arrays` has "best", and any others of an Ensemble's, by name."""

    topology: Topology
    positions: np.ndarray
    arrays: Mapping[str, np.ndarray]
    confidence: Confidence | None
    record: Mapping[str, Any]


def write_run(
    folder: str | os.PathLike[str],
    run: StoredRun,
    extra_files: Mapping[str, str],
    *,
    overwrite: bool,
    inputs: Collection[Path],
) -> None:
    """Write all of a run's files and some `extra_files` of text by name, or none."""
    topology, confidence, best = run.topology, run.confidence, run.arrays["best"]
    arrays = {**topology_arrays(topology), **run.arrays}
    as_pdb = fits_pdb(topology, np.stack([run.positions[0], best]))
    texts = dict(extra_files)
    for stem, frame in (("topology", run.positions[0]), ("best", best)):
        texts[f"{stem}.{'pdb' if as_pdb else 'cif'}"] = structure_text(
            topology, frame[None], b_factors(confidence, topology), as_pdb=as_pdb
        )
    texts[RECORD] = json_text(
        {"format_version": FORMAT_VERSION, "n_frames": len(run.positions), **run.record}
    )
    with staged(folder, RECORD, overwrite=overwrite, inputs=inputs) as stage:
        write_xtc(stage / FRAMES, run.positions)
        if confidence:
            arrays |= confidence_files.confidence_arrays(confidence)
            texts["pae.json"] = confidence_files.pae_json(confidence)
            figure = confidence_files.plot_confidence(confidence, topology)
            figure.savefig(stage / "confidence.png", dpi=130)
        np.savez_compressed(stage / TABLES, allow_pickle=False, **arrays)
        for name, text in texts.items():
            (stage / name).write_text(text, "utf-8", "replace")


def read_run(folder: Path) -> StoredRun:
    """Read a finished run. Nothing in the folder is changed."""
    if not (folder / RECORD).is_file():
        raise InputError(f"{folder} has no {RECORD}, so it is not a finished run")
    try:
        record = dict(read_json(folder / RECORD))
        if (version := record.pop("format_version")) <= FORMAT_VERSION:
            with np.load(folder / TABLES, allow_pickle=False) as archive:
                arrays = dict(archive)
            frames = read_xtc(folder / FRAMES, count := record.pop("n_frames"))
            if len(frames) < count:
                raise EOFError("frames are missing")
            if frames.shape[1] != len(arrays["best"]):
                raise ValueError("its frames are of another molecule")
            arrays, frames = upgrade_run(version, arrays, frames)
            topology = topology_from_arrays(arrays)
            record.pop("files", None)
            return StoredRun(
                topology,
                frames,
                {key: arrays[key] for key in _ARRAYS if key in arrays},
                confidence_files.confidence_from_arrays(arrays, topology),
                record,
            )
    except (
        OSError, EOFError, ValueError, LookupError, TypeError, RuntimeError,
        zipfile.BadZipFile, zlib.error,
    ) as error:  # fmt: skip
        raise InputError(f"{folder} holds a damaged run: {error}") from error
    raise InputError(f"{folder} was written by a newer eigenfold-plugin; upgrade it")
