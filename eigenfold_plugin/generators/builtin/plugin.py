"""The built-ins, as a plugin. pyproject.toml lists this module under the entry-point group."""

from __future__ import annotations

from typing import TYPE_CHECKING

from eigenfold_plugin.elastic import spring_models
from eigenfold_plugin.generators.builtin import disorder, exploring, thermal, trunk_plugin
from eigenfold_plugin.generators.hooks import hookimpl
from eigenfold_plugin.generators.request import FoldingMethod, Generator
from eigenfold_plugin.nn.library import Library

if TYPE_CHECKING:
    from eigenfold_plugin.folding.embedder import Embedder, EmbedderFactory


def esm2(models: Library) -> Embedder:
    """ESM-2 650M, with its attention maps in 64 learned channels."""
    from eigenfold_plugin.folding import embedder, esm

    models.versions[esm.REPOSITORY] = esm.REVISION
    return embedder.EsmEmbedder(models.network(embedder.Projection, models.device), models.progress)


@hookimpl
def eigenfold_generators() -> dict[str, Generator]:
    return {
        "eigenfold": thermal.eigenfold,
        "gnm": thermal.gnm,
        "anm": thermal.anm,
        "eigenfold-e3nn": thermal.eigenfold_e3nn,
        "explore": exploring.explore,
        "coil": disorder.coil,
    }


@hookimpl
def eigenfold_folding_methods() -> dict[str, FoldingMethod]:
    return {"trunk": trunk_plugin.trunk}


@hookimpl
def eigenfold_spring_laws() -> dict[str, spring_models.SpringLaw]:
    return spring_models.BUILT_IN


@hookimpl
def eigenfold_embedders() -> dict[str, EmbedderFactory]:
    return {"esm2": esm2}
