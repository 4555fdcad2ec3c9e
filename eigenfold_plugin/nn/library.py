"""Loading the trained networks of one job. Nothing is imported or read before it is needed."""

from __future__ import annotations

import functools
import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, cast

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin._runtime.progress import Progress, silent
from eigenfold_plugin.nn.weight_files import weights_path

if TYPE_CHECKING:
    import torch

    from eigenfold_plugin.nn.checkpoint import Network


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.lru_cache(maxsize=12)
def _load(
    network: type[Network], folder: Path | None, digest: str, device: torch.device | None
) -> Network:
    """`digest` only keys the cache, so that a file which training rewrites is read again."""
    return network.load(folder).to(device)


class Library:
    """Loads each network at its first use.

    Parameters
    ----------
    weights
        A folder from `eigenfold train`, whose networks replace the shipped ones.
    device
        Where ESM-2 and the trunk run: "auto", "cpu", "cuda" or "cuda:N".
    progress
        Where a slow network reports its progress.

    Attributes
    ----------
    versions : dict[str, str]
        The digest or revision of each network that has been used, by name.
    """

    def __init__(
        self,
        weights: str | os.PathLike[str] | None = None,
        device: str = "auto",
        progress: Progress = silent,
    ) -> None:
        self.folder = None if weights is None else Path(weights).expanduser()
        self.device_name, self.progress = str(device), progress
        self.versions: dict[str, str] = {}
        if self.folder is not None and not any(self.folder.glob("*.safetensors")):
            raise InputError(f"{self.folder} is not a folder with .safetensors weights")
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device_name):
            raise InputError(f"the device must be auto, cpu, cuda or cuda:N, not {device!r}")

    @property
    def device(self) -> torch.device:
        """Where the embedder and the trunk run."""
        from eigenfold_plugin.nn import devices

        return devices.chosen(self.device_name)

    def network[T: Network](self, kind: type[T], device: torch.device | None = None) -> T:
        """One of the networks, shared between jobs."""
        if kind.name not in self.versions:
            self.use_file(kind.name)
        return cast(T, _load(cast(type, kind), self.folder, self.versions[kind.name], device))

    def use_file(self, name: str) -> Path:
        """The file of weights called `name`, which is then recorded as used."""
        self.versions[name] = _digest(path := weights_path(name, self.folder))
        return path

    def would_load(self, versions: Mapping[str, str]) -> bool:
        """Whether the networks that an earlier job recorded are the ones that this would load."""
        paths = {weights_path(name, self.folder): digest for name, digest in versions.items()}
        return all(_digest(path) == digest for path, digest in paths.items() if path.exists())

    def check_used(self) -> None:
        """Refuse a folder of weights of which the job has used none."""
        folders = {weights_path(name, self.folder).parent for name in self.versions}
        if self.folder is not None and self.folder not in folders:
            used = ", ".join(self.versions) or "no network"
            raise InputError(f"this job uses none of the weights in {self.folder}; it uses {used}")
