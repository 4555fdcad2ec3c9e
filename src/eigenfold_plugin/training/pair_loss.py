"""What a true CA trace says about each pair of residues, and the loss of predicting it."""

import torch
from torch import Tensor
from torch.nn import functional

from eigenfold_plugin.model import trace as geometry

_LONGEST_BOND = 4.3


def bonded(trace: Tensor) -> Tensor:
    """Whether each CA and the next are both resolved and adjacent, (n - 1,)."""
    return trace.diff(dim=0).norm(dim=-1) < _LONGEST_BOND


def pair_targets(trace: Tensor) -> Tensor:
    """(n, n, 4): the distance, then the direction of j on the axes of i. NaN where unknown."""
    offset = trace[None] - trace[:, None]
    distance = offset.norm(dim=-1, keepdim=True)
    distance[..., 0].fill_diagonal_(torch.nan)
    link = bonded(trace)
    axes = geometry.frames(trace).masked_fill(~(link[:-1] & link[1:])[:, None, None], torch.nan)
    axes = functional.pad(axes, (0, 0, 0, 0, 1, 1), value=torch.nan)
    return torch.cat([distance, offset @ axes.mT / distance], -1)


def pair_losses(logits: Tensor, direction: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Mean negative log-likelihoods of the distances and of the directions.

    `direction` (..., 3) is the natural parameter of a von Mises-Fisher law.
    """
    known = targets.isfinite()
    distance, true_direction = targets[..., 0].nan_to_num(99.0), targets[..., 1:].nan_to_num()
    log_p = geometry.interpolate(logits.log_softmax(-1), geometry.distance_to_bin(distance))
    distance_loss = -(log_p * known[..., 0]).sum() / known[..., 0].sum().clamp_min(1)

    kappa = (direction.square().sum(-1) + 1e-4).sqrt()
    log_normaliser = kappa + torch.log(-torch.expm1(-2 * kappa) / (2 * kappa))
    weight = known[..., 1] * geometry.nearness(distance)
    misfit = log_normaliser - (direction * true_direction).sum(-1)
    return distance_loss, (misfit * weight).sum() / weight.sum().clamp_min(1)
