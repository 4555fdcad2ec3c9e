"""The built-ins, as a plugin. pyproject.toml lists this module under the entry-point group."""

from eigenfold_plugin.analysis import agreement
from eigenfold_plugin.elastic import laws
from eigenfold_plugin.generators import builtin
from eigenfold_plugin.generators.request import Generator
from eigenfold_plugin.hooks import hookimpl
from eigenfold_plugin.model.library import EmbedderFactory, Library


@hookimpl
def eigenfold_generators() -> dict[str, Generator]:
    return {
        "eigenfold": builtin.eigenfold,
        "gnm": builtin.gnm,
        "anm": builtin.anm,
        "eigenfold-e3nn": builtin.eigenfold_e3nn,
    }


@hookimpl
def eigenfold_spring_laws() -> dict[str, laws.SpringLaw]:
    return {"gnm": laws.gnm, "anm": laws.anm}


@hookimpl
def eigenfold_embedders() -> dict[str, EmbedderFactory]:
    return {"esm2": Library.esm2}


@hookimpl
def eigenfold_metrics() -> dict[str, agreement.Metric]:
    return {metric.__name__: metric for metric in agreement.BUILT_IN}
