"""The trained networks that one job draws on. Nothing is imported or read before it is needed."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from eigenfold_plugin.elastic.extending import with_companions
from eigenfold_plugin.elastic.network import ElasticNetwork
from eigenfold_plugin.errors import InputError
from eigenfold_plugin.molecule.builder import Guess
from eigenfold_plugin.molecule.topology import Molecule, Topology
from eigenfold_plugin.progress import Progress

if TYPE_CHECKING:
    from eigenfold_plugin.model.checkpoint import Network
    from eigenfold_plugin.model.embedder import Embedder
    from eigenfold_plugin.model.trunk import Prediction

_LINKER = "G" * 25

T = TypeVar("T", bound="Network")
EmbedderFactory = Callable[["Library"], "Embedder"]


@functools.lru_cache(maxsize=8)
def _load(network: type[Network], folder: Path | None, digest: str) -> Network:
    """`digest` only keys the cache, so that a file which training rewrites is read again."""
    return network.load(folder)


class Library:
    """The networks in `folder`, and the shipped ones for those that it lacks.

    `versions` gathers the SHA-256 digest or revision of everything that has been used.
    """

    def __init__(
        self,
        folder: Path | None,
        find_embedder: Callable[[str], EmbedderFactory],
        progress: Progress,
    ) -> None:
        if folder is not None and not any(folder.glob("*.safetensors")):
            raise InputError(f"{folder} is not a folder with .safetensors weights")
        self._folder, self._find_embedder, self.progress = folder, find_embedder, progress
        self.versions: dict[str, str] = {}

    def network(self, kind: type[T]) -> T:
        """One of the networks, shared between jobs."""
        if kind.name not in self.versions:
            content = kind.path(self._folder).read_bytes()
            self.versions[kind.name] = hashlib.sha256(content).hexdigest()
        return cast(T, _load(cast(type, kind), self._folder, self.versions[kind.name]))

    def springs(self, molecule: Molecule) -> ElasticNetwork:
        """The learned spring law."""
        from eigenfold_plugin.model.springs import SpringModel

        return with_companions(self.network(SpringModel).network(molecule.protein), molecule)

    def guide(self, topology: Topology, trace: np.ndarray) -> Guess:
        """The all-atom builder's guide."""
        from eigenfold_plugin.model.atoms import AtomModel

        return self.network(AtomModel).guess(topology, trace)

    def predict(self, topology: Topology) -> Prediction:
        """The trunk's view of a sequence. The embedder reads chains as one, joined by glycines."""
        from eigenfold_plugin.model.embedder import Embedding
        from eigenfold_plugin.model.trunk import Trunk

        trunk = self.network(Trunk)
        embedder, key = self.embedder(trunk.config.embedder)
        if key != trunk.config.embedder_key:
            raise InputError("the trunk was trained on other features than its embedder now gives")
        embedding = embedder(_LINKER.join(topology.sequences))
        if len(topology.sequences) > 1:
            rows = np.arange(len(topology.tokens)) + len(_LINKER) * topology.tokens.piece
            embedding = Embedding(embedding.single[rows], embedding.pair[rows[:, None], rows])
        return trunk(embedding, topology.sequences)

    def embedder(self, name: str) -> tuple[Embedder, str]:
        """A registered embedder, and a key that changes whenever its weights do."""
        own = Library(self._folder, self._find_embedder, self.progress)
        embedder = self._find_embedder(name)(own)
        self.versions |= own.versions
        return embedder, hashlib.sha256(json.dumps([name, own.versions]).encode()).hexdigest()[:16]

    def esm2(self) -> Embedder:
        """ESM-2 650M, with its attention maps in 64 learned channels."""
        from eigenfold_plugin.model import embedder, esm

        self.versions[esm.REPOSITORY] = esm.REVISION
        return embedder.EsmEmbedder(self.network(embedder.Projection), self.progress)
