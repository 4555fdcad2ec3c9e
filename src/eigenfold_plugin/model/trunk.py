"""The trunk: from a sequence's embedding to laws for its distances, directions and dihedrals.

It keeps AlphaFold 3's single and pair representations, relative positions and triangle
multiplications. To train on a CPU, convolutions stand in for triangle attention, and most blocks
see the pair map at a half or a quarter of its resolution.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from eigenfold_plugin.model.checkpoint import Network
from eigenfold_plugin.model.embedder import Embedding
from eigenfold_plugin.model.trace import N_DIHEDRAL_BINS, N_DISTANCE_BINS

_EXACT_OFFSETS, _N_OFFSETS = 24, 36


@dataclass(frozen=True, kw_only=True)
class TrunkConfig:
    """The features that the trunk reads, and its sizes at each resolution, finest first."""

    embedder: str = "esm2"
    embedder_key: str = ""
    single_in: int = 1280
    pair_in: int = 64
    single_width: int = 128
    pair_widths: Sequence[int] = (48, 80, 128)
    triangle_widths: Sequence[int] = (16, 32, 48)
    blocks_down: Sequence[int] = (1, 2, 6)
    blocks_up: Sequence[int] = (2, 2, 0)


@dataclass(frozen=True)
class Prediction:
    """What the trunk believes about a CA trace of n residues, on the grids of `model.trace`.

    `distance` (n, n, bins) and `dihedral` (n - 3, bins) are logits. `direction` (n, n, 3) is the
    von Mises-Fisher parameter of where j lies on the axes of i.
    """

    distance: Tensor
    direction: Tensor
    dihedral: Tensor


def _zero_linear(n_in: int, n_out: int) -> nn.Linear:
    linear = nn.Linear(n_in, n_out, bias=False)
    nn.init.zeros_(linear.weight)
    return linear


def _norm(x: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:])


def _relative_positions(n: int) -> Tensor:
    """Bins of j - i: one for each near offset, then three for each doubling."""
    offset = torch.arange(1 - n, n)
    far = _EXACT_OFFSETS + 3 * torch.log2(offset.abs().clamp_min(1) / _EXACT_OFFSETS)
    size = torch.where(offset.abs() < _EXACT_OFFSETS, offset.abs(), far.long())
    bins = offset.sign() * size.clamp_max(_N_OFFSETS) + _N_OFFSETS
    return bins.unfold(0, n, 1).flip(0)


class _PairBlock(nn.Module):
    """A 3x3 convolution, then z_ij += sum_k a_ik b_jk (or a_ki b_kj, if `incoming`)."""

    def __init__(self, width: int, triangle_width: int, incoming: bool) -> None:
        super().__init__()
        self.incoming = incoming
        self.convolution = nn.Conv2d(width, width, 3, padding=1)
        self.after_convolution = _zero_linear(width, width)
        self.edges = nn.Linear(width, 4 * triangle_width)
        self.after_triangle = _zero_linear(triangle_width, width)

    def forward(self, z: Tensor) -> Tensor:
        local = self.convolution(_norm(z)[None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        z = z + self.after_convolution(functional.gelu(local.squeeze(0)))
        # Channels first, so that the product over k needs no copy.
        edges = torch.addmm(self.edges.bias[:, None], self.edges.weight, _norm(z).flatten(0, 1).T)
        a, b = functional.glu(edges, 0).view(2, -1, len(z), len(z))
        paths = (a.mT @ b if self.incoming else a @ b.mT).flatten(1)
        paths = paths * ((paths * paths).mean(0) + 1e-3).rsqrt()
        return torch.addmm(z.flatten(0, 1), paths.T, self.after_triangle.weight.T).view(z.shape)


class _Level(nn.Module):
    """The blocks of one resolution, around those of all coarser ones."""

    def __init__(self, config: TrunkConfig, level: int) -> None:
        super().__init__()
        width = config.pair_widths[level]

        def blocks(count: int, first: int) -> nn.Sequential:
            sides = (bool(index % 2) for index in range(first, first + count))
            return nn.Sequential(
                *(_PairBlock(width, config.triangle_widths[level], side) for side in sides)
            )

        self.down = blocks(config.blocks_down[level], 0)
        self.up = blocks(config.blocks_up[level], 1)
        self.coarser = _Level(config, level + 1) if level + 1 < len(config.pair_widths) else None
        if self.coarser:
            self.merge = nn.Linear(4 * width, config.pair_widths[level + 1])
            self.split = nn.Linear(config.pair_widths[level + 1], 4 * width)

    def forward(self, z: Tensor) -> Tensor:
        z = self.down(z)
        if self.coarser:
            half = len(z) // 2
            tiles = z.view(half, 2, half, 2, -1).transpose(1, 2).flatten(2)
            tiles = self.split(_norm(self.coarser(self.merge(_norm(tiles)))))
            z = z + tiles.view(half, half, 2, 2, -1).transpose(1, 2).reshape(z.shape)
        return self.up(z)


class Trunk(Network):
    """Predicts the geometry of a CA trace from its embedding."""

    name = "trunk"
    config_type = TrunkConfig

    def __init__(self, config: TrunkConfig) -> None:
        super().__init__(config)
        single, pair = config.single_width, config.pair_widths[0]
        self.tile = 2 ** (len(config.pair_widths) - 1)
        self.single_in = nn.Linear(config.single_in + 2 * config.pair_in, single)
        self.single_context = nn.Conv1d(single, single, 5, padding=2)
        self.single_to_pair = nn.Linear(single, 4 * pair)
        self.pair_in = nn.Linear(2 * config.pair_in, pair)
        self.relative_position = nn.Embedding(2 * _N_OFFSETS + 1, pair)
        nn.init.normal_(self.relative_position.weight, std=0.3)
        self.levels = _Level(config, 0)
        self.pair_out = nn.Linear(pair, 2 * pair)
        self.distance_head = nn.Linear(2 * pair, N_DISTANCE_BINS)
        self.direction_head = nn.Linear(2 * pair, 3)
        self.dihedral_head = nn.Sequential(
            nn.Linear(2 * single + 2 * pair, single), nn.GELU(), nn.Linear(single, N_DIHEDRAL_BINS)
        )

    def forward(self, embedding: Embedding, shift: int = 0) -> Prediction:
        """`shift` moves the chain against the coarse tiles, which varies the answer a little."""
        n, pair = len(embedding.single), embedding.pair
        s = functional.dropout(embedding.single, 0.15, self.training)
        s = self.single_in(torch.cat([s, pair.mean(0), pair.mean(1)], -1))
        s = _norm(s + self.single_context(functional.gelu(s).T).T)
        row, column, left, right = self.single_to_pair(s).chunk(4, -1)
        z = self.pair_in(torch.cat([pair, pair.transpose(0, 1)], -1))
        z = z + self.relative_position(_relative_positions(n))
        z = z + torch.addcmul(row[:, None] + column, left[:, None], right)

        padding = (shift, -(n + shift) % self.tile)
        z = self.levels(functional.pad(z, (0, 0, *padding, *padding)))
        z = _norm(z[shift : shift + n, shift : shift + n])

        hidden = functional.gelu(self.pair_out(z))
        distance = self.distance_head(hidden)
        ends, middle = z.diagonal(3).T, z.diagonal(1).T[1:-1]
        return Prediction(
            distance=distance + distance.transpose(0, 1),
            direction=4 * self.direction_head(hidden),
            dihedral=self.dihedral_head(torch.cat([s[1:-2], s[2:-1], ends, middle], -1)),
        )

    @torch.no_grad()
    def predict(self, embedding: Embedding, rows: Tensor) -> Prediction:
        """The mean over two tilings, for the given residues only."""
        first, second = self(embedding), self(embedding, self.tile // 2 + 1)
        return Prediction(
            distance=(first.distance + second.distance)[rows[:, None], rows] / 2,
            direction=(first.direction + second.direction)[rows[:, None], rows] / 2,
            dihedral=(first.dihedral + second.dihedral)[rows[:-3]] / 2,
        )
