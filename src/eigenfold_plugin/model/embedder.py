"""From a sequence to the trunk's inputs: ESM-2's last state, and its attention in few channels."""

import functools
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from eigenfold_plugin.model import esm
from eigenfold_plugin.model.checkpoint import Network
from eigenfold_plugin.progress import Progress


@dataclass(frozen=True)
class Embedding:
    """Features of about unit size: `single` (n, channels) and `pair` (n, n, channels)."""

    single: Tensor
    pair: Tensor


class Embedder(Protocol):
    """Turns one chain, in the twenty capital letters and X, into features."""

    def __call__(self, sequence: str) -> Embedding: ...


@dataclass(frozen=True, kw_only=True)
class ProjectionConfig:
    n_maps: int = 660
    n_channels: int = 64
    gain: float = 10000.0


class Projection(Network):
    """A linear map from log(1 + gain * attention) to whitened pair channels."""

    name = "projection"
    config_type = ProjectionConfig

    def __init__(self, config: ProjectionConfig) -> None:
        super().__init__(config)
        self.linear = nn.Linear(config.n_maps, config.n_channels)

    def compress(self, attention: Tensor) -> Tensor:
        """Put attention weights on the logarithmic scale that the linear map reads."""
        return (attention * self.config.gain).add_(1).log_()


@functools.cache
def language_model() -> esm.Esm2:
    """ESM-2 650M, loaded once."""
    return esm.Esm2(esm.download(), int8=esm.has_fast_int8())


class EsmEmbedder:
    """The built-in embedder. ESM-2 is loaded at the first call."""

    def __init__(self, projection: Projection, progress: Progress) -> None:
        self._projection, self._progress = projection, progress

    @torch.no_grad()
    def __call__(self, sequence: str) -> Embedding:
        n, linear = len(sequence), self._projection.linear
        pair = linear.bias.repeat(n * n, 1)

        def add(layer: int, attention: Tensor) -> None:
            weights = linear.weight.split(len(attention), 1)
            pair.addmm_(self._projection.compress(attention).flatten(1).T, weights[layer].T)
            self._progress("Reading the sequence", (layer + 1) / len(weights))

        single = language_model()(sequence, add)
        return Embedding(single, pair.view(n, n, -1).clamp_(-8, 8))
