import dataclasses
import pickle

import numpy as np
import pytest
import torch
from e3nn import o3
from proteins import moved_rigidly, ubiquitin

from eigenfold_plugin import Embedding, InputError
from eigenfold_plugin.model.atoms import AtomModel
from eigenfold_plugin.model.checkpoint import SHIPPED
from eigenfold_plugin.model.score import PAPER, ScoreNetwork, conditioning
from eigenfold_plugin.model.trunk import Trunk, TrunkConfig


def random_embedding(n):
    torch.manual_seed(0)
    return Embedding(torch.randn(n, 1280), torch.randn(n, n, 64))


@pytest.mark.parametrize("n", [4, 13])
def test_the_trunk_takes_any_length_and_recycling_changes_its_answer(n):
    once, twice = (
        Trunk.load()(random_embedding(n), ["A" * n], count, 4 - count) for count in (1, 2)
    )
    assert (twice.direction.shape, twice.dihedral.shape[0]) == ((n, n, 3), n - 3)
    np.testing.assert_array_equal(twice.distance, twice.distance.transpose(0, 1))
    assert 0.01 < (once.distance - twice.distance).abs().max() < 1e3


def test_the_trunk_tells_copies_from_other_chains():
    torch.manual_seed(0)
    trunk = Trunk(TrunkConfig(designs=("pairformer",) * 3)).eval().requires_grad_(False)
    for weight in trunk.parameters():
        weight += 0.05 * torch.randn_like(weight)
    layouts = (["AAAAAAAA"], ["AAAA", "AAAA"], ["AAAA", "GGGG"])
    single, copies, pair = (trunk(random_embedding(8), chains).distance for chains in layouts)
    assert (single - copies).abs().max() > 0.01
    assert (copies - pair).abs().max() > 0.01


@pytest.mark.parametrize(
    "network", [ScoreNetwork.load, lambda: ScoreNetwork(PAPER)], ids=["shipped", "paper"]
)
def test_the_score_network_turns_with_its_input_and_sees_a_mirror(network, vague):
    torch.manual_seed(0)
    network, given = network().requires_grad_(False), conditioning(vague)
    x, hints = torch.from_numpy(ubiquitin().trace).float(), torch.randn(76, 2, 3)
    rotation, move = o3.rand_matrix(), network(x, hints, 2.0, given)
    turned = network(x @ rotation + 5, hints @ rotation, 2.0, given)
    np.testing.assert_allclose(turned, move @ rotation, atol=2e-3)
    assert (network(-x, -hints, 2.0, given) + move).abs().max() > 0.05
    assert (network(x, hints, 200.0, given) - move).abs().max() > 0.05


def test_the_atom_model_does_not_depend_on_the_placement():
    topology, trace = ubiquitin().topology, ubiquitin().trace
    first, second = (AtomModel.load().guess(topology, x) for x in (trace, moved_rigidly(trace, 1)))
    np.testing.assert_allclose(np.cos(first.turns - second.turns), 1, atol=1e-4)
    np.testing.assert_allclose(first.costs, second.costs, atol=0.01)


def test_a_checkpoint_keeps_weights_and_settings(tmp_path):
    original = ScoreNetwork(dataclasses.replace(PAPER, n_layers=1))
    original.save(tmp_path)
    loaded = ScoreNetwork.load(tmp_path)
    assert loaded.config == original.config
    for first, second in zip(loaded.parameters(), original.parameters(), strict=True):
        np.testing.assert_allclose(first, second.detach(), rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    "content",
    [lambda: pickle.dumps({}), (SHIPPED / "atoms.safetensors").read_bytes],
    ids=["pickle", "other"],
)
def test_other_files_are_refused_as_weights(tmp_path, content):
    (tmp_path / "trunk.safetensors").write_bytes(content())
    with pytest.raises(InputError, match="does not hold"):
        Trunk.load(tmp_path)


def test_the_shipped_weights_stay_under_25_mb():
    assert 0 < sum(path.stat().st_size for path in SHIPPED.iterdir()) < 25e6
