"""What every measurement is given."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin._runtime.progress import Progress
from eigenfold_plugin.ensemble.ensemble import Ensemble
from eigenfold_plugin.generators import sampling
from eigenfold_plugin.molecule.quality import Quality
from eigenfold_plugin.molecule.topology import Molecule
from eigenfold_plugin.training.chains import Chain, read_chains
from eigenfold_plugin.training.simulations import read_atlas

Figures = dict[str, float]
N_FOLDS = 5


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
    device: str
    progress: Progress
    jobs: Sequence[str] = ()

    def generate(
        self, molecule: Molecule, n_samples: int, temperature: float = 300.0, **settings: Any
    ) -> Ensemble:
        """An ensemble by the public path, at seed 0. `settings` outrank the command's."""
        chosen: dict[str, Any] = {
            key: getattr(self, key) for key in ("generator", "weights", "device")
        }
        chosen |= {"seed": 0, "temperature": temperature, **settings}
        return sampling.generate(molecule, n_samples, **chosen)

    def each[T](self, targets: Sequence[T]) -> Iterator[T]:
        """The targets up to the limit, with progress reported."""
        if not (targets := targets[: self.limit]):
            raise InputError(f"{self.input} has no {self.split} target for this measure")
        for index, target in enumerate(targets):
            self.progress("Measuring", index / len(targets))
            yield target

    def top_fold(self, molecule: Molecule) -> Ensemble:
        """Five folds without thermal motion, the top-ranked first."""
        return self.generate(molecule, N_FOLDS, temperature=0).ranked()

    def atlas_chains(self) -> list[Chain]:
        """The chains of the split that have both MD's RMSF and coordinates."""
        return [chain for chain in read_atlas(Path(self.input)) if chain.split == self.split]

    def held_out(self, chains: Sequence[Chain] | None = None) -> list[Chain]:
        """The validation rows of archives, or every chain in a folder of structures."""
        folder = Path(self.input)
        is_archived, chains = (
            (folder / "chains").is_dir(),
            read_chains(folder) if chains is None else chains,
        )
        return [chain for chain in chains if chain.split == "valid" or not is_archived]
