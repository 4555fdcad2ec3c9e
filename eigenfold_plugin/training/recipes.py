"""What all recipes share, and those of the networks that need no language model."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin._runtime.progress import Progress
from eigenfold_plugin.build.atom_diffusion import AtomDiffusion
from eigenfold_plugin.build.atom_model import AtomModel
from eigenfold_plugin.coil.coil_library import write_library
from eigenfold_plugin.elastic.spring_network import SpringModel
from eigenfold_plugin.nn.checkpoint import Network
from eigenfold_plugin.states.motion_network import MotionModel
from eigenfold_plugin.training.chains import Chain, read_chains
from eigenfold_plugin.training.loop import Schedule, fit
from eigenfold_plugin.training.simulations import read_atlas
from eigenfold_plugin.training.tasks import motion_judge_task, motion_task
from eigenfold_plugin.training.tasks.atom_diffusion_task import DiffusionTask
from eigenfold_plugin.training.tasks.atom_task import AtomTask
from eigenfold_plugin.training.tasks.backbone_task import gather_library
from eigenfold_plugin.training.tasks.disorder_task import ScoredProtein
from eigenfold_plugin.training.tasks.spring_task import SpringTask

logger = logging.getLogger(__name__)

_VALIDATION_CHAINS, _VALIDATION_BATCHES = 24, 48
_SCHEDULES = {
    "springs": Schedule(steps=17_000, rate=4e-3, weight_decay=0.05),
    "atoms": Schedule(steps=16_000, rate=2e-3),
    "diffusion": Schedule(steps=11_000, rate=3e-3),
    "disorder": Schedule(steps=1100, rate=6e-3, weight_decay=0.3),
    "motion": Schedule(steps=2500, rate=3e-3, weight_decay=0.1),
    "projection": Schedule(steps=1500, rate=6e-3, weight_decay=0.2),
    "trunk": Schedule(steps=14_000, rate=2e-3),
    "chemistry": Schedule(steps=400, rate=2e-3, weight_decay=0.6),
    "restraints": Schedule(steps=1200, rate=6e-3),
    "confidence": Schedule(steps=2500, rate=4e-3),
    "score": Schedule(steps=30_000, rate=2e-3, weight_decay=0.2),
}


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """The options of `eigenfold train`. What is None takes the recipe's own value."""

    data: Path
    predicted: Path | None
    output: Path
    steps: int | None
    minutes: float | None
    rate: float | None
    seed: int
    from_scratch: bool
    config: Mapping[str, Any]
    embedder: str
    device: str
    cache: Path
    cache_gb: float
    max_length: int
    progress: Progress

    def schedule(self, name: str) -> Schedule:
        """A network's own schedule, with the user's length and rate."""
        own = _SCHEDULES[name]
        if self.steps or self.minutes:
            own = dataclasses.replace(
                own, steps=self.steps or np.inf, minutes=self.minutes or np.inf
            )
        return dataclasses.replace(own, rate=self.rate or own.rate)


class _Task(Protocol):
    def loss(self, rng: np.random.Generator, done: float) -> Tensor: ...


def split_rows[Row: Chain | ScoredProtein](
    chains: Sequence[Row], split: str, job: TrainingOptions
) -> list[Row]:
    """The chains of one split. There must be some to train on."""
    rows = [chain for chain in chains if chain.split == split]
    if split == "train" and not rows:
        raise InputError(f"{job.data} has no training chain that suits this network")
    return rows


def start_network[N: Network](kind: type[N], job: TrainingOptions, **settings: object) -> N:
    """A new network, or the output folder's checkpoint, or else the shipped weights."""
    torch.manual_seed(job.seed)
    if not job.from_scratch:
        if job.config:
            raise InputError("--config sets the sizes of a new network; add --from-scratch")
        return kind.load(job.output)
    if (path := job.output / kind.file_name()).exists():
        raise InputError(
            f"{path} exists, and starting anew would replace it; choose another folder"
        )
    try:
        return kind(kind.config_type(**{**settings, **job.config}))
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(f"--config does not suit this network: {error}") from error


def train_network[Row: Chain | ScoredProtein](
    network: Network,
    task: Callable[[Sequence[Row]], _Task],
    chains: Sequence[Row],
    job: TrainingOptions,
    young: Sequence[Tensor] = (),
) -> Path:
    """Fit `network` to the `task` of the training chains, and return the file that it is saved in.

    Each checkpoint logs the loss on a few validation chains. `young` weights learn faster.
    """
    training, validation = task(split_rows(chains, "train", job)), split_rows(chains, "valid", job)
    validation = validation[:: math.ceil(len(validation) / _VALIDATION_CHAINS) or 1]
    held_out = task(validation) if validation else None

    @torch.no_grad()
    def checkpoint() -> None:
        network.save(job.output)
        if held_out:
            rng = np.random.default_rng(0)
            losses = [held_out.loss(rng, 1.0).item() for _ in range(_VALIDATION_BATCHES)]
            logger.info("validation loss %.4f", np.mean(losses))

    schedule = job.schedule(network.name)
    fit(network, training.loss, schedule, job.seed, job.progress, checkpoint, young)
    return job.output / network.file_name()


def springs(job: TrainingOptions) -> Path:
    """Fit the spring model to the RMSF in atlas.npz, or in a folder of simulations."""
    model = start_network(SpringModel, job, n_members=3)
    chains = read_atlas(job.data)
    return train_network(model, lambda rows: SpringTask(model, rows), chains, job)


def _with_side_chains(job: TrainingOptions) -> list[Chain]:
    return [chain for chain in read_chains(job.data) if chain.has_side_chains]


def atoms(job: TrainingOptions) -> Path:
    """Fit the atom model to the chains that have side chains."""
    model = start_network(AtomModel, job, side_chain_layers=3)
    return train_network(
        model, lambda rows: AtomTask(model, rows, job.seed), _with_side_chains(job), job
    )


def diffusion(job: TrainingOptions) -> Path:
    """Fit the atom diffusion to the same chains."""
    model = start_network(AtomDiffusion, job)
    return train_network(
        model, functools.partial(DiffusionTask, model), _with_side_chains(job), job
    )


def backbone(job: TrainingOptions) -> Path:
    """Gather the coil library from the loops of the chains that have side chains."""
    if job.steps or job.minutes or job.rate or job.config:
        raise InputError("backbone only counts: it takes no --steps, --minutes, --rate or --config")
    chains = split_rows(_with_side_chains(job), "train", job)
    return write_library(gather_library(chains, job.seed), job.output)


def motion(job: TrainingOptions) -> Path:
    """Fit the motion model's springs to states/pairs.npz, and then its judge of moves."""
    model, pairs = start_network(MotionModel, job), motion_task.read_pairs(job.data)

    def task(rows: Sequence[motion_task.StatePair]) -> motion_task.MotionTask:
        return motion_task.MotionTask(model, list(motion_task.examples(rows, SpringModel.load())))

    train_network(model, task, pairs, job)
    pools = motion_judge_task.make_pools(model, pairs, job.data, job.seed, job.progress)
    motion_judge_task.fit_pools(model.judge, *pools, job.seed, job.progress)
    return model.save(job.output)
