"""The atom model's training task, and the rotamer library that it chooses from."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.cluster.vq import kmeans, vq
from torch import Tensor

from eigenfold_plugin.model.atoms import (
    N_ROTAMERS,
    N_TURN_BINS,
    AtomModel,
    Surroundings,
    surroundings,
)
from eigenfold_plugin.model.trace import interpolate
from eigenfold_plugin.molecule import backbone, residues
from eigenfold_plugin.training.chains import Chain

_BATCH = 384
_LARGEST_NOISE = 0.5
_ROTAMERS_BY_CHI_COUNT = (1, 3, 12, 20, N_ROTAMERS)
_CHI_WEIGHTS = np.array([2.0, 1.2, 0.8, 0.5])
# Their last chi angle turns a symmetric group, so it repeats every half turn.
_SYMMETRIC = ("ASP", "GLU", "PHE", "TYR")
_IMPOSSIBLE = -1000.0


def _folds(kind: int) -> np.ndarray:
    folds = np.ones(len(residues.AMINO_ACIDS[kind].chi_slots))
    folds[-1:] += residues.NAMES[kind] in _SYMMETRIC
    return folds


def _on_circles(kind: int, chi: np.ndarray) -> np.ndarray:
    """Chi angles (m, count) as points in which straight distance makes sense, (m, 2 count)."""
    folds = _folds(kind)
    return (np.exp(1j * chi * folds) * _CHI_WEIGHTS[: len(folds)] / folds).view(float)


class AtomTask:
    """Residues drawn at random from traces with a little noise, as predicted traces have.

    A model without a rotamer library gets one here, by k-means on the chains' chi angles.
    """

    def __init__(self, model: AtomModel, chains: Sequence[Chain], seed: int) -> None:
        self.model, rng = model, np.random.default_rng(seed)
        inputs, columns = [], []
        for chain in chains:
            molecule = chain.molecule()
            topology = molecule.topology
            slots = topology.to_slots(molecule.coordinates())
            noise = rng.normal(0, _LARGEST_NOISE * rng.random() ** 2, (len(slots), 1, 3))
            inputs.append(surroundings(topology, molecule.trace + noise[:, 0]))
            turns = backbone.peptide_turns(topology, slots + noise)
            columns.append((topology.types, slots.astype(np.float32), turns))
        types, slots, turns = map(np.concatenate, zip(*columns, strict=True))
        self.inputs = Surroundings(*map(torch.cat, zip(*inputs, strict=True)))
        self.turns = torch.from_numpy(turns / (2 * np.pi) * N_TURN_BINS).float()
        self.rotamers = torch.full((len(types),), -1)

        is_new = not model.rotamer_log_prior.any()
        for kind in range(len(residues.NAMES)):
            chi = residues.chi_angles(kind, slots[types == kind].astype(float))
            known = np.isfinite(chi).all(1)
            if chi.size and known.any():
                rows, points = np.flatnonzero(types == kind)[known], _on_circles(kind, chi[known])
                if is_new:
                    self._fit_library(kind, points, rng)
                used = model.rotamer_log_prior[kind] > _IMPOSSIBLE
                library = _on_circles(kind, model.rotamers[kind, used, : chi.shape[1]].numpy())
                self.rotamers[rows] = torch.from_numpy(vq(points, library)[0]).long()

    def _fit_library(self, kind: int, points: np.ndarray, rng: np.random.Generator) -> None:
        folds = _folds(kind)
        count = min(_ROTAMERS_BY_CHI_COUNT[len(folds)], len(points))
        centres = kmeans(points[:4000], count, iter=6, rng=rng)[0]
        share = np.bincount(vq(points, centres)[0], minlength=len(centres)) / len(points)
        chi = np.angle(np.ascontiguousarray(centres).view(complex)) / folds
        self.model.rotamers[kind, : len(chi), : len(folds)] = torch.from_numpy(chi)
        self.model.rotamer_log_prior[kind] = _IMPOSSIBLE
        self.model.rotamer_log_prior[kind, : len(chi)] = torch.from_numpy(np.log(share + 1e-6))

    def loss(self, rng: np.random.Generator, done: float) -> Tensor:
        """The two cross-entropies on a random batch."""
        batch = torch.from_numpy(rng.integers(len(self.turns), size=_BATCH))
        turn, rotamer = self.model(Surroundings(*(each[batch] for each in self.inputs)))
        turns, rotamers = self.turns[batch], self.rotamers[batch]
        known = turns.isfinite()
        likelihood = interpolate(turn[known], turns[known]).sum()
        known = rotamers >= 0
        return -(likelihood + rotamer[known, rotamers[known]].sum()) / _BATCH
