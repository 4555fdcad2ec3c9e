"""Every job at every size, through the API and the command line, beside the fastest peer."""

import json
import math
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from eigenfold_plugin._runtime.errors import EigenfoldError, InputError
from eigenfold_plugin.benchmark.setting import Setting, has_peer
from eigenfold_plugin.benchmark.timing import contenders
from eigenfold_plugin.benchmark.timing.jobs import JOBS, TimedJob, write_inputs
from eigenfold_plugin.benchmark.timing.sizes import resized
from eigenfold_plugin.io import structures, text
from eigenfold_plugin.molecule.topology import Molecule
from eigenfold_plugin.prepare import sources

_SMALL, _LARGE = 60, (1000, 5000)
_PATIENCE, _HOPELESS = 60.0, 3.0
_QUICK, _N_REPEATS = 1.0, 2
HEADER: tuple[str, ...] = (
    "Job", "Residues", "API (s)", "API (GB)", "API: speed over", "Peer",
    "Command (s)", "Command (GB)", "Command: speed over", "Peer",
)  # fmt: skip


class Timing(NamedTuple):
    """Seconds for the job alone and for the whole process, and the peak memory in GB."""

    job: float
    process: float
    memory: float


def _once(folder: Path, arguments: Sequence[str], patience: float | None) -> Timing:
    command, start = [sys.executable, "-P", contenders.__file__, *arguments], time.time()
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=patience)
    except subprocess.TimeoutExpired as error:
        return Timing(error.timeout, error.timeout, math.nan)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise EigenfoldError(f"timing {' '.join(arguments)} failed: {cause}")
    ready, seconds, memory = json.loads(done.stdout.splitlines()[-1])
    return Timing(seconds, (ready + seconds if seconds else time.time()) - start, memory)


def in_fresh_process(folder: Path, *arguments: str, patience: float | None = None) -> Timing:
    """Time a contender. One that outlasts `patience` counts as taking just that, with no memory.

    A quick one is timed several times, since starting a process is noisy.
    """
    timings = [_once(folder, arguments, patience)]
    if timings[0].process < _QUICK:
        timings += [_once(folder, arguments, patience) for _ in range(_N_REPEATS)]
    return Timing(*map(min, zip(*timings, strict=True)))


def _is_installed(peer: str) -> bool:
    if peer == "TMscore" and not shutil.which(peer):
        warnings.warn("TMscore is not installed, so it is not compared", stacklevel=2)
        return False
    return peer in ("paper", "TMscore") or has_peer(peer)


def _against(ours: Timing, theirs: dict[str, Timing], kind: str) -> tuple[float, float, float, str]:
    seconds = getattr(ours, kind)
    if not theirs or math.isnan(seconds):
        return seconds, ours.memory, math.nan, ""
    name, best = min(theirs.items(), key=lambda each: getattr(each[1], kind))
    return (
        seconds,
        ours.memory,
        getattr(best, kind) / seconds,
        name + ", cut short" * math.isnan(best.memory),
    )


def _time_job(name: str, job: TimedJob, folder: Path, peers: list[str], device: str) -> tuple:
    """A row's figures. A peer that fails, or is slow and behind another, leaves `peers`."""
    task, line = (".", name, device), Timing(math.nan, math.nan, math.nan)
    api = in_fresh_process(folder, "ours", *task)
    if job.command:
        line = in_fresh_process(folder, "command", *job.command.format(device=device).split())
    patience = max(_PATIENCE, 3 * api.process, 3 * line.process)
    theirs = dict[str, Timing]()
    for peer in peers:
        try:
            theirs[peer] = in_fresh_process(folder, peer.lower(), *task, patience=patience)
        except EigenfoldError as error:
            warnings.warn(f"{peer} is not compared, as {error}", stacklevel=2)
    least = min((each.job for each in theirs.values()), default=0)
    peers[:] = [peer for peer in theirs if theirs[peer].job <= max(least, _HOPELESS)]
    return *_against(api, theirs, "job"), *_against(line, theirs, "process")


def _molecules(setting: Setting) -> Iterator[Molecule]:
    """A folder's structures as they are, or one protein at four sizes. The smallest come first."""
    if (folder := Path(setting.input)).is_dir():
        paths = (each for each in folder.iterdir() if text.suffix(each) in structures.SUFFIXES)
        found = sorted(map(sources.read, paths), key=lambda each: len(each.protein.trace))
        return setting.each(found)
    protein = sources.read(setting.input).protein
    sizes = sorted({_SMALL, len(protein.trace), *_LARGE})
    return (resized(protein, size) for size in setting.each(sizes))


def _rows(setting: Setting) -> Iterator[tuple]:
    if unknown := [name for name in setting.jobs if name not in JOBS]:
        raise InputError(f"no job is named {unknown[0]!r} (there are: {', '.join(JOBS)})")
    jobs = {name: JOBS[name] for name in setting.jobs or JOBS}
    peers = {name: list(filter(_is_installed, job.peers)) for name, job in jobs.items()}
    for molecule in _molecules(setting):
        if not (suited := {name: job for name, job in jobs.items() if job.suits(molecule)}):
            continue
        with tempfile.TemporaryDirectory() as path:
            with warnings.catch_warnings(action="ignore"):
                write_inputs(molecule, folder := Path(path), setting, suited)
            for name, job in suited.items():
                try:
                    figures = _time_job(name, job, folder, peers[name], setting.device)
                except EigenfoldError as error:  # The other rows may have taken an hour.
                    warnings.warn(f"{molecule.name}: {error}", stacklevel=2)
                else:
                    yield job.title, len(molecule.protein.trace), *figures


def table(setting: Setting) -> list[tuple]:
    """Rows under `HEADER`, for each structure in a folder.

    One file stands for its protein's first 60 residues, the whole, and packed copies of it.
    """
    titles = [job.title for job in JOBS.values()]
    return sorted(_rows(setting), key=lambda row: titles.index(row[0]))
