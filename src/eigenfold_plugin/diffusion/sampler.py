"""Sampling by the eigenmode cascade: soft modes settle first, and stiffer ones enter in turn."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor

from eigenfold_plugin.diffusion.process import HarmonicProcess, normal_like

N_STEPS = 30
_LAST_TIME = 0.05

Denoiser = Callable[[Tensor, float, float], Tensor]
"""Given noisy states, their time, and the share of steps done, draws clean states to match.

It draws from the posterior rather than giving its mean, which would lose variance at few steps.
"""


def sample(
    process: HarmonicProcess,
    denoiser: Denoiser,
    count: int,
    generator: torch.Generator,
    n_steps: int = N_STEPS,
) -> Tensor:
    """Draw structures, (count, nodes, 3).

    Each step is the exact Gaussian bridge between the clean draw and the present state, so stiff
    modes need no small steps.
    """
    times = process.times(n_steps, _LAST_TIME)
    state = process.draw_prior(count, generator) * process.active(times[0])
    for step, (time, earlier) in enumerate(itertools.pairwise(times)):
        clean = denoiser(state, time, step / (n_steps - 1))
        signal, variance = process.kernel(earlier)
        precision, pull = process.evidence(state, time, since=earlier)
        precision, pull = precision + 1 / variance, pull + signal / variance * clean
        state = pull / precision + normal_like(pull, generator) / precision.sqrt()
        state *= process.active(earlier)
    return process.to_points(denoiser(state, times[-1], 1.0))
