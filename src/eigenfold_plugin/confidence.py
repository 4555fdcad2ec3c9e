"""How sure a prediction is."""

from dataclasses import dataclass

import numpy as np

from eigenfold_plugin.metrics import tm_scale
from eigenfold_plugin.molecule.topology import Topology

LOW_PLDDT = 70.0
MAX_ERROR = 31.75


@dataclass(frozen=True, kw_only=True, eq=False)
class Confidence:
    """The confidence head's estimates for one fold of n residues, as in AlphaFold 3.

    Attributes:
        plddt: (n,), each residue's expected lDDT-CA, from 0 to 100.
        pae: (n, n), the expected error of residue j in Å when the fold is aligned on residue i.
        pde: (n, n), the expected error of each CA distance in Å.
        resolved: (n,), the probability that an experiment would resolve the residue.
    """

    plddt: np.ndarray
    pae: np.ndarray
    pde: np.ndarray
    resolved: np.ndarray

    @property
    def is_low(self) -> bool:
        """Whether the mean pLDDT is under 70, where the fold itself is often wrong."""
        return bool(self.plddt.mean() < LOW_PLDDT)

    @property
    def ptm(self) -> float:
        """The TM-score that the aligned errors foresee."""
        return float((1 / (1 + (self.pae / tm_scale(len(self.pae))) ** 2)).mean(1).max())


def b_factors(confidence: Confidence | None, topology: Topology) -> np.ndarray:
    """What goes in each token's B-factor column: its pLDDT, or 0 if nothing was predicted."""
    return confidence.plddt if confidence else np.zeros(len(topology.tokens))
