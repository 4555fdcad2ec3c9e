import numpy as np
import pytest
import torch
from hypothesis import settings
from proteins import UBIQUITIN, ubiquitin

import eigenfold_plugin as ef
from eigenfold_plugin import plugins
from eigenfold_plugin.model import trace as geometry
from eigenfold_plugin.model.trunk import Prediction
from eigenfold_plugin.training.pair_loss import pair_targets

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def ensemble():
    return ef.generate(UBIQUITIN, 20, seed=0)


@pytest.fixture
def registry(monkeypatch):
    """The installed plugins, in a registry that one test may add to."""
    fresh = plugins.installed.__wrapped__()
    monkeypatch.setattr(plugins, "installed", lambda: fresh)
    return fresh


def informed_prediction(trace, blur):
    """What a trunk would say if it knew `trace` to within `blur` distance bins."""
    trace = torch.from_numpy(trace).float()
    n, targets = len(trace), pair_targets(trace).nan_to_num()
    place = geometry.distance_to_bin(targets[..., :1])
    turn = torch.arange(geometry.N_DIHEDRAL_BINS) * 2 * np.pi / geometry.N_DIHEDRAL_BINS
    return Prediction(
        distance=-0.5 * ((torch.arange(geometry.N_DISTANCE_BINS) - place) / blur) ** 2,
        direction=30 / blur**2 * targets[..., 1:],
        dihedral=8 / blur * torch.cos(turn - geometry.dihedrals(trace)[:, None]),
        single=torch.zeros(n, 1),
        pair=torch.zeros(n, n, 1),
    )


@pytest.fixture(scope="session")
def sharp():
    return informed_prediction(ubiquitin().trace, 1.0)


@pytest.fixture(scope="session")
def vague():
    return informed_prediction(ubiquitin().trace, 6.0)
