"""The trunk's training task: chains alone, with templates or with alignments, and dimers."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from eigenfold_plugin.folding.networks import trace_geometry
from eigenfold_plugin.folding.networks.msa_module import msa_features
from eigenfold_plugin.folding.networks.trunk import Prediction, Trunk
from eigenfold_plugin.molecule.topology import Template
from eigenfold_plugin.nn.devices import moved, on
from eigenfold_plugin.training.chains import Chain
from eigenfold_plugin.training.feature_cache import FeatureCache
from eigenfold_plugin.training.tasks.pair_loss import pair_losses
from eigenfold_plugin.training.template_pool import TemplatePool

# A crop's cost grows with its square and its contacts only linearly, so long crops come late.
_EARLY_CROPS, _LATE_CROPS, _LATE_FROM = (96, 208), (128, 400), 0.6
_DIMER_CROP_SCALE = 1.25
_CYCLE_PROBABILITIES = (0.5, 0.42, 0.08)
_CROPS_PER_STEP, _CROPS_BETWEEN_SCANS = 2, 50
_WEIGHTS, _INTERFACE_WEIGHT = (1.0, 0.6, 0.15), 0.6
# A kind that is scarce in the cache gets less than its share of crops, or it would overfit.
_SHARES, _MOST_OVERSAMPLING = {"single": 0.47, "aligned": 0.14, "dimer": 0.39}, 1.3


def losses(prediction: Prediction, trace: Tensor, targets: Tensor) -> Tensor:
    """The distance, direction and dihedral losses against a true trace and its pairs' `targets`."""
    known = trace_geometry.has_dihedral(trace)
    place = trace_geometry.dihedral_to_bin(trace_geometry.dihedrals(trace)[known])
    log_p = trace_geometry.interpolate(prediction.dihedral[known].log_softmax(-1), place)
    pair = pair_losses(prediction.distance, prediction.direction, targets)
    return torch.stack([*pair, -log_p.sum() / max(len(log_p), 1)])


def interface_losses(prediction: Prediction, targets: Tensor, first: int) -> Tensor:
    """The distance and direction losses between the `first` residues and the rest."""
    heads = prediction.distance, prediction.direction, targets
    across = (
        torch.cat([each[:first, first:], each[first:, :first].transpose(0, 1)]) for each in heads
    )
    return torch.stack(pair_losses(*across))


def _crop(chain: Chain, size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The rows of one stretch of each part. A dimer's two stretches touch."""
    if len(chain.parts) == 1:
        length = len(chain.sequence)
        return [rng.integers(max(length - size, 0) + 1) + np.arange(min(size, length))]
    lengths, size = [len(part) for part in chain.parts], int(size * _DIMER_CROP_SCALE)
    gaps = np.nan_to_num(cdist(*np.split(chain.trace, lengths[:1])), nan=np.inf)
    contacts = np.argwhere(gaps <= max(gaps.min(), 8))
    contact = contacts[rng.choice(len(contacts))]
    stretches = []
    for side, length in enumerate(lengths):
        own = min(length, max(size // 2, size - lengths[1 - side]))
        start = np.clip(contact[side] - int(own * rng.uniform(0.2, 0.8)), 0, length - own)
        stretches.append(side * lengths[0] + start + np.arange(own))
    if chain.parts[0] == chain.parts[1]:  # Copies stay copies.
        stretches[1] = stretches[0] + lengths[0]
    return stretches


class TrunkTask:
    """Random crops of the cached chains. Chains that reach the cache meanwhile join in."""

    def __init__(self, trunk: Trunk, cache: FeatureCache, chains: Sequence[Chain]) -> None:
        self.trunk, self.cache, self.chains = trunk, cache, chains
        self.kinds = np.array([chain.kind for chain in chains])
        self.pool = TemplatePool(chains)
        self.visits = np.zeros(len(chains))
        self.queue: list[int] = []

    def loss(self, rng: np.random.Generator, done: float) -> Tensor:
        """The mean loss on a few crops."""
        with on(self.trunk.device):
            return torch.stack([self._crop_loss(rng, done) for _ in range(_CROPS_PER_STEP)]).mean()

    def _next_chain(self, rng: np.random.Generator) -> Chain:
        """One of the least visited chains of its kind."""
        if not self.trunk.training:  # Validation draws the same crops every time.
            return self.chains[int(rng.integers(len(self.chains)))]
        if not self.queue:
            cached = np.flatnonzero([chain.sequence in self.cache for chain in self.chains])
            order = cached[np.argsort(self.visits[cached] + 2 * rng.random(len(cached)))]
            for kind, share in _SHARES.items():
                is_of_kind = self.kinds[order] == kind
                share = min(share, _MOST_OVERSAMPLING * is_of_kind.mean())
                self.queue += order[is_of_kind][: math.ceil(share * _CROPS_BETWEEN_SCANS)].tolist()
            rng.shuffle(self.queue)
        self.visits[index := self.queue.pop()] += 1
        return self.chains[index]

    def _crop_loss(self, rng: np.random.Generator, done: float) -> Tensor:
        chain = self._next_chain(rng)
        size = int(np.exp(rng.uniform(*np.log(_LATE_CROPS if done > _LATE_FROM else _EARLY_CROPS))))
        rows = np.concatenate(stretches := _crop(chain, size, rng))
        templates = self.pool.draw(chain, rng)
        letters = np.array(list("".join(chain.parts)))
        prediction = self.trunk(
            moved(self.cache.read(chain.sequence, rows), self.trunk.device),
            ["".join(letters[each]) for each in stretches],
            1 + int(rng.choice(len(_CYCLE_PROBABILITIES), p=_CYCLE_PROBABILITIES)),
            int(rng.integers(self.trunk.tile)),
            templates=[Template(*(column[rows] for column in each)) for each in templates],
            msa=None if chain.msa is None else msa_features(chain.msa[:, rows]),
            seed=int(rng.integers(2**63)),
        )
        trace = torch.as_tensor(chain.trace[rows])
        targets = trace_geometry.pair_geometry(trace)
        if chain.confident_pairs is not None:
            targets[torch.as_tensor(~chain.confident_pairs[np.ix_(rows, rows)])] = torch.nan
        loss = losses(prediction, trace, targets) @ (weights := torch.tensor(_WEIGHTS))
        if len(stretches) > 1:
            across = interface_losses(prediction, targets, len(stretches[0]))
            loss = loss + _INTERFACE_WEIGHT * across @ weights[:2]
        return loss
