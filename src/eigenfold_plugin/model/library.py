"""The trained networks that one job draws on. Nothing is imported or read before it is needed."""

from __future__ import annotations

import functools
import hashlib
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from eigenfold_plugin.elastic.extending import with_companions
from eigenfold_plugin.elastic.network import ElasticNetwork
from eigenfold_plugin.errors import InputError
from eigenfold_plugin.molecule.homologues import decode, stand_ins
from eigenfold_plugin.molecule.packing import Rotamers
from eigenfold_plugin.molecule.topology import Molecule, Topology
from eigenfold_plugin.progress import Progress

if TYPE_CHECKING:
    import torch

    from eigenfold_plugin.model.checkpoint import Network
    from eigenfold_plugin.model.embedder import Embedder
    from eigenfold_plugin.model.trunk import Prediction

ATOM_BUILDERS = ("rotamers", "diffusion")
_N_STAND_INS = 4

T = TypeVar("T", bound="Network")
EmbedderFactory = Callable[["Library"], "Embedder"]


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The `folder` of weights that replace the shipped ones, the device, and the atom builder."""

    folder: Path | None = None
    device: str = "auto"
    atom_builder: str = ATOM_BUILDERS[0]

    def __post_init__(self) -> None:
        if self.folder is not None and not any(self.folder.glob("*.safetensors")):
            raise InputError(f"{self.folder} is not a folder with .safetensors weights")
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise InputError(f"the device must be auto, cpu, cuda or cuda:N, not {self.device!r}")
        if self.atom_builder not in ATOM_BUILDERS:
            known = " or ".join(ATOM_BUILDERS)
            raise InputError(f"the atom builder must be {known}, not {self.atom_builder!r}")


@functools.lru_cache(maxsize=8)
def _load(
    network: type[Network], folder: Path | None, digest: str, device: torch.device | None
) -> Network:
    """`digest` only keys the cache, so that a file which training rewrites is read again."""
    return network.load(folder).to(device)


class Library:
    """The chosen networks. `versions` gathers the digest or revision of all that has been used."""

    def __init__(
        self, choices: Choices, find_embedder: Callable[[str], EmbedderFactory], progress: Progress
    ) -> None:
        self._choices, self._find_embedder, self.progress = choices, find_embedder, progress
        self.versions: dict[str, str] = {}

    @property
    def device(self) -> torch.device:
        """Where the embedder and the trunk run."""
        from eigenfold_plugin.model import devices

        return devices.chosen(self._choices.device)

    def network(self, kind: type[T], device: torch.device | None = None) -> T:
        """One of the networks, shared between jobs."""
        folder = self._choices.folder
        if kind.name not in self.versions:
            self.versions[kind.name] = hashlib.sha256(kind.path(folder).read_bytes()).hexdigest()
        return cast(T, _load(cast(type, kind), folder, self.versions[kind.name], device))

    def springs(self, molecule: Molecule) -> ElasticNetwork:
        """The learned spring law."""
        from eigenfold_plugin.model.springs import SpringModel

        return with_companions(self.network(SpringModel).network(molecule.protein), molecule)

    def place(self, topology: Topology, slots: np.ndarray, rng: np.random.Generator) -> None:
        """Fill in missing atoms, with the chosen atom builder."""
        from eigenfold_plugin.model.atom_diffusion import AtomDiffusion
        from eigenfold_plugin.model.atoms import AtomModel

        if self._choices.atom_builder == "diffusion":
            self.network(AtomDiffusion).place(topology, slots, rng)
        else:
            self.network(AtomModel).place(topology, slots, rng)

    def jumps(self, topology: Topology, reference: np.ndarray) -> Rotamers:
        """The rotamers that the side chains of a whole structure may jump to."""
        from eigenfold_plugin.model.atoms import AtomModel

        return self.network(AtomModel).jumps(topology.protein, reference)

    def predict(self, molecule: Molecule) -> Prediction:
        """The trunk's view of a sequence, with its templates and its alignment.

        A few of an alignment's rows each stand in for the sequence too, and the laws are averaged.
        """
        from eigenfold_plugin.model import devices
        from eigenfold_plugin.model.embedder import linked
        from eigenfold_plugin.model.msa import msa_features
        from eigenfold_plugin.model.trunk import N_CYCLES, Trunk, averaged

        trunk, chains = self.network(Trunk, self.device), molecule.topology.sequences
        embedder, key = self.embedder(trunk.config.embedder)
        if key != trunk.config.embedder_key:
            raise InputError("the trunk was trained on other features than its embedder now gives")
        if (molecule.templates or molecule.msa is not None) and not trunk.config.context_width:
            raise InputError("this trunk reads no templates or alignments; train it further")
        others = [] if molecule.msa is None else stand_ins(molecule.msa, _N_STAND_INS)
        cuts = np.cumsum([len(chain) for chain in chains])[:-1]

        def views() -> Iterator[Prediction]:
            with devices.on(trunk.device):
                msa = None if molecule.msa is None else msa_features(molecule.msa)
            for index, codes in enumerate([molecule.topology.types, *others]):
                text, rows = linked([decode(part) for part in np.split(codes, cuts)])
                embedding = devices.moved(embedder(text).take(rows), trunk.device)
                with devices.on(trunk.device):
                    view = trunk(
                        embedding, chains, N_CYCLES - bool(others), index,
                        templates=molecule.templates, msa=msa, seed=index,
                    )  # fmt: skip
                yield view

        return devices.moved(averaged(views()), devices.CPU)

    def embedder(self, name: str) -> tuple[Embedder, str]:
        """A registered embedder, and a key that changes whenever its weights do."""
        own = Library(self._choices, self._find_embedder, self.progress)
        embedder = self._find_embedder(name)(own)
        self.versions |= own.versions
        return embedder, hashlib.sha256(json.dumps([name, own.versions]).encode()).hexdigest()[:16]

    def esm2(self) -> Embedder:
        """ESM-2 650M, with its attention maps in 64 learned channels."""
        from eigenfold_plugin.model import embedder, esm

        self.versions[esm.REPOSITORY] = esm.REVISION
        return embedder.EsmEmbedder(self.network(embedder.Projection, self.device), self.progress)
