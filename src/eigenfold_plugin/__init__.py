"""Protein ensembles and normal modes for people who run MD. Names load at first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eigenfold_plugin import metrics as metrics
    from eigenfold_plugin.analysis.analysis_base import CompareAnalysis as CompareAnalysis
    from eigenfold_plugin.analysis.comparing import compare as compare
    from eigenfold_plugin.analysis.comparison import Comparison as Comparison
    from eigenfold_plugin.analysis.modes import NormalModes as NormalModes
    from eigenfold_plugin.analysis.modes import load_modes as load_modes
    from eigenfold_plugin.analysis.modes import normal_modes as normal_modes
    from eigenfold_plugin.analysis.motion import Motion as Motion
    from eigenfold_plugin.api import generate as generate
    from eigenfold_plugin.batch import generate_all as generate_all
    from eigenfold_plugin.elastic.modes import all_modes as all_modes
    from eigenfold_plugin.elastic.network import ElasticNetwork as ElasticNetwork
    from eigenfold_plugin.ensemble import Ensemble as Ensemble
    from eigenfold_plugin.ensemble import load as load
    from eigenfold_plugin.errors import EigenfoldError as EigenfoldError
    from eigenfold_plugin.errors import InputError as InputError
    from eigenfold_plugin.generators.frames import displaced_ensemble as displaced_ensemble
    from eigenfold_plugin.generators.request import Request as Request
    from eigenfold_plugin.hooks import hookimpl as hookimpl
    from eigenfold_plugin.md.seeding import md_seeds as md_seeds
    from eigenfold_plugin.md.seeds import Seed as Seed
    from eigenfold_plugin.md.seeds import Seeds as Seeds
    from eigenfold_plugin.model.embedder import Embedding as Embedding
    from eigenfold_plugin.molecule.topology import Molecule as Molecule
    from eigenfold_plugin.scoring import score as score
    from eigenfold_plugin.sources import read as read

__version__ = "0.3.0"

_HOMES = {
    "generate": "api",
    "read": "sources",
    "normal_modes": "analysis.modes",
    "load_modes": "analysis.modes",
    "NormalModes": "analysis.modes",
    "compare": "analysis.comparing",
    "Comparison": "analysis.comparison",
    "CompareAnalysis": "analysis.analysis_base",
    "Motion": "analysis.motion",
    "md_seeds": "md.seeding",
    "Seed": "md.seeds",
    "Seeds": "md.seeds",
    "generate_all": "batch",
    "score": "scoring",
    "load": "ensemble",
    "Ensemble": "ensemble",
    "EigenfoldError": "errors",
    "InputError": "errors",
    "hookimpl": "hooks",
    "Molecule": "molecule.topology",
    "Request": "generators.request",
    "ElasticNetwork": "elastic.network",
    "Embedding": "model.embedder",
    "all_modes": "elastic.modes",
    "displaced_ensemble": "generators.frames",
}
__all__ = ["metrics", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return import_module(f"{__name__}.metrics")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
