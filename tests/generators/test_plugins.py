import dataclasses
import runpy
import sys
import types
from importlib import metadata
from typing import Literal

import numpy as np
import pytest
from proteins import ROOT, UBIQUITIN, assert_valid, helix, helix_trace

import eigenfold_plugin as ef
from eigenfold_plugin.cli import main
from eigenfold_plugin.elastic.spring_models import with_models
from eigenfold_plugin.generators.plugin_options import declared_options
from eigenfold_plugin.generators.registry import Registry


def offering(**generators):
    return types.SimpleNamespace(eigenfold_generators=ef.hookimpl(lambda: generators))


def test_the_example_plugin_moves_along_three_modes(registry):
    if ("generator", "slow-modes") not in registry.entries:
        module = runpy.run_path(str(ROOT / "examples/plugin/eigenfold_example.py"))
        registry.register(types.SimpleNamespace(**module), "example")
    ensemble = ef.generate(UBIQUITIN, 30, seed=0, generator="slow-modes")
    assert_valid(ensemble)
    moves = (ensemble.traces - ensemble.traces.mean(0)).reshape(30, -1)
    variances = np.linalg.svd(moves, compute_uv=False) ** 2
    assert variances[:3].sum() > 0.8 * variances.sum()
    one = ef.generate(UBIQUITIN, 2, generator="slow-modes", options={"n_modes": 1})
    assert "along the 1 softest" in one.meaning

    learned, own = (
        ef.generate(helix(), 2, seed=0, spring_law=law) for law in (None, "inverse-square")
    )
    assert np.abs(learned.positions - own.positions).max() > 0.1


@pytest.mark.parametrize(
    "source",
    [
        "import a_package_that_is_missing",
        "raise SystemExit(1)",
        "@ef.hookimpl\ndef eigenfold_generators(): return 1 / 0",
        "@ef.hookimpl\ndef eigenfold_generators(): return {'mine': 3}",
        "@ef.hookimpl\ndef eigenfold_generator(): return {}",
        "@ef.hookimpl\ndef eigenfold_generators(): return {'anm': print}",
    ],
    ids=["import", "exit", "hook", "value", "misspelt", "clash"],
)
def test_a_broken_plugin_is_reported_and_the_rest_work(tmp_path, monkeypatch, source):
    (tmp_path / "a_plugin.py").write_text(f"import eigenfold_plugin as ef\n{source}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "a_plugin", raising=False)
    broken = metadata.EntryPoint("a-broken-one", "a_plugin", "eigenfold")
    registry = Registry([broken, *metadata.entry_points(group="eigenfold")])
    (problem,) = registry.problems
    assert "a-broken-one" in problem
    assert registry.entries["generator", "anm"].plugin == "builtin"
    with pytest.raises(ef.InputError, match=r"there are: eigenfold.*a-broken-one"):
        registry.find("generator", "mine")


def test_a_ranker_runs_only_on_demand_and_once(registry):
    calls = []

    def ranker():
        calls.append(1)
        return np.array([1, 3, 2])

    def generator(molecule, request):
        return dataclasses.replace(
            registry.find("generator", "gnm")(molecule, request), ranker=ranker
        )

    registry.register(offering(mine=generator), "test")
    ensemble = ef.generate(helix(), 3, seed=0, generator="mine")
    assert not calls
    np.testing.assert_array_equal(
        ensemble.ranked().ranked().positions, ensemble.positions[[1, 2, 0]]
    )
    assert len(calls) == 1


def test_a_generator_that_returns_something_else_is_named(registry):
    registry.register(offering(mine=lambda *_: None), "test")
    with pytest.raises(ef.EigenfoldError, match="'mine' did not return"):
        ef.generate(helix(), generator="mine")


def bent(
    molecule,
    request,
    *,
    size: int = 2,
    shape: Literal["arc", "line"] = "arc",
    scale: float | None = None,
    loud=False,
):
    """A generator with options of its own, and a kind of its own."""
    traces = np.repeat(molecule.trace[None], request.n_samples, 0)
    made = ef.ensemble_from_traces(molecule, traces, request, kind="bent")
    return dataclasses.replace(made, notices=(repr((size, shape, scale, loud)),))


def test_options_arrive_in_their_types_and_any_kind_is_reported(registry, tmp_path, capsys):
    registry.register(offering(mine=bent), "test")
    command = ["sample", str(UBIQUITIN), "-n", "1", "-g", "mine", "-o", str(tmp_path)]
    assert main([*command, *"--option size=3 --option scale=2 --option loud=yes".split()]) == 0
    assert "a sample of kind 'bent'" in capsys.readouterr().out
    assert (run := ef.load(tmp_path)).notices == ("(3, 'arc', 2.0, True)",)
    assert run.provenance["settings"]["options"]["shape"] == "arc"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"options": {"sise": 2}}, r"no option 'sise'.*size, shape"),
        ({"options": {"size": 2.5}}, "size must be a whole number"),
        ({"options": {"size": True}}, "size must be a whole number"),
        ({"options": {"scale": "nan"}}, "scale must be a number"),
        ({"options": {"shape": "ring"}}, "shape must be arc or line"),
        ({"options": {"loud": "maybe"}}, "true or false"),
        ({"options": {"score_network": True}}, "is for a sequence"),
        ({"folding": "other"}, "no folding method"),
    ],
)
def test_a_setting_that_cannot_act_is_refused(registry, settings, cause):
    registry.register(offering(mine=bent), "test")
    with pytest.raises(ef.InputError, match=cause):
        ef.generate(helix(), 1, generator="mine", **settings)


def test_a_folding_method_gets_thermal_motion_added_and_has_no_limit_of_ours(registry):
    def straight(molecule, request, *, rise: float = 1.5):
        trace = helix_trace(len(molecule.topology.tokens)) * [1, 1, rise / 1.5]
        return ef.Folds(structures=[molecule.with_trace(trace)], scores=[4.0])

    hook = ef.hookimpl(lambda: {"straight": straight})
    registry.register(types.SimpleNamespace(eigenfold_folding_methods=hook), "test")
    warm = ef.generate("AEKL" * 4, 5, seed=0, folding="straight")
    assert_valid(warm)
    assert (warm.kind, set(warm.scores)) == ("predicted", {4.0})
    assert warm.rmsf.min() > 0.1
    long = ef.generate("AEKL" * 260, 1, folding="straight", temperature=0, options={"rise": 1.6})
    assert np.linalg.norm(long.traces[0, -1] - long.traces[0, 0]) == pytest.approx(1662, abs=5)


def test_the_learned_springs_are_registered_as_any_others_are():
    default, named = (ef.generate(helix(), 2, seed=0, spring_law=law) for law in (None, "learned"))
    np.testing.assert_array_equal(default.positions, named.positions)


def test_a_folding_option_is_refused_by_a_generator_that_folds_nothing():
    with pytest.raises(ef.InputError, match="coil folds nothing"):
        ef.generate("GSGSGKEG", 1, generator="coil", options={"score_network": True})


@pytest.mark.parametrize(
    "annotation",
    [
        "'Unseen'",
        pytest.param(
            "Unseen", marks=pytest.mark.skipif(sys.version_info < (3, 14), reason="it is evaluated")
        ),
    ],
)
def test_a_plugin_may_name_types_that_it_imports_only_for_a_type_checker(annotation):
    exec(f"def plugin(molecule: {annotation}, models, *, size: {annotation} = 3): ...", made := {})
    assert declared_options(made["plugin"])["size"] == (int, 3)
    assert with_models(made["plugin"], "library").keywords == {"models": "library"}
