"""What every measurement is given."""

import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

from eigenfold_plugin import api
from eigenfold_plugin.ensemble import Ensemble
from eigenfold_plugin.errors import InputError
from eigenfold_plugin.molecule.quality import Quality
from eigenfold_plugin.molecule.topology import Molecule
from eigenfold_plugin.progress import Progress
from eigenfold_plugin.training.chains import Chain, read_chains

T = TypeVar("T")
Figures = dict[str, float]


def timed(job: Callable[[], T]) -> tuple[float, T]:
    """The seconds that a job takes, and its result."""
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


def peak_memory() -> float:
    """The most memory that this process has held so far, in GB; NaN on Windows."""
    if sys.platform == "win32":
        return float("nan")
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def has_peer(name: str) -> bool:
    """Whether a package to compare with is installed. Warns if it is not."""
    if find_spec(name) is None:
        warnings.warn(f"{name} is not installed, so it is not compared", stacklevel=2)
    return find_spec(name) is not None


def worst_faults(audits: Sequence[Quality]) -> Figures:
    """The highest count of each fault in any target."""
    return {
        f"Worst target: {key}": max(vars(each)[key] for each in audits) for key in vars(audits[0])
    }


@dataclass(frozen=True, kw_only=True)
class Setting:
    """The options of `eigenfold benchmark`."""

    input: str
    split: str
    limit: int | None
    generator: str
    weights: Path | None
    progress: Progress

    def generate(self, molecule: Molecule, n_samples: int, temperature: float = 300.0) -> Ensemble:
        """An ensemble by the public path, at seed 0."""
        return api.generate(
            molecule,
            n_samples,
            seed=0,
            generator=self.generator,
            temperature=temperature,
            weights=self.weights,
        )

    def each(self, targets: Sequence[T]) -> Iterator[T]:
        """The targets up to the limit, with progress reported."""
        if not (targets := targets[: self.limit]):
            raise InputError(f"{self.input} has no {self.split} target for this measure")
        for index, target in enumerate(targets):
            self.progress("Measuring", index / len(targets))
            yield target

    def held_out_chains(self) -> list[Chain]:
        """The validation rows of archives, or every chain in a folder of structures."""
        folder = Path(self.input)
        is_archived = (folder / "chains").is_dir()
        return [chain for chain in read_chains(folder) if chain.split == "valid" or not is_archived]
