"""Learning disorder from NMR chemical shifts, as CheZOD scores them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin.coil.disorder_head import DISORDERED_BELOW, DisorderHead
from eigenfold_plugin.io.text import read_rows

_PROTEINS_PER_BATCH, _Z_SCALE, _EMPHASIS = 8, 4.0, 2.0


class ScoredProtein(NamedTuple):
    """A sequence, and each residue's Z-score of order; NaN where it was not measured."""

    sequence: str
    split: str
    z: np.ndarray


def read_chezod(folder: Path) -> list[ScoredProtein]:
    """Read disorder/chezod.csv, whose columns are split, sequence, and z separated by spaces."""
    path = folder / "disorder" / "chezod.csv"
    try:
        proteins = [
            ScoredProtein(row["sequence"], row["split"], np.array(row["z"].split(), np.float32))
            for row in read_rows(path)
        ]
    except (KeyError, ValueError, AttributeError) as error:
        raise InputError(f"{path} needs the columns split, sequence and z (numbers)") from error
    if any(len(each.z) != len(each.sequence) for each in proteins):
        raise InputError(f"{path} needs one Z-score for each residue; write nan for none")
    return proteins


class DisorderTask:
    """Regression to the Z-scores, and classification by them. `embed` gives ESM-2's last state."""

    def __init__(
        self, head: DisorderHead, proteins: Sequence[ScoredProtein], embed: Callable[[str], Tensor]
    ) -> None:
        self._head = head
        self._examples = [(embed(each.sequence).half(), torch.tensor(each.z)) for each in proteins]
        if not head.mean.any():  # A new head. A few of ESM-2's channels dwarf all the others.
            sample = torch.cat([features[::8] for features, _ in self._examples]).float()
            head.mean.copy_(sample.mean(0))
            head.spread.copy_(sample.std(0) + 1e-3)
        # Most proteins that NMR has solved are folded, so the disordered ones are drawn more often.
        weights = np.array(
            [1 + _EMPHASIS * (each.z < DISORDERED_BELOW).mean() for each in proteins]
        )
        self._probabilities = weights / weights.sum()

    def loss(self, rng: np.random.Generator, done: float) -> Tensor:
        """Return the loss on a few random proteins."""
        chosen = rng.choice(len(self._examples), _PROTEINS_PER_BATCH, p=self._probabilities)
        batch = [self._examples[index] for index in chosen]
        z, logits = self._head([features.float() for features, _ in batch])
        true = torch.cat([scores for _, scores in batch])
        known = true.isfinite()
        z, logits, true = z[:, known], logits[:, known], true[known].expand(len(z), -1)
        classified = functional.binary_cross_entropy_with_logits(
            logits, (DISORDERED_BELOW - true).sigmoid()
        )
        return classified + functional.smooth_l1_loss(z / _Z_SCALE, true / _Z_SCALE)
