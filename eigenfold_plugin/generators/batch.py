"""Many targets, in this process or on a Dask cluster."""

import contextlib
import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from eigenfold_plugin import __version__
from eigenfold_plugin._runtime.errors import EigenfoldError, InputError, one_line
from eigenfold_plugin._runtime.progress import Progress, silent
from eigenfold_plugin.ensemble.ensemble import Ensemble
from eigenfold_plugin.ensemble.result_folder import claimed, listed_files
from eigenfold_plugin.ensemble.run_folder import FILES, RECORD
from eigenfold_plugin.generators import sampling
from eigenfold_plugin.generators.settings import SETTING_NAMES, Settings, checked_seed
from eigenfold_plugin.io.text import read_json
from eigenfold_plugin.molecule.confidence import LOW_PLDDT
from eigenfold_plugin.molecule.topology import Molecule
from eigenfold_plugin.nn.library import Library
from eigenfold_plugin.prepare import sources
from eigenfold_plugin.prepare.structure_input import FilePath, Source

_TASKS_PER_THREAD, _LEAST_TASKS = 2, 8


class Outcome(NamedTuple):
    """What became of one target. `status` is "written", "skipped" or "failed".

    A failure has an `error`, and the others a `summary`.
    """

    name: str
    folder: Path
    status: str
    error: str = ""
    summary: str = ""


class _Task(NamedTuple):
    """One molecule to sample, and for each target that it is, whether to replace a run there."""

    molecule: Molecule
    replaces: dict[str, bool]
    claims: contextlib.ExitStack


def _has_same_job(folder: Path, molecule: Molecule, settings: Settings) -> bool:
    """Whether the record in `folder` is of this very job. With no seed asked for, any will do."""
    try:
        record = read_json(folder / RECORD)
        return (
            record["input"]["digest"] == molecule.digest
            and record["settings"] == sampling.settings_record(settings)
            and settings.seed in (None, record["seed"])
            and record["versions"]["eigenfold-plugin"] == __version__
            and Library(settings.weights).would_load(record["weights"])
            and not record.get("edited")
        )
    except (InputError, KeyError, TypeError, AttributeError):
        return False


def _is_whole(folder: Path) -> bool:
    return all((folder / name).is_file() for name in listed_files(folder / RECORD))


def _message(error: Exception, name: str) -> str:
    if isinstance(error, MemoryError):
        return f"{name}: out of memory"
    text = str(error) if isinstance(error, EigenfoldError) else one_line(error)
    return text if name in text else f"{name}: {text}"


def _attempt(molecule: Molecule, settings: Settings, progress: Progress = silent) -> Ensemble | str:
    try:
        return sampling.sample(molecule, settings, progress)
    except Exception as error:  # Whatever stops one target, a plugin's fault too, stops no other.
        return _message(error, molecule.name)


@contextlib.contextmanager
def _client(cluster: Any) -> Iterator[Any]:
    if find_spec("distributed") is None:
        raise EigenfoldError("a cluster needs Dask: install the `dask` extra")
    from distributed import Client

    if isinstance(cluster, Client):
        yield cluster
        return
    try:
        client = Client(cluster, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot reach the cluster {cluster}: {one_line(error)}") from error
    with client:
        yield client


def _on_cluster(
    client: Any, run: Callable[[Molecule], Ensemble | str], tasks: Iterator[_Task]
) -> Generator[tuple[_Task, Ensemble | str]]:
    """Results as they come. Few tasks wait at a time, so neither side's memory fills."""
    from distributed import KilledWorker, wait

    running: dict[Any, _Task] = {}
    try:
        while True:
            room = max(_TASKS_PER_THREAD * sum(client.nthreads().values()), _LEAST_TASKS)
            for task in islice(tasks, max(room - len(running), 0)):
                running[client.submit(run, task.molecule, pure=False)] = task
            if not running:
                return
            with client.as_current():
                done = wait(list(running), return_when="FIRST_COMPLETED").done
            for future in done:
                task = running.pop(future)
                try:
                    yield task, future.result()
                except KilledWorker:
                    yield task, f"{task.molecule.name}: its workers died, perhaps out of memory"
    finally:
        client.cancel(list(running))


def _distinct(
    targets: dict[str, Callable[[], Molecule]], fail: Callable[[str, Exception], None]
) -> Iterator[tuple[list[str], Molecule]]:
    """Structures one at a time; then sequences, each distinct one once with all its names."""
    by_sequence: dict[str, list[str]] = defaultdict(list)
    for name, parse in targets.items():
        try:
            molecule = parse()
        except Exception as error:
            fail(name, error)
            continue
        if molecule.positions is None:
            by_sequence[molecule.digest + str(molecule.notices)].append(name)
        else:
            yield [name], molecule
    yield from ((names, targets[names[0]]()) for names in by_sequence.values())


def run_batch(
    targets: dict[str, Callable[[], Molecule]],
    output: Path,
    settings: Settings,
    *,
    cluster: Any,
    overwrite: bool,
    progress: Progress,
) -> Iterator[Outcome]:
    """Sample each target into a folder of its name, and yield the outcomes as they come."""
    sampling.make_request(settings)
    output, ready = output.expanduser(), list[Outcome]()
    seeded = dataclasses.replace(settings, seed=checked_seed(settings.seed))
    run = functools.partial(_attempt, settings=seeded)

    def fail(name: str, error: Exception) -> None:
        ready.append(Outcome(name, output / name, "failed", _message(error, name)))

    def tasks(stack: contextlib.ExitStack) -> Iterator[_Task]:
        for names, molecule in _distinct(targets, fail):
            task = _Task(molecule, {}, stack.enter_context(contextlib.ExitStack()))
            for name, folder in ((name, output / name) for name in names):
                replace = overwrite or _has_same_job(folder, molecule, settings)
                if replace and not overwrite and _is_whole(folder):
                    ready.append(Outcome(name, folder, "skipped", summary="finished already"))
                    continue
                try:
                    task.claims.enter_context(
                        claimed(folder, FILES, overwrite=replace, inputs=molecule.inputs)
                    )
                    task.replaces[name] = replace
                except (InputError, OSError) as error:
                    fail(name, error)
            if task.replaces:
                yield task

    with contextlib.ExitStack() as stack:
        results: Iterable[tuple[_Task, Ensemble | str]]
        if cluster is None:
            results = ((task, run(task.molecule, progress=progress)) for task in tasks(stack))
        else:
            remote = _on_cluster(stack.enter_context(_client(cluster)), run, tasks(stack))
            results = stack.enter_context(contextlib.closing(remote))
        for task, result in results:
            with task.claims:
                for name, replace in task.replaces.items():
                    ready.append(_write(result, name, output / name, replace))
            while ready:
                yield ready.pop(0)
    yield from ready


def _write(result: Ensemble | str, name: str, folder: Path, overwrite: bool) -> Outcome:
    if isinstance(result, str):
        return Outcome(name, folder, "failed", result)
    try:
        result.write(folder, overwrite=overwrite)
    except (InputError, OSError, MemoryError) as error:
        return Outcome(name, folder, "failed", _message(error, name))
    summary = f"{len(result):,} frames of {result.topology.size}"
    if (confidence := result.confidence) and (plddt := result.folded_plddt) is not None:
        summary += f". Mean pLDDT: {plddt:.0f}" + ", which is low" * (plddt < LOW_PLDDT)
        summary += "" if confidence.iptm is None else f". ipTM: {confidence.iptm:.2f}"
    return Outcome(name, folder, "written", summary=summary)


def generate_all(
    source: Source,
    output: FilePath,
    n_samples: int = Settings.n_samples,
    *,
    cluster: Any = None,
    overwrite: bool = False,
    progress: Progress = silent,
    **keywords: Any,
) -> list[Outcome]:
    """Write a run folder, `output`/NAME, for each target of a FASTA file, CSV file or folder.

    Each target gets the frames that `generate` would give it. One that fails stops no other. One
    whose folder has a whole run of the same input, settings, networks and version is left as it is.

    Parameters
    ----------
    source : path
        A FASTA file, a table with a column of sequences, or a folder of structures.
    output : path
        The folder that the run folders go in.
    n_samples : int
        The number of frames for each target.
    cluster : optional
        A Dask Client, cluster or scheduler's address. By default, this process does the work.
    overwrite : bool
        Whether to make finished targets anew.
    progress : callable
        Called with a stage's name and the share of it that is done.
    **keywords
        Any attribute of `Settings`, such as `seed` or `generator`, and any option of `read`. They
        hold for every target.

    Returns
    -------
    list of Outcome
        In the order of the input. Each has a `name`, a `folder`, and a `status` that is "written",
        "skipped", or "failed" with an `error`.

    Examples
    --------
    >>> [each.status for each in ef.generate_all("examples/ubiquitin.pdb", "runs", 3, seed=0)]
    ['written']
    >>> [each.status for each in ef.generate_all("examples/ubiquitin.pdb", "runs", 3, seed=0)]
    ['skipped']
    """
    chosen = {key: keywords.pop(key) for key in SETTING_NAMES if key in keywords}
    settings, targets = Settings(n_samples=n_samples, **chosen), sources.targets(source, **keywords)
    found = run_batch(
        targets, Path(output), settings, cluster=cluster, overwrite=overwrite, progress=progress
    )
    by_name = {each.name: each for each in found}
    return [by_name[name] for name in targets]
