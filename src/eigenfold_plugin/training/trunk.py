"""The trunk's training task."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from eigenfold_plugin.model import trace as geometry
from eigenfold_plugin.model.trunk import Prediction, Trunk
from eigenfold_plugin.training.chains import Chain
from eigenfold_plugin.training.feature_cache import FeatureCache
from eigenfold_plugin.training.pair_loss import bonded, pair_losses, pair_targets

# A crop's cost grows with its square and its contacts only linearly, so long crops come late.
_EARLY_CROPS, _LATE_CROPS, _LATE_FROM = (96, 208), (128, 400), 0.6
_CYCLE_ODDS = (0.5, 0.42, 0.08)
_CROPS_PER_STEP, _CROPS_BETWEEN_SCANS = 2, 50
_WEIGHTS = torch.tensor([1.0, 0.6, 0.15])


def losses(prediction: Prediction, trace: Tensor) -> Tensor:
    """The distance, direction and dihedral losses against a true trace."""
    known = bonded(trace).unfold(0, 3, 1).all(1)
    place = geometry.dihedral_to_bin(geometry.dihedrals(trace)[known])
    log_p = geometry.interpolate(prediction.dihedral[known].log_softmax(-1), place)
    pair = pair_losses(prediction.distance, prediction.direction, pair_targets(trace))
    return torch.stack([*pair, -log_p.sum() / max(len(log_p), 1)])


class TrunkTask:
    """Random crops of the cached chains. Chains that reach the cache meanwhile join in."""

    def __init__(self, trunk: Trunk, cache: FeatureCache, chains: Sequence[Chain]) -> None:
        self.trunk, self.cache, self.chains = trunk, cache, chains
        self.visits = np.zeros(len(chains))
        self.queue: list[int] = []

    def loss(self, rng: np.random.Generator, done: float) -> Tensor:
        """The mean loss on a few crops."""
        return torch.stack([self._crop_loss(rng, done) for _ in range(_CROPS_PER_STEP)]).mean()

    def _crop_loss(self, rng: np.random.Generator, done: float) -> Tensor:
        """The loss on one crop, of one of the least visited chains."""
        if not self.trunk.training:  # Validation draws the same crops every time.
            self.queue = [int(rng.integers(len(self.chains)))]
        if not self.queue:
            cached = np.flatnonzero([chain.sequence in self.cache for chain in self.chains])
            order = np.argsort(self.visits[cached] + 2 * rng.random(len(cached)))
            self.queue = list(cached[order[:_CROPS_BETWEEN_SCANS]])
        index = self.queue.pop()
        self.visits[index] += 1
        chain = self.chains[index]
        size = int(np.exp(rng.uniform(*np.log(_LATE_CROPS if done > _LATE_FROM else _EARLY_CROPS))))
        start = rng.integers(max(len(chain.sequence) - size, 0) + 1)
        rows, shift = slice(start, start + size), int(rng.integers(self.trunk.tile))
        n_cycles = 1 + int(rng.choice(len(_CYCLE_ODDS), p=_CYCLE_ODDS))
        embedding = self.cache.read(chain.sequence, rows)
        prediction = self.trunk(embedding, [chain.sequence[rows]], n_cycles, shift)
        return losses(prediction, torch.from_numpy(chain.trace[rows])) @ _WEIGHTS
