"""What every measurement is given."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from eigenfold_plugin import api
from eigenfold_plugin.ensemble import Ensemble
from eigenfold_plugin.errors import InputError
from eigenfold_plugin.molecule.quality import Quality
from eigenfold_plugin.molecule.topology import Molecule
from eigenfold_plugin.progress import Progress
from eigenfold_plugin.training.chains import Chain, read_chains

T = TypeVar("T")
Figures = dict[str, float]


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's r where both are finite; NaN if that is under two points."""
    both = np.isfinite(first + second)
    return float(np.corrcoef(first[both], second[both])[0, 1]) if both.sum() > 1 else np.nan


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
        """An ensemble by the public path, at seed 0 and without its notices."""
        logger = logging.getLogger(api.__name__)
        logger.disabled = True
        try:
            return api.generate(
                molecule,
                n_samples,
                seed=0,
                generator=self.generator,
                temperature=temperature,
                weights=self.weights,
            )
        finally:
            logger.disabled = False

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
