"""How each shipped file is trained."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from eigenfold_plugin.api import library
from eigenfold_plugin.errors import InputError
from eigenfold_plugin.model.atoms import AtomConfig, AtomModel
from eigenfold_plugin.model.checkpoint import Network
from eigenfold_plugin.model.embedder import Embedder, Projection, ProjectionConfig, language_model
from eigenfold_plugin.model.springs import SpringConfig, SpringModel
from eigenfold_plugin.model.trunk import Trunk, TrunkConfig
from eigenfold_plugin.progress import Progress
from eigenfold_plugin.training.atoms import AtomTask
from eigenfold_plugin.training.chains import Chain, read_atlas, read_chains
from eigenfold_plugin.training.feature_cache import FeatureCache
from eigenfold_plugin.training.loop import Budget, fit
from eigenfold_plugin.training.projection import ProjectionProbe, sample_pairs
from eigenfold_plugin.training.springs import SpringTask
from eigenfold_plugin.training.trunk import TrunkTask

logger = logging.getLogger(__name__)
N = TypeVar("N", bound=Network)

_VALIDATION_CHAINS, _VALIDATION_BATCHES = 64, 48


@dataclass(frozen=True, kw_only=True)
class Job:
    """The options of `eigenfold train`. What is None takes the recipe's own value."""

    data: Path
    output: Path
    steps: int | None
    minutes: float | None
    rate: float | None
    seed: int
    from_scratch: bool
    embedder: str
    cache: Path
    cache_gb: float
    max_length: int
    progress: Progress

    def budget(self, steps: int) -> Budget:
        """The user's limits, or else the recipe's number of steps."""
        if self.steps is None and self.minutes is None:
            return Budget(steps=steps)
        return Budget(steps=self.steps or np.inf, minutes=self.minutes or np.inf)


class _Task(Protocol):
    def loss(self, rng: np.random.Generator) -> Tensor: ...


def _rows(chains: Sequence[Chain], split: str, job: Job) -> list[Chain]:
    rows = [chain for chain in chains if chain.split == split]
    if split == "train" and not rows:
        raise InputError(f"{job.data} has no training chain that suits this network")
    return rows


def _refuse_to_replace(kind: type[Network], job: Job) -> None:
    if (path := job.output / kind.file_name()).exists():
        raise InputError(
            f"{path} exists, and starting anew would replace it; choose another folder"
        )


def _start(kind: type[N], fresh: Callable[[], N], job: Job) -> N:
    """A new network, or the output folder's checkpoint, or else the shipped weights."""
    torch.manual_seed(job.seed)
    if not job.from_scratch:
        return kind.load(job.output)
    _refuse_to_replace(kind, job)
    return fresh()


def _train(
    network: Network,
    task: Callable[[Sequence[Chain]], _Task],
    chains: Sequence[Chain],
    job: Job,
    *,
    steps: int,
    rate: float,
    weight_decay: float = 0.02,
) -> Path:
    training, validation = task(_rows(chains, "train", job)), _rows(chains, "valid", job)

    @torch.no_grad()
    def checkpoint() -> None:
        network.save(job.output)
        if validation:
            held_out, rng = task(validation[:_VALIDATION_CHAINS]), np.random.default_rng(0)
            losses = [held_out.loss(rng).item() for _ in range(_VALIDATION_BATCHES)]
            logger.info("validation loss %.4f", np.mean(losses))

    fit(
        network,
        training.loss,
        job.budget(steps),
        rate=job.rate or rate,
        seed=job.seed,
        weight_decay=weight_decay,
        checkpoint=checkpoint,
        progress=job.progress,
    )
    return job.output / network.file_name()


def springs(job: Job) -> Path:
    """Fit the spring model to the RMSF in atlas.npz."""
    model = _start(SpringModel, lambda: SpringModel(SpringConfig()), job)
    chains = read_atlas(job.data)
    return _train(
        model,
        lambda rows: SpringTask(model, rows),
        chains,
        job,
        steps=4000,
        rate=4e-3,
        weight_decay=0.05,
    )


def atoms(job: Job) -> Path:
    """Fit the atom model to the first 2,000 training chains that have side chains."""
    model = _start(AtomModel, lambda: AtomModel(AtomConfig()), job)
    chains = [chain for chain in read_chains(job.data) if chain.has_side_chains]
    return _train(
        model,
        lambda rows: AtomTask(model, rows[:2000], job.seed),
        chains,
        job,
        steps=4000,
        rate=3e-3,
    )


def projection(job: Job) -> Path:
    """Fit the projection of ESM-2's attention maps to 160 chains. It always starts anew."""
    _refuse_to_replace(Projection, job)
    torch.manual_seed(job.seed)
    model, rng = Projection(ProjectionConfig()), np.random.default_rng(job.seed)
    chains = [chain for chain in read_chains(job.data) if 60 <= len(chain.sequence) <= 300]
    chains = _rows(chains, "train", job)
    chosen, samples = rng.permutation(len(chains))[:160], []
    for index in chosen:
        samples.append(sample_pairs(model, language_model(), chains[index], rng))
        job.progress("Embedding", len(samples) / len(chosen))
    probe = ProjectionProbe(model.config.n_channels, *map(torch.cat, zip(*samples, strict=True)))
    rate, budget = job.rate or 6e-3, job.budget(1500)
    fit(
        probe, probe.loss, budget, rate=rate, seed=job.seed, weight_decay=0.2, progress=job.progress
    )
    probe.export(model)
    return model.save(job.output)


def _embedder_and_cache(job: Job) -> tuple[Embedder, FeatureCache]:
    has_own = any(job.output.glob("*.safetensors"))
    embedder, key = library(job.output if has_own else None).embedder(job.embedder)
    return embedder, FeatureCache(job.cache, key)


def features(job: Job) -> Path:
    """Embed the well-resolved chains into the cache, until it is full."""
    embedder, cache = _embedder_and_cache(job)
    sequences = [
        chain.sequence
        for chain in read_chains(job.data)
        if 70 <= len(chain.sequence) <= job.max_length and chain.resolved_share >= 0.8
    ]
    if not sequences:
        raise InputError(f"{job.data} has no chain of 70 to {job.max_length} residues")
    cache.fill(sequences, embedder, max_bytes=job.cache_gb * 1e9, progress=job.progress)
    return cache.folder


def trunk(job: Job) -> Path:
    """Fit the trunk to whatever chains the cache holds."""
    _, cache = _embedder_and_cache(job)
    chains = [c for c in read_chains(job.data) if c.split == "train" or c.sequence in cache]
    cached = [chain for chain in _rows(chains, "train", job) if chain.sequence in cache]
    if not cached:
        raise InputError(
            f"{job.cache} has none of these chains; run `eigenfold train features` first"
        )

    def fresh() -> Trunk:
        example = cache.read(cached[0].sequence)
        return Trunk(
            TrunkConfig(
                embedder=job.embedder,
                embedder_key=cache.key,
                single_in=example.single.shape[-1],
                pair_in=example.pair.shape[-1],
            )
        )

    model = _start(Trunk, fresh, job)
    if model.config.embedder_key != cache.key:
        raise InputError("the trunk to resume was trained on other features; add --from-scratch")
    return _train(
        model, lambda rows: TrunkTask(model, cache, rows), chains, job, steps=9000, rate=2e-3
    )
