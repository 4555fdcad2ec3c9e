"""Protein ensembles for people who run molecular dynamics. Names load at first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eigenfold_plugin import metrics as metrics
    from eigenfold_plugin.api import generate as generate
    from eigenfold_plugin.elastic.modes import all_modes as all_modes
    from eigenfold_plugin.elastic.network import ElasticNetwork as ElasticNetwork
    from eigenfold_plugin.ensemble import Ensemble as Ensemble
    from eigenfold_plugin.ensemble import load as load
    from eigenfold_plugin.errors import EigenfoldError as EigenfoldError
    from eigenfold_plugin.errors import InputError as InputError
    from eigenfold_plugin.generators.frames import displaced_ensemble as displaced_ensemble
    from eigenfold_plugin.generators.request import Request as Request
    from eigenfold_plugin.hooks import hookimpl as hookimpl
    from eigenfold_plugin.model.embedder import Embedding as Embedding
    from eigenfold_plugin.molecule.topology import Molecule as Molecule
    from eigenfold_plugin.scoring import score as score

__version__ = "0.1.0"

_HOMES = {
    "generate": "api",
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
